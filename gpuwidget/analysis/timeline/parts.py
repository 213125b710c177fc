"""Splits one rank's time into the parts of `Recording.breakdown`.

A GPU works through its queue while Python goes on, so time in Python is not lost as such. The device says how much
time was lost, and the stacks say what Python did at those moments.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpuwidget.analysis.timeline.devices import SampledDevice, Series
from gpuwidget.analysis.timeline.stacks import ACTIVITIES, STACK_ROW, Lines, StackRows, Stacks
from gpuwidget.recording.clock import Flags, Floats, SpanClock
from gpuwidget.recording.speed import WorkRows, covered_by

PARTS = (
    *("compute", "evaluate", "startup", "data", "checkpoint"),
    *("python", "io", "gpu_call", "peers", "unknown"),
)
_PART_OF_ACTIVITY = np.array(
    [PARTS.index({"compile": "startup", "gpu_wait": "compute"}.get(name, name)) for name in ACTIVITIES]
)
_STARTUP, _CHECKPOINT, _PEERS = (PARTS.index(part) for part in ("startup", "checkpoint", "peers"))
_DATA = ACTIVITIES.index("data")
_UNSAMPLED = np.iinfo(np.int32).max
"""The `kind` of a timed wait that no stack sample shows."""
_LEVELS = 10
"""Moments are pooled by how busy the GPU was, in this many steps."""


@dataclass
class Lane:
    """A device and the Python that feeds it: one rank of a distributed run, or one device of any other run."""

    device: SampledDevice | None
    """None if it cannot be told which device a rank used."""
    rank: int | None
    node: str | None
    stack_rows: StackRows
    """Its rows of `Stacks.rows`."""
    work_rows: WorkRows
    """Its rows of the training's main unit."""
    seconds: dict[str, float] = field(default_factory=dict)
    """For each of `PARTS`. They add up to the time that counts."""
    lines: dict[str, Lines] = field(default_factory=dict)
    """For each part, the places that its seconds were spent at, as far as stacks were sampled."""
    before_work: float = 0.0
    """The seconds that count before the work began."""
    working: float = 0.0
    """The seconds that count from then until the program was last seen, which leaves out its exit."""
    evaluating: SpanClock | None = None
    """The time that its evaluation covers."""
    gpu_wait: float = 0.0
    """The seconds in which Python waited for the GPU's results, as in `.item()`."""
    metered: bool = False
    """Whether the device reported when it was busy. Otherwise the parts are only as Python saw them."""
    unobserved: float = 0.0
    """The seconds in which nothing shows whether its GPU computed, as while the device was lost."""


def split_time(
    lanes: Sequence[Lane], stacks: Stacks, counted: SpanClock, evaluating: Callable[[Lane], SpanClock]
) -> None:
    """Fill in the lanes' figures. `evaluating` gives the time that a lane's evaluation covers.

    The stack samples may be on disk, so all the lanes take their rows from the same reading.
    """
    sampled = []
    for lane in lanes:
        split = _Split(lane, counted, evaluating(lane))
        if len(lane.stack_rows):
            sampled.append(split)
        else:  # A split is as large as its device's samples, so none is held longer than it must be.
            split.finish(stacks)
    timed = [split for split in sampled if split.waits]
    for rows in stacks.blocks() if timed else ():
        for split in timed:
            split.compare_waits(rows)
    for rows in stacks.blocks() if sampled else ():
        for split in sampled:
            split.add(rows)
    for split in sampled:
        split.finish(stacks)


class _Split:
    """Adds up one lane's stack samples by their kind, by whether the work had begun, and by how busy the GPU was.

    Rows that are alike in these get the same treatment, so their sums are all that is needed of them.
    """

    def __init__(self, lane: Lane, counted: SpanClock, evaluating: SpanClock) -> None:
        self.lane, self._counted, self._evaluating = lane, counted, evaluating
        busy = lane.device.series("busy") if lane.device else Series(*np.empty((3, 0)))
        self._begin = _start_of_work(lane.work_rows, busy)
        seen = [lane.stack_rows["elapsed"], lane.work_rows["elapsed"], busy.elapsed[busy.values >= 1]]
        end = np.concatenate(seen).max(initial=self._begin)
        lane.before_work, until_end = map(float, counted(np.array([self._begin, end])))
        lane.working = until_end - lane.before_work
        lane.evaluating, lane.metered = evaluating, bool(len(busy.dt))

        # Evaluation is a part of its own, whatever the GPU and Python do meanwhile.
        training = counted
        if evaluating.total:
            training = counted.within(SpanClock(evaluating.gaps(counted.start, counted.end)))
        judged = training.within(SpanClock.covering(busy.elapsed, busy.dt)) if lane.metered else training
        lane.unobserved = training.total - (judged.total if lane.metered or len(lane.stack_rows) else 0)
        self._training_seconds, self._judged = training.total, judged
        self._idle = _IdleTime(busy, judged) if lane.metered else None

        self.waits = _TimedWaits(lane.work_rows) if (lane.work_rows["waiting"] > 0).any() else None
        self._processes = np.unique(lane.stack_rows["process"])
        self._added_until = -np.inf
        # The last kind is for timed waits that no stack sample shows.
        self._kinds = np.concatenate([lane.stack_rows, np.zeros(1, STACK_ROW)])
        self._kinds["kind"][-1], self._kinds["activity"][-1] = _UNSAMPLED, _DATA
        self._seconds = np.zeros((len(self._kinds), 2, _LEVELS + 1))
        self._spare = np.zeros(2 * _LEVELS + 2)

    def _own(self, rows: StackRows) -> StackRows:
        own = np.isin(rows["process"], self._processes)
        return rows if own.all() else rows.compress(own)

    def compare_waits(self, rows: StackRows) -> None:
        """Take in a block of `Stacks.blocks` for the first time. This is needed only if waits were timed."""
        if self.waits:
            self.waits.compare(self._own(rows))

    def add(self, rows: StackRows) -> None:
        """Take in a block of `Stacks.blocks`, once `compare_waits` has seen them all."""
        if len(rows := self._own(rows)):
            self._add_until(rows, rows["elapsed"].max())

    def _add_until(self, rows: StackRows, end: float) -> None:
        if self.waits:
            rows = self.waits.corrected(rows, self._added_until, end)
        self._added_until = end
        if not len(rows):
            return
        early = rows["elapsed"] - rows["dt"] / 2 < self._begin
        weights = 1 / _concurrent_processes(rows, *self._lives)
        any_evaluating = bool(self._kinds["evaluating"].any())
        seconds = _seconds_within(rows, self._judged, self._evaluating if any_evaluating else None) * weights
        levels = np.zeros(len(rows), np.intp)
        if self._idle:
            idle_seconds, levels = self._idle.during(rows)
            pools = 2 * levels + (_parts_of(rows, early) == _STARTUP)
            self._spare += np.bincount(
                pools, idle_seconds * weights * _first_of_report(rows), len(self._spare)
            )
        cells = (2 * self._kinds["kind"].searchsorted(rows["kind"]) + early) * (_LEVELS + 1) + levels
        self._seconds += np.bincount(cells, seconds, self._seconds.size).reshape(self._seconds.shape)

    @cached_property
    def _lives(self) -> tuple[Floats, Floats]:
        """When the lane's processes were first seen, and when they were last, each in order."""
        rows = self.lane.stack_rows
        rows = self.waits.corrected(rows, -np.inf, np.inf) if self.waits and not self.waits.sampled else rows
        processes, process = np.unique(rows["process"], return_inverse=True)
        starts, ends = np.full(len(processes), np.inf), np.full(len(processes), -np.inf)
        np.minimum.at(starts, process, rows["elapsed"] - rows["dt"])
        np.maximum.at(ends, process, rows["elapsed"])
        return np.sort(starts), np.sort(ends)

    def finish(self, stacks: Stacks) -> None:
        """Fill in the lane's seconds and lines."""
        lane, total, idle = self.lane, self._counted.total, self._idle
        self._add_until(lane.stack_rows[:0], np.inf)
        kinds, before, levels = cells = np.nonzero(self._seconds)
        rows, early, seconds = self._kinds[kinds], before == 1, self._seconds[cells]
        parts = _parts_of(rows, early)
        lane.gpu_wait = float(seconds[rows["activity"] == ACTIVITIES.index("gpu_wait")].sum())
        if idle:
            lost = _lost_seconds(rows, seconds, 2 * levels + (parts == _STARTUP), self._spare)
            lost_early = idle.until(np.array([self._begin]))[0]
        else:
            parts[parts == PARTS.index("gpu_call")] = PARTS.index("compute")
            lost, lost_early = seconds, self._judged(np.array([self._begin]))[0]

        found = dict(zip(PARTS, map(float, np.bincount(parts, lost, len(PARTS))), strict=True))
        found["evaluate"] = total - self._training_seconds
        # The first imports come before the first stack sample, so time before the work is start-up even without one.
        found["startup"] += max(0.0, float(lost_early - lost[early].sum()))
        if idle:
            found["compute"] = min(self._judged.total - idle.total, max(0.0, total - sum(found.values())))
        found["unknown"] = max(0.0, total - sum(found.values()))
        # Sampled seconds can add up to a little more than there were.
        scale = total / (sum(found.values()) or 1)
        lane.seconds = {part: scale * spent for part, spent in found.items()}
        lane.lines = {
            PARTS[part]: stacks.lines(rows[parts == part], scale * lost[parts == part])
            for part in np.unique(parts)
        }
        lane.lines["evaluate"] = stacks.lines(self._kinds, self._kinds["seconds"] * self._kinds["evaluating"])
        if lane.device and lane.device.in_doubt:  # No line kept a GPU waiting that the program may not be on.
            lane.lines = {"data": lane.lines.get("data", {})}


def _parts_of(rows: StackRows, early: Flags) -> NDArray[np.intp]:
    """Each row's place in `PARTS`. `early` says whether it is from before the work began."""
    parts: NDArray[np.intp] = _PART_OF_ACTIVITY[rows["activity"]]
    parts[early & (parts != _CHECKPOINT) & (parts != _PEERS)] = _STARTUP
    return parts


def _start_of_work(work: WorkRows, busy: Series) -> float:
    """When the first counted row began, or when the GPU first worked if that was later in the row."""
    active = (busy.elapsed - busy.dt)[busy.values >= 1]
    if not len(work):
        return float(active[0]) if len(active) else 0.0
    start, end = (work["elapsed"] - work["dt"]).min(), work["elapsed"].min()
    return float(max(start, min(end, active[0]))) if len(active) else float(start)


def _seconds_within(rows: StackRows, judged: SpanClock, evaluating: SpanClock | None) -> Floats:
    """Each row's seconds that are judged. `evaluating` is None if no stack was sampled in an evaluation.

    A report can span an edge of an evaluation. Its rows say on which side they lie, so they are not cut there.
    """
    elapsed, dt = rows["elapsed"], rows["dt"]
    inside = judged.share(elapsed, dt)
    if evaluating is None:
        return np.asarray(rows["seconds"] * inside)
    outside = 1 - evaluating.share(elapsed, dt)
    return np.where(rows["evaluating"], 0, rows["seconds"] * (inside / outside.clip(1e-6)).clip(0, 1))


class _TimedWaits:
    """Corrects the sampled waits for data by the timed ones, which are exact and exist even without stacks."""

    def __init__(self, work: WorkRows) -> None:
        self._timed = work[work["waiting"] > 0]
        self._clock = covered_by(self._timed)
        self.sampled = 0.0
        """The seconds of waiting for data that stack samples show in the timed loops."""
        self._whole = 0.0

    def _in_loop(self, rows: StackRows) -> Floats:
        return np.asarray(
            rows["seconds"] * (self._clock.share(rows["elapsed"], rows["dt"]) * ~rows["evaluating"])
        )

    def compare(self, rows: StackRows) -> None:
        """Take note of some of the lane's rows. All of them must come here before any is corrected."""
        in_loop = self._in_loop(rows)
        self.sampled += in_loop[rows["activity"] == _DATA].sum()
        self._whole += in_loop.sum()

    def corrected(self, rows: StackRows, start: float, end: float) -> StackRows:
        """The rows that end after `start` and by `end`, with their waits corrected or added."""
        timed, sampled, whole = self._timed, self.sampled, self._whole
        if not sampled:
            timed = timed[(timed["elapsed"] > start) & (timed["elapsed"] <= end)]
            added = np.zeros(len(timed), STACK_ROW)
            for name in ("elapsed", "dt", "process"):
                added[name] = timed[name]
            added["seconds"], added["activity"], added["kind"] = timed["waiting"], _DATA, _UNSAMPLED
            return np.concatenate([rows, added])
        waiting = min(1.0, timed["waiting"].sum() / timed["dt"].sum()) * whole
        # A far shorter timed wait means that the loop also loads data somewhere that is not timed.
        if len(rows) and waiting >= sampled / 2 and sampled < whole:
            factors = np.where(
                rows["activity"] == _DATA, waiting / sampled, (whole - waiting) / (whole - sampled)
            )
            rows = rows.copy()
            rows["seconds"] += self._in_loop(rows) * (factors - 1)
        return rows


def _first_of_report(rows: StackRows) -> Flags:
    """A process sends several rows together, which all cover the same time. This marks one of them."""
    order = np.lexsort((rows["elapsed"], rows["process"]))
    first = np.ones(len(rows), dtype=bool)
    first[order[1:]] = (np.diff(rows["elapsed"][order]) != 0) | (np.diff(rows["process"][order]) != 0)
    return first


def _concurrent_processes(rows: StackRows, starts: Floats, ends: Floats) -> Floats:
    """For each row, how many processes were sampled at its time. Together they have one lane's time to share."""
    middles = rows["elapsed"] - rows["dt"] / 2
    count = starts.searchsorted(middles, "right") - ends.searchsorted(middles)
    return np.asarray(count.clip(1), dtype=float)


class _IdleTime:
    """The judged seconds in which a device was not busy."""

    def __init__(self, busy: Series, judged: SpanClock) -> None:
        self.judged = judged
        lost = (1 - busy.values / 100).clip(0, 1) * judged.weigh(busy.elapsed, busy.dt)[0]
        self._steps = np.concatenate([[0], judged(busy.elapsed)])
        self._lost = np.concatenate([[0], np.cumsum(lost)])
        self.total = float(self._lost[-1])

    def until(self, elapsed: Floats) -> Floats:
        return np.asarray(np.interp(self.judged(elapsed), self._steps, self._lost))

    def during(self, rows: StackRows) -> tuple[Floats, NDArray[np.intp]]:
        """The idle seconds in each row's time, and their share of it as a level from 0 to `_LEVELS`.

        Late in a run a report holds one sample, so reports with an equally busy GPU must be pooled.
        """
        starts, ends = self.judged(rows["elapsed"] - rows["dt"]), self.judged(rows["elapsed"])
        seconds = np.interp(ends, self._steps, self._lost) - np.interp(starts, self._steps, self._lost)
        return seconds, np.rint(_LEVELS * seconds / (ends - starts).clip(1e-6)).astype(np.intp).clip(
            0, _LEVELS
        )


def _lost_seconds(rows: StackRows, seconds: Floats, pools: NDArray[np.intp], spare: Floats) -> Floats:
    """Each row's seconds in which the GPU had nothing to do. `spare` has the idle seconds of each pool of moments.

    Saving, compiling and a blocking collective stop the loop for far longer than a queue lasts, so they count in
    full. Other work in Python is charged no more than the GPU lost at such moments. Any call to the GPU can block
    on its full queue, so such calls get only what is left, and a plain wait for a result gets nothing.
    """

    def spent_on(*activities: str) -> Floats:
        return np.asarray(seconds * np.array([name in activities for name in ACTIVITIES])[rows["activity"]])

    lost = spent_on("checkpoint", "compile", "peers")
    spare = (spare - np.bincount(pools, lost, len(spare))).clip(0)
    for names in (("data", "io", "python"), ("gpu_call",)):
        claimed = spent_on(*names)
        asked = np.bincount(pools, claimed, len(spare))
        given = np.minimum(asked, spare)
        lost, spare = lost + claimed * (given / asked.clip(1e-12))[pools], spare - given
    return np.asarray(lost)
