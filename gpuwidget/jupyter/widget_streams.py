"""Where a widget's messages come from: a helper process for a run that grows, and the kernel for a finished one.

Following a run costs about 2 % of a core, which a kernel would take from its running cell. So the kernel starts
the same worker as the Jupyter server does, and only passes its messages on, without decoding them.
"""

import itertools
import logging
import os
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from gpuwidget.cache import open_log
from gpuwidget.jupyter.server.frames import FRAME_HEADER, pack
from gpuwidget.sampling.children import child_environment, python_command
from gpuwidget.system.processes import start_detached
from gpuwidget.text import to_json
from gpuwidget.threads import start_thread

if TYPE_CHECKING:
    from gpuwidget.jupyter.registry import PanelEntry
    from gpuwidget.recording.model import Recording

BATCH_SECONDS = 0.95
"""Each message costs the kernel about a millisecond, so what comes within this time is sent as one."""
ATTENTIVE_SECONDS = 5.0
"""For this long after a page has asked for something, messages are passed on at once."""
RESTART_SECONDS = 5.0

Deliver = Callable[[list[bytes]], None]
"""Takes messages, each in the form that `pack` gives."""

_log = logging.getLogger(__name__)


class WidgetStream(Protocol):
    """One widget's subscription to a panel's stream."""

    def start_over(self, *, touch: bool) -> None:
        """Have a snapshot sent, and updates after it. `touch` says that somebody is looking."""

    def request(self, request: dict[str, Any]) -> None:
        """Pass on a page's request."""

    def notify(self, notice: str | None) -> None:
        """Show a standing notice."""

    def close(self) -> None:
        """Send nothing more."""


class FinishedStream:
    """Shows a recording that is in the kernel's memory. It works only when the page asks, and needs no thread."""

    def __init__(self, recording: "Recording", deliver: Deliver) -> None:
        from gpuwidget.live.feed import FeedOpener
        from gpuwidget.live.stream import Stream

        self._stream, self._deliver = Stream(FeedOpener("saved", recording), idle_timeout=1e9), deliver

    def _send(self, content: dict[str, Any], buffers: list[bytes]) -> None:
        self._deliver([pack(content, buffers)])

    def start_over(self, *, touch: bool) -> None:
        self._stream.subscribe(self._send)

    def request(self, request: dict[str, Any]) -> None:
        self._stream.answer(request, self._send)

    def notify(self, notice: str | None) -> None:
        """Notices are about sampling, and a finished run has none."""

    def close(self) -> None:
        self._stream.close()


class HelperStream:
    """Shows a growing run through the helper process, which all the kernel's widgets share."""

    def __init__(self, entry: "PanelEntry", deliver: Deliver) -> None:
        self.deliver, self._entry = deliver, entry
        self._notice: str | None = None
        self._number = next(_numbers)
        self._address = {"page": self._number, "key": str(self._number)}

    def start_over(self, *, touch: bool) -> None:
        order = {"do": "subscribe", "notice": self._notice, "touch": touch}
        _helper.add(self._number, self)
        _helper.order(order | self._address | self._entry.stream_source())

    def request(self, request: dict[str, Any]) -> None:
        if request.get("type") == "save":  # the kernel may have changed its folder since the helper started
            request = request | {"path": os.path.abspath(os.path.expanduser(request["path"]))}  # noqa: PTH100, PTH111
        _helper.attentive_until = time.monotonic() + ATTENTIVE_SECONDS
        _helper.order({"do": "request", "request": request} | self._address)

    def notify(self, notice: str | None) -> None:
        self._notice = notice
        _helper.order({"do": "notify", "notice": notice} | self._address)

    def close(self) -> None:
        _helper.order({"do": "unsubscribe"} | self._address)
        _helper.order({"do": "forget"} | self._address)
        _helper.remove(self._number)


class _Helper:
    """The kernel's end of the worker, which runs while any widget shows a growing run."""

    def __init__(self) -> None:
        self.attentive_until = 0.0
        self._streams: dict[int, HelperStream] = {}
        self._socket: socket.socket | None = None
        self._lock = threading.Lock()
        # The worker ends when this socket closes, so a data loader's forked workers must not hold it open.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        if self._socket:
            os.close(self._socket.detach())
        self._socket, self._streams, self._lock = None, {}, threading.Lock()

    def add(self, number: int, stream: HelperStream) -> None:
        with self._lock:
            self._streams[number] = stream
            self._socket = self._socket or self._start()

    def remove(self, number: int) -> None:
        with self._lock:
            self._streams.pop(number, None)
            if self._socket and not self._streams:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_WR)
                self._socket = None

    def order(self, order: dict[str, Any]) -> None:
        """An order to a worker that has died is dropped. Its successor starts each stream over."""
        with self._lock, suppress(OSError):
            if self._socket:
                self._socket.sendall(to_json(order).encode() + b"\n")

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs, os.fdopen(open_log(), "ab") as log:
            command = python_command("jupyter.server.worker_main", {"socket": theirs.fileno()})
            start_detached(command, child_environment(), log=log.fileno(), descriptors=[theirs.fileno()])
        ours.settimeout(None)  # the user's program may have set a default
        start_thread(self._pass_on, ours)
        return ours

    def _pass_on(self, worker: socket.socket) -> None:
        received = bytearray()
        try:
            while chunk := worker.recv(1 << 18):
                received += chunk
                for number, payloads in _take_payloads(received).items():
                    if stream := self._streams.get(number):
                        stream.deliver(payloads)
                if not received and time.monotonic() > self.attentive_until:
                    time.sleep(BATCH_SECONDS)
        except Exception:  # a thread's traceback would land in whichever cell is running
            _log.exception("The panel's widget lost its helper")
        with self._lock:
            worker.close()
            if self._socket is not worker:
                return
            self._socket = None
        time.sleep(RESTART_SECONDS)
        for stream in list(self._streams.values()):
            with suppress(OSError):  # the panel says "stale", and tries again when its page is reloaded
                stream.start_over(touch=False)


def _take_payloads(received: bytearray) -> dict[int, list[bytes]]:
    """Remove the whole frames from the start of `received`, and return their payloads by page."""
    payloads = defaultdict(list)
    while len(received) >= FRAME_HEADER.size:
        number, length = FRAME_HEADER.unpack_from(received)
        if len(received) < (end := FRAME_HEADER.size + length):
            break
        payloads[number].append(bytes(received[FRAME_HEADER.size : end]))
        del received[:end]
    return payloads


_numbers = itertools.count(1)
_helper = _Helper()
