"""Decides which cells of recorded notebooks to compare.

A saved panel holds whatever its user ran that day, so its length says little. Cells with the same source did the
same work, and can be compared.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.naming import listed, quoted
from gpuwidget.analysis.outcome import outcome
from gpuwidget.analysis.timeline import Timeline
from gpuwidget.recording.blocks import changed
from gpuwidget.recording.clock import SpanClock
from gpuwidget.recording.excerpt import UNWINDING_SECONDS, excerpt_of_spans
from gpuwidget.recording.model import Recording

_MINOR = 0.05
"""A cell with less than this fraction of every run's work, such as one of imports, is left out."""
_NEARLY_ALL = 0.8
"""A notebook that did this fraction of its work in one cell can be set against a script."""


class Matched(NamedTuple):
    """The runs, cut to the cells that they have in common if there are any."""

    recordings: list[Recording]
    cells: str | None = None
    """The names of the cells that the runs were cut to."""
    sentence: str | None = None
    """Tells the reader which cells are compared."""
    mismatch: str | None = None
    """Why the runs' durations cannot be compared, if that is so."""


def match_cells(recordings: Sequence[Recording]) -> Matched:
    """Cut notebooks to their common cells. Scripts stay whole, and so does a run that died before those cells."""
    cells = {run: _cells(run) for run in recordings}
    finished = [run for run in recordings if outcome(run).state == "finished"] or list(recordings)
    notebooks = [run for run in finished if _is_notebook(run, cells[run])]
    if not notebooks:
        return Matched(list(recordings))
    if sources := _common_sources([cells[run] for run in finished]):
        return _cut_to(sources, cells)
    if len({run.label for run in notebooks}) > 1:
        mismatch = "These notebooks have no working cell in common, so their times cannot be compared."
    elif unclear := [run for run in notebooks if cells[run]["work"].max() < _NEARLY_ALL]:
        labels = quoted(run.label for run in unclear)
        mismatch = f"No single cell did the work of {labels}, so its time cannot be compared."
    else:
        mismatch = None
    return Matched(list(recordings), mismatch=mismatch)


def _cells(run: Recording) -> pd.DataFrame:
    """The run's cells, with each one's fraction of the run's working time as `work`."""
    cells = run.spans[run.spans["kind"] == "cell"]
    # A kernel that watches other nodes has no part in what runs there.
    if cells.empty or run.info.get("nodes"):
        return cells[:0].assign(work=0.0)
    timeline = Timeline(run)
    working = SpanClock(np.concatenate([timeline.gpu_busy.spans, timeline.counting.spans]))
    # Where nothing shows when the work went on, any cell may have done it.
    working = working.within(timeline.counted) if working.total else timeline.counted
    return cells.assign(work=(working(cells["end"]) - working(cells["start"])) / (working.total or 1))


def _is_notebook(run: Recording, cells: pd.DataFrame) -> bool:
    """Whether cells divide the run. A `with gw.record()` block within one cell marks the work as a script does."""
    lengths = cells["end"] - cells["start"]
    return len(cells) > 1 or bool((lengths < run.duration - UNWINDING_SECONDS).any())


def _common_sources(tables: Sequence[pd.DataFrame]) -> list[str]:
    """The hashes of the working cells that every run has. They must hold half the work of at least one run."""
    shares = pd.concat([cells.groupby("source_hash")["work"].sum() for cells in tables], axis=1).dropna()
    shares = shares[shares.max(axis=1) >= _MINOR]
    return list(shares.index) if shares.sum().max() >= 0.5 else []


def _cut_to(sources: Sequence[str], cells: dict[Recording, pd.DataFrame]) -> Matched:
    recordings, chosen, repeated = [], [], False
    for run, every in cells.items():
        common = every[every["source_hash"].isin(sources)]
        # A cell that was run again counts once: the last time that it ended well, or else the last time.
        ordered = common.assign(well=common["error"].isna()).sort_values(["well", "start"])
        last = ordered.drop_duplicates("source_hash", keep="last").sort_values("start")
        if len(last) < len(sources):
            recordings.append(run)
            continue
        part = excerpt_of_spans(run, last)
        if len(errors := last["error"].dropna()):
            part = changed(part, info=part.info | {"failure": errors.iloc[0]})
        recordings.append(part)
        chosen.append(last)
        repeated |= len(last) < len(common)
    first = chosen[0]
    shown = listed((f"“{line}”" for line in first["text"].fillna(first["name"])), 3)
    subject = (
        "cell that the runs have in common is"
        if len(first) == 1
        else "cells that the runs have in common are"
    )
    sentence = (
        f"Only the {subject} compared: {shown}."
        + " Of a cell that ran again, the last time counts." * repeated
    )
    names = listed(repr(name) for rows in chosen for name in rows["name"])
    return Matched(recordings, names, sentence)
