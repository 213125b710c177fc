"""Whose a device's activity and memory are.

The driver measures a whole GPU or slice, whoever uses it. This module reads the list of processes to tell when
those values are not the program's alone, and gives the program's own in their place, or NaN.
"""

import re
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.devices import SMALLEST_CONTEXT
from gpuwidget.metrics import BUSY, METRICS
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


class Sharing(NamedTuple):
    """What else was on a device. The arrays have a value for each of the device's rows of `Recording.samples`."""

    kind: Literal["shared", "absent", "unmatched"]
    """"shared": others were on it beside my processes. "absent": others were on it, and none of mine was seen.
    "unmatched": it cannot be told whose its processes are, as in a container that is given the host's pids."""
    rows: np.ndarray
    contended: Flags
    """Whether another process worked, or may have."""
    own_busy: Floats
    own_memory: Floats
    others_memory: float
    """The most bytes that the other processes held together."""
    others: int
    """The most other processes at one time."""
    share: float
    """The fraction of the time that they were there."""

    @property
    def competed(self) -> bool:
        """Whether others worked for enough of the time to have slowed the program."""
        return bool(self.contended.mean() >= _LEAST_SHARE)

    @property
    def notable(self) -> bool:
        """Whether the others were there for long enough, or held enough, to tell the user."""
        return self.share >= _LEAST_SHARE or self.others_memory >= _MUCH_MEMORY

    def own(self, metric: str, measured: Floats) -> Floats:
        """The program's part of a metric's values in `rows`."""
        if metric == "mem_used":
            return np.where(np.isnan(measured), np.nan, self.own_memory)
        if metric not in _OF_THE_WORK:
            return measured
        return np.where(
            self.contended, np.minimum(self.own_busy, measured) if metric in BUSY else np.nan, measured
        )


class Owners(NamedTuple):
    """What the list of processes says of a run's working devices."""

    shared: dict[str, Sharing]
    """By id, the devices whose values are not known to be the program's alone."""
    presumed: list[str]
    """The devices whose pids cannot be matched, but that have no more processes than the program accounts for."""


def find_owners(recording: Recording) -> Owners:
    """Tell the program's processes from the others on each working device."""
    listed, owners = recording.processes, Owners({}, [])
    if listed["mine"].to_numpy(bool, na_value=False).all():
        return owners
    nodes, working = recording.devices["node"].fillna(""), recording.working_devices
    tables = (recording.work, recording.stacks, recording.allocator)
    reporters = pd.concat(
        [listed.assign(node="")[:0][["node", "pid"]], *map(_processes_in, tables)]
    ).drop_duplicates()
    for node, on_node in listed.groupby(listed["device"].map(nodes)):
        near = reporters if nodes.nunique() == 1 else reporters[reporters["node"] == node]
        # A task that srun starts is no descendant of the program, but it reports to the recording.
        matched = on_node["mine"].notna()
        mine = on_node["mine"].fillna(False).astype(bool) | (matched & on_node["pid"].isin(near["pid"]))
        histories = {
            str(device): _History(recording, str(device), rows, mine[rows.index])
            for device, rows in on_node[on_node["device"].isin(working.index)].groupby("device")
        }
        histories = {device: history for device, history in histories.items() if history.others}
        if mine.any() or matched.all():
            # With no sign of a program, as when only devices are recorded, the others' work is the subject.
            if mine.any() or len(near):
                owners.shared.update((device, one.sharing()) for device, one in histories.items())
            continue
        # Devices that nobody named may be anybody's, so there the program must account for all their processes.
        unnamed = sum(one.workers for device, one in histories.items() if working["assumed"][device])
        for device, history in histories.items():
            if (unnamed if working["assumed"][device] else history.workers) <= max(1, len(near)):
                owners.presumed.append(device)
            else:
                owners.shared[device] = history.sharing()._replace(kind="unmatched")
    return owners


def _processes_in(table: pd.DataFrame) -> pd.DataFrame:
    """The processes that reported, without the workers of data loaders, which are on no GPU."""
    rows = table[table["parent"].isna()] if "parent" in table else table
    return rows[["node", "pid"]].drop_duplicates()


class _History:
    """Sums over one device's processes, as they stood at each of its samples."""

    def __init__(
        self, recording: Recording, device: str, listed: pd.DataFrame, mine: "pd.Series[bool]"
    ) -> None:
        samples = recording.samples
        self._rows = np.flatnonzero(samples["device"] == device)
        self._moments, self._dt = (samples[name].to_numpy()[self._rows] for name in ("elapsed", "dt"))
        self._listed_at, self._pids = listed["elapsed"].to_numpy(), listed["pid"].to_numpy()
        running, self._memory, self._busy = (
            listed[name].to_numpy() for name in ("running", "memory", "busy")
        )
        self._mine, self._other = running & mine.to_numpy(), running & ~mine.to_numpy()
        desktop = np.array([bool(_DESKTOP.match(name or "")) for name in listed["name"]])
        may_work = ~(self._memory < SMALLEST_CONTEXT) & ~desktop
        self._working = self._other & np.where(np.isnan(self._busy), may_work, self._busy >= _AT_WORK)
        self._neighbours = self._sum(self._working | (self._other & (self._memory >= _MUCH_MEMORY)))
        self.others = round(self._neighbours.max(initial=0))
        """The most other processes that worked or held much memory at one time."""
        self.workers = round(self._sum(self._working).max(initial=0))
        """The most other processes that worked at one time."""

    def _sum(self, values: Floats | Flags, ahead: float = 0.0) -> Floats:
        """A row of `Recording.processes` holds until its process's next, so the sum changes by their difference."""
        values = np.nan_to_num(values.astype(float))
        earlier = pd.Series(values).groupby(self._pids).shift(fill_value=0).to_numpy()
        sums = np.concatenate([[0], np.cumsum(values - earlier)])
        return np.asarray(sums[self._listed_at.searchsorted(self._moments + ahead + 1e-6)])

    def _own(self, values: Floats, ahead: float = 0.0) -> Floats:
        """The sum over my processes, which is unknown if any one's value is."""
        unknown = self._sum(self._mine & np.isnan(values), ahead) > 0
        return np.where(unknown, np.nan, self._sum(np.where(self._mine, values, 0), ahead))

    def sharing(self) -> Sharing:
        present = self._sum(self._mine) > 0
        contended = (self._sum(self._working) > 0) | (self._sum(self._working, _LISTING_LAG) > 0)
        # A process's activity is reported after the time that it covers.
        busy, memory = self._own(self._busy, _LISTING_LAG / 2), self._own(self._memory)
        unknown = contended & np.isnan(busy)
        if not present.any() or 2 * unknown[present].sum() > present.sum():
            # The few moments that are left would pass for the whole run.
            contended, busy = np.ones_like(contended), np.full(len(busy), np.nan)
        elif unknown.any():
            busy[~present] = np.nan
        return Sharing(
            "shared" if present.any() else "absent",
            self._rows,
            contended,
            busy,
            memory if present.any() else np.full(len(memory), np.nan),
            float(self._sum(np.where(self._other, self._memory, 0)).max()),
            self.others,
            float(self._dt[self._neighbours > 0].sum() / (self._dt.sum() or 1)),
        )
