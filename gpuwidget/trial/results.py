"""What a trial's folder adds up to: the comparison, the full run, the profiles not tried, and the batch lines."""

import shlex
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuwidget.analysis.compare import ComparedRuns, compare_runs
from gpuwidget.analysis.description import working_facts
from gpuwidget.analysis.forecast.advice import WORTHWHILE_COST
from gpuwidget.analysis.naming import listed, quoted, ratio
from gpuwidget.analysis.outcome import outcome
from gpuwidget.analysis.runs.search import recordings_in
from gpuwidget.errors import Error
from gpuwidget.loading import load
from gpuwidget.offers import Site, using_site
from gpuwidget.offers.model import MARGIN
from gpuwidget.profiles import PROFILE
from gpuwidget.recording.model import Recording
from gpuwidget.report.comparison import comparison_page, comparison_text
from gpuwidget.report.document import Code, Document, Paragraph, Section, Table, paragraphs
from gpuwidget.report.summary import summary_page, summary_text
from gpuwidget.report.text import as_text
from gpuwidget.trial.batch_lines import SPARE_SECONDS, FullRun, amount, batch_lines, full_run
from gpuwidget.trial.job_options import for_the_real_job
from gpuwidget.trial.projection import SAVING_RATE, Projection
from gpuwidget.units import DASH, quantity

_GIVE_TOTAL = "Give the whole amount with --total, which also works with --report."
_ADD_IT = (
    "Add that work to the time yourself. If it is a single evaluation in PyTorch, a trial whose --seconds reach "
    "past it adds it for you."
)
_COUNT_IT = (
    "To be measured, a command must count its work or end by itself. Wrap its loop, as in ",
    Code('for batch in gw.track(loader, unit="samples", size=64)'),
    ", or use tqdm. If it only starts slowly, raise --limit.",
)


class Results(NamedTuple):
    """A trial's report, for the terminal and as a page."""

    text: str
    html: str


def results(folder: Path, site: Site, total: float | None = None, options: Sequence[str] = ()) -> Results:
    """The report on a trial's folder.

    `total` is all the work of the real run, in place of the loop's length. `options` are the user's for sbatch,
    which add to those that the runs were submitted with.
    """
    paths = recordings_in(folder, depth=0) if folder.is_dir() else []
    if not paths:
        raise Error(f"There is no recording in {folder}.")
    runs = [load(paths[0])] if len(paths) == 1 else list(_readable(paths))
    stored = next((run.info["sbatch"] for run in runs if run.info.get("sbatch")), [])
    options = list({one.partition("=")[0]: one for one in for_the_real_job([*stored, *options])}.values())
    repeats: dict[str, list[Recording]] = {}
    for run in filter(_rankable, runs):
        repeats.setdefault(run.label, []).append(run)
    full = {label: full_run(each, site, options, total) for label, each in repeats.items()}
    with using_site(_prices_only(site.for_job(options=options), full.values())):
        if len(paths) == 1:
            return _of_one_run(runs[0], full, site, total, options)
        return _of_several_runs(folder, full, site, total, options)


def _readable(paths: Iterable[Path]) -> Iterator[Recording]:
    """The comparison warns of the files that cannot be read."""
    for path in paths:
        with suppress(Error):
            yield load(path)


def _prices_only(site: Site, full: Iterable[FullRun]) -> Site:
    """The site at the prices of the real jobs' partitions, and with no #SBATCH lines.

    A comparison or a forecast would print a line of its own, which knows nothing of the real job's length.
    """
    offers = {offer.title: offer for offer in site.offers}
    offers |= {run.offer.title: run.offer for run in full if run.offer.sbatch}
    return replace(site, offers=tuple(replace(offer, sbatch=None) for offer in offers.values()), listed=())


def _of_several_runs(
    folder: Path, full: Mapping[str, FullRun], site: Site, total: float | None, options: Sequence[str]
) -> Results:
    comparison = compare_runs(folder)
    table = comparison.table[comparison.table["slowdown"].notna()]
    ranked = {label: list(filter(_rankable, comparison.runs[label])) for label in table.index}
    full = {label: full[label] for label in ranked if label in full}
    every = [run for runs in comparison.runs.values() for run in runs]
    sections = [*_how_to_count(every), *_full_run_section(full, site, total), *_untried(comparison, ranked)]
    choice = comparison.choice or (next(iter(ranked)) if len(ranked) == 1 else None)
    by_cost = {label: full[label] for label in table.sort_values("cost").index if label in full}
    closing = batch_lines(choice if choice in full else None, by_cost, options)
    more = f"run: gpuwidget compare {shlex.quote(str(folder))} --details"
    return Results(
        _with_lines(comparison_text(comparison, more=more, extra=sections), closing),
        comparison_page(comparison, extra=[*sections, *closing]),
    )


def _of_one_run(
    run: Recording, full: Mapping[str, FullRun], site: Site, total: float | None, options: Sequence[str]
) -> Results:
    """There is nothing to compare with, but the run's summary has a forecast of its own."""
    sections = [*_how_to_count([run]), *_full_run_section(full, site, total)]
    closing = batch_lines(next(iter(full), None), full, options)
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


def _how_to_count(runs: Sequence[Recording]) -> list[Section]:
    """Advice for a command that could not be ranked."""
    return (
        [Section("Count the work", [Paragraph(_COUNT_IT)])]
        if any(run.info.get("unranked") for run in runs)
        else []
    )


def _full_run_section(full: Mapping[str, FullRun], site: Site, total: float | None) -> list[Section]:
    """The time and price on each device, of the whole run where that is known and of one pass where it is not."""
    known = {label: run.slowest for label, run in full.items() if run.slowest}
    rows = [["Run", "Time", "Price", "--time"]]
    for label in known:
        run = full[label]
        seconds, price = statistics.fmean(one.seconds for one in run.repeats), run.offer.price
        cost = site.money(None if price is None else price * seconds / 3600)
        rows.append([label, quantity(seconds, "s"), cost, run.time_limit or DASH])
    filled = [column for column in range(len(rows[0])) if any(row[column] != DASH for row in rows[1:])]
    rows = [[row[column] for column in filled] for row in rows]
    notes = list(_projection_notes(known, total))
    if missing := quoted(label for label in full if label not in known):
        why = (
            "it counted no work, or more than --total." if total else f"its loop has no length. {_GIVE_TOTAL}"
        )
        notes.append(f"For {missing} there is no projection: {why}")
    if any(run.time_limit for run in full.values()):
        notes.append(f"--time adds {100 * (MARGIN - 1):.0f} % and {SPARE_SECONDS // 60} min.")
    title = "One pass" if known and all(one.unknown == "passes" for one in known.values()) else "The full run"
    return [Section(title, [Table(rows, notes)] if known else paragraphs(notes))] if notes else []


def _projection_notes(known: Mapping[str, Projection], total: float | None) -> Iterator[str]:
    """What the times are of, and what they leave out."""
    whole = [one for one in known.values() if one.total and one.unknown != "passes"]
    if whole:
        yield f"Projected for {_amounts(whole)}{'' if total else ', which is all that its loop has to do'}."
    if passes := [one for one in known.values() if one.unknown == "passes"]:
        yield (
            f"The time is of one pass of {_amounts(passes)}. The program may repeat that, as for each epoch, or go on "
            f"to other work, so the full run's time is unknown. {_GIVE_TOTAL} For 50 passes, give "
            f"--total {50 * (passes[0].total or 0):.0f}."
        )
    if unseen := quoted(label for label, one in known.items() if one.unknown == "evaluation"):
        yield (
            f"The time on {unseen} leaves out the trainer's evaluations, since none ended within the trial. "
            "Run the trial again with a --limit that reaches past the first."
        )
    if places := listed((place for one in known.values() for place in one.places), 3):
        in_loop = any(one.unknown == "within" for one in known.values())
        yield (
            f"The program may do more at {places}, which the trial did not time, so there is no --time. "
            + (_ADD_IT if in_loop else _GIVE_TOTAL)
        )
    estimated = {name for one in known.values() for name in one.estimated}
    if "evaluation" in estimated:
        yield "An evaluation that the trial did not reach is taken to last as long as training on its data."
    if "checkpoint" in estimated:
        yield f"A checkpoint that it did not reach is taken to be written at {SAVING_RATE / 1e6:.0f} MB/s."


def _amounts(projections: Iterable[Projection]) -> str:
    return " or ".join(dict.fromkeys(map(amount, projections)))


def _untried(comparison: ComparedRuns, ranked: Mapping[str, Sequence[Recording]]) -> list[Section]:
    """A forecast for the profiles that were not tried, and which of them is worth measuring."""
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
        rows.append([str(name), ratio(row["slowdown"]), spread, ratio(row["cost"]), row["memory"]])
    lines = [f"Relative to {quoted([table.attrs['baseline']])}, and forecast from the runs above."]
    cheapest_tried = table["cost"][table.index.isin(tried) & (table["memory"] == "fits")].min()
    hopeful = others[
        (others["memory"] != "unlikely") & (others["cost"] < WORTHWHILE_COST * np.fmin(cheapest_tried, 1))
    ]
    if len(hopeful):
        fitting = hopeful[hopeful["memory"] == "fits"]
        name = (fitting if len(fitting) else hopeful)["cost"].idxmin()
        lines.append(f"{name} may cost less than any that was tried. To measure it, give --on {name}.")
    return [Section("Not tried", [Table(rows, lines)])]


def _gigabytes(profile: str | None) -> int:
    parts = PROFILE.fullmatch(profile or "")
    return int(parts["gb"]) if parts else 0
