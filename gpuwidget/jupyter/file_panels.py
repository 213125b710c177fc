"""The panels that sample nothing: of a finished recording or log, and of one that is still being written."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from gpuwidget.jupyter.panel import Panel, open_panels
from gpuwidget.jupyter.registry import PanelEntry, Registry
from gpuwidget.options import DeviceChoice
from gpuwidget.recording import files, panel_files
from gpuwidget.recording.recorder import Recorder
from gpuwidget.text import is_url, storable

if TYPE_CHECKING:
    from gpuwidget.recording.model import Recording

MOST_SHOWN_RECORDINGS = 10
"""Each panel under a cell holds all its samples, so older ones than these are closed, which leaves their pictures."""
QUIET_LOG_SECONDS = 3600.0
"""A log that has not changed for this long is finished. Tools hold their rows back for minutes."""


def panel_of_file(
    source: Any, label: str | None, devices: DeviceChoice | None, hints: dict[str, Any]
) -> Panel:
    """The right panel for a path, a list of logs, a recording or a recorder. `hints` are the keywords of `load`."""
    from gpuwidget.loading import find_journal, load
    from gpuwidget.recording.model import Recording
    from gpuwidget.recording.selection import select_devices

    source = source.path if isinstance(source, Recorder) else source
    is_path = isinstance(source, str | os.PathLike) and not is_url(source)
    path = Path(source).expanduser().absolute() if is_path else None
    journal = find_journal(path) if path and devices is None else None
    if journal and journal.suffix == ".journal":
        return FollowingPanel(journal.with_suffix(""), label)
    if not isinstance(source, Recording):
        source = load(source, devices=devices, **hints)
        if path and _may_grow(path):
            return LogPanel(path, replace(source, label=label or source.label), hints | {"devices": devices})
    elif devices is not None:
        source = select_devices(source, devices)
    return SavedPanel(replace(source, label=label) if label else source, path)


def _may_grow(path: Path) -> bool:
    is_log = path.suffix != ".parquet" and path.is_file() and not files.is_journal(path)
    return is_log and time.time() - path.stat().st_mtime < QUIET_LOG_SECONDS


class LogPanel(Panel):
    """Shows another tool's log, and reads it again whenever it grows. `recording` is what it held at first."""

    def __init__(self, path: Path, recording: "Recording", hints: dict[str, Any]) -> None:
        from pandas.api.types import is_list_like

        # They go to another process as JSON, which knows lists but no ranges or arrays.
        hints = storable({name: list(hint) if is_list_like(hint) else hint for name, hint in hints.items()})
        super().__init__(PanelEntry("follow", str(path), str(path), recording.label, recording.label, hints))
        self._recording = recording

    @property
    def recording(self) -> "Recording":
        from gpuwidget.loading import load

        if Path(self._entry.path).exists():
            self._recording = load(self._entry.path, label=self._entry.label, **self._entry.hints)
        return self._recording

    def _open_journal(self) -> None:
        return None

    def _is_growing(self) -> bool:
        return not self._closed

    def _text(self) -> str:
        from gpuwidget.report.summary import summary_text

        return summary_text(self._recording)


class FollowingPanel(Panel):
    """Follows the journal of the recording at `path` as it grows, and shows the sealed file afterwards."""

    def __init__(self, path: Path, label: str | None) -> None:
        super().__init__(PanelEntry("follow", str(path), str(path), label or path.stem, label))
        self._path, self._journal = path, files.journal_path(path)

    @property
    def recording(self) -> "Recording":
        from gpuwidget.loading import load

        return load(self._journal if self._journal.exists() else self._path, label=self._entry.label)

    def _open_journal(self) -> IO[bytes] | None:
        with suppress(FileNotFoundError):
            return self._journal.open("rb")
        return None

    def _is_growing(self) -> bool:
        return not self._closed and self._journal.exists()


class SavedPanel(Panel):
    """Shows a recording that is in memory. `path` is where it came from, if it came from one file."""

    _can_grow = False

    def __init__(self, recording: "Recording", path: Path | None) -> None:
        super().__init__(PanelEntry("saved", "", str(path or os.urandom(8).hex()), recording.label))
        self._recording = recording

    @property
    def recording(self) -> "Recording":
        return self._recording

    def _open(self, *, dock: bool, idle_timeout: float) -> None:
        super()._open(dock=dock, idle_timeout=idle_timeout)
        under_cells = [one for one in open_panels if isinstance(one, SavedPanel) and not one._entry.dock]
        for older in under_cells[:-MOST_SHOWN_RECORDINGS]:
            older.close()

    def _register(self, registry: Registry) -> bool:
        """The server can only read files, so it gets a copy. Under a cell, the widget does without the server."""
        from gpuwidget.recording.storage import write_parquet

        if self._entry.dock and not self._entry.path:
            with suppress(OSError):  # with no room for the copy, the widget shows the recording
                path, file = panel_files.create(panel_files.own_origin(), ".parquet")
                with file:
                    write_parquet(self._recording.masked(), file)
                self._entry = replace(self._entry, path=str(path))
        return bool(self._entry.path) and registry.add(self._entry)

    def _release(self) -> None:
        if self._entry.path:
            Path(self._entry.path).unlink(missing_ok=True)
            self._entry = replace(self._entry, path="")

    def _open_journal(self) -> None:
        return None

    def _is_growing(self) -> bool:
        return False
