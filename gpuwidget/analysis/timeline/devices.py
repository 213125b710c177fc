"""Each working device's samples as plain arrays, which is what keeps findings cheap enough for a live panel."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwidget.analysis.description import working_facts
from gpuwidget.analysis.timeline.sharing import Owners, find_owners
from gpuwidget.metrics import BUSY, METRICS
from gpuwidget.recording.clock import Flags, Floats
from gpuwidget.recording.excerpt import energy_rates
from gpuwidget.recording.model import Recording


class Series(NamedTuple):
    """The known values of one metric on one device, in order of time."""

    elapsed: Floats
    dt: Floats
    values: Floats

    @property
    def seconds(self) -> float:
        """The time that the samples cover."""
        return float(self.dt.sum())

    @property
    def mean(self) -> float:
        """The mean, weighted by time. It is NaN if there are no samples."""
        return float((self.values * self.dt).sum() / self.seconds) if len(self.dt) else np.nan

    def share(self, chosen: Flags) -> float:
        """The fraction of the time that the chosen samples cover."""
        return float(self.dt[chosen].sum() / self.seconds)

    def quantile(self, fraction: float) -> float:
        """The value under which this fraction of the time lies."""
        order = np.argsort(self.values)
        return float(self.values[order[np.searchsorted(np.cumsum(self.dt[order]), fraction * self.seconds)]])

    def where(self, chosen: Flags | slice) -> "Series":
        """The chosen samples."""
        return Series(self.elapsed[chosen], self.dt[chosen], self.values[chosen])

    def between(self, first: float, last: float) -> "Series":
        """The samples that end from `first` to `last`."""
        return self.where(slice(self.elapsed.searchsorted(first), self.elapsed.searchsorted(last, "right")))


def busy_of(gpu_util: Floats, engine_active: Floats) -> Floats:
    """Busy is the first of the two metrics in `BUSY` where a device has it, and the second elsewhere."""
    return np.where(np.isnan(gpu_util), engine_active, gpu_util)


class Columns(dict[str, Floats]):
    """A recording's sample columns, fetched on first use. "busy" is one more, and energy is in joules per second.

    Where a device is shared they hold the program's own part, so all that reads them judges the program alone.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    @cached_property
    def owners(self) -> Owners:
        """Which devices are not the program's alone."""
        return find_owners(self._recording)

    def measured(self, name: str) -> Floats:
        """A column with the work of all the devices' users in it."""
        samples = self._recording.samples
        return energy_rates(samples) if name == "energy" else samples[name].to_numpy()

    def __missing__(self, name: str) -> Floats:
        values = busy_of(*(self[metric] for metric in BUSY)) if name == "busy" else self.measured(name)
        if name in METRICS and self.owners.shared:
            values = values.copy()
            for sharing in self.owners.shared.values():
                values[sharing.rows] = sharing.own(name, values[sharing.rows])
        self[name] = values
        return values


class SampledDevice:
    """One working device with its samples. A slice's board metrics are its board's."""

    def __init__(
        self, facts: dict[str, Any], columns: Columns, rows: NDArray[np.intp], board_rows: NDArray[np.intp]
    ) -> None:
        self.facts = facts
        """Its row of `Recording.devices`, with its id under "device"."""
        self.id: str = facts["device"]
        self.rows = rows
        """Its places in `Recording.samples`, in order of time."""
        self.sharing = columns.owners.shared.get(self.id)
        """What else was on it, or None if it was the program's alone as far as is known."""
        self.contended = self.sharing is not None and self.sharing.competed
        """Others worked on it, so how much the program did says nothing of how much it could have done."""
        self.in_doubt = self.sharing is not None and self.sharing.kind != "shared"
        """Others were on it, and the program is not known to have been."""
        self._columns = columns
        self._board_rows = board_rows

    def series(self, metric: str) -> Series:
        """The metric's known values."""
        rows = self._board_rows if metric in METRICS and METRICS[metric].scope == "board" else self.rows
        values = self._columns[metric][rows]
        known = np.isfinite(values)
        rows = rows[known]
        return Series(self._columns["elapsed"][rows], self._columns["dt"][rows], values[known])


def sampled_devices(recording: Recording, columns: Columns) -> list[SampledDevice]:
    """A `SampledDevice` for each working device."""
    ids = list(recording.devices.index)
    codes = recording.samples["device"].cat.codes.to_numpy()
    codes = np.where(columns["dt"] > 0, codes, -1)  # A row that covers no time has no weight.
    order = np.lexsort((columns["elapsed"], codes))
    starts = np.searchsorted(codes[order], np.arange(len(ids) + 1))
    rows = {device: order[starts[at] : starts[at + 1]] for at, device in enumerate(ids)}
    return [
        SampledDevice(facts, columns, rows[facts["device"]], rows.get(facts["parent"], rows[facts["device"]]))
        for facts in working_facts(recording)
    ]
