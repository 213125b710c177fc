"""The process that touches drivers. It writes lines to stdout until its stdin closes.

It runs under the supervisor, locally or through srun or ssh, so that a crash here costs only a gap.
"""

import json
import math
import os
import re
import resource
import select
import socket
import sys
import threading
import time
from collections.abc import Sequence

from gpuwidget.options import Options
from gpuwidget.sampling import protocol
from gpuwidget.sampling.announcer import Announcer
from gpuwidget.sampling.watchdog import Watchdog
from gpuwidget.sources.base import Context, Every, Reading, Source, StuckError, UnavailableError, matches
from gpuwidget.sources.host import ProcessTree
from gpuwidget.sources.registry import open_sources

FIRST_TICK = 0.2  # soon, whatever the interval, but late enough for GPM's second reading
RETRY_SECONDS = 5.0
STOP_PATIENCE = 1.5


def node_name() -> str:
    return re.sub(r"[^\w.-]", "_", os.environ.get("SLURMD_NODENAME") or socket.gethostname(), flags=re.ASCII)[
        :100
    ]


class Sampler:
    def __init__(self, options: Options, tree: ProcessTree, node: str) -> None:
        self._options = options
        self._tree = tree
        self._node = node
        self._out = Announcer(node)
        self._stopping = threading.Event()
        self._watchdog = Watchdog(self._loop)
        context = Context(options, node, tree, self._watchdog.guard, self._notify)
        self._sources = open_sources(context)
        self._readings: dict[str, Sequence[Reading]] = {source.name: () for source in self._sources}
        self._retry_at: dict[str, float] = {}
        self._started: float | None = None
        self._last = self._host_last = 0.0
        self._host_pace = Every(1.0)

    def run(self) -> None:
        self._out.event(time.monotonic(), "hello", protocol=protocol.VERSION)
        self._flush()
        self._watchdog.thread.start()
        while not (select.select([0], [], [], 1.0)[0] and not os.read(0, 4096)):
            self._watchdog.check()
            if not self._watchdog.thread.is_alive():
                return
        self._stopping.set()
        self._watchdog.thread.join(STOP_PATIENCE)

    def _loop(self) -> None:
        if self._started is None:
            self._prime()
        while not self._stopping.wait(self._next_tick() - time.monotonic()):
            self._tick()
        self._tick()
        for source in self._sources:
            source.close()

    def _next_tick(self) -> float:
        assert self._started is not None
        if self._last == self._started:
            return self._started + FIRST_TICK
        # Ticks keep to a grid, so that they do not drift; one that is long overdue is skipped.
        interval = self._options.interval
        done = max(self._last - self._started + interval / 4, time.monotonic() - self._started - interval / 2)
        return self._started + math.ceil(done / interval) * interval

    def _prime(self) -> None:
        # The first pass wakes the drivers, which is slow; the second starts the counters at time zero.
        self._read(time.monotonic())
        now = time.monotonic()
        readings = self._read(now)
        self._out.tick(now, None, readings)
        self._tree.measure(now)
        self._check_choice(now, readings)
        drivers = {source.name: source.driver for source in self._sources if source.driver}
        self._out.event(now, "ready", drivers=drivers)
        self._started = self._last = self._host_last = now
        self._flush()

    def _check_choice(self, now: float, readings: Sequence[Reading]) -> None:
        for entry in self._options.devices:
            if not any(matches(reading.device, entry) for reading in readings):
                self._out.event(
                    now, "unmatched", entry=entry, found=bool(self._retry_at.keys() < self._readings.keys())
                )

    def _tick(self) -> None:
        now = round(time.monotonic(), 3)
        dt = now - self._last
        if dt < 0.005:
            return
        if dt > self._options.interval * 1.5 + FIRST_TICK:
            dt = self._options.interval  # the rest is a gap: a reading says little of what came long before
        readings = self._read(now)
        for reading in readings:
            if "power" in reading.values and "energy" not in reading.values:
                reading.set("energy", reading.values["power"] * dt, "power")
        self._out.tick(now, dt, readings)
        self._last = now
        host = ""
        if self._host_pace.due(now):
            if use := self._tree.measure(now):
                host = protocol.host_line(now, self._node, now - self._host_last, use)
            self._host_last = now
        self._flush(host)

    def _read(self, now: float) -> list[Reading]:
        for source in self._sources:
            for reading in self._readings[source.name]:
                reading.values.pop("energy", None)  # it is a step, so it must never repeat
            if now >= self._retry_at.get(source.name, 0):
                self._read_source(source, now)
        return [reading for readings in self._readings.values() for reading in readings]

    def _read_source(self, source: Source, now: float) -> None:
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

    def _flush(self, extra: str = "") -> None:
        try:
            sys.stdout.write(self._out.take() + extra)
            sys.stdout.flush()
        except OSError:
            self._stopping.set()


def _explain(source: Source, error: Exception) -> str:
    if isinstance(error, UnavailableError):
        return str(error)
    if isinstance(error, StuckError):
        return f"A call to the {source.name} driver hangs, so its values are unknown."
    return f"The {source.name} source failed ({type(error).__name__}: {error}); it will be tried again."


def main(settings: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crashing driver must not fill the user's folder
    given = json.loads(settings)
    Sampler(Options(**given["options"]), ProcessTree(given["root"], os.getppid()), node_name()).run()
    os._exit(0)  # a thread may be stuck in the driver
