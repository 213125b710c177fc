"""Collects the journal's next lines, and turns readings of our monotonic clock into elapsed seconds."""

import time
from typing import Any

from gpuwidget.journal import protocol


class JournalBuffer:
    """The lines that wait for the next write."""

    def __init__(self) -> None:
        """Elapsed time counts from the start of sampling, and what came before is stamped zero."""
        self._zero: float | None = None
        self.started = False
        self.lines: list[bytes] = []
        self._wall_offset = 0.0

    def elapsed(self, at: float) -> float:
        """The journal's time for a reading of our monotonic clock."""
        return 0.0 if self._zero is None else max(0.0, at - self._zero)

    def count_from(self, at: float) -> None:
        """Make this moment elapsed zero, unless time is being counted already."""
        if self._zero is None:
            self._zero = at
            self.follow_wall_clock()

    def start(self, at: float) -> None:
        """Note that sampling has begun."""
        self.started = True
        self.count_from(at)
        self.say("sampling")

    def event(self, at: float, node: str, name: str, fields: dict[str, Any]) -> None:
        """Add an event. The pieces of a long one stay together, so only the file's end can hold half of one."""
        self.lines.append(protocol.event_lines(self.elapsed(at), node, name, **fields).encode())

    def say(self, name: str, /, node: str = "", **fields: Any) -> None:
        """Add an event that happens now."""
        self.event(time.monotonic(), node, name, fields)

    def follow_wall_clock(self) -> None:
        """Note the wall time of elapsed zero, and again whenever the clock steps or the machine wakes."""
        if self._zero is not None:
            offset = time.time() - self.elapsed(time.monotonic())
            if abs(offset - self._wall_offset) > 1:
                self._wall_offset = offset
                self.say("clock", zero=round(offset, 3))

    def take(self) -> list[bytes]:
        """Hand over the lines, and forget them."""
        lines, self.lines = self.lines, []
        return lines
