"""Starts our threads so that they take none of the signals that are meant for the user's program."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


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
