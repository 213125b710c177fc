"""Keeps our threads out of the way: they take none of the program's signals, and numpy starts none for us."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def start_thread(target: Callable[..., object], *arguments: Any) -> threading.Thread:
    """Run `target(*arguments)` in a daemon thread that takes no signal. Raises RuntimeError if none can start.

    The system gives a process's signal to any thread that does not block it. An ordinary thread would thus take
    a SIGTERM that the program has blocked for the time of a checkpoint, and end the program.
    """
    thread = threading.Thread(target=target, args=arguments, name="gpuwidget", daemon=True)
    with signals_blocked():
        thread.start()
    return thread


@contextmanager
def signals_blocked() -> Iterator[None]:
    """Hold signals back from this thread. Threads that start meanwhile inherit that, and keep it."""
    if sys.platform == "win32":
        yield
        return
    # A thread's own faults cannot wait, and blocking them would only silence `faulthandler`.
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """As numpy loads, OpenBLAS starts a thread for each core, and ends the process if a limit forbids that.

    We multiply no matrices. The setting is taken back, since a user's command would inherit it.
    """
    before = os.environ.get(_BLAS_THREADS)
    os.environ[_BLAS_THREADS] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_BLAS_THREADS]
        else:
            os.environ[_BLAS_THREADS] = before
