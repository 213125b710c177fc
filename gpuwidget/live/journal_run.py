"""A run that is read from its journal as that grows. The journal itself is the store of the full samples."""

import math
import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from gpuwidget.analysis.figures.totals import Totals
from gpuwidget.analysis.timeline.devices import busy_of
from gpuwidget.devices import is_context
from gpuwidget.journal import protocol
from gpuwidget.journal.follower import CHUNK_BYTES, JournalFollower, RowLines
from gpuwidget.journal.spans import OpenSpans
from gpuwidget.live.entries import Entry, key_of
from gpuwidget.live.rows import (
    COLUMN,
    DEVICE,
    DT,
    TIME,
    Rows,
    add_to,
    cut_at,
    host_from_lines,
    overlapping,
    rows_from_lines,
    samples_from_rows,
)
from gpuwidget.live.run import PanelRun
from gpuwidget.metrics import BUSY
from gpuwidget.recording import schema
from gpuwidget.recording.clock import SpanClock
from gpuwidget.recording.excerpt import excerpt_between
from gpuwidget.recording.info import RunInfo
from gpuwidget.recording.model import Recording
from gpuwidget.recording.process_log import ProcessLog, still_telling
from gpuwidget.recording.speed import in_use
from gpuwidget.recording.suspension import find_suspensions
from gpuwidget.recording.working import working_devices

SPAN_DELAY = 5.0
"""Seconds, beyond two intervals, by which a span or a node's samples may be late."""
_RECENT_LINES = 4096
_RECENT_REPORTS = 20_000


@dataclass
class _Block:
    """Where in the journal the samples of some time are."""

    start: int
    end: int
    first: float = math.inf
    last: float = -math.inf


class JournalRun(PanelRun):
    """Follows the journal at `path`. It holds the recent samples, and reads older ones from the file on demand."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.file = path.open("rb", buffering=0)
        weakref.finalize(self, self.file.close).atexit = False  # a request may still be reading it
        self.open_spans = OpenSpans()
        self.newest_sample: float | None = None
        self._follower = JournalFollower()
        self.state = self._follower.state
        self._devices_changed = False
        self._blocks = [_Block(0, 0)]
        self._totals = Totals(0)
        self._process_log = ProcessLog()
        self._process_rows: list[dict[str, Any]] = []
        self._owners: set[tuple[str, bool | None]] = set()
        """Each device with each value of `Process.mine` that was seen on it."""
        self._sampled = SpanClock(np.empty((0, 2)))
        self._trouble_times: list[float] = []
        self._host_lines: deque[bytes] = deque(maxlen=_RECENT_LINES)
        self._tables: dict[str, deque[dict[str, Any]]] = {
            name: deque(maxlen=_RECENT_REPORTS) for name in ("stacks", "allocator")
        }

    @property
    def info(self) -> RunInfo:
        """The facts that the journal has given so far."""
        return cast(RunInfo, self.state.info)

    @property
    def cell_running(self) -> bool:
        """Whether a cell has begun and not finished."""
        return any(span.kind == "cell" for span in self.open_spans.values())

    @property
    def over(self) -> bool:
        return self.state.end is not None

    @property
    def has_reports(self) -> bool:
        """Whether the program itself has told of its stack or its work."""
        return bool(self._tables["stacks"]) or self.work.newest > 0

    @property
    def held_since(self) -> float:
        """From this time on, `recent` has all of the run."""
        stacks = self._tables["stacks"]
        dropped = stacks[0]["elapsed"] if len(stacks) == stacks.maxlen else 0.0
        return max(self.history.merged_until, self.work.table_since, dropped)

    def advance(self) -> bool:
        """Read what has been appended, and say whether there was any."""
        grown = False
        for lines in self._follower.follow(self.file.fileno(), self._apply):
            self._take(lines)
            grown = True
        if grown:
            self.work.draw(math.inf if self.state.end else self.now, self.interval)
        return grown

    def _take(self, lines: RowLines) -> None:
        self._choose_working_devices()
        self._host_lines += lines.host
        rows = rows_from_lines(lines.samples, self.state.columns, self.numbers)
        self._index(rows)
        if len(rows):
            self.newest_sample = max(self.newest_sample or 0, rows[:, TIME].max())
            self.now = max(self.now, self.newest_sample)
        if self.state.end:
            self.now = self.state.end.time
            rows, self.entries.recent = cut_at(rows, self.now), cut_at(self.entries.recent, self.now)
            for span in self.open_spans.values():
                span.end = max(span.start, self.now)
        self.history.add(rows)
        self._keep_time(rows)
        add_to(self._totals, rows)
        self.entries.add_rows(rows, self.now, 2 * self.interval + SPAN_DELAY, 2 * self.interval + 1)

    def _apply(self, event: protocol.Event) -> None:
        self.now = max(self.now, event.time)
        finished, given = self.open_spans.apply(event), event.fields
        if event.name in ("notice", "problem") and given["message"] and not given.get("absent"):
            self._trouble_times.append(event.time)
        if event.name == "journal":
            protocol.check_header(event, "The journal")
        elif event.name == "begin":
            self.entries.add([self.open_spans[given["id"]]])
        elif event.name == "spans" and finished:
            self._choose_working_devices()
            self.entries.add(finished).working = self.working
        elif finished and (entry := self.entries.get(key_of(finished[0]))):
            self._choose_working_devices()
            entry.working = self.working
        elif event.name == "work":
            self.work.add(given | {"elapsed": event.time})
        elif event.name in self._tables:
            self._tables[event.name].append(given | {"elapsed": event.time})
        elif event.name in ("hello", "options"):
            self.changed_devices |= self.state.devices.keys()
        elif state := self.state.devices.get(given.get("device", "")):
            self.changed_devices.add(given["device"])
            self._devices_changed |= event.name == "device"
            self._add_process_rows(self._process_log.changes(event.time, given["device"], state.processes))

    def _add_process_rows(self, rows: list[dict[str, Any]]) -> None:
        owners = {(row["device"], row["mine"]) for row in rows if row["mine"] or is_context(row["memory"])}
        self._devices_changed |= not owners <= self._owners
        self._owners |= owners
        self._process_rows += rows
        if len(self._process_rows) > 2 * _RECENT_LINES:
            old, new = self._process_rows[:-_RECENT_LINES], self._process_rows[-_RECENT_LINES:]
            self._process_rows = [*still_telling(old), *new]

    def _keep_time(self, rows: Rows) -> None:
        """Extend the clocks that `Timeline` reads off a whole recording."""
        edges = np.column_stack([rows[:, TIME] - rows[:, DT], rows[:, TIME]])
        busy = busy_of(*(rows[:, COLUMN[name]] for name in BUSY))
        working = np.isin(rows[:, DEVICE], self.working) & in_use(busy, rows[:, COLUMN["mem_used"]])
        self._sampled = SpanClock(np.concatenate([self._sampled.spans, edges]))
        self.work.gpu_in_use = SpanClock(np.concatenate([self.work.gpu_in_use.spans, edges[working]]))
        work_times = self.work.report_times if len(self._sampled.spans) > 1 else np.empty(0)
        trouble_times = np.array(self._trouble_times)
        self.work.suspended = find_suspensions(self.info, self._sampled, trouble_times, work_times)

    def _choose_working_devices(self) -> None:
        if not self._devices_changed:
            return
        self._devices_changed = False
        self.numbers = {id_: number for number, id_ in enumerate(self.state.devices)}
        devices = schema.conform(self._chosen_devices(), schema.DEVICES).set_index("device")
        used, unmatched = ({id_ for id_, mine in self._owners if mine is whose} for whose in (True, None))
        working = [self.numbers[id_] for id_ in working_devices(devices, used, unmatched).index]
        if working != self.working:
            self.working = working
            self.changed_devices |= self.numbers.keys()

    def _chosen_devices(self) -> list[dict[str, Any]]:
        return [
            {"device": id_, **vars(state.device)} for id_, state in self.state.devices.items() if state.chosen
        ]

    def _index(self, rows: Rows) -> None:
        if self._blocks[-1].end - self._blocks[-1].start > CHUNK_BYTES // 2:
            self._blocks.append(_Block(self._blocks[-1].end, self._blocks[-1].end))
        block = self._blocks[-1]
        block.end = self._follower.offset
        block.first = (rows[:, TIME] - rows[:, DT]).min(initial=block.first)
        block.last = rows[:, TIME].max(initial=block.last)

    def rows_between(self, start: float, end: float) -> Iterator[Rows]:
        if start >= self.history.merged_until:
            return iter([overlapping(cut_at(self.history.raw, self.now), start, end)])
        places = [
            (block.start, block.end) for block in self._blocks if block.last > start and block.first < end
        ]
        return (overlapping(cut_at(self._read(*place), self.now), start, end) for place in places)

    def _read(self, start: int, end: int) -> Rows:
        lines = os.pread(self.file.fileno(), end - start, start).split(b"\n")
        return rows_from_lines(lines, self.state.columns, self.numbers)

    def peak_memory(self, entries: Iterable[Entry] | None = None) -> float | None:
        """The peak memory of the fullest working device, in the whole run or in some entries. None if unknown."""
        parts = (
            [self._totals]
            if entries is None
            else [e.figures(self.entries.recent, self.now)[1] for e in entries]
        )
        return max(
            filter(None, (part.overall(self.working, 0)["peak_memory"] for part in parts)), default=None
        )

    def recent(self, start: float) -> Recording:
        """The run as a recording that has the samples since `start` only, for findings."""
        start = max(start, self.history.merged_until)
        states = {id_: state for id_, state in self.state.devices.items() if state.chosen}
        rows = next(self.rows_between(start, self.now))
        rows = rows[np.isin(rows[:, DEVICE], [self.numbers[id_] for id_ in states])]
        spans = [entry.latest for entry in self.entries.values()]
        return Recording.build(
            samples_from_rows(rows, list(self.numbers)),
            self._chosen_devices(),
            metrics=[
                {"device": id_, "metric": name, **note._asdict()}
                for id_, state in states.items()
                for name, note in state.notes.items()
                if note.reason
            ],
            spans=[
                span.row() | {"end": self.now if span.end is None else span.end}
                for span in spans
                if span.end is None or span.end > start
            ],
            host=host_from_lines(self._host_lines),
            processes=[row for row in self._process_rows if row["device"] in states],
            work=self.work.table(start),
            stacks=[row for row in self._tables["stacks"] if row["elapsed"] > start],
            allocator=list(self._tables["allocator"])[-_RECENT_LINES:],
            duration=self.now,
            interrupted=self.state.cut_short,
            info=self.state.info
            | {
                "suspended": self.work.suspended.spans.tolist(),
                "origin": "gpuwidget",
                "processes_unknown": [id_ for id_, state in states.items() if state.processes is None],
            },
        )

    def window(self, start: float, end: float) -> Recording:
        """A recent range as a recording of its own."""
        return excerpt_between(self.recent(start), max(start, self.history.merged_until), end)
