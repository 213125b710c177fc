"""The Unix socket by which a user's processes reach a supervisor. Both ends refuse any other user."""

import os
import select
import selectors
import socket
import struct
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from gpuwidget.journal import protocol
from gpuwidget.threads import start_thread

BACKLOG_LIMIT = 16 << 20
DRAIN_TIMEOUT = 2.0
ORPHAN_SECONDS = 3.0

_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def listen(name: str | None = None) -> tuple[socket.socket, str]:
    """A listening socket and its name, by default a new one."""
    name = name or f"gpuwidget-{os.urandom(12).hex()}"
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(_address(name))
    except OSError:
        listener.close()
        raise
    listener.listen(1024)
    return listener, name


def _address(name: str) -> str:
    """The socket's address. Linux's abstract names leave no file behind, and macOS has a private temporary folder."""
    return f"\0{name}" if sys.platform == "linux" else f"{tempfile.gettempdir()}/{name}"


def _is_my_own(peer: socket.socket) -> bool:
    if sys.platform != "linux":
        return True
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


class Connection:
    """A process's end. Sending never waits, and a forked child does not inherit it."""

    def __init__(self, name: str) -> None:
        """Raises OSError if no supervisor of this user has that name here."""
        self._socket = socket.socket(socket.AF_UNIX)
        weakref.finalize(self, self._socket.close).atexit = False
        self._socket.setblocking(False)
        self._socket.connect(_address(name))
        if not _is_my_own(self._socket):
            raise PermissionError(f"{name} is another user's")
        self._pending = bytearray()
        self._lock = threading.RLock()
        self._flushing = self.broken = False
        self._owner = os.getpid()
        _connections.add(self)

    @property
    def owned(self) -> bool:
        """Whether this process opened the connection, which a forked worker did not."""
        return os.getpid() == self._owner

    def send(self, event: str, /, at: float | None = None, **fields: Any) -> None:
        """Queue an event for the supervisor. `at` is its time on the monotonic clock, by default now."""
        if self.owned:
            lines = protocol.event_lines(at or time.monotonic(), "", event, **fields).encode()
            with self._lock:
                if len(self._pending) < BACKLOG_LIMIT or event == "stop":
                    self._pending += lines
                self._write()
                if self._pending and not self._flushing:
                    self._flushing = True
                    with suppress(RuntimeError):  # out of threads: the next send writes it
                        start_thread(self._flush)

    def _write(self) -> None:
        try:
            while self._pending:
                del self._pending[: self._socket.send(self._pending[: 1 << 18], socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            return
        except OSError:  # the supervisor is gone
            self._pending.clear()
            self.broken = True

    def drain(self) -> None:
        """Before the process ends, wait briefly for the supervisor to take what is left."""
        deadline = time.monotonic() + DRAIN_TIMEOUT
        while self._pending and time.monotonic() < deadline:
            self._wait(select.POLLOUT, 0.05)
            with self._lock:
                self._write()

    def _flush(self) -> None:
        while self._flushing:
            self._wait(select.POLLOUT, 1.0)
            with self._lock:
                self._write()
                self._flushing = bool(self._pending)

    def _wait(self, readiness: int, seconds: float | None) -> None:
        poll = select.poll()
        with suppress(ValueError):  # closed
            poll.register(self._socket, readiness)
            poll.poll(None if seconds is None else seconds * 1000)

    def receive(self, on_event: Callable[[protocol.Event], None]) -> None:
        """Hand on what the supervisor says, and return when it has ended or the connection is closed."""
        lines, decoder = protocol.LineBuffer(), protocol.EventDecoder()
        while True:
            self._wait(select.POLLIN, None)
            try:
                chunk = self._socket.recv(1 << 16)
            except BlockingIOError:
                continue
            except OSError:
                return
            if not chunk:
                return
            for event in filter(None, map(decoder.decode, lines.feed(chunk))):
                on_event(event)

    def close(self) -> None:
        """Hang up."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes `receive`


class Peer:
    """The supervisor's end of one connection."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.lines = protocol.LineBuffer()
        self.decoder = protocol.EventDecoder()
        self.open_spans: set[object] = set()

    def tell(self, lines: bytes) -> None:
        """Write to the process, unless that would wait."""
        with suppress(OSError):
            self.socket.send(lines, socket.MSG_NOSIGNAL)


class Listener:
    """Accepts connections in the supervisor's loop."""

    def __init__(
        self,
        descriptor: int,
        selector: selectors.BaseSelector,
        on_event: Callable[[Peer, protocol.Event], None],
        on_report: Callable[[float, bytes], None],
        on_close: Callable[[Peer], None],
    ) -> None:
        """`on_report` takes what `protocol.split_report` recognises, and `on_event` all other events."""
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(False)
        self._selector = selector
        self._on_event, self._on_report, self._on_close = on_event, on_report, on_close
        self._peers: set[Peer] = set()
        self._announced = b""
        self._orphans: list[tuple[Peer, float]] = []
        selector.register(self._socket, selectors.EVENT_READ, self._accept)

    def announce(self, event: str, /, **fields: Any) -> None:
        """Tell every process, also those that connect later."""
        lines = protocol.event_lines(0, "", event, **fields).encode()
        self._announced += lines
        for peer in self._peers:
            peer.tell(lines)

    def finish_orphans(self, now: float) -> None:
        """End the spans that a killed process left open, at the time of its death.

        This waits a few seconds, so that a span that dies along with the whole run stays open to the run's end.
        """
        while self._orphans and now - self._orphans[0][1] > ORPHAN_SECONDS:
            peer, died_at = self._orphans.pop(0)
            for span in peer.open_spans:
                self._on_event(peer, protocol.Event(died_at, "", "finish", {"id": span}))

    def _accept(self) -> None:
        with suppress(OSError):
            connected, _ = self._socket.accept()
            if not _is_my_own(connected):
                connected.close()
                return
            connected.setblocking(False)
            peer = Peer(connected)
            self._peers.add(peer)
            self._selector.register(connected, selectors.EVENT_READ, partial(self._read, peer))
            peer.tell(self._announced)

    def _read(self, peer: Peer) -> None:
        try:
            chunk = peer.socket.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        for line in peer.lines.feed(chunk):
            with suppress(ValueError, KeyError, TypeError):
                if report := protocol.split_report(line):
                    self._on_report(*report)
                elif event := peer.decoder.decode(line):
                    if event.name == "begin" and event.fields.get("kind") == "span":
                        peer.open_spans.add(event.fields["id"])
                    elif event.name == "finish":
                        peer.open_spans.discard(event.fields["id"])
                    self._on_event(peer, event)
        if not chunk:
            if peer.open_spans:
                self._orphans.append((peer, time.monotonic()))
            self._peers.remove(peer)
            self._selector.unregister(peer.socket)
            peer.socket.close()
            self._on_close(peer)


def _close_after_fork() -> None:
    for connection in _connections:
        connection._socket.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_after_fork)
