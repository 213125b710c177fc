"""The sampler's loop, which reads every source at each tick."""

import json
import math
import os
import resource
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

from gpuwidget.devices import matches
from gpuwidget.journal import protocol
from gpuwidget.options import Options
from gpuwidget.pacing import Every
from gpuwidget.sampling.edges import Edge, before_the_edge
from gpuwidget.sampling.sampler.reading_encoder import ReadingEncoder
from gpuwidget.sampling.sampler.schedule import COUNTER_PERIOD, FIRST_LOOK, SHORTEST_SAMPLE, SampleSchedule
from gpuwidget.sampling.sampler.supervisor_link import SupervisorLink
from gpuwidget.sampling.sampler.watchdog import Watchdog
from gpuwidget.sources.base import (
    AvoidedError,
    DeviceSource,
    Reading,
    SourceContext,
    StuckError,
    UnavailableError,
)
from gpuwidget.sources.host import HostUse, ProcessTree, UserProcesses
from gpuwidget.sources.reasons import Reason
from gpuwidget.sources.vendors import open_sources

RETRY_SECONDS = 5.0
STOP_TIMEOUT = 1.5


class Sampler:
    """Reads every source on each tick, in a thread that the watchdog can replace."""

    def __init__(self, settings: dict[str, Any], node: str, supervisor: SupervisorLink) -> None:
        known = {option.name for option in fields(Options)}
        self._options = Options(
            **{name: value for name, value in settings["options"].items() if name in known}
        )
        self._remote = "root" not in settings
        of_user = self._remote or self._options.whole_user
        self._tree = UserProcesses(settings.get("job")) if of_user else ProcessTree(settings["root"])
        self._allocated: int = settings.get("gpus", 0)
        self._node = node
        self._supervisor = supervisor
        self._out = ReadingEncoder(node)
        self._schedule = SampleSchedule(self._options.interval)
        supervisor.on_edge = self._schedule.add_edge
        if channel := settings.get("channel"):
            supervisor.relay(channel)
        self._watchdog = Watchdog(self._loop, supervisor.trace, settings["suspects"].get(node))
        context = SourceContext(self._options, node, self._tree, self._watchdog.guard, self._notify)
        self._sources = open_sources(context)
        self._readings: dict[str, Sequence[Reading]] = {source.name: () for source in self._sources}
        self._retry_at: dict[str, float] = {}
        self._primed = False
        self._previous: dict[Reading, dict[str, float]] = {}
        self._unsent_energy: dict[Reading, float] = {}
        self._host_last = 0.0
        self._host_pace = Every(1.0)

    def run(self) -> int:
        """Sample until the supervisor hangs up, and return the process's exit status."""
        self._watchdog.thread.start()
        while self._supervisor.listen(self._watchdog.seconds_to_check()):
            self._watchdog.check()
            if not self._watchdog.thread.is_alive():
                return 1
        self._schedule.stop()
        self._supervisor.go.set()
        self._watchdog.thread.join(STOP_TIMEOUT)
        return 128 + signal.SIGTERM if self._supervisor.terminated else 0

    def _loop(self) -> None:
        if not self._primed:
            self._prime()
        while True:
            turn = self._schedule.wait()
            if turn.silent:
                self._restart_counters()
            else:
                self._tick(turn.edge)
            if turn.last:
                break
        for source in self._sources:
            source.close()

    def _prime(self) -> None:
        # The first pass wakes the drivers, which is slow; the second starts the counters at time zero.
        self._read(time.monotonic())
        now = time.monotonic()
        readings = self._read(now)
        self._out.tick(now, None, readings)
        self._measure_host(now)
        self._check_choice(now, readings)
        drivers = {source.name: source.driver for source in self._sources if source.driver}
        self._out.event(now, "ready", drivers=drivers)
        self._primed, self._host_last = True, now
        self._schedule.start(now)
        self._flush()
        if self._remote and not self._supervisor.go.is_set():
            self._supervisor.go.wait()  # for the other nodes
            now = time.monotonic()
            self._schedule.start(now)
            self._read(now)

    def _measure_host(self, now: float) -> HostUse | None:
        # Reading /proc hangs on a process that is itself stuck in a driver or a file system.
        with suppress(StuckError), self._watchdog.guard("host"):
            return self._tree.measure(now)
        return None

    def _check_choice(self, now: float, readings: Sequence[Reading]) -> None:
        seen = sum(1 + len(reading.device.further_ordinals) for reading in readings if reading.device.mine)
        if seen < self._allocated and self._options.devices[0] in ("mine", "all"):
            message = f"The sampler sees only {seen} of the job's {self._allocated} GPUs on this node."
            self._out.notice(now, "allocation", message)
        for entry in self._options.devices:
            if not any(matches(reading.device, entry) for reading in readings):
                self._out.event(
                    now, "unmatched", entry=entry, found=bool(self._retry_at.keys() < self._readings.keys())
                )

    def _restart_counters(self) -> None:
        for reading in self._read(time.monotonic()):
            if "energy" in reading.values:
                self._unsent_energy[reading] = self._unsent_energy.get(reading, 0) + reading.values["energy"]

    def _tick(self, edge: Edge | None) -> None:
        """Take and send one sample. That of an edge gets the edge's time, so that it lies wholly before it."""
        now = round(time.monotonic(), 3)
        stamp = math.floor(edge.time * 1000) / 1000 if edge else now
        dt = since_last = stamp - self._schedule.sampled_until
        if dt < SHORTEST_SAMPLE:
            return
        if dt > self._options.interval * 1.5 + FIRST_LOOK + COUNTER_PERIOD:
            dt = self._options.interval  # the earlier time stays a gap, which this reading cannot speak for
        readings = self._read(now)
        shared = edge and self._schedule.is_shared(edge)
        for reading in readings:
            values = reading.values
            if "energy" in values:
                # A counter runs on through a gap, whose joules are not this sample's.
                values["energy"] = (values["energy"] + self._unsent_energy.get(reading, 0)) * (
                    dt / since_last
                )
            elif "power" in values:
                reading.set("energy", values["power"] * dt, "power")
            if shared:
                values |= before_the_edge(reading.device.vendor, values, self._previous.get(reading, {}))
        self._unsent_energy.clear()
        self._previous = {reading: reading.values.copy() for reading in readings}
        self._out.tick(stamp, dt, readings)
        self._schedule.sampled_until = stamp
        if self._host_pace.due(now):
            if use := self._measure_host(now):
                self._out.host(now, now - self._host_last, use)
            self._host_last = now
        self._flush()  # one write, so that the supervisor wakes once

    def _read(self, now: float) -> list[Reading]:
        for source in self._sources:
            for reading in self._readings[source.name]:
                reading.values.pop(
                    "energy", None
                )  # it is the joules of one tick, so an old value would count twice
            if now >= self._retry_at.get(source.name, 0):
                self._read_source(source, now)
        return [reading for readings in self._readings.values() for reading in readings]

    def _read_source(self, source: DeviceSource, now: float) -> None:
        try:
            with self._watchdog.guard(source.name):
                self._readings[source.name] = source.read(now)
        except Exception as error:  # one failing source must leave the others running
            absent = isinstance(error, UnavailableError) and error.absent
            reason = _explain(source, error)
            self._retry_at[source.name] = now + RETRY_SECONDS * (6 if absent else 1)
            self._out.notice(now, source.name, reason, absent=absent)
            for reading in self._readings[source.name]:
                reading.fail(reason, source.name)
        else:
            self._retry_at.pop(source.name, None)
            self._out.notice(now, source.name, None)

    def _notify(self, key: str, message: str | None) -> None:
        self._out.notice(time.monotonic(), key, message)

    def _flush(self) -> None:
        self._supervisor.send_tick(self._out.take())


def _explain(source: DeviceSource, error: Exception) -> Reason:
    if isinstance(error, UnavailableError):
        return Reason("failing", str(error))
    if isinstance(error, AvoidedError):
        return Reason("crashing", f"The {source.name} driver keeps crashing, so its values are unknown.")
    if isinstance(error, StuckError):
        return Reason("hung", f"A call to the {source.name} driver hangs, so its values are unknown.")
    cause = f"{type(error).__name__}: {error}"
    return Reason("failing", f"The {source.name} source failed ({cause}); it will be tried again.")


def main(settings: str) -> None:
    """The process's entry point. `settings` is the JSON from `Launcher.command`."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crashing driver must not fill the user's folder
    given = json.loads(settings)
    node = protocol.node_name(given["node"] or os.environ["SLURMD_NODENAME"])
    supervisor = SupervisorLink(node, remote="root" not in given)
    # Every release must get this far with any other release's settings, so that a mismatch can be named.
    hello = {"protocol": protocol.VERSION, "columns": protocol.COLUMNS}
    supervisor.send(protocol.event_lines(time.monotonic(), node, "hello", **hello))
    status = Sampler(given, node, supervisor).run() if given["protocol"] == protocol.VERSION else 0
    supervisor.drain()
    os._exit(status)  # a thread may be stuck in the driver
