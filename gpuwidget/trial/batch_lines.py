"""The lines for the user's batch script. People paste them unread, so each is either right or left out."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuwidget.analysis.description import model_name, working_facts
from gpuwidget.analysis.naming import listed, quoted
from gpuwidget.offers import Offer, Site
from gpuwidget.offers.model import MARGIN, as_words
from gpuwidget.recording.model import Recording
from gpuwidget.report.document import CodeLine, Section, paragraphs
from gpuwidget.system.slurm import as_time_limit
from gpuwidget.trial.job_options import combined
from gpuwidget.trial.projection import Projection, project
from gpuwidget.units import quantity

SPARE_SECONDS = 300
"""A job's time limit is the projection times the margin, plus this for saving at the end."""
_LEAST_MARGIN = 1.1
"""Where a partition does not allow the full margin, its MaxTime is asked for if that leaves this much."""
_OVERRIDING = ("SBATCH_PARTITION", "SBATCH_TIMELIMIT", "SBATCH_GRES")
"""sbatch prefers these variables to a script's own lines."""


class FullRun(NamedTuple):
    """The real job on one kind of device."""

    offer: Offer
    """It is in a partition that suits the job. It is empty if the site has no such offer."""
    repeats: list[Projection]
    """One from each repeat, or none if any repeat gave none."""

    @property
    def slowest(self) -> Projection | None:
        """The repeat to plan by. One that leaves something unknown comes before any other."""
        return max(self.repeats, key=lambda one: (bool(one.unknown), one.seconds), default=None)

    @property
    def is_known(self) -> bool:
        """Whether the projection is of the whole run."""
        return self.slowest is not None and not self.slowest.unknown

    @property
    def too_long(self) -> bool:
        """Whether what is known of the run already outlasts its partition's MaxTime."""
        return self.slowest is not None and not self.offer.allows(_LEAST_MARGIN * self.slowest.seconds)

    @property
    def time_limit(self) -> str | None:
        """The value for --time. None unless the whole run's time is known and its partition allows it."""
        if not (self.slowest and self.is_known) or self.too_long:
            return None
        return as_time_limit(min(seconds_to_ask(self.slowest.seconds), self.offer.max_seconds or math.inf))


def full_run(
    repeats: Sequence[Recording], site: Site, options: Sequence[str], total: float | None
) -> FullRun:
    """Project the repeats on one device, and find its offer for a job of that length with the user's `options`."""
    projections = [project(run, total) for run in repeats]
    found = FullRun(Offer(), list(filter(None, projections)) if all(projections) else [])
    if len(devices := working_facts(repeats[0])) != 1:
        return found
    seconds = found.slowest.seconds if found.slowest else 0.0
    site = (
        site.for_job(seconds_to_ask(seconds), options)
        if found.is_known
        else site.for_job_of_at_least(seconds, options)
    )
    profile = devices[0]["profile"] if devices[0]["kind"] == "slice" else None
    return found._replace(offer=site.offer(model_name(devices[0]), profile) or Offer())


def seconds_to_ask(seconds: float) -> int:
    """A job's time limit, with the margin and rounded up.

    >>> seconds_to_ask(3600) / 60
    80.0
    """
    minutes = (MARGIN * seconds + SPARE_SECONDS) / 60
    step = 1 if minutes < 60 else 5 if minutes < 600 else 30
    return 60 * step * math.ceil(minutes / step)


def batch_lines(choice: str | None, full: Mapping[str, FullRun], options: Sequence[str]) -> list[Section]:
    """The report's last sections. `full` is by label, the cheapest first, for when the choice would not finish."""
    if choice is None:
        return []
    sections = []
    if full[choice].too_long:
        fitting = next((label for label, run in full.items() if run.time_limit and run.offer.sbatch), None)
        sections.append(_too_long(choice, full[choice], fitting))
        if fitting is None:
            return sections
        choice = fitting
    run, lines = full[choice], []
    if run.offer.sbatch:
        lines += [
            f"# First run `unset {name}`: it overrides these lines."
            for name in _OVERRIDING
            if name in os.environ
        ]
        lines.append(f"#SBATCH {as_words(combined(run.offer, options))}")
    if run.time_limit:
        lines.append(f"#SBATCH --time={run.time_limit}")
    elif lines:
        lines += _missing_time(run)
    work = f"{amount(run.slowest)} " if run.slowest and run.slowest.total and run.is_known else ""
    title = f"For a batch script that runs {work}on {quoted([choice])}:"
    return [*sections, Section(title, [CodeLine(line) for line in lines])] if lines else sections


def amount(projection: Projection) -> str:
    """Its work, such as "12,800 samples"."""
    return f"{projection.total:,.0f} {projection.unit}"


def _missing_time(run: FullRun) -> list[str]:
    """Comments, which get pasted with the line. Without them the job would end at the partition's default time."""
    if (known := run.slowest) is None:
        fact = "The run's length is unknown."
    elif known.unknown == "passes":
        fact = f"One pass of {amount(known)} takes {quantity(known.seconds, 's')}."
    elif known.places:
        fact = f"Without the work at {listed(known.places, 3)}, the run takes {quantity(known.seconds, 's')}."
    else:
        fact = f"Without its evaluations the run takes {quantity(known.seconds, 's')}."
    most = f", of at most {as_time_limit(run.offer.max_seconds)}" if run.offer.max_seconds else ""
    return [f"# Add a time limit{most}. {fact}"]


def _too_long(label: str, run: FullRun, fitting: str | None) -> Section:
    assert run.slowest
    assert run.offer.max_seconds
    limit, where = as_time_limit(run.offer.max_seconds), run.offer.partition
    sentences = [
        f"On {quoted([label])} the run takes {'' if run.is_known else 'over '}{quantity(run.slowest.seconds, 's')}, "
        f"but {f'the partition {where}' if where else 'its partition'} allows {limit}. "
        + (
            f"The lines below are for {quoted([fitting])}, where it fits."
            if fitting
            else "So there are no lines for a batch script. Split the run into jobs that resume from a checkpoint, "
            "or name another partition with --sbatch, which also works with --report."
        )
    ]
    return Section("Too long for one job", paragraphs(sentences))
