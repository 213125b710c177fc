"""`SpanClock`: a set of stretches of time, and how much of any row lies inside them."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

INSIDE = 0.9
"""A sample counts for a span if this much of it lies inside, so a short span never gets its neighbour's figures."""
_ROUNDING = 1e-9


class SpanClock:
    """A clock that runs only inside some spans. Calling it turns elapsed time into the time spent in them.

    Where spans overlap, the time counts once. A clock with no spans never runs.
    """

    def __init__(self, spans: Floats) -> None:
        """`spans` has a row of start and end for each."""
        ordered = spans[np.argsort(spans[:, 0])] if len(spans) else np.zeros((1, 2))
        ends = np.maximum.accumulate(ordered[:, 1])
        starts = np.maximum(ordered[:, 0], np.concatenate([[-np.inf], ends[:-1]]))
        spent = np.cumsum(ends - starts)
        self.total = float(spent[-1])
        self.start, self.end = float(starts[0]), float(ends[-1])
        self._edges = np.column_stack([starts, ends]).ravel()
        self._spent = np.column_stack([np.concatenate([[0], spent[:-1]]), spent]).ravel()

    @classmethod
    def between(cls, start: float, end: float) -> "SpanClock":
        """The clock of one span."""
        return cls(np.array([[start, end]], dtype=float))

    @classmethod
    def covering(cls, elapsed: Floats, dt: Floats) -> "SpanClock":
        """The clock of rows that each cover the `dt` seconds up to their `elapsed`."""
        return cls(np.column_stack([elapsed - dt, elapsed]))

    @classmethod
    def covering_all(cls, parts: Iterable[tuple[Floats, Floats]]) -> "SpanClock":
        """As `covering`, for rows that come in parts. Touching rows are joined at once, so few spans are held."""
        return cls(np.concatenate([np.empty((0, 2)), *(cls.covering(*part).spans for part in parts)]))

    def __call__(self, elapsed: "pd.Series[float] | Floats") -> Floats:
        return np.asarray(np.interp(elapsed, self._edges, self._spent))

    @cached_property
    def spans(self) -> Floats:
        """A row of start and end for each stretch in which the clock runs, with touching spans joined."""
        starts, ends = self._edges.reshape(-1, 2).T
        apart = starts[1:] > ends[:-1] + 1e-3
        joined = np.column_stack([starts[np.append(True, apart)], ends[np.append(apart, True)]])
        return joined[joined[:, 1] > joined[:, 0]]

    def gaps(self, start: float, end: float) -> Floats:
        """A row of start and end for each stretch between two times in which the clock stands still."""
        edges = np.concatenate([[start], self.spans.ravel().clip(start, end), [end]]).reshape(-1, 2)
        return edges[edges[:, 1] > edges[:, 0]]

    def parts(self, readings: "SpanClock") -> "SpanClock":
        """The same spans, cut down to the stretches that `readings` has in this clock's own time."""
        own = self.spans
        starts, ends = readings.spans.T
        # A reading at which this clock stood still begins a stretch after the pause, and ends one before it.
        opens = self(own[:, 0])
        first = (opens.searchsorted(starts, "right") - 1).clip(0)
        last = (opens.searchsorted(ends, "left") - 1).clip(0)
        elapsed = np.column_stack([own[first, 0] + starts - opens[first], own[last, 0] + ends - opens[last]])
        return self.within(SpanClock(elapsed))

    def within(self, other: "SpanClock") -> "SpanClock":
        """The clock that runs only while both this one and `other` do."""
        start, end = self.start, self.end
        stopped = SpanClock(np.concatenate([self.gaps(start, end), other.gaps(start, end)]))
        return SpanClock(stopped.gaps(start, end))

    def weigh(self, elapsed: Floats, dt: Floats) -> tuple[Floats, Flags]:
        """For each sample, its seconds inside the spans, and whether that is enough for it to count."""
        overlap = self(elapsed) - self(elapsed - dt)
        return overlap, (overlap > 0) & (overlap >= INSIDE * dt - _ROUNDING)

    def share(self, elapsed: Floats, dt: Floats) -> Floats:
        """The fraction of each row that lies inside the spans. An instant is wholly inside or outside."""
        dt = np.maximum(dt, 1e-6)
        return (self.weigh(elapsed, dt)[0] / dt).round(6).clip(0, 1)


def covers_enough(covered: Floats | float, seconds: float, longest_sample: float) -> Flags:
    """Whether samples that cover so many seconds may stand for a stretch of `seconds`.

    The sample that covers a moment comes after it, so one sample's length may always be missing.
    """
    return np.asarray(seconds - covered <= max((1 - INSIDE) * seconds, 1.5 * longest_sample))
