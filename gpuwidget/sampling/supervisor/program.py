"""The recorded program as the supervisor sees it: whether it lives, its memory limit, and when it was suspended."""

import time
from typing import Any

import psutil

from gpuwidget.sampling.supervisor.journal_buffer import JournalBuffer
from gpuwidget.system import processes
from gpuwidget.system.cgroups import MemoryCgroup

SHORTEST_SUSPENSION = 3.0
MOST_SUSPENSIONS = 200
"""Each note repeats the earlier stretches, so beyond this many the closest two become one."""


class WatchedProgram:
    """The kernel or the program that is being recorded."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._process = processes.find(pid)
        self._cgroup = MemoryCgroup(pid)
        self._earlier_kills = self._cgroup.oom_kills()

    @property
    def alive(self) -> bool:
        """False for a zombie too."""
        return self._process is not None and processes.is_alive(self._process)

    def memory_limit(self) -> dict[str, Any]:
        """The memory that the program may use, as fields for the journal's `info`."""
        limits = [(limit, "cgroup") for limit in self._cgroup.limits()]
        limit, source = min([(psutil.virtual_memory().total, "machine"), *limits])
        return {"memory_limit": limit, "memory_limit_source": source}

    @property
    def out_of_memory(self) -> bool:
        """Whether Linux has killed a process of the program's cgroup for lack of memory since we began."""
        return self._cgroup.oom_kills() > self._earlier_kills


class Suspensions:
    """Notes in the journal's `info` when the program was stopped, as by Ctrl-Z or `scontrol suspend`."""

    def __init__(self, root: int | None, buffer: JournalBuffer) -> None:
        """`root` is None when the recorded program runs elsewhere, so that a stop here says nothing about it."""
        self._root, self._buffer = root, buffer
        self.wraps = False
        """Whether the watched process is a wrapper, which only waits for its command."""
        self._stretches: list[list[float]] = []
        self._since: float | None = None
        self._checked_at = time.monotonic()
        self._continued = False

    def note_continued(self) -> None:
        """Note a SIGCONT to the supervisor, which shows that it was stopped along with the job."""
        self._continued = True

    def check(self, now: float, *, last: bool = False) -> None:
        """Look at the program's state. A change is taken to have come halfway between two looks."""
        if self._root is None:
            return
        previous, self._checked_at = self._checked_at, now
        continued, self._continued = self._continued and now - previous > SHORTEST_SUSPENSION, False
        stopped = self._is_stopped(self._root)
        if self._since is None and (continued or stopped):
            self._since = min(previous + 1, (previous + now) / 2)
        if self._since is not None and (last or not stopped):
            self._add(self._since, now if continued or stopped else (previous + now) / 2)
            self._since = None

    def _add(self, start: float, end: float) -> None:
        if end - start < SHORTEST_SUSPENSION:
            return
        stretches = self._stretches
        stretches.append([round(self._buffer.elapsed(moment), 1) for moment in (start, end)])
        if len(stretches) > MOST_SUSPENSIONS:
            closest = min(
                range(MOST_SUSPENSIONS), key=lambda place: stretches[place + 1][0] - stretches[place][1]
            )
            stretches[closest][1] = stretches.pop(closest + 1)[1]
        self._buffer.say("info", suspended=stretches)

    def _is_stopped(self, root: int) -> bool:
        """A wrapper's command may stop without it, and then only our own processes beside it go on."""
        children = processes.children(root) if self.wraps else []
        going = [child for child in children if not processes.is_stopped(child)]
        command_stopped = going != children and all(map(processes.is_monitor, going))
        return command_stopped or processes.is_stopped(root)
