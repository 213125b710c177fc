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
    mode: str
    """As the stream's status has it: local, remote, follow or saved."""
    path: str
    subject: str
    """What it shows. A docked panel takes the place of an older one of the same subject."""
    title: str | None = None
    """None for the kernel's own GPUs, which go by the notebook's name."""
    label: str | None = None
    channel: str | None = None
    """The supervisor's, if the panel has one."""
    dock: bool = True
    text: bool = True
    by_server: bool = False
    idle_timeout: float = 600.0
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    created: float = field(default_factory=time.time)

    def stream_source(self) -> dict[str, Any]:
        """What the server's worker needs to stream the panel. An ended panel's journal may have been sealed."""
        sealed = sealed_path(Path(self.path)) if self.channel else None
        mode, path = ("saved", str(sealed)) if sealed and sealed.exists() else (self.mode, self.path)
        return {"mode": mode, "path": path, "label": self.label, "idle_timeout": self.idle_timeout}


class Registry:
    """One kernel's folder."""

    def __init__(self, connection_file: str) -> None:
        self.folder = Path(connection_file).with_suffix(".gpuwidget")

    def create(self, *, text: bool) -> None:
        """`text` is the server's setting, which holds for the kernel's panels too."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if not text:
            (self.folder / "no-text").touch()

    @property
    def allows_text(self) -> bool:
        return not (self.folder / "no-text").exists()

    def note_sidebar(self) -> None:
        """A page with the sidebar has this kernel's notebook open."""
        (self.folder / "sidebar").touch()

    @property
    def has_sidebar(self) -> bool:
        return (self.folder / "sidebar").exists()

    def entries(self) -> list[PanelEntry]:
        """The oldest first. The other side may be another release, so what cannot be read is left out."""
        found = []
        for file in self.folder.glob("*.json"):
            with suppress(OSError, ValueError, TypeError):
                given = json.loads(file.read_bytes())
                found.append(
                    PanelEntry(**{name: given[name] for name in PanelEntry.__annotations__ if name in given})
                )
        return sorted(found, key=lambda entry: entry.created)

    def add(self, entry: PanelEntry) -> bool:
        """Returns whether that worked."""
        partial = self.folder / f"{entry.id}.{os.getpid()}"
        try:
            partial.write_text(json.dumps(asdict(entry)))
            partial.replace(partial.with_suffix(".json"))
        except OSError:
            return False
        return True

    def remove(self, entry: PanelEntry) -> None:
        with suppress(OSError):
            (self.folder / f"{entry.id}.json").unlink()


def own_registry() -> Registry | None:
    """This process's, if it is a kernel of a server that has our extension."""
    connection_file = own_connection_file()
    return registry if connection_file and (registry := Registry(connection_file)).folder.is_dir() else None
