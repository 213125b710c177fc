"""A metric over time for a chart: the working devices' mean and range, on an even grid, with gaps left as NaN."""

from typing import NamedTuple

import numpy as np

from gpuwidget.analysis.timeline import Timeline
from gpuwidget.metrics import METRICS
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
    working, columns = recording.working_devices, timeline.columns
    devices = set(working.index)
    if metric in METRICS and METRICS[metric].scope == "board":
        devices |= set(working["parent"].dropna())
    rows = recording.samples["device"].isin(devices).to_numpy() & np.isfinite(columns[metric])
    rows &= columns["dt"] > 0
    if not rows.any() or not recording.duration > 0:
        return Trace(np.empty(0), np.empty(0))
    ends, dt, values = columns["elapsed"][rows], columns["dt"][rows], columns[metric][rows]
    tick = float(np.median(dt))
    steps = min(points, max(2, round(recording.duration / tick)))
    edges = np.linspace(0, recording.duration, steps + 1)
    seconds, totals = (
        np.diff(_ramps(edges, ends - dt, weights) - _ramps(edges, ends, weights))
        for weights in (np.ones_like(values), values)
    )
    means = totals / np.where(seconds >= _LEAST_COVER * min(tick, edges[1]), seconds, np.nan)
    means = means.clip(values.min(), values.max())
    low, high = means.copy(), means.copy()
    places = (edges.searchsorted(ends - dt / 2) - 1).clip(0, steps - 1)
    np.fmin.at(low, places, values)
    np.fmax.at(high, places, values)
    return Trace((edges[:-1] + edges[1:]) / 2, means, low, high)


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
