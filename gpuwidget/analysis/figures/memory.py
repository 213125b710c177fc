"""The GPU memory that a run needs, which is often far less than its framework holds."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.timeline import Timeline
from gpuwidget.analysis.timeline.devices import SampledDevice, Series
from gpuwidget.recording.clock import Floats
from gpuwidget.recording.excerpt import new_peaks
from gpuwidget.recording.model import Recording
from gpuwidget.units import GIB, MIB

JAX_GRAB = 0.75
"""The fraction of a device that JAX takes at its first operation, unless told otherwise."""
_LARGEST_CONTEXT = 1.5 * GIB
_WARM_UP = 0.15
"""Memory may grow as it likes in this first fraction of the work."""
_SHORTEST_GROWTH = 8.0
"""Seconds. Growth that was seen for less time could still be the warm-up."""
_KEEPS_PACE = 0.7
"""A cache that fills grows ever more slowly. A leak's second half keeps this fraction of its first half's rate."""


class Growth(NamedTuple):
    """Memory that went on rising to the end of the work."""

    rate: float
    """In bytes per second."""
    level: float
    """The bytes in use at `end`."""
    end: float
    """The elapsed time at which it was last seen to grow."""


class MemoryUse(NamedTuple):
    """One device's memory, in bytes. NaN is unknown."""

    needed: float
    """The framework's peak of allocations plus what lies beyond its reserve; without that, `held`."""
    held: float
    """The driver's peak."""
    framework: str | None = None
    """The one that reported a peak, or None if `needed` is only the driver's figure."""
    grabbed: bool = False
    """`needed` is only the driver's figure, and looks like JAX's default grab."""
    ceiling: float = math.inf
    """The most that it can have needed, if the frameworks' earlier peaks stood throughout."""
    growth: Growth | None = None
    """If this is given, a longer run needs more than `needed`."""


def memory_by_device(timeline: Timeline) -> dict[str, MemoryUse]:
    """What the run needed and held on each working device, by id."""
    reports, found = _allocator_reports(timeline.recording), {}
    for device in timeline.devices:
        own = reports.get(device.id, [])
        found[device.id] = _memory_use(device, own)._replace(growth=_growth(timeline, device, own))
    return found


def _allocator_reports(recording: Recording) -> dict[str, list[pd.DataFrame]]:
    """For each device, the rows of each allocator on it, with only the peaks that rose in this recording.

    `standing_peak` is the peak of allocations as it was reported, risen or not.
    """
    reports = defaultdict(list)
    if len(recording.allocator):
        working, processes = recording.working_devices, recording.processes
        by_pid = processes.groupby("pid")["device"].unique()
        keys = ["node", "pid", "ordinal", "framework"]
        table = new_peaks(recording.allocator).assign(standing_peak=recording.allocator["allocated_peak"])
        for (node, pid, ordinal, _), rows in table.groupby(keys, dropna=False):
            near = working[working["node"] == node] if (working["node"] == node).any() else working
            # A rank may have a mask of its own, so the driver's list of processes is better than its cuda:N.
            seen_on = near[near.index.isin(by_pid.get(pid, ()))]
            near = seen_on if len(seen_on) else near
            near = near[near["ordinal"] == ordinal] if len(near) > 1 else near
            if len(near) == 1:
                reports[near.index[0]].append(rows)
    return dict(reports)


def _memory_use(device: SampledDevice, own: list[pd.DataFrame]) -> MemoryUse:
    """What the run needed and held on one device. `own` has the reports of each allocator on it."""
    used = device.series("mem_used")
    if not len(used.dt):
        return MemoryUse(math.nan, math.nan)  # the context's size is unknown too
    held = float(used.values.max())
    rose = [rows for rows in own if rows["allocated_peak"].notna().any()]
    # Reserves that never fitted side by side are those of processes that ran one after another, and do not add up.
    if len(own) > 1 and np.sum([_as_of(rows, "reserved", used.elapsed) for rows in own], axis=0).max() > held:
        largest_peak = max((rows["allocated_peak"].max() for rows in rose), default=0.0)
        return MemoryUse(max(held, largest_peak), held, grabbed=_looks_grabbed(used, own, device))
    if not rose:
        return MemoryUse(held, held, grabbed=_looks_grabbed(used, own, device), ceiling=_ceiling(own, held))
    allocated = largest_reserve = 0.0
    reserved = np.zeros(len(used.dt))
    for rows in own:
        then = _as_of(rows, "reserved", used.elapsed)
        largest = np.nanmax([then.max(), rows["reserved"].iloc[-1], rows["reserved_peak"].max()])
        peak = rows["allocated_peak"].max()
        allocated += largest if np.isnan(peak) or _missed_a_spike(rows) else peak
        largest_reserve += largest
        reserved += then
    # What lies beyond the reserve is estimated in two ways. The difference of the peaks is too small if the
    # driver's samples missed the largest reserve, and the usual difference is too small if more came later.
    beyond = max(held - largest_reserve, float(np.median(used.values - reserved)), 0)
    needed = min(allocated + beyond, max(held, largest_reserve + beyond))
    return MemoryUse(float(np.fmin(needed, device.facts["mem_total"])), held, rose[0]["framework"].iloc[0])


def _as_of(rows: pd.DataFrame, column: str, moments: Floats) -> Floats:
    """What an allocator had last reported at each moment, and 0 before its first report."""
    levels = np.nan_to_num(np.concatenate([[0], rows[column]]))
    return np.asarray(levels[rows["elapsed"].to_numpy().searchsorted(moments, "right")])


def _missed_a_spike(rows: pd.DataFrame) -> bool:
    """Whether torch's reserve leapt while its peak did not, which means that the program reset the peak unseen."""
    reserve = rows[["reserved", "reserved_peak"]].max(axis=1).to_numpy()
    peak = rows["standing_peak"].to_numpy()
    leapt = (np.diff(reserve) > np.maximum(GIB, peak[1:])) & (reserve[1:] > 2 * np.fmax.accumulate(peak)[1:])
    return bool(rows["framework"].iloc[0] == "torch" and leapt.any())


def _growth(timeline: Timeline, device: SampledDevice, own: list[pd.DataFrame]) -> Growth | None:
    """Judge the memory that is really in use: the frameworks' allocations, and what lies beyond their reserves."""
    used = device.series("mem_used").between(*_main_loop(timeline))
    if used.seconds < _SHORTEST_GROWTH or (used.values.max() == used.values.min() and not own):
        return None
    levels = used.values.copy()
    for rows in own:
        levels += _as_of(rows, "standing_peak", used.elapsed) - _as_of(rows, "reserved", used.elapsed)
    if own:  # The driver and the framework are read at different moments, which a median of three evens out.
        levels = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(levels, 1, "edge"), 3), axis=1)
    # A program frees its memory as it ends, so the time after that is no sign of levelling off.
    present = np.flatnonzero(levels >= levels.max() / 20)
    if not len(present):
        return None
    # Memory that was freed altogether in between was an earlier program's, as in a sweep of batch sizes.
    last_program = np.split(present, np.flatnonzero(np.diff(present) > 1) + 1)[-1]
    times, levels = used.elapsed[last_program], levels[last_program]
    warm = times >= times[0] + _WARM_UP * (times[-1] - times[0])
    least = max(128 * MIB, 0.01 * np.nan_to_num(device.facts["mem_total"]))
    return _steady_rise(times[warm], np.maximum.accumulate(levels)[warm], least)


def _main_loop(timeline: Timeline) -> tuple[float, float]:
    """When the counted work ran, or else the longest cell. Loading one thing after another before it is no leak."""
    if timeline.speeds:
        rows = timeline.speeds[0].rows
        return float(rows["elapsed"].min()), float(rows["elapsed"].max())
    start, end = max(timeline.cells, key=np.ptp, default=(0, np.inf))
    in_use = timeline.gpu_in_use
    return max(start, in_use.start), min(end, in_use.end)


def _steady_rise(times: Floats, peaks: Floats, least: float) -> Growth | None:
    """Whether a running peak rose by `least` bytes or more, in three steps or more that keep coming to the end."""
    steps = np.diff(peaks)
    rises = np.flatnonzero(steps > 0.1 * steps.sum() / max(1, np.count_nonzero(steps))) + 1
    if len(rises) < 3 or steps.sum() < least or steps.max() > 0.6 * steps.sum():
        return None
    when, level, whole = times[rises], peaks[rises], times[-1] - times[0]
    overdue = times[-1] - when[-1] > max(1.5 * np.diff(when).max(), 0.1 * whole)
    if overdue or when[-1] - when[0] < max(0.4 * whole, _SHORTEST_GROWTH / 2):
        return None
    halfway = np.interp((when[0] + when[-1]) / 2, when, level)
    if level[-1] - halfway < _KEEPS_PACE * (halfway - level[0]):
        return None
    return Growth(float((level[-1] - level[0]) / (when[-1] - when[0])), float(level[-1]), float(when[-1]))


def _ceiling(reports: list[pd.DataFrame], held: float) -> float:
    """The most that a part of a run can have needed, if no peak rose in it.

    The reserve that even the earlier peak left unused is then still spare.
    """
    last = [rows.iloc[-1] for rows in reports]
    spare = sum(row["reserved"] - row["standing_peak"] for row in last)
    return float(held - spare) if spare > 0 and all(row["elapsed"] <= 0 for row in last) else math.inf


def _looks_grabbed(used: Series, reports: list[pd.DataFrame], device: SampledDevice) -> bool:
    """Whether the memory is JAX's grab: three quarters of the device and a context, taken at once and kept."""
    if reports and all(rows["framework"].iloc[0] != "jax" for rows in reports):
        return False
    peak, total = used.values.max(), device.facts["mem_total"]
    if not -0.02 * total <= peak - JAX_GRAB * total <= _LARGEST_CONTEXT:
        return False
    started = used.values[used.values > _LARGEST_CONTEXT]
    return len(started) > 0 and bool(np.mean(started >= peak - _LARGEST_CONTEXT) >= 0.9)
