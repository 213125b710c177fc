"""Finds the descriptors that this user's processes hold on /dev/dri, at a bounded cost.

Only a look at every descriptor of every process can find them, which takes long on a crowded node. So the
search is a sweep that stops when its allowance is spent and goes on at the next tick. The watched program
has a sweep of its own, so that a crowd cannot delay it.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gpuwidget.pacing import Every
from gpuwidget.sources.drm import sysfs
from gpuwidget.sources.host import ProcessTree

STEPS_PER_SECOND = 1000  # for each sweep; a step is one system call
FIRST_STEPS = 30_000


class Handle(NamedTuple):
    """A descriptor that a process has open on a card."""

    pid: int
    descriptor: str


class _Sweep:
    def __init__(self, steps: Callable[[float], Iterator[None]], period: float) -> None:
        self._start = steps
        self._pace = Every(period)
        self._steps: Iterator[None] | None = None
        self._last: float | None = None
        self.completed = False

    def advance(self, now: float) -> None:
        seconds = None if self._last is None else min(now - self._last, 10)
        allowance = FIRST_STEPS if seconds is None else int(seconds * STEPS_PER_SECOND)
        self._last = now
        if self._steps is None and self._pace.due(now):
            self._steps = self._start(now)
        if self._steps is not None and sum(1 for _ in islice(self._steps, allowance)) < allowance:
            self._steps, self.completed = None, True


class Handles:
    """Finds such descriptors, within a budget of system calls."""

    def __init__(self, tree: ProcessTree) -> None:
        self.nodes: dict[Handle, str] = {}
        """The device node behind each descriptor, such as "renderD128"."""
        self._tree = tree
        self._proc = sysfs.rooted("/proc")
        self._sweeps = (_Sweep(self._search_tree, 1.0), _Sweep(self._search_user, 5.0))

    @property
    def completed(self) -> bool:
        """Whether every process has been searched once. Until then, finding nothing does not mean that nothing runs."""
        return all(sweep.completed for sweep in self._sweeps)

    def search(self, now: float) -> None:
        """Go on with the search, as far as the budget allows."""
        for sweep in self._sweeps:
            sweep.advance(now)

    def fdinfo(self, handle: Handle) -> dict[str, str] | None:
        """What the driver says about a descriptor; None once that is closed."""
        content = sysfs.text(f"{self._proc}/{handle.pid}/fdinfo/{handle.descriptor}")
        # Without DRM's keys it is either an old kernel, or a number that now stands for another file.
        if content and ("drm-driver" in content or self._node(handle)):
            return sysfs.pairs(content, ":")
        self.nodes.pop(handle, None)
        return None

    def _search_tree(self, now: float) -> Iterator[None]:
        for pid in self._tree.pids(now):
            yield from self._search_process(pid)

    def _search_user(self, now: float) -> Iterator[None]:
        user = os.geteuid()
        with suppress(OSError), os.scandir(self._proc) as entries:
            for entry in entries:
                yield
                with suppress(OSError):
                    if entry.name.isdecimal() and entry.stat().st_uid == user:
                        yield from self._search_process(int(entry.name))

    def _search_process(self, pid: int) -> Iterator[None]:
        yield
        with suppress(OSError), os.scandir(f"{self._proc}/{pid}/fd") as entries:
            for entry in entries:
                yield
                handle = Handle(pid, entry.name)
                if node := self._node(handle):
                    self.nodes[handle] = node

    def _node(self, handle: Handle) -> str | None:
        try:
            target = os.readlink(f"{self._proc}/{handle.pid}/fd/{handle.descriptor}")  # noqa: PTH115
        except OSError:
            return None
        return target.removeprefix("/dev/dri/") if target.startswith("/dev/dri/") else None
