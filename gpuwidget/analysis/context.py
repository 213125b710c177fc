"""What findings need beyond a device's samples. Each part is looked up only once a rule asks for it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuwidget.analysis.tracks import Floats, Series
from gpuwidget.recording.model import Recording


class CpuUse(NamedTuple):
    of_all_cores: float
    busiest: float
    cores: float


class Context:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._sampled_by_us = recording.info.get("origin") == "gpuwidget"
        self.unfinished = recording.interrupted

    def is_foreign(self, facts: Mapping[str, Any]) -> bool:
        """Known to be somebody else's. A log does not say whose a device is."""
        return self._sampled_by_us and not facts["mine"]

    def reached(self, device: str) -> bool | None:
        """Whether a process of mine was on the device; None if that cannot be known."""
        owners = self._owners.get(device, set())
        if True in owners:
            return True
        listed = self._sampled_by_us and device not in self._recording.info.get("processes_unknown", ())
        return False if listed and None not in owners else None

    def reason(self, device: str, metric: str) -> str | None:
        return self._reasons.get((device, metric))

    def cpu_during(self, node: str, moments: Series) -> CpuUse | None:
        """The host's median use over some samples' times; None if it was not recorded for most of them."""
        if node not in self._hosts:
            return None
        elapsed, dt, cpu, busiest, cores = self._hosts[node].T
        middles = moments.elapsed - moments.dt / 2
        rows = np.searchsorted(elapsed, middles).clip(max=len(elapsed) - 1)
        rows = rows[np.abs(elapsed[rows] - middles) <= dt[rows]]
        if 2 * len(rows) < len(middles):
            return None
        return CpuUse(*np.median([cpu[rows] / cores[rows], busiest[rows], cores[rows]], axis=1))

    @cached_property
    def _owners(self) -> dict[str, set[bool | None]]:
        processes = self._recording.processes
        owners: dict[str, set[bool | None]] = {}
        for device, mine in zip(processes["device"], processes["mine"].tolist(), strict=True):
            owners.setdefault(device, set()).add(mine if isinstance(mine, bool) else None)
        return owners

    @cached_property
    def _reasons(self) -> dict[tuple[str, str], str | None]:
        notes = self._recording.metrics
        return dict(zip(zip(notes["device"], notes["metric"], strict=True), notes["reason"], strict=True))

    @cached_property
    def _hosts(self) -> dict[Any, Floats]:
        host = self._recording.host
        table = np.column_stack([host[name] for name in ("elapsed", "dt", "cpu", "cpu_busiest", "cores")])
        known = ~np.isnan(table[:, 2])
        groups = {node: rows[known[rows]] for node, rows in host.groupby("node").indices.items()}
        return {node: table[rows] for node, rows in groups.items() if len(rows)}
