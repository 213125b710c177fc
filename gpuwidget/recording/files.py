"""Where a recording's files go, and how an older one is kept from harm."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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
    if not path.exists() and not (with_journal and journal_path(path).exists()):
        return
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    aside = next(name for name in names if not name.exists() and not journal_path(name).exists())
    for old, new in [(path, aside), (journal_path(path), journal_path(aside))][: 1 + with_journal]:
        if old.exists():
            old.rename(new)
    tell(f"{path.name} already existed; the older one is now {aside.name}.")


def chunks(descriptor: int, size: int = 16 << 20) -> Iterator[bytes]:
    """Read a file from its start without moving the offset that its writer shares."""
    offset = 0
    while chunk := os.pread(descriptor, size, offset):
        offset += len(chunk)
        yield chunk
