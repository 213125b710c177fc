"""PCIe and NVLink traffic on a board without GPM."""

import threading
import time
from typing import Any

import pynvml

from gpuwidget.pacing import StopFlag
from gpuwidget.sources.base import Reading
from gpuwidget.sources.nvml.calls import LOST, CallError, LostError, call
from gpuwidget.sources.reasons import WARMING_UP, Reason

_SILENT = Reason("hung", "The driver is not answering the PCIe query.")
_ALL_LINKS = 0xFFFFFFFF  # a bare field id would mean link 0 only
_NVLINK_FIELDS = {"nvlink_tx": 138, "nvlink_rx": 139}  # cumulative KiB, despite their names
_PCIE_COUNTERS = {"pcie_tx": pynvml.NVML_PCIE_UTIL_TX_BYTES, "pcie_rx": pynvml.NVML_PCIE_UTIL_RX_BYTES}


class Traffic:
    """Reads a board's PCIe and NVLink traffic. The PCIe calls block, so they get a thread."""

    def __init__(self, handle: Any, interval: float) -> None:
        self._handle = handle
        self._period = max(1.0, interval)
        self._counters: dict[str, tuple[float, int]] = {}
        self._pcie: dict[str, float | Reason] = dict.fromkeys(_PCIE_COUNTERS, WARMING_UP)
        self._pcie_at = time.monotonic()
        self._closed = StopFlag()
        # Each PCIe call blocks for 20 ms, which would be 320 ms of every tick on eight GPUs.
        self._thread = threading.Thread(target=self._measure_pcie, daemon=True)
        self._thread.start()

    def read(self, now: float, reading: Reading) -> None:
        """Take the thread's latest PCIe values, and read NVLink's counters."""
        fresh = now - self._pcie_at <= self._period + 1
        for metric, value in self._pcie.items():
            if not fresh:
                reading.miss(metric, _SILENT, "nvml")
            elif isinstance(value, Reason):
                reading.miss(metric, value, "nvml")
            else:
                reading.set(metric, value, "nvml")
        self._read_nvlink(now, reading)

    def _read_nvlink(self, now: float, reading: Reading) -> None:
        try:
            wanted = [(field, _ALL_LINKS) for field in _NVLINK_FIELDS.values()]
            fields = call("nvmlDeviceGetFieldValues", self._handle, wanted)
        except CallError as error:
            reading.miss(_NVLINK_FIELDS, error.reason, "nvml")
            return
        for metric, field in zip(_NVLINK_FIELDS, fields, strict=True):
            if field.nvmlReturn:
                reading.miss(metric, CallError(field.nvmlReturn).reason, "nvml")
                continue
            count = field.value.ullVal
            then, before = self._counters.get(metric, (now, count))
            self._counters[metric] = now, count
            if now > then and count >= before:
                reading.set(metric, (count - before) * 1024 / (now - then), "nvml")
            else:
                reading.miss(metric, WARMING_UP, "nvml")

    def _measure_pcie(self) -> None:
        while not self._closed.wait(0):
            started = time.monotonic()
            self._pcie = {metric: self._throughput(counter) for metric, counter in _PCIE_COUNTERS.items()}
            self._pcie_at = time.monotonic()
            self._closed.wait(started + self._period - self._pcie_at)

    def _throughput(self, counter: int) -> float | Reason:
        try:
            return float(call("nvmlDeviceGetPcieThroughput", self._handle, counter) * 1024)
        except CallError as error:
            return error.reason
        except LostError:
            return LOST

    def close(self) -> None:
        """End the thread."""
        self._closed.set()
        self._thread.join(0.1)
