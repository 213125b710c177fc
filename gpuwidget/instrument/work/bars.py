"""Reads tqdm's bars as work, by looking at their counts once a tick."""

import math
import re
import time
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

from gpuwidget.instrument.work.enclosing_loops import Position, current_position, runs_once
from gpuwidget.instrument.work.progress import Progress

_BYTES = ("B", "iB", "b", "byte", "bytes")
_BAR_FILES = re.compile(r"[/\\](tqdm|gpuwidget[/\\]instrument)[/\\]")
SKIPPING = 20
"""A bar whose first count comes this many times faster than its next was jumping to where a run resumes."""
FEWEST_SKIPPED = 10


class HiddenCount:
    """The count of a bar that has turned itself off for lack of a terminal, and so keeps none of its own."""

    def __init__(self) -> None:
        self.n = 0.0
        self.counted_at = 0.0
        self.closed = False


class FollowedBar:
    """A bar, and how far it had come at the last look. Our own times are all of the monotonic clock."""

    def __init__(self, bar: Any, unit: str, scale: Any, hidden: HiddenCount | None, *, new: bool) -> None:
        # Holding the bar itself would keep it from closing when its user drops it. Its attributes outlive it.
        self._reference, self._state, self._hidden = weakref.ref(bar), vars(bar), hidden
        self._unit = unit.strip() or "it"
        self._scale = float(scale) if scale and isinstance(scale, int | float) else 1.0
        self.created = self._counted_at = self._seen_at = time.monotonic()
        self._clock_offset = self.created - time.time()
        self._began = self._state.get("start_t")
        self._count = self._current_count()
        self._skipped = self._count if new else 0.0
        """The part of its total that an earlier run did."""
        self._total = self._current_total()
        self._rate = 0.0
        self._untimed_count: float | None = None
        self.first: Progress | None = None
        self._may_skip = new
        self.outranked = False
        """It has run beside a source that knows better."""
        self.encloses = False
        """A younger bar has run since its last step."""
        self.steps_alone = False
        self.held: Progress | None = None
        self.passes = 1.0
        """How often the loops around it will make such a bar."""
        self.counted_loops: list[Position] = []
        """Where the outer bars are looped over whose lengths make up `passes`."""
        self.position = current_position() if new else ()
        """Where the bar was made, or where it is looped over. It is empty once the bar is known to be reused."""
        maker = next((code for code, _ in self.position if not _BAR_FILES.search(code.co_filename)), None)
        if maker and "reset" in maker.co_names:  # The first reset may come only after a whole pass.
            self.position = ()

    @property
    def closed(self) -> bool:
        return self._reference() is None or bool(
            self._hidden.closed if self._hidden else self._state["disable"]
        )

    @property
    def rounds(self) -> float:
        """Its length if it is a `for` loop that only goes around other bars, as one of epochs does; else 1."""
        outer = self._state["iterable"] is not None and not self.steps_alone and not self.closed
        return ((self._total or 0.0) - self._skipped or 1.0) if outer and self._total else 1.0

    def _current_count(self) -> float:
        return float(self._state["n"]) + (self._hidden.n if self._hidden else 0.0)

    def _current_total(self) -> float | None:
        total = self._state["total"]
        return float(total) if total and 0 < total < math.inf else None

    def advance(self, now: float, *, last: bool) -> Progress | None:
        """What it has done since the last look."""
        new = self._look(now, last=last)
        if new and self._may_skip:
            self._may_skip = False
            if new.amount >= FEWEST_SKIPPED:  # Only the next look can tell whether that was work.
                self.first, new = new, None
        if (first := self.first) and (new or last):
            self.first = None
            if new and first.rate > SKIPPING * new.rate:
                done = round(new.rate * (first.end - first.start))
                self._skipped += first.amount - done
                first.amount = done
            first.absorb(new or Progress("", "", first.start, first.end, 0.0))
            new = first
        if new:
            new.amount *= self._scale
            new.total = (
                self._total and max(0.0, self._total * self.passes - self._skipped) * self._scale
            ) or None
            new.whole_run = runs_once(self.position, self.counted_loops)
            new.position = self.position
        return new

    def _look(self, now: float, *, last: bool) -> Progress | None:
        count, began, start = self._current_count(), self._state.get("start_t"), self._counted_at
        amount, offset = count - self._count, now - time.time()
        # tqdm's times are of the wall clock, and are of no use across a step of that clock.
        trusted = abs(offset - self._clock_offset) < 0.05
        if not trusted:
            self._clock_offset, self._untimed_count = offset, count
        if count == self._untimed_count and not last:  # Wait for a count whose time is known.
            return None
        restarted = began + offset if began and began != self._began and trusted else 0.0
        if restarted > self._seen_at or (amount < 0 and began != self._began):
            restarted = restarted if start < restarted <= now else start
            rest = self._rest_before_reset(restarted)
            amount, start, self._skipped = count + rest, start if rest else restarted, 0.0
            self._counted_at, self.position = restarted, ()
        self._count, self._began, self._total = count, began, self._current_total()
        self._seen_at, self._clock_offset, self._untimed_count = now, offset, None
        if not 0 < amount < math.inf:
            return None
        counted_at = self._hidden.counted_at if self._hidden else self._state["last_print_t"] + offset
        # A caller that sets `n` itself leaves `last_print_t` behind.
        self._counted_at = counted_at if trusted and start + 1e-4 < counted_at <= now else now
        new = Progress(self._unit, "tqdm", start, self._counted_at, amount)
        self._rate = new.rate
        return new

    def _rest_before_reset(self, reset_at: float) -> float:
        """A reset wipes the last count. The bar is taken to have reached its total if it had the time."""
        rest = max(0.0, (self._total or 0.0) - self._count)
        return rest if not self._rate or rest <= 1.5 * self._rate * (reset_at - self._counted_at) + 1 else 0.0


class Bars:
    """The bars that are being followed, the oldest first. Any thread may `add` one."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget them all."""
        self._added: deque[FollowedBar] = deque(maxlen=10_000)
        self._known: list[FollowedBar] = []

    def add(
        self, bar: Any, unit: str, scale: Any, hidden: HiddenCount | None = None, *, new: bool = True
    ) -> FollowedBar:
        """Follow a bar from its present count on, unless it counts bytes. `scale` is its `unit_scale`."""
        followed = FollowedBar(bar, str(unit), scale, hidden, new=new)
        if unit not in _BYTES:
            self._added.append(followed)
        return followed

    def read(self, busy: tuple[float, float] | None, *, last: bool) -> tuple[list[Progress], list[Progress]]:
        """What the bars have done since the last call: those that count as work, and those that are outranked.

        `busy` is the stretch in which a source that knows better has counted meanwhile.
        """
        now = time.monotonic()
        passes = math.prod(older.rounds for older in self._known)
        counted = [older.position for older in self._known if older.rounds > 1]
        for _ in range(len(self._added)):
            added = self._added.popleft()
            added.passes, passes = passes, passes * added.rounds
            added.counted_loops = counted
            if added.rounds > 1:
                counted = [*counted, added.position]
            self._known.append(added)
        found: dict[bool, list[Progress]] = {False: [], True: []}
        younger_runs, still_open = False, []
        for bar in reversed(self._known):
            if not (closed := bar.closed):
                still_open.append(bar)
            bar.encloses |= younger_runs
            new = None
            with suppress(TypeError, ValueError, KeyError):  # The program may put anything into `n`.
                new = bar.advance(now, last=last or closed)
            if busy and bar.created < busy[1] and not (closed and new and new.end < busy[0]):
                bar.outranked = True
            if new:
                found[bar.outranked] += _unless_outer(bar, new)
            younger_runs |= bool(new or bar.first)
        self._known = still_open[::-1]
        return found[False], found[True]


def _unless_outer(bar: FollowedBar, new: Progress) -> list[Progress]:
    """The bar's new work, held back for as long as the bar has stepped only around others, as one of epochs does."""
    bar.steps_alone |= not bar.encloses
    bar.encloses = False
    if bar.held:
        new.start, new.amount = bar.held.start, bar.held.amount + new.amount
    bar.held = None if bar.steps_alone else new
    return [new] if bar.steps_alone else []


bars = Bars()
