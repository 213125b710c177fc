"""The journal's one writer: a child of the kernel that runs the samplers and touches no driver itself.

It takes spans from the kernel on stdin and never waits for it. On stdout it relays the journal's lines,
all of them for a panel and only the events otherwise. Times arrive as readings of the monotonic clock and
leave as seconds since sampling began.
"""

import json
import os
import selectors
import signal
import time
from typing import Any

from gpuwidget.sampling import protocol
from gpuwidget.sampling.children import Outbox, python_command
from gpuwidget.sampling.journal import JournalWriter
from gpuwidget.sampling.link import Link

STOP_PATIENCE = 2.5
RELAY_LIMIT = 8 << 20


class Supervisor:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._parent: int = settings["root"]
        self._live: bool = settings["live"]
        self._journal = JournalWriter(settings["journal"], sync=not self._live)
        self._relay = Outbox(1)
        self._selector = selectors.DefaultSelector()
        self._commands = protocol.LineBuffer()
        self._decoder = protocol.EventDecoder()
        self._lines: list[bytes] = []
        self._origin: float | None = None
        self._wall_offset = 0.0
        self._ending: dict[str, Any] | None = None
        self._ended_at = 0.0
        command = python_command("sampler", {"options": settings["options"], "root": self._parent})
        self._link = Link(command, self._selector, self._take, self._sampler_died)

    def run(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self._end(time.monotonic(), interrupted=True))
        self._selector.register(0, selectors.EVENT_READ, self._read_commands)
        self._say("journal", version=protocol.VERSION, columns=protocol.COLUMNS)
        while self._ending is None:
            self._link.tend(time.monotonic())
            self._serve()
            # Forked workers can hold our stdin open after the kernel is gone.
            if os.getppid() != self._parent:
                self._end(time.monotonic(), interrupted=True)
        self._link.stop()
        deadline = time.monotonic() + STOP_PATIENCE
        while self._link.running and time.monotonic() < deadline:
            self._serve()
        self._link.kill()
        self._say("end", at=self._ended_at, **self._ending)
        self._write()
        while self._relay.pending and time.monotonic() < deadline:
            time.sleep(0.01)
            self._relay.send()

    def _serve(self) -> None:
        urgent = self._relay.pending or self._ending is not None or not self._link.running
        for key, _ in self._selector.select(0.05 if urgent else 1.1):
            key.data()
        self._follow_wall_clock()
        self._write()

    def _end(self, at: float, *, interrupted: bool) -> None:
        if self._ending is None:
            self._ending, self._ended_at = {"interrupted": interrupted}, at

    def _read_commands(self) -> None:
        chunk = os.read(0, 1 << 16)
        for line in self._commands.feed(chunk):
            self._take(line)
        if not chunk:
            self._selector.unregister(0)
            self._end(time.monotonic(), interrupted=True)

    def _take(self, line: bytes) -> None:
        """Journal one line of a sampler or the kernel. Whatever else a driver prints is dropped."""
        try:
            kind, stamp, rest = line.split(b",", 2)
            at = float(stamp)
            event = self._decoder.decode(line) if kind == protocol.EVENT else None
        except ValueError:
            return
        if event and event.name == "stop":
            self._end(at, interrupted=event.fields["interrupted"])
        elif kind in (protocol.SAMPLE, protocol.HOST, protocol.EVENT):
            if event and event.name == "ready" and self._origin is None:
                self._origin = at
            digits = 4 if kind == protocol.EVENT else 3
            self._lines.append(b"%b,%.*f,%b\n" % (kind, digits, self._elapsed(at), rest))
            if event and event.name == "ready":
                self._follow_wall_clock()
                self._say("notice", key="sampler", message=None)
                self._say("sampling")

    def _elapsed(self, at: float) -> float:
        return 0.0 if self._origin is None else max(0.0, at - self._origin)

    def _say(self, name: str, /, at: float | None = None, **fields: Any) -> None:
        text = protocol.event_lines(self._elapsed(at or time.monotonic()), "", name, **fields)
        self._lines += text.encode().splitlines(keepends=True)

    def _sampler_died(self, how: str) -> None:
        self._say("notice", key="sampler", message=f"The sampler {how}. It is being restarted.")

    def _follow_wall_clock(self) -> None:
        """Note the wall time of elapsed zero, and again whenever the clock steps or the machine wakes."""
        if self._origin is not None:
            offset = time.time() - self._elapsed(time.monotonic())
            if abs(offset - self._wall_offset) > 1:
                self._wall_offset = offset
                self._say("clock", zero=round(offset, 3))

    def _write(self) -> None:
        lines, self._lines = self._lines, []
        failed_before = self._journal.failure
        self._journal.append(b"".join(lines))
        backlog = len(self._relay.pending)
        if self._live and backlog < RELAY_LIMIT:
            self._relay.send(b"".join(lines))
        else:  # a kernel that does not read loses samples for its panel, never for the journal
            self._relay.send(
                b"".join(line for line in lines if line[:1] == protocol.EVENT and backlog < 2 * RELAY_LIMIT)
            )
        if self._journal.failure and not failed_before:
            self._say("unwritable", reason=self._journal.failure)
            self._write()


def main(settings: str) -> None:
    Supervisor(json.loads(settings)).run()
