"""GPM, the performance counters of Hopper and later: NVML's only source of activity for a slice."""

import ctypes
import math
import struct
import time
from itertools import product
from operator import mul
from typing import Any

import pynvml

from gpuwidget.pacing import Every
from gpuwidget.sources.base import Reading
from gpuwidget.sources.nvml.calls import CallError, call, optional
from gpuwidget.sources.reasons import WARMING_UP, Reason
from gpuwidget.units import MIB

PERIOD = 0.2
LEAST_GAP = 0.11  # the driver refuses samples that are 100 ms apart or less

# Metric: GPM id, scale. NVLink has RX before TX, unlike PCIe.
_FIELDS = {
    "engine_active": (1, 1),
    "sm_active": (2, 1),
    "sm_occupancy": (3, 1),
    "tensor_active": (5, 1),
    "dram_active": (10, 1),
    "fp64_active": (11, 1),
    "fp32_active": (12, 1),
    "fp16_active": (13, 1),
    "pcie_tx": (20, MIB),
    "pcie_rx": (21, MIB),
    "nvlink_rx": (60, MIB),
    "nvlink_tx": (61, MIB),
}
GPM_METRICS = tuple(_FIELDS)
GPM_ACTIVITY = GPM_METRICS[:8]
_SCALES = tuple(scale for _, scale in _FIELDS.values())
# Each slot's return code and value. pynvml runs Python code for each attribute read, which was most of GPM's cost.
_RESULTS = struct.Struct(f"4xId{ctypes.sizeof(pynvml.c_nvmlGpmMetric_t) - 16}x" * len(_FIELDS))


def supports_gpm(handle: Any) -> bool:
    """Ask the driver whether the board has GPM, which its name does not tell."""
    support = optional("nvmlGpmQueryDeviceSupport", handle)
    return bool(support and support.isSupportedDevice)


class Gpm:
    """The counters of one whole GPU, or of one GPU instance on it."""

    def __init__(self, gpu_instance: int | None) -> None:
        self._instance = gpu_instance
        self._samples: list[Any] = []
        self._primed = False
        self._sampled_at = -math.inf
        self._pace = Every(PERIOD)
        self._query = pynvml.c_nvmlGpmMetricsGet_t(
            version=pynvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=len(_FIELDS)
        )
        self._slots = self._query.metrics
        for slot, (metric_id, _) in zip(self._slots, _FIELDS.values(), strict=False):
            slot.metricId = metric_id
        self.failed = False

    def read(self, board: Any, now: float, readings: list[Reading]) -> None:
        """`board` is the parent's handle even for a slice. Sibling compute instances share the values."""
        # The gap is measured on the clock, not from `now`: a slow call may have delayed the last sample in its tick.
        if time.monotonic() - self._sampled_at < LEAST_GAP or not self._pace.due(now):
            return
        try:
            reason = None if self._advance(board) else WARMING_UP
            self.failed = False
        except CallError as error:
            reason = Reason(error.reason.code, f"GPM counters: {error.reason}")
            self._primed, self.failed = False, True
        if reason:
            for reading in readings:
                reading.miss(GPM_METRICS, reason, "gpm")
        else:
            self._fill(readings)

    def _fill(self, readings: list[Reading]) -> None:
        results = _RESULTS.unpack_from(self._slots)
        codes, values = results[::2], list(zip(GPM_METRICS, map(mul, results[1::2], _SCALES), strict=True))
        if any(codes) or math.isnan(sum(results)):  # NaN can come with success
            failed = {
                name: code
                for (name, value), code in zip(values, codes, strict=True)
                if code or math.isnan(value)
            }
            values = [(name, value) for name, value in values if name not in failed]
            for reading, (name, code) in product(readings, failed.items()):
                reading.miss(name, CallError(code, "no GPM value").reason, "gpm")
        for reading in readings:
            reading.set_all(values, "gpm")

    def _advance(self, board: Any) -> bool:
        while len(self._samples) < 2:
            self._samples.append(call("nvmlGpmSampleAlloc"))
        self._samples.reverse()
        old, new = self._samples
        if self._instance is None:
            call("nvmlGpmSampleGet", board, new)
        else:
            call("nvmlGpmMigSampleGet", board, self._instance, new)
        self._sampled_at = time.monotonic()
        if not self._primed:
            self._primed = True
            return False
        self._query.sample1, self._query.sample2 = old, new
        call("nvmlGpmMetricsGet", self._query)
        return True

    def close(self) -> None:
        """Free the samples."""
        while self._samples:
            optional("nvmlGpmSampleFree", self._samples.pop())
