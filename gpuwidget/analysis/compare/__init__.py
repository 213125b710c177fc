"""Sets runs side by side, by time and by what they cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from gpuwidget.analysis.compare import cautions
from gpuwidget.analysis.compare.basis import choose_basis
from gpuwidget.analysis.compare.groups import group, tag_value, unlike_repeats
from gpuwidget.analysis.compare.inputs import gather
from gpuwidget.analysis.compare.prices import Prices, prices
from gpuwidget.analysis.compare.table import choices, comparison_table, counted, latencies
from gpuwidget.analysis.compare.verdict import Lead, lead
from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.forecast import forecast_from_runs
from gpuwidget.analysis.plain_frame import PlainFrame
from gpuwidget.analysis.runs.search import natural
from gpuwidget.errors import Error
from gpuwidget.recording.model import Recording, SpanChoice


@dataclass(frozen=True, eq=False, repr=False)
class ComparedRuns:
    """Runs side by side. docs/whole-or-slice.md lists the columns."""

    runs: dict[str, list[Recording]]
    """The repeats of each label, cut to the span. Those that are ranked come first."""
    figures: Mapping[Recording, Figures]
    """Those of each recording in `runs`."""
    table: pd.DataFrame
    """A row for each label."""
    timings: pd.DataFrame
    """`count`, `mean`, `p50`, `p95` and `p99` in seconds, by repeated span and label."""
    lead: Lead
    """The choice, in at most three lines."""
    warnings: tuple[str, ...]
    """What could change the choice."""
    notes: tuple[str, ...]
    """Lesser caveats."""
    basis: Literal["duration", "speed"]
    """What the runs are ranked by."""
    unit: str | None
    """The unit of `work` and `speed`, if the runs counted any."""
    by: str | None
    """The tag of `grid`."""
    excerpt: str | None
    """The spans that the runs were cut to, in words; None for whole runs."""
    prices: Prices
    """Where the prices are from, and the #SBATCH line of each label."""

    @property
    def verdict(self) -> str:
        """The choice and its warnings, in at most three lines. The last is the #SBATCH line, if one is known."""
        basis = [f"Ranked by speed, in {self.unit} per second."] if self.basis == "speed" else []
        middle = " ".join([*basis, *self.warnings, self.lead.aside]).strip()
        return "\n".join(self.lead._replace(aside=middle).lines)

    @property
    def choice(self) -> str | None:
        """The label that the verdict advises; None if it cannot tell."""
        return self.lead.choice

    @property
    def fastest(self) -> str | None:
        """The label with the least mean time for equal work; None if no run can be ranked."""
        times = self.table["slowdown"].dropna()
        return str(times.idxmin()) if len(times) else None

    @property
    def cheapest(self) -> str | None:
        """The label with the least mean cost for equal work; None if any run's cost is unknown."""
        costs = choices(self.table)["cost"]
        return str(costs.idxmin()) if len(costs) and costs.notna().all() else None

    def grid(self, column: str | None = None) -> pd.DataFrame:
        """A column of `table`, with a row for each value of the tag `by` and a column for each hardware.

        The default is what the runs are ranked by. Where several labels share a cell, it has the fastest;
        `column="label"` says which.
        """
        if self.by is None:
            raise Error('A grid needs a tag for its rows: compare the runs with by=, as in by="batch".')
        table = pd.DataFrame(self.table).reset_index()
        if (column := column or self.basis) not in table:
            raise Error(f"The table has no column {column!r}; it has {', '.join(table.columns)}.")
        rows = [tag_value(runs[0], self.by) for runs in self.runs.values()]
        values = table[column].mask(table["slowdown"].isna()) if column == self.basis else table[column]
        cells = table.assign(row=rows, value=values).sort_values("slowdown", kind="stable")
        grid = cells.drop_duplicates(["row", "hardware"]).pivot(
            index="row", columns="hardware", values="value"
        )
        ordered = grid.reindex(index=sorted(set(rows), key=natural), columns=table["hardware"].unique())
        return PlainFrame(ordered.rename_axis(index=self.by))

    def forecast(self) -> pd.DataFrame:
        """Every MIG profile's time and cost, predicted from the whole GPU and the slices that were measured.

        The columns are those of `Recording.forecast`, and `measured`. `attrs["recommendation"]` has the advice.
        """
        times = {str(label): time for label, time in self.table["slowdown"].items()}
        ranked = {
            label: [self.figures[run] for run in runs[: self.table["runs"][label]]]
            for label, runs in self.runs.items()
        }
        return forecast_from_runs(ranked, times)


def compare_runs(
    *runs: Any,
    span: SpanChoice | Sequence[SpanChoice] = None,
    rates: Mapping[str, float] | None = None,
    by: str | None = None,
    work: str | None = None,
    whole_first: bool = False,
) -> ComparedRuns:
    """`gpuwidget.compare`, without anything of the notebook. `whole_first` orders the runs as a folder's are."""
    inputs = gather(runs, span)
    ordered = inputs.ordered and not whole_first
    groups = group(inputs.recordings, by, ordered=ordered)
    figures = {run: Figures(run) for repeats in groups.values() for run in repeats}
    basis = choose_basis(figures, work)
    for repeats in groups.values():
        repeats.sort(key=lambda run: bool(basis.exclusion(run)))
    priced = prices(groups, rates)
    table = comparison_table(groups, basis, priced, ordered=ordered)
    groups = {label: groups[label] for label in table.index}
    ranked = table[table["slowdown"].notna()]
    ranked_runs = {label: counted(groups[label], basis) for label in ranked.index}
    unlike = list(unlike_repeats(groups))
    unread = inputs.unreadable
    warnings = (
        *cautions.exclusions(groups, table, basis),
        *basis.warnings,
        *(text for matters, text in unlike if matters),
        *cautions.waits_to_mend(ranked_runs, ranked, basis),
        *cautions.warnings(ranked_runs, ranked, priced, basis),
        *([f"{len(unread)} of the files could not be read, and the notes say why."] if unread else []),
        *cautions.simulation(groups),
    )
    notes = (
        *inputs.notes,
        *(text for matters, text in unlike if not matters),
        *cautions.notes(groups, table, priced),
        *unread,
    )
    return ComparedRuns(
        runs=groups,
        figures=figures,
        table=table,
        timings=latencies(groups, basis),
        lead=lead(table, basis, priced, mixed=any(matters for matters, _ in unlike)),
        warnings=warnings,
        notes=notes,
        basis="speed" if basis.by_speed else "duration",
        unit=basis.unit,
        by=by,
        excerpt=inputs.excerpt,
        prices=priced,
    )
