"""When a recorded program was stopped, as by `scontrol suspend` or Ctrl-Z.

The supervisor notes the stops that it sees. When it was stopped with the program, they show as time with no
samples, no work and no trouble to explain that.
"""

import numpy as np

from gpuwidget.recording.blocks import blocks
from gpuwidget.recording.clock import Floats, SpanClock
from gpuwidget.recording.info import RunInfo
from gpuwidget.recording.model import Recording

_SHORTEST_GAP = 2.0
"""Seconds. A loaded machine can delay a sampler by less than this."""
_TROUBLE_LAG = 10.0
"""Trouble with a sampler may be reported this many seconds before or after the gap that it caused."""


def suspensions(recording: Recording) -> SpanClock:
    """The time in which the program stood still."""
    info, trouble_times = recording.info, recording.events["elapsed"].to_numpy()
    # An excerpt has gaps of its own making, and another tool's log has them for many reasons.
    telling = info.get("origin") == "gpuwidget" and "excerpt" not in info
    sampled = SpanClock.covering_all(
        (rows["elapsed"].to_numpy(), rows["dt"].to_numpy())
        for rows in (blocks(recording, "samples", ["elapsed", "dt"]) if telling else ())
    )
    # Only work that was reported in a suspected stop can speak against it, so the rest need not be held.
    suspected = find_suspensions(info, sampled, trouble_times, np.empty(0))
    if not suspected.total:
        return suspected
    reports = (rows["elapsed"].to_numpy() for rows in blocks(recording, "work", ["elapsed"]))
    meanwhile = (times[suspected.share(times, np.zeros(len(times))) > 0] for times in reports)
    return find_suspensions(info, sampled, trouble_times, np.concatenate([np.empty(0), *meanwhile]))


def find_suspensions(
    info: RunInfo, sampled: SpanClock, trouble_times: Floats, work_times: Floats
) -> SpanClock:
    """The noted stops, and the long gaps in `sampled` in which neither trouble nor work was reported."""
    gaps = sampled.gaps(sampled.start, sampled.end)
    gaps = gaps[gaps[:, 1] - gaps[:, 0] > max(_SHORTEST_GAP, info.get("interval") or 0)]
    for reports, margin in ((trouble_times, _TROUBLE_LAG), (work_times, -_SHORTEST_GAP / 2)):
        if len(gaps):
            times = np.sort(reports)
            gaps = gaps[times.searchsorted(gaps[:, 0] - margin) >= times.searchsorted(gaps[:, 1] + margin)]
    noted = np.array(info.get("suspended") or [], dtype=float).reshape(-1, 2)
    return SpanClock(np.concatenate([noted, gaps]))
