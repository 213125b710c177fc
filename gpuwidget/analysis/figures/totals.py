"""The one definition of a mean, a peak and energy, for samples that come all at once or a few at a time."""

from collections.abc import Iterable, Sequence
from copy import deepcopy

import numpy as np
from numpy.typing import NDArray

from gpuwidget.analysis.timeline.samples import busy_of
from gpuwidget.metrics import BUSY, METRICS
from gpuwidget.recording.clock import Flags, Floats, SpanClock, covers_enough

COLUMN = {name: number for number, name in enumerate(METRICS)}
"""Where each metric is in the arrays that `Totals` takes and gives."""

_ENERGY = COLUMN["energy"]
_BLOCK_ROWS = 1 << 12
"""A block's temporary arrays stay in the CPU's cache, so that the time grows only linearly over days of samples."""


class Totals:
    """Running sums for each device and metric. Means are weighted by time, and unknown values count for nothing.

    Energy is the mean of the metered power, times the seconds that are asked about. It is unknown where the meter
    was not read for most of those seconds, so that time without a reading never counts as time without power.
    """

    def __init__(self, device_count: int, *, gaps_checked: bool = False) -> None:
        """`gaps_checked` is for an excerpt, which already has no energy wherever too much of it was unmetered."""
        shape = (len(METRICS), device_count)
        self._seconds, self._sums = np.zeros(shape), np.zeros(shape)
        self._peaks = np.full(shape, np.nan)
        self._metered = np.zeros(device_count)
        self._longest_sample = np.inf if gaps_checked else 0.0
        self.measured = False
        """Whether any sample has counted."""

    def add(
        self,
        device: NDArray[np.integer],
        elapsed: Floats,
        dt: Floats,
        values: Floats | Sequence[Floats | None],
        clock: SpanClock | None = None,
    ) -> None:
        """Count samples, each of which covers the `dt` seconds that end at its `elapsed`.

        `device` holds numbers from 0; a higher one than before makes room for itself, and a negative one is
        left out. `values` has a row for each sample and a column for each metric, or is a list of those
        columns, with None for any that is unknown. Its energy is in joules per second. With a `clock`, only the
        samples inside its spans count.
        """
        if not len(device):
            return
        self._make_room(int(device.max()) + 1)
        weights, counts = clock.weigh(elapsed, dt) if clock else (dt, np.ones(len(dt), dtype=bool))
        (rows,) = np.nonzero((counts | (weights > 0)) & (device >= 0))
        self._longest_sample = dt[rows].max(initial=self._longest_sample)
        if isinstance(values, np.ndarray):
            metrics, given = np.arange(len(METRICS)), []
        else:
            metrics = np.flatnonzero([one is not None for one in values])
            given = [one for one in values if one is not None]
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            block = block[np.argsort(device[block], kind="stable")]
            columns = values[block].T if isinstance(values, np.ndarray) else [one[block] for one in given]
            self._add_sorted(
                device[block], weights[block], counts[block], metrics, np.asarray(columns, dtype=float)
            )

    def _add_sorted(
        self,
        device: NDArray[np.integer],
        weights: Floats,
        counts: Flags,
        metrics: NDArray[np.intp],
        columns: Floats,
    ) -> None:
        starts = np.flatnonzero(np.concatenate([[True], device[1:] != device[:-1]]))
        devices = device[starts]
        for energy in columns[metrics == _ENERGY]:
            self._metered[devices] += np.add.reduceat(~np.isnan(energy) * weights, starts)
        columns[:, ~counts] = np.nan
        parts, cells = columns * weights, (metrics[:, None], devices)
        parts[np.isnan(parts)] = 0
        self._sums[cells] += np.add.reduceat(parts, starts, axis=1)
        self._seconds[cells] += np.add.reduceat(~np.isnan(columns) * weights, starts, axis=1)
        self._peaks[cells] = np.fmax(self._peaks[cells], np.fmax.reduceat(columns, starts, axis=1))
        self.measured |= bool(counts.any())

    def _make_room(self, device_count: int) -> None:
        if (more := device_count - len(self._metered)) > 0:
            widths = ((0, 0), (0, more))
            self._seconds, self._sums = np.pad(self._seconds, widths), np.pad(self._sums, widths)
            self._peaks = np.pad(self._peaks, widths, constant_values=np.nan)
            self._metered = np.pad(self._metered, (0, more))

    def copy(self) -> "Totals":
        """Totals that can be added to without changing these."""
        return deepcopy(self)

    def by_device(self, devices: Iterable[int], seconds: float) -> tuple[Floats, Floats]:
        """The means and the peaks, each with a row for each device and a column for each metric; NaN if unknown.

        In both, energy is the joules of `seconds`, the time that the samples were taken from.
        """
        numbers = list(devices)
        self._make_room(max(numbers, default=-1) + 1)
        known = self._seconds[:, numbers]
        means, peaks = self._sums[:, numbers] / np.where(known > 0, known, np.nan), self._peaks[:, numbers]
        metered = covers_enough(self._metered[numbers], seconds, self._longest_sample)
        means[_ENERGY] = peaks[_ENERGY] = np.where(metered, means[_ENERGY] * seconds, np.nan)
        return means.T, peaks.T

    def overall(self, devices: Iterable[int], seconds: float) -> dict[str, float | None]:
        """The key figures of some devices together, each None if unknown.

        `sm_active` and `busy` are the means of the devices that report them, `peak_memory` is the fullest
        device's, and `energy` is the sum, known only if every device's part is.
        """
        means, peaks = self.by_device(devices, seconds)
        figures = {
            "sm_active": mean_of_known(column(means, "sm_active")),
            "busy": mean_of_known(column(means, "busy")),
            "peak_memory": np.fmax.reduce(column(peaks, "mem_used"), initial=np.nan),
            "energy": column(means, "energy").sum() if len(means) else np.nan,
        }
        return {name: None if np.isnan(value) else float(value) for name, value in figures.items()}

    def joules_per_unit(self, devices: Iterable[int], seconds: float, rate: float) -> float:
        """The energy of one unit of work, given that these are the totals of `seconds` of work at that rate."""
        joules = self.overall(devices, seconds)["energy"]
        return joules / (seconds * rate) if joules is not None and seconds * rate > 0 else np.nan


def column(table: Floats, metric: str) -> Floats:
    """Each device's value of a metric, or of "busy", from a table of `Totals.by_device`."""
    return busy_of(*(column(table, name) for name in BUSY)) if metric == "busy" else table[:, COLUMN[metric]]


def mean_of_known(values: Floats) -> float:
    """The mean of the values that are not NaN, or NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan
