"""Keeps each listed run's row in the user's cache folder, so that a file is read once."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any

from gpuwidget import __version__
from gpuwidget.cache import cache_folder, make_cache_folder
from gpuwidget.recording import files

Row = dict[str, Any]


class RowCache:
    """One JSON file for each folder of runs, written when the `with` block ends, however it ends.

    A row is made again if its file, this package or `settings` changed. A cache that cannot be read or written
    only costs time.
    """

    def __init__(self, settings: str) -> None:
        # Installs from git share a version, but each writes this file anew.
        self._edition = f"{__version__} {Path(__file__).stat().st_mtime_ns} {settings}"
        self._folders: dict[Path, dict[str, Any]] = {}
        self._changed: set[Path] = set()

    def row(self, path: Path, make: Callable[[Path], Row]) -> Row:
        """The row that is kept for this absolute path, or else what `make` gives."""
        status = path.stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if path.parent not in self._folders:
            self._folders[path.parent] = self._read(path.parent)
        entries = self._folders[path.parent]
        kept = entries.get(path.name, {})
        # A run that was still going may have been killed since, which changes no file.
        if kept.get("stamp") != stamp or kept["row"]["state"] == "running":
            entries[path.name] = {"stamp": stamp, "row": make(path)}
            self._changed.add(path.parent)
        return dict(entries[path.name]["row"])

    def __enter__(self) -> "RowCache":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        for folder in self._changed:
            with suppress(OSError):
                self._write(folder)

    def _read(self, folder: Path) -> dict[str, Any]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(_cache_file(folder).read_bytes())
            if stored["edition"] == self._edition:
                return dict(stored["entries"])
        return {}

    def _write(self, folder: Path) -> None:
        entries = {name: entry for name, entry in self._folders[folder].items() if (folder / name).exists()}
        destination = _cache_file(folder)
        make_cache_folder()
        destination.parent.mkdir(mode=0o700, exist_ok=True)
        with files.partial_file(destination) as partial:
            partial.write_text(json.dumps({"edition": self._edition, "entries": entries}))
            partial.replace(destination)


def _cache_file(folder: Path) -> Path:
    return cache_folder() / "runs" / f"{hashlib.sha256(bytes(folder)).hexdigest()[:24]}.json"
