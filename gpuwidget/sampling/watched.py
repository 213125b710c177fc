"""The watched process as the supervisor sees it: whether it lives, and the memory that it may use."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil


class WatchedProcess:
    """The kernel or the program that is being recorded."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._process = None
        with suppress(psutil.Error):
            self._process = psutil.Process(pid)
        self._cgroups = _memory_cgroups(pid)
        self._earlier_kills = self._oom_kills()

    @property
    def alive(self) -> bool:
        """False for a zombie too."""
        with suppress(psutil.Error):
            return self._process is not None and self._process.status() != psutil.STATUS_ZOMBIE
        return False

    def memory_limit(self) -> dict[str, Any]:
        """Fields for the journal's `info`. Slurm and systemd put the limit on a parent of the process's cgroup."""
        limits = [(psutil.virtual_memory().total, "machine")]
        for folder in self._cgroups:
            for name in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):
                    limits.append((int((folder / name).read_text()), "cgroup"))
        limit, source = min(limits)
        return {"memory_limit": limit, "memory_limit_source": source}

    @property
    def out_of_memory(self) -> bool:
        """Whether the kernel has killed a process of its cgroup for lack of memory since we began."""
        return self._oom_kills() > self._earlier_kills

    def _oom_kills(self) -> int:
        for file in (
            folder / name for folder in self._cgroups[:1] for name in ("memory.events", "memory.oom_control")
        ):
            with suppress(OSError, ValueError, KeyError):
                return int(dict(line.split() for line in file.read_text().splitlines())["oom_kill"])
        return 0


def _memory_cgroups(pid: int) -> list[Path]:
    """The process's cgroup and its parents, innermost first, in version 1 or 2 of the file system."""
    root = Path(os.environ.get("GPUWIDGET_SYSROOT", "/"), "sys/fs/cgroup")
    with suppress(OSError, ValueError):
        lines = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
        paths = {name: path for _, names, path in lines for name in names.split(",")}
        top = root / "memory" if "memory" in paths else root
        own = Path(paths.get("memory") or paths.get("", "/")).relative_to("/")
        return [top / part for part in (own, *own.parents) if (top / part).is_dir()]
    return []
