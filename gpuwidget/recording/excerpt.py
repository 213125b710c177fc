"""Cuts a recording down to a named span, a cell or a range of time."""

from functools import cache, partial
from typing import cast

import numpy as np
import pandas as pd

from gpuwidget.errors import Error
from gpuwidget.masking import mask_code
from gpuwidget.recording.blocks import Blocks, UnreadTable, blocks, changed, distinct, gathered, mapped
from gpuwidget.recording.clock import Flags, Floats, SpanClock, covers_enough
from gpuwidget.recording.info import RunInfo
from gpuwidget.recording.model import Recording
from gpuwidget.recording.schema import SPANS
from gpuwidget.recording.suspension import suspensions
from gpuwidget.units import quantity

UNWINDING_SECONDS = 1.0
"""A span that ended longer than this before the run did is untouched by how the run ended."""
_ENDING = ("failure", "exit_status", "exception", "out_of_memory", "ended")
_TIMES = ["elapsed", "dt"]
_PEAKS = ["allocated_peak", "reserved_peak"]
_ALLOCATOR_LAG = 0.02
"""An allocator that is read at the edge of a span tells of the moment before."""


def matching_spans(recording: Recording, choice: str | int) -> pd.DataFrame:
    """The spans of this name, or else the cells with this number, source hash or first line. Raises Error if none."""
    number = str(choice).strip("[]")
    wanted: dict[str, list[str | int]] = {
        "name": [choice],
        "execution_count": [int(number)] if number.isdecimal() else [],
        "source_hash": [choice],
        "text": [choice, mask_code(str(choice))],
    }
    for column, values in wanted.items():
        found = gathered(recording, "spans", list(SPANS), partial(_has_one_of, column, values))
        if len(found):
            return found
    names = [repr(name) for (name,) in distinct(recording, "spans", ["name"])]
    offer = (
        f"it has {', '.join(names[:12])}{', …' if len(names) > 12 else ''}" if names else "it has no spans"
    )
    raise Error(f"The recording {recording.label!r} has no span or cell {choice!r}; {offer}.")


def _has_one_of(column: str, values: list[str | int], rows: pd.DataFrame) -> "pd.Series[bool]":
    return rows[column].isin(values)


def energy_rates(samples: pd.DataFrame, readings: Floats | None = None) -> Floats:
    """Each sample's joules per second, from the running totals in `energy`.

    For samples that come in blocks, pass the same `readings` with each. It holds each device's latest total, and
    starts as zeros: one for each device, and one for the rows that have none.
    """
    dt, energy = samples["dt"].to_numpy(), samples["energy"].to_numpy()
    codes, rates = samples["device"].cat.codes.to_numpy(), np.full(len(samples), np.nan)
    (rows,) = np.nonzero(~np.isnan(energy) & (dt > 0))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    totals, codes = energy[rows], codes[rows]
    first = np.diff(codes, prepend=-2) != 0
    before = np.roll(totals, 1)
    before[first] = 0 if readings is None else readings[codes[first]]
    rates[rows] = (totals - before) / dt[rows]
    if readings is not None:
        last = np.roll(first, -1)
        readings[codes[last]] = totals[last]
    return rates


def new_peaks(allocator: pd.DataFrame) -> pd.DataFrame:
    """The allocator's rows, with each running peak only where it changed. A row at 0 tells of an earlier time."""
    peaks = allocator[_PEAKS]
    before = allocator.groupby(["node", "pid", "framework", "ordinal"], dropna=False)[_PEAKS].shift()
    changed = peaks.ne(before) & (allocator[["elapsed"]].to_numpy() > 0)
    return allocator.assign(**{name: peaks[name].where(changed[name]) for name in _PEAKS})


def excerpt(recording: Recording, choice: str | int) -> Recording:
    """The part inside the spans of one name, or a cell, joined end to end."""
    return excerpt_of_spans(recording, matching_spans(recording, choice))


def excerpt_of_spans(recording: Recording, chosen: pd.DataFrame) -> Recording:
    """The part inside some rows of `Recording.spans`, joined end to end. It is named after the first of them."""
    return _cut(recording, SpanClock(chosen[["start", "end"]].to_numpy()), str(chosen["name"].iloc[0]))


def excerpt_between(recording: Recording, start: float, end: float) -> Recording:
    """The part between two times, in seconds from the recording's start. Its own time starts at 0."""
    if not start <= end:
        raise Error(f"A part of a recording must start before it ends; got {start!r} to {end!r}.")
    clock = SpanClock(np.array([[start, end]], dtype=float).clip(0, recording.duration))
    return _cut(recording, clock, f"{quantity(clock.start, 's')} to {quantity(clock.end, 's')}")


def _cut(recording: Recording, clock: SpanClock, name: str) -> Recording:
    ended_before = clock.end < recording.duration - UNWINDING_SECONDS
    info = {key: fact for key, fact in recording.info.items() if not (ended_before and key in _ENDING)}
    stops = [stop for stop in clock(suspensions(recording).spans).tolist() if stop[1] > stop[0]]
    return changed(
        recording,
        interrupted=recording.interrupted and not ended_before,
        running=recording.running and not ended_before,
        info=cast(RunInfo, info | {"excerpt": name, "suspended": stops}),
        samples=_samples_inside(recording, clock),
        host=mapped(
            recording, "host", lambda parts: (_rows_inside(rows, clock)[0] for rows in parts), _TIMES
        ),
        spans=mapped(recording, "spans", partial(_spans_inside, clock), ["start", "end"]),
        processes=_moments_inside(recording.processes, clock, since=-np.inf),
        events=_moments_inside(recording.events, clock, since=clock.start),
        work=_in_proportion(recording, "work", clock, ["amount", "waiting"]),
        stacks=_in_proportion(recording, "stacks", clock, ["seconds"]),
        allocator=_allocator_inside(recording.allocator, clock),
        duration=clock.total,
    )


def _kept(rows: pd.DataFrame, chosen: Flags, **replaced: Floats) -> pd.DataFrame:
    """The chosen rows, numbered anew. `replaced` has new columns, with a value for each of the given rows."""
    if not len(rows):
        return rows.copy()
    kept = rows.take(np.flatnonzero(chosen))
    kept.index = pd.RangeIndex(len(kept))
    for name, values in replaced.items():
        kept[name] = values[chosen]
    return kept


def _moments_inside(rows: pd.DataFrame, clock: SpanClock, since: float) -> pd.DataFrame:
    elapsed = rows["elapsed"].to_numpy()
    return _kept(rows, (elapsed >= since) & (elapsed <= clock.end), elapsed=clock(elapsed))


def _spans_inside(clock: SpanClock, parts: Blocks) -> Blocks:
    for rows in parts:
        start, end = (clock(rows[edge].to_numpy()) for edge in ("start", "end"))
        yield _kept(rows, end > start, start=start, end=end)


def _rows_inside(rows: pd.DataFrame, clock: SpanClock) -> tuple[pd.DataFrame, Flags]:
    """The rows that count for the spans, in the spans' own time, and which of the given ones those are."""
    overlap, inside = clock.weigh(elapsed := rows["elapsed"].to_numpy(), rows["dt"].to_numpy())
    return _kept(rows, inside, elapsed=clock(elapsed), dt=overlap), inside


def _samples_inside(recording: Recording, clock: SpanClock) -> pd.DataFrame | UnreadTable:
    """The samples inside the spans, with energy counted anew. A device that was mostly unmetered has none."""
    slots = len(recording.devices) + 1  # The last is for rows without a device, whose code is -1.

    @cache
    def energy_at_start() -> Floats:
        metered, longest = np.zeros(slots), 0.0
        for rows in blocks(recording, "samples", [*_TIMES, "device", "energy"]):
            dt, codes = rows["dt"].to_numpy(), rows["device"].cat.codes.to_numpy().astype(np.intp) % slots
            overlap = clock.weigh(rows["elapsed"].to_numpy(), dt)[0]
            metered += np.bincount(
                codes, np.where(overlap > 0, overlap, 0) * rows["energy"].notna().to_numpy(), slots
            )
            longest = dt[overlap > 0].max(initial=longest)
        return np.where(covers_enough(metered, clock.total, longest), 0.0, np.nan)

    def cut(parts: Blocks) -> Blocks:
        readings, used = np.zeros((2, slots))
        for rows in parts:
            kept, inside = _rows_inside(rows, clock)
            if "energy" in rows:
                codes = kept["device"].cat.codes.to_numpy().astype(np.intp) % slots
                joules = energy_rates(rows, readings)[inside] * kept["dt"].to_numpy()
                kept["energy"] = pd.Series(joules).groupby(codes).cumsum() + (energy_at_start() + used)[codes]
                used += np.bincount(codes, np.nan_to_num(joules), slots)
            yield kept

    return mapped(recording, "samples", cut, [*_TIMES, "device"])


def _allocator_inside(allocator: pd.DataFrame, clock: SpanClock) -> pd.DataFrame:
    """The allocators' rows, with a peak only where it rose. Earlier rows stay at time 0, since their reserve lasts."""
    if allocator.empty:
        return allocator
    given = allocator[allocator["elapsed"] <= clock.end + _ALLOCATOR_LAG]
    rows = new_peaks(given)
    moments = (rows["elapsed"] - _ALLOCATOR_LAG).clip(lower=1e-6).to_numpy()
    rows.loc[clock.share(moments, np.zeros(len(rows))) == 0, _PEAKS] = np.nan
    earlier = (moments <= clock.start) | (given["elapsed"] <= 0).to_numpy()
    rows.loc[earlier, _PEAKS] = given.loc[earlier, _PEAKS]
    return rows.assign(elapsed=np.where(earlier, 0, clock(rows["elapsed"]))).reset_index(drop=True)


def _in_proportion(
    recording: Recording, table: str, clock: SpanClock, amounts: list[str]
) -> pd.DataFrame | UnreadTable:
    """The part of each row that lies inside the spans, with that share of its `amounts`."""

    def cut(rows: pd.DataFrame) -> pd.DataFrame:
        shares = clock.share(elapsed := rows["elapsed"].to_numpy(), rows["dt"].to_numpy())
        scaled = {name: rows[name].to_numpy() * shares for name in ["dt", *amounts] if name in rows}
        return _kept(rows, shares > 0, elapsed=clock(elapsed), **scaled)

    return mapped(recording, table, lambda parts: map(cut, parts), _TIMES)
