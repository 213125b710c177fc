"""When a sampler reads: on a grid, at the edges of cells and spans, and once soon after each begins."""

import math
import os
import select
import time
from collections import deque
from typing import NamedTuple

from gpuwidget.sampling.edges import SHORTEST_GAP, Edge

COUNTER_PERIOD = 0.2
"""Counters such as GPM's give nothing new sooner than this after their last reading."""
FIRST_LOOK = 0.25
LATEST_FOR_EDGE = 0.25
"""A reading that comes later than this does not describe the edge."""
SHORTEST_SAMPLE = 0.005
NEWS_SECONDS = 0.02
"""How long it takes the event of a new span to reach the sampler."""


class Turn(NamedTuple):
    """One reading that is due."""

    edge: Edge | None = None
    silent: bool = False
    """It only starts the counters afresh, so that the next sample holds nothing from before an edge."""
    last: bool = False


class SampleSchedule:
    """Lets the sampling thread sleep until its next turn."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._edges: deque[Edge] = deque()
        self._bell, self._alarm = os.pipe()  # an Event's timeout follows the wall clock in conda's Python
        os.set_blocking(self._alarm, False)
        self._stopping = False
        self.start(0.0)

    def start(self, now: float) -> None:
        """Lay the grid from this moment."""
        self._started = self._read_at = self.sampled_until = now
        self._extra = now + COUNTER_PERIOD  # the first sample comes soon, whatever the interval
        self._restart_counters = False

    def add_edge(self, edge: Edge) -> None:
        """Ask for a sample at this edge. Any thread may call this and `stop`."""
        if len(self._edges) < 100:  # else the loop is stuck in the driver
            self._edges.append(edge)
            os.write(self._alarm, b"x")

    def stop(self) -> None:
        """Make the next turn the last."""
        self._stopping = True
        os.write(self._alarm, b"x")

    def wait(self) -> Turn:
        """Block until a reading is due."""
        while True:
            now = time.monotonic()
            if turn := self._take_edge(now):
                return turn
            if self._stopping:
                return Turn(last=True)
            due = self._extra if self._restart_counters else min(self._extra, self._next_on_grid(now))
            if now >= due or not select.select([self._bell], [], [], due - now)[0]:
                silent, self._restart_counters = self._restart_counters, False
                self._read_at = time.monotonic()
                self._extra = self._read_at + COUNTER_PERIOD if silent else math.inf
                return Turn(silent=silent)
            os.read(self._bell, 4096)

    def _next_on_grid(self, now: float) -> float:
        """Ticks keep to a grid, so as not to drift. One that is long overdue, or close to the last, is skipped."""
        interval = self._interval
        if self.sampled_until == self._started:
            return self._started + COUNTER_PERIOD
        earliest = max(self.sampled_until + interval / 4, now - interval / 2)
        return self._started + math.ceil((earliest - self._started) / interval) * interval

    def _take_edge(self, now: float) -> Turn | None:
        while self._edges:
            edge = self._edges.popleft()
            gap = SHORTEST_GAP if edge.begins else SHORTEST_SAMPLE
            wanted = edge.time - self.sampled_until >= gap
            if wanted and now - self._read_at < COUNTER_PERIOD <= self._interval / 2:
                self._restart_counters, self._extra = True, self._read_at + COUNTER_PERIOD
            elif wanted:
                self._restart_counters, self._extra, self._read_at = False, math.inf, now
            if edge.begins and not self._restart_counters:
                self._extra = min(self._extra, max(edge.time, self._read_at) + FIRST_LOOK)
            if wanted:
                return Turn(edge if now - edge.time < LATEST_FOR_EDGE else None)
        return None

    def is_shared(self, edge: Edge) -> bool:
        """Whether a new span was already running during the reading that has just been made for this edge."""
        read_at = time.monotonic()
        if not edge.begins:
            time.sleep(NEWS_SECONDS)
        return edge.begins or any(other.begins and other.time <= read_at for other in self._edges.copy())
