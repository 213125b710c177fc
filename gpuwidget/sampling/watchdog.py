"""Keeps sampling alive when a driver call hangs.

A hung C call cannot be interrupted, so its thread is abandoned and the loop starts again in a new one,
which skips the guarded key until the call returns. One thread serves all devices while nothing hangs.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gpuwidget.sources.base import StuckError

PATIENCE = 2.0


class _Abandoned(BaseException):
    """Ends a thread whose call returned after it was replaced."""


class Watchdog:
    def __init__(self, loop: Callable[[], None]) -> None:
        self._loop = loop
        self._lock = threading.Lock()
        self._stuck: set[str] = set()
        self._guards: list[tuple[str, float]] = []
        self._deadline = float("inf")
        self.thread = self._new_thread()

    def _new_thread(self) -> threading.Thread:
        def run() -> None:
            with suppress(_Abandoned):
                self._loop()

        return threading.Thread(target=run, daemon=True)

    @contextmanager
    def guard(self, key: str, patience: float = PATIENCE) -> Iterator[None]:
        with self._lock:
            self._leave_if_replaced()
            if key in self._stuck:
                raise StuckError
            self._guards.append((key, patience))
            self._deadline = time.monotonic() + patience
        try:
            yield
        finally:
            with self._lock:
                if threading.current_thread() is not self.thread:
                    self._stuck.discard(key)
                self._leave_if_replaced()
                self._guards.pop()
                self._deadline = time.monotonic() + (self._guards[-1][1] if self._guards else float("inf"))

    def _leave_if_replaced(self) -> None:
        if threading.current_thread() is not self.thread:
            raise _Abandoned

    def check(self) -> None:
        """Replace the thread if its innermost guard is overdue."""
        with self._lock:
            if time.monotonic() > self._deadline:
                self._stuck.add(self._guards[-1][0])
                self._guards, self._deadline = [], float("inf")
                self.thread = self._new_thread()
                self.thread.start()
