"""Line charts as SVG text, for saved notebooks and reports. It needs no widget library."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from gpuwidget.analysis.figures.traces import Trace, trace
from gpuwidget.analysis.naming import listed
from gpuwidget.analysis.timeline import Timeline
from gpuwidget.metrics import METRICS
from gpuwidget.recording.clock import Floats
from gpuwidget.recording.model import Recording
from gpuwidget.report.document import COLOURS
from gpuwidget.report.provenance import heading
from gpuwidget.text import printable
from gpuwidget.units import GIB, quantity

_PICTURE_POINTS = 120


class Axis(NamedTuple):
    """A chart's vertical axis, in the unit that is shown."""

    title: str
    top: float
    divisor: float


def text(value: object) -> str:
    """Any value as text that is safe inside SVG."""
    return escape(printable(value))


def standalone(elements: str, size: tuple[int, int]) -> str:
    """A whole SVG image. It has a light background of its own, because an image cannot follow the page's theme."""
    width, height = size
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="system-ui,sans-serif" font-size="11" fill="#333" color="#333">'
        f'<rect width="100%" height="100%" rx="4" fill="#f8f9fa"/>{elements}</svg>'
    )


def axis(metric: str, recordings: Sequence[Recording], traces: Sequence[Trace]) -> Axis:
    """A metric's axis. Percentages run to 100, and the rest to a round number above the data and the devices' limit."""
    tops = [float(np.nanmax(one.values if one.high is None else one.high)) for one in traces if one.known]
    if metric == "speed":
        return _speed_axis(recordings, max(tops, default=0))
    described = METRICS["gpu_util" if metric == "busy" else metric]
    unit, divisor = {"B": ("GiB", GIB), "B/s": ("GB/s", 1e9)}.get(described.unit, (described.unit, 1))
    title = f"{described.label}, {unit}"
    if described.scope == "board" and any((r.working_devices["kind"] == "slice").any() for r in recordings):
        title += " (for a slice: the shared board)"
    if unit == "%":
        return Axis(title, 100, 1)
    if isinstance(described.top, int | float):
        tops.append(described.top)
    elif described.top:
        tops += [limit for r in recordings for limit in r.working_devices[described.top].dropna()]
    return Axis(title, _round_up(max(tops, default=0) / divisor), divisor)


def _speed_axis(recordings: Sequence[Recording], top: float) -> Axis:
    units = listed(f"{speed.unit}/s" for run in recordings for speed in Timeline(run).speeds[:1])
    scale, divisor = ("million ", 1e6) if top >= 1e7 else ("thousand ", 1e3) if top >= 1e4 else ("", 1)
    return Axis(f"Speed, {scale}{units}", _round_up(top / divisor), divisor)


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    step = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / step) * step


def round_step(least: float) -> float:
    """1, 2 or 5 times a power of ten, for the ticks of an axis."""
    decade = 10.0 ** math.floor(math.log10(least))
    return next(step * decade for step in (1, 2, 5, 10) if step * decade >= least)


def chart(
    vertical: Axis,
    lines: Sequence[tuple[Trace, str]],
    end: float,
    unit: str,
    size: tuple[int, int],
) -> str:
    """SVG elements for coloured traces from 0 to `end`. Text and grid take the colour of what encloses them."""
    left, top, width, height = 34, 22, size[0] - 44, size[1] - 40
    parts = [f'<text x="{left}" y="13" font-weight="600">{text(vertical.title)}</text>']
    for level in (0, 0.5, 1):
        y = top + height * (1 - level)
        parts.append(
            f'<path d="M{left} {y:g}h{width}" stroke="currentColor" opacity=".2"/>'
            f'<text x="{left - 5}" y="{y + 4:g}" text-anchor="end">{vertical.top * level:g}</text>'
        )
    for level, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        label = quantity(end * level, unit) if level else "0"
        parts.append(
            f'<text x="{left + width * level:g}" y="{size[1] - 4}" text-anchor="{anchor}">{label}</text>'
        )

    def ys(values: Floats) -> Floats:
        return np.asarray(top + height * (1 - (values / vertical.divisor / vertical.top).clip(0, 1)))

    for one, colour in lines:
        if one.known:
            xs = left + width * one.elapsed / end
            if one.low is not None and one.high is not None:
                parts.append(_range(xs, ys(one.low), ys(one.high), colour, 0.45 / math.sqrt(len(lines))))
            path = _path(xs, ys(one.values))
            parts.append(
                f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.6" '
                'stroke-linecap="round" stroke-linejoin="round"/>'
            )
    if not any(one.known for one, _ in lines):
        parts.append(
            f'<text x="{left + width / 2:g}" y="{top + height / 2 - 6:g}" text-anchor="middle">not measured</text>'
        )
    return "".join(parts)


def _range(xs: Floats, lows: Floats, highs: Floats, colour: str, opacity: float) -> str:
    """A pale bar for each step whose range the line would hide, so that the briefest peak shows."""
    wide = lows - highs >= 2
    bars = "".join(
        f"M{x:.1f} {low:.0f}V{high:.0f}" for x, low, high in np.column_stack([xs, lows, highs])[wide]
    )
    width = max(1.5, float(xs[1] - xs[0]) if len(xs) > 1 else 0)
    style = f'stroke="{colour}" stroke-width="{width:.2f}" opacity="{opacity:.2f}"'
    return f'<path class="range" d="{bars}" {style}/>' if bars else ""


def _path(xs: Floats, ys: Floats) -> str:
    """A line that breaks at each gap. Each stroke opens with a dot, so that a lone sample shows."""
    steps, drawing = [], False
    for x, y in zip(xs.round(1).tolist(), ys.round(1).tolist(), strict=True):
        if not math.isnan(y):
            steps.append(f"L{x:g} {y:g}" if drawing else f"M{x:g} {y:g}h0")
        drawing = not math.isnan(y)
    return "".join(steps)


def picture(recording: Recording) -> str:
    """A small standalone picture of the working devices' activity and memory."""
    activity = "sm_active" if trace(recording, "sm_active", 2).known else "busy"
    title = heading(recording)
    title = ("Simulated · " if recording.simulated else "") + (title if len(title) < 72 else f"{title[:70]}…")
    charts = []
    for position, metric in enumerate((activity, "mem_used")):
        line = trace(recording, metric, _PICTURE_POINTS)
        vertical = axis(metric, [recording], [line])
        if len(recording.working_devices) > 1:
            vertical = vertical._replace(title=f"{vertical.title} (mean and range)")
        drawn = chart(vertical, [(line, COLOURS[2 * position])], recording.duration, "s", (278, 106))
        charts.append(f'<g transform="translate({278 * position} 20)">{drawn}</g>')
    return standalone(f'<text x="8" y="15" font-size="12">{text(title)}</text>{"".join(charts)}', (560, 130))
