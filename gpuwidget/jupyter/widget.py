"""The panel as an ipywidgets widget, whose comm carries the panel's stream."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from gpuwidget.jupyter.widget_streams import Deliver, WidgetStream
from gpuwidget.threads import start_thread

_STATIC = Path(__file__).with_name("static")
_REPEATS = (4.0, 8.0, 16.0)
"""Pauses between snapshots, for a front end that loads its widgets late and misses the first."""


class PanelWidget(anywidget.AnyWidget):
    """A panel as an ipywidgets widget, made by `Panel.widget`.

    Samples travel as messages and never as widget state, so they stay out of saved notebooks.

        widget = gw.watch(dock=False).widget
        widget.compact = False
    """

    _esm = (_STATIC / "index.js").read_text(encoding="utf-8")
    _css = (_STATIC / "panel.css").read_text(encoding="utf-8")
    compact = traitlets.Bool(True, help="Whether it starts small, with a button that expands it.").tag(
        sync=True
    )
    picture = traitlets.Unicode(help="The id of the static picture that it hides while it is live.").tag(
        sync=True
    )

    def __init__(
        self, open_stream: Callable[[Deliver], WidgetStream], picture: str, *, growing: bool
    ) -> None:
        """Nothing is read until a page asks, or `push` is called."""
        super().__init__(picture=picture)
        self._open_stream, self._repeats_due = open_stream, growing
        self._stream: WidgetStream | None = None
        self._notice: str | None = None
        self._sequence = 0
        self._lock = threading.RLock()
        self._heard = threading.Event()
        self.on_msg(self._receive)

    def push(self) -> None:
        """Start sending without being asked, since a busy kernel cannot hear the page. `watch` calls this."""
        self._start_over(touch=True)
        if self._repeats_due and not self._heard.is_set():
            self._repeats_due = False
            start_thread(self._repeat)

    def notify(self, notice: str | None) -> None:
        """Show a standing notice about the sampling, such as "the disk is full"."""
        self._notice = notice
        if self._stream:
            self._stream.notify(notice)

    def _repeat(self) -> None:
        for pause in _REPEATS:
            if self._heard.wait(pause):
                return
            with suppress(OSError):  # a thread's traceback would land in whichever cell is running
                self._start_over(touch=False)

    def _start_over(self, *, touch: bool) -> None:
        with self._lock:
            if self.comm is None:
                return
            if self._stream is None:
                self._stream = self._open_stream(self._deliver)
                self._stream.notify(self._notice)
            self._stream.start_over(touch=touch)

    def _deliver(self, messages: list[bytes]) -> None:
        """Only one thread calls this: the helper's reader, or for a finished run the kernel's own."""
        self._sequence += 1
        self.send({"sequence": self._sequence}, messages)

    def _receive(self, widget: object, request: dict[str, Any], buffers: object) -> None:
        self._heard.set()
        if request.get("type") == "hello":
            self._start_over(touch=True)
        elif self._stream:
            self._stream.request(request)

    def close(self) -> None:
        """End the stream, and remove the widget from the page."""
        if self.comm is not None:
            self._heard.set()
            self.on_msg(self._receive, remove=True)
            with self._lock:
                self.layout.close()
                super().close()
                if self._stream:
                    self._stream.close()
