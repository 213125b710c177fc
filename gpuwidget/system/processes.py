"""Processes and their trees: who descends from whom, what state they are in, and how to start and end them."""

import errno
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from gpuwidget.system import MONITOR_MARK

_LISTS_CHILDREN = Path(f"/proc/self/task/{os.getpid()}/children").exists()
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 1, 36, 37
_KILL_SECONDS = 10.0
"""How long to wait after SIGKILL. A process that is inside a hung driver outlasts even that."""


def find(pid: int) -> psutil.Process | None:
    """A handle on the process, which never comes to mean a later one with the same pid. None if it has ended."""
    with suppress(psutil.Error):
        return psutil.Process(pid)
    return None


def is_alive(process: psutil.Process) -> bool:
    """False for a zombie too, unless only its main thread has ended, which looks the same."""
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


def descendants(root: int, skip: Callable[[int], bool] = lambda pid: False) -> list[int]:
    """All the processes below `root`, parents first, without those that `skip` picks and all below them."""
    tree = [root]
    for pid in tree:  # the list grows as it is gone through
        tree += (child for child in children(pid) if not skip(child))
    return tree[1:]


def children(pid: int) -> list[int]:
    """The children of a process, or none if it has ended."""
    found: list[int] = []
    with suppress(OSError, psutil.Error):
        if not _LISTS_CHILDREN:
            return [child.pid for child in psutil.Process(pid).children()]
        # psutil reads every process on the node for this, which is costly on a crowded one.
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
            found += map(int, _read(f"{pid}/task/{thread}/children").split())
    return found


def is_stopped(pid: int) -> bool:
    """Whether a signal has stopped the process, as Ctrl-Z and `scontrol suspend` do."""
    return _read(f"{pid}/stat").rpartition(b") ")[2].startswith(b"T")


def is_monitor(pid: int) -> bool:
    """Whether the process is one of gpuwidget's own."""
    return f"\0{MONITOR_MARK}=".encode() in environment_of(pid)


def environment_of(pid: int) -> bytes:
    """The variables that a process started with, each between zero bytes. It is empty if they cannot be read."""
    return b"\0" + _read(f"{pid}/environ")


def _read(name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{name}", "rb", buffering=0) as file:  # noqa: PTH123
        return file.read()
    return b""


def start_detached(
    command: Sequence[str], environment: Mapping[str, str], *, log: int, descriptors: Sequence[int]
) -> psutil.Process | None:
    """Start a command that is not our child, with its output going to `log`. Returns None if it ends at once.

    A program that waits for all its children with `os.wait()` would wait for a child of ours for ever.
    The command has a session of its own, since Jupyter's interrupt signals the kernel's whole process group.
    """
    with _adopting_no_orphans():
        shell = subprocess.run(
            ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=descriptors,
            env=environment,
            start_new_session=True,
            check=False,
        )
    if not shell.stdout:  # the shell could not fork
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return find(int(shell.stdout))


@contextmanager
def _adopting_no_orphans() -> Iterator[None]:
    """A program that adopts orphans would get a detached command back as its child, so it pauses that meanwhile."""
    import ctypes

    adopts = ctypes.c_int()
    if sys.platform == "linux":
        _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.addressof(adopts))()
    if adopts.value:
        _prctl(_PR_SET_CHILD_SUBREAPER, 0)()
    try:
        yield
    finally:
        if adopts.value:
            adopt_orphans()


def killed_with_parent() -> Callable[[], object]:
    """A function for a child to call before `exec`, after which Linux kills it when the calling thread ends."""
    return _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL) if sys.platform == "linux" else lambda: None


def adopt_orphans() -> None:
    """From now on a descendant stays one when its parent ends, even if it has left the session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)()


def _prctl(option: int, value: int) -> Callable[[], object]:
    """The call is prepared first, because loading a library is not safe between `fork` and `exec`."""
    import ctypes

    return partial(ctypes.CDLL(None).prctl, option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def own_descendants(spared: Collection[psutil.Process] = ()) -> list[psutil.Process]:
    """This process's living descendants, other than `spared`.

    It reads the whole process table, because Linux's quicker lists can skip a process while another is ending.
    """
    return [one for one in psutil.Process().children(recursive=True) if one not in spared and is_alive(one)]


def stop_descendants(grace: float, spared: Collection[psutil.Process] = ()) -> list[int]:
    """Send SIGTERM, and after `grace` seconds SIGKILL. Returns the pids of any that outlast that too."""
    for process in own_descendants(spared):
        send_signals(process, signal.SIGTERM, signal.SIGCONT)
    kill_from = time.monotonic() + grace
    while (left := own_descendants(spared)) and time.monotonic() < kill_from + _KILL_SECONDS:
        for process in left if time.monotonic() >= kill_from else ():
            send_signals(process, signal.SIGKILL)
        time.sleep(0.1)
    return [process.pid for process in left]


def reap(spared: Collection[int]) -> None:
    """Collect the adopted processes that have ended, other than those in `spared`."""
    for pid in set(children(os.getpid())).difference(spared):
        with suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def send_signals(process: psutil.Process | None, *numbers: int) -> None:
    """Signal a process, unless it has ended."""
    if process:
        with suppress(psutil.Error):
            for number in numbers:
                process.send_signal(number)


class StopSignals:
    """Notes the signals that ask this process to end, so that it can put things in order first."""

    def __init__(self, *further: int) -> None:
        """It catches SIGINT, SIGTERM, SIGHUP and the `further` ones."""
        self.received: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, *further):
            if signal.getsignal(number) != signal.SIG_IGN:  # as it is under nohup
                signal.signal(number, lambda number, _: self.received.append(number))
