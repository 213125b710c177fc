"""What must be said beside a comparison: warnings that could change the choice, and lesser notes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.compare.basis import Basis
from gpuwidget.analysis.compare.groups import Groups
from gpuwidget.analysis.compare.prices import Prices
from gpuwidget.analysis.description import model_name, working_facts
from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.findings import find, to_mend_first
from gpuwidget.analysis.findings.waits import WAITS_FOR
from gpuwidget.analysis.naming import listed, quoted
from gpuwidget.recording.blocks import has_values
from gpuwidget.recording.model import Recording

_BRIEF_SECONDS = 0.5
_SAME_BAR = 1.25
"""Progress bars whose lengths differ by more than this factor probably count steps of different sizes."""


def exclusions(groups: Groups, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    """A sentence for each reason that a label, or some of its repeats, was not ranked."""
    reasons = defaultdict(list)
    for label, runs in groups.items():
        for reason in filter(None, map(basis.exclusion, runs)):
            reasons[reason, table["left_out"][label] > 0].append(label)
    for (reason, among_repeats), labels in reasons.items():
        several = len(set(labels)) > 1
        if among_repeats and len(labels) > len(set(labels)):
            yield f"Each of {len(labels)} repeats of {_few(labels)} {reason}, and is left out of the figures."
        elif among_repeats:
            yield f"A repeat of {'each of ' * several}{_few(labels)} {reason}, and is left out of the figures."
        else:
            ending = "" if reason.startswith("is not ranked") else ", so it is not ranked"
            yield f"{'Each of ' * several}{_few(labels)} {reason}{ending}."


def _few(labels: Iterable[str]) -> str:
    """Name up to three labels. The reader finds the others in the table."""
    return listed((f"“{label}”" for label in labels), 3)


def _labels(groups: Groups, applies: Callable[[Recording], bool]) -> str:
    return quoted(label for label, runs in groups.items() if any(map(applies, runs)))


def _contended(figures: Figures) -> bool:
    return any(device.contended for device in figures.timeline.devices)


def warnings(groups: Groups, table: pd.DataFrame, prices: Prices, basis: Basis) -> Iterator[str]:
    """What could change the choice among the ranked labels, which are all that `groups` and `table` may hold."""
    if prices.unmatched:
        yield (
            f"The site file has no offer for {listed(table['hardware'], 3)}, so its prices are not used, and cost "
            "is the share of a GPU. `gpuwidget doctor` lists its offers."
        )
    if prices.source == "site" and (labels := _few(table.index[table["rate"].isna() & table["offered"]])):
        yield f"The site has no price for the hardware of {labels}, so that cost is unknown: give rates= (--rate)."
    if prices.unoffered and (labels := _few(table.index[~table["offered"]])):
        yield f"This site does not offer the hardware of {labels}."
    models = [model_name(facts) for runs in groups.values() for facts in working_facts(runs[0])]
    if len(set(filter(None, models))) > 1:
        unlike = ", so their shares are not worth the same: give rates=" if prices.source == "shares" else ""
        yield f"The runs used different GPU models ({listed(filter(None, models))}){unlike}."
    if labels := quoted(table.index[(table["idle_share"] > 0) & (table["idle_share"] < table["gpu_share"])]):
        yield f"Some devices of {labels} were idle, and count towards the cost all the same."
    if labels := _labels(groups, lambda run: run.info.get("shared") or _contended(basis.figures[run])):
        yield f"Something else was at work on the device of {labels}, and may have slowed it."
    speeds = [basis.figures[run].main_speed for runs in groups.values() for run in runs if basis.by_speed]
    bars = [np.median(np.nan_to_num(one.rows["total"])) for one in speeds if one and one.source == "tqdm"]
    if bars and max(bars) > _SAME_BAR * min(bars):
        yield "The runs' progress bars differ in length, so their speeds may not compare: use gw.track."
    if labels := _labels(groups, lambda run: run.time_estimated):
        yield f"The duration of {labels} is estimated from the number of samples: give duration= when loading."
    if labels := _labels(groups, lambda run: run.duration < _BRIEF_SECONDS):
        yield f"{labels} took under {_BRIEF_SECONDS} s, which says little; check that the work ran."
    if labels := quoted(table.index[table["suspended"] > 0]):
        yield f"The time in which {labels} stood suspended is not counted."
    if labels := _labels(groups, lambda run: bool(run.info.get("unseen_gpus"))):
        yield f"Some GPUs of {labels} could not be sampled. The cost counts them; the partial energy is left out."
    if labels := _labels(groups, lambda run: basis.figures[run].partly_measured):
        yield f"A device of {labels} went unmeasured for part of the run."
    if labels := quoted(table.index[table["busy"].isna() & table["sm_active"].isna()]):
        yield f"Activity was not measured for {labels}, which does not mean idle."


class Wait(NamedTuple):
    """A wait in the program that the user could remove, as seen on the largest hardware."""

    label: str
    cause: str
    sentence: str


def wait_to_mend(groups: Groups, table: pd.DataFrame, basis: Basis) -> Wait | None:
    """Find a wait that starves the largest hardware, and so makes any smaller device look as good."""
    if table["hardware"].nunique() < 2 or table["gpu_share"].isna().all():
        return None
    label = str(table["slowdown"][table["gpu_share"] == table["gpu_share"].max()].idxmin())
    if not (wait := to_mend_first(find(basis.figures[groups[label][0]]))):
        return None
    line = f" at {wait.where}" if wait.where else ""
    gain = f", and would go {wait.gain:.1f} times as fast without that" if wait.gain else ""
    return Wait(
        label,
        str(wait.cause),
        f"On {quoted([label])} the program waits for {WAITS_FOR[str(wait.cause)]}{line}{gain}.",
    )


def simulation(groups: Groups) -> Iterator[str]:
    """The warning that data is simulated, if any is."""
    if all(run.simulated for runs in groups.values() for run in runs):
        yield "The data is simulated, not from a real GPU."
    elif labels := _labels(groups, lambda run: run.simulated):
        yield f"The data of {labels} is simulated."


def notes(groups: Groups, table: pd.DataFrame, prices: Prices) -> Iterator[str]:
    """Caveats that would not change the choice."""
    if (table["runs"] == 1).all():
        yield "One run each: repeat them under the same labels to see the spread."
    if prices.source == "shares":
        yield "Cost is time × share of a GPU; give rates to use your site's prices."
    elif prices.source == "site" and prices.site.origin == "slurm":
        yield "Prices are Slurm's billing weights for the GPUs alone, without CPUs and memory."
    if table["slices"].any():
        yield "A slice's energy cannot be told from its shared board's, so it is not compared."
    metered = {label: runs for label, runs in groups.items() if pd.notna(table["energy"][label])}
    if labels := _labels(metered, lambda run: not has_values(run, "samples", "energy")):
        yield f"The energy of {labels} is estimated as mean power × time."
    if labels := _labels(groups, lambda run: any(not facts["name"] for facts in working_facts(run))):
        yield f"The GPU model of {labels} is unknown; give gpu= when loading."
    if labels := quoted(table.index[table["idle_devices"] > 0]):
        yield f"Devices of {labels} were idle."
    for column, what in (("sm_active", "SM activity"), ("peak_memory", "Memory")):
        if labels := quoted(table.index[table[column].isna()]):
            yield f"{what} is missing for {labels}."
    said = defaultdict(list)
    for label, runs in groups.items():
        for run in runs:
            for note in (*run.notes, *run.events["message"].unique()[:3]):
                said[note].append(label)
    yield from (f"{listed(names)}: {note}" for note, names in said.items())
