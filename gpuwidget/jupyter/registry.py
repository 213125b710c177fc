"""How a kernel and the Jupyter server tell each other of panels: through a folder beside the connection file.

The server makes the folder, so a kernel that finds none knows that no sidebar can show its panels. Files need
no answer from the other side, and so work while the kernel is busy and after it has died.
"""

import json
import os
import secrets
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gpuwidget.recording.panel_files import own_connection_file, sealed_path

OWN_GPUS = "local"


@dataclass(frozen=True)
class PanelEntry:
    """What the kernel and the server both know of a panel. It is stored as one JSON file in the registry."""

    mode: str
    """Where the samples come from: "local" or "remote" sampling, a growing file ("follow"), or a "saved" one."""
    path: str
    subject: str
    """What it shows. A docked panel takes the place of an older one of the same subject."""
    title: str | None = None
    """None for the kernel's own GPUs, which go by the notebook's name."""
    label: str | None = None
    hints: dict[str, Any] = field(default_factory=dict)
    """The keywords with which `load` opens a log that is followed."""
    channel: str | None = None
    """The name of the socket of the supervisor that samples for the panel, if one does."""
    dock: bool = True
    text: bool = True
    stacks: bool = True
    instrument: bool = True
    """These three are as in `watch`. The panel that follows this one after a restart keeps to them."""
    by_server: bool = False
    """The server started it, and no `watch` has taken it over yet."""
    ended: float | None = None
    """When the server saw its kernel end or its sampling stop, in seconds since the epoch."""
    died: bool = False
    """Its kernel died under it."""
    idle_timeout: float = 600.0
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    created: float = field(default_factory=time.time)

    def stream_source(self) -> dict[str, Any]:
        """What the worker needs to stream the panel."""
        return self._file() | {"idle_timeout": self.idle_timeout}

    def picture_source(self) -> dict[str, Any]:
        """What `picture.draw_file` needs to draw the panel."""
        return self._file() | {"panel_id": self.id}

    def _file(self) -> dict[str, Any]:
        """An ended panel's journal may have been sealed."""
        sealed = sealed_path(Path(self.path)) if self.channel else None
        mode, path = ("saved", str(sealed)) if sealed and sealed.exists() else (self.mode, self.path)
        return {"mode": mode, "path": path, "label": self.label, "hints": self.hints}


class Registry:
    """The folder in which one kernel's panels are listed."""

    def __init__(self, connection_file: str) -> None:
        self.folder = Path(connection_file).with_suffix(".gpuwidget")

    def create(self, *, text: bool) -> None:
        """Make the folder. `text` is the server's setting, which holds for the kernel's own panels too."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if not text:
            (self.folder / "no-text").touch()

    @property
    def allows_text(self) -> bool:
        """Whether the server's settings let panels store cell lines and the user's name."""
        return not (self.folder / "no-text").exists()

    def note_sidebar(self) -> None:
        """Record that a page with the sidebar has this kernel's notebook open."""
        (self.folder / "sidebar").touch()

    @property
    def has_sidebar(self) -> bool:
        """Whether `note_sidebar` was ever called for this kernel."""
        return (self.folder / "sidebar").exists()

    def entries(self) -> list[PanelEntry]:
        """The panels, the oldest first. An entry that another release wrote and we cannot read is left out."""
        found = []
        for file in self.folder.glob("*.json"):
            with suppress(OSError, ValueError, TypeError):
                given = json.loads(file.read_bytes())
                found.append(
                    PanelEntry(**{name: given[name] for name in PanelEntry.__annotations__ if name in given})
                )
        return sorted(found, key=lambda entry: entry.created)

    def add(self, entry: PanelEntry) -> bool:
        """Add or update an entry, and return whether that worked."""
        partial = self.folder / f"{entry.id}.{os.getpid()}"
        try:
            partial.write_text(json.dumps(asdict(entry)))
            partial.replace(partial.with_suffix(".json"))
        except OSError:
            return False
        return True

    def remove(self, entry: PanelEntry) -> None:
        """Remove an entry, if it is there."""
        with suppress(OSError):
            (self.folder / f"{entry.id}.json").unlink()


def own_registry() -> Registry | None:
    """This process's registry, or None unless it is a kernel of a server that has our extension."""
    connection_file = own_connection_file()
    return registry if connection_file and (registry := Registry(connection_file)).folder.is_dir() else None
