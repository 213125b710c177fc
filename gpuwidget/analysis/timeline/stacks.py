"""Samples of Python's stack as plain arrays, and the lines of the user's code that they add up to."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuwidget.recording.clock import Floats, SpanClock
from gpuwidget.recording.model import Recording
from gpuwidget.recording.speed import process_keys

ACTIVITIES = ("data", "io", "python", "checkpoint", "peers", "compile", "gpu_call", "gpu_wait")
STACK_ROW = np.dtype(
    [
        *((name, float) for name in ("elapsed", "dt", "seconds", "rank")),
        *((name, np.int64) for name in ("process", "pid")),
        *(("place", np.int32), ("activity", np.int8), ("evaluating", bool)),
    ]
)
StackRows = NDArray[np.void]
"""Rows of `Recording.stacks`, with the type `STACK_ROW`. `place` is a position in `Stacks.places`."""

_LOADER = "torch.utils.data.DataLoader"


class Place(NamedTuple):
    """A place in the user's program. Any part of it may be unknown."""

    where: str | None = None
    """The line, such as "train.py:4"."""
    inside: str | None = None
    """The library function that the line was in."""
    text: str | None = None
    """The line's source, without strings or comments."""


Lines = dict[Place, float]
"""The seconds that were spent at each place."""


class Stacks:
    """A recording's stack samples. Rows of an activity that this release does not know are left out."""

    def __init__(self, recording: Recording, *, trains: bool) -> None:
        """`trains` is false for a run that only evaluates, since the evaluation is then its work."""
        table = recording.stacks
        self.places = [Place()]
        """The first is the unknown place."""
        rows = np.zeros(len(table), STACK_ROW)
        if len(table):
            self._fill(rows, table)
            rows["evaluating"] &= trains
        known, of_worker = rows["activity"] >= 0, table["parent"].notna().to_numpy()
        self.rows: StackRows = _without_launchers(rows[known & ~of_worker], recording)
        """Those of the processes that feed the GPUs."""
        self.worker_rows: StackRows = rows[known & of_worker & ~rows["evaluating"]]
        """Those of the training's DataLoader workers. Their `process` is the one that they load for."""

    def _fill(self, rows: StackRows, table: pd.DataFrame) -> None:
        for name in ("elapsed", "dt", "seconds", "rank", "pid"):
            rows[name] = table[name]
        rows["process"] = process_keys(table.assign(pid=table["parent"].fillna(table["pid"])))
        rows["activity"] = pd.Index(ACTIVITIES).get_indexer(pd.Index(table["activity"]))
        rows["evaluating"] = table["phase"] == "evaluate"
        codes = np.zeros(len(table), np.int64)
        for name in Place._fields:
            column, texts = pd.factorize(table[name])
            codes = codes * (len(texts) + 1) + column + 1
        _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
        rows["place"] = places + 1
        self.places += map(
            Place._make, zip(*(table[name].to_numpy()[firsts] for name in Place._fields), strict=True)
        )

    def lines(self, rows: StackRows, seconds: Floats) -> Lines:
        """Add up `seconds`, one for each row, by place. A wait for a DataLoader goes to the lines in its workers."""
        found = self._added_up(rows, seconds)
        waits = [place for place in found if place.inside == _LOADER]
        if waits and (in_workers := self._worker_lines(rows)):
            scale = sum(found.pop(place) for place in waits) / sum(in_workers.values())
            found = merged([found, {place: scale * spent for place, spent in in_workers.items()}])
        return found

    def workers_of(self, rows: StackRows) -> StackRows:
        """The rows of the DataLoader workers that load for these rows' processes."""
        chosen: StackRows = self.worker_rows[np.isin(self.worker_rows["process"], np.unique(rows["process"]))]
        return chosen

    def _worker_lines(self, rows: StackRows) -> Lines:
        workers = self.workers_of(rows)
        return {
            place: spent
            for place, spent in self._added_up(workers, workers["seconds"]).items()
            if place.where
        }

    def _added_up(self, rows: StackRows, seconds: Floats) -> Lines:
        sums = np.bincount(rows["place"], seconds)
        return merged({self.places[place]: float(sums[place])} for place in np.flatnonzero(sums > 0))


def merged(parts: Iterable[Lines]) -> Lines:
    """The sum of several sets of lines."""
    sums: Lines = defaultdict(float)
    for lines in parts:
        for place, seconds in lines.items():
            sums[place] += seconds
    return dict(sums)


def main_line(lines: Lines) -> tuple[Place, float]:
    """The line with the most seconds, and those seconds. It names a library function only if that had half of them."""
    by_line = merged({Place(place.where): seconds} for place, seconds in lines.items())
    if not by_line:
        return Place(), 0.0
    line, seconds = max(by_line.items(), key=lambda entry: entry[1])
    place = max((place for place in lines if place.where == line.where), key=lines.__getitem__)
    return place if lines[place] >= seconds / 2 else place._replace(inside=None), seconds


def _without_launchers(rows: StackRows, recording: Recording) -> StackRows:
    """Leave out a process, such as torchrun, for as long as others that count work or use a GPU are sampled."""
    if not len(rows):
        return rows
    on_gpu = recording.processes
    pids = [*recording.work["pid"].unique(), *on_gpu["pid"][on_gpu["mine"].fillna(False)].unique()]
    working = np.isin(rows["pid"], pids) | ~np.isnan(rows["rank"])
    if working.all() or not working.any():
        return rows
    meanwhile = SpanClock.covering(rows["elapsed"][working], rows["dt"][working]).share(
        rows["elapsed"], rows["dt"]
    )
    chosen: StackRows = rows[working | (meanwhile < 0.5)]
    return chosen
