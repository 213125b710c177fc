"""`load`: opens a recording, its journal, another tool's log, or the series of a Prometheus server."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from gpuwidget.errors import Error, cause_of, naming_shortage
from gpuwidget.journal.follower import state_at_both_ends
from gpuwidget.logs.hints import Hints, Labels, Moment
from gpuwidget.logs.opening import open_logs, open_prometheus
from gpuwidget.options import DeviceChoice
from gpuwidget.recording import files, journal_reader, storage
from gpuwidget.recording.blocks import changed
from gpuwidget.recording.model import Recording
from gpuwidget.recording.selection import select_devices
from gpuwidget.sampling.client.liveness import is_being_written
from gpuwidget.text import is_url, valid_text

PathLike = str | os.PathLike[str]
LARGEST_PIPE = 2 << 30
"""The bytes after which a pipe is taken to be endless."""
LONG_JOURNAL = 30 << 20
"""The bytes beyond which a journal's tables are worth keeping on disk."""


def load(
    path: PathLike | Sequence[PathLike],
    *,
    interval: float | None = None,
    duration: float | None = None,
    columns: str | Sequence[str] | None = None,
    gpu: str | None = None,
    profile: str | None = None,
    label: str | None = None,
    devices: DeviceChoice | None = None,
    labels: Labels | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    lazy: bool = False,
) -> Recording:
    """Open a recording (finished, interrupted or still growing), a log, or a Prometheus server's GPU series.

    The format is recognised by content. The hints from `interval` to `profile` fill in what a log does not say,
    and a recording of our own ignores them.

    Args:
        path: A file, several logs or a folder of them, which load as one run, or the address of a Prometheus
            server that collects from dcgm-exporter. A bearer token is taken from `GPUWIDGET_PROMETHEUS_TOKEN`.
        interval: The seconds between samples, for a log without timestamps.
        duration: The run's length in seconds, for a log without timestamps.
        columns: A name for each column of a log whose header is missing or unclear, such as the `--query-gpu`
            string. For an export that does not name its metric, that metric.
        gpu: The GPU model, such as "A100 40GB", if the log does not name it.
        profile: The MIG profile, such as "3g.20gb", if the log does not name it.
        label: The run's name. The default is its own, the file's stem, or the values of `labels`.
        devices: Keep only these devices, by number or UUID, as in `[0, 1]`.
        labels: Keep only dcgm-exporter's series with these labels, as in `{"pod": "train-0"}`. A value that
            starts with ~ is a regular expression.
        start: Where to begin on a server: "-2h", a date and time (local unless it has a zone), or a Unix time.
            The default is 15 days before `end`.
        end: Where to stop on a server, in the same forms. The default is now.
        lazy: Leave the long tables of a recording on disk. Its methods then go through them in little memory,
            and an attribute such as `samples` reads its table whole on first use. The file stays open.

    Raises:
        Error: The source cannot be read or holds no samples. The message names the cause.

    Example:
        gw.load("run.parquet").summary()
        gw.load("gpu.csv", devices=[0], gpu="A100 40GB")
        gw.load("http://prometheus:9090", labels={"pod": "train-0"}, start="-2h")
    """
    given = list(path) if isinstance(path, Iterable) and not isinstance(path, str) else [path]
    for one in given:
        if not isinstance(one, str | os.PathLike):
            raise Error(f"Give the path of a recording or a log, or a list of paths; got {one!r:.80}.")
    if not given:
        raise Error("There is nothing to load: the list of files is empty.")
    described = partial(
        Hints, interval=interval, duration=duration, columns=columns, gpu=gpu, profile=profile
    )
    hints = partial(described, labels=labels, start=start, end=end)
    paths = [Path(one).expanduser() for one in given if not is_url(one)]
    if len(paths) == len(given):
        recording = _load_files(paths, hints, lazy=lazy)
    elif len(given) == 1:
        recording = open_prometheus(str(given[0]), hints())
    else:
        raise Error("Give a server's address by itself; to set it beside other runs, use compare.")
    if devices is not None:
        recording = select_devices(recording, devices)
    return changed(
        recording,
        label=recording.label if label is None else valid_text(str(label)),
        path=paths[0].absolute() if len(paths) == 1 else None,
    )


def _load_files(paths: list[Path], hints: Callable[[], Hints], *, lazy: bool) -> Recording:
    """Load a recording or logs. `hints` is called only for a log, because a recording ignores even a wrong hint."""
    try:
        with naming_shortage(f"Cannot read {paths[0]}"), ExitStack() as copies:
            regular = [copies.enter_context(_as_regular_file(one)) for one in paths]
            recording = _load_own(regular[0], lazy=lazy) if len(paths) == 1 else None
            return open_logs(regular, hints()) if recording is None else recording
    except OSError as error:
        raise Error(f"Cannot read {error.filename or paths[0]}: {cause_of(error)}.") from error


@contextmanager
def _as_regular_file(path: Path) -> Iterator[Path]:
    """The path itself, or a copy of what a pipe gives, because the readers go through a file more than once."""
    if path.is_char_device() or path.is_block_device():
        raise Error(f"{path} is a device; give a recording or a log, as a file or through a pipe.")
    if not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="gpuwidget-") as folder:
        copy = Path(folder) / path.name
        with path.open("rb") as pipe, copy.open("wb") as file:
            while chunk := pipe.read(1 << 20):
                if file.write(chunk) and file.tell() > LARGEST_PIPE:
                    raise Error(f"{path} does not seem to end; save what it gives to a file, and load that.")
        try:
            yield copy
        except Error as error:
            raise Error(str(error).replace(str(copy), str(path))) from error


def find_journal(path: Path) -> Path | None:
    """The journal that `path` is, or that stands in for it until it is sealed."""
    if not path.exists():
        return files.journal_path(path) if files.journal_path(path).is_file() else None
    return path if path.is_file() and (path.suffix == ".journal" or files.is_journal(path)) else None


def _load_own(path: Path, *, lazy: bool) -> Recording | None:
    if journal := find_journal(path):
        try:
            with journal.open("rb") as file:
                recording = _read_journal(files.chunks(file), journal, lazy=lazy)
            running = recording.interrupted and is_being_written(journal, state_at_both_ends(journal))
            return changed(recording, running=running)
        except FileNotFoundError:
            pass  # it was sealed just now
    if path.is_dir() or not (_starts(path, storage.MAGIC) or path.suffix == ".parquet"):
        return None
    return storage.read_lazily(path) if lazy else storage.read_parquet(path)


def _read_journal(chunks: Iterable[bytes], path: Path, *, lazy: bool) -> Recording:
    if lazy and path.stat().st_size > LONG_JOURNAL:
        with suppress(OSError):  # A full disk may be why the run was never sealed, and it must still open.
            return storage.read_journal_lazily(chunks, path)
    return journal_reader.read_journal(chunks, str(path))


def _starts(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic
