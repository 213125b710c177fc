"""Whose a device's activity and memory are.

The driver measures a whole GPU or slice, whoever uses it. This module reads the list of processes to tell when
those values are not the program's alone, and gives the program's own in their place, or NaN.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuwidget.devices import SMALLEST_CONTEXT
from gpuwidget.metrics import BUSY, METRICS
from gpuwidget.recording.blocks import distinct
from gpuwidget.recording.clock import Flags, Floats
from gpuwidget.recording.model import Recording
from gpuwidget.units import GIB

_AT_WORK = 5
"""A process works if it keeps the GPU busy for this percentage of the time."""
_MUCH_MEMORY = GIB
"""A neighbour that rests matters only if it holds this much."""
_LISTING_LAG = 2.0
"""Seconds. A process may have been on a device this long before the sampler lists it."""
_LEAST_SHARE = 0.05
"""Neighbours that are there for a smaller fraction of the time are not worth a word."""
_DESKTOP = re.compile(r"X$|Xorg|Xwayland|gnome-|kwin|plasma|mutter|firefox|chrom|code$")
"""Programs that draw the screen. They are taken to rest, unless the driver says that they work."""
_OF_THE_WORK = tuple(
    name for name, metric in METRICS.items() if metric.unit in ("%", "B/s") or name == "energy"
)
"""The metrics to which every process at work adds."""
_LISTED = ("elapsed", "pid", "name", "running", "memory", "busy")


class _Steps(NamedTuple):
    """A sum over some of a device's processes, which holds from one row of `Recording.processes` to the next."""

    times: Floats
    levels: Floats
    """The first is for the time before any row."""

    def at(self, moments: Floats, ahead: float = 0.0) -> Floats:
        return np.asarray(self.levels[self.times.searchsorted(moments + ahead + 1e-6)])


class Sharing(NamedTuple):
    """What else was on a device."""

    kind: Literal["shared", "absent", "unmatched"]
    """"shared": others were on it beside my processes. "absent": others were on it, and none of mine was seen.
    "unmatched": it cannot be told whose its processes are, as in a container that is given the host's pids."""
    working: _Steps | None
    """How many other processes worked, or may have. None means that some are taken to have worked throughout."""
    own_busy: _Steps
    own_memory: _Steps
    competed: bool
    """Whether others worked for enough of the time to have slowed the program."""
    busy_known: bool
    """Whether the program's own activity is known for any of the time in which others worked."""
    others_memory: float
    """The most bytes that the other processes held together."""
    others: int
    """The most other processes at one time."""
    share: float
    """The fraction of the time that they were there."""

    @property
    def notable(self) -> bool:
        """Whether the others were there for long enough, or held enough, to tell the user."""
        return self.share >= _LEAST_SHARE or self.others_memory >= _MUCH_MEMORY

    def own(self, metric: str, moments: Floats, measured: Floats) -> Floats:
        """The program's part of a metric's values, which were measured at these moments."""
        if metric == "mem_used":
            return np.where(np.isnan(measured), np.nan, self.own_memory.at(moments))
        if metric not in _OF_THE_WORK:
            return measured
        own = np.minimum(self.own_busy.at(moments), measured) if metric in BUSY else np.nan
        return np.where(_contended(self.working, moments), own, measured)


def _contended(working: _Steps | None, moments: Floats) -> Flags:
    """Whether another process worked at each moment, or may have."""
    if working is None:
        return np.ones(len(moments), dtype=bool)
    return (working.at(moments) > 0) | (working.at(moments, _LISTING_LAG) > 0)


class Owners(NamedTuple):
    """What the list of processes says of a run's working devices."""

    shared: dict[str, Sharing]
    """By id, the devices whose values are not known to be the program's alone."""
    presumed: list[str]
    """The devices whose pids cannot be matched, but that have no more processes than the program accounts for."""


def find_owners(recording: Recording, column: Callable[[str, str], Floats]) -> Owners:
    """Tell the program's processes from the others on each working device.

    `column` gives "elapsed" or "dt" of a device's samples.
    """
    listed, owners = recording.processes, Owners({}, [])
    mine = listed["mine"].to_numpy(bool, copy=True, na_value=False)
    if mine.all():
        return owners
    # These are arrays, because cutting a frame for each device would be a third of a live panel's CPU time.
    columns = {name: listed[name].to_numpy() for name in _LISTED} | {"mine": mine}
    matched = ~listed["mine"].array.isna()
    nodes = {device: node or "" for device, node in recording.devices["node"].items()}
    one_node, assumed = len(set(nodes.values())) == 1, recording.working_devices["assumed"].to_dict()
    reporters = _reporters(recording)
    for node, rows_of in _rows_by_node(listed, nodes).items():
        near = [pid for place, pid in reporters if one_node or place == node]
        on_node = np.concatenate(list(rows_of.values()))
        # A task that srun starts is no descendant of the program, but it reports to the recording.
        mine[on_node] |= matched[on_node] & np.isin(columns["pid"][on_node], near)
        histories = {
            device: _History(column, device, {name: values[rows] for name, values in columns.items()})
            for device, rows in rows_of.items()
            if device in assumed
        }
        histories = {device: history for device, history in histories.items() if history.others}
        if (any_mine := mine[on_node].any()) or matched[on_node].all():
            # With no sign of a program, as when only devices are recorded, the others' work is the subject.
            if any_mine or len(near):
                owners.shared.update((device, one.sharing()) for device, one in histories.items())
            continue
        # Devices that nobody named may be anybody's, so there the program must account for all their processes.
        unnamed = sum(one.workers for device, one in histories.items() if assumed[device])
        for device, history in histories.items():
            if (unnamed if assumed[device] else history.workers) <= max(1, len(near)):
                owners.presumed.append(device)
            else:
                owners.shared[device] = history.sharing()._replace(kind="unmatched")
    return owners


def _rows_by_node(listed: pd.DataFrame, nodes: Mapping[Any, str]) -> dict[str, dict[str, NDArray[np.intp]]]:
    """For each node and each of its devices, the places of that device's rows."""
    found: dict[str, dict[str, NDArray[np.intp]]] = {}
    rows_of = listed.groupby("device").indices
    for node, device in sorted((node, device) for device, node in nodes.items() if device in rows_of):
        found.setdefault(node, {})[device] = np.asarray(rows_of[device])
    return found


def _reporters(recording: Recording) -> set[tuple[str | None, int]]:
    """The node and pid of each process that reported, without the workers of data loaders, which are on no GPU."""
    found = {one for table in ("work", "allocator") for one in distinct(recording, table, ["node", "pid"])}
    sampled = distinct(recording, "stacks", ["node", "pid", "parent"])
    return found | {(node, pid) for node, pid, parent in sampled if parent is None}


class _History:
    """Sums over one device's processes, as they stood at each of its samples."""

    def __init__(
        self, column: Callable[[str, str], Floats], device: str, listed: Mapping[str, NDArray[Any]]
    ) -> None:
        self._column, self._device = column, device
        self._listed_at, self._earlier = listed["elapsed"], _earlier_rows(listed["pid"])
        self._memory, self._busy = listed["memory"], listed["busy"]
        self._mine, self._other = listed["running"] & listed["mine"], listed["running"] & ~listed["mine"]
        desktop = np.array([bool(_DESKTOP.match(name or "")) for name in listed["name"]])
        may_work = ~(self._memory < SMALLEST_CONTEXT) & ~desktop
        self._working = self._other & np.where(np.isnan(self._busy), may_work, self._busy >= _AT_WORK)
        self._neighbours = self._sum(self._working | (self._other & (self._memory >= _MUCH_MEMORY)))
        moments = column("elapsed", device)
        self.others = round(self._neighbours.at(moments).max(initial=0))
        """The most other processes that worked or held much memory at one time."""
        self.workers = round(self._sum(self._working).at(moments).max(initial=0))
        """The most other processes that worked at one time."""

    def _sum(self, values: Floats | Flags) -> _Steps:
        """A row of `Recording.processes` holds until its process's next, so the sum changes by their difference."""
        known = np.concatenate([[0.0], np.where(np.isnan(values), 0, values)])
        known[1:] -= known[self._earlier + 1]
        return _Steps(self._listed_at, known.cumsum())

    def _own(self, values: Floats) -> Floats:
        """The levels of the sum over my processes, which is unknown if any one's value is."""
        unknown = self._sum(self._mine & np.isnan(values)).levels > 0
        return np.where(unknown, np.nan, self._sum(np.where(self._mine, values, 0)).levels)

    def sharing(self) -> Sharing:
        moments, dt = (self._column(name, self._device) for name in ("elapsed", "dt"))
        mine, never = self._sum(self._mine), _Steps(np.empty(0), np.array([np.nan]))
        present = mine.at(moments) > 0
        working: _Steps | None = self._sum(self._working)
        # A process's activity is reported after the time that it covers.
        busy = _Steps(self._listed_at - _LISTING_LAG / 2, self._own(self._busy))
        unknown = _contended(working, moments) & np.isnan(busy.at(moments))
        if not present.any() or 2 * unknown[present].sum() > present.sum():
            working, busy = None, never  # The few moments that are left would pass for the whole run.
        elif unknown.any():
            busy = _only_while(busy, mine)
        contended = _contended(working, moments)
        return Sharing(
            "shared" if present.any() else "absent",
            working,
            busy,
            _Steps(self._listed_at, self._own(self._memory)) if present.any() else never,
            bool(contended.mean() >= _LEAST_SHARE),
            not np.isnan(busy.at(moments[contended])).all(),
            float(self._sum(np.where(self._other, self._memory, 0)).at(moments).max()),
            self.others,
            float(dt[self._neighbours.at(moments) > 0].sum() / (dt.sum() or 1)),
        )


def _earlier_rows(pids: NDArray[np.int64]) -> NDArray[np.intp]:
    """For each row, the place of the row before it that has the same pid, or -1."""
    order, earlier = pids.argsort(kind="stable"), np.full(len(pids), -1, np.intp)
    earlier[order[1:]] = np.where(pids[order[1:]] == pids[order[:-1]], order[:-1], -1)
    return earlier


def _only_while(steps: _Steps, present: _Steps) -> _Steps:
    """The same steps, but unknown wherever `present` is 0."""
    times = np.union1d(steps.times, present.times)
    levels, counts = (
        one.levels[np.append(0, one.times.searchsorted(times, "right"))] for one in (steps, present)
    )
    return _Steps(times, np.where(counts > 0, levels, np.nan))
