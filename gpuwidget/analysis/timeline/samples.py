"""A recording's samples as plain arrays: a block of rows at a time, or one metric of one device."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuwidget.analysis.timeline.sharing import Owners, Sharing, find_owners
from gpuwidget.metrics import BUSY, METRICS
from gpuwidget.recording.blocks import blocks, is_unread
from gpuwidget.recording.clock import Flags, Floats
from gpuwidget.recording.excerpt import energy_rates
from gpuwidget.recording.model import Recording

_Result = TypeVar("_Result")
_RECENT_RESULTS = 2
_TIMES = ("elapsed", "dt")
_FEW_ROWS = 10_000
"""An excerpt with no more samples than this, such as a run's last seconds, takes no room from the whole run."""


def busy_of(gpu_util: Floats, engine_active: Floats) -> Floats:
    """Busy is the first of the two metrics in `BUSY` where a device has it, and the second elsewhere."""
    return np.where(np.isnan(gpu_util), engine_active, gpu_util)


class Columns(dict[str, Floats]):
    """A block's columns, fetched on first use. "busy" is one more, and energy is in joules per second.

    For the devices in `shared`, which are given by number, they hold the program's own part.
    """

    def __init__(self, block: pd.DataFrame, shared: dict[int, Sharing], readings: Floats | None) -> None:
        self._block, self._shared, self._readings = block, shared, readings
        self.device: NDArray[np.integer] = block["device"].cat.codes.to_numpy()
        """Each row's place in `Recording.devices`, or -1."""

    def of(self, devices: Iterable[int]) -> Flags:
        """Which rows are of these devices, and cover some time."""
        return np.isin(self.device, list(devices)) & (self["dt"] > 0)

    @cached_property
    def by_device(self) -> list[NDArray[np.intp]]:
        """For each device, the places of its rows that cover some time, in order of time."""
        device, elapsed = np.where(self["dt"] > 0, self.device, -1), self["elapsed"]
        in_order = (elapsed[1:] >= elapsed[:-1]).all()
        order = np.argsort(device, kind="stable") if in_order else np.lexsort((elapsed, device))
        starts = device[order].searchsorted(np.arange(len(self._block["device"].cat.categories) + 1))
        return [order[start:end] for start, end in pairwise(starts.tolist())]

    def __missing__(self, name: str) -> Floats:
        if name == "busy":
            values = busy_of(*(self[metric] for metric in BUSY))
        else:
            block = self._block
            values = energy_rates(block, self._readings) if name == "energy" else block[name].to_numpy()
        if name in METRICS and self._shared:
            values = values.copy()
            for device, sharing in self._shared.items():
                rows = np.flatnonzero(self.device == device)
                values[rows] = sharing.own(name, self["elapsed"][rows], values[rows])
        self[name] = values
        return values


class _Packed(NamedTuple):
    """An array as its distinct values and a small number for each item. A driver's readings repeat a great deal."""

    distinct: Floats
    places: NDArray[np.unsignedinteger]


def _packed(values: Floats) -> _Packed | Floats:
    places, distinct = pd.factorize(values, use_na_sentinel=False)
    few = len(distinct) < len(values) / 4
    return _Packed(distinct, places.astype(np.min_scalar_type(len(distinct)))) if few else values


class Samples:
    """A recording's samples. All that reads a shared device's values from here judges the program alone.

    Samples that are on disk are many. Their columns are held packed, and only for the recording that last read
    one, so that comparing many such runs takes little more memory than summarising one.
    """

    _holder: ClassVar[Callable[[], "Samples | None"]] = lambda: None

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._on_disk = is_unread(recording, "samples")
        self.numbers = {device: number for number, device in enumerate(recording.devices.index.tolist())}
        """Each device's place in `Recording.devices`, by id."""
        self._in_memory: dict[bool, list[Columns]] = {}
        self._by_device: dict[str, list[_Packed | Floats]] = {}
        self._results: dict[Hashable, Any] = {}

    @cached_property
    def owners(self) -> Owners:
        """Which devices are not the program's alone."""
        return find_owners(self._recording, self.of_device)

    def blocks(self, names: Iterable[str], *, measured: bool = False) -> Iterator[Columns]:
        """The rows, with `elapsed`, `dt` and these metrics. `measured` keeps the work of a device's other users in."""
        if not self._on_disk and measured in self._in_memory:
            return iter(self._in_memory[measured])
        shared = {} if measured else {self.numbers[id_]: one for id_, one in self.owners.shared.items()}
        stored = [metric for name in names for metric in (BUSY if name == "busy" else [name])]
        readings = np.zeros(len(self.numbers) + 1) if self._on_disk else None
        found = (
            Columns(block, shared, readings)
            for block in blocks(self._recording, "samples", ["device", "elapsed", "dt", *stored])
        )
        return found if self._on_disk else iter(self._in_memory.setdefault(measured, list(found)))

    def count(self, device: str) -> int:
        """How many samples of a device cover some time."""
        return self._counts[self.numbers[device]]

    def of_device(self, name: str, device: str) -> Floats:
        """One column of those samples, in order of time."""
        if (column := self._by_device.get(name)) is None:
            columns = self._split(_TIMES if name in _TIMES else [name])
            self._by_device.update(columns)
            column = columns[name]
        values = column[self.numbers[device]]
        return values.distinct.take(values.places) if isinstance(values, _Packed) else values

    def remembered(self, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        """A result that is as large as a device's samples. For samples on disk, only the latest are kept."""
        results = self._results
        if key not in results:
            if self._on_disk:
                results = self._results = dict(list(results.items())[1 - _RECENT_RESULTS :])
            results[key] = compute()
        found: _Result = results[key]
        return found

    @cached_property
    def _counts(self) -> list[int]:
        return [len(self.of_device("dt", device)) for device in self.numbers]

    def _split(self, names: Sequence[str]) -> dict[str, list[_Packed | Floats]]:
        """Some columns, each as an array for each device."""
        pieces: dict[str, list[list[Floats]]] = {name: [[] for _ in self.numbers] for name in names}
        held = 0
        for block in self.blocks(names, measured=names == _TIMES):
            if self._on_disk and (held := held + len(block.device)) > _FEW_ROWS:
                self._take_over()
            for name, devices in pieces.items():
                for own, rows in zip(devices, block.by_device, strict=False):
                    own.append(block[name][rows])
        return {name: self._joined(pieces.pop(name)) for name in names}

    def _joined(self, devices: list[list[Floats]]) -> list[_Packed | Floats]:
        found: list[_Packed | Floats] = []
        previous = np.empty(0)
        for pieces in devices:
            values = pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0), *pieces])
            pieces.clear()
            if not self._on_disk:
                found.append(values)
            elif found and np.array_equal(values, previous):
                found.append(found[-1])  # The devices of a node are sampled at the same times.
            else:
                found.append(_packed(values))
            previous = values
        return found

    def _take_over(self) -> None:
        """Let the recording on disk that was read last give up its columns."""
        if (other := Samples._holder()) is not None and other is not self:
            other._by_device, other._results = {}, {}
        Samples._holder = weakref.ref(self)
