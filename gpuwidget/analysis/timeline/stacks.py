"""Samples of Python's stack as plain arrays, and the lines of the user's code that they add up to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuwidget.recording.blocks import blocks, distinct_in, is_unread
from gpuwidget.recording.clock import Flags, Floats, SpanClock
from gpuwidget.recording.model import Recording
from gpuwidget.recording.speed import process_key

ACTIVITIES = ("data", "io", "python", "checkpoint", "peers", "compile", "gpu_call", "gpu_wait")
STACK_ROW = np.dtype(
    [
        *((name, float) for name in ("elapsed", "dt", "seconds", "rank")),
        *((name, np.int64) for name in ("process", "pid")),
        *(("kind", np.int32), ("place", np.int32), ("activity", np.int8), ("evaluating", bool)),
    ]
)
StackRows = NDArray[np.void]
"""Rows of `Recording.stacks`, with the type `STACK_ROW`. `place` is a position in `Stacks.places`.

Rows that differ only in their time and seconds have the same `kind`.
"""

_KIND = ("node", "pid", "rank", "parent", "activity", "phase", "where", "inside", "text")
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

    def __init__(self, recording: Recording, counting: Iterable[int], *, trains: bool) -> None:
        """`counting` has the pids that counted work.

        `trains` is false for a run that only evaluates, since the evaluation is then its work.
        """
        self._recording, self._trains = recording, trains
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._in_memory: list[StackRows] | None = None
        self._places = {Place(): 0}
        self._kinds: StackRows = np.zeros(0, STACK_ROW)
        totals = self._totals(self._read())
        self.places = list(self._places)
        """The first is the unknown place."""
        self.reporters = list(dict.fromkeys(kind[:3] for kind in self._numbers))
        """The node, pid and rank of each process that sent any."""
        known = self._kinds["activity"] >= 0
        of_worker = np.array([kind[3] is not None for kind in self._numbers], dtype=bool)
        self._feeding = known & ~of_worker
        self._launchers = self._find_launchers(counting)
        self.rows: StackRows = self._totals(self.blocks()) if self._launchers else totals[self._feeding]
        """Those of the processes that feed the GPUs, with each kind added up into one row that covers all its time."""
        self.worker_rows: StackRows = totals[known & of_worker & ~totals["evaluating"]]
        """The same for the training's DataLoader workers. Their `process` is the one that they load for."""

    def blocks(self) -> Iterator[StackRows]:
        """The single rows behind `rows`, a block at a time. The rows of one report come in one block."""
        for rows in self._read():
            kept = self._feeding[rows["kind"]]
            if self._launchers:
                launching, working = self._launchers
                (doubtful,) = np.nonzero(launching[rows["kind"]])
                kept[doubtful] = working.share(rows["elapsed"][doubtful], rows["dt"][doubtful]) < 0.5
            if kept.any():
                yield rows if kept.all() else rows[kept]

    def _read(self) -> Iterable[StackRows]:
        if self._in_memory is not None:
            return self._in_memory
        read = map(self._rows_of, blocks(self._recording, "stacks", ["elapsed", "dt", "seconds", *_KIND]))
        if is_unread(self._recording, "stacks"):
            return read
        self._in_memory = list(read)
        return self._in_memory

    def _rows_of(self, block: pd.DataFrame) -> StackRows:
        kinds, places = distinct_in(block, _KIND)
        if new := [self._first_row(kind) for kind in kinds if kind not in self._numbers]:
            self._kinds = np.concatenate([self._kinds, np.array(new, STACK_ROW)])
        rows: StackRows = self._kinds.take(np.array([self._numbers[kind] for kind in kinds])[places])
        for name in ("elapsed", "dt", "seconds"):
            rows[name] = block[name].to_numpy()
        return rows

    def _first_row(self, kind: tuple[Any, ...]) -> tuple[Any, ...]:
        """Give a new kind its number, and return the fields of a `STACK_ROW` that all its rows share."""
        node, pid, rank, parent, activity, phase, *place = kind
        number = self._numbers[kind] = len(self._numbers)
        return (
            *(0.0, 0.0, 0.0, np.nan if rank is None else rank),
            *(process_key(node, pid if parent is None else int(parent)), pid),
            *(number, self._places.setdefault(Place(*place), len(self._places))),
            ACTIVITIES.index(activity) if activity in ACTIVITIES else -1,
            self._trains and phase == "evaluate",
        )

    def _totals(self, parts: Iterable[StackRows]) -> StackRows:
        """One row for each kind that occurs, in the order of their numbers."""
        sums = np.zeros((3, 0))
        for rows in parts:
            new = np.repeat([[np.inf], [-np.inf], [0]], len(self._kinds) - sums.shape[1], axis=1)
            starts, ends, seconds = sums = np.concatenate([sums, new], axis=1)
            kinds = rows["kind"].astype(np.intp)
            np.minimum.at(starts, kinds, rows["elapsed"] - rows["dt"])
            np.maximum.at(ends, kinds, rows["elapsed"])
            seconds += np.bincount(kinds, rows["seconds"], len(seconds))
        (seen,) = np.nonzero(sums[1] != -np.inf)
        totals, (starts, ends, seconds) = self._kinds[seen], sums[:, seen]
        totals["elapsed"], totals["dt"], totals["seconds"] = ends, ends - starts, seconds
        return totals

    def _find_launchers(self, counting: Iterable[int]) -> tuple[Flags, SpanClock] | None:
        """The kinds of a process such as torchrun, and the time for which it is left out. None if there is none.

        That is the time in which others are sampled that count work or use a GPU.
        """
        if not self._feeding.any():
            return None
        on_gpu, kinds = self._recording.processes, self._kinds
        pids = [*counting, *on_gpu["pid"].to_numpy()[on_gpu["mine"].to_numpy(bool, na_value=False)]]
        working = self._feeding & (np.isin(kinds["pid"], pids) | ~np.isnan(kinds["rank"]))
        launching = self._feeding & ~working
        if not (working.any() and launching.any()):
            return None
        at_work = (rows[working[rows["kind"]]] for rows in self._read())
        return launching, SpanClock.covering_all((rows["elapsed"], rows["dt"]) for rows in at_work)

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
