"""Answers a page's questions about a range of time, always from the full samples."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gpuwidget.analysis.figures.totals import COLUMN, Totals
from gpuwidget.errors import Error
from gpuwidget.live.history import bucket_budget, encode_buckets, merge
from gpuwidget.live.messages import Message, describe_speed, joules_each
from gpuwidget.live.rows import DEVICE, NO_ROWS, add_to
from gpuwidget.live.run import PanelRun
from gpuwidget.recording.clock import SpanClock

Answer = Callable[[], Message]
"""The slow part of an answer, which no longer needs the run to hold still."""


def _range(run: PanelRun, request: Mapping[str, Any]) -> tuple[float, float]:
    start, end = float(request["range"]["start"]), float(request["range"]["end"])
    if not start <= end:
        raise Error("A range must start before it ends.")
    return min(max(0.0, start), run.now), min(max(0.0, end), run.now)


def figures(run: PanelRun, request: Mapping[str, Any]) -> Answer:
    """The means and peaks of an entry or a range."""
    entry = run.entries.get(request.get("entry", ""))
    working = run.working_in(entry) if entry else run.working
    devices = [int(number) for number in request["devices"] if 0 <= number < len(run.numbers)]

    def describe(seconds: float, totals: Totals, *, overlapping: bool = False) -> Message:
        overall, tables = totals.overall(working, seconds), totals.by_device(devices, seconds)
        by_device = {
            number: {
                name: [_known(table[place, COLUMN[name]]) for table in tables] for name in request["metrics"]
            }
            for place, number in enumerate(devices)
        }
        content = {"seconds": seconds, "partial": overlapping, "overall": overall, "devices": by_device}
        return content | {"speed": None if overlapping else speed()}, []

    if "entry" in request:
        if entry is None:
            raise Error("This cell is no longer in the panel's table. Drag across its time instead.")
        speed, (seconds, totals) = (
            _speed(run, working, entry.clock(run.now)),
            entry.figures(run.entries.recent, run.now),
        )
        return partial(describe, seconds, totals.copy())

    start, end = _range(run, request)
    blocks, clock = run.rows_between(start, end), SpanClock.between(start, end)
    speed = _speed(run, working, clock)

    def add_up() -> Message:
        inside, around = Totals(0), Totals(0)
        for rows in blocks:
            add_to(inside, rows, clock)
            if not inside.measured:
                add_to(around, rows)
        if inside.measured or not around.measured:
            return describe(end - start, inside)
        content, _ = describe(end - start, around, overlapping=True)
        # Those samples' energy is of a longer time than was asked about.
        content["overall"]["energy"] = None
        for metrics in content["devices"].values():
            metrics.update({"energy": [None, None]} if "energy" in metrics else {})
        return content, []

    return add_up


def _speed(run: PanelRun, working: list[int], clock: SpanClock | None) -> Callable[[], dict[str, Any] | None]:
    """The energy for a unit of work is that of the steady part alone, which has to be added up from its samples."""
    if clock is None or (speed := run.work.speed(clock)) is None:
        return lambda: None
    joules = joules_each(run, working, clock, speed)
    return lambda: describe_speed(speed, joules())


def detail(run: PanelRun, request: Mapping[str, Any]) -> Answer:
    """Finer rows for a zoomed range, merged into as many buckets as a chart can show."""
    start, end = _range(run, request)
    blocks, devices = run.rows_between(start, end), list(request["devices"])
    width = max(0.001, (end - start) / bucket_budget(len(devices)))

    def draw() -> Message:
        buckets = merge(NO_ROWS, width)
        for rows in blocks:
            buckets = merge(
                np.concatenate([buckets, merge(rows[np.isin(rows[:, DEVICE], devices)], width)]), width
            )
        return {}, [encode_buckets(buckets)]

    return draw


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
