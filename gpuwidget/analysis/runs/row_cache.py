"""Keeps each listed run's row in the user's cache folder, so that a file is read once."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwidget import __version__
from gpuwidget.cache import cache_folder, make_cache_folder
from gpuwidget.recording import files

Row = dict[str, Any]


class RowCache:
    """A file for each folder of runs. Each row is added as a line of JSON as soon as it is made, so no kill loses it.

    A row is made again if its file, this package or `settings` changed. A cache that cannot be read or written
    only costs time.
    """

    def __init__(self, settings: str) -> None:
        # Installs from git share a version, but each writes this file anew.
        self._edition = _digest(f"{__version__} {Path(__file__).stat().st_mtime_ns} {settings}".encode())
        self._folders: dict[Path, _FolderCache] = {}

    def row(self, path: Path, make: Callable[[Path], Row]) -> Row:
        """The row that is kept for this absolute path, or else what `make` gives."""
        status = path.stat()
        stamp = [self._edition, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if path.parent not in self._folders:
            self._folders[path.parent] = _FolderCache(path.parent)
        folder = self._folders[path.parent]
        kept_stamp, row = folder.entries.get(path.name, (None, {}))
        if kept_stamp != stamp:
            row = make(path)
            # A run that is still going may be killed later, which changes no file.
            if row["state"] != "running":
                with suppress(OSError):
                    folder.add(path.name, stamp, row)
        return dict(row)


class _FolderCache:
    """The lines for one folder's runs, each with a name, a stamp and a row. A later line replaces an earlier one."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, cache_folder() / "runs" / f"{_digest(bytes(folder))}.jsonl"
        self._ready = False
        self._lines: list[bytes] = []
        self.entries: dict[str, tuple[list[Any], Row]] = {}
        with suppress(OSError):
            self._lines = self._file.read_bytes().split(b"\n")[1:]
        for line in self._lines:
            with suppress(ValueError, TypeError):  # Its writer was killed, or the disk was full.
                name, stamp, row = json.loads(line)
                self.entries[name] = stamp, row

    def add(self, name: str, stamp: list[Any], row: Row) -> None:
        if not self._ready:
            self._ready = True
            self._prepare()
        with self._file.open("a") as file:
            file.write(_line(name, stamp, row))

    def _prepare(self) -> None:
        """Make the file's folder, and drop the lines that were damaged or replaced, or whose run is gone."""
        (make_cache_folder() / "runs").mkdir(mode=0o700, exist_ok=True)
        kept = [_line(name, *entry) for name, entry in self.entries.items() if (self._folder / name).exists()]
        if len(kept) < len(self._lines):
            with files.partial_file(self._file) as partial:
                partial.write_text("".join(kept))
                partial.replace(self._file)


def _line(name: str, stamp: list[Any], row: Row) -> str:
    """The line break comes first, so that a line that was cut short does not spoil the next."""
    return "\n" + json.dumps([name, stamp, row])


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:24]
