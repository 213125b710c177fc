"""Shows a comparison in a notebook: first plain HTML, which a saved notebook keeps, and then live charts."""

from gpuwidget.analysis.compare import ComparedRuns
from gpuwidget.report.charts import charted, charts, legend, longest
from gpuwidget.report.comparison import comparison_document
from gpuwidget.report.document import Section
from gpuwidget.report.html import as_notebook_output


def show(comparison: ComparedRuns) -> None:
    """Display a comparison in the current cell. IPython in a terminal gets only the text."""
    from IPython import get_ipython
    from IPython.display import display

    bundle = {"text/plain": repr(comparison)}
    if not hasattr(get_ipython(), "kernel"):
        display(bundle, raw=True)
        return
    display(bundle | {"text/html": as_notebook_output(comparison_document(comparison).sections)}, raw=True)
    runs = charted(comparison)
    if found := charts(runs):
        from gpuwidget.jupyter.comparison_charts import LinkedCharts

        key = as_notebook_output([Section("", [legend(runs, len(comparison.runs))])])
        display(LinkedCharts(found, longest(runs), key))
