"""Sets runs side by side, by time and by what they cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from gpuwidget.analysis.compare import cautions
from gpuwidget.analysis.compare.basis import choose_basis
from gpuwidget.analysis.compare.batch import largest_batches
from gpuwidget.analysis.compare.groups import group, split_versions, tag_value, unlike_repeats
from gpuwidget.analysis.compare.inputs import gather
from gpuwidget.analysis.compare.lead import lead
from gpuwidget.analysis.compare.paced_work import pacing
from gpuwidget.analysis.compare.prices import Prices, kubernetes_request, prices
from gpuwidget.analysis.compare.requirements import RELATIVE, Check, check_requirements, parse_requirements
from gpuwidget.analysis.compare.table import (
    choices,
    comparison_table,
    counted,
    hourly_costs,
    latencies,
    without_times,
)
from gpuwidget.analysis.compare.verdict import Lead
from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.forecast import forecast_from_runs
from gpuwidget.analysis.naming import quoted
from gpuwidget.analysis.plain_frame import PlainFrame
from gpuwidget.analysis.runs.search import natural
from gpuwidget.errors import Error
from gpuwidget.recording.model import Recording, SpanChoice

_CUT_SHORT = ("failed", "interrupted")


@dataclass(frozen=True, eq=False, repr=False)
class ComparedRuns:
    """Runs side by side."""

    runs: dict[str, list[Recording]]
    """The repeats of each label, cut to the span. Those that are ranked come first."""
    figures: Mapping[Recording, Figures]
    """The figures of each recording in `runs`."""
    table: pd.DataFrame
    """A row for each label, with these columns:

    - `hardware`, `runs`, `left_out`: What it ran on, and how many repeats count and do not.
    - `state`, `reason`, `too_small`: How it ended, why it is not ranked, and whether it ran out of memory.
    - `duration`, `duration_min`, `duration_max`: Seconds, without `suspended` time and the pauses between cells.
    - `startup`, `startup_min`, `startup_max`, `wind_down`: The seconds of `duration` before and after the work.
    - `work`, `unit`, `speed`: The amount counted, and the amount per second.
    - `slowdown`, `slowdown_min`, `slowdown_max`: The time for equal work, relative to the baseline.
    - `scatter`, `spread`, `unsteadiness`: As fractions: the repeats' standard deviation, their range, and a single
      run's standard error.
    - `gpu_share`, `gpu_seconds`: The share of a GPU of all the run's devices, and that times the duration.
    - `rate`, `price`: The price of an hour, and of the run.
    - `cost`: `slowdown` × rate or share, relative to the baseline.
    - `throughput`: The relative speed of a board filled with such slices.
    - `offered`, `unbeaten`: The site offers it; no other offer is as fast and as cheap, and better in one.
    - `busy`, `sm_active`, `tensor_active`, `dram_active`: Mean percentages of the run's own devices.
    - `active_sms`, `sm_count`: SM activity × SM count, and that count.
    - `peak_memory`, `memory_needed`, `total_memory`: Bytes held and needed on the fullest device, and the sum of
      the devices' peaks.
    - `energy`, `energy_each`: Joules in all and for one unit of work. They are unknown on a slice, whose board is
      shared.
    - `meets`: With `require`: the run ended well and misses nothing by more than the noise.
    - `slices`, `idle_devices`, `idle_share`: How many devices were slices, how many did nothing, and the idle ones'
      share of a GPU.
    """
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
    """The tag whose values are the rows of `grid`."""
    excerpt: str | None
    """The spans that the runs were cut to, in words; None for whole runs."""
    prices: Prices
    """Where the prices are from, and the #SBATCH line of each label."""
    checks: tuple[Check, ...]
    """How each label that ended well did against each requirement."""
    paced: bool
    """Whether the pace of the work was set from outside, so that only latency tells the runs apart."""
    idle_left_out: bool
    """Whether the durations that rank the runs leave out the time that some idled longer than the others."""

    @property
    def missed(self) -> list[str]:
        """The labels that miss a requirement by more than the noise, or that were cut short.

        The baseline is not listed for a limit on a ratio to itself, so that "slowdown<=0.9" can be passed.

        Example:
            assert not gw.compare("main.parquet", "commit.parquet", require="slowdown<=1.1").missed
        """
        if "meets" not in self.table:
            return []
        baseline = self.table["slowdown"].first_valid_index()
        missing = {
            check.label
            for check in self.checks
            if check.result == "missed"
            and not (check.label == baseline and check.requirement.name in RELATIVE)
        }
        return [
            str(label)
            for label, state in self.table["state"].items()
            if label in missing or state in _CUT_SHORT
        ]

    @property
    def verdict(self) -> str:
        """The choice and its warnings, in at most three lines. The last is the #SBATCH line, if one is known.

        Example:
            print(gw.compare("full.parquet", "slice.parquet").verdict)
        """
        basis = (
            [f"Ranked by speed, in {self.unit} per second."] if self.basis == "speed" and self.fastest else []
        )
        middle = " ".join([*basis, *self.warnings, self.lead.aside]).strip()
        return "\n".join(self.lead._replace(aside=middle).lines)

    @property
    def choice(self) -> str | None:
        """The label that the verdict advises; None if it cannot tell.

        Example:
            if comparison.choice:
                print(comparison.table.loc[comparison.choice, "hardware"])
        """
        return self.lead.choice

    @property
    def fastest(self) -> str | None:
        """The label with the least mean time for equal work; None if no run can be ranked.

        Example:
            comparison.table.loc[comparison.fastest, "speed"]
        """
        times = self.table["slowdown"].dropna()
        return str(times.idxmin()) if len(times) else None

    @property
    def cheapest(self) -> str | None:
        """The label with the least mean cost for equal work; None if any run's cost is unknown.

        Example:
            comparison.table.loc[comparison.cheapest, "slowdown"]
        """
        costs = choices(self.table)["cost"]
        return str(costs.idxmin()) if len(costs) and costs.notna().all() else None

    def grid(self, column: str | None = None) -> pd.DataFrame:
        """A column of `table`, with a row for each value of the tag `by` and a column for each hardware.

        The default is what the runs are ranked by. Where several labels share a cell, it has the fastest;
        `column="label"` says which.

        Example:
            gw.compare("sweep/", by="batch").grid("peak_memory")
        """
        if self.by is None:
            raise Error('A grid needs a tag for its rows: compare the runs with by=, as in by="batch".')
        table = pd.DataFrame(self.table).reset_index()
        if (column := column or self.basis) not in table:
            raise Error(f"The table has no column {column!r}; it has {', '.join(table.columns)}.")
        rows = [tag_value(runs[0], self.by) for runs in self.runs.values()]
        values = table[column].mask(table["reason"].notna()) if column == self.basis else table[column]
        cells = table.assign(row=rows, value=values).sort_values("slowdown", kind="stable")
        grid = cells.drop_duplicates(["row", "hardware"]).pivot(
            index="row", columns="hardware", values="value"
        )
        ordered = grid.reindex(index=sorted(set(rows), key=natural), columns=table["hardware"].unique())
        return PlainFrame(ordered.rename_axis(index=self.by))

    def largest_batches(self) -> pd.DataFrame:
        """Estimate the largest batch that the whole GPU and each slice should hold.

        The batch size of a run is its tag `batch`, `batch_size` or `bs`, or else its samples per step.

        Returns:
            A row for each profile, with its `memory` in bytes and the `largest_batch`. That is 0 if none fits.

        Raises:
            Error: The runs do not have two batch sizes, or their memory does not follow the batch size.

        Example:
            gw.compare("sweep/", by="batch").largest_batches().loc["1g.10gb", "largest_batch"]
        """
        return largest_batches(self.figures.values(), self.prices.site)

    def forecast(self) -> pd.DataFrame:
        """Every MIG profile's time and cost, predicted from the whole GPU and the slices that were measured.

        The columns are those of `Recording.forecast`, and `measured`. `attrs["recommendation"]` has the advice.

        Raises:
            Error: The runs are not of one program on two sizes or more of one GPU model.

        Example:
            print(gw.compare("full.parquet", "slice.parquet").forecast().attrs["recommendation"])
        """
        if self.fastest is None:
            raise Error(
                "A forecast needs runs on two sizes of one GPU whose times compare, and these have none."
            )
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
    require: str | Sequence[str] | None = None,
    whole_first: bool = False,
) -> ComparedRuns:
    """Do the analysis behind `gpuwidget.compare`. With `whole_first`, the runs are ordered as those of a folder are."""
    requirements = parse_requirements(require)
    inputs = gather(runs, span)
    ordered = inputs.ordered and not whole_first
    groups = group(inputs.recordings, by, ordered=ordered)
    if not inputs.labelled and (versions := split_versions(groups, ordered=ordered)):
        inputs.notes.append(
            f"All the runs have the label {quoted(groups)}, so they are compared as versions and not as repeats."
        )
        groups, ordered = versions, True
    figures = {run: Figures(run) for repeats in groups.values() for run in repeats}
    basis = choose_basis(figures, work, inputs.mismatch)
    for repeats in groups.values():
        repeats.sort(key=lambda run: bool(basis.exclusion(run)))
    priced = prices(groups, rates)
    table = comparison_table(groups, basis, priced, ordered=ordered)
    groups = {label: groups[label] for label in table.index}
    ranked = table[table["reason"].isna()]
    ranked_runs = {label: counted(groups[label], basis) for label in ranked.index}
    timings = latencies(groups, basis)
    pace = pacing(ranked_runs, ranked, timings, basis)
    wait = cautions.wait_to_mend(ranked_runs, ranked, basis)
    # A service that waits for its next request has nothing to mend.
    wait = None if wait and pace.paced and wait.cause != "data" else wait

    unranked = basis.undecided if len(ranked) > 1 else None
    if pace.paced:
        table = without_times(table, hourly_costs(table))
        unranked = "The pace of this work was set from outside, so it says nothing about speed."
    elif unranked:
        table = without_times(table)
    ended_well = {
        label: counted(groups[label], basis) for label in table.index[~table["state"].isin(_CUT_SHORT)]
    }
    checks = check_requirements(requirements, ended_well, table, unranked)
    if requirements:
        missing = {check.label for check in checks if check.result == "missed"}
        table["meets"] = [label in ended_well and label not in missing for label in table.index]

    unlike = list(unlike_repeats(groups))
    mixed = any(matters for matters, _ in unlike)
    found = lead(table, basis, timings, pace, checks, wait, mixed=mixed).saying(inputs.cells_compared)
    if found.choice and (request := kubernetes_request(groups[found.choice][0])):
        found = found.saying(found.aside and f"For {quoted([found.choice])}:").saying(request)
    elif found.choice and (line := priced.lines[found.choice]):
        # The aside names other runs, so it must say whose line follows.
        found = found.saying(found.aside and f"For {quoted([found.choice])}:")._replace(sbatch=line)
    unread = inputs.unreadable
    warnings = (
        *cautions.exclusions(groups, table, basis),
        *(() if pace.paced else basis.warnings),
        *(text for matters, text in unlike if matters),
        *(
            [f"{wait.sentence} Mend that, and compare again."]
            if wait and wait.sentence not in found.headline
            else []
        ),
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
        timings=timings,
        lead=found,
        warnings=warnings,
        notes=notes,
        basis="speed" if basis.by_speed else "duration",
        unit=basis.unit,
        by=by,
        excerpt=inputs.excerpt,
        prices=priced,
        checks=tuple(checks),
        paced=pace.paced,
        idle_left_out=bool(basis.idle),
    )
