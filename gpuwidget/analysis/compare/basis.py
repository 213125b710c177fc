"""Decides whether runs are ranked by their duration or by their speed, and gives each run's time on that basis."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuwidget.analysis.compare.groups import REPEAT_TAGS, tag_value
from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.naming import listed, quoted
from gpuwidget.analysis.timeline.work import STEP_UNITS, steady
from gpuwidget.errors import Error
from gpuwidget.recording.model import Recording
from gpuwidget.units import quantity

REPEATED = 5
"""A span that occurs this often in a run has percentiles worth giving."""
_SAME_AMOUNT = 1.01
_SAME_LENGTH = 1.05
_TIME_LIMITED = (
    "Duration cannot rank these runs: they took about as long, but seem to have done unequal work."
)


class Count(NamedTuple):
    """One run's count of the unit; NaN if it has none."""

    amount: float = math.nan
    rate: float = math.nan
    from_bar: bool = False
    same_steps: bool = False
    joules_each: float = math.nan


@dataclass(frozen=True)
class Basis:
    """What the runs are ranked by."""

    by_speed: bool
    unit: str | None
    """The unit or span that is counted. There may be one although duration decides."""
    figures: Mapping[Recording, Figures]
    work: dict[Recording, Count]
    warnings: tuple[str, ...]
    undecided: str | None = None
    """Why no run can be chosen on this basis, if so."""

    def exclusion(self, run: Recording) -> str | None:
        """Why the run cannot be ranked, as words to follow its name."""
        if cut_short := self.figures[run].outcome.trouble:
            return cut_short
        if reason := run.info.get("unranked"):
            return f"is not ranked: {str(reason).rstrip('.')}"
        if self.by_speed and not self.work[run].rate > 0:
            return f"has no speed in {self.unit}"
        if not self.by_speed and run.info.get("stopped_early"):
            return "was stopped early, and counted no work"
        return None


def choose_basis(figures: Mapping[Recording, Figures], work: str | None) -> Basis:
    """Speed if `work` asks for it, or if the runs themselves counted different amounts of one unit."""
    counted = {run: _counts(figures[run], work) for run in figures}
    whole = [run for run in figures if not figures[run].outcome.trouble and not run.info.get("unranked")]
    if work is not None:
        _check(work, counted)
    # Of the units that most runs have, the main one. `Counter` keeps the order among equals.
    units = Counter(unit for run in whole for unit in counted[run])
    unit = work or next((name for name, _ in units.most_common(1)), None)
    found = {run: counted[run].get(unit or "", Count()) for run in figures}
    known = [found[run] for run in whole if found[run].amount > 0]
    amounts = [one.amount for one in known]
    unequal = bool(amounts) and max(amounts) > _SAME_AMOUNT * min(amounts)
    trusted = len(known) == len(whole) and not any(one.from_bar for one in known)
    stopped = any(run.info.get("stopped_early") for run in whole)
    by_speed = work is not None or (stopped and bool(known)) or (unequal and trusted)
    if by_speed:
        undecided = None
        if work is None and _unlike_steps(unit, whole) and not (stopped or _last_alike(whole)):
            undecided = _contradiction(unit, {run: found[run] for run in whole})
        return Basis(True, unit, figures, found, tuple(_doubts_about_steps(unit, whole, known)), undecided)
    silent = quoted(run.label for run in whole if not found[run].amount > 0)
    bars = any(one.from_bar for one in known)
    if unequal:
        cause = f"{silent} counted none" if silent else "steps of different batch sizes are not the same work"
        doubt: str | None = (
            f"{'Progress bars' if bars else 'The runs'} counted from {_range(amounts)} {unit}, but duration "
            f"decides, because {cause}. To rank by speed, give work={unit!r} (--work)."
        )
    else:
        doubt = None if known and not silent else next(_unequal_spans(whole), None)
    if doubt:
        return Basis(False, unit, figures, found, (doubt,), _TIME_LIMITED if _last_alike(whole) else None)
    if known and silent and not bars:
        return Basis(
            False, unit, figures, found, (f"The {unit} do not decide, because {silent} counted none.",)
        )
    return Basis(False, unit, figures, found, ())


def _counts(figures: Figures, work: str | None) -> dict[str, Count]:
    """By unit, and by the span's name if `work` names a span."""
    run, timeline = figures.recording, figures.timeline
    found = {
        one.unit: Count(
            one.amount, one.rate, one.source == "tqdm", one.same_steps, figures.joules_per_unit(one)
        )
        for one in timeline.speeds
    }
    if isinstance(work, str) and work not in found:
        spans = run.spans[(run.spans["name"] == work) & run.spans["error"].isna()]
        if len(spans):
            # Each span is one unit, done since the one before ended; so the pauses between them count.
            ends = np.sort(spans["end"].to_numpy())
            lengths = np.diff(ends, prepend=spans["start"].min())
            found[work] = Count(len(ends), steady(ends, lengths, np.ones(len(ends)), timeline.suspended).rate)
    return found


def _check(work: str, counted: dict[Recording, dict[str, Count]]) -> None:
    if not isinstance(work, str) or not any(work in units for units in counted.values()):
        names = listed(
            repr(name) for run, units in counted.items() for name in (*units, *run.spans["name"].unique())
        )
        offer = f"they have {names}" if names else "count it with gw.track() or gw.count()"
        raise Error(f"No run has work or spans named {work!r}; {offer}.")


def _range(amounts: Sequence[float]) -> str:
    return f"{quantity(min(amounts), 'count')} to {quantity(max(amounts), 'count')}"


def _last_alike(runs: Sequence[Recording]) -> bool:
    return max(run.duration for run in runs) <= _SAME_LENGTH * min(run.duration for run in runs)


def _unlike_steps(unit: str | None, runs: Sequence[Recording]) -> list[str]:
    """The tags that differ among the runs, and so may change what a step is."""
    tags = {tag for run in runs for tag in run.tags} - set(REPEAT_TAGS) if unit in STEP_UNITS else set()
    return sorted(tag for tag in tags if len({tag_value(run, tag) for run in runs}) > 1)


def _contradiction(unit: str | None, work: dict[Recording, Count]) -> str | None:
    """A small batch makes more steps in a second, and yet takes longer over an epoch."""
    quickest, shortest = max(work, key=lambda run: work[run].rate), min(work, key=lambda run: run.duration)
    if quickest.label == shortest.label or _last_alike([quickest, shortest]):
        return None
    return (
        f"The {unit} cannot rank these runs: {quoted([quickest.label])} made more in a second, but "
        f"{quoted([shortest.label])} finished sooner. If all {unit} are alike, give work={unit!r} (--work)."
    )


def _doubts_about_steps(unit: str | None, runs: Sequence[Recording], work: Sequence[Count]) -> Iterator[str]:
    if unlike := _unlike_steps(unit, runs):
        yield f"If {listed(unlike)} changes the size of a step, the speeds do not compare: count samples instead."
    if any(one.same_steps for one in work):
        yield f"The {unit} of a run's processes are added up, though its ranks may be counting the same ones."


def _unequal_spans(runs: Sequence[Recording]) -> Iterator[str]:
    """Requests that were marked as spans are work too, though nothing says so."""
    counts = [run.spans["name"].value_counts(sort=False).to_dict() for run in runs]
    for name in counts[0] if counts else ():
        times = [count.get(name, 0) for count in counts]
        if min(times) >= REPEATED and max(times) > _SAME_AMOUNT * min(times):
            yield (
                f"The span {name!r} occurred from {_range(times)} times, so the runs may not have done equal work. "
                f"To rank by how many they finished in a second, give work={name!r} (--work)."
            )
