"""A metric over time for a chart: the working devices' mean and range, on an even grid, with gaps left as NaN."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuwidget.analysis.timeline import Timeline
from gpuwidget.analysis.timeline.devices import Series
from gpuwidget.metrics import METRICS
from gpuwidget.recording.blocks import median
from gpuwidget.recording.clock import Floats
from gpuwidget.recording.model import Recording
from gpuwidget.recording.speed import rates_over_time, undisturbed

_LEAST_COVER = 0.2
"""A step of the grid is a gap if samples cover less than this much of it, or of one sample if that is shorter."""


class Trace(NamedTuple):
    """For each step of the grid: its middle, the mean, and the lowest and highest sample of any device."""

    elapsed: Floats
    values: Floats
    low: Floats | None = None
    high: Floats | None = None

    @property
    def known(self) -> bool:
        """Whether there is anything to draw."""
        return bool(np.isfinite(self.values).any())


def trace(recording: Recording, metric: str, points: int) -> Trace:
    """A metric in at most `points` steps. It may also be "busy", or "speed" for the main unit of work."""
    timeline = Timeline(recording)
    if metric == "speed":
        return _speed(timeline, points)
    working, samples = recording.working_devices, timeline.samples
    devices = set(working.index)
    if metric in METRICS and METRICS[metric].scope == "board":
        devices |= set(working["parent"].dropna()) & samples.numbers.keys()

    def known() -> Iterator[Series]:
        for block in samples.blocks([metric]):
            rows = block.of(samples.numbers[device] for device in devices) & np.isfinite(block[metric])
            yield Series(block["elapsed"], block["dt"], block[metric]).where(rows)

    tick = median(part.dt for part in known())
    if not (tick > 0 and recording.duration > 0):
        return Trace(np.empty(0), np.empty(0))
    steps = min(points, max(2, round(recording.duration / tick)))
    edges = np.linspace(0, recording.duration, steps + 1)
    seconds, totals = np.zeros((2, steps))
    low, high = np.full((2, steps), np.nan)
    for ends, dt, values in known():
        for sums, weights in ((seconds, np.ones_like(values)), (totals, values)):
            sums += np.diff(_ramps(edges, ends - dt, weights) - _ramps(edges, ends, weights))
        places = (edges.searchsorted(ends - dt / 2) - 1).clip(0, steps - 1)
        np.fmin.at(low, places, values)
        np.fmax.at(high, places, values)
    means = totals / np.where(seconds >= _LEAST_COVER * min(tick, edges[1]), seconds, np.nan)
    means = means.clip(np.nanmin(low), np.nanmax(high))
    return Trace((edges[:-1] + edges[1:]) / 2, means, np.fmin(low, means), np.fmax(high, means))


def _speed(timeline: Timeline, points: int) -> Trace:
    """The speed in the main unit. Time outside any counted loop is a gap."""
    duration = timeline.recording.duration
    if not timeline.speeds or not duration > 0:
        return Trace(np.empty(0), np.empty(0))
    rows = undisturbed(timeline.speeds[0].rows, timeline.suspended)
    tick = float(np.median(rows["dt"]))
    edges = np.linspace(0, duration, min(points, max(2, round(duration / max(tick, 0.01)))) + 1)
    rates = rates_over_time(rows, edges, _LEAST_COVER * min(tick, edges[1]))
    return Trace((edges[:-1] + edges[1:]) / 2, rates)


def _ramps(edges: Floats, starts: Floats, slopes: Floats) -> Floats:
    """At each edge, the sum of slope × (edge - start) over the starts before it."""
    first = np.searchsorted(edges, starts)
    slope, offset = (np.bincount(first, w, len(edges) + 1).cumsum()[:-1] for w in (slopes, slopes * starts))
    return np.asarray(edges * slope - offset)
