"""Adds up the work of this process, and turns it into rows.

A row runs from the finish of one item to the finish of a later one, so its rate is exact however slow the items are.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from gpuwidget.instrument import recipients
from gpuwidget.instrument.identity import identity
from gpuwidget.instrument.work.bars import bars
from gpuwidget.instrument.work.enclosing_loops import Position, runs_once
from gpuwidget.instrument.work.further_work import further_work
from gpuwidget.instrument.work.progress import EVALUATE, JOIN_GAP, TRAIN, Progress
from gpuwidget.instrument.work.training_loop import Steps, training_loop

COUNT_RESOLUTION = 0.005
"""Calls of `count` within these seconds are added up before their phase is known."""
_EXPLICIT = ("track", "count")


class TrackedLoop:
    """The running totals of one thread's pass of `track`. Only that thread writes them, so they need no lock."""

    def __init__(self, unit: str, total: float | None) -> None:
        self.unit, self.total, self.phase = unit, total, ""
        self.position: Position = ()
        """Where the program asks for the items."""
        self.in_hand: float | None = None
        """The size of the item that the loop's body is working on."""
        self.done = self.waiting = self.sent = self.sent_waiting = 0.0
        self.began_at = self.finished_at = self.sent_until = time.monotonic()

    def take(self, until: float | None = None) -> Progress | None:
        """What is new. With `until`, the item that the loop's body is working on counts too."""
        done, end, waiting = self.done, self.finished_at, self.waiting
        if until and self.in_hand:
            done, end = done + self.in_hand, until
        if done <= self.sent:
            return None
        new = Progress(
            self.unit,
            "track",
            self.sent_until,
            end,
            done - self.sent,
            waiting - self.sent_waiting,
            self.total,
            whole_run=runs_once(self.position),
            position=self.position,
        )
        self.sent, self.sent_until, self.sent_waiting = done, end, waiting
        return new


class WorkLog:
    """Holds the work that has not been sent yet, and lets only the most specific source speak for any time."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget everything, as a forked child must."""
        self._lock = threading.RLock()
        self._loops: set[TrackedLoop] = set()
        self._finished: list[tuple[TrackedLoop, Progress]] = []
        self._counts: dict[str, list[Progress]] = {}
        self._explicit: deque[Progress] = deque(maxlen=64)
        """The latest rows of `track`. The adapters' rows for the same time can come a little later."""
        self._sent_until: dict[tuple[str, str], float] = {}
        self.begin_stretch(time.monotonic())

    def begin_stretch(self, now: float) -> None:
        """A cell or a recording begins, whose loops have nothing to do with the earlier ones."""
        self._stretch_start = self._count_start = now
        self._counted: dict[str, tuple[float, str]] = {}
        """The time and phase of each unit's latest `count`."""
        self._counted_phases: set[bool] = set()
        """Whether `count` has been used while evaluating (True), or at other times (False)."""
        self._steps_in_bar: tuple[float, bool] | None = None
        """The `total` and `whole_run` that a bar gives a plain loop."""
        self._samples_per_step = 0.0

    def count_from(self, now: float) -> None:
        """The work of the next `count` began no earlier than this."""
        self._count_start = now

    def open(self, loop: TrackedLoop) -> None:
        """Read this loop at each flush."""
        self._loops.add(loop)

    def close(self, loop: TrackedLoop) -> None:
        """Take the rest of a loop that has ended, with the item that it broke on."""
        with self._lock:
            if loop in self._loops:  # Otherwise it began before a fork, and is the parent's.
                self._loops.remove(loop)
                if recipients.current and (rest := loop.take(time.monotonic())):
                    self._finished.append((loop, rest))

    def count(self, amount: float, unit: str) -> None:
        """Add work that has just been finished."""
        with self._lock:
            now, counts = time.monotonic(), self._counts.setdefault(unit, [])
            if counts and now - counts[-1].start < COUNT_RESOLUTION:
                counts[-1].amount += amount
                counts[-1].end = now
            else:
                start = max(self._count_start, counts[-1].end if counts else 0.0)
                counts.append(Progress(unit, "count", start, now, amount))

    def flush(self, now: float, *, last: bool) -> None:
        """Send the rows. The `last` flush also counts the items in hand."""
        with self._lock:
            tracked, counts, self._finished, self._counts = self._finished, self._counts, [], {}
            loops = list(self._loops)
            tracked += [(loop, row) for loop in loops if (row := loop.take(now if last else None))]
        if last:
            training_loop.post(training_loop.stopped)
        done, active = training_loop.take()
        rows = _joined([*self._tracked_rows(tracked), *self._counted_rows(counts)])
        self._explicit += [row for row in rows if row.source == "track"]
        loops = [loop for loop in loops if loop.finished_at >= self._stretch_start]
        if rows or loops:
            active = (0.0, math.inf)
        of_bars, wrapping = bars.read(active, last=last)
        for steps in done:
            if not self._is_outranked(steps, loops):
                rows += self._adapter_rows(steps, wrapping)
        for row in of_bars:
            row.phase = EVALUATE if training_loop.phase_between(row.start, row.end) == EVALUATE else ""
        rows = sorted(rows + _joined(of_bars), key=lambda row: row.start)
        for row in rows:
            self._send(row)
        if training := [row for row in rows if row.phase != EVALUATE]:
            further_work.report(training[-1].position)

    def _tracked_rows(self, tracked: list[tuple[TrackedLoop, Progress]]) -> Iterator[Progress]:
        for loop, row in tracked:
            if loop.phase != TRAIN:  # One item of a training loop can be all evaluation.
                loop.phase = training_loop.phase_between(row.start, row.end) or loop.phase
            yield from _in_phase(row, loop.phase)

    def _counted_rows(self, counts: dict[str, list[Progress]]) -> Iterator[Progress]:
        for unit, rows in counts.items():
            for row in rows:
                counted_at, phase = self._counted.get(unit, (0.0, ""))
                row.start = min(max(row.start, counted_at), row.end)
                phase = training_loop.phase_between(row.start, row.end) or phase
                self._counted[unit] = row.end, phase
                self._counted_phases.add(phase == EVALUATE)
                yield from _in_phase(row, phase)

    def _is_outranked(self, steps: Steps, loops: list[TrackedLoop]) -> bool:
        """Whether the user counts this phase. An evaluation that they leave out is still the adapter's."""
        evaluating = steps.trainer.phase == EVALUATE
        phases = [loop.phase for loop in loops if loop.began_at < steps.end]
        phases += [row.phase for row in self._explicit if row.overlaps(steps.start, steps.end)]
        return evaluating in self._counted_phases or any(
            (phase == EVALUATE) == evaluating for phase in phases
        )

    def _adapter_rows(self, steps: Steps, wrapping: list[Progress]) -> Iterator[Progress]:
        source, phase, total, whole_run = steps.trainer
        waiting = training_loop.history.waiting(steps.start, steps.end)
        row = Progress("steps", source, steps.start, steps.end, 0, waiting, None, phase, steps.workers)
        if steps.steps is None:
            yield replace(row, unit="evaluations", amount=1)
            return
        if phase != EVALUATE:
            if source == "torch":
                self._steps_in_bar = self._steps_in_bar or _length_of_wrapping_bar(steps, wrapping)
                total, whole_run = self._steps_in_bar or (None, False)
            row.whole_run = whole_run
            if steps.steps and steps.samples:
                self._samples_per_step = max(self._samples_per_step, steps.samples // steps.steps)
        yield replace(row, amount=steps.steps, total=total)
        if steps.samples is not None:
            yield replace(
                row,
                unit="samples",
                amount=steps.samples,
                total=(total and total * self._samples_per_step) or None,
            )

    def _send(self, row: Progress) -> None:
        start = max(row.start, self._sent_until.get((row.unit, row.source), 0.0))
        end = self._sent_until[row.unit, row.source] = max(row.end, start + 1e-4)
        fields = identity.process | {
            "dt": round(end - start, 4),
            "unit": row.unit,
            "amount": row.amount,
            "waiting": None if row.waiting is None else round(min(row.waiting, end - start), 4),
            "source": row.source,
            "total": row.total,
            "whole_run": row.whole_run if row.total else None,
            "rank": identity.rank,
            "phase": row.phase,
            "workers": row.workers,
        }
        for recipient in list(recipients.current.values()):
            if recipient.instrument or row.source in _EXPLICIT:
                recipient.sender.send("work", end, **fields)


def _in_phase(row: Progress, phase: str) -> Iterator[Progress]:
    """A row of `track` or `count` with what the adapters know. One of training is cut around the breaks in it."""
    history = training_loop.history
    parts = (phase == TRAIN and history.without_breaks(row.start, row.end)) or [(row.start, row.end)]
    seconds, amount, waiting = sum(end - start for start, end in parts), row.amount, row.waiting
    for start, end in parts:
        share = 1.0 if end == parts[-1][1] else (end - start) / seconds
        part = replace(row, start=start, end=end, phase=phase, amount=amount * share)
        if row.amount % 1 == 0:
            part.amount = float(round(part.amount))
        if (in_loader := history.waiting(start, end)) is not None:
            part.workers = training_loop.workers.get(phase)
        part.waiting = in_loader if waiting is None else waiting * share
        seconds, amount, waiting = (
            seconds - (end - start),
            amount - part.amount,
            waiting and waiting * (1 - share),
        )
        yield part


def _joined(rows: list[Progress]) -> list[Progress]:
    """One row for each unit, source and phase, except that no row of a known phase reaches over a break."""
    joined: list[Progress] = []
    latest: dict[tuple[str, str], Progress] = {}
    for row in sorted(rows, key=lambda row: row.start):
        last = latest.get((row.unit, row.source))
        if last and last.phase == row.phase and (not row.phase or row.start - last.end < JOIN_GAP):
            last.absorb(row)
        else:
            latest[row.unit, row.source] = row
            joined.append(row)
    return joined


def _length_of_wrapping_bar(steps: Steps, wrapping: list[Progress]) -> tuple[float, bool] | None:
    """A plain loop does not say how long it is, but a bar that keeps pace with its steps or batches does."""
    seconds = max(steps.end - steps.start, 1e-3)
    for bar in wrapping if steps.steps else ():
        for done in (steps.steps, steps.batches):
            if bar.total and done and math.isclose(bar.rate, done / seconds, rel_tol=0.25):
                return math.ceil(bar.total / max(1, round(done / (steps.steps or 1)))), bar.whole_run
    return None


work_log = WorkLog()
