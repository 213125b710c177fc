"""Shows a comparison in a notebook: its report as plain HTML, and then its charts, live while the kernel has them."""

from gpuwidget.analysis.compare import ComparedRuns
from gpuwidget.report.charts import COMPARED_METRICS, charted, charts, legend, longest, over_time
from gpuwidget.report.comparison import comparison_document
from gpuwidget.report.document import ChartGrid, Section
from gpuwidget.report.html import as_notebook_output

CHARTS_MIME = "application/vnd.gpuwidget.charts+json"
"""The sidebar's extension renders this as the widget while its model exists, and as the HTML afterwards."""


def show(comparison: ComparedRuns) -> None:
    """Display a comparison in the current cell. IPython in a terminal gets only the text."""
    from IPython import get_ipython
    from IPython.display import display

    bundle = {"text/plain": repr(comparison)}
    if not hasattr(get_ipython(), "kernel"):
        display(bundle, raw=True)
        return
    display(bundle | {"text/html": _report(comparison)}, raw=True)
    runs = charted(comparison)
    if found := charts(runs):
        from gpuwidget.jupyter.comparison_charts import LinkedCharts

        key = as_notebook_output([Section("", [legend(runs, len(comparison.runs))])])
        widget = LinkedCharts(found, longest(runs), key)
        bundle = {"text/plain": repr(widget), "text/html": _chart_pictures(comparison)}
        reference = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
        display(bundle | {CHARTS_MIME: {}, "application/vnd.jupyter.widget-view+json": reference}, raw=True)


def as_html(comparison: ComparedRuns) -> str:
    """The report with pictures of the charts, for marimo, which cannot show bqplot's widgets."""
    style = "<style>.gw-report :is(th, td) { padding: 0.1em 0.5em }</style>"  # marimo gives cells none
    return f'{style}<div class="gw-report">{_report(comparison)}{_chart_pictures(comparison)}</div>'


def _report(comparison: ComparedRuns) -> str:
    return as_notebook_output(comparison_document(comparison).sections)


def _chart_pictures(comparison: ComparedRuns) -> str:
    blocks = over_time(charted(comparison), COMPARED_METRICS, among=len(comparison.runs))
    unpacked = [
        one for block in blocks for one in (block.elapsed if isinstance(block, ChartGrid) else [block])
    ]
    return as_notebook_output([Section("", unpacked)])
