"""All that the terminal knows of a run: the stream's updates, folded together as js/src/panel/store.ts does."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuwidget.metrics import ACTIVITY, BUSY, METRICS
from gpuwidget.recording.clock import Floats

Device = dict[str, Any]
"""The `Device` of js/src/panel/protocol.ts."""

_HEAD = 4
"""A row begins with the device's number, whole seconds, the rest of the second, and the time that it covers."""
_VALUES_IN_ROW = {"raw": len(METRICS), "merged": 3 * len(METRICS), "speed": 1, "mergedSpeed": 3}
_OUTCOMES = ("finished", "failed", "interrupted", "running")


class DrawnSamples:
    """One device's samples, or the speed. They are for drawing and for reading single values."""

    def __init__(self, names: Sequence[str]) -> None:
        self._columns = {name: 2 + place for place, name in enumerate(names)}
        self._rows: Floats = np.empty((0, 2 + len(names)))
        self.seen: set[str] = set()
        """The names that have ever had a value."""

    def extend(self, rows: Floats) -> None:
        """Add rows of the stream. Of a merged row, only the means are kept."""
        values = rows[:, _HEAD : _HEAD + len(self._columns)]
        added = np.column_stack([rows[:, 1] + rows[:, 2], rows[:, 3], values])
        self._rows = np.concatenate([self._rows, added])
        self.seen.update(np.compress(~np.isnan(values).all(axis=0), list(self._columns)).tolist())

    def _overlapping(self, start: float, end: float) -> Floats:
        later = self._rows[np.searchsorted(self._rows[:, 0], start) :]
        rows: Floats = later[later[:, 0] - later[:, 1] < end]
        return rows

    def latest(self, name: str, moment: float, oldest: float) -> float:
        """The newest value up to `moment`, or NaN if that is more than `oldest` seconds older."""
        rows = self._overlapping(moment - oldest, moment - 0.002)
        return float(rows[-1, self._columns[name]]) if len(rows) else math.nan

    def levels(self, name: str, edges: Floats) -> Floats:
        """The height of a chart's column between each two edges. It is NaN where samples cover only a sliver."""
        rows = self._overlapping(edges[0], edges[-1])
        rows = rows[~np.isnan(rows[:, self._columns[name]])]
        if not len(rows):
            return np.full(len(edges) - 1, np.nan)
        times = np.maximum.accumulate(np.column_stack([rows[:, 0] - rows[:, 1], rows[:, 0]]).ravel())

        def by_column(amounts: Floats) -> Floats:
            totals = np.cumsum(amounts)
            return np.diff(np.interp(edges, times, np.column_stack([totals - amounts, totals]).ravel()))

        known = by_column(rows[:, 1])
        area = by_column(rows[:, 1] * rows[:, self._columns[name]])
        return area / np.where(known > np.minimum(0.2, 0.2 * np.diff(edges)), known, np.nan)


class Store:
    """Takes the stream's messages, and gives the values to show. NaN is unknown."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.status: dict[str, Any] = {}
        """The `Status` of js/src/panel/protocol.ts. It is empty until the first update."""
        self.now = 0.0
        self._sampled_at: float | None = None
        self._start_over()

    def _start_over(self) -> None:
        self.devices: dict[str, Device] = {}
        self.speeds = DrawnSamples(["speed"])
        self.figures: dict[str, Any] | None = None
        """The stream's answer to `question`."""
        self._series: dict[int, DrawnSamples] = {}
        self._newest = 0.0

    def take(self, message: Mapping[str, Any], buffers: Sequence[bytes]) -> None:
        """Fold in an update, or the reply to `question`."""
        if message["type"] == "reply":
            self.figures = message.get("result", {})
            return
        if message["snapshot"]:
            self._start_over()
        self.status, self.now = message.get("status") or self.status, float(message["now"])
        if message["age"] is not None:  # While the stream cannot read, the last sample goes on ageing.
            self._sampled_at = self._clock() - message["age"]
        self.devices |= {device["id"]: device for device in message["devices"]}
        for block, buffer in zip(message["blocks"], buffers, strict=True):
            rows = np.frombuffer(buffer, "<f4").reshape(-1, _HEAD + _VALUES_IN_ROW[block]).astype(float)
            if block in ("speed", "mergedSpeed"):
                self.speeds.extend(rows)
                continue
            for number in np.unique(rows[:, 0]):
                self.series({"number": int(number)}).extend(rows[rows[:, 0] == number])
            self._newest = float((rows[:, 1] + rows[:, 2]).max(initial=self._newest))

    def question(self) -> dict[str, Any] | None:
        """The request for the figures of the whole run, if those are to be shown and have not come yet."""
        if not self.shows_means or self.figures is not None:
            return None
        numbers = [device["number"] for device in self.devices.values()]
        whole = {"start": 0, "end": self.now}
        return {"type": "figures", "id": 1, "range": whole, "devices": numbers, "metrics": list(METRICS)}

    @property
    def over(self) -> bool:
        """Whether no more samples will come."""
        return self.status.get("state") in _OUTCOMES

    @property
    def shows_means(self) -> bool:
        """A run that is over shows its means, unless it has just died: then its last moments matter more."""
        return self.over and (self.status["mode"] == "saved" or not self.status["ending"])

    @property
    def stale_seconds(self) -> int:
        """The age of the newest sample in whole seconds if it is too old, else 0."""
        if self.status.get("state") != "live" or self._sampled_at is None:
            return 0
        age = self._clock() - self._sampled_at
        return int(age) if age > self.status["staleAfter"] else 0

    @property
    def present(self) -> float:
        """The time in the run at which charts end. It moves on when the samples stop, which leaves a gap."""
        return self.now if self.over else self._newest + self.stale_seconds

    @property
    def units(self) -> list[Device]:
        """The chosen devices that programs run on: whole GPUs and slices, but no sliced board."""
        devices = sorted(self.devices.values(), key=lambda device: (device["node"] or "", device["number"]))
        sliced = {one["parent"] for one in devices if not one["gone"] or self.board(one)["gone"]}
        units = [device for device in devices if device["id"] not in sliced]
        return [unit for unit in units if unit["chosen"]] or units

    @property
    def only_others_work(self) -> bool:
        """Whether GPUs are sampled on which nothing of mine runs. Their findings are then no advice for me."""
        return self.status["mode"] == "remote" and all(
            unit["processes"] is not None and all(process["mine"] is False for process in unit["processes"])
            for unit in self.units
        )

    def board(self, device: Device) -> Device:
        """A whole GPU is its own board."""
        return self.devices.get(device["parent"], device)

    def series(self, device: Device) -> DrawnSamples:
        """The device's samples."""
        if device["number"] not in self._series:
            self._series[device["number"]] = DrawnSamples(list(METRICS))
        return self._series[device["number"]]

    def activity(self, device: Device) -> str | None:
        """The best measure of activity that the device gives."""
        return next((name for name in (*ACTIVITY, "awake") if name in self.series(device).seen), None)

    def busy(self, device: Device) -> str | None:
        """The metric that tells how much of the time the device ran any kernel."""
        return next((name for name in BUSY if name in self.series(device).seen), None)

    def value(self, device: Device, name: str | None) -> float:
        """The present value. With `shows_means` it is the run's mean, or for memory its peak."""
        if name is None or self.stale_seconds:
            return math.nan
        device = self.board(device) if METRICS[name].scope == "board" else device
        if self.shows_means:
            of_device = (self.figures or {}).get("devices", {}).get(device["number"], {})
            figure = of_device.get(name, [None, None])[name == "mem_used"]
            return math.nan if figure is None else float(figure)
        moment = min(self.status["lastAlive"] or self._newest, self._newest)
        return self.series(device).latest(name, moment, self.status["staleAfter"])

    @property
    def speed(self) -> tuple[float, str | None]:
        """The present work per second and its unit, or with `shows_means` those of the whole run."""
        if self.shows_means and (whole := (self.figures or {}).get("speed")):
            return whole["rate"], whole["unit"]
        if self.shows_means or self.stale_seconds:
            return math.nan, self.status["speedUnit"]
        oldest = max(self.status["staleAfter"], self.status["speedLasts"])
        return self.speeds.latest("speed", self.status["lastAlive"] or self.now, oldest), self.status[
            "speedUnit"
        ]
