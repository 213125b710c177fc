"""The time of a whole run, from the part of it that a trial saw."""

import math
from typing import NamedTuple

import pandas as pd

from gpuwidget.analysis.figures import Figures
from gpuwidget.recording.model import Recording

MARGIN = 1.25
SPARE_SECONDS = 300
"""A job's time limit is the projection times the margin, plus this for saving at the end."""


class Projection(NamedTuple):
    """A whole run. `total` and `unit` are None if the command ended by itself, so that nothing is projected."""

    seconds: float
    total: float | None = None
    unit: str | None = None


def project(recording: Recording, total: float | None = None) -> Projection | None:
    """The time so far, plus the rest of the work at the steady pace. `total` overrides the loop's length.

    None if the total is unknown, or if the run went past it, which shows that it is only one pass of several.
    """
    if total is None and not recording.info.get("stopped_early"):
        return Projection(recording.duration)
    work = Figures(recording).main_speed
    if work is None or not work.rate > 0:
        return None
    rows = pd.DataFrame(work.rows)
    if total is None:
        # Each rank has a length of its own, and so has each loop; the one that ran longest is the training.
        seconds = rows.groupby(["process", "total"], dropna=False)["dt"].sum().sort_values(kind="stable")
        main = seconds.reset_index().drop_duplicates("process", keep="last").drop(columns="dt")
        total = float(main["total"].sum(skipna=False))
        rows = rows.merge(main)
    done = float(rows["amount"].sum())
    if not done <= total:
        return None
    # Unlike the speed, the pace includes the pauses between loops, as for validation.
    steady = rows[(rows["elapsed"] > work.start) & (rows["elapsed"] <= work.end)]
    pace = min(work.rate, steady["amount"].sum() / (work.end - work.start)) if len(steady) else work.rate
    return Projection(float(rows["elapsed"].max() + (total - done) / pace), total, work.unit)


def time_to_ask(seconds: float) -> str:
    """A value for sbatch's --time, with a margin: "02:35:00" or "1-04:00:00"."""
    minutes = (MARGIN * seconds + SPARE_SECONDS) / 60
    step = 1 if minutes < 60 else 5 if minutes < 600 else 30
    days, minutes = divmod(step * math.ceil(minutes / step), 24 * 60)
    return f"{days}-" * bool(days) + f"{minutes // 60:02}:{minutes % 60:02}:00"
