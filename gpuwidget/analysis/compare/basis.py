"""Decides whether runs are ranked by their duration or by their speed, and gives each run's time on that basis."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from gpuwidget.analysis.compare.groups import REPEAT_TAGS, tag_value
from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.naming import listed, quoted
from gpuwidget.errors import Error
from gpuwidget.recording.blocks import blocks, median
from gpuwidget.recording.model import Recording
from gpuwidget.recording.speed import (
    STEP_UNITS,
    Speed,
    covered_by,
    rates_over_time,
    rows_inside,
    steady,
)
from gpuwidget.units import quantity

REPEATED = 5
"""A span that occurs this often in a run has percentiles worth giving."""
_SAME_AMOUNT = 1.01
_SAME_LENGTH = 1.05
_SAME_COVER = 1.1
"""The counted loops must fill the same fraction of each run, within this factor, for their speed to stand for it."""
_TOO_SMALL = 1.25
"""A run that kept this many times a device's size busy is unlikely to go as fast on that device."""
_STRETCHES = 5
_MUCH_IDLE = 0.1
"""Idle time matters once it differs between runs by this fraction of the shortest."""
_TIME_LIMITED = (
    "Duration cannot rank these runs: they took about as long, but seem to have done unequal work."
)


class Count(NamedTuple):
    """What one run counted in one unit. The numbers are NaN if it counted none."""

    amount: float = math.nan
    rate: float = math.nan
    from_bar: bool = False
    same_steps: bool = False
    """Several processes may have counted the same steps."""
    joules_each: float = math.nan
    seconds: float = math.nan
    """How long the counted loops ran."""
    unsteadiness: float = 0.0
    """The standard error of `rate`, as a fraction of it, judged by how the rate varied within the run."""


@dataclass(frozen=True)
class Basis:
    """What the runs are ranked by."""

    by_speed: bool
    unit: str | None
    """The unit or span that is counted. There may be one although duration decides."""
    figures: Mapping[Recording, Figures]
    work: dict[Recording, Count]
    warnings: tuple[str, ...] = ()
    undecided: str | None = None
    """Why the runs cannot be ranked on this basis, if that is so."""
    equal_work: bool = True
    """The runs did the same amount of work, or are taken to, so their whole durations compare too."""
    idle: Mapping[Recording, float] = field(default_factory=dict)
    """The seconds that are taken off each duration, because the run idled that much longer than the others."""

    def time(self, run: Recording) -> float:
        """The run's time for equal work: seconds, or seconds per unit. It is NaN if the run cannot be ranked."""
        if self.exclusion(run):
            return math.nan
        return 1 / self.work[run].rate if self.by_speed else self.figures[run].seconds - self.idle.get(run, 0)

    def exclusion(self, run: Recording) -> str | None:
        """Why the run cannot be ranked, as words to follow its name."""
        if cut_short := self.figures[run].outcome.trouble:
            return cut_short
        if reason := run.info.get("unranked"):
            return f"is not ranked: {str(reason).rstrip('.')}"
        if self.by_speed and not self.work[run].rate > 0:
            return f"has no speed in {self.unit}"
        if not self.figures[run].seconds > 0:
            return "has no time in which it ran"
        if not self.by_speed and run.info.get("stopped_early"):
            return "was stopped early, and counted no work"
        return None


def choose_basis(
    figures: Mapping[Recording, Figures], work: str | None, mismatch: str | None = None
) -> Basis:
    """Rank by steady speed wherever the runs' counts allow it, and otherwise by duration.

    `work` is the user's choice of a unit or span. `mismatch` says why the durations do not compare, if that is so.
    """
    counted = {run: _counts(figures[run], work) for run in figures}
    ended_well = (run for run in figures if not figures[run].outcome.trouble)
    whole = [run for run in ended_well if figures[run].seconds > 0 and not run.info.get("unranked")]
    if work is not None:
        _check(work, counted)
    # Take the unit that most runs have. Among equals, `Counter` keeps the order, which has the main unit first.
    units = Counter(unit for run in whole for unit in counted[run])
    unit = work or next((name for name, _ in units.most_common(1)), None)
    found = {run: counted[run].get(unit or "", Count()) for run in figures}
    known = [found[run] for run in whole if found[run].amount > 0]
    amounts = [one.amount for one in known]
    unequal = bool(amounts) and max(amounts) > _SAME_AMOUNT * min(amounts)
    all_counted = bool(known) and len(known) == len(whole)
    bars = any(one.from_bar for one in known)
    stopped = any(run.info.get("stopped_early") for run in whole)
    equal = all_counted and not unequal
    basis = Basis(False, unit, figures, found)

    asked = work is not None or (stopped and bool(known))
    if asked or (unequal and all_counted and not bars) or (equal and _loops_stand_for_runs(basis, whole)):
        undecided = None
        if unequal and not asked and _unlike_steps(unit, whole) and not _last_alike(whole):
            undecided = _contradiction(unit, {run: found[run] for run in whole})
        doubts = tuple(_doubts_about_steps(unit, whole, known))
        return replace(
            basis, by_speed=True, warnings=doubts, undecided=undecided, equal_work=equal and not stopped
        )

    silent = quoted(run.label for run in whole if not found[run].amount > 0)
    if unequal:
        cause = f"{silent} counted none" if silent else "steps of different batch sizes are not the same work"
        doubt: str | None = (
            f"{'Progress bars' if bars else 'The runs'} counted from {_range(amounts)} {unit}, but duration "
            f"decides, because {cause}. To rank by speed, give work={unit!r} (--work)."
        )
    else:
        doubt = None if equal else next(_unequal_spans(whole), None)
    if doubt:
        basis = replace(basis, warnings=(doubt,), undecided=_TIME_LIMITED if _last_alike(whole) else None)
    elif known and silent and not bars:
        basis = replace(basis, warnings=(f"The {unit} do not decide, because {silent} counted none.",))
    if (
        equal
        and bars
        and any(math.isnan(_idle(figures[run])) for run in whole)
        and _speed_disagrees(basis, whole)
    ):
        undecided = (
            "The progress bars and the durations rank these runs differently, and the time outside the bars may be "
            f"start-up or work. If the bars count the work, give work={unit!r} (--work); if not, mark it with gw.span."
        )
        return replace(basis, undecided=undecided)
    if not equal and not basis.undecided and (cut := quoted(run.label for run in whole if _is_cut_off(run))):
        undecided = (
            f"Duration cannot rank these runs: --duration ended {cut}, whatever work was done by then. "
            "Record the whole program, or count its work with gw.track."
        )
        return replace(basis, undecided=undecided)
    if mismatch and not equal:
        how = "Name a cell of each with span= (--span), or count the work with gw.track."
        return replace(basis, undecided=f"{mismatch} {how}")
    if not (basis.undecided or equal) and (doubt := _may_be_time_limited(figures, whole)):
        return replace(basis, undecided=doubt)
    return basis if basis.undecided else _without_idle_time(basis, whole)


def _is_cut_off(run: Recording) -> bool:
    """Whether the clock set the run's length, and neither a chosen span nor repeated ones show how far it came."""
    return bool(run.info.get("time_was_up")) and "excerpt" not in run.info and len(run.spans) < REPEATED


def _may_be_time_limited(figures: Mapping[Recording, Figures], runs: Sequence[Recording]) -> str | None:
    """Say so if runs that counted nothing took equally long, although the smallest device may have been too small.

    A time limit gives equal durations on any device. Equal work gives them only if that device had room for it.
    """
    sized = sorted(
        (figures[run] for run in runs if figures[run].gpu_share > 0), key=lambda one: one.gpu_share
    )
    if len(sized) < 2 or not _last_alike(runs):
        return None
    small, large = sized[0], sized[-1]
    used = np.fmin(large.mean("sm_active"), large.mean("busy")) / 100 * large.gpu_share
    had_room = small.mean("busy") < small.thresholds.busy or not used > _TOO_SMALL * small.gpu_share
    if had_room or all(run.spans["name"].value_counts().max() >= REPEATED for run in runs):
        return None
    return (
        f"Duration cannot rank these runs: they took about as long, although {quoted([large.recording.label])} kept "
        f"more of a GPU busy than {quoted([small.recording.label])} has. If they had no time limit and did the same "
        "work, the smaller device is enough. To be sure, count the work with gw.track."
    )


def _idle(figures: Figures) -> float:
    """The seconds before and after a run's work."""
    return sum(figures.margins)


def _loops_stand_for_runs(basis: Basis, runs: Sequence[Recording]) -> bool:
    """Whether the counted loops fill most of each run's working time, and about the same fraction of each.

    If not, the runs differ in something that the speed leaves out, such as evaluation.
    """
    working = np.array([basis.figures[run].seconds - _idle(basis.figures[run]) for run in runs])
    cover = (np.array([basis.work[run].seconds for run in runs]) / working.clip(1e-6)).clip(max=1)
    timed = all(basis.work[run].rate > 0 for run in runs)
    return bool(timed and cover.min() >= 0.5 and cover.max() <= _SAME_COVER * cover.min())


def _speed_disagrees(basis: Basis, runs: Sequence[Recording]) -> bool:
    """Whether some run counted clearly faster than another, and yet took clearly longer."""
    return any(
        basis.work[one].rate > _SAME_COVER * basis.work[other].rate
        and basis.figures[one].seconds > _SAME_COVER * basis.figures[other].seconds
        for one, other in product(runs, runs)
    )


def _without_idle_time(basis: Basis, runs: Sequence[Recording]) -> Basis:
    """Give every run the start-up and wind-down of the one that had least, if they differ by much."""
    seconds = {run: basis.figures[run].seconds for run in runs}
    idle = {run: spent for run in runs if not math.isnan(spent := _idle(basis.figures[run]))}
    # The edges of the work are known only to a sample at each end.
    ticks = (median(rows["dt"].dropna() for rows in blocks(run, "samples", ["dt"])) for run in idle)
    interval = max((tick for tick in ticks if tick > 0), default=0)
    much = max(_MUCH_IDLE * min(seconds.values(), default=0), 2.5 * interval)
    if len(idle) == len(runs):
        least = min(idle.values(), default=0)
        extra = {run: spent - least for run, spent in idle.items()}
        return replace(basis, idle=extra) if max(extra.values(), default=0) > much else basis
    for run, other in product(idle, (run for run in runs if run not in idle)):
        if idle[run] > much and seconds[run] - idle[run] < seconds[other] < seconds[run]:
            undecided = (
                f"Duration cannot rank these runs: {quoted([run.label])} idled for {quantity(idle[run], 's')} of "
                f"its {quantity(seconds[run], 's')}, and {quoted([other.label])} does not show when it worked. "
                "Mark the work with gw.span and give span= (--span), or count it with gw.track."
            )
            return replace(basis, undecided=undecided)
    return basis


def _counts(figures: Figures, work: str | None) -> dict[str, Count]:
    """A run's count in each unit. If `work` names a span, the number of those spans is a count too."""
    run, timeline = figures.recording, figures.timeline
    found = {
        one.unit: Count(
            one.amount,
            one.rate,
            one.source == "tqdm",
            one.same_steps,
            figures.joules_per_unit(one),
            covered_by(one.rows).total,
            _unsteadiness(one),
        )
        for one in timeline.speeds
    }
    if isinstance(work, str) and work not in found:
        spans = run.spans[(run.spans["name"] == work) & run.spans["error"].isna()]
        if len(spans):
            # Each span is one unit of work, timed from the end of the one before, so that pauses count too.
            ends = np.sort(spans["end"].to_numpy())
            lengths = np.diff(ends, prepend=spans["start"].min())
            found[work] = Count(len(ends), steady(ends, lengths, np.ones(len(ends)), timeline.suspended).rate)
    return found


def _unsteadiness(speed: Speed) -> float:
    """Split the steady work into a few stretches, and treat their rates as repeats."""
    rows = rows_inside(speed.rows, speed.clock)
    if len(rows) < _STRETCHES:
        return 0.0
    rates = rates_over_time(rows, np.linspace(0, speed.clock.total, _STRETCHES + 1), 0)
    return float(np.nan_to_num(rates.std(ddof=1) / rates.mean())) / math.sqrt(_STRETCHES)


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
    """Whether the runs took about equally long, as runs with a time limit do."""
    return max(run.duration for run in runs) <= _SAME_LENGTH * min(run.duration for run in runs)


def _unlike_steps(unit: str | None, runs: Sequence[Recording]) -> list[str]:
    """The tags that differ among the runs, and so may change what a step is."""
    tags = {tag for run in runs for tag in run.tags} - set(REPEAT_TAGS) if unit in STEP_UNITS else set()
    return sorted(tag for tag in tags if len({tag_value(run, tag) for run in runs}) > 1)


def _contradiction(unit: str | None, work: dict[Recording, Count]) -> str | None:
    """Say so if the run with the most steps a second did not finish first, as happens with a smaller batch."""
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
    """Warn of a repeated span, such as a request, that some runs finished more often than others."""
    counts = [run.spans["name"].value_counts(sort=False).to_dict() for run in runs]
    for name in counts[0] if counts else ():
        times = [count.get(name, 0) for count in counts]
        if min(times) >= REPEATED and max(times) > _SAME_AMOUNT * min(times):
            yield (
                f"The span {name!r} occurred from {_range(times)} times, so the runs may not have done equal work. "
                f"To rank by how many they finished in a second, give work={name!r} (--work)."
            )
