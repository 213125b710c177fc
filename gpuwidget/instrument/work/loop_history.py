"""What the training loop did lately, so that any stretch of time can be given its phase and its waiting."""

from bisect import bisect_left, bisect_right
from collections import deque
from operator import itemgetter

from gpuwidget.instrument.work.progress import EVALUATE, JOIN_GAP, TRAIN

_REMEMBERED = 20_000
"""How many waits and moments of training are kept. A row covers about a second, and so needs far fewer."""


class LoopHistory:
    """The loop's waits, training and breaks. All times are readings of the monotonic clock, and arrive in order."""

    def __init__(self) -> None:
        self._waits: list[tuple[float, float, float]] = []
        """The start and end of each wait for a loader, and the seconds of all the waits up to its end."""
        self._training: list[float] = []
        self._breaks: deque[tuple[float, float, str]] = deque(maxlen=256)

    def add_wait(self, start: float, end: float) -> None:
        """The loop was blocked in its loader."""
        _, earlier_end, total = self._waits[-1] if self._waits else (0.0, 0.0, 0.0)
        start = min(max(start, earlier_end), end)
        self._waits.append((start, end, total + end - start))
        if len(self._waits) > _REMEMBERED:
            del self._waits[: _REMEMBERED // 2]

    def add_training(self, moment: float) -> None:
        """A backward pass or an optimizer ran."""
        self._training.append(moment)
        if len(self._training) > _REMEMBERED:
            del self._training[: _REMEMBERED // 2]

    def add_break(self, start: float, end: float, kind: str) -> None:
        """Training was broken off, to evaluate or to save a checkpoint."""
        if self._breaks and self._breaks[-1][2] == kind and start <= self._breaks[-1][1] + JOIN_GAP:
            start = min(start, self._breaks.pop()[0])
        self._breaks.append((start, end, kind))

    def waiting(self, start: float, end: float) -> float | None:
        """The seconds of a stretch that went to waiting for a loader; None if no loader was asked in it."""
        first = bisect_left(self._waits, start, key=itemgetter(1))
        last = bisect_right(self._waits, end, key=itemgetter(0)) - 1
        if first > last:
            return None
        (began, first_end, first_total), (_, ended, total) = self._waits[first], self._waits[last]
        return max(0.0, total - first_total + first_end - max(began, start) - max(0.0, ended - end))

    def phase(self, start: float, end: float) -> str:
        """The phase of work that was counted by other means; empty if the loop showed nothing meanwhile."""
        if bisect_left(self._training, start) < bisect_right(self._training, end):
            return TRAIN
        for began, ended, kind in reversed(self._breaks):
            if ended <= start:
                break
            if kind == EVALUATE and began < end:
                return EVALUATE
        return ""

    def without_breaks(self, start: float, end: float) -> list[tuple[float, float]]:
        """The parts of a stretch that are neither evaluation nor checkpoint."""
        parts = []
        for began, ended, _ in self._breaks:
            if began < end and start < ended:
                parts.append((start, began))
                start = ended
        return [(first, last) for first, last in (*parts, (start, end)) if last > first]
