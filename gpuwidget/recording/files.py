"""Where a recording's files go, and how an older one is kept from harm."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpuwidget.errors import Error, tell


def journal_path(path: Path) -> Path:
    return path.with_name(path.name + ".journal")


def target(path: str | os.PathLike[str]) -> Path:
    """An absolute path to write to, so that a later change of folder does not matter."""
    resolved = Path(path).expanduser().absolute()
    with writing(resolved):
        if resolved.is_dir():
            raise Error(f"{resolved} is a folder; give a file name, such as run.parquet.")
        if resolved.exists() and not resolved.is_file():
            raise Error(f"{resolved} is not a regular file; give a file name, such as run.parquet.")
    return resolved


def parquet_target(path: str | os.PathLike[str]) -> Path:
    resolved = target(path)
    if resolved.suffix.lower() in (".csv", ".json", ".html"):
        raise Error(
            f"A recording is a Parquet file, so name it {resolved.stem}.parquet; "
            f"`gpuwidget export` turns it into {resolved.suffix}."
        )
    return resolved


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (
            "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror or error
        )
        raise Error(f"Cannot write {path}: {cause}. Choose another path.") from error


def move_aside(path: Path, *, with_journal: bool) -> None:
    """Rename what is at `path` to the first free `NAME.N.SUFFIX`, and say so."""
    if not path.exists() and not (with_journal and os.path.lexists(journal_path(path))):
        return
    aside = _claim_free_name(path)
    moved = _rename(path, aside)
    if with_journal and _rename(journal_path(path), journal_path(aside)):
        moved = True
    else:
        journal_path(aside).unlink()
    if moved:
        tell(f"{path.name} already existed; the older one is now {aside.name}.")


def _claim_free_name(path: Path) -> Path:
    """All the ranks of a job may get here at once, so an empty journal reserves the name."""
    numbers = itertools.count(1)
    while True:
        name = path.with_name(f"{path.stem}.{next(numbers)}{path.suffix}")
        if name.exists():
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
    with writing(path):
        while True:
            with suppress(FileExistsError):
                return journal_path(path).open("x+b", buffering=0)
            move_aside(path, with_journal=True)


def chunks(descriptor: int, size: int = 16 << 20) -> Iterator[bytes]:
    """Read a file from its start without moving the offset that its writer shares."""
    offset = 0
    while chunk := os.pread(descriptor, size, offset):
        offset += len(chunk)
        yield chunk
