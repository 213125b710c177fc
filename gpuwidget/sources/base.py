"""What a source is given and what it gives back."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

from gpuwidget.devices import Device, Note, Process, matches
from gpuwidget.metrics import METRICS, Scope, plausible_range
from gpuwidget.options import Options
from gpuwidget.sources.host import ProcessTree
from gpuwidget.sources.reasons import CRASHING, HUNG, IMPOSSIBLE, Reason


class UnavailableError(Exception):
    """A whole source cannot be read. `absent` means that this machine simply has no such hardware."""

    def __init__(self, reason: str, *, absent: bool = False) -> None:
        super().__init__(reason)
        self.absent = absent


class StuckError(Exception):
    """An earlier call under the same guard has still not returned."""

    reason = HUNG


class AvoidedError(StuckError):
    """Calls under this guard crashed the samplers before this one."""

    reason = CRASHING


@cache
def _measured(scope: Scope, source: str) -> Note:
    return Note(scope, source, None)


@cache
def _ranges(mem_total: float | None, power_limit: float | None) -> dict[str, tuple[float, float]]:
    return {name: plausible_range(name, mem_total=mem_total, power_limit=power_limit) for name in METRICS}


class Reading:
    """The latest values of one device. A source keeps one per device and updates what is due.

    `energy` is the joules since the previous tick. A source without a counter leaves it alone, and the
    sampler derives it from power.
    """

    def __init__(self, device: Device) -> None:
        self.describe(device)
        self.values: dict[str, float] = {}
        self.notes: dict[str, Note] = {}
        self.processes: Sequence[Process] | None = None
        """None while the list cannot be read."""
        self.problem: Reason | None = None
        """Why the whole device is unreadable. The source clears it."""
        self.chosen = True
        """False for a neighbour, which the panel can show but a recording leaves out."""
        self._scope: Scope = "slice" if device.kind == "slice" else "board"

    def describe(self, device: Device) -> None:
        """Take a new description of the device, which is then announced afresh."""
        self.device = device
        self._ranges = _ranges(device.mem_total, device.power_limit)

    def set(self, metric: str, value: float, source: str, scope: Scope | None = None) -> None:
        """Take a value, unless no GPU could have it."""
        low, high = self._ranges[metric]
        if low <= value <= high:
            self.values[metric], self.notes[metric] = value, _measured(scope or self._scope, source)
        else:
            self.miss(metric, IMPOSSIBLE, source, scope)

    def set_all(self, values: Iterable[tuple[str, float]], source: str) -> None:
        """Do what `set` does for each metric and value, at half the cost."""
        note, ranges, known, notes = _measured(self._scope, source), self._ranges, self.values, self.notes
        for metric, value in values:
            low, high = ranges[metric]
            if low <= value <= high:
                known[metric], notes[metric] = value, note
            else:
                self.miss(metric, IMPOSSIBLE, source)

    def most(self, metric: str) -> float:
        """The highest value of this metric that the device could have."""
        return self._ranges[metric][1]

    def miss(
        self, metrics: str | Iterable[str], reason: Reason, source: str, scope: Scope | None = None
    ) -> None:
        """Forget these values, and say why."""
        note = Note(scope or self._scope, source, reason, reason.code, reason.remedy)
        for metric in (metrics,) if isinstance(metrics, str) else metrics:
            self.values.pop(metric, None)
            self.notes[metric] = note

    def fail(self, problem: Reason, source: str) -> None:
        """Forget every value, so that none goes stale."""
        self.problem = problem
        self.miss(self.values.copy() if self.notes else METRICS, self.problem, source)
        self.processes = None


class Guard(Protocol):
    """The watchdog, as a source sees it."""

    def __call__(self, key: str, timeout: float = ...) -> AbstractContextManager[None]:
        """Mark calls that may hang. If they do, sampling goes on in a new thread, where entering the
        same key raises `StuckError` until they return."""


@dataclass
class SourceContext:
    """What the sampler gives every source."""

    options: Options
    node: str
    tree: ProcessTree
    guard: Guard
    notify: Callable[[str, str | None], None] = field(default=lambda key, message: None)
    """Show a standing message under a key, or withdraw it with None."""
    first_vendor: str | None = field(default=None, init=False)
    """The vendor of the first device found, on a machine that may have several vendors' GPUs."""
    _numbered_vendor: str | None = field(default=None, init=False)

    def assumes(self, *masks: str) -> bool:
        """Whether nothing says which devices are mine: none of these variables, no `devices=`, and no job."""
        named = any(name in os.environ for name in (*masks, "SLURM_JOB_ID"))
        return not named and self.options.devices[0] == "mine"

    def choose(self, readings: Sequence[Reading], *, sample_all: bool = False) -> list[Reading]:
        """Mark the devices that the user asked for, with their boards, and return those to be sampled."""
        self.first_vendor = self.first_vendor or next((r.device.vendor for r in readings), None)
        # Each vendor counts from 0. Ordinals mean the first vendor's, or `devices=0` would add an integrated GPU.
        numbered = (r.device.vendor for r in readings if r.device.ordinal is not None)
        self._numbered_vendor = self._numbered_vendor or next(numbered, None)
        asked = [device for entry in self.options.devices for device in self._named(entry, readings)]
        ids = {device.id for device in asked}
        boards = {device.parent for device in asked}
        for reading in readings:
            device = reading.device
            reading.chosen = device.id in ids or device.id in boards or device.parent in ids
        return [reading for reading in readings if reading.chosen or sample_all or self.options.neighbours]

    def _named(self, entry: str, readings: Sequence[Reading]) -> list[Device]:
        found = [reading.device for reading in readings if matches(reading.device, entry)]
        if entry.isdecimal():
            return [device for device in found if device.vendor == self._numbered_vendor]
        if entry in ("mine", "all"):
            return found
        return [device for device in found if not device.unidentified] or found[:1]


class DeviceSource(Protocol):
    """Reads one vendor's devices."""

    name: str
    driver: str | None
    """The driver's version, once known."""

    def read(self, now: float) -> Sequence[Reading]:
        """The devices present now, each board before its slices. May raise `UnavailableError`."""

    def close(self) -> None:
        """Let go of the driver."""
