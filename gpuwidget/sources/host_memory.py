"""The host memory of several processes, with the pages that they share counted once."""

import time
from collections.abc import Collection
from contextlib import suppress

import psutil

REMEASURE_SECONDS = 120.0
_CHANGE = 0.1
"""The shared pages are measured early when the resident sizes have changed by this fraction."""
_CPU_SHARE = 5e-5
"""The fraction of one core that measuring may take in the long run."""
_MOST_CREDIT = 0.2
"""The CPU seconds that measuring may take at once, as it must while a program starts."""


class HostMemory:
    """Adds up resident sizes, and takes off what that counts twice.

    A resident size is nearly free to read, but each forked worker's includes all of its parent's data. The
    proportional size is right, but Linux visits every page for it, which takes milliseconds for each GiB. So the
    difference between the two is measured now and then, and is taken to hold in between.
    """

    def __init__(self) -> None:
        self._repeated = 0.0
        """The bytes that each process beyond the first counts again."""
        self._measured_at, self._measured_resident, self._most_processes = 0.0, 0, 1
        self._credit = _MOST_CREDIT

    def read(self, now: float, processes: Collection[psutil.Process]) -> int:
        """The bytes that these processes hold together."""
        resident = {}
        for process in processes:
            with suppress(psutil.Error):
                resident[process] = process.memory_info().rss
        resident = {process: size for process, size in resident.items() if size}  # a zombie holds nothing
        total, further = sum(resident.values()), len(resident) - 1
        if further < 1:
            return total
        waited = now - self._measured_at
        credit = min(_MOST_CREDIT, self._credit + waited * _CPU_SHARE)
        due = waited >= REMEASURE_SECONDS or abs(total - self._measured_resident) > _CHANGE * total
        if len(resident) > self._most_processes or (due and credit > 0):
            began = time.thread_time()
            self._repeated = sum(map(_counted_elsewhere, resident)) / further
            self._credit = credit - (time.thread_time() - began)
            self._measured_at, self._measured_resident = now, total
            self._most_processes = max(self._most_processes, len(resident))
        return max(*resident.values(), round(total - further * self._repeated))


def _counted_elsewhere(process: psutil.Process) -> int:
    """The part of a process's resident size that is other processes' share. Only Linux tells."""
    with suppress(psutil.Error, AttributeError):
        sizes = process.memory_full_info()
        return int(sizes.rss - sizes.pss)
    return 0
