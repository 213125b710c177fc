"""Each working device's samples as plain arrays, which is what keeps findings cheap enough for a live panel."""

from typing import Any, NamedTuple

import numpy as np

from gpuwidget.analysis.timeline.samples import Samples
from gpuwidget.analysis.timeline.samples import busy_of as busy_of
from gpuwidget.metrics import METRICS
from gpuwidget.recording.clock import Flags, Floats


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


class SampledDevice:
    """One working device with its samples. A slice's board metrics are its board's."""

    def __init__(self, facts: dict[str, Any], samples: Samples) -> None:
        self.facts = facts
        """Its row of `Recording.devices`, with its id under "device"."""
        self.id: str = facts["device"]
        self.number = samples.numbers[self.id]
        """Its place in `Recording.devices`."""
        self.sharing = samples.owners.shared.get(self.id)
        """What else was on it, or None if it was the program's alone as far as is known."""
        self.contended = self.sharing is not None and self.sharing.competed
        """Others worked on it, so how much the program did says nothing of how much it could have done."""
        self.in_doubt = self.sharing is not None and self.sharing.kind != "shared"
        """Others were on it, and the program is not known to have been."""
        self._samples = samples
        self._board = facts["parent"] if facts["parent"] in samples.numbers else self.id

    @property
    def count(self) -> int:
        """How many samples it has."""
        return self._samples.count(self.id)

    def series(self, metric: str) -> Series:
        """The metric's known values. They are shared with other callers, so they must not be changed."""
        device = self._board if metric in METRICS and METRICS[metric].scope == "board" else self.id
        values = self._samples.of_device(metric, device)
        series = Series(
            self._samples.of_device("elapsed", device), self._samples.of_device("dt", device), values
        )
        known = np.isfinite(values)
        return series if known.all() else series.where(known)
