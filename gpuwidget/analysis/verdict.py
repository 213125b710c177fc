"""A comparison in plain words, with what must be said beside it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from gpuwidget.analysis.naming import listed, model_name, share_in_words
from gpuwidget.analysis.summary import WHOLE, coverage
from gpuwidget.analysis.tracks import working_facts
from gpuwidget.recording.model import Recording
from gpuwidget.units import quantity

Groups = Mapping[str, Sequence[Recording]]

_RESOLUTION = 0.01
"""Even without repeats, a difference under 1 % is a tie."""
_BRIEF_SECONDS = 0.5


def verdict(groups: Groups, table: pd.DataFrame) -> str:
    if len(table) == 1:
        label, only = table.index[0], table.iloc[0]
        said = [
            f"All {only['runs']} runs are repeats of {_name(label)}, and took {quantity(only['duration_min'], 's')} "
            f"to {quantity(only['duration_max'], 's')}. Give them different labels to rank them."
        ]
    else:
        ranked = finished(groups)
        others = ranked[1:] if table.index[0] in ranked else []
        choice = _choice(table.loc[ranked]) if len(ranked) > 1 else "Run it to its end, and compare again."
        said = [*(_against_first(table, label) for label in others), choice]
    return " ".join(_cut_short(groups) + said + _warnings(groups, table))


def finished(groups: Groups) -> list[str]:
    """The labels whose runs all did their work to the end. A crash is quick and cheap, and must not win."""
    return [label for label, runs in groups.items() if not any(map(_ending, runs))]


def _ending(run: Recording) -> str | None:
    return "was interrupted" if run.interrupted else run.failure and f"ended with {run.failure}"


def _cut_short(groups: Groups) -> list[str]:
    return [
        f"{'A run of ' if len(runs) > 1 else ''}{_name(label)} {ending}, so its time may be too short to rank."
        for label, runs in groups.items()
        if (ending := next(filter(None, map(_ending, runs)), None))
    ]


def _name(label: object) -> str:
    return f"“{label}”"


def _tied(table: pd.DataFrame, column: str, one: Any, other: Any) -> bool:
    """Whether two labels differ by no more than the repeats of either do."""
    pair = table.loc[[one, other]]
    spreads = pair[column] * (pair["duration_max"] - pair["duration_min"]) / pair["duration"]
    gap = abs(pair[column].iloc[0] - pair[column].iloc[1])
    return bool(gap <= max(spreads.max(), _RESOLUTION * pair[column].min()))


def _against_first(table: pd.DataFrame, label: Any) -> str:
    first, row = table.index[0], table.loc[label]
    slowdown, cost = row["slowdown"], row["cost"]
    known = pd.notna(row["gpu_share"])
    same = row["gpu_share"] == table["gpu_share"].iloc[0]
    where = f" on {share_in_words(row['gpu_share'])}" if known and not same else ""
    if _tied(table, "duration", first, label):
        repeated = table.loc[[first, label], "runs"].max() > 1
        why = "the difference is within the spread of the repeats" if repeated else "under 1 % apart"
        text = f"{_name(label)}{where} is a tie with {_name(first)} for time ({why})"
    else:
        text = f"Against {_name(first)}, {_name(label)} is {_pace(slowdown)}{where}"
    if pd.notna(cost) and (not same or pd.notna(row["rate"])):
        if _tied(table, "cost", first, label):
            text += " and costs the same"
        else:
            text += f" and costs {100 * abs(cost - 1):.0f} % {'less' if cost < 1 else 'more'}"
    if row["slices"] and not same and pd.notna(row["throughput"]):
        text += f"; a board filled with such slices has {row['throughput']:.2f} times the throughput"
    return f"{text}."


def _pace(slowdown: float) -> str:
    if slowdown >= 2:
        return f"{slowdown:.1f} times as slow"
    if slowdown > 1:
        return f"{100 * (slowdown - 1):.0f} % slower"
    return (
        f"{1 / slowdown:.1f} times as fast" if slowdown <= 0.5 else f"{100 * (1 / slowdown - 1):.0f} % faster"
    )


def _best(table: pd.DataFrame, column: str) -> list[Any]:
    """The winner, and all that tie with it."""
    order = table[column].sort_values(kind="stable").index
    return [label for label in order if _tied(table, column, order[0], label)]


def _choice(table: pd.DataFrame) -> str:
    quick = _best(table, "duration")
    if table["cost"].isna().any():
        unknown = listed(map(_name, table.index[table["gpu_share"].isna()]))
        lead = "" if len(quick) > 1 else f"{_name(quick[0])} is the fastest. "
        return (
            f"{lead}Cost is unknown, because the share of a GPU is unknown for {unknown}: "
            "give rates=, or profile= when loading."
        )
    cheap = _best(table, "cost")
    both = [label for label in cheap if label in quick]
    if len(both) > 1:
        return f"Nothing separates {listed(map(_name, both))} in time or cost."
    if both:
        return f"Choose {_name(both[0])}: no other run is clearly faster or cheaper."
    # Among those that tie on one count, the other decides.
    for_cost, for_time = table.loc[cheap, "duration"].idxmin(), table.loc[quick, "cost"].idxmin()
    return f"Choose {_role(table, for_cost)} when cost matters, and {_role(table, for_time)} when time does."


def _role(table: pd.DataFrame, label: Any) -> str:
    """With one slice and one whole GPU, say which is which."""
    if sorted(table["slices"]) != [0, 1] or table["gpu_share"].max() != 1:
        return _name(label)
    return f"the {'slice' if table.loc[label, 'slices'] else 'whole GPU'} ({_name(label)})"


def _labels(groups: Groups, applies: Callable[[Recording], bool]) -> str:
    return listed(_name(label) for label, runs in groups.items() if any(map(applies, runs)))


def _warnings(groups: Groups, table: pd.DataFrame) -> list[str]:
    said = []
    models = [model_name(facts) for runs in groups.values() for facts in working_facts(runs[0])]
    if len(set(filter(None, models))) > 1:
        unlike = ", so their shares are not worth the same: give rates=" if table["rate"].isna().all() else ""
        said.append(f"The runs used different GPU models ({listed(filter(None, models))}){unlike}.")
    if labels := _labels(groups, lambda run: run.time_estimated):
        said.append(
            f"The duration of {labels} is estimated from the number of samples: give duration= when loading."
        )
    if labels := _labels(groups, lambda run: run.duration < _BRIEF_SECONDS):
        said.append(f"{labels} took under {_BRIEF_SECONDS} s, which says little; check that the work ran.")
    if labels := _labels(groups, lambda run: coverage(run) < WHOLE):
        said.append(f"A device of {labels} went unmeasured for part of the run.")
    if labels := listed(map(_name, table.index[table["busy"].isna() & table["sm_active"].isna()])):
        said.append(f"Activity was not measured for {labels}, which does not mean idle.")
    if labels := _labels(groups, lambda run: run.simulated):
        said.append(f"The data of {labels} is simulated.")
    return said


def notes(groups: Groups, table: pd.DataFrame) -> list[str]:
    said = []
    if (table["runs"] == 1).all():
        said.append("One run each: repeat them under the same labels to see the spread.")
    if table["rate"].isna().all():
        said.append("Cost is time × share of a GPU; give rates to use your site's prices.")
    if table["slices"].any():
        said.append("A slice's energy cannot be told from its shared board's, so it is not compared.")
    metered = {label: runs for label, runs in groups.items() if pd.notna(table.loc[label, "energy"])}
    if labels := _labels(metered, lambda run: not run.samples["energy"].notna().any()):
        said.append(f"The energy of {labels} is estimated as mean power × time.")
    if labels := _labels(groups, lambda run: any(not facts["name"] for facts in working_facts(run))):
        said.append(f"The GPU model of {labels} is unknown; give gpu= when loading.")
    if labels := listed(map(_name, table.index[table["idle_devices"] > 0])):
        said.append(f"Some devices of {labels} were idle, and count towards its share all the same.")
    for column, what in (("sm_active", "SM activity"), ("peak_memory", "Memory")):
        if labels := listed(map(_name, table.index[table[column].isna()])):
            said.append(f"{what} is missing for {labels}.")
    for label, runs in groups.items():
        trouble = (note for run in runs for note in (*run.notes, *run.events["message"].unique()[:3]))
        said += [f"{label}: {note}" for note in dict.fromkeys(trouble)]
    return said
