"""An amount of work over a stretch of time, which every source of counts produces."""

from dataclasses import dataclass

from gpuwidget.instrument.work.enclosing_loops import Position

TRAIN, EVALUATE = "train", "evaluate"
"""The phases. An unknown phase is the empty text."""
JOIN_GAP = 0.002
"""Work that follows other work of its kind within these seconds goes into the same row."""


@dataclass(slots=True)
class Progress:
    """A row of `work` before it is sent. `start` and `end` are readings of the monotonic clock."""

    unit: str
    source: str
    start: float
    end: float
    amount: float
    waiting: float | None = None
    total: float | None = None
    phase: str = ""
    workers: int | None = None
    whole_run: bool = False
    """It is certain that no loop repeats `total`, which is therefore all that this run has to do."""
    position: Position = ()
    """Where the program loops over the bar or the tracked items."""

    @property
    def rate(self) -> float:
        """The amount per second."""
        return self.amount / max(self.end - self.start, 1e-3)

    def overlaps(self, start: float, end: float) -> bool:
        """Whether it shares any time with that stretch."""
        return self.start < end and start < self.end

    def absorb(self, other: "Progress") -> None:
        """Add the work of another row."""
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.amount += other.amount
        self.waiting = None if self.waiting is None else self.waiting + (other.waiting or 0.0)
        self.total, self.whole_run = other.total, other.whole_run
