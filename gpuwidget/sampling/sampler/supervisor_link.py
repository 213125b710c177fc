"""A sampler's end of its link: lines go out, orders come in, and neither ever blocks."""

import os
import select
import selectors
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gpuwidget.journal import protocol
from gpuwidget.sampling import channel
from gpuwidget.sampling.edges import EDGE_ORDER, Edge

SILENCE_TIMEOUT = 30.0
BACKLOG_LIMIT = 16 << 20
RELAY_BACKLOG_LIMIT = 1 << 20
DRAIN_TIMEOUT = 0.3
_RELAYED = ("begin", "finish", "spans", "work", "stacks", "allocator", "exception")


class SupervisorLink:
    """The sampler's connection to its supervisor. It takes over the process's stdin and stdout."""

    def __init__(self, node: str, *, remote: bool) -> None:
        self.go = threading.Event()
        self.terminated = False
        self.on_edge: Callable[[Edge], None] = lambda edge: None
        self._relay: Relay | None = None
        self._node = node
        self._remote = remote
        self._outbox = Outbox(os.dup(1))
        os.dup2(2, 1)  # what a driver prints must not land inside our lines
        self._lock = threading.Lock()
        self._orders = protocol.LineBuffer()
        self._heard_at = time.monotonic()
        self._beat_at = -protocol.BEAT_SECONDS
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGTERM, lambda *_: None)
        self.send("\n")  # a login script may have left a line open

    def relay(self, name: str) -> None:
        """Pass on what the processes of this node send to the channel of this name."""
        self._relay = Relay(name, self._node, self.send)
        self._relay.tend(time.monotonic())

    def send(self, text: str = "") -> None:
        """Queue lines and write what the pipe takes. Any thread may call it."""
        with self._lock:
            self._outbox.send(text.encode("ascii", "replace"))

    def send_tick(self, text: str) -> None:
        """Send a tick's lines. They replace a local sampler's heartbeat; a remote one's also sets its clock."""
        self.send(text)
        if text and not self._remote:
            self._beat_at = time.monotonic()

    def trace(self, key: str, earlier_calls: int) -> None:
        """Say which guarded call is beginning. An empty key means that it has returned."""
        self.send(f"g,0,{self._node},{earlier_calls},{key}\n")

    def listen(self, seconds: float) -> bool:
        """Wait up to `seconds` for orders. False when it is time to end."""
        now = time.monotonic()
        if now - self._beat_at >= protocol.BEAT_SECONDS:
            self._beat_at = now
            self.send(f"b,{now:.4f},{self._node},\n")
            if self._relay:
                self._relay.tend(now)
        relays = (
            [self._relay.fileno()] if self._relay and len(self._outbox.pending) < RELAY_BACKLOG_LIMIT else []
        )
        blocked = [self._outbox.descriptor] if self._outbox.pending else []
        readable, writable, _ = select.select([0, self._signals, *relays], blocked, [], seconds)
        if writable:
            self.send()
        if self._relay and self._relay.fileno() in readable:
            self._relay.serve()
        self.terminated = self._signals in readable
        if self.terminated or (0 in readable and not self._obey()):
            return False
        # A network that fails closes nothing, so a remote sampler takes silence for the end.
        abandoned = self._remote and time.monotonic() - self._heard_at > SILENCE_TIMEOUT
        return not abandoned and len(self._outbox.pending) < BACKLOG_LIMIT

    def _obey(self) -> bool:
        try:
            chunk = os.read(0, 4096)
        except OSError:
            return False
        self._heard_at = time.monotonic()
        orders = list(self._orders.feed(chunk))
        for order in orders:
            if order.startswith(EDGE_ORDER):
                at, ago, begins = map(float, order.split()[1:])
                self.on_edge(Edge(self._heard_at - ago if self._remote else at, bool(begins)))
        if protocol.GO in orders:
            self.go.set()
        return bool(chunk) and protocol.LEAVE + self._node.encode() not in orders

    def drain(self) -> None:
        """Write what is left, waiting only briefly."""
        deadline = time.monotonic() + DRAIN_TIMEOUT
        while self._relay and time.monotonic() < deadline and self._relay.serve():
            pass
        while self._outbox.pending and select.select([], [self._outbox.descriptor], [], DRAIN_TIMEOUT)[1]:
            self.send()


class Outbox:
    """A pipe's write end. What the reader is not ready for waits here."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.pending = bytearray()

    def send(self, data: bytes = b"") -> None:
        """Write as much as the pipe takes now."""
        self.pending += data
        try:
            while self.pending:
                del self.pending[: os.write(self.descriptor, self.pending)]
        except BlockingIOError:
            return
        except OSError:  # the reader is gone
            self.pending.clear()


class Relay:
    """On another node, takes the events of the job's processes there and passes them to the supervisor.

    It listens under the name of the supervisor's channel, so a process finds the recording alike on every node.
    """

    def __init__(self, name: str, node: str, send: Callable[[str], None]) -> None:
        self._name, self._node, self._send = name, node, send
        self._selector = selectors.DefaultSelector()
        self._listener: channel.Listener | None = None

    def fileno(self) -> int:
        """A descriptor that is readable when `serve` has something to do."""
        return self._selector.fileno()

    def tend(self, now: float) -> None:
        """Listen as soon as the name is free. The supervisor holds it on its own node, and an earlier sampler may."""
        if self._listener:
            self._listener.finish_orphans(now)
            return
        with suppress(OSError):
            descriptor = channel.listen(self._name)[0].detach()
            self._listener = channel.Listener(
                descriptor, self._selector, self._pass_on, self._pass_on_report, lambda peer: None
            )

    def serve(self) -> bool:
        """Pass on what has arrived, and say whether anything had."""
        ready = self._selector.select(0)
        for key, _ in ready:
            key.data()
        return bool(ready)

    def _pass_on(self, peer: channel.Peer, event: protocol.Event) -> None:
        if event.name in _RELAYED:
            self._send(protocol.event_lines(event.time, self._node, event.name, **event.fields))

    def _pass_on_report(self, at: float, rest: bytes) -> None:
        self._send(protocol.report_line(at, self._node, rest).decode())
