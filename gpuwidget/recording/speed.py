"""Which of the counted work is the training, and how fast it went.

It takes plain arrays and imports no pandas, so that `latest` in the user's process, a live panel and a finished
recording all get their speed from the same functions.
"""

import math
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwidget.devices import SMALLEST_CONTEXT
from gpuwidget.recording.clock import Flags, Floats, SpanClock

if TYPE_CHECKING:
    import pandas as pd

STEP_UNITS = ("steps", "it", "batches", "batch", "iterations", "epochs")
"""Units that the ranks of one training run all count at once."""
SOURCES = ("tqdm", "torch", "lightning", "transformers", "count", "track")
"""Who can count work, the least specific first. A source of a later release is taken for an adapter."""
_BAR, _ADAPTER, _OWN = SOURCES.index("tqdm"), SOURCES.index("torch"), SOURCES.index("count")

_NUMBERS = ("elapsed", "dt", "amount", "waiting", "total", "whole_run", "workers", "rank")
WORK_ROW = np.dtype(
    [
        *((name, float) for name in _NUMBERS),
        *(("process", np.int64), ("source", np.int8), ("training", bool), ("evaluating", bool)),
        ("sharers", np.int32),  # This many ranks took the row's steps together, and each has an equal part.
    ]
)
WorkRows = NDArray[np.void]
"""Rows of `Recording.work` that have one unit, with the type `WORK_ROW`."""

_LEAST_BUSY = 1
"""Percent. This is far below what findings call busy, because a program that barely uses its GPU still uses it."""
_WARM = 0.9
"""Work is still warming up while it goes at less than this fraction of its later rate."""
_SAME_PACE = 1.25
"""Bars whose rates differ by more than this factor do different work, unless they are about equally long."""
TOUCHING = 0.002
"""Rows that overlap by no more seconds than this follow each other."""


class Steady(NamedTuple):
    """Work per second, and the elapsed times between which it was measured."""

    rate: float
    start: float
    end: float


class Speed(NamedTuple):
    """The training's work in one unit."""

    unit: str
    source: str
    """Who counted it: one of `SOURCES`."""
    amount: float
    """All of it, with the warm-up. Steps that ranks took together count once."""
    rate: float
    """Per second from `start` to `end`; NaN if no time was measured."""
    start: float
    end: float
    waiting: float
    """The fraction of that time that the loop waited for its next item; NaN if unknown."""
    processes: int
    same_steps: bool
    """Several processes with no known ranks counted about as many steps each at one time. Their steps are added up."""
    rows: WorkRows
    """The rows that `amount` is the sum of."""
    clock: SpanClock
    """The time that `rate` rests on."""


def process_key(node: str | None, pid: int) -> int:
    """One number for a process, whatever node it is on."""
    return (zlib.crc32((node or "").encode()) << 31) + pid


def rows_by_unit(work: "pd.DataFrame") -> dict[str, WorkRows]:
    """A table with the columns of `Recording.work`, as the arrays that this module takes."""
    if work.empty:
        return {}
    rows = np.empty(len(work), WORK_ROW)
    for name in _NUMBERS:
        rows[name] = work[name].to_numpy()
    rows["source"], rows["sharers"] = _for_each_text(work["source"], _source_number), 1
    rows["process"] = _for_each_text(work["node"], lambda node: process_key(node, 0))
    rows["process"] += work["pid"].to_numpy(np.int64)
    phases = _for_each_text(work["phase"], lambda phase: {"train": 1, "evaluate": 2}.get(phase or "", 0))
    rows["training"], rows["evaluating"] = phases == 1, phases == 2
    codes, units = work["unit"].factorize()
    return {str(unit): rows.compress(codes == code) for code, unit in enumerate(units)}


def _for_each_text(column: "pd.Series[Any]", number: Callable[[str | None], int]) -> NDArray[np.int64]:
    """A number for each row, which is worked out only once for each distinct text."""
    codes, texts = column.factorize()
    return np.array([*map(number, texts), number(None)], dtype=np.int64).take(codes)


def row_of_report(report: Mapping[str, Any]) -> tuple[Any, ...]:
    """One `work` event of a journal, with its `elapsed` and `node`, as the fields of a `WORK_ROW`."""
    numbers = (math.nan if report.get(name) is None else float(report[name]) for name in _NUMBERS)
    process, phase = process_key(report.get("node"), int(report["pid"])), report.get("phase")
    return *numbers, process, _source_number(report.get("source")), phase == "train", phase == "evaluate", 1


def _source_number(source: str | None) -> int:
    return SOURCES.index(source) if source in SOURCES else _ADAPTER


def in_use(busy: Floats, memory: Floats) -> Flags:
    """Whether each sample may show a program at work. An A100's slices report no activity, so memory must tell."""
    return np.where(np.isnan(busy), ~(memory < SMALLEST_CONTEXT), busy >= _LEAST_BUSY)


def covered_by(rows: WorkRows) -> SpanClock:
    """The time in which some of these rows' work was being done."""
    return SpanClock.covering(rows["elapsed"], rows["dt"])


def rows_inside(rows: WorkRows, clock: SpanClock) -> WorkRows:
    """The part of each row that lies inside some spans, with its time read from their clock."""
    rows = rows[(rows["elapsed"] > clock.start) & (rows["elapsed"] - rows["dt"] <= clock.end)]
    shares = clock.share(rows["elapsed"], rows["dt"])
    for name in ("dt", "amount", "waiting"):
        rows[name] *= shares
    rows["elapsed"] = clock(rows["elapsed"])
    return np.asarray(rows[shares > 0])


def training_rows(work: Mapping[str, WorkRows], gpu_in_use: SpanClock) -> dict[str, WorkRows]:
    """The rows that speed rests on, by unit, the main unit first.

    The main unit is the program's own or an adapter's rather than a bar's. Among those it is the finest that was
    counted for much of the time: tokens before samples before steps.
    """
    trains = any((~rows["evaluating"]).any() for rows in work.values())
    found, order = {}, {}
    for unit, every in work.items():
        if len(rows := every[~every["evaluating"]] if trains else every):
            found[unit] = _counted_once(unit, _most_specific(rows, gpu_in_use))
    # A bar under which the GPU did nothing prepared data, however long it took.
    seconds = {
        unit: (_seconds_on_gpu(rows, gpu_in_use) if rows["source"][0] == _BAR else rows["dt"]).sum()
        for unit, rows in found.items()
    }
    for unit, rows in found.items():
        brief = seconds[unit] < max(seconds.values()) / 4
        order[unit] = (rows["source"][0] == _BAR, brief, -rows["amount"].sum())
    return {unit: found[unit] for unit in sorted(found, key=order.__getitem__)}


def _most_specific(rows: WorkRows, gpu_in_use: SpanClock) -> WorkRows:
    """The rows that count. Bars do only where nothing else does, and a loader's passes where nothing trains."""
    if (rows["source"] == _BAR).all():
        return rows[_like_main_bar(rows, gpu_in_use)]
    known = rows["training"] if rows["training"].any() else rows["source"] != _BAR
    chosen: WorkRows = rows[known | (rows["source"] >= _OWN)]
    return chosen


def _seconds_on_gpu(rows: WorkRows, gpu_in_use: SpanClock) -> Floats:
    """Each row's seconds with the GPU in use. The rest of its time breaks ties, as when the GPU was never used."""
    return np.asarray(gpu_in_use.weigh(rows["elapsed"], rows["dt"])[0] + 1e-3 * rows["dt"])


def _like_main_bar(rows: WorkRows, gpu_in_use: SpanClock) -> Flags:
    """Which rows are of the tqdm bar that ran longest on the GPU, or of bars like it. Totals tell bars apart.

    Bars that prepare data or validate count in the same "it" as the training bar, at rates of their own.
    """
    totals, bars = np.unique(np.nan_to_num(rows["total"]), return_inverse=True)
    rates = np.bincount(bars, rows["amount"]) / np.bincount(bars, rows["dt"]).clip(1e-6)
    # The length of an epoch can vary a little, so bars of about one length count together.
    before = np.concatenate([[0], np.bincount(bars, _seconds_on_gpu(rows, gpu_in_use)).cumsum()])
    first, last = totals.searchsorted(0.9 * totals), totals.searchsorted(1.1 * totals, "right")
    longest = (before[last] - before[first]).argmax()
    same_length = (np.arange(len(totals)) >= first[longest]) & (np.arange(len(totals)) < last[longest])
    main = np.where(same_length, np.diff(before), -1).argmax()
    pace = np.maximum(rates, rates[main]) / np.minimum(rates, rates[main]).clip(1e-12)
    alike: Flags = pace <= np.where(same_length, 2 * _SAME_PACE, _SAME_PACE)
    return alike[bars]


def _counted_once(unit: str, rows: WorkRows) -> WorkRows:
    """Ranks that train together each report every step, so each gets an equal part of it."""
    if unit in STEP_UNITS and not np.isnan(rows["rank"]).any() and in_step(rows, "rank"):
        rows["sharers"] = len(np.unique(rows["rank"]))
        rows["amount"] /= rows["sharers"]
        rows["total"] /= rows["sharers"]
    return rows


def in_step(rows: WorkRows, by: str) -> bool:
    """Whether several ranks, or processes, counted about as much each at the same time."""
    members, member = np.unique(rows[by], return_inverse=True)
    if len(members) < 2:
        return False
    first, last = np.full(len(members), np.inf), np.zeros(len(members))
    np.minimum.at(first, member, rows["elapsed"])
    np.maximum.at(last, member, rows["elapsed"])
    amounts = np.bincount(member, rows["amount"])
    # They report at different moments, so in a growing run one may be a row ahead.
    slack = max(0.05 * amounts.max(), 1.01 * rows["amount"].max())
    # Tasks that merely have as much to do go at their own pace, so they are far apart when the first one is done.
    first_done = last.min() + rows["dt"].max()
    by_then = np.bincount(member, rows["amount"] * (rows["elapsed"] <= first_done))
    return bool(first.max() <= first_done and max(np.ptp(amounts), np.ptp(by_then)) <= slack)


def speeds(work: Mapping[str, WorkRows], suspended: SpanClock, gpu_in_use: SpanClock) -> list[Speed]:
    """The training's speed in each unit, the main one first. The list is empty if no work was counted."""
    return [_speed(unit, rows, suspended) for unit, rows in training_rows(work, gpu_in_use).items()]


def undisturbed(rows: WorkRows, suspended: SpanClock) -> WorkRows:
    """The rows that no suspension touched, if they hold any work. A suspension's edges are known only roughly."""
    if not suspended.total:
        return rows
    clean: WorkRows = rows[suspended.share(rows["elapsed"], rows["dt"]) == 0]
    return clean if clean["amount"].sum() > 0 else rows


def _speed(unit: str, rows: WorkRows, suspended: SpanClock) -> Speed:
    clean = undisturbed(rows, suspended)
    rate, start, end = steady(clean["elapsed"], clean["dt"], clean["amount"], suspended)
    timed = clean[(clean["elapsed"] > start) & ~np.isnan(clean["waiting"])]
    seconds = timed["dt"].sum()
    edges = np.column_stack([clean["elapsed"] - clean["dt"], clean["elapsed"]])
    return Speed(
        unit=unit,
        source=SOURCES[clean["source"][clean["amount"].argmax()]],
        amount=float(rows["amount"].sum()),
        rate=rate,
        start=start,
        end=end,
        waiting=min(1.0, float(timed["waiting"].sum() / seconds)) if seconds > 0 else math.nan,
        processes=len(np.unique(rows["process"])),
        same_steps=bool(unit in STEP_UNITS and np.isnan(rows["rank"]).any() and in_step(rows, "process")),
        rows=rows,
        clock=SpanClock(edges.clip(start, end) if rate > 0 else edges[:0]),
    )


def steady(ends: Floats, dts: Floats, amounts: Floats, suspended: SpanClock | None = None) -> Steady:
    """The rate of rows of work, from any number of processes, once it has warmed up.

    Each row's amount was done in the `dts` seconds up to its end. Time in no row, such as that between two
    loops, does not count, nor does suspended time. The warm-up is the first row and whatever follows at under
    90 % of the rate of the last half, but never more than half of the work.
    """
    working = amounts > 0
    ends, dts, amounts = ends[working], dts[working], amounts[working]
    if not len(ends):
        return Steady(math.nan, math.nan, math.nan)
    edges = np.column_stack([ends - dts, ends])
    running = edges - suspended(edges) if suspended else edges
    first, last = SpanClock(running)(running).T
    knots, done = accumulated(first, last, amounts)
    if not knots[-1] > knots[0]:
        return Steady(math.nan, edges.min(), edges.max())

    def done_by(time: float) -> float:
        return float(np.interp(time, knots, done))

    # Processes report at different moments, so stop where all that are still at work have reported.
    still_at_work = last > min(first[last.argmax()] + TOUCHING, np.nextafter(last.max(), -1))
    closing = int(np.where(still_at_work, last, np.inf).argmin())
    closing = closing if done_by(last[closing]) >= 0.75 * done[-1] else int(last.argmax())
    end, total = last[closing], done_by(last[closing])
    half = float(np.interp(total / 2, done, knots))
    later_rate = (total - done_by(half)) / (end - half) if end > half else 0
    behind = np.where(knots <= half, _WARM * later_rate * knots - done, -np.inf)
    after_first_rows = last[first <= max(last.min() - TOUCHING, 0)].max()
    start = max(knots[behind.argmax()], after_first_rows if after_first_rows <= half < end else 0)
    if not start < end:
        return Steady(float(done[-1] / knots[-1]), edges.min(), edges.max())
    opening = edges[:, 1][last <= start].max(initial=edges.min())
    return Steady((total - done_by(start)) / float(end - start), float(opening), float(ends[closing]))


def accumulated(starts: Floats, ends: Floats, amounts: Floats) -> tuple[Floats, Floats]:
    """Times, and the work done by each, with each row's amount spread evenly from its start to its end."""
    knots, places = np.unique(np.concatenate([starts, ends]), return_inverse=True)
    opens, closes = places[: len(starts)], places[len(starts) :]
    lasting = ends - starts > 1e-6
    rates = np.where(lasting, amounts, 0) / np.where(lasting, ends - starts, 1)
    slopes = np.cumsum(np.bincount(opens, rates, len(knots)) - np.bincount(closes, rates, len(knots)))
    steps = np.bincount(closes, np.where(lasting, 0, amounts), len(knots))
    steps[1:] += slopes[:-1].clip(0) * np.diff(knots)
    return knots, steps.cumsum()


def rates_over_time(rows: WorkRows, edges: Floats, least_seconds: float) -> Floats:
    """Work per second in each step of a chart. It is NaN where loops ran for under `least_seconds` of the step."""
    starts = rows["elapsed"] - rows["dt"]
    done = np.diff(np.interp(edges, *accumulated(starts, rows["elapsed"], rows["amount"])))
    seconds = np.diff(covered_by(rows)(edges))
    return done / np.where(seconds >= max(least_seconds, 1e-6), seconds, np.nan)
