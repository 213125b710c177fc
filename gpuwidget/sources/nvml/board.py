"""Reads one board and its slices."""

from collections.abc import Iterable
from typing import Any

import pynvml

from gpuwidget.devices import Device
from gpuwidget.metrics import BOARD_METRICS
from gpuwidget.sources.base import OF_THE_BOARD, WARMING_UP, Context, Every, Reading
from gpuwidget.sources.dcgm.advice import how_to_turn_on
from gpuwidget.sources.nvml.discovery import Slice, describe_board, find_slices, read_memory
from gpuwidget.sources.nvml.gateway import CallError, LostError, call, either, optional
from gpuwidget.sources.nvml.gpm import GPM_ACTIVITY, GPM_METRICS, Gpm, supports_gpm
from gpuwidget.sources.nvml.links import Links
from gpuwidget.sources.nvml.processes import ProcessLister

_UTILIZATION = ("gpu_util", "mem_util")
_NOT_UNDER_MIG = "The driver does not report utilization under MIG."
_SEE_SLICES = "Under MIG this is measured for each slice, not for the board."
_GPM_OFF = "GPM counters are switched off (gpm=False)."
_NEEDS_DCGM = "This GPU has no GPM counters; on data-centre GPUs, DCGM can measure it."
_SLICE_NEEDS_DCGM = (
    "Activity is not measurable here: slices of this GPU report it only through DCGM. "
    "This does not mean idle."
)


class Board:
    def __init__(self, index: int, context: Context) -> None:
        self._index = index
        self._context = context
        self._handle: Any = None
        self.device = Device(name="NVIDIA GPU", vendor="nvidia", node=context.node, index=str(index))
        self.slices: list[Slice] | None = None
        self.readings: dict[str, Reading] = {}
        self.without_gpm: list[Reading] = []
        """The whole GPU or the slices whose activity GPM did not give at the last reading."""
        self.denied = False
        """The driver counts this GPU but does not let us open it, and neither would CUDA."""
        self._problem = ""
        self._has_gpm = False
        self._gpm: dict[int | None, Gpm] = {}
        self._links: Links | None = None
        self._energy: int | None = None
        self._sensor_pace = Every(1.0)
        self._processes = ProcessLister(context.tree)

    def discover(self) -> None:
        try:
            if self._handle is None:
                self._open()
            mode = optional("nvmlDeviceGetMigMode", self._handle)
            if mode is not None:
                self.slices = find_slices(self._handle, self.device, self.slices or []) if mode[0] else None
        except CallError as error:
            self.denied = error.code == pynvml.NVML_ERROR_NO_PERMISSION
            self._problem = f"The GPU cannot be opened and may be lost. {error.reason}"
        except LostError as error:
            self._handle, self._problem = None, str(error)

    def _open(self) -> None:
        self.close()
        handle = call("nvmlDeviceGetHandleByIndex", self._index)
        self.device = describe_board(handle, self._index, self._context.node)
        self._has_gpm = supports_gpm(handle)
        self._handle, self.denied = handle, False

    def devices(self) -> list[Device]:
        return [self.device, *(found.device for found in self.slices or ())]

    def adopt(self, readings: Iterable[Reading]) -> None:
        """Take the readings to fill from now on, and say once what can never be read on them."""
        adopted = {reading.device.id: reading for reading in readings}
        if adopted.keys() != self.readings.keys():
            self.close()  # instance ids are reused, so counters start over
        self.readings, self.without_gpm = adopted, []
        counters = self._has_gpm and self._context.options.gpm
        for reading in adopted.values():
            if reading.device.kind == "slice":
                reading.miss(BOARD_METRICS, OF_THE_BOARD, "nvml", "board")
                if not counters:
                    reading.miss(GPM_METRICS, OF_THE_BOARD, "nvml")
                    reading.miss(GPM_ACTIVITY, self._why_no_counters(_SLICE_NEEDS_DCGM), "nvml")
            elif self.slices is not None:
                reading.miss(GPM_ACTIVITY, _SEE_SLICES, "nvml")
            elif not counters:
                reading.miss(GPM_ACTIVITY, self._why_no_counters(_NEEDS_DCGM), "nvml")
            if self.slices is not None:
                reading.miss(_UTILIZATION, _NOT_UNDER_MIG, "nvml")

    def _why_no_counters(self, needs_dcgm: str) -> str:
        return _GPM_OFF if self._has_gpm else f"{needs_dcgm} {how_to_turn_on()}"

    def read(self, now: float) -> None:
        try:
            if self._handle is not None:
                self._read(now)
                return
        except LostError as error:
            self._handle, self._problem = None, str(error)
        self.fail(self._problem)

    def fail(self, problem: str) -> None:
        for reading in self.readings.values():
            reading.fail(problem, "nvml")
        self.without_gpm = []
        self._energy = None
        self._sensor_pace.reset()
        self._processes = ProcessLister(self._context.tree)

    def _read(self, now: float) -> None:
        board = self.readings[self.device.id]
        slices = [
            (s.handle, self.readings[s.device.id]) for s in self.slices or () if s.device.id in self.readings
        ]
        instances: dict[int | None, list[Reading]] = {None: [board]} if self.slices is None else {}
        # Memory comes before GPM, which is reported to disturb it on driver 535.
        self._read_memory(self._handle, board)
        for handle, reading in sorted(slices, key=lambda pair: not pair[1].chosen):
            siblings = instances.setdefault(reading.device.gpu_instance, [])
            if siblings:
                reason = f"Counted once for the GPU instance, on slice {siblings[0].device.index}."
                reading.miss("mem_used", reason, "nvml")
            else:
                self._read_memory(handle, reading)
            siblings.append(reading)
        if self.slices is None:
            self._read_utilization(board)
        self._read_sensors(now, board)
        self._read_counters(now, board, instances)
        self._processes.read(now, [(self._handle, board)] if self.slices is None else slices)
        for reading in self.readings.values():
            reading.problem = None

    def _read_memory(self, handle: Any, reading: Reading) -> None:
        try:
            memory, source = read_memory(handle)
            if not memory.total:
                raise CallError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        except CallError as error:
            unified = error.code == pynvml.NVML_ERROR_NOT_SUPPORTED
            reason = "This GPU reports no memory of its own; it may share the system's." if unified else None
            reading.miss("mem_used", reason or error.reason, "nvml")
        else:
            reading.set("mem_used", memory.used, source)

    def _read_utilization(self, board: Reading) -> None:
        try:
            rates = call("nvmlDeviceGetUtilizationRates", self._handle)
        except CallError as error:
            board.miss(_UTILIZATION, error.reason, "nvml")
        else:
            board.set("gpu_util", rates.gpu, "nvml")
            board.set("mem_util", rates.memory, "nvml")

    def _read_sensors(self, now: float, board: Reading) -> None:
        self._measure(board, "power", 0.001, call, "nvmlDeviceGetPowerUsage", self._handle)
        self._read_energy(board)
        if self._sensor_pace.due(now):
            temperature = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
            reasons = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
            self._measure(board, "temperature", 1, either, *temperature, self._handle, 0)
            self._measure(board, "throttle", 1, either, *reasons, self._handle)
            self._measure(
                board, "sm_clock", 1, call, "nvmlDeviceGetClockInfo", self._handle, pynvml.NVML_CLOCK_SM
            )

    @staticmethod
    def _measure(reading: Reading, metric: str, scale: float, how: Any, *arguments: Any) -> None:
        try:
            reading.set(metric, how(*arguments) * scale, "nvml")
        except CallError as error:
            reading.miss(metric, error.reason, "nvml")

    def _read_energy(self, board: Reading) -> None:
        before, self._energy = self._energy, optional("nvmlDeviceGetTotalEnergyConsumption", self._handle)
        if before is not None and self._energy is not None and self._energy >= before:
            board.set("energy", (self._energy - before) / 1000, "nvml")
        else:  # no counter, or it restarted with the driver: the sampler falls back on power
            board.miss("energy", WARMING_UP if "power" in board.values else "Power cannot be read.", "nvml")

    def _read_counters(self, now: float, board: Reading, instances: dict[int | None, list[Reading]]) -> None:
        if self._has_gpm and self._context.options.gpm:
            for instance, readings in instances.items():
                if instance not in self._gpm:
                    self._gpm[instance] = Gpm(instance)
                self._gpm[instance].read(self._handle, now, readings)
        served = {instance for instance, gpm in self._gpm.items() if not gpm.failed}
        self.without_gpm = [
            r for instance, group in instances.items() if instance not in served for r in group
        ]
        if None not in served:
            self._links = self._links or Links(self._handle, self._context.options.interval)
            self._links.read(now, board)
        elif self._links:
            self._links.close()
            self._links = None

    def close(self) -> None:
        while self._gpm:
            self._gpm.popitem()[1].close()
        if self._links:
            self._links.close()
            self._links = None
