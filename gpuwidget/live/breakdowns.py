"""Where the time of each cell went, as `Recording.breakdown` gives it, and its own part of a shared GPU."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.tables import breakdown
from gpuwidget.errors import Error
from gpuwidget.live.child_call import call_in_child
from gpuwidget.live.entries import Entry
from gpuwidget.live.journal_run import JournalRun
from gpuwidget.live.run import SavedRun
from gpuwidget.recording import schema
from gpuwidget.recording.excerpt import excerpt_between
from gpuwidget.recording.model import Recording
from gpuwidget.threads import start_thread

SHORTEST_SECONDS = 2.0
"""A shorter stretch has too few samples to split."""
_CELLS_AT_ONCE = 5
_GROWTH = 1.2
"""A running cell is split anew whenever it has grown by this factor, which bounds the cost of all its splits."""
_READING_SHARE = 0.005
"""Reading the journal again for a long cell that still runs may take this share of a core."""
_SAVED_ROWS = 2_000_000
"""Each cell of a saved run costs a pass over its samples, and opening it may take this many rows in all."""

Parts = list[dict[str, Any]]


def describe_breakdown(figures: Figures) -> Parts | None:
    """The rows of `breakdown`, or None if nothing is known of what Python did."""
    if figures.recording.stacks.empty and figures.recording.work.empty:
        return None
    return schema.records(breakdown(figures.timeline).reset_index())


class _Split(NamedTuple):
    """The fields of `Entry` that need a cell's timeline."""

    breakdown: Parts | None = None
    own_figures: dict[str, float | None] | None = None


def _split(recording: Recording, start: float, end: float) -> _Split:
    figures = Figures(excerpt_between(recording, start, end))
    # A cell that never used the GPU may be watching another program, whose figures are then what the user wants.
    shared = any(one.sharing and one.sharing.kind != "absent" for one in figures.timeline.devices)
    return _Split(describe_breakdown(figures), figures.overall if shared else None)


def _of_cell(recording: Recording, cell: Entry) -> _Split:
    return _split(recording, cell.start, cell.end_by(recording.duration))


def _split_journal(descriptor: int, stretches: list[tuple[float, float]]) -> list[_Split]:
    """This runs in a child. The journal comes as an open file, because it may have been sealed and removed."""
    from gpuwidget.loading import load

    whole = load(f"/dev/fd/{descriptor}", lazy=True)
    return [_split(whole, start, end) for start, end in stretches]


def split_saved_cells(run: SavedRun) -> None:
    """Give a saved run's cells their breakdowns. In a very large run, only the longest cells get one."""
    cells = sorted(run.entries.cells(), key=lambda cell: -cell.seconds)
    most = min(50, max(3, _SAVED_ROWS // (len(run.recording.samples) + 1)))
    for cell in cells[:most] if len(run.recording.stacks) or len(run.recording.work) else ():
        if cell.seconds >= SHORTEST_SECONDS:
            cell.breakdown, cell.own_figures = _of_cell(run.recording, cell)


class CellBreakdowns:
    """Keeps the breakdowns of a growing run's cells up to date, a few at a time."""

    def __init__(self, run: JournalRun, clock: Callable[[], float]) -> None:
        self._run, self._clock = run, clock
        self._next_reading = -math.inf
        self._reading: list[Entry] = []
        self._read: list[tuple[Entry, _Split]] = []

    def update(self) -> bool:
        """Returns whether any cell's breakdown has changed."""
        run, found = self._run, [self._read.pop(0) for _ in range(len(self._read))]
        due = [(cell, stage) for cell in run.entries.cells() if (stage := self._stage(cell)) != cell.split_at]
        held = [(cell, stage) for cell, stage in due if cell.start >= run.held_since]
        for cell, stage in held[-_CELLS_AT_ONCE:]:
            cell.split_at = stage
            found.append((cell, _of_cell(run.recent(cell.start), cell) if run.has_reports else _Split()))
        older = [(cell, stage) for cell, stage in due if cell.start < run.held_since]
        if not self._reading and run.has_reports:
            rested = self._clock() >= self._next_reading
            for cell, stage in older:
                if rested or stage == math.inf:
                    cell.split_at = stage
                    self._reading.append(cell)
            if self._reading:
                start_thread(self._read_older)
        changed = [(cell, split) for cell, split in found if split != (cell.breakdown, cell.own_figures)]
        for cell, split in changed:
            cell.breakdown, cell.own_figures = split
            run.entries.note_change(cell)
        return bool(changed)

    def _stage(self, cell: Entry) -> float:
        """It changes when the cell should be split again. It is 0 while too short, and infinite when all is in."""
        run, end = self._run, cell.end_by(self._run.now)
        if end - cell.start < SHORTEST_SECONDS:
            return 0
        if run.over or run.now - end > run.interval + 1:
            return math.inf
        return 1 + math.floor(math.log(end - cell.start, _GROWTH))

    def _read_older(self) -> None:
        """Split the cells that began before what the run holds in memory. That takes seconds, and so a thread."""
        cells, journal = self._reading, self._run.file.fileno()
        stretches = [(cell.start, cell.end_by(self._run.now)) for cell in cells]
        splits = [(None, cell.own_figures) for cell in cells]
        with suppress(Error, OSError):  # These cells then have no bar.
            arguments = {"descriptor": journal, "stretches": stretches}
            splits, cost = call_in_child(_split_journal, arguments, niceness=5, descriptors=[journal])
            self._next_reading = self._clock() + cost / _READING_SHARE
        self._read += [(cell, _Split(*split)) for cell, split in zip(cells, splits, strict=True)]
        self._reading = []
