"""A board's utilization, power, energy, temperature and clock."""

from typing import Any

import pynvml

from gpuwidget.pacing import Every
from gpuwidget.sources.base import Reading
from gpuwidget.sources.nvml.calls import CallError, call, optional
from gpuwidget.sources.reasons import IMPOSSIBLE, WARMING_UP, Reason

UTILIZATION = ("gpu_util", "mem_util")
_NO_POWER = Reason("unsupported", "Power cannot be read.")
_COUNTER_LAG = 2.0  # seconds by which the energy counter may run behind or ahead of a tick


class BoardSensors:
    """Reads a board's sensors. Make a new one after a gap, so that energy is not counted across the gap."""

    def __init__(self) -> None:
        self._millijoules: int | None = None
        self._counted_at = 0.0
        self._pace = Every(1.0)

    def read_utilization(self, handle: Any, board: Reading) -> None:
        """Read the utilization, which only a whole GPU reports."""
        try:
            rates = call("nvmlDeviceGetUtilizationRates", handle)
        except CallError as error:
            board.miss(UTILIZATION, error.reason, "nvml")
        else:
            board.set("gpu_util", rates.gpu, "nvml")
            board.set("mem_util", rates.memory, "nvml")

    def read(self, now: float, handle: Any, board: Reading) -> None:
        """Power and energy on every tick, and the rest at most once a second."""
        _measure(board, "power", 0.001, "nvmlDeviceGetPowerUsage", handle)
        self._read_energy(now, handle, board)
        if self._pace.due(now):
            _measure(board, "temperature", 1, "nvmlDeviceGetTemperatureV", handle, 0)
            _measure(board, "throttle", 1, "nvmlDeviceGetCurrentClocksEventReasons", handle)
            _measure(board, "sm_clock", 1, "nvmlDeviceGetClockInfo", handle, pynvml.NVML_CLOCK_SM)

    def _read_energy(self, now: float, handle: Any, board: Reading) -> None:
        before, seconds = self._millijoules, now - self._counted_at
        self._millijoules, self._counted_at = optional("nvmlDeviceGetTotalEnergyConsumption", handle), now
        if board.notes["power"].code == IMPOSSIBLE.code:  # the counter adds up the same sensor
            board.miss("energy", IMPOSSIBLE, "nvml")
            return
        if before is not None and self._millijoules is not None:
            joules = (self._millijoules - before) / 1000
            if 0 <= joules <= board.most("power") * (seconds + _COUNTER_LAG):
                board.set("energy", joules, "nvml")
                return
        # There is no counter, or it jumped or restarted with the driver: the sampler falls back on power.
        board.miss("energy", WARMING_UP if "power" in board.values else _NO_POWER, "nvml")


def _measure(reading: Reading, metric: str, scale: float, function: str, *arguments: Any) -> None:
    try:
        reading.set(metric, call(function, *arguments) * scale, "nvml")
    except CallError as error:
        reading.miss(metric, error.reason, "nvml")
