"""`Figures`: the numbers of one run or span. Each is worked out once, and every surface shows it from here."""

import math
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpuwidget.analysis.description import charged_facts
from gpuwidget.analysis.figures.memory import MemoryUse, memory_by_device
from gpuwidget.analysis.figures.tables import Margins, margins
from gpuwidget.analysis.figures.totals import Totals, column, mean_of_known
from gpuwidget.analysis.naming import device_names, listed
from gpuwidget.analysis.outcome import Outcome, outcome, ran_out_of_memory
from gpuwidget.analysis.thresholds import Thresholds, default_thresholds
from gpuwidget.analysis.timeline import Timeline
from gpuwidget.analysis.timeline.samples import busy_of
from gpuwidget.errors import Error
from gpuwidget.metrics import BUSY, METRICS
from gpuwidget.recording.blocks import has_values, row_count
from gpuwidget.recording.clock import INSIDE, SpanClock
from gpuwidget.recording.model import Recording
from gpuwidget.recording.speed import Speed
from gpuwidget.units import quantity


class Figures:
    """The figures of a recording. For those of a span, give it `recording.during(span)`. NaN is unknown."""

    def __init__(self, recording: Recording, thresholds: Thresholds | None = None) -> None:
        self.recording, self._thresholds = recording, thresholds
        self.timeline = Timeline(recording)

    @cached_property
    def thresholds(self) -> Thresholds:
        """The limits that the run is judged by: those that were given, or else the site's."""
        return self._thresholds or default_thresholds()

    @cached_property
    def outcome(self) -> Outcome:
        """How the run ended."""
        return outcome(self.recording)

    @cached_property
    def ran_out_of_memory(self) -> bool:
        """Whether the program, or any cell or span of it, failed for lack of GPU memory."""
        return ran_out_of_memory(self.recording)

    @property
    def seconds(self) -> float:
        """How long the run took, without suspensions and the pauses between cells."""
        return self.timeline.counted.total

    @cached_property
    def margins(self) -> Margins:
        """The part of `seconds` before the work began, and the part after it ended."""
        return margins(self.timeline)

    @property
    def main_speed(self) -> Speed | None:
        """The speed in the main unit, or None if the run counted no work."""
        return next(iter(self.timeline.speeds), None)

    def rate(self, unit: str | None = None) -> float:
        """Work per second without the warm-up, in `unit` or the main one."""
        found = {one.unit: one.rate for one in self.timeline.speeds}
        if unit is None:
            return next(iter(found.values()), math.nan)
        if unit not in found:
            offer = f"it counted {', '.join(map(repr, found))}" if found else "use gw.track() or gw.count()"
            raise Error(f"The recording {self.recording.label!r} has no work in {unit!r}; {offer}.")
        return found[unit]

    def joules_per_unit(self, speed: Speed) -> float:
        """The working devices' power during the steady work, over its rate."""
        if self.recording.info.get("unseen_gpus"):
            return math.nan
        return self._totals(["energy"], speed.clock).joules_per_unit(
            self._working, speed.clock.total, speed.rate
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each device of the recording, with `<metric>_mean` and `<metric>_max` as they were measured."""
        shared = self.timeline.samples.owners.shared
        return self._table(self._totals(METRICS, measured=True) if shared else self._whole_run)

    @cached_property
    def by_device(self) -> pd.DataFrame:
        """As `summary`, with `busy_mean`, and with only the program's own part of a shared device's values."""
        table = self._table(self._whole_run)
        return table.assign(busy_mean=busy_of(*(table[f"{name}_mean"].to_numpy() for name in BUSY)))

    @cached_property
    def overall(self) -> dict[str, float | None]:
        """`busy`, `sm_active`, `peak_memory` and `energy` of the working devices together; None if unknown."""
        found = self._whole_run.overall(self._working, self.recording.duration)
        return found | {"energy": None} if self.recording.info.get("unseen_gpus") else found

    @property
    def peak_memory(self) -> float:
        """The most bytes that any one working device held."""
        return math.nan if (peak := self.overall["peak_memory"]) is None else peak

    @property
    def energy(self) -> float:
        """The working devices' joules. Other tools' logs seldom have a meter, so there it is mean power × time."""
        if (metered := self.overall["energy"]) is not None:
            return metered
        doubtful = self.partly_measured or self.recording.info.get("unseen_gpus")
        doubtful = doubtful or any(device.contended for device in self.timeline.devices)
        if doubtful or not self._working or has_values(self.recording, "samples", "energy"):
            return math.nan
        return float(self.by_device["power_mean"].to_numpy()[self._working].sum() * self.recording.duration)

    def mean(self, metric: str) -> float:
        """The mean over time and over the working devices that report the metric, or "busy"."""
        return mean_of_known(
            column(self._whole_run.by_device(self._working, self.recording.duration)[0], metric)
        )

    @cached_property
    def memory(self) -> dict[str, MemoryUse]:
        """What the run needed and held on each working device, by id."""
        return memory_by_device(self.timeline)

    @cached_property
    def charged(self) -> list[dict[str, Any]]:
        """The facts of each device that the run pays for."""
        return charged_facts(self.recording, [device.facts for device in self.timeline.devices])

    @property
    def gpu_share(self) -> float:
        """How many GPUs the run pays for. It is unknown if any device's share is."""
        return math.fsum(facts["gpu_share"] for facts in self.charged) if self.charged else math.nan

    @property
    def gpu_hours(self) -> float:
        """What the run is charged. A notebook holds its GPU between cells too, while a suspended job does not."""
        return (self.recording.duration - self.timeline.suspended.total) / 3600 * self.gpu_share

    @cached_property
    def coverage(self) -> float:
        """The least share of the run for which a working device has values, if something went wrong in sampling."""
        running = self.recording.duration - self.timeline.suspended.total
        if self.recording.events.empty or not row_count(self.recording, "samples") or not running > 0:
            return 1.0
        telling, seconds = (*BUSY, "mem_used", "power"), np.zeros(len(self.recording.devices))
        for block in self.timeline.samples.blocks(telling, measured=True):
            rows = block.of(self._working) & ~np.isnan([block[name] for name in telling]).all(axis=0)
            seconds += np.bincount(block.device[rows], block["dt"][rows], len(seconds))
        return float(seconds[self._working].min(initial=running) / running)

    @property
    def partly_measured(self) -> bool:
        """Whether a working device was lost or unreadable for a part of the run that matters."""
        return self.coverage < INSIDE

    def caveats(self, *, simulated: bool = True, ended: bool = True) -> list[str]:
        """What must be said beside these figures.

        A page that says by itself that the data are simulated, or how the run ended, turns that line off.
        """
        recording = self.recording
        said = ["Simulated data, not a real GPU."] if simulated and recording.simulated else []
        if ended and self.outcome.sentence:
            said.append(self.outcome.sentence)
        if stopped := self.timeline.suspended.total:
            said.append(
                f"The program was suspended for {quantity(stopped, 's')} of {quantity(recording.duration, 's')}. "
                "The duration and the devices' figures include that time; the speed and the findings do not."
            )
        if self.partly_measured:
            said.append(
                f"A device was measured for only {100 * self.coverage:.0f} % of the run; its figures cover that part."
            )
        if unseen := recording.info.get("unseen_gpus"):
            said.append(
                f"{unseen} of the job's GPUs could not be sampled. The cost counts them; "
                "the energy and the other figures are partial."
            )
        return said + self._whose() + list(recording.notes) + list(recording.events["message"].unique()[:5])

    @cached_property
    def _working(self) -> list[int]:
        return [device.number for device in self.timeline.devices]

    @cached_property
    def _whole_run(self) -> Totals:
        return self._totals(METRICS)

    def _whose(self) -> list[str]:
        """Sentences on the devices whose figures are not simply what the driver measured."""
        devices = self.timeline.devices
        names, said = device_names([device.facts for device in devices]), []
        if shared := listed(names[one.id] for one in devices if one.sharing and one.sharing.notable):
            said.append(
                f"The figures of {shared} count only what is known to be your program's. "
                "summary() and the samples have the whole device's."
            )
        if presumed := listed(names[device] for device in self.timeline.samples.owners.presumed):
            said.append(
                f"Pids cannot be matched here, as in a container, so the work on {presumed} is taken to be yours."
            )
        return said

    def _table(self, totals: Totals) -> pd.DataFrame:
        ids = self.recording.devices.index
        tables = totals.by_device(range(len(ids)), self.recording.duration)
        return pd.DataFrame(
            np.stack(tables, axis=2).reshape(-1, 2 * len(METRICS)),
            index=ids,
            columns=[f"{name}_{kind}" for name in METRICS for kind in ("mean", "max")],
        )

    def _totals(
        self, metrics: Collection[str], clock: SpanClock | None = None, *, measured: bool = False
    ) -> Totals:
        """The totals of some metrics. The others are left unknown, since reading them from a file takes time."""
        found = Totals(len(self.recording.devices), gaps_checked="excerpt" in self.recording.info)
        for block in self.timeline.samples.blocks(metrics, measured=measured):
            values = [block[name] if name in metrics else None for name in METRICS]
            found.add(block.device, block["elapsed"], block["dt"], values, clock)
        return found
