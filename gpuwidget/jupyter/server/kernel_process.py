"""Finds the process of one of the server's kernels."""

import time
from contextlib import suppress
from typing import Any

import psutil

from gpuwidget.errors import Error
from gpuwidget.system import processes

START_TIMEOUT = 20.0
_ELSEWHERE = (
    "This kernel runs on another machine or in a container, where the server cannot see its GPUs. "
    "Run `import gpuwidget as gw; gw.watch()` in a cell."
)


def launched_pid(manager: Any) -> int | None:
    """The pid of what the server launched for the kernel; None if that is no local process."""
    return getattr(getattr(manager, "provisioner", None), "pid", None)


def find_process(manager: Any) -> tuple[int, dict[str, str]]:
    """The pid and environment of the kernel itself, behind whatever script launched it.

    This blocks until a starting kernel listens on its port. Raises Error if the kernel is out of reach.
    """
    launched = launched_pid(manager)
    if launched is None:
        raise Error(_ELSEWHERE)
    deadline = time.monotonic() + START_TIMEOUT
    try:
        launcher = psutil.Process(launched)
        while True:
            kernel = (
                _process_on_port(launcher, manager.shell_port) if manager.transport == "tcp" else launcher
            )
            if kernel and kernel.name() != "ssh":
                return kernel.pid, kernel.environ()
            if kernel or time.monotonic() > deadline:
                raise Error(_ELSEWHERE)
            time.sleep(0.1)
    except psutil.AccessDenied:
        raise Error(_ELSEWHERE) from None
    except psutil.Error:
        raise Error("The kernel has stopped.") from None


def _process_on_port(launcher: psutil.Process, port: int) -> psutil.Process | None:
    """The process that listens on the port. Forked workers inherit the socket, so the outermost one counts."""
    if not processes.is_alive(launcher):
        raise psutil.NoSuchProcess(launcher.pid)
    for pid in (launcher.pid, *processes.descendants(launcher.pid)):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            sockets = process.net_connections if psutil.version_info >= (6,) else process.connections
            if any(one.status == psutil.CONN_LISTEN and one.laddr[1:] == (port,) for one in sockets("tcp")):
                return process
    return None
