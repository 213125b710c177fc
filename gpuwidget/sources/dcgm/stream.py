"""Keeps `dcgmi dmon` running for some devices, in a thread, so that no tick ever waits for it."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence

from gpuwidget.sources.dcgm import advice
from gpuwidget.sources.dcgm.command import DcgmError, DcgmiCommand
from gpuwidget.sources.dcgm.fields import FIELDS, Field
from gpuwidget.sources.dcgm.parsing import DeviceAddress, Entity, gpu_instances, rows, whole_gpus
from gpuwidget.sources.reasons import WARMING_UP, Reason

MAIN_FIELDS = tuple(entry for entry in FIELDS if 1001 <= entry.id <= 1005)
PIPE_FIELDS = tuple(entry for entry in FIELDS if 1006 <= entry.id <= 1008)
FIRST_BACKOFF = 5.0
LONGEST_BACKOFF = 300.0
RECHECK_SECONDS = 30.0
UNLISTED = Reason("dcgm_fails", "DCGM does not list this device.", "Ask your site to restart nv-hostengine.")


class _Rows:
    """What has come for one device since it was last asked for."""

    def __init__(self) -> None:
        self.arrived = 0.0
        self.sums: dict[str, tuple[float, int]] = {}
        self.taken = False


class DmonStream:
    """The latest counters of some devices. It starts dcgmi again after a failure."""

    def __init__(self, places: Collection[DeviceAddress], period: float, fields: Sequence[Field]) -> None:
        self.fields = fields
        self.problem: Reason | None = None
        self.settled = threading.Event()
        """Set once there are values, or a reason why not."""
        self._places = places
        self._period = period
        self._entities: dict[DeviceAddress, Entity] | None = None
        self._rows: dict[Entity, _Rows] = {}
        self._commands: list[DcgmiCommand] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def take(self, place: DeviceAddress, now: float) -> dict[str, float] | Reason:
        """The means since the last call, else the last ones while they are fresh, else the reason."""
        with self._lock:
            if self.problem or self._entities is None:
                return self.problem or WARMING_UP
            if place not in self._entities:
                return UNLISTED
            latest = self._rows.get(self._entities[place])
            if latest is None:
                return WARMING_UP
            if now - latest.arrived > 2 * self._period + 1:  # dmon's rounds drift
                return advice.HANGS
            latest.taken = True
            return {metric: total / count for metric, (total, count) in latest.sums.items()}

    def _run(self) -> None:
        backoff = FIRST_BACKOFF
        while not self._closed.is_set():
            started, pause = time.monotonic(), False
            try:
                self._follow()
            except DcgmError as error:
                if error.reason.code == "unsupported" and self.fields != MAIN_FIELDS:
                    self.fields = MAIN_FIELDS
                else:
                    self.problem, pause = error.reason, True
                    self.settled.set()
            while self._commands:
                self._commands.pop().finish()
            if pause:
                backoff = FIRST_BACKOFF if time.monotonic() - started > LONGEST_BACKOFF else backoff
                self._closed.wait(backoff)
                backoff = min(LONGEST_BACKOFF, backoff * 2)

    def _follow(self) -> None:
        """Run dmon and collect its rows. Returns when DCGM has renumbered the devices, and raises if dmon fails."""
        entities = self._look_up()
        with self._lock:
            self._entities, self._rows = entities, {}
        if not entities:  # without -i, dmon would watch every GPU of the node
            raise DcgmError(UNLISTED)
        ids = ",".join(str(entry.id) for entry in self.fields)
        wanted = ",".join(entity.argument for entity in entities.values())
        output = self._start("dmon", "-e", ids, "-i", wanted, "-d", str(round(self._period * 1000)))
        sliced = any(place.gpu_instance is not None for place in self._places)
        primed: set[Entity] = set()
        checked = time.monotonic()
        for entity, values in rows(output, self.fields):
            if entity in primed:  # the first round covers no time, and reads 0 whatever the load
                self._add(entity, values)
            primed.add(entity)
            # Instances are numbered as DCGM finds them, so a change to a neighbour's can move mine.
            if sliced and time.monotonic() - checked > RECHECK_SECONDS:
                if self._look_up() != entities:
                    with self._lock:
                        self._entities = None
                    return
                checked = time.monotonic()
        raise DcgmError(advice.explain_exit(0, []))

    def _look_up(self) -> dict[DeviceAddress, Entity]:
        listed: dict[DeviceAddress, Entity] = {}
        for flag, parse, whole in (("-l", whole_gpus, True), ("-c", gpu_instances, False)):
            if any((place.gpu_instance is None) == whole for place in self._places):
                listed |= parse(self._start("discovery", flag))
                self._commands.pop().finish()
        return {place: listed[place] for place in self._places if place in listed}

    def _start(self, *arguments: str) -> Iterator[str]:
        command = DcgmiCommand(*arguments)
        self._commands.append(command)
        if self._closed.is_set():
            command.kill()
        return command.lines()

    def _add(self, entity: Entity, values: dict[str, float]) -> None:
        with self._lock:
            latest = self._rows.get(entity)
            if latest is None or latest.taken:
                latest = self._rows[entity] = _Rows()
            latest.arrived = time.monotonic()
            for metric, value in values.items():
                total, count = latest.sums.get(metric, (0.0, 0))
                latest.sums[metric] = total + value, count + 1
            self.problem = None
            if len(self._rows) >= len(self._entities or ()):
                self.settled.set()

    def close(self) -> None:
        """End dcgmi and the thread, without waiting."""
        self._closed.set()
        for command in self._commands.copy():
            command.kill()
