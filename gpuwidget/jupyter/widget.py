"""The panel as an ipywidgets widget: the kernel runs the stream, and the widget's comm carries it."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from gpuwidget.threads import start_thread

if TYPE_CHECKING:
    from gpuwidget.live.feed import FeedOpener
    from gpuwidget.live.stream import Stream

_STATIC = Path(__file__).with_name("static")
_REPEATS = (2.0, 4.0, 8.0, 16.0)
"""Pauses between snapshots, for a front end that loads its widgets late and misses the first."""

_log = logging.getLogger(__name__)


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

    def __init__(self, source: "Callable[[], FeedOpener]", idle_timeout: float, *, growing: bool) -> None:
        """Nothing is read until a page asks, or `push` is called. Only a `growing` run needs a thread."""
        super().__init__()
        self.notice: str | None = None
        self._growing, self._sequence = growing, 0
        self._lock = threading.RLock()
        self._heard = threading.Event()
        self._thread: threading.Thread | None = None
        self._stream: Stream | None = None
        self._source, self._idle_timeout = source, idle_timeout
        self.on_msg(self._receive)

    def push(self) -> None:
        """Start sending without being asked."""
        if not self._growing:
            self._subscribe()
        elif self._thread is None:
            self._thread = start_thread(self._run)
        else:
            self._subscribe()

    def _run(self) -> None:
        try:
            stream = self._subscribe()
            start_thread(self._repeat)
            stream.run()
        except Exception:  # a thread's traceback would land in whichever cell is running
            _log.exception("The panel's widget failed")

    def _repeat(self) -> None:
        for pause in _REPEATS:
            if self._heard.wait(pause):
                return
            self._open_stream().subscribe(self._send_message, touch=False)

    def _subscribe(self) -> "Stream":
        stream = self._open_stream()
        stream.subscribe(self._send_message)
        return stream

    def _open_stream(self) -> "Stream":
        from gpuwidget.live.stream import Stream

        with self._lock:
            self._stream = self._stream or Stream(self._source(), self._idle_timeout, lambda: self.notice)
            if self.comm is None:
                self._stream.close()
            return self._stream

    def _send_message(self, content: dict[str, Any], buffers: list[bytes]) -> None:
        with self._lock:
            self._sequence += 1
            self.send(content | {"sequence": self._sequence}, buffers)

    def _receive(self, widget: object, request: dict[str, Any], buffers: object) -> None:
        self._heard.set()
        if request.get("type") == "hello":
            self.push()
        else:
            self._open_stream().answer(request, self._send_message)

    def close(self) -> None:
        """End the stream, and remove the widget from the page."""
        if self.comm is not None:
            self._heard.set()
            self.on_msg(self._receive, remove=True)
            self.layout.close()
            super().close()
            with self._lock:
                if self._stream:
                    self._stream.close()
