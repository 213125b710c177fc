"""The user's private folder for panels' journals, and the log of our child processes in it."""

import logging
import os
from contextlib import suppress
from pathlib import Path

LOG_LIMIT = 256 << 10


def cache_folder() -> Path:
    """The folder, which may not exist yet. /tmp would not do: it is often memory, and counts against the job."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gpuwidget"  # noqa: PTH111


def make_cache_folder() -> Path:
    """The cache folder, made private if it is new."""
    folder = cache_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def log_path() -> Path:
    """The file that the supervisors and samplers write their errors to."""
    return cache_folder() / "children.log"


def open_log() -> int:
    """A descriptor for a child's stderr. A home folder that cannot be written must not stop the sampling."""
    try:
        make_cache_folder()
        descriptor = os.open(log_path(), os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError:
        return os.open(os.devnull, os.O_WRONLY)
    _trim(descriptor)
    return descriptor


def _trim(descriptor: int) -> None:
    """Keep only the newest part of a long log. This is done in place, since other processes have it open."""
    with suppress(OSError):
        if (size := os.fstat(descriptor).st_size) > LOG_LIMIT:
            newest = os.pread(descriptor, LOG_LIMIT // 4, size - LOG_LIMIT // 4)
            os.ftruncate(descriptor, 0)
            os.write(descriptor, newest)


class _TrimmingHandler(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        _trim(2)
        super().emit(record)


def log_to_stderr() -> None:
    """Log warnings and crashes, in a process whose stderr came from `open_log`."""
    import faulthandler

    faulthandler.enable()
    logging.basicConfig(format="%(asctime)s %(name)s[%(process)d] %(message)s", handlers=[_TrimmingHandler()])
