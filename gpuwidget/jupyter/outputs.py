"""What `watch` puts under its cell: one output for the live panel, and one for the picture that a saved notebook keeps.

They are two because JupyterLab ignores the HTML that comes with a widget, even when the widget is gone.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpuwidget.errors import Error
from gpuwidget.jupyter import picture
from gpuwidget.jupyter.registry import PanelEntry
from gpuwidget.live.child_call import call_in_child
from gpuwidget.threads import start_thread

if TYPE_CHECKING:
    from gpuwidget.jupyter.widget import PanelWidget
    from gpuwidget.recording.model import Recording

PANEL_MIME = "application/vnd.gpuwidget.panel+json"
SETTLING_SECONDS = 3.0
SHORTEST_PAUSE = 10.0
BUSY_PAUSE = 120.0
DRAWING_SHARE = 0.01
"""The most of a core that pictures may take while a cell runs."""

_log = logging.getLogger(__name__)


class Outputs:
    """The two outputs of one panel. `fixed` says that its recording cannot change, so one picture is enough.

    Otherwise a new picture follows each cell, and comes now and then during a long one. None comes while the
    kernel is left alone, since every message would keep a hub from culling it, except one when the run ends.
    With the sidebar's extension, the page also takes a picture whenever the notebook is saved.
    """

    def __init__(
        self,
        shell: Any,
        entry: PanelEntry,
        recording: "Callable[[], Recording]",
        is_growing: Callable[[], bool],
        *,
        fixed: bool,
    ) -> None:
        self._is_growing = is_growing
        self._shell, self._entry, self._recording, self._fixed = shell, entry, recording, fixed
        self._publisher = shell.display_pub  # kept, since %%capture swaps the shell's for a while
        self._live_id, self._picture_id = secrets.token_hex(8), secrets.token_hex(8)
        self._picture = (
            picture.draw(recording(), entry.id, live=False) if fixed else picture.placeholder(entry.id)
        )
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._closed = threading.Event()
        self._cell_running = True
        if not fixed:
            shell.events.register("pre_run_cell", self._before_cell)
            shell.events.register("post_run_cell", self._after_cell)
            self._cell_running = bool(shell.get_parent())
            self._changed.set()
            start_thread(self._keep_drawing)

    def show(self, widget: "PanelWidget", *, served: bool) -> None:
        """Put both outputs under the running cell. `served` tells the page that the server can stream the panel."""
        entry = self._entry
        # In Colab, anywidget's metadata names the widget manager that can show it.
        reference, metadata = widget._repr_mimebundle_() or ({}, {})
        live = reference | {
            PANEL_MIME: {"id": entry.id, "dock": entry.dock, "served": served},
            "text/plain": "gpuwidget panel",
        }
        publish = self._shell.display_pub.publish
        publish(live, metadata=metadata, transient={"display_id": self._live_id})
        publish(self._picture, metadata={}, transient={"display_id": self._picture_id})

    def close(self, *, draw: bool) -> None:
        """Leave the final picture, and no reference to a widget that is gone."""
        with self._lock:
            self._closed.set()
        self._changed.set()
        if not self._fixed:
            self._shell.events.unregister("pre_run_cell", self._before_cell)
            self._shell.events.unregister("post_run_cell", self._after_cell)
        if draw and not self._fixed:
            try:
                self._update(self._picture_id, picture.draw(self._recording(), self._entry.id, live=False))
            except Exception:  # the older picture stays
                _log.exception("The panel's last picture failed")
        self._update(self._live_id, {"text/plain": "", "text/html": "<span></span>"})

    def _update(self, display_id: str, bundle: dict[str, str]) -> None:
        self._publisher.publish(bundle, metadata={}, transient={"display_id": display_id}, update=True)

    def _before_cell(self, info: object) -> None:
        self._cell_running = True
        self._changed.set()

    def _after_cell(self, result: object) -> None:
        self._cell_running = False
        self._changed.set()

    def _keep_drawing(self) -> None:
        """Draw once the cells have been quiet for a moment, and no more often than the pictures' cost allows."""
        drawn_at, cost, stale = -BUSY_PAUSE / DRAWING_SHARE, 0.0, True
        was_growing = True
        while not self._closed.is_set():
            share, pause = (
                (DRAWING_SHARE, BUSY_PAUSE) if self._cell_running else (10 * DRAWING_SHARE, SHORTEST_PAUSE)
            )
            left = max(SETTLING_SECONDS, drawn_at + max(pause, cost / share) - time.monotonic())
            if self._changed.wait(left if stale else SHORTEST_PAUSE):
                self._changed.clear()
                stale = True
                continue
            if not stale:
                stale = self._is_growing() != was_growing
                continue
            stale, was_growing = self._cell_running, self._is_growing()
            with suppress(Error, OSError, ValueError):
                bundle, cost = call_in_child(picture.draw_file, self._entry.picture_source(), niceness=19)
                with self._lock:
                    if not self._closed.is_set():
                        self._picture = bundle
                        self._update(self._picture_id, bundle)
            drawn_at = time.monotonic()
