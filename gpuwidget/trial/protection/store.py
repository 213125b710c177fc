"""The folder on the node that takes a run's writes, and is thrown away afterwards."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuwidget.errors import Error
from gpuwidget.trial.protection.mounts import mount_of, mounts
from gpuwidget.trial.protection.places import TEMPORARY

PREFIX = "gpuwidget-run-"
_MARK = "thrown-away"
"""A store gets this file once it is locked. No folder without it is ever removed as abandoned."""
_LOCAL_DISKS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs"}


def _parents() -> list[Path]:
    """An overlay cannot write to a network file system, and writes to memory count against a job's limit."""
    every = mounts()

    def rank(folder: Path) -> tuple[bool, bool]:
        kind = holder.kind if (holder := mount_of(folder, every)) else ""
        return kind not in _LOCAL_DISKS, kind != "tmpfs"

    folders = dict.fromkeys(folder.resolve() for folder in (Path(os.getenv("TMPDIR") or "/tmp"), *TEMPORARY))
    return sorted((folder for folder in folders if os.access(folder, os.W_OK)), key=rank)


@contextmanager
def new_store() -> Iterator[Path]:
    """An empty private folder for the length of a block: `with new_store() as store: ...`."""
    remove_abandoned()
    for parent in _parents():
        with suppress(OSError):
            store = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
            break
    else:
        raise Error("No temporary folder can be written to. Set TMPDIR to one on a local disk.")
    lock = os.open(store, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(lock, fcntl.LOCK_EX)
            (store / _MARK).touch()
        yield store
    finally:
        _remove(store)
        os.close(lock)


def remove_abandoned() -> None:
    """Remove this user's stores whose process was killed before it could do so, as by SIGKILL."""
    for store in [store for parent in _parents() for store in parent.glob(f"{PREFIX}*")]:
        with suppress(OSError):
            lock = os.open(store, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock).st_uid == os.getuid() and (store / _MARK).exists():
                    _remove(store)
            finally:
                os.close(lock)


def _remove(store: Path) -> None:
    """An overlay leaves folders that nobody may enter. `chmod -R` opens them, and follows no link."""
    subprocess.run(["chmod", "-R", "u+rwX", store], capture_output=True, check=False, start_new_session=True)
    shutil.rmtree(store, ignore_errors=True)


class Copier:
    """Copies files into a store until a limit is reached, as in `Copier(size=1 << 20).copy(source, target)`."""

    def __init__(self, *, size: int, seconds: float = 10.0) -> None:
        self._size, self._seconds = size, seconds

    def copy(self, source: Path, target: Path) -> bool:
        """Whether the file was copied, with its mode and times. No part of it is left otherwise."""
        began = time.monotonic()
        try:
            if not source.is_file() or (size := source.stat().st_size) > self._size or self._seconds < 0:
                return False
            shutil.copyfile(source, target)
            copy_status(source, target)
        except OSError:
            target.unlink(missing_ok=True)
            return False
        self._size -= size
        self._seconds -= time.monotonic() - began
        return True


def copy_status(source: Path, target: Path) -> None:
    """Give `target` the mode and times of `source`. Programs find their newest checkpoint by its time."""
    status = source.stat()
    target.chmod(status.st_mode & 0o1777 | (0o700 if target.is_dir() else 0o600))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def newest_first(paths: Iterable[Path]) -> list[Path]:
    """What a program changed last, such as `last.pt`, is what it is most likely to change again."""
    times = {}
    for path in paths:
        with suppress(OSError):
            times[path] = path.lstat().st_mtime
    return sorted(times, key=times.__getitem__, reverse=True)
