"""The watched program's processes: their CPU and memory, and whether a pid on a GPU is one of them."""

import math
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from gpuwidget.devices import Process
from gpuwidget.pacing import Every
from gpuwidget.sources.host_memory import HostMemory
from gpuwidget.system import cgroups, processes

RESCAN_SECONDS = 3.0
QUOTA_SECONDS = 60.0
LOOKS_AT_OUTSIDER = 2  # the first may come between fork and exec, before the job's environment is set
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # fixed by the Linux kernel


class HostUse(NamedTuple):
    """The program's CPU, the cores that it may use, and its resident bytes."""

    cpu: float
    """Percent of one core, summed over the tree."""
    cpu_busiest: float
    cores: float
    """Those of its affinity, or its cgroup's quota if that is less."""
    memory: int


class ProcessTree:
    """A process and its descendants, other than gpuwidget's own."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._members: dict[int, psutil.Process] = {}
        self._cpu_seconds: dict[int, float] = {}
        self._memory, self._host_memory = 0, HostMemory()
        self._quota, self._quota_pace = math.inf, Every(QUOTA_SECONDS)
        self._scanned = self._measured = -float("inf")
        self._cores = os.cpu_count() or 1
        self._shares_driver_pids = False
        with suppress(OSError):
            self._shares_driver_pids = str(Path("/proc/self/ns/pid").readlink()) == _HOST_PID_NAMESPACE
        self._known: dict[int, tuple[str | None, bool | None]] = {}

    def pids(self, now: float) -> list[int]:
        """The members, which are looked for again every few seconds."""
        if now - self._scanned >= RESCAN_SECONDS:
            self._scanned = now
            self._rescan()
            self._memory = self._host_memory.read(now, self._members.values())
            if self._quota_pace.due(now):
                self._quota = cgroups.cpu_quota(self._root)
        return list(self._members)

    def measure(self, now: float) -> HostUse | None:
        """Use since the last call; None the first time, and when the tree is gone."""
        seconds = {}
        for pid in self.pids(now):
            with suppress(psutil.Error, OSError):
                seconds[pid] = _cpu_seconds(self._members[pid])
        spent = [
            max(0.0, s - self._cpu_seconds[pid]) for pid, s in seconds.items() if pid in self._cpu_seconds
        ]
        percent = 100 / (now - self._measured)
        self._cpu_seconds, self._measured = seconds, now
        cores = min(self._cores, self._quota)
        return HostUse(sum(spent) * percent, max(spent) * percent, cores, self._memory) if spent else None

    def describe(self, pid: int, memory: int | None) -> Process:
        """Name a process that a driver lists, as far as its pid can be trusted."""
        if pid not in self._known or self._known[pid][1] is None:
            if len(self._known) > 4096:
                self._known.clear()
            self._known[pid] = self._identify(pid)
        name, mine = self._known[pid]
        return Process(pid, name, memory, mine)

    def _identify(self, pid: int) -> tuple[str | None, bool | None]:
        if not psutil.pid_exists(pid):  # cheap, and asked again and again for another container's process
            return None, None
        try:
            process = psutil.Process(pid)
            name, mine = process.name(), self._is_mine(process)
        except psutil.Error:
            return None, None
        # In a container the driver may give the host's pids, which name other processes here.
        self._shares_driver_pids |= mine
        return (name, mine) if self._shares_driver_pids else (None, None)

    def _is_mine(self, process: psutil.Process) -> bool:
        return process.pid == self._root or any(parent.pid == self._root for parent in process.parents())

    def _rescan(self) -> None:
        pids = [self._root, *processes.descendants(self._root, skip=self._is_monitor)]
        found = {pid: self._members.get(pid) or processes.find(pid) for pid in pids}
        self._members = {pid: process for pid, process in found.items() if process}
        with suppress(OSError, AttributeError):  # macOS has no affinity
            self._cores = len(os.sched_getaffinity(self._root))

    def _is_monitor(self, pid: int) -> bool:
        return pid not in self._members and processes.is_monitor(pid)


def _cpu_seconds(process: psutil.Process) -> float:
    if sys.platform != "linux":
        return sum(process.cpu_times()[:2])
    return time.clock_gettime(
        ~process.pid << 3 | 2
    )  # clock_getcpuclockid(3): one system call, and no parsing


class UserProcesses(ProcessTree):
    """This user's processes on another node, or those of one Slurm job there. They have no common root to go by."""

    def __init__(self, job: str | None) -> None:
        super().__init__(os.getpid())
        self._job = job
        self._refusals: dict[tuple[int, int], int] = {}
        node = os.environ.get("SLURMD_NODENAME")
        self._job_marks = [f"\0SLURM_JOB_ID={job}\0".encode(), f"\0SLURMD_NODENAME={node}\0".encode()]

    def _is_mine(self, process: psutil.Process) -> bool:
        return process.pid in self._members or self._belongs(process)

    def _belongs(self, process: psutil.Process) -> bool:
        if process.uids().real != os.getuid() or processes.is_monitor(process.pid):
            return False
        environment = processes.environment_of(process.pid)
        # A worker that sets its own title overwrites its environment, and is known by its parent.
        in_job = all(mark in environment for mark in self._job_marks)
        return self._job is None or in_job or process.ppid() in self._members

    def _rescan(self) -> None:
        before, self._members = self._members, {}
        refusals, self._refusals = self._refusals, {}
        cores: set[int] = set()
        user = os.getuid()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                entry = os.stat(f"/proc/{pid}")  # noqa: PTH116
                if entry.st_uid != user:
                    continue
                identity = pid, entry.st_ino  # a reused pid gets a new inode
                refused = refusals.get(identity, 0)
                if pid in before or (refused < LOOKS_AT_OUTSIDER and self._belongs(psutil.Process(pid))):
                    self._members[pid] = before.get(pid) or psutil.Process(pid)
                    cores |= os.sched_getaffinity(pid)
                else:
                    self._refusals[identity] = refused + 1
        self._cores = len(cores) or self._cores
