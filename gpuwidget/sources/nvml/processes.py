"""Lists the processes on a board or its slices, which costs more than all of its metrics."""

import math
from collections.abc import Sequence
from typing import Any

import pynvml

from gpuwidget.devices import Process
from gpuwidget.sources.base import Reading
from gpuwidget.sources.host import ProcessTree
from gpuwidget.sources.nvml.gateway import CallError, either

CHANGING_SECONDS = 2.0
STEADY_SECONDS = 5.0
_MAX_PID = 1 << 22
_NEVER_ANSWERED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


class ProcessLister:
    """A process that comes or goes changes the memory in use, so lists are read less often while that is steady."""

    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._kinds = ["Compute", "Graphics", "MPSCompute"]
        self._listed_at = -math.inf
        self._memory: list[float | None] = []

    def read(self, now: float, devices: Sequence[tuple[Any, Reading]]) -> None:
        memory = [reading.values.get("mem_used") for _, reading in devices]
        steady = memory == self._memory and None not in memory
        if now - self._listed_at >= 0.95 * (STEADY_SECONDS if steady else CHANGING_SECONDS):  # ticks jitter
            self._memory, self._listed_at = memory, now
            for handle, reading in devices:
                reading.processes = self._list(handle)

    def _list(self, handle: Any) -> list[Process] | None:
        found: dict[int, int | None] = {}
        for kind in self._kinds.copy():
            function = f"nvmlDeviceGet{kind}RunningProcesses"
            try:
                listed = either(f"{function}_v3", f"{function}_v2", handle)
            except CallError as error:
                if kind == "Compute":
                    return None
                if error.code in _NEVER_ANSWERED:
                    self._kinds.remove(kind)
                continue
            found = {entry.pid: entry.usedGpuMemory for entry in listed} | found
        # Early 535 drivers changed the struct unannounced, which scrambles pids and sizes.
        return [
            self._tree.describe(pid, memory if memory is not None and memory < 1 << 44 else None)
            for pid, memory in found.items()
            if 0 < pid <= _MAX_PID
        ]
