"""A recording's counted work as plain arrays, with a long run's rows joined so that they stay few."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from gpuwidget.recording import schema
from gpuwidget.recording.blocks import blocks, row_count
from gpuwidget.recording.clock import SpanClock
from gpuwidget.recording.model import Recording
from gpuwidget.recording.speed import TOUCHING, WorkRows, rows_by_unit

MOST_SINGLE_ROWS = 100_000
"""A recording with more rows of work has them joined, whether it is in memory or on disk."""
_ROWS_PER_AGE = 1000
"""A joined row covers about the time since its unit was first counted, divided by this."""
_ALIKE = ("process", "source", "rank", "total", "whole_run", "workers", "training", "evaluating")


def work_by_unit(recording: Recording, suspended: Callable[[], SpanClock]) -> dict[str, WorkRows]:
    """The rows of each unit. `suspended` is called only for a long run.

    Every row's amount and waiting count in full. What a long run gives up is when exactly they fell within a
    thousandth of its time so far, so the warm-up keeps its single rows.
    """
    read = map(rows_by_unit, blocks(recording, "work", list(schema.WORK)))
    if row_count(recording, "work") <= MOST_SINGLE_ROWS:
        found = list(read)
        if len(found) == 1:
            return found[0]
        units = dict.fromkeys(unit for block in found for unit in block)
        return {unit: np.concatenate([block[unit] for block in found if unit in block]) for unit in units}
    parts: dict[str, list[WorkRows]] = defaultdict(list)
    began: dict[str, float] = {}
    for block in read:
        for unit, rows in block.items():
            parts[unit].append(_joined(rows, began.setdefault(unit, rows["elapsed"].min()), suspended()))
    # Joining once more undoes the cuts between the blocks.
    return {unit: _joined(np.concatenate(own), began[unit], suspended()) for unit, own in parts.items()}


def _joined(rows: WorkRows, began: float, suspended: SpanClock) -> WorkRows:
    """Join each process's rows that follow each other without a pause and differ only in time and amounts."""
    rows = rows.take(np.lexsort((rows["elapsed"], rows["source"], rows["process"])))
    ends, starts = rows["elapsed"], rows["elapsed"] - rows["dt"]
    steps = np.floor(_ROWS_PER_AGE * np.log1p(ends - began))
    # Speed leaves out the rows that a suspension touched, and those in which nothing was done.
    single = (suspended.share(ends, rows["dt"]) > 0) | ~(rows["amount"] > 0)
    follows = (np.abs(starts[1:] - ends[:-1]) <= TOUCHING) & ~single[1:] & ~single[:-1]
    for values in (steps, np.isnan(rows["waiting"]), *(rows[name] for name in _ALIKE)):
        follows &= (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    firsts, lasts = np.flatnonzero(np.append(True, ~follows)), np.flatnonzero(np.append(~follows, True))
    joined = rows.take(lasts)
    joined["dt"] += starts[lasts] - starts[firsts]
    for name in ("amount", "waiting"):
        joined[name] = np.add.reduceat(rows[name], firsts)
    return joined.take(np.argsort(joined["elapsed"], kind="stable"))
