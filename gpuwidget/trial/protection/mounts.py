"""Reads and changes the mounts of this process's namespace, through /proc and util-linux's `mount`."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

SHARED_MEMORY = Path("/dev/shm")
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))
_NO_OVERLAY = {"lustre", "gpfs", "panfs", "autofs"}
"""The kernel accepts some of these beneath an overlay, which then misbehaves."""


class Mount(NamedTuple):
    """One line of /proc/self/mountinfo, as in `Mount(32, Path("/"), ["rw", "relatime"], "ext4")`."""

    number: int
    point: Path
    options: list[str]
    kind: str

    @property
    def takes_overlay(self) -> bool:
        """Whether an overlay on it is worth trying: true of ext4 and NFS, false of Lustre."""
        return self.kind not in _NO_OVERLAY and "rw" in self.options and not is_kernels(self.point)


def is_kernels(path: Path) -> bool:
    """Whether `path` is an interface of the kernel, such as /dev/nvidia0, which CUDA must be able to write to."""
    return any(map(path.is_relative_to, _KERNEL_FOLDERS)) and not path.is_relative_to(SHARED_MEMORY)


def mounts() -> list[Mount]:
    """All mounts, also those that a later one hides. For example, `{one.kind for one in mounts()}`."""
    found = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        before, _, after = line.partition(b" - ")
        number, _, _, _, escaped, options, *_ = before.split(b" ")
        point = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped))
        found.append(Mount(int(number), Path(point), options.decode().split(","), after.split()[0].decode()))
    return found


def mount_number(path: Path) -> int | None:
    """The `Mount.number` of the mount that `path` leads to, or None if the path cannot be reached."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return None
    try:
        return int(Path(f"/proc/self/fdinfo/{descriptor}").read_text().partition("mnt_id:")[2].split()[0])
    finally:
        os.close(descriptor)


def mount_of(path: Path, among: list[Mount]) -> Mount | None:
    """The mount that holds `path`, as in `mount_of(Path.home(), mounts())`."""
    number = mount_number(path)
    return next((one for one in among if one.number == number), None)


def pinned(path: Path) -> Path:
    """A name such as /proc/7/fd/3 that leads to `path` as it is now, whatever is mounted over it later.

    The name also has no comma or colon, which would split an overlay's options. It lasts as long as this process.
    """
    return Path(f"/proc/{os.getpid()}/fd/{os.open(path, os.O_PATH)}")


def mount(*arguments: str | Path) -> None:
    """Run `mount`, as in `mount("--bind", source, target)`. If it fails, its first line becomes an OSError."""
    command = ["mount", "--no-mtab", "--no-canonicalize", "--internal-only", *arguments]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
    )
    if done.returncode:
        raise OSError(done.stderr.partition("\n")[0])


def make_read_only(*, spared: set[int | None]) -> None:
    """Make every mount that can be reached read-only, except the kernel's and those numbered in `spared`.

    An OSError means that some mount is still writable.
    """

    def writable() -> list[Mount]:
        return [
            one
            for one in mounts()
            if "rw" in one.options
            and one.number not in spared
            and one.kind != "autofs"
            and not is_kernels(one.point)
            and mount_number(one.point) == one.number
        ]

    for one in writable():
        # A user may not drop flags such as nosuid, so they are given again.
        kept = [flag for flag in one.options if flag.startswith("no") or flag == "relatime"]
        mount("-o", ",".join(["remount", "bind", "ro", *kept]), "none", one.point)
    if left := writable():
        raise OSError(f"{left[0].point} cannot be made read-only")
