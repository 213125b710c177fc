"""What the rules know about one device, and the form in which they answer."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.memory import MemoryUse
from gpuwidget.analysis.thresholds import Thresholds
from gpuwidget.analysis.timeline.devices import SampledDevice, Series
from gpuwidget.offers import Site, current_site
from gpuwidget.recording.blocks import gathered
from gpuwidget.recording.clock import Floats, SpanClock

_COPY_SAMPLES = 3
_BLIP = 20
"""An idle device may twitch up to this percentage, as when a context is created."""


class Symptom(NamedTuple):
    """A finding before its device or rank has been given a name. `Finding` explains the fields."""

    code: str
    predicate: str
    """The headline without its subject, such as "is idle"."""
    evidence: str
    advice: str
    cause: str | None = None
    where: str | None = None
    text: str | None = None
    gain: float | None = None
    rank: int | None = None


class CpuUse(NamedTuple):
    """How much of the host's CPU the program used."""

    of_all_cores: float
    """Percent of all the cores that it may use."""
    busiest: float
    """Its busiest process's percent of one core."""
    cores: float


class RunEvidence:
    """What the rules look up about the whole run. Each table is indexed once, however many devices ask."""

    def __init__(self, figures: Figures, limits: Thresholds) -> None:
        self.figures, self.limits = figures, limits
        self.recording, self.timeline = figures.recording, figures.timeline
        self.sampled_by_us = self.recording.info.get("origin") == "gpuwidget"
        lanes = self.timeline.lanes if self.timeline.evaluates else ()
        spans = [lane.evaluating.spans for lane in lanes if lane.evaluating]
        self.evaluating = SpanClock(np.concatenate([np.empty((0, 2)), *spans]))
        self.devices = {device.id: DeviceEvidence(device, self) for device in self.timeline.devices}

    def reached(self, device: str) -> bool | None:
        """Whether a process of mine was on the device; None if that cannot be known."""
        owners = self._owners.get(device, set())
        if True in owners:
            return True
        listed = self.sampled_by_us and device not in self.recording.info.get("processes_unknown", ())
        return False if listed and None not in owners else None

    @cached_property
    def overhead(self) -> float:
        """The seconds of Python's own start, its imports and its exit, as far as stack samples tell them apart."""
        stacks = self.timeline.stacks
        imports = np.array([place.inside == "import" for place in stacks.places])
        own = (rows[~imports[rows["place"]]] for rows in stacks.blocks())
        at_lines = SpanClock.covering_all((rows["elapsed"], rows["dt"]) for rows in own).total
        return max(0.0, self.figures.seconds - at_lines) if len(stacks.rows) else 0.0

    @cached_property
    def site(self) -> Site:
        """The site's offers. Looking them up reads its file, which is too slow to do for each device."""
        return current_site()

    def why_missing(self, device: str, metric: str) -> str | None:
        """The reason that the sampler gave for a metric's absence."""
        return self._reasons.get((device, metric))

    def cpu_during(self, node: str | None, moments: Series) -> CpuUse | None:
        """The host's median use over some samples' times; None if it was not recorded for most of them."""
        if node not in self._hosts or not len(moments.dt):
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
        processes = self.recording.processes
        owners: dict[str, set[bool | None]] = {}
        for device, mine in zip(processes["device"], processes["mine"].tolist(), strict=True):
            owners.setdefault(device, set()).add(mine if isinstance(mine, bool) else None)
        return owners

    @cached_property
    def _reasons(self) -> dict[tuple[str, str], str | None]:
        notes = self.recording.metrics
        return dict(zip(zip(notes["device"], notes["metric"], strict=True), notes["reason"], strict=True))

    @cached_property
    def _hosts(self) -> dict[Any, Floats]:
        numbers = ("elapsed", "dt", "cpu", "cpu_busiest", "cores")
        host = gathered(self.recording, "host", ["node", *numbers])
        table = np.column_stack([host[name].to_numpy() for name in numbers])
        known = ~np.isnan(table[:, 2])
        groups = {node: rows[known[rows]] for node, rows in host.groupby("node").indices.items()}
        return {node: table[rows] for node, rows in groups.items() if len(rows)}


class DeviceEvidence:
    """One working device's samples, as far as there are enough of them to judge by."""

    def __init__(self, device: SampledDevice, run: RunEvidence) -> None:
        self.samples, self.facts, self.run, self.limits = device, device.facts, run, run.limits
        activity = self.activity
        active = activity.elapsed[activity.values > self.limits.idle] if activity else np.empty(0)
        # Copying a model to the GPU shows as a sample or two of activity, long before the training may begin.
        if speed := run.figures.main_speed:
            early = np.count_nonzero(active < (speed.rows["elapsed"] - speed.rows["dt"]).min())
            active = active[early:] if early <= _COPY_SAMPLES < len(active) - early else active
        self.window = (active[0], active[-1]) if len(active) else (np.inf, np.inf)
        """From the first work to the last, which leaves out start-up and the time after the end."""
        self.idle = bool(activity and activity.mean <= self.limits.idle and activity.values.max() < _BLIP)

    @property
    def busy(self) -> Series | None:
        """The values of "busy", as `known` gives them."""
        return self.known("busy")

    @property
    def sm_active(self) -> Series | None:
        """The values of `sm_active`, as `known` gives them."""
        return self.known("sm_active")

    @property
    def activity(self) -> Series | None:
        """Whichever of the two tells best whether anything ran."""
        return self.busy or self.sm_active

    def known(self, metric: str) -> Series | None:
        """The metric's values in the time that counts, unless they are too few or most are missing."""
        series = self.run.timeline.samples.remembered(
            (self.samples.id, metric), lambda: self._counted(metric)
        )
        return series if series and len(series.dt) >= max(1, self.limits.min_samples) else None

    def _counted(self, metric: str) -> Series | None:
        series, timeline = self.samples.series(metric), self.run.timeline
        if 2 * len(series.dt) < self.samples.count:
            return None
        # Evaluation is often lighter than training, which is no fault, and it can come every few samples.
        for left_out, most in (
            (timeline.suspended, 0.1),
            (timeline.between_cells, 0.1),
            (self.run.evaluating, 0.5),
        ):
            if left_out.total:
                series = series.where(left_out.share(series.elapsed, series.dt) <= most)
        return series

    def at_work(self, series: Series | None) -> Series | None:
        """The part from the first work to the last, unless that is too short to judge."""
        part = series.between(*self.window) if series else None
        return part if part and len(part.dt) >= max(1, self.limits.min_samples) else None

    @property
    def memory(self) -> MemoryUse:
        """What the run needed on this device, and what it held."""
        return self.run.figures.memory[self.samples.id]

    @property
    def memory_needed(self) -> float:
        """The bytes that the run needed, or the most that it can have needed if that is less."""
        return min(self.memory.needed, self.memory.ceiling)

    @property
    def others_memory(self) -> float:
        """The most bytes that other programs held on it."""
        return self.samples.sharing.others_memory if self.samples.sharing else 0.0

    @property
    def memory_is_tight(self) -> bool:
        """Whether what the run needed nearly fills the device."""
        return self.is_full(self.memory_needed)

    def is_full(self, used: float) -> bool:
        """Whether so many bytes reach the threshold. False if either size is unknown."""
        total = self.facts["mem_total"]
        return bool(total > 0 and 100 * used >= self.limits.memory_full * total)
