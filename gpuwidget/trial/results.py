"""What a trial's folder adds up to: the comparison, the full run, the profiles not tried, and the batch lines."""

import math
import shlex
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.compare import ComparedRuns, compare_runs
from gpuwidget.analysis.description import model_name, working_facts
from gpuwidget.analysis.naming import quoted
from gpuwidget.analysis.outcome import outcome
from gpuwidget.analysis.runs.search import recordings_in
from gpuwidget.errors import Error
from gpuwidget.loading import load
from gpuwidget.offers import Offer, Site
from gpuwidget.profiles import PROFILE
from gpuwidget.recording.model import Recording
from gpuwidget.report.comparison import comparison_page, comparison_text
from gpuwidget.report.document import Code, CodeLine, Document, Paragraph, Section, Table, paragraphs
from gpuwidget.report.summary import summary_page, summary_text
from gpuwidget.report.text import as_text
from gpuwidget.trial.projection import MARGIN, SPARE_SECONDS, Projection, project, time_to_ask
from gpuwidget.units import DASH, quantity

_WORTH_A_TRIAL = 0.9
"""A forecast saving under a tenth is well inside the forecast's error."""
_COUNT_IT = (
    "To be measured, a command must count its work or end by itself. Wrap its loop, as in ",
    Code('for batch in gw.track(loader, unit="samples", size=64)'),
    ", or use tqdm. If it only starts slowly, raise --limit.",
)


class Results(NamedTuple):
    """For the terminal, and as a page."""

    text: str
    html: str


def results(folder: Path, site: Site, total: float | None = None) -> Results:
    """`total` is the work of a full run, where the loop's length is not."""
    paths = recordings_in(folder, depth=0) if folder.is_dir() else []
    if not paths:
        raise Error(f"There is no recording in {folder}.")
    if len(paths) == 1:
        return _of_one(load(paths[0]), site, total)
    comparison = compare_runs(folder)
    ranked = {
        label: [run for run in runs if _rankable(run)]
        for label, runs in comparison.runs.items()
        if pd.notna(comparison.table["slowdown"][label])
    }
    full = _full_runs(ranked, total)
    every = [run for runs in comparison.runs.values() for run in runs]
    sections = [*_advice(every), *_full_run_section(ranked, full, site, total), *_untried(comparison, ranked)]
    choice = comparison.choice or (next(iter(ranked)) if len(ranked) == 1 else None)
    closing = _batch_lines(choice, ranked, full, site)
    more = f"run: gpuwidget compare {shlex.quote(str(folder))} --details"
    return Results(
        _with_lines(comparison_text(comparison, more=more, extra=sections), closing),
        comparison_page(comparison, extra=[*sections, *closing]),
    )


def _of_one(run: Recording, site: Site, total: float | None) -> Results:
    """Nothing to compare with, but its summary has a forecast of its own."""
    ranked = {run.label: [run]} if _rankable(run) else {}
    full = _full_runs(ranked, total)
    sections = [*_advice([run]), *_full_run_section(ranked, full, site, total)]
    closing = _batch_lines(next(iter(ranked), None), ranked, full, site)
    text = as_text(Document("There is only this one run, so nothing is compared.", sections))
    return Results(
        _with_lines(f"{summary_text(run)}\n\n{text}", closing),
        summary_page(run, extra=[*sections, *closing]),
    )


def _rankable(run: Recording) -> bool:
    return not outcome(run).trouble and not run.info.get("unranked")


def _with_lines(text: str, closing: Sequence[Section]) -> str:
    """In the terminal the lines for a batch script come last, where they are easy to copy."""
    return f"{text}\n\n{as_text(Document('', closing))}" if closing else text


def _advice(runs: Sequence[Recording]) -> list[Section]:
    return (
        [Section("Count the work", [Paragraph(_COUNT_IT)])]
        if any(run.info.get("unranked") for run in runs)
        else []
    )


def _offer(run: Recording, site: Site) -> Offer:
    devices = working_facts(run)
    if len(devices) != 1:
        return Offer()
    facts = devices[0]
    return site.offer(model_name(facts), facts["profile"] if facts["kind"] == "slice" else None) or Offer()


def _full_runs(ranked: Mapping[str, Sequence[Recording]], total: float | None) -> dict[str, list[Projection]]:
    """Of the labels whose repeats all have one."""
    found = {label: [project(run, total) for run in runs] for label, runs in ranked.items()}
    return {label: list(filter(None, each)) for label, each in found.items() if all(each)}


def _full_run_section(
    ranked: Mapping[str, Sequence[Recording]],
    full: Mapping[str, Sequence[Projection]],
    site: Site,
    total: float | None,
) -> list[Section]:
    rows = [["Run", "Time", "Price", "--time"]]
    for label, each in full.items():
        seconds, price = statistics.fmean(one.seconds for one in each), _offer(ranked[label][0], site).price
        cost = site.money(None if price is None else price * seconds / 3600)
        rows.append([label, quantity(seconds, "s"), cost, _time_limit(each)])
    if all(row[2] == DASH for row in rows[1:]):
        rows = [[*row[:2], row[3]] for row in rows]
    lines = []
    if amounts := _amounts(one for each in full.values() for one in each):
        doubt = ", the length of its loop. If that is only one epoch, give the whole amount with --total"
        lines.append(f"Projected for {amounts}{doubt if total is None else ''}.")
    if unknown := quoted(label for label in ranked if label not in full):
        lines.append(
            f"For {unknown} there is no projection: "
            + (
                "its loop has no length, or was gone through more than once. Give the whole amount with --total, "
                "which also works with --report."
                if total is None
                else "it counted no work, or more than --total."
            )
        )
    if full:
        lines.append(f"--time adds {100 * (MARGIN - 1):.0f} % and {SPARE_SECONDS // 60} min.")
    return [Section("The full run", [Table(rows, lines)] if full else paragraphs(lines))] if lines else []


def _amounts(projections: Iterable[Projection]) -> str:
    return " or ".join(dict.fromkeys(f"{one.total:,.0f} {one.unit}" for one in projections if one.total))


def _time_limit(repeats: Sequence[Projection]) -> str:
    return time_to_ask(max(one.seconds for one in repeats))


def _untried(comparison: ComparedRuns, ranked: Mapping[str, Sequence[Recording]]) -> list[Section]:
    if not ranked:
        return []
    try:
        table = comparison.forecast() if len(ranked) > 1 else next(iter(ranked.values()))[0].forecast()
    except Error as error:
        return [Section("Not tried", paragraphs([f"There is no forecast. {error}"]))]
    tried = {facts["profile"] for runs in comparison.runs.values() for facts in working_facts(runs[0])}
    others = table[table["offered"] & ~table.index.isin(tried)].iloc[::-1]
    if others.empty:
        return []
    # The forecast from a single run knows nothing of the slices that proved too small.
    too_small = [
        _gigabytes(facts["profile"])
        for label in comparison.table.index[comparison.table["too_small"]]
        for facts in working_facts(comparison.runs[label][0])
    ]
    ruled_out = [_gigabytes(name) <= max(too_small, default=0) for name in others.index]
    others = others.assign(memory=others["memory"].mask(np.array(ruled_out), "unlikely"))
    rows = [["Profile", "Time", "Range", "Cost", "Memory"]]
    for name, row in others.iterrows():
        spread = f"{row['low']:.2f}–{row['high']:.2f}×"
        rows.append([str(name), _ratio(row["slowdown"]), spread, _ratio(row["cost"]), row["memory"]])
    lines = [f"Relative to {quoted([table.attrs['baseline']])}, and forecast from the runs above."]
    cheapest_tried = table["cost"][table.index.isin(tried) & (table["memory"] == "fits")].min()
    hopeful = others[
        (others["memory"] != "unlikely") & (others["cost"] < _WORTH_A_TRIAL * np.fmin(cheapest_tried, 1))
    ]
    if len(hopeful):
        fitting = hopeful[hopeful["memory"] == "fits"]
        name = (fitting if len(fitting) else hopeful)["cost"].idxmin()
        lines.append(f"{name} may cost less than any that was tried. To measure it, give --on {name}.")
    return [Section("Not tried", [Table(rows, lines)])]


def _gigabytes(profile: str | None) -> int:
    parts = PROFILE.fullmatch(profile or "")
    return int(parts["gb"]) if parts else 0


def _ratio(value: float) -> str:
    return DASH if math.isnan(value) else f"{value:.2f}×"


def _batch_lines(
    choice: str | None,
    ranked: Mapping[str, Sequence[Recording]],
    full: Mapping[str, Sequence[Projection]],
    site: Site,
) -> list[Section]:
    if choice is None:
        return []
    line = _offer(ranked[choice][0], site).line
    lines = [
        *filter(None, [line]),
        *([f"#SBATCH --time={_time_limit(full[choice])}"] if choice in full else []),
    ]
    amount = _amounts(full.get(choice, ()))
    title = f"For a batch script that runs {f'{amount} ' if amount else ''}on {quoted([choice])}:"
    return [Section(title, [CodeLine(line) for line in lines])] if lines else []
