"""Chooses the charts over time for a set of runs. The notebook's live charts and the report's share them."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

from gpuwidget.analysis.compare import ComparedRuns
from gpuwidget.analysis.figures.traces import Trace, trace
from gpuwidget.recording.model import Recording
from gpuwidget.report import svg
from gpuwidget.report.document import COLOURS, Block, ChartGrid, Legend, LegendEntry, Picture

POINTS = 300
COMPARED_METRICS = ("speed", "sm_active", "busy", "tensor_active", "dram_active", "mem_used", "power")
SUMMARY_METRICS = (
    *COMPARED_METRICS,
    "sm_occupancy",
    "awake",
    "pcie_rx",
    "nvlink_tx",
    "temperature",
    "sm_clock",
)
_SIZE = (420, 150)

Runs = Mapping[str, Sequence[Recording]]


class ChartLine(NamedTuple):
    """One run in a chart."""

    trace: Trace
    run: Recording
    colour: str

    def over(self, *, progress: bool) -> Trace:
        """The trace against seconds, or against percent of the run."""
        elapsed, values = self.trace[:2]
        return Trace(100 * elapsed / self.run.duration, values) if progress else self.trace


class Chart(NamedTuple):
    """One metric of several runs."""

    metric: str
    axis: svg.Axis
    lines: list[ChartLine]


def charted(comparison: ComparedRuns) -> Runs:
    """The runs to draw. If colours run out, the baseline, the choice and the unbeaten runs come first."""
    table = comparison.table
    first = [table["slowdown"].first_valid_index(), comparison.choice, comparison.fastest]
    order = [*first, *table.index[table["unbeaten"]], *table.sort_values("cost", kind="stable").index]
    kept = [label for label in dict.fromkeys(order) if label is not None][: len(COLOURS)]
    return {label: runs for label, runs in comparison.runs.items() if label in kept}


def colours(runs: Runs) -> dict[str, str]:
    """A colour for each label."""
    return dict(zip(runs, cycle(COLOURS)))


def longest(runs: Runs) -> float:
    """The seconds of the longest run."""
    return max(run.duration for repeats in runs.values() for run in repeats)


def charts(runs: Runs, metrics: Sequence[str] = COMPARED_METRICS) -> list[Chart]:
    """A chart for each of the metrics that any run has."""
    coloured = [(run, colour) for label, colour in colours(runs).items() for run in runs[label]]
    found = []
    for metric in metrics:
        lines = [ChartLine(trace(run, metric, POINTS), run, colour) for run, colour in coloured]
        if lines := [line for line in lines if line.trace.known]:
            axis = svg.axis(metric, [run for run, _ in coloured], [line.trace for line in lines])
            found.append(Chart(metric, axis, lines))
    return found


def legend(runs: Runs, among: int = 0, remarks: Sequence[str] = ()) -> Legend:
    """The colour of each label. `among` is the number of labels that `runs` were picked from."""
    said = []
    if any(len(run.working_devices) > 1 for repeats in runs.values() for run in repeats):
        said.append("A line is the mean of a run's devices.")
    if among > len(runs):
        said.append(f"These are {len(runs)} of {among}; compare fewer to see others.")
    return Legend(
        [LegendEntry("━━", label, colour) for label, colour in colours(runs).items()], [*said, *remarks]
    )


def over_time(
    runs: Runs, metrics: Sequence[str], *, with_progress: bool = False, among: int = 0
) -> list[Block]:
    """The legend and the charts of an HTML report, or no blocks if nothing was measured."""
    found, end = charts(runs, metrics), longest(runs)
    if not found:
        return []

    def drawn(chart: Chart, *, progress: bool) -> Picture:
        lines = [(line.over(progress=progress), line.colour) for line in chart.lines]
        right, unit = (100, "%") if progress else (end, "s")
        return Picture(chart.axis.title, svg.chart(chart.axis, lines, right, unit, _SIZE), _SIZE)

    return [
        legend(runs, among, ["Pale bars run from the lowest sample to the highest."]),
        ChartGrid(
            elapsed=[drawn(chart, progress=False) for chart in found],
            progress=[drawn(chart, progress=True) for chart in found if with_progress],
        ),
    ]
