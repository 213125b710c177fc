"""What Linux's control groups, in version 1 or 2, say of a process's memory and CPU."""

import math
import os
from contextlib import suppress
from pathlib import Path


def _folders(pid: int, controller: str) -> list[Path]:
    """The folder of the process's own group, and then those of its parents. There are none without cgroups."""
    root = Path(os.environ.get("GPUWIDGET_SYSROOT", "/"), "sys/fs/cgroup")
    with suppress(OSError, ValueError):
        lines = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
        paths = {name: path for _, names, path in lines for name in names.split(",")}
        top = root / controller if controller in paths else root
        own = Path(paths.get(controller) or paths.get("", "/")).relative_to("/")
        return [top / part for part in (own, *own.parents) if (top / part).is_dir()]
    return []


def cpu_quota(pid: int) -> float:
    """How many cores' time the process's group may use, as `docker --cpus` sets it. Infinite if there is no quota."""
    quotas = [math.inf]
    for folder in _folders(pid, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(
                OSError, ValueError
            ):  # Without a quota, version 2 says "max" and version 1 says -1.
                allowed, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if allowed > 0 and period > 0:
                    quotas.append(allowed / period)
    return min(quotas)


class MemoryCgroup:
    """The control group that accounts for a process's memory. Where there is none, it reports nothing."""

    def __init__(self, pid: int) -> None:
        self._folders = _folders(pid, "memory")

    def limits(self) -> list[int]:
        """The limits in bytes of the group and of its parents, which is where Slurm and systemd put theirs."""
        found = []
        for folder in self._folders:
            for name in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):
                    found.append(int((folder / name).read_text()))
        return found

    def oom_kills(self) -> int:
        """How many of the group's processes Linux has killed for lack of memory."""
        for name in ("memory.events", "memory.oom_control"):
            with suppress(OSError, ValueError, LookupError):
                lines = (self._folders[0] / name).read_text().splitlines()
                return int(dict(line.split() for line in lines)["oom_kill"])
        return 0
