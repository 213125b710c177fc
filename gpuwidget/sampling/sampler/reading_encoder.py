"""Turns readings into lines: a sample per device, and an event for each thing that changed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from gpuwidget.devices import Device, Note, Process
from gpuwidget.journal.protocol import event_lines, host_line, sample_line
from gpuwidget.sources.base import Reading
from gpuwidget.sources.host import HostUse
from gpuwidget.sources.reasons import Reason


@dataclass
class _Told:
    device: Device
    id: str
    chosen: bool
    problem: Reason | None = None
    notes: dict[str, Note] = field(default_factory=dict)
    processes: Sequence[Process] | None = None


class ReadingEncoder:
    """Remembers what it has told of each device, so that only changes become events."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._told: dict[Reading, _Told] = {}
        self._notices: dict[str, str | None] = {}
        self._lines: list[str] = []

    def event(self, now: float, name: str, /, **fields: Any) -> None:
        """Add an event of this node."""
        self._lines.append(event_lines(now, self._node, name, **fields))

    def notice(self, now: float, key: str, message: str | None, *, absent: bool = False) -> None:
        """Set or withdraw a standing message, if that changes it."""
        if self._notices.get(key) != message:
            self._notices[key] = message
            self.event(now, "notice", key=key, message=message, absent=absent)

    def tick(self, now: float, dt: float | None, readings: Sequence[Reading]) -> None:
        """Add a tick's samples and changes. Without `dt` the tick only started the counters, and has no samples."""
        for reading in self._told.keys() - set(readings):
            left = self._told.pop(reading)
            if left.device is not reading.device:  # It was taken for mine, and has turned out not to be.
                self.event(now, "device", device=left.id, chosen=reading.chosen, **asdict(reading.device))
            self.event(now, "gone", device=left.id)
        for reading in readings:
            told = self._told.get(reading)
            is_new = told is None
            if told is None or told.device is not reading.device or told.chosen != reading.chosen:
                told = self._told[reading] = _Told(reading.device, reading.device.id, reading.chosen)
                self.event(now, "device", device=told.id, chosen=told.chosen, **asdict(told.device))
            self._changes(now, reading, told)
            if dt and not is_new:
                self._lines.append(sample_line(now, told.id, dt, reading.values))

    def host(self, now: float, dt: float, use: HostUse) -> None:
        """Add a row of the program's CPU and memory."""
        self._lines.append(host_line(now, self._node, dt, use))

    def _changes(self, now: float, reading: Reading, told: _Told) -> None:
        if reading.problem != told.problem:
            told.problem = reading.problem
            code = told.problem.code if told.problem else None
            self.event(now, "problem", device=told.id, message=told.problem, code=code)
        if reading.notes != told.notes:
            notes = reading.notes.copy()
            alike: dict[Note, list[str]] = {}
            for metric, note in notes.items():
                if told.notes.get(metric) != note:
                    alike.setdefault(note, []).append(metric)
            for note, metrics in alike.items():
                self.event(now, "metrics", device=told.id, names=metrics, **note._asdict())
            told.notes = notes
        if reading.processes != told.processes:
            told.processes = reading.processes
            self.event(now, "processes", device=told.id, list=told.processes)

    def take(self) -> str:
        """Hand over the lines, and forget them."""
        lines, self._lines = self._lines, []
        return "".join(lines)
