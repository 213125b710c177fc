"""Recognises work whose pace is set from outside, such as a service under a fixed load.

Such work goes equally fast on any device that keeps up. A slower device shows only in each request's latency.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.compare.basis import Basis
from gpuwidget.analysis.compare.groups import Groups
from gpuwidget.recording.model import Recording

_SAME_PACE = 1.05
_LONGER = 1.25
"""A span must grow by this factor more than the time between spans does."""
_LEAST_COVER = 0.05
"""A span that takes less than this fraction of every run, such as one around logging, is not the work."""


class Pacing(NamedTuple):
    """What the runs' repeated work says about their speed."""

    span: str | None = None
    """The repeated span that is the runs' work, if they have one and train nothing."""
    paced: bool = False
    behind: tuple[str, ...] = ()
    """The labels that did paced work more slowly than the others."""


def pacing(groups: Groups, table: pd.DataFrame, timings: pd.DataFrame, basis: Basis) -> Pacing:
    """Judge the ranked labels, which are all that `groups` and `table` may hold."""
    runs = [run for repeats in groups.values() for run in repeats]
    if len(groups) < 2 or any(basis.figures[run].timeline.trains for run in runs):
        return Pacing()
    span = _main_span(table, timings)
    if span is None:
        return Pacing(paced=_counted_at_one_pace(runs, table, basis))
    means = timings["mean"].xs(span)
    periods = pd.Series({label: np.mean([_period(run, span) for run in groups[label]]) for label in groups})
    keeping_up = periods.index[periods <= _SAME_PACE * periods.min()]
    best = str(means[keeping_up].idxmin())
    # In a loop that runs flat out, a longer span delays the next one. In paced work it does not.
    absorbed = (means / means[best] > _LONGER * periods / periods[best]) & (
        periods - periods[best] < (means - means[best]) / 2
    )
    if not absorbed.any():
        return Pacing(span)
    return Pacing(span, True, tuple(periods.index.difference(keeping_up)))


def _main_span(table: pd.DataFrame, timings: pd.DataFrame) -> str | None:
    """Of the spans that every label repeats, the one that takes the most time."""
    if timings.empty:
        return None
    seconds = (timings["count"] * timings["mean"]).unstack("label").reindex(columns=table.index).dropna()
    cover: Mapping[Any, float] = (seconds / (table["duration"] * table["runs"])).max(axis=1).to_dict()
    return max((name for name in cover if cover[name] >= _LEAST_COVER), key=cover.__getitem__, default=None)


def _period(run: Recording, span: str) -> float:
    """The mean seconds from the start of one such span to the start of the next."""
    starts = run.spans["start"][run.spans["name"] == span]
    return float((starts.max() - starts.min()) / (len(starts) - 1)) if len(starts) > 1 else run.duration


def _counted_at_one_pace(runs: list[Recording], table: pd.DataFrame, basis: Basis) -> bool:
    """Whether a server's `gw.count` rose equally fast on unlike devices, of which some had time to spare."""
    speeds = [basis.figures[run].main_speed for run in runs]
    return bool(
        all(speed and speed.source == "count" for speed in speeds)
        and table["hardware"].nunique() > 1
        and table["speed"].max() <= _SAME_PACE * table["speed"].min()
        and table["busy"].min() < basis.figures[runs[0]].thresholds.busy
    )
