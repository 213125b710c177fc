"""Where our files go: each appears whole or not at all, an older one of ours is kept, and no other is touched."""

import itertools
import os
import re
import secrets
import socket
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import psutil

from gpuwidget.cache import make_cache_folder
from gpuwidget.errors import Error, shortage, tell
from gpuwidget.streams import reserve_standard_descriptors

ABANDONED_SECONDS = 3600
JOURNAL_OPENING = b'e,0.0000,,1/1,{"event":"journal"'
_PARTIAL = ".gpuwidget-partial"
_HOST = re.sub(r"\W", "_", socket.gethostname(), flags=re.ASCII)
_ACCESS_LIST = "system.posix_acl_access"
_FOOTER_KEY = b"\x18\x09gpuwidget\x18"  # our key in a Parquet footer, in Thrift's compact encoding
_EXPORT_OPENING = re.compile(
    rb"""
    \{\n\ \ "version":\ \d+,\n\ \ "(label|verdict|runs|groups)":    # JSON
    | "time","elapsed","(dt|device)" | "elapsed","(dt","node|node)"  # the CSV tables of a recording
    | "device","(kind|metric|\w+_mean)" | "name","kind","start" | "path","label","started"
    | .*"runs","(duration|gpu_hours)"                                # comparisons, and groups of runs
    """,
    re.VERBOSE,
)
_REPORT_FOOTER = b"<footer>Made by gpuwidget"


class PathError(Error):
    """A file cannot be written at this path, though it might be at another."""

    def __init__(self, trouble: str, remedy: str = "Choose another path.") -> None:
        super().__init__(f"{trouble} {remedy}")
        self.trouble = trouble


def journal_path(path: Path) -> Path:
    """Where the recording at `path` lies until it is sealed."""
    return path.with_name(path.name + ".journal")


def target(path: str | os.PathLike[str]) -> Path:
    """An absolute path to write to, so that a later change of folder does not matter."""
    with writing(Path(path)):  # the working folder may be gone
        resolved = Path(path).expanduser().absolute()
        # One look only: another rank of a job may move its file away between two.
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(mode := resolved.stat().st_mode):
                kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
                raise PathError(f"{resolved} is {kind}.", "Give a file name, such as run.parquet.")
    return resolved


def parquet_target(path: str | os.PathLike[str]) -> Path:
    """As `target`, for a recording. It refuses a name that promises another format, or that another file has."""
    resolved = target(path)
    if resolved.suffix.lower() in (".csv", ".json", ".html"):
        raise PathError(
            f"A recording is a Parquet file, which {resolved.name} would not be.",
            f"Name it {resolved.stem}.parquet; `gpuwidget export` turns it into {resolved.suffix}.",
        )
    _refuse_other_file(resolved, is_recording)
    return resolved


def spare_path(path: Path) -> Path:
    """A place in the user's cache for a recording that cannot go to `path`. Nothing there is ever pruned."""
    with writing(Path("the cache folder")):
        folder = make_cache_folder() / "recordings"
        folder.mkdir(exist_ok=True)
    return (
        folder / f"{path.stem[:40] or 'run'}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}.parquet"
    )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into an `Error` that names the cause."""
    try:
        yield
    except OSError as error:
        if lack := shortage(error):
            raise Error(f"Cannot write {path}: {lack}.") from error
        cause = (
            "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror or error
        )
        raise PathError(f"Cannot write {path}: {cause}.") from error


def is_recording(path: Path) -> bool:
    """Whether this is a sealed recording, of any version. It reads only the footer, and needs no pyarrow."""
    trailer = _read(path, -8)
    footer_length = int.from_bytes(trailer[:4], "little")
    return trailer[4:] == b"PAR1" and _FOOTER_KEY in _read(path, -8 - footer_length)


def is_journal(path: Path) -> bool:
    """Whether the file begins as a journal does."""
    return _read(path, len(JOURNAL_OPENING)) == JOURNAL_OPENING


def _is_export(path: Path) -> bool:
    return bool(_EXPORT_OPENING.match(_read(path, 1000))) or _REPORT_FOOTER in _read(path, -1000)


def _read(path: Path, length: int) -> bytes:
    """The first bytes of a regular file, or the last if `length` is negative. Anything else gives none."""
    with suppress(OSError):
        if path.is_file():  # opening a pipe would wait for a writer
            with path.open("rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size + length) if length < 0 else 0)
                return file.read(abs(length))
    return b""


def _is_empty(path: Path) -> bool:
    with suppress(OSError):
        return stat.S_ISREG((found := path.lstat()).st_mode) and not found.st_size
    return False


def is_other_file(path: Path, is_ours: Callable[[Path], bool]) -> bool:
    """Whether something that we must not touch has this name. An empty file, as from `mktemp`, is ours to fill."""
    # Another rank of a job may move its file away, or put a new one there, between two looks.
    with suppress(OSError):
        while True:
            before = path.lstat()
            if _is_empty(path) or is_ours(path):
                break
            if os.path.samestat(before, path.lstat()):
                return True
    return False


def _refuse_other_file(path: Path, is_ours: Callable[[Path], bool]) -> None:
    if is_other_file(path, is_ours):
        kind = "an export of gpuwidget's" if is_ours is _is_export else "a recording"
        raise PathError(f"{path} exists and is not {kind}, so it is left alone.", "Choose another name.")


def move_aside(path: Path, *, with_journal: bool) -> None:
    """Rename our older file at `path` to the first free `NAME.N.SUFFIX`, and say so."""
    older = path.exists() and not _is_empty(path)
    if not older and not (with_journal and os.path.lexists(journal_path(path))):
        return
    aside = _claim_free_name(path)
    moved = older and _rename(path, aside)
    if with_journal and _rename(journal_path(path), journal_path(aside)):
        moved = True
    else:
        journal_path(aside).unlink()
    if moved:
        tell(f"{path.name} already existed; the older one is now {aside.name}.")


def _claim_free_name(path: Path) -> Path:
    """The first free `NAME.N.SUFFIX`. An empty journal reserves it, since all of a job's ranks may get here at once."""
    numbers = itertools.count(1)
    while True:
        name = path.with_name(f"{path.stem}.{next(numbers)}{path.suffix}")
        if os.path.lexists(name):
            continue
        with suppress(FileExistsError):
            journal_path(name).touch(exist_ok=False)
            if not name.exists():
                return name
            journal_path(name).unlink()


def _rename(old: Path, new: Path) -> bool:
    with suppress(FileNotFoundError):
        old.rename(new)
        return True
    return False


def create_journal(path: Path) -> BinaryIO:
    """A new journal that is ours alone. One that is in the way, live or left behind, is moved aside."""
    reserve_standard_descriptors()
    remove_abandoned(path.parent)
    with writing(path):
        while True:
            permissions = _Permissions.of(path, journal_path(path))
            if os.path.lexists(journal_path(path)):
                _refuse_other_file(journal_path(path), is_journal)
                move_aside(path, with_journal=True)
            with suppress(FileExistsError):
                journal = journal_path(path).open("x+b", buffering=0)
                permissions.give_to(journal)
                return journal


class _Permissions(NamedTuple):
    """Who may use an older file. Its successor must not be more open than it was, or less."""

    status: os.stat_result | None = None
    access_list: bytes | None = None

    @classmethod
    def of(cls, *paths: Path) -> "_Permissions":
        """The permissions of the first of `paths` that exists."""
        for path in paths if sys.platform != "win32" else ():
            with suppress(OSError):
                found = cls(path.stat())
                with suppress(OSError, AttributeError):  # it has no list, or this is macOS
                    return found._replace(access_list=os.getxattr(path, _ACCESS_LIST))
                return found
        return cls()

    def give_to(self, file: BinaryIO) -> None:
        if self.status:
            with suppress(OSError):  # each step may be refused, and then the file stays the more private
                mode = stat.S_IMODE(self.status.st_mode)
                os.fchmod(file.fileno(), mode & ~stat.S_IRWXG)
                os.fchown(file.fileno(), -1, self.status.st_gid)
                if self.access_list:
                    os.setxattr(file.fileno(), _ACCESS_LIST, self.access_list)
                os.fchmod(file.fileno(), mode)


@contextmanager
def replacing(
    destination: Path, is_ours: Callable[[Path], bool] = is_recording
) -> Iterator[tuple[BinaryIO, Path]]:
    """A new file, open and by its temporary path, which becomes `destination` if the `with` block succeeds.

    It has the permissions of the older file or of the journal that it replaces. The older file is moved aside.
    """
    _refuse_other_file(destination, is_ours)
    with writing(destination), partial_file(destination) as partial:
        with partial.open("xb") as file:
            _Permissions.of(destination, journal_path(destination)).give_to(file)
            yield file, partial
        _refuse_other_file(destination, is_ours)
        move_aside(destination, with_journal=False)
        partial.replace(destination)


def write_report(chunks: Iterable[str], path: str | os.PathLike[str]) -> None:
    """Write a report, or a CSV or JSON export."""
    with replacing(target(path), _is_export) as (file, _):
        file.writelines(chunk.encode() for chunk in chunks)


@contextmanager
def partial_file(destination: Path) -> Iterator[Path]:
    """A free name beside `destination` to write under, which is removed again unless it was renamed."""
    remove_abandoned(destination.parent)
    partial = destination.with_name(f"{_HOST}-{os.getpid()}-{secrets.token_hex(4)}{_PARTIAL}")
    try:
        yield partial
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_abandoned(folder: Path) -> None:
    """Remove the partial files of writers that were killed. Another node's show it only by their age."""
    with suppress(OSError):
        for partial in folder.glob(f"*{_PARTIAL}"):
            with suppress(OSError):
                writer = re.fullmatch(rf"{_HOST}-(\d{{1,8}})-\w+", partial.stem)
                dead = writer and not psutil.pid_exists(int(writer[1]))
                if dead or time.time() - partial.stat().st_mtime > ABANDONED_SECONDS:
                    partial.unlink()


def chunks(file: int | BinaryIO, size: int = 2 << 20) -> Iterable[bytes]:
    """A file's bytes up to its present end, to go through as often as needed.

    A descriptor is read without moving its offset, which the file's writer shares.
    """
    return _Chunks(file, size)


class _Chunks:
    def __init__(self, file: int | BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        self._end = os.fstat(file if isinstance(file, int) else file.fileno()).st_size

    def __iter__(self) -> Iterator[bytes]:
        for offset in range(0, self._end, self._size):
            size = min(self._size, self._end - offset)
            if isinstance(self._file, int):
                yield os.pread(self._file, size, offset)
            else:
                self._file.seek(offset)
                yield self._file.read(size)
