"""How busy each process keeps a whole GPU. It is asked only while several programs are on the GPU."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pynvml

from gpuwidget.devices import Process
from gpuwidget.sources.base import Reading
from gpuwidget.sources.nvml.calls import CallError, call

EVERY_SECONDS = 2.0
_AT_WORK = 10
"""A GPU that is busier than this percentage has some process at work, whatever the driver says of them."""
_MPS_SERVER = "nvidia-cuda-mps"
"""The driver credits this process with all the work of its clients."""


class ProcessActivity:
    """Fills in `Process.busy`."""

    def __init__(self) -> None:
        self._read_at: float | None = None
        self._given: Sequence[Process] | None = None

    def read(self, now: float, handle: Any, board: Reading) -> None:
        """Give the board's listed processes their figures, if those are due or the list is new."""
        listed = board.processes
        if not listed or len(listed) < 2 or all(process.mine for process in listed):
            self._read_at = None
            return
        seconds = EVERY_SECONDS if self._read_at is None else now - self._read_at
        if seconds < 0.95 * EVERY_SECONDS and listed is self._given:  # ticks jitter
            return
        through_mps = any((process.name or "").startswith(_MPS_SERVER) for process in listed)
        pids = {process.pid for process in listed}
        busy = {} if through_mps else _busy_by_pid(handle, board, pids, max(seconds, EVERY_SECONDS))
        board.processes = [process._replace(busy=busy.get(process.pid)) for process in listed]
        self._read_at, self._given = now, board.processes


def _busy_by_pid(handle: Any, board: Reading, pids: set[int], seconds: float) -> dict[int, float]:
    """Each process's mean over the last seconds. It is empty if the driver does not say, or cannot be believed."""
    try:
        samples = call("nvmlDeviceGetProcessUtilization", handle, int((time.time() - seconds) * 1e6))
    except CallError as error:
        if error.code != pynvml.NVML_ERROR_NOT_FOUND:  # which means that no process worked
            return {}
        samples = []
    found = defaultdict(list)
    for sample in samples:
        found[sample.pid].append(sample.smUtil)
    busy = {pid: sum(values) / len(values) for pid, values in found.items() if any(values)}
    # In a container, some drivers give the host's pids here and the container's in the list of processes.
    if busy.keys() - pids or max(busy.values(), default=0) > 100:
        return {}
    if not busy and board.values.get("gpu_util", 0) > _AT_WORK:
        return {}
    return {pid: round(busy.get(pid, 0.0)) for pid in pids}
