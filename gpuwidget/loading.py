"""`load`: opens a recording, its journal, or another tool's log, recognised by content."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from gpuwidget.errors import Error, cause_of, naming_shortage
from gpuwidget.journal.follower import state_at_both_ends
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.opening import open_logs
from gpuwidget.options import DeviceChoice
from gpuwidget.recording import files, journal_reader, storage
from gpuwidget.recording.model import Recording
from gpuwidget.recording.selection import select_devices
from gpuwidget.sampling.client.liveness import is_being_written
from gpuwidget.text import valid_text

PathLike = str | os.PathLike[str]
LARGEST_PIPE = 2 << 30
"""The bytes after which a pipe is taken to be endless."""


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
) -> Recording:
    """Open a recording (finished, interrupted or still growing) or a log. Several logs, or a folder, load as one.

    The hints fill in what a log does not say, and a recording of our own ignores them: `interval` or `duration`
    (seconds) give the time axis, `columns` the query of a `noheader` log, `gpu` and `profile` the hardware.
    `devices` keeps only some devices, of a log or a recording: their numbers or UUIDs, as in `devices=[0, 1]`.
    """
    given = list(path) if isinstance(path, Iterable) and not isinstance(path, str) else [path]
    for one in given:
        if not isinstance(one, str | os.PathLike):
            raise Error(f"Give the path of a recording or a log, or a list of paths; got {one!r:.80}.")
    paths = [Path(one).expanduser() for one in given]
    if not paths:
        raise Error("There is nothing to load: the list of files is empty.")
    try:
        with naming_shortage(f"Cannot read {paths[0]}"), ExitStack() as copies:
            regular = [copies.enter_context(_as_regular_file(one)) for one in paths]
            recording = _load_own(regular[0]) if len(paths) == 1 else None
            if recording is None:
                hints = Hints(interval=interval, duration=duration, columns=columns, gpu=gpu, profile=profile)
                recording = open_logs(regular, hints)
    except OSError as error:
        raise Error(f"Cannot read {error.filename or path}: {cause_of(error)}.") from error
    if devices is not None:
        recording = select_devices(recording, devices)
    return replace(
        recording,
        label=recording.label if label is None else valid_text(str(label)),
        path=paths[0].absolute() if len(paths) == 1 else None,
    )


@contextmanager
def _as_regular_file(path: Path) -> Iterator[Path]:
    """The readers go through a file more than once, so a pipe is copied first."""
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


def _load_own(path: Path) -> Recording | None:
    if journal := find_journal(path):
        try:
            with journal.open("rb") as file:
                recording = journal_reader.read_journal(files.chunks(file), str(journal))
            running = recording.interrupted and is_being_written(journal, state_at_both_ends(journal))
            return replace(recording, running=running)
        except FileNotFoundError:
            pass  # it was sealed just now
    if path.is_dir() or not (_starts(path, storage.MAGIC) or path.suffix == ".parquet"):
        return None
    return storage.read_parquet(path)


def _starts(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic
