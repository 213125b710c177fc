"""Reads requirements such as "slowdown<=1.1", and checks each label against them."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.compare.basis import REPEATED
from gpuwidget.analysis.compare.groups import Groups
from gpuwidget.analysis.compare.noise import RESOLUTION, noise
from gpuwidget.analysis.naming import latency, listed, quoted
from gpuwidget.errors import Error
from gpuwidget.recording.model import Recording
from gpuwidget.units import quantity

_FORM = re.compile(
    r"\s*(?P<name>\S.*?)\s*(?P<sign><=|>=)\s*(?P<limit>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
)
_PERCENTILE = re.compile(r"(?P<span>.+)\.p(?P<percent>50|95|99)")
RELATIVE = ("slowdown", "slowdown_min", "slowdown_max", "cost", "throughput")
"""The columns that are ratios to the baseline."""
_TIMED = (*RELATIVE, "duration", "speed", "gpu_seconds", "price", "energy", "energy_each")
"""The columns that scatter as the runs' times do."""
_BYTES = ("peak_memory", "total_memory", "memory_needed")
_WHY_UNKNOWN = {
    "speed": "no work was counted",
    "work": "no work was counted",
    "rate": "there is no price; give rates= (--rate)",
    "price": "there is no price; give rates= (--rate)",
    "cost": "there is no price or share of a GPU; give rates= (--rate)",
    "energy": "it was not measured, and a slice has none of its own",
}


class Requirement(NamedTuple):
    """A limit on a column of the comparison's table, or on a percentile of a span."""

    name: str
    at_most: bool
    limit: float
    text: str
    """The requirement as the user wrote it."""


class Check(NamedTuple):
    """How one label did against one requirement."""

    label: str
    requirement: Requirement
    value: float
    result: Literal["met", "within noise", "missed"]

    @property
    def shown(self) -> str:
        """The value in words, with its unit."""
        name = self.requirement.name
        if _PERCENTILE.fullmatch(name):
            return latency(self.value) if self.value < math.inf else "too many ended in an error"
        return quantity(self.value, "B") if name in _BYTES else f"{self.value:.4g}"


def parse_requirements(given: str | Iterable[str] | None) -> list[Requirement]:
    """Read one requirement or several. Raises an Error for one that is not written as NAME<=NUMBER or NAME>=NUMBER."""
    texts = (
        []
        if given is None
        else given
        if isinstance(given, Iterable) and not isinstance(given, str)
        else [given]
    )
    found = []
    for text in texts:
        if not (parts := isinstance(text, str) and _FORM.fullmatch(text)):
            raise Error(
                f"A requirement is a name, then <= or >=, then a number without a unit, as in "
                f'"slowdown<=1.1" or "request.p99<=0.2"; got {text!r}. In a shell, put it in quotes.'
            )
        found.append(Requirement(parts["name"], parts["sign"] == "<=", float(parts["limit"]), text.strip()))
    return found


def check_requirements(
    requirements: Sequence[Requirement], groups: Groups, table: pd.DataFrame, unranked: str | None
) -> list[Check]:
    """Check each label in `groups`. `unranked` says why the runs' times do not compare, if that is so.

    Raises an Error that names what is missing if a requirement cannot be evaluated.
    """
    checks = []
    for requirement in requirements:
        percentile = _PERCENTILE.fullmatch(requirement.name)
        if not percentile:
            _check_column(requirement, table, list(groups), unranked)
        for label, runs in groups.items():
            if percentile:
                value, low, high = _percentile(
                    requirement, runs, percentile["span"], int(percentile["percent"])
                )
            else:
                value, low, high = _cell(table, label, requirement.name)
            result: Literal["met", "within noise", "missed"] = "missed"
            if _holds(requirement, value):
                result = "met"
            elif _holds(requirement, low) or _holds(requirement, high):
                result = "within noise"
            checks.append(Check(label, requirement, value, result))
    return checks


def _holds(requirement: Requirement, value: float) -> bool:
    inside = value <= requirement.limit if requirement.at_most else value >= requirement.limit
    return inside or math.isclose(value, requirement.limit)


def _cannot(requirement: Requirement, cause: str) -> Error:
    return Error(f"The requirement {requirement.text!r} cannot be evaluated: {cause.rstrip('.')}.")


def _check_column(
    requirement: Requirement, table: pd.DataFrame, labels: list[str], unranked: str | None
) -> None:
    name, columns = requirement.name, table.select_dtypes("number").columns
    if name not in columns:
        offer = f"Use SPAN.p50, SPAN.p95, SPAN.p99 or one of {', '.join(columns)}"
        raise _cannot(requirement, f"the table has no column of numbers named {name!r}. {offer}")
    if unknown := [label for label in labels if pd.isna(table[name][label])]:
        if pd.notna(reason := table["reason"][unknown[0]]):
            raise _cannot(requirement, f"{quoted(unknown[:1])} {reason}")
        if name in RELATIVE and unranked:
            raise _cannot(requirement, f"{name} is unknown. {unranked}")
        cause = _WHY_UNKNOWN.get(name, "it was not measured")
        raise _cannot(requirement, f"{name} is unknown for {quoted(unknown)}, because {cause}")


def _cell(table: pd.DataFrame, label: str, column: str) -> tuple[float, float, float]:
    """A label's value in a column, and the lowest and the highest that the noise allows."""
    value = float(table[column][label])
    if column == "startup":
        return value, table["startup_min"][label], table["startup_max"][label]
    if column not in _TIMED:
        return value, value, value
    baseline = table["slowdown"].first_valid_index()
    # A ratio scatters with both of its runs, except for the baseline's own, which is exactly 1.
    if column in RELATIVE and label == baseline:
        return value, value, value
    labels = [label, baseline] if column in RELATIVE and baseline else [label]
    factor = math.exp(max(RESOLUTION, noise(table, labels)))
    return value, value / factor, value * factor


def _percentile(
    requirement: Requirement, runs: Sequence[Recording], span: str, percent: int
) -> tuple[float, float, float]:
    """A percentile of a span's lengths in all the repeats, and the lowest and the highest that the noise allows."""
    named = [run.spans[run.spans["name"] == span] for run in runs]
    # A request that failed was never answered, so a device cannot meet a limit by dropping the slow ones.
    failed = sum(spans["error"].count() for spans in named)
    if failed > max(1, sum(map(len, named)) * (100 - percent) / 100):
        return math.inf, math.inf, math.inf
    each = [spans[spans["error"].isna()] for spans in named]
    lengths = [(spans["end"] - spans["start"]).to_numpy() for spans in each]
    if (fewest := min(map(len, lengths))) < REPEATED:
        label = quoted([runs[0].label])
        if fewest:
            raise _cannot(
                requirement, f"{label} finished {span!r} only {fewest} of the {REPEATED} times needed"
            )
        names = listed(repr(name) for name in runs[0].spans["name"].unique() if name != span)
        offer = f"it has {names}" if names else f"mark each one with gw.span({span!r})"
        raise _cannot(requirement, f"{label} finished no span named {span!r}; {offer}")
    every = np.concatenate(lengths)
    # Another sample of this size would put the percentile within two standard errors of this rank.
    reach = 2 * math.sqrt(percent * (100 - percent) / len(every))
    value, *plausible = np.percentile(every, np.clip([percent, percent - reach, percent + reach], 0, 100))
    plausible += [np.percentile(one, percent) for one in lengths]
    return float(value), float(min(plausible)), float(max(plausible))
