"""What a panel shows of any run, and how it gets there from a finished recording."""

import math
from collections.abc import Iterator
from dataclasses import fields
from functools import cache

import numpy as np
import pandas as pd

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.totals import Totals
from gpuwidget.devices import Device, Note, Process
from gpuwidget.journal.spans import Span
from gpuwidget.journal.state import DeviceState, JournalState
from gpuwidget.live.entries import MOST_BANDS, MOST_ENTRIES, Entries, Entry
from gpuwidget.live.history import History
from gpuwidget.live.rows import DT, TIME, Rows, add_to, overlapping, rows_from_recording
from gpuwidget.live.work import WorkSoFar
from gpuwidget.recording import schema
from gpuwidget.recording.clock import SpanClock
from gpuwidget.recording.model import Recording
from gpuwidget.recording.working import devices_used_by, working_devices


class PanelRun:
    """All that a panel holds of a run: its devices, its history, its cells and spans, and its work."""

    def __init__(self) -> None:
        self.state = JournalState()
        self.numbers: dict[str, int] = {}
        """The number of each device in rows and messages."""
        self.working: list[int] = []
        self.changed_devices: set[str] = set()
        self.now = 0.0
        self.history = History()
        self.entries = Entries()
        self.work = WorkSoFar()

    @property
    def interval(self) -> float:
        """The seconds from one sample to the next."""
        return self.state.interval

    @property
    def over(self) -> bool:
        """Whether the run has come to its end, which is then `now`."""
        return True

    def working_in(self, entry: Entry) -> list[int]:
        """The numbers of the devices that an entry's figures are of."""
        return self.working if entry.running else entry.working or self.working

    def rows_between(self, start: float, end: float) -> Iterator[Rows]:
        """The full samples that overlap a range, a block at a time. The blocks may be read in any thread."""
        raise NotImplementedError


class SavedRun(PanelRun):
    """A finished recording, in the form that a panel shows."""

    def __init__(self, figures: Figures) -> None:
        super().__init__()
        recording = figures.recording
        self.recording, self.now = recording, recording.duration
        self.state.info = {**recording.info, "label": recording.label}
        self.state.devices = _device_states(recording)
        self.numbers = {id_: number for number, id_ in enumerate(recording.devices.index)}
        self.working = [self.numbers[id_] for id_ in recording.working_devices.index]
        self._rows = rows_from_recording(recording)
        self._longest_dt = self._rows[:, DT].max(initial=0)
        self.history.add(self._rows)
        self.work.suspended, self.work.gpu_in_use = figures.timeline.suspended, figures.timeline.gpu_in_use
        self.work.add_table(recording.work)
        self.work.draw(math.inf, self.interval, since=0.0)
        self._add_spans(recording.spans)

    def rows_between(self, start: float, end: float) -> Iterator[Rows]:
        yield overlapping(self._near(start, end), start, end)

    def _near(self, start: float, end: float) -> Rows:
        first, last = np.searchsorted(self._rows[:, TIME], [start, end + self._longest_dt], side="right")
        return self._rows[first:last]

    def _add_spans(self, spans: pd.DataFrame) -> None:
        """Only the spans that are drawn become objects, since there may be millions."""
        times = spans[["start", "end"]].to_numpy()
        processes = self.recording.processes
        first_used = processes[processes["mine"].fillna(False)].groupby("device")["elapsed"].min()

        @cache
        def working(used: frozenset[str]) -> list[int]:
            found = working_devices(self.recording.devices, used, devices_used_by(processes)[1])
            return [self.numbers[id_] for id_ in found.index]

        of_cells = np.where(spans["kind"] == "cell", times[:, 0], -1.0)
        groups = spans.groupby([spans["name"], of_cells], sort=False).indices.values()
        ordered = (rows[np.argsort(times[rows, 0], kind="stable")] for rows in map(np.asarray, groups))
        for rows in sorted(ordered, key=lambda rows: times[rows[-1], 0])[-MOST_ENTRIES:]:
            drawn = schema.records(spans.iloc[rows[-MOST_BANDS:]])
            entry = self.entries.add([Span(**{f.name: row[f.name] for f in fields(Span)}) for row in drawn])
            clock = SpanClock(times[rows])
            entry.start, entry.span_count, entry.seconds = clock.start, len(rows), clock.total
            entry.working = working(frozenset(first_used.index[first_used.to_numpy() <= clock.end]))
            entry.unsettled, entry.totals = [], Totals(len(self.numbers))
            add_to(entry.totals, self._near(clock.start, clock.end), clock)


def _device_states(recording: Recording) -> dict[str, DeviceState]:
    names = {entry.name for entry in fields(Device)} & schema.DEVICES.keys()
    unknown = recording.info.get(
        "processes_unknown", () if len(recording.processes) else recording.devices.index
    )
    states = {
        row["device"]: DeviceState(
            Device(**{name: row[name] for name in names}), processes=None if row["device"] in unknown else []
        )
        for row in schema.records(recording.devices.reset_index())
    }
    for row in schema.records(recording.metrics):
        states[row["device"]].notes[row["metric"]] = Note(row["scope"], row["source"], row["reason"])
    by_memory = recording.processes.sort_values("memory", na_position="first")
    for row in schema.records(by_memory.drop_duplicates(["device", "pid"], keep="last")):
        state = states[row["device"]]
        state.processes = [
            *(state.processes or ()),
            Process(row["pid"], row["name"], row["memory"], row["mine"]),
        ]
    return states
