"""Splits one rank's time into the parts of `Recording.breakdown`.

A GPU works through its queue while Python goes on, so time in Python is not lost as such. The device says how much
time was lost, and the stacks say what Python did at those moments.
"""

from dataclasses import dataclass, field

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


def split_time(lane: Lane, stacks: Stacks, counted: SpanClock, evaluating: SpanClock) -> None:
    """Fill in a lane's figures. `evaluating` is the time that the run's evaluation covers."""
    busy = lane.device.series("busy") if lane.device else Series(*np.empty((3, 0)))
    rows = _with_timed_waits(lane.stack_rows, lane.work_rows)
    begin = _start_of_work(lane.work_rows, busy)
    end = np.concatenate([rows["elapsed"], lane.work_rows["elapsed"], busy.elapsed[busy.values >= 1]]).max(
        initial=begin
    )
    lane.before_work, until_end = map(float, counted(np.array([begin, end])))
    lane.working, lane.evaluating, lane.metered = until_end - lane.before_work, evaluating, bool(len(busy.dt))

    # Evaluation is a part of its own, whatever the GPU and Python do meanwhile.
    training = counted.within(SpanClock(evaluating.gaps(counted.start, counted.end)))
    judged = training.within(SpanClock.covering(busy.elapsed, busy.dt)) if lane.metered else training
    lane.unobserved = training.total - (judged.total if lane.metered or len(lane.stack_rows) else 0)

    early = rows["elapsed"] - rows["dt"] / 2 < begin
    parts = _PART_OF_ACTIVITY[rows["activity"]]
    parts[early & (parts != _CHECKPOINT) & (parts != _PEERS)] = _STARTUP
    weights = 1 / _concurrent_processes(rows)
    seconds = _seconds_within(rows, judged, evaluating) * weights
    lane.gpu_wait = float(seconds[rows["activity"] == ACTIVITIES.index("gpu_wait")].sum())
    if lane.metered:
        idle = _IdleTime(busy, judged)
        lost, lost_early = (
            _lost_seconds(rows, parts, seconds, weights, idle),
            idle.until(np.array([begin]))[0],
        )
    else:
        parts[parts == PARTS.index("gpu_call")] = PARTS.index("compute")
        lost, lost_early = seconds, judged(np.array([begin]))[0]

    found = dict(zip(PARTS, map(float, np.bincount(parts, lost, len(PARTS))), strict=True))
    found["evaluate"] = counted.total - training.total
    # The first imports come before the first stack sample, so time before the work is start-up even without one.
    found["startup"] += max(0.0, float(lost_early - lost[early].sum()))
    if lane.metered:
        found["compute"] = min(judged.total - idle.total, max(0.0, counted.total - sum(found.values())))
    found["unknown"] = max(0.0, counted.total - sum(found.values()))
    # Sampled seconds can add up to a little more than there were.
    scale = counted.total / (sum(found.values()) or 1)
    lane.seconds = {part: scale * spent for part, spent in found.items()}
    lane.lines = {
        PARTS[part]: stacks.lines(rows[parts == part], scale * lost[parts == part])
        for part in np.unique(parts)
    }
    lane.lines["evaluate"] = stacks.lines(rows, rows["seconds"] * rows["evaluating"])
    if lane.device and lane.device.in_doubt:  # No line kept a GPU waiting that the program may not be on.
        lane.lines = {"data": lane.lines.get("data", {})}


def _start_of_work(work: WorkRows, busy: Series) -> float:
    """When the first counted row began, or when the GPU first worked if that was later in the row."""
    active = (busy.elapsed - busy.dt)[busy.values >= 1]
    if not len(work):
        return float(active[0]) if len(active) else 0.0
    start, end = (work["elapsed"] - work["dt"]).min(), work["elapsed"].min()
    return float(max(start, min(end, active[0]))) if len(active) else float(start)


def _seconds_within(rows: StackRows, judged: SpanClock, evaluating: SpanClock) -> Floats:
    """Each row's seconds that are judged.

    A report can span an edge of an evaluation. Its rows say on which side they lie, so they are not cut there.
    """
    elapsed, dt = rows["elapsed"], rows["dt"]
    outside = 1 - evaluating.share(elapsed, dt)
    inside = judged.share(elapsed, dt)
    if not rows["evaluating"].any():
        return np.asarray(rows["seconds"] * inside)
    return np.where(rows["evaluating"], 0, rows["seconds"] * (inside / outside.clip(1e-6)).clip(0, 1))


def _with_timed_waits(rows: StackRows, work: WorkRows) -> StackRows:
    """Correct the sampled waits for data by the timed ones, which are exact and exist even without stacks."""
    timed = work[work["waiting"] > 0]
    if not len(timed):
        return rows
    rows, data = rows.copy(), ACTIVITIES.index("data")
    meanwhile = covered_by(timed).share(rows["elapsed"], rows["dt"]) * ~rows["evaluating"]
    in_loop, loading = rows["seconds"] * meanwhile, rows["activity"] == data
    sampled, whole = in_loop[loading].sum(), in_loop.sum()
    if not sampled:
        added = np.zeros(len(timed), STACK_ROW)
        for name in ("elapsed", "dt", "process"):
            added[name] = timed[name]
        added["seconds"], added["activity"] = timed["waiting"], data
        return np.concatenate([rows, added])
    waiting = min(1.0, timed["waiting"].sum() / timed["dt"].sum()) * whole
    # A far shorter timed wait means that the loop also loads data somewhere that is not timed.
    if waiting >= sampled / 2 and sampled < whole:
        factors = np.where(loading, waiting / sampled, (whole - waiting) / (whole - sampled))
        rows["seconds"] += in_loop * (factors - 1)
    return rows


def _first_of_report(rows: StackRows) -> Flags:
    """A process sends several rows together, which all cover the same time. This marks one of them."""
    order = np.lexsort((rows["elapsed"], rows["process"]))
    first = np.ones(len(rows), dtype=bool)
    first[order[1:]] = (np.diff(rows["elapsed"][order]) != 0) | (np.diff(rows["process"][order]) != 0)
    return first


def _concurrent_processes(rows: StackRows) -> Floats:
    """For each row, how many processes were sampled at its time. Together they have one lane's time to share."""
    processes, process = np.unique(rows["process"], return_inverse=True)
    starts, ends = np.full(len(processes), np.inf), np.full(len(processes), -np.inf)
    np.minimum.at(starts, process, rows["elapsed"] - rows["dt"])
    np.maximum.at(ends, process, rows["elapsed"])
    middles = rows["elapsed"] - rows["dt"] / 2
    count = np.sort(starts).searchsorted(middles, "right") - np.sort(ends).searchsorted(middles)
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


def _lost_seconds(
    rows: StackRows, parts: NDArray[np.intp], seconds: Floats, weights: Floats, idle: _IdleTime
) -> Floats:
    """Each row's seconds in which the GPU had nothing to do.

    Saving, compiling and a blocking collective stop the loop for far longer than a queue lasts, so they count in
    full. Other work in Python is charged no more than the GPU lost at such moments. Any call to the GPU can block
    on its full queue, so such calls get only what is left, and a plain wait for a result gets nothing.
    """
    starts = rows["elapsed"] - rows["dt"]
    idle_seconds = idle.until(rows["elapsed"]) - idle.until(starts)
    judged_seconds = idle.judged(rows["elapsed"]) - idle.judged(starts)
    # Late in a run a report holds one sample, so reports with an equally busy GPU are pooled.
    levels = np.rint(_LEVELS * idle_seconds / judged_seconds.clip(1e-6)).astype(np.intp).clip(0, _LEVELS)
    pools = 2 * levels + (parts == _STARTUP)
    spare = np.bincount(pools, idle_seconds * weights * _first_of_report(rows), 2 * _LEVELS + 2)

    activity = np.array(ACTIVITIES)[rows["activity"]]
    lost = seconds * np.isin(activity, ("checkpoint", "compile", "peers"))
    spare = (spare - np.bincount(pools, lost, len(spare))).clip(0)
    for names in (("data", "io", "python"), ("gpu_call",)):
        claimed = seconds * np.isin(activity, names)
        asked = np.bincount(pools, claimed, len(spare))
        given = np.minimum(asked, spare)
        lost, spare = lost + claimed * (given / asked.clip(1e-12))[pools], spare - given
    return np.asarray(lost)
