"""Whether two runs differ, given the scatter of their repeats."""

import math
from typing import Any, Literal

import pandas as pd

_RESOLUTION = 0.01
"""Even without repeats, a difference under 1 % is a tie."""
_WIDEST_TIE = 0.1
"""Repeats that could hide more than this are too noisy to call a tie."""
_STANDARD_ERRORS = 3


def difference(table: pd.DataFrame, column: str, one: Any, other: Any) -> Literal["clear", "tie", "noisy"]:
    """A difference is clear if it passes the spread of the repeats, or three standard errors if that is less."""
    if one == other:
        return "tie"
    pair = table.loc[[one, other]]
    spread = ((pair["slowdown_max"] - pair["slowdown_min"]) / pair["slowdown"]).max()
    margin = min(spread, _STANDARD_ERRORS * math.sqrt((_variances(pair) / pair["runs"]).sum()))
    if _gap(pair, column) > max(margin, _RESOLUTION):
        return "clear"
    return "noisy" if margin > _WIDEST_TIE else "tie"


def more_runs(table: pd.DataFrame, column: str, one: Any, other: Any) -> tuple[int, list[Any]]:
    """How many more repeats would make the difference clear or a tie, and of which of the two."""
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
    """Relative to the mean. A single run is taken to scatter as the other's repeats do."""
    known = pair["scatter"] ** 2
    return known.fillna(known.max()).fillna(0)
