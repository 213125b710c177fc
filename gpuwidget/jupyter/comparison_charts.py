"""Runs overlaid in bqplot figures that share a time axis, a crosshair and a zoom."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import anywidget
import bqplot as bq
import ipywidgets as widgets
import numpy as np
import pandas as pd
import traitlets

from gpuwidget.analysis.figures.traces import Trace, trace
from gpuwidget.recording.clock import Floats
from gpuwidget.report import svg
from gpuwidget.report.charts import POINTS, Chart, ChartLine
from gpuwidget.report.document import shortened
from gpuwidget.text import printable
from gpuwidget.units import quantity

_INK = "var(--jp-ui-font-color1, currentColor)"
_GREY = "#808080"  # bqplot's own label colour in the dark theme is orange, like a run
_GRID = "rgba(128, 128, 128, 0.25)"
_MARGIN = {"top": 28, "bottom": 38, "left": 40, "right": 18}
_ONE_CELL = "1 / 1"
_READINGS = 121
_NARROWEST = 0.001
"""The closest zoom, as a share of the whole axis."""


class Crosshair(anywidget.AnyWidget):
    """Lies over one figure, and moves with the others of its group. A drag calls `zoom` with shares of the width."""

    _esm = Path(__file__).with_name("crosshair.js").read_text("utf-8")
    group = traitlets.Unicode().tag(sync=True)
    margin = traitlets.Dict(_MARGIN).tag(sync=True)
    readings: Any = traitlets.List().tag(sync=True)
    """A colour, a name and the texts from left to right, for each line of the readout."""

    def __init__(self, group: str, zoom: Callable[[float, float], None]) -> None:
        super().__init__(group=group, layout={"grid_area": _ONE_CELL})
        self.on_msg(lambda _widget, drag, _buffers: zoom(drag["low"], drag["high"]))


class LinkedCharts(widgets.VBox):  # type: ignore[misc]
    """`end` is the longest run's duration, and `legend` is HTML."""

    def __init__(self, charts: Sequence[Chart], end: float, legend: str) -> None:
        self._charts, self._end, self._window = charts, end, (0.0, 1.0)
        self._x = bq.LinearScale(allow_padding=False)
        self._x_axis = bq.Axis(
            scale=self._x, grid_lines="none", tick_format="~r", label_offset="30px", label_color=_GREY
        )
        self.against = widgets.ToggleButtons(
            options=["Elapsed time", "Progress"], style={"button_width": "auto"}
        )
        self.reset = widgets.Button(description="Show all", layout={"width": "auto"})
        self.figures = [self._figure(chart) for chart in charts]
        group = uuid.uuid4().hex
        self.crosshairs = [Crosshair(group, self.zoom) for _ in charts]
        self._show(0, 1)
        self.against.observe(lambda _: self._show(0, 1), "value")
        self.reset.on_click(lambda _: self._show(0, 1))
        controls = [self.against, self.reset, widgets.Label("Drag to zoom.", layout={"margin": "2px 8px"})]
        cells = [
            widgets.GridBox(pair, layout={"grid_template_columns": "minmax(0, 1fr)", "overflow": "visible"})
            for pair in zip(self.figures, self.crosshairs, strict=True)
        ]
        grid = widgets.GridBox(
            cells, layout={"grid_template_columns": "repeat(auto-fill, minmax(300px, 1fr))"}
        )
        super().__init__(
            [widgets.HBox(controls, layout={"flex_flow": "row wrap"}), widgets.HTML(legend), grid]
        )

    def __repr__(self) -> str:
        return "Charts of the comparison; run the cell to see them."

    def zoom(self, low: float, high: float) -> None:
        """Show the part between two shares of what is shown now."""
        start, width = self._window[0], self._window[1] - self._window[0]
        start = min(start + low * width, 1 - _NARROWEST)
        self._show(start, start + max((high - low) * width, _NARROWEST))

    def _figure(self, chart: Chart) -> Any:
        top = chart.axis.top
        y = bq.LinearScale(min=0, max=top)
        y_axis = bq.Axis(
            scale=y,
            side="left",
            tick_values=[0, top / 2, top],
            tick_format="~r",
            grid_color=_GRID,
            tick_style={"translate": "-4px"},
        )
        return bq.Figure(
            marks=[
                bq.Lines(scales={"x": self._x, "y": y}, colors=[line.colour], stroke_width=1.6)
                for line in chart.lines
            ],
            axes=[self._x_axis, y_axis],
            title=chart.axis.title,
            title_style={"font-size": "12px", "fill": _INK, "translate": "0 -8px"},
            fig_margin=_MARGIN,
            padding_y=0,
            layout=widgets.Layout(width="auto", min_width="0", height="180px", grid_area=_ONE_CELL),
        )

    def _show(self, low: float, high: float) -> None:
        """The lines are traced anew, so that a close view has the detail of the samples."""
        self._window, self.reset.disabled = (low, high), high - low == 1
        progress, shown = self.against.value == "Progress", (high - low) * self._end
        unit, size = (
            ("%", 1)
            if progress
            else ("h", 3600)
            if shown > 7200
            else ("min", 60)
            if shown > 600
            else ("s", 1)
        )
        places = np.linspace(low, high, _READINGS) * (100 if progress else self._end)
        left, right = places[0] / size, places[-1] / size
        step = svg.round_step((right - left) / 5)
        with self._x.hold_sync():
            self._x.min, self._x.max = left, right
        self._x_axis.tick_values = step * np.arange(np.ceil(left / step), right // step + 1)
        self._x_axis.label = f"{'progress' if progress else 'elapsed'}, {unit}"
        decimals = max(0, 1 - int(np.floor(np.log10(step))))
        where = ["inherit", unit, [f"{place / size:.{decimals}f}" for place in places]]
        for chart, figure, crosshair in zip(self._charts, self.figures, self.crosshairs, strict=True):
            repeats = defaultdict(list)
            for line, mark in zip(chart.lines, figure.marks, strict=True):
                x, y = _part(_finer(line, chart.metric, high - low).over(progress=progress), places)
                with mark.hold_sync():
                    mark.x, mark.y = x / size, y / chart.axis.divisor
                repeats[line.colour, line.run.label].append(_at(places, x, y / chart.axis.divisor))
            crosshair.readings = [where] + [
                [
                    colour,
                    shortened(printable(label), 30),
                    [quantity(y, "count") for y in pd.DataFrame(ys).mean()],
                ]
                for (colour, label), ys in repeats.items()
            ]


def _finer(line: ChartLine, metric: str, width: float) -> ChartLine:
    return line if width == 1 else line._replace(trace=trace(line.run, metric, round(POINTS / width)))


def _part(line: Trace, places: Floats) -> tuple[Floats, Floats]:
    """The points among `places`, and one to either side. bqplot logs errors for a line that ends in NaN."""
    first, last = line.elapsed.searchsorted(places[[0, -1]])
    first = max(0, first - 1)
    last = first + 1 + np.flatnonzero(np.isfinite(line.values[first : last + 1])).max(initial=-1)
    return line.elapsed[first:last], line.values[first:last]


def _at(places: Floats, x: Floats, y: Floats) -> Floats:
    """The nearest point's value; NaN in a gap, and after the run's end."""
    if len(x) < 2:
        return np.full(len(places), np.nan)
    nearest = np.round((places - x[0]) / (x[1] - x[0])).astype(int)
    return np.where((nearest >= 0) & (nearest < len(x)), y[nearest.clip(0, len(x) - 1)], np.nan)
