"""The memory in use on a board and its slices, and the processes that hold it."""

import math
import re
from collections.abc import Sequence
from typing import Any

import pynvml

from gpuwidget.devices import Process
from gpuwidget.metrics import plausible_range
from gpuwidget.sources.base import Reading, SourceContext
from gpuwidget.sources.nvml.calls import CallError, call
from gpuwidget.sources.nvml.discovery import read_memory
from gpuwidget.sources.reasons import Reason
from gpuwidget.units import GIB

UNIFIED_SECONDS = 0.5
CHANGING_SECONDS = 2.0
STEADY_SECONDS = 5.0
STARTING_SECONDS = 10.0
"""For this long the list is never taken to be steady, so that even a short run knows whose its GPU is."""
_MAX_PID = 1 << 22
_MAX_BYTES = plausible_range("mem_used")[1]
_NEVER_ANSWERED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_UNIFIED = Reason("unsupported", "This GPU reports no memory of its own; it may share the system's.")
_NUMA_NODE = re.compile(r"\bG[HB][23]00\b")
_LINGERING = (
    "On this GPU, Linux manages the memory, and keeps some of it allocated after a process ends. "
    "Memory in use is more than the running processes hold, so go by their own figures."
)

Unit = tuple[Any, Reading]
"""A handle, and the reading of its device."""


class MemoryReader:
    """Reads the memory in use and the list of processes.

    The list costs more than all the metrics together. A process that comes or goes changes the memory in use, so
    the list is read less often while that is steady.
    """

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._kinds = ["Compute", "Graphics", "MPSCompute"]
        self._listed_at = -math.inf
        self._started_at = math.inf
        self._used: list[float | None] = []

    def read(self, now: float, board: Unit, slices: Sequence[Unit] | None) -> None:
        """`slices` is None when MIG is off. Of a GPU instance's slices, the first gets the memory."""
        unified = not _read_used(*board) and slices is None
        if slices:
            _read_slices(slices)
        if now - self._listed_at >= 0.95 * (UNIFIED_SECONDS if unified else CHANGING_SECONDS):  # ticks jitter
            self._list_if_due(now, board, slices)
        if unified:
            _add_up_processes(board[1])

    def _list_if_due(self, now: float, board: Unit, slices: Sequence[Unit] | None) -> None:
        units = [board] if slices is None else slices
        used = [reading.values.get("mem_used") for _, reading in units]
        self._started_at = min(self._started_at, now)
        steady = used == self._used and None not in used and now - self._started_at > STARTING_SECONDS
        if steady and now - self._listed_at < 0.95 * STEADY_SECONDS:
            return
        self._used, self._listed_at = used, now
        for handle, reading in units:
            reading.processes = self._list(handle)
        if slices is None and _NUMA_NODE.search(board[1].device.name or ""):
            self._warn_of_lingering(board[1])

    def finds_mine(self, handle: Any, *, thorough: bool) -> bool:
        """Whether a process of mine is on a GPU that is not sampled. Unless `thorough`, steady memory means no."""
        try:
            used: list[float | None] = [read_memory(handle)[0].used]
        except CallError:
            used = [None]
        steady, self._used = used == self._used, used
        return (thorough or not steady) and any(process.mine for process in self._list(handle) or ())

    def _list(self, handle: Any) -> list[Process] | None:
        found: dict[int, int | None] = {}
        for kind in self._kinds.copy():
            try:
                listed = call(f"nvmlDeviceGet{kind}RunningProcesses_v3", handle)
            except CallError as error:
                if kind == "Compute":
                    return None
                if error.code in _NEVER_ANSWERED:
                    self._kinds.remove(kind)
                continue
            found = {entry.pid: entry.usedGpuMemory for entry in listed} | found
        # Early 535 drivers changed the struct unannounced, which scrambles pids and sizes.
        return [
            self._context.tree.describe(pid, memory if memory is not None and memory < _MAX_BYTES else None)
            for pid, memory in found.items()
            if 0 < pid <= _MAX_PID
        ]

    def _warn_of_lingering(self, board: Reading) -> None:
        held = _held(board)
        lingers = held is not None and board.values.get("mem_used", 0) > held + 2 * GIB
        self._context.notify(
            f"lingering {board.device.index}", _LINGERING if lingers and board.chosen else None
        )


def _read_slices(slices: Sequence[Unit]) -> None:
    counted: dict[int | None, Reading] = {}
    for handle, reading in slices:
        first = counted.setdefault(reading.device.gpu_instance, reading)
        if first is reading:
            _read_used(handle, reading)
        else:
            where = f"Counted once for the GPU instance, on slice {first.device.index}."
            reading.miss("mem_used", Reason("counted_once", where), "nvml")


def _read_used(handle: Any, reading: Reading) -> bool:
    """Read the memory in use. Returns False if the device has no memory of its own."""
    try:
        memory, source = read_memory(handle)
    except CallError as error:
        if error.code != pynvml.NVML_ERROR_NOT_SUPPORTED:
            reading.miss("mem_used", error.reason, "nvml")
            return True
    else:
        if memory.total:
            reading.set("mem_used", memory.used, source)
            return True
    reading.miss("mem_used", _UNIFIED, "nvml")
    return False


def _add_up_processes(board: Reading) -> None:
    """A GB10 gives only each process's memory. If it is busy and lists none, a container is hiding them."""
    held = _held(board)
    if held is not None and (board.processes or board.values.get("gpu_util") == 0):
        board.set("mem_used", held, "nvml-processes")


def _held(reading: Reading) -> int | None:
    sizes = [process.memory for process in reading.processes or ()]
    return None if reading.processes is None or None in sizes else sum(filter(None, sizes))
