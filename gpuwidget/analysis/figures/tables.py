"""Where a run's time went, as tables: by part, by rank, by line of code and by span."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.timeline import Timeline
from gpuwidget.analysis.timeline.parts import PARTS, Lane
from gpuwidget.analysis.timeline.stacks import Lines, Place, main_line, merged
from gpuwidget.recording.clock import SpanClock
from gpuwidget.recording.schema import TEXT, conform
from gpuwidget.recording.speed import steady, undisturbed

HOST_PARTS = ("data", "checkpoint", "python", "io", "gpu_call")
"""The parts in which the GPU waits for its own rank's Python once the work has begun."""


def breakdown(timeline: Timeline) -> pd.DataFrame:
    """A row for each part that took time, largest first: `seconds`, `share` and the main line `where`."""
    lanes = _lanes_at_work(timeline)
    seconds = {part: float(np.mean([lane.seconds[part] for lane in lanes])) for part in PARTS}
    whole = sum(seconds.values())
    rows = [
        {"part": part, "seconds": spent, "share": spent / whole, "where": _where(lanes, [part])}
        for part, spent in sorted(seconds.items(), key=lambda entry: -entry[1])
        if spent > 1e-6
    ]
    columns = {"part": TEXT, "seconds": "float64", "share": "float64", "where": TEXT}
    return conform(rows, columns).set_index("part")


def ranks(timeline: Timeline) -> pd.DataFrame:
    """A row for each rank: `node`, `device`, `speed`, each part's share, and the line that its GPU waited for most.

    A run without ranks is one row, rank 0.
    """
    lanes = _lanes_at_work(timeline)
    groups = [lanes] if lanes[0].rank is None else [[lane] for lane in lanes]
    rows = [
        {
            "rank": group[0].rank or 0,
            "node": group[0].node if len({lane.node for lane in group}) == 1 else None,
            "device": group[0].device.id if len(group) == 1 and group[0].device else None,
            "speed": _own_rate(timeline, group[0]),
            **{
                part: np.mean([lane.seconds[part] for lane in group]) / (timeline.counted.total or np.nan)
                for part in PARTS
            },
            "where": _where(group, HOST_PARTS),
        }
        for group in groups
    ]
    numbers = dict.fromkeys(("speed", *PARTS), "float64")
    return conform(rows, {"rank": "int64", "node": TEXT, "device": TEXT, **numbers, "where": TEXT}).set_index(
        "rank"
    )


class Margins(NamedTuple):
    """The seconds at the two ends of a run in which its work did not go on. NaN is unknown."""

    startup: float
    wind_down: float


def margins(timeline: Timeline) -> Margins:
    """The time before and after the work. It is unknown if neither a count nor a device shows when that was."""
    counted, counting, busy = timeline.counted, timeline.counting, timeline.gpu_busy
    bar = bool(timeline.speeds) and timeline.speeds[0].source == "tqdm"
    # A progress bar may cover only a small step of the program, so the time outside it need not be idle.
    if not busy.total and counting.total <= (counted.total / 2 if bar else 0):
        return Margins(np.nan, np.nan)
    startup = min(
        max(lane.seconds["startup"], 0 if bar else lane.before_work) for lane in _lanes_at_work(timeline)
    )
    # A device goes on reporting activity for a sample or two after the last step.
    lag = 2.5 * (timeline.recording.info.get("interval") or 1) if counting.total else 0
    end = busy.end if busy.end > counting.end + lag else counting.end
    return Margins(startup, min(counted.total - float(counted(np.array([end]))[0]), counted.total - startup))


def _own_rate(timeline: Timeline, lane: Lane) -> float:
    """One rank's speed. Its samples are its own, while the steps that it takes with the others are the run's."""
    if not timeline.speeds:
        return np.nan
    main = timeline.speeds[0]
    if lane.rank is None:
        return main.rate
    rows = undisturbed(lane.work_rows, timeline.suspended)
    return steady(rows["elapsed"], rows["dt"], rows["amount"] * rows["sharers"], timeline.suspended).rate


def _lanes_at_work(timeline: Timeline) -> list[Lane]:
    """The lanes without those of devices that were never used, which say nothing of where the time went."""
    used = [
        lane
        for lane in timeline.lanes
        if lane.rank is not None or lane.seconds["compute"] > 0.02 * timeline.counted.total
    ]
    return used or timeline.lanes


def _where(lanes: Sequence[Lane], parts: Sequence[str]) -> str | None:
    """The line that had a quarter of these parts' time or more, if one did. No line is to blame for `compute`."""
    lines: Lines = merged(lane.lines.get(part, {}) for lane in lanes for part in parts if part != "compute")
    place, seconds = main_line(lines)
    whole = sum(lane.seconds[part] for lane in lanes for part in parts)
    matters = whole >= 0.02 * sum(sum(lane.seconds.values()) for lane in lanes)
    return place.where if matters and seconds >= whole / 4 else None


def hotspots(timeline: Timeline) -> pd.DataFrame:
    """`where`, `inside` and `share` (of the time in which stacks were sampled), largest first."""
    stacks = timeline.stacks
    lines = stacks.lines(stacks.rows, stacks.rows["seconds"])
    lines = merged({Place(place.where, place.inside): seconds} for place, seconds in lines.items())
    whole = sum(lines.values())
    rows = [
        {"where": place.where, "inside": place.inside, "share": seconds / whole}
        for place, seconds in sorted(lines.items(), key=lambda entry: -entry[1])
    ]
    return conform(rows, {"where": TEXT, "inside": TEXT, "share": "float64"})


def timings(spans: pd.DataFrame) -> pd.DataFrame:
    """A row for each span name, in order of first use: `count`, and `total`, `mean`, `p50`, `p95`, `p99` in seconds.

    `total` is the time in which any span of the name was open, so overlapping ones count once. The others are of
    the spans that ended without an error, since a request that failed at once was not served quickly.
    """
    edges, finished = spans[["start", "end"]].to_numpy(), spans["error"].isna().to_numpy()
    rows = {}
    for name, positions in spans.groupby("name", sort=False).indices.items():
        own = edges[positions]
        lengths = (own[:, 1] - own[:, 0])[finished[positions]]
        usual = (lengths.mean(), *np.percentile(lengths, [50, 95, 99])) if len(lengths) else [np.nan] * 4
        rows[name] = (len(lengths), SpanClock(own).total, *usual)
    table = pd.DataFrame(
        list(rows.values()),
        index=pd.Index(list(rows), name="name", dtype=object),
        columns=["count", "total", "mean", "p50", "p95", "p99"],
        dtype=float,
    )
    return table.astype({"count": int})
