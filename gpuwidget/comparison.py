"""`compare` and its result: the analysis of several runs, joined to the reports that show it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuwidget.analysis.compare import ComparedRuns, compare_runs
from gpuwidget.errors import Error
from gpuwidget.recording.files import write_report
from gpuwidget.recording.model import SpanChoice
from gpuwidget.report.comparison import comparison_page, comparison_text


class Comparison(ComparedRuns):
    """Runs side by side, as `compare` returns them.

    Printing it gives the verdict, a picture of time against cost, and a row for each label. As the last
    value of a notebook's cell, it also shows charts of the runs over time.

    Attributes:
        verdict: What to choose and why, in at most three lines. The last is the #SBATCH line, if one is known.
        choice: The label that the verdict advises, or None if it cannot tell.
        fastest: The label that takes the least time for equal work, or None if no run can be ranked.
        cheapest: The label that costs least for equal work, or None if any run's cost is unknown.
        missed: The labels that miss a requirement by more than the noise. A gate passes if it is empty.
        warnings: Sentences on what could change the choice.
        notes: Sentences with lesser caveats.
        basis: What the runs are ranked by, "duration" or "speed".
        unit: The unit of the columns `work` and `speed`, or None if the runs counted no work.
        table: A DataFrame with a row for each label. `slowdown` and `cost` are relative to the baseline.
        timings: A DataFrame with `count`, `mean`, `p50`, `p95` and `p99` in seconds, by repeated span and label.

    Example:
        comparison = gw.compare("sweep/", by="batch")
        print(comparison.verdict)
        comparison.table.loc[comparison.fastest, "cost"]
        comparison.grid("peak_memory")  # a row for each batch size, a column for each hardware
        comparison.forecast()  # the MIG profiles that were not measured, too
        comparison.largest_batches()  # an estimate for each slice
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the comparison as one HTML file, which opens offline.

        Args:
            path: Where to write. A file that is already there is moved aside, not overwritten.

        Raises:
            Error: The name ends in .csv, .json or .parquet, or the file cannot be written.

        Example:
            gw.compare("full.parquet", "slice.parquet").save("report.html")
        """
        if Path(path).suffix.lower() in (".csv", ".json", ".parquet"):
            raise Error(
                f"save writes an HTML report, so name it .html; for {path}, write `table` with pandas."
            )
        write_report([comparison_page(self)], path)

    def details(self) -> str:
        """Return the text that `print` shows, followed by activity, energy, findings, what ran and the notes.

        Example:
            print(gw.compare("full.parquet", "slice.parquet").details())
        """
        return comparison_text(self, details=True)

    def __repr__(self) -> str:
        return comparison_text(self, more="print its details()")

    def _ipython_display_(self) -> None:
        from gpuwidget.jupyter.comparison import show

        show(self)

    def _mime_(self) -> tuple[str, str]:
        """What marimo shows for it."""
        from gpuwidget.jupyter.comparison import as_html

        return "text/html", as_html(self)


def compare(
    *runs: Any,
    span: SpanChoice | Sequence[SpanChoice] = None,
    rates: Mapping[str, float] | None = None,
    by: str | None = None,
    work: str | None = None,
    require: str | Sequence[str] | None = None,
) -> Comparison:
    """Say which run is faster, which is cheaper, and which to choose.

    Runs with the same label are repeats. Times and costs are relative to a baseline, which is the first
    run, or in a folder the run on a whole GPU.

    Args:
        *runs: Recordings, recorders, files, folders, globs, rows of `runs()`, or a dict of them by label.
        span: Compare only this span (a name) or cell (a number). A list gives one for each run.
        rates: The price of an hour, by label or by profile ("whole", "3g.40gb"), in place of the site's prices.
        by: A tag. Repeats are split by its values, and a grid shows those values against the hardware.
        work: Rank by speed in this unit, or by how many spans of this name end in a second. Without it, runs
            that counted their work are ranked by their steady speed, and others by their duration.
        require: Limits such as "slowdown<=1.1" or "request.p99<=0.2", each on a column of the table or on a
            span's p50, p95 or p99 in seconds. The choice is then the cheapest run that meets them all, and
            the table gains `meets`.

    Returns:
        A `Comparison`, which shows itself in a notebook and can be printed or saved.

    Raises:
        Error: The runs cannot be read, an option does not fit them, or a requirement cannot be evaluated.

    Example:
        comparison = gw.compare("full.parquet", "slice.parquet", span="train", rates={"full": 20, "slice": 12})
        print(comparison.verdict)
    """
    return Comparison(**vars(compare_runs(*runs, span=span, rates=rates, by=by, work=work, require=require)))
