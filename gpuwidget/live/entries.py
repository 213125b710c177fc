"""The table of cells and named spans, whose figures are added up as the samples arrive."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpuwidget.analysis.figures.totals import Totals
from gpuwidget.journal.spans import Span
from gpuwidget.live.rows import NO_ROWS, TIME, Rows, add_to
from gpuwidget.recording.clock import SpanClock

MOST_ENTRIES = 300
MOST_BANDS = 400


class Entry:
    """A cell, or all the spans of one name. Spans that overlap count once."""

    def __init__(self, first: Span) -> None:
        self.latest = first
        self.start = first.start
        self.bands: deque[Span] = deque(maxlen=MOST_BANDS)
        self.span_count = 0
        self.unsettled: list[Span] = []
        """The spans that samples yet to be counted may overlap."""
        self.totals = Totals(0)
        self.seconds = 0.0
        """`totals` and `seconds` leave out the samples and spans that are not settled yet."""
        self.joules_each: tuple[object, float] = None, math.nan
        """The situation for which the energy of one unit of work was last computed, and that energy."""
        self.working: list[int] = []
        """The run's working devices when its latest span ended. A device that is first used later is not among them."""
        self.breakdown: list[dict[str, Any]] | None = None
        self.split_at = 0.0
        """Where a cell's time went, and the stage of the cell at which that was worked out."""
        self.own_figures: dict[str, float | None] | None = None
        """A cell's `Figures.overall` at that stage, if a device was shared, so that `totals` has others' work in it."""
        self._settled_until = -math.inf

    @property
    def running(self) -> bool:
        """Whether any of its spans is still open."""
        return any(span.end is None for span in self.unsettled)

    def end_by(self, now: float) -> float:
        """When its latest span ended, or `now` if that is still open."""
        return now if self.latest.end is None else self.latest.end

    def add(self, spans: Sequence[Span]) -> None:
        """Take in further spans of the entry's name, in order of their start."""
        self.latest = spans[-1]
        self.start = min(self.start, spans[0].start)
        self.span_count += len(spans)
        self.bands += spans
        self.unsettled += spans

    def clock(self, now: float) -> SpanClock | None:
        """The time inside all its spans, unless there were too many to keep."""
        return _clock(self.bands, now) if self.span_count <= MOST_BANDS else None

    def settle(self, rows: Rows, now: float, until: float) -> None:
        """Count rows for good. No later one will begin before `until`."""
        clock = _clock(self.unsettled, now, self._settled_until)
        add_to(self.totals, rows, clock)
        self.seconds += float(clock(np.array([until]))[0])
        self._settled_until = until
        self.unsettled = [span for span in self.unsettled if span.end is None or span.end > until]

    def figures(self, recent: Rows, now: float) -> tuple[float, Totals]:
        """Its seconds and totals, with the rows that are not settled yet."""
        if not self.unsettled:
            return self.seconds, self.totals
        clock, totals = _clock(self.unsettled, now, self._settled_until), self.totals.copy()
        add_to(totals, recent, clock)
        return self.seconds + clock.total, totals


def _clock(spans: Iterable[Span], now: float, counted_until: float = -math.inf) -> SpanClock:
    """A span that began before `counted_until` is cut there, but one that was reported only afterwards is whole."""
    times = np.array([(span.start, max(span.start, now) if span.end is None else span.end) for span in spans])
    times[:, 0] = np.where(times[:, 1] > counted_until, np.maximum(times[:, 0], counted_until), times[:, 0])
    return SpanClock(times)


def key_of(span: Span) -> str:
    """The key of a span's entry. Each cell has an entry of its own, and the spans of one name share one."""
    return f"cell {span.name} {span.start}" if span.kind == "cell" else f"span {span.name}"


class Entries(dict[str, Entry]):
    """The entries by key. The one with the latest span comes last."""

    def __init__(self) -> None:
        self.recent = NO_ROWS
        """The rows that are not settled, because spans around them may still be on their way."""
        self._changed: set[str] = set()
        self._dropped: set[str] = set()

    def add(self, spans: Sequence[Span]) -> Entry:
        """Add spans of one name, which may still be open, and return their entry."""
        key = key_of(spans[0])
        entry = self[key] = self.pop(key) if key in self else Entry(spans[0])
        entry.add(spans)
        self._changed.add(key)
        self._dropped.discard(key)
        if len(self) > MOST_ENTRIES:
            oldest = next((old for old, other in self.items() if not other.running), next(iter(self)))
            del self[oldest]
            self._dropped.add(oldest)
        return entry

    def add_rows(self, rows: Rows, now: float, delay: float, longest_dt: float) -> None:
        """Take in samples. They are settled at the age of `delay` seconds, which is how late a span may come."""
        self.recent = np.concatenate([self.recent, rows])
        if self.recent[:, TIME].min(initial=now) > now - 2 * delay:
            return
        old = self.recent[:, TIME] <= now - delay
        settled, self.recent = self.recent[old], self.recent[~old]
        for key, entry in self.items():
            if entry.unsettled:
                entry.settle(settled, now, now - delay - longest_dt)
                self._changed.add(key)

    def note_change(self, entry: Entry) -> None:
        """Have the entry sent to the pages again."""
        self._changed.add(key_of(entry.latest))

    def take_changes(self, since: float) -> tuple[list[str], list[str]]:
        """The keys of the entries that changed or have a span that ends after `since`, and of those dropped."""
        changed = [
            key
            for key, entry in self.items()
            if key in self._changed or any(span.end is None or span.end > since for span in entry.unsettled)
        ]
        dropped, self._changed, self._dropped = list(self._dropped), set(), set()
        return changed, dropped

    def cells(self) -> list[Entry]:
        """The entries that are cells, the latest last."""
        return [entry for entry in self.values() if entry.latest.kind == "cell"]
