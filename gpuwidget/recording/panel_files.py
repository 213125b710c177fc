"""The files that panels keep in the user's cache folder, and `last`, which opens the newest that has ended.

A panel writes a journal. Once a long one has ended, a background process seals it into a Parquet file that is
several times smaller. Only then does it count against the folder's size, and it is never removed without a word.
"""

import hashlib
import logging
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from gpuwidget.cache import cache_folder, log_to_stderr, make_cache_folder, open_log
from gpuwidget.errors import Error, tell
from gpuwidget.instrument.shell import current_shell
from gpuwidget.journal.follower import state_at_both_ends
from gpuwidget.recording import files
from gpuwidget.sampling.children import child_environment, python_command
from gpuwidget.sampling.client.liveness import writer_is_gone
from gpuwidget.streams import reserve_standard_descriptors
from gpuwidget.threads import start_thread

if TYPE_CHECKING:
    from gpuwidget.recording.model import Recording

LARGEST_TOTAL = 500 << 20
"""The bytes that the files of ended panels may take together."""
LONG_SECONDS, LONG_BYTES = 600, 256 << 10
"""A panel is long if it lasted this long, or if its journal is this large."""
SHORT_KEPT_DAYS, LONG_KEPT_DAYS = 7, 30
_BRIEF_SECONDS = 10.0
_SEALED = ".sealed.parquet"
_UNKNOWN = "unknown"


class Origin(NamedTuple):
    """Hashes of a panel's notebook name and kernel id. Renaming changes the first, and a new kernel the second."""

    notebook: str
    kernel: str


def origin(environment: Mapping[str, str], connection_file: str | None) -> Origin:
    """The origin of the panels of the kernel that has this environment and connection file."""
    names = environment.get("JPY_SESSION_NAME"), connection_file and Path(connection_file).name
    return Origin(
        *(hashlib.sha256(os.fsencode(name)).hexdigest()[:10] if name else _UNKNOWN for name in names)
    )


def own_origin() -> Origin:
    """The origin of this process's panels."""
    return origin(os.environ, own_connection_file())


def own_connection_file() -> str | None:
    """The connection file of this process, if it is a Jupyter kernel."""
    application = getattr(getattr(current_shell(), "kernel", None), "parent", None)
    return getattr(application, "abs_connection_file", None)


def create(made_in: Origin, suffix: str = ".journal") -> tuple[Path, BinaryIO]:
    """A new file that its owner alone can read. Without a cache folder it goes in the temporary one."""
    reserve_standard_descriptors()
    prefix = f"panel-{made_in.notebook}-{made_in.kernel}-"
    try:
        path = make_cache_folder() / f"{prefix}{secrets.token_hex(4)}{suffix}"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError:
        descriptor, name = tempfile.mkstemp(suffix, f"gpuwidget-{prefix}")
        path = Path(name)
    return path, os.fdopen(descriptor, "r+b", buffering=0)


def sealed_path(journal: Path) -> Path:
    """Where a panel's samples are once its journal has been sealed."""
    return journal.with_suffix(_SEALED)


class _EndedFile(NamedTuple):
    """A file that no panel writes to any more."""

    path: Path
    size: int
    modified: float
    is_long: bool

    @property
    def holds_samples(self) -> bool:
        """Whether it is a panel's own record, and not a passing copy of a recording that the sidebar showed."""
        return self.path.name.endswith((".journal", _SEALED))

    @property
    def awaits_sealing(self) -> bool:
        return self.is_long and self.path.suffix == ".journal"


def _ended_files() -> list[_EndedFile]:
    """The files in the cache folder that no panel writes to any more, the newest first."""
    found = []
    for path in cache_folder().glob("panel-*"):
        with suppress(OSError):  # another kernel has just sealed or removed it
            status, is_long = path.stat(), path.name.endswith(_SEALED)
            if path.suffix == ".journal":
                state = state_at_both_ends(path)
                if state.end is None and not writer_is_gone(state, time.time() - status.st_mtime):
                    continue
                is_long = status.st_size >= LONG_BYTES or bool(state.end and state.end.time >= LONG_SECONDS)
            found.append(_EndedFile(path, status.st_size, status.st_mtime, is_long))
    return sorted(found, key=lambda file: -file.modified)


def prune() -> str | None:
    """Remove what is too old or too much, short panels first. Returns what the user must be told of long ones.

    The newest panel and the newest long one stay whatever their size: either may be all that is left of last
    night's run.
    """
    ended = [file for file in _ended_files() if file.path.suffix != ".sealing"]
    spared = [file for file in ended if file.holds_samples][:1] + [file for file in ended if file.is_long][:1]
    total = sum(file.size for file in ended if not file.awaits_sealing)
    dates = []
    for file in sorted(ended, key=lambda file: (file.is_long, file.modified)):
        days = (time.time() - file.modified) / (24 * 3600)
        too_old = days > (LONG_KEPT_DAYS if file.is_long else SHORT_KEPT_DAYS)
        if too_old or (total > LARGEST_TOTAL and file not in spared and not file.awaits_sealing):
            with suppress(OSError):
                file.path.unlink()
                total -= 0 if file.awaits_sealing else file.size
                if file.is_long:
                    dates.append(time.strftime("%Y-%m-%d %H:%M", time.localtime(file.modified)))
                    file.path.with_suffix(".sealing").unlink(missing_ok=True)
    if not dates:
        return None
    which = (
        f"the panel that ended {dates[0]}" if len(dates) == 1 else f"{len(dates)} panels up to {dates[-1]}"
    )
    return (
        f"Removed the samples of {which} from {cache_folder()}, which keeps {LONG_KEPT_DAYS} days and "
        f'{LARGEST_TOTAL >> 20} MB. panel.save("run.parquet") keeps a panel for good.'
    )


def seal_in_background() -> None:
    """Start a process that seals the long journals that have ended, if there are any. It does not wait."""

    def run() -> None:
        with suppress(OSError), os.fdopen(open_log(), "ab") as log:
            subprocess.run(
                python_command("recording.panel_files", {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=child_environment(),
                start_new_session=True,  # it outlives the kernel, and Jupyter's interrupt does not reach it
                check=False,
            )

    if any(file.awaits_sealing and not _is_claimed(file.path) for file in _ended_files()):
        with suppress(RuntimeError):  # at the limit of threads, the next panel tries again
            start_thread(run)


def _is_claimed(journal: Path) -> bool:
    """Whether another process is sealing it, or has failed to within the last hour."""
    with suppress(OSError):
        return time.time() - journal.with_suffix(".sealing").stat().st_mtime < files.ABANDONED_SECONDS
    return False


def seal_ended() -> None:
    """Seal each long journal that has ended. One that cannot be sealed stays as it is."""
    from gpuwidget.recording import storage

    for file in _ended_files():
        if not file.awaits_sealing or _is_claimed(file.path):
            continue
        claim, sealed = file.path.with_suffix(".sealing"), sealed_path(file.path)
        try:
            with file.path.open("rb") as journal:
                claim.touch(exist_ok=claim.exists() and not _is_claimed(file.path))
                if not sealed.exists():  # else the process that sealed it was killed just afterwards
                    storage.seal(files.chunks(journal), sealed)
            os.utime(sealed, (file.modified, file.modified))  # so that `last` and `prune` see the same order
            file.path.unlink()
            claim.unlink()
        except (OSError, Error) as error:
            logging.getLogger(__name__).warning("%s was not sealed: %s", file.path, error)


def main(settings: str) -> None:
    """The entry point of the process that `seal_in_background` starts."""
    log_to_stderr()
    os.nice(10)  # the user's work comes first
    os.umask(0o077)
    seal_ended()


def last() -> "Recording":
    """The recording of the newest panel that has ended, whether it was closed or its kernel died.

    In a notebook it is this notebook's panel, if the notebook has had one. A panel in which nothing much ran before
    the kernel was restarted does not hide a death before it. Panels are kept for 7 days, and those
    of ten minutes or more for 30, up to 500 MB in all. Raises `Error` if there is none.

    Example:
        run = gw.last()
        run.save("run.parquet")  # keeps it for good
    """
    ended = [file.path for file in _ended_files() if file.holds_samples]
    if not ended:
        raise Error(f"No panel has ended lately; their journals are kept in {cache_folder()}.")
    known = set(own_origin()) - {_UNKNOWN}
    own = [path for path in ended if known & set(path.name.split("-"))]
    if known and not own:
        tell("No panel of this notebook has ended, so this is the newest of any other.")
    passed: list[Recording] = []
    for run in map(_read, own or ended[:1]):
        if run.info.get("ended") == "kernel_died":
            return run
        passed.append(run)
        if not _only_restarted(run):
            break
    # The sidebar starts a panel after each restart, so some never see a cell.
    return next((run for run in passed if len(run.spans) or not _only_restarted(run)), passed[0])


def _only_restarted(run: "Recording") -> bool:
    """Whether a restart ended the panel before the kernel had used a GPU, counted work or run cells for long."""
    return (
        run.info.get("ended") == "kernel_stopped"
        and run.work.empty
        and not run.processes["mine"].any()
        and (run.spans["end"] - run.spans["start"]).sum() < _BRIEF_SECONDS
    )


def _read(path: Path) -> "Recording":
    from gpuwidget.recording import journal_reader, storage

    if path.suffix == ".journal":
        try:
            with path.open("rb") as file:
                return replace(journal_reader.read_journal(files.chunks(file), str(path)), path=path)
        except FileNotFoundError:  # it was sealed just now
            path = sealed_path(path)
    return storage.read_parquet(path)
