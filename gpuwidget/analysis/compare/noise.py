"""Whether two runs differ, given the scatter of their repeats."""

import math
from typing import Any, Literal

import pandas as pd

RESOLUTION = 0.01
"""Even without repeats, a difference under 1 % is a tie."""
_WIDEST_TIE = 0.1
"""Repeats that could hide more than this are too noisy to call a tie."""
_STANDARD_ERRORS = 3


def noise(table: pd.DataFrame, labels: list[Any]) -> float:
    """The fraction by which these labels' times could differ by chance.

    It is the widest spread of their repeats, or three standard errors if that is less. A single run has no spread,
    but its speed is no more certain than it was steady.
    """
    rows = table.loc[labels]
    errors = _STANDARD_ERRORS * math.sqrt((_variances(rows) / rows["runs"]).sum())
    within_runs = min(2 * math.hypot(*rows["unsteadiness"]), _WIDEST_TIE)
    return float(max(min(rows["spread"].fillna(0).max(), errors), within_runs))


def difference(table: pd.DataFrame, column: str, one: Any, other: Any) -> Literal["clear", "tie", "noisy"]:
    """Whether two labels clearly differ in a column, are tied, or scatter too much to tell."""
    if one == other:
        return "tie"
    margin = noise(table, [one, other])
    if _gap(table.loc[[one, other]], column) > max(margin, RESOLUTION):
        return "clear"
    return "noisy" if margin > _WIDEST_TIE else "tie"


def more_runs(table: pd.DataFrame, column: str, one: Any, other: Any) -> tuple[int, list[Any]]:
    """How many more repeats would settle whether two labels differ, and which of the two need them."""
    pair = table.loc[[one, other]]
    variances = _variances(pair)
    scattered = variances >= variances.max() / 4
    wanted = (max(_gap(pair, column), _WIDEST_TIE) / _STANDARD_ERRORS) ** 2
    if (steady := (variances / pair["runs"])[~scattered].sum()) > wanted / 2:
        scattered[:], steady = True, 0
    needed = math.ceil(variances[scattered].sum() / (wanted - steady))
    return max(1, needed - int(pair["runs"][scattered].min())), list(pair.index[scattered])


def _gap(pair: pd.DataFrame, column: str) -> float:
    low, high = sorted(pair[column])
    return math.log(high / low) if low else math.inf if high else 0.0


def _variances(pair: pd.DataFrame) -> "pd.Series[float]":
    """Each label's variance, relative to its mean. A single run is taken to scatter as the other's repeats do."""
    known = pair["scatter"] ** 2
    return known.fillna(known.max()).fillna(0)
