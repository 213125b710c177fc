"""Puts a log's rows on a time axis: from its timestamps, else from a hint, else from the tool's usual interval."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from gpuwidget.logs.hints import Hints
from gpuwidget.logs.identity import rounds
from gpuwidget.logs.log import Log
from gpuwidget.logs.text import Floats, Integers, Mask
from gpuwidget.logs.timestamps import DAY, HOUR
from gpuwidget.metrics import BUSY
from gpuwidget.units import quantity

_STALL = 0.5
"""Seconds by which a tool may be late at any interval, with no row missing."""
_SHORT_PAUSE = 2.0
"""Seconds for which a logger may well stop to do something else, such as writing its file."""
_STEADY = 4
"""This many similar steps in a row set the log's pace, however long they are."""


class TimeAxis(NamedTuple):
    """When each row's sample ended, and the seconds that it covers."""

    elapsed: Floats
    dt: Floats
    interval: float
    start: float | None = None
    """When `elapsed` was 0, in seconds since 1970."""
    estimated: bool = False


def place(log: Log, hints: Hints) -> TimeAxis:
    """Put a log's rows on a time axis, and add any doubts about it to the log's notes."""
    rows = log.rows
    codes = rows["device"].to_numpy()
    clock = next((rows[name].to_numpy() for name in ("time", "elapsed") if name in rows), None)
    axis = None if clock is None else _measured(log, codes, clock)
    if "dt" in rows:
        axis = TimeAxis(np.cumsum(rows["dt"].to_numpy()), rows["dt"].to_numpy(), rows["dt"].median())
    if axis is not None:
        if hints.interval or hints.duration:
            unused = "interval" if hints.interval else "duration"
            log.notes.append(f"{unused}= was not used: the log has its own times.")
        return axis if "time" in rows else axis._replace(start=None)

    numbers = rounds(codes)
    count = int(numbers[-1]) + 1
    interval = float(hints.interval or (hints.duration or 0) / count or log.usual_interval)
    estimated = not (hints.interval or hints.duration)
    if estimated:
        cause = "no timestamps" if clock is None else "only one timestamp"
        log.notes.append(
            f"The log has {cause}, so time and energy are estimated from an assumed {interval:g} s between "
            "samples; give interval= or duration=."
        )
    # The first and the last round may be cut.
    inner = np.bincount(codes[(numbers > 0) & (numbers < count - 1)], minlength=codes.max() + 1)
    absent = np.maximum(count - 2 - inner, 0)[np.bincount(codes) > 0]
    _note_gaps(log, absent[absent > 0].tolist())
    start = float(rows["time"].min()) - interval if "time" in rows else None
    return TimeAxis(
        (numbers.astype(float) + 1) * interval, np.full(len(rows), interval), interval, start, estimated
    )


def rows_by_device(codes: Integers) -> list[Integers]:
    """The positions of each device's rows, for the devices that have any."""
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    return [part for part in np.split(order, np.cumsum(np.bincount(codes))[:-1]) if len(part)]


def _measured(log: Log, codes: Integers, clock: Floats) -> TimeAxis | None:
    """The axis that the log's own clock gives, or None if no device was seen at two different times."""
    first = clock.min()
    times = np.round(clock - first + _clock_change(clock, log), 6)
    resolution = 1.0 if np.array_equal(clock, np.floor(clock)) else 0.0
    tracks = rows_by_device(codes)
    if np.any(times[1:] < times[:-1]):
        tracks = [track[np.argsort(times[track], kind="stable")] for track in tracks]
    if all(times[track[0]] == times[track[-1]] for track in tracks):
        return None
    if repeats := sum(np.count_nonzero(np.diff(times[track]) == 0) for track in tracks):
        log.notes.append(
            f"{repeats} row(s) repeat a device and a time, and were spread evenly up to the next timestamp. That is "
            "right for coarse timestamps. If they are different GPUs, log each GPU's UUID."
        )
    seen = [_spread(times[track]) for track in tracks]
    steps = [np.diff(moments) for moments in seen]

    typical = np.concatenate([own[:: len(own) // 5000 + 1] for own in steps])
    # Filtering only lengthens steps, so the short ones show the true pace.
    typical = typical[typical <= 1.5 * np.quantile(typical, 0.25) + resolution]
    interval = max(round(float(np.median(typical)), 6), 1e-6)
    jitter = 3 * max(0, np.ptp(np.quantile(typical, [0.25, 0.75])) - resolution)

    def longest(pace: Floats | float) -> Floats:
        """The longest step that is no gap. Any longer one has room for a missing row."""
        return pace + np.maximum(0.9 * pace, _STALL + resolution) + jitter

    earliest, latest = min(moments[0] for moments in seen), max(moments[-1] for moments in seen)
    dt, missing, slowest = np.empty(len(times)), [], interval
    for track, moments, own in zip(tracks, seen, steps, strict=True):
        pace = np.fmax(interval, _paces(own, resolution) if np.any(own > longest(interval)) else own * np.nan)
        before = np.r_[interval, pace]  # A step from one pace to the next may be as long as either.
        late = own > longest(np.maximum(pace, before[:-1]))
        if late.any():
            late &= ~_pauses(moments, late, interval, _may_be_filtered(log))
        covered = np.where(late, pace, own)
        times[track], dt[track] = moments, np.r_[interval, covered]
        slowest = max(slowest, before.max())
        # A device may miss the last round just because the log was cut there.
        absent = (moments[0] - earliest, latest - moments[-1] - before[-1])
        lost = (own - covered).sum() + sum(time for time in absent if time > longest(before[-1]))
        if lost > 0.02 * (latest - earliest):
            missing.append(round(lost / before[-1]))
    _note_gaps(log, missing)
    if slowest > longest(interval):
        log.notes.append(
            f"The log's interval changes, between {quantity(interval, 's')} and {quantity(slowest, 's')}. "
            "Means weigh each sample by the time that it covers."
        )
    return TimeAxis(times + (interval - earliest), dt, interval, first + earliest - interval)


def _pauses(moments: Floats, late: Mask, interval: float, may_be_filtered: bool) -> Mask:
    """Which of the late steps are the logger's own pauses, which the next sample covers, and not missing rows.

    It takes two of three signs: the step is short, such steps come in a steady rhythm, and no filter was at work.
    """
    steps, spacing = np.diff(moments), np.diff(moments[1:][late])
    rhythmic = np.zeros(len(steps), dtype=bool)
    if len(spacing) >= 2 and np.mean(np.abs(spacing / np.median(spacing) - 1) < 0.25) > 0.7:
        rhythmic = steps <= min(np.median(spacing) / 2, 2 * np.median(steps[late]))
    short = steps <= interval + _SHORT_PAUSE
    return short & rhythmic if may_be_filtered else short | rhythmic


def _may_be_filtered(log: Log) -> bool:
    """Whether idle rows may have been removed: the log says how busy the GPU was, and never shows it idle."""
    busy = [log.rows[name] for name in BUSY if name in log.rows]
    return bool(busy) and not any((column == 0).any() for column in busy)


def _paces(steps: Floats, resolution: float) -> Floats:
    """For each step, the pace of the steady stretch that it is in or that came last; NaN if there is none."""
    padded = np.pad(steps, _STEADY - 1, constant_values=np.nan)
    windows = sliding_window_view(padded, _STEADY)
    shortest = windows.min(axis=1)
    steady = np.where(windows.max(axis=1) <= 1.25 * shortest + resolution, shortest, np.nan)
    return np.asarray(pd.Series(np.fmax.reduce(sliding_window_view(steady, _STEADY), axis=1)).ffill().bfill())


def _clock_change(clock: Floats, log: Log) -> Floats | float:
    """What to add to local times that jump by an hour, once, as summer time ends or begins."""
    steps = np.diff(clock, prepend=clock[0])
    back, on = steps < -60, np.flatnonzero((steps >= HOUR) & (steps < 1.5 * HOUR))
    if np.count_nonzero(back) == 1 and -HOUR <= steps[back][0] < 60 - HOUR:
        log.notes.append("The log's clock goes back an hour, as at the end of summer time; that was undone.")
        return np.where(np.cumsum(back), float(HOUR), 0)
    # A step forward is a gap, unless it skips a whole hour on a Sunday night in spring, north or south.
    for row in on:
        moment, pace = pd.Timestamp(clock[row] // DAY * DAY, unit="s"), np.diff(clock[max(0, row - 40) : row])
        skipped = clock[row] // HOUR - clock[row - 1] // HOUR == 2 and HOUR <= clock[row] % DAY < 5 * HOUR
        in_step = steps[row] - HOUR <= 1.5 * pace.max(initial=1) < HOUR
        if skipped and in_step and moment.weekday() == 6 and moment.month in (3, 4, 9, 10):
            log.notes.append(
                "The log's clock skips an hour, as at the start of summer time; that was undone."
            )
            return np.where(np.arange(len(clock)) >= row, -float(HOUR), 0)
    return 0.0


def _spread(times: Floats) -> Floats:
    """Share out the time between coarse stamps, such as whole minutes, among the rows that have the same one."""
    if np.all(np.diff(times) > 0):
        return times
    stamps, firsts, counts = np.unique(times, return_index=True, return_counts=True)
    gaps = np.diff(stamps)
    usual = np.median(gaps) if len(gaps) else 1.0
    widths = np.minimum(np.r_[gaps, usual], usual)
    shares = counts.astype(float)
    shares[[0, -1]] = np.maximum(shares[[0, -1]], np.quantile(counts, 0.75, method="higher"))
    ranks = np.arange(len(times), dtype=float) - np.repeat(firsts, counts)
    ranks[: counts[0]] += shares[0] - counts[0]  # The log began part of the way through its first stamp.
    return np.asarray(times + ranks * np.repeat(widths / shares, counts))


def _note_gaps(log: Log, missing: list[int]) -> None:
    """Note the gaps, and a filter if nothing else explains them. `missing` counts each device's missing rows."""
    if missing:
        filtered = _may_be_filtered(log) and sum(missing) > 2 * log.skipped  # A torn line may cost two rows.
        log.notes.append(
            f"Rows are missing for {len(missing)} device(s), and count as gaps."
            + " If idle rows were filtered out, as with grep, the means are too high." * filtered
        )


def cumulative_energy(rows: pd.DataFrame) -> Floats:
    """Joules since the start: by the board's counter where it has one that did not restart, else from power.

    Each row adds only the joules of its own `dt`, so gaps add nothing, as in a recording.
    """
    energy = np.full(len(rows), np.nan)
    drawn = rows["power"].to_numpy() * rows["dt"].to_numpy() if "power" in rows else energy.copy()
    for track in rows_by_device(rows["device"].to_numpy()):
        steps = drawn[track]
        if "energy" in rows:
            counter = pd.Series(rows["energy"].to_numpy()[track])
            counted = (counter - counter.ffill().shift()).to_numpy()
            if (counted > 0).any():
                # A step across a gap, or across rows that lack the counter, counts only for its own row's share.
                elapsed, dt = pd.Series(rows["elapsed"].to_numpy()[track]), rows["dt"].to_numpy()[track]
                seconds = (elapsed - elapsed.where(counter.notna()).ffill().shift()).to_numpy()
                counted = counted * np.divide(dt, seconds, out=np.ones(len(dt)), where=seconds > 1.01 * dt)
                steps = np.where(counted >= 0, counted, steps)
        energy[track] = np.where(np.isnan(steps), np.nan, np.nancumsum(steps))
    return energy
