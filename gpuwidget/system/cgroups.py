"""What Linux's control groups, in version 1 or 2, say of a process's memory."""

import os
from contextlib import suppress
from pathlib import Path


class MemoryCgroup:
    """The control group that accounts for a process's memory. Where there is none, it reports nothing."""

    def __init__(self, pid: int) -> None:
        self._folders: list[Path] = []
        """The group's own folder, and then those of its parents."""
        root = Path(os.environ.get("GPUWIDGET_SYSROOT", "/"), "sys/fs/cgroup")
        with suppress(OSError, ValueError):
            lines = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
            paths = {name: path for _, names, path in lines for name in names.split(",")}
            top = root / "memory" if "memory" in paths else root
            own = Path(paths.get("memory") or paths.get("", "/")).relative_to("/")
            self._folders = [top / part for part in (own, *own.parents) if (top / part).is_dir()]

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
