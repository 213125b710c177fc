"""Keeps sampling alive when a driver call hangs.

A hung C call cannot be interrupted, so its thread is abandoned and the loop starts again in a new one,
which skips the guarded key until the call returns. One thread serves all devices while nothing hangs.

A call that crashes takes the process with it. The next sampler therefore traces its guards, so that the
supervisor learns which one is at fault, and the one after that skips it for a while as if it hung.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress

from gpuwidget.sources.base import AvoidedError, StuckError

CALL_TIMEOUT = 2.0
TRACED_CALLS = 100


class _Abandoned(BaseException):
    """Ends a thread whose call returned after it was replaced."""


class Watchdog:
    """Runs `loop` in `thread`. Another thread calls `check` now and then."""

    def __init__(
        self,
        loop: Callable[[], None],
        trace: Callable[[str, int], None],
        suspects: Mapping[str, tuple[int, float]] | None,
    ) -> None:
        """`suspects` gives, by key, how many calls are safe and for how many seconds to avoid the others."""
        self._loop = loop
        self._trace = trace
        self._suspicious = suspects is not None
        now = time.monotonic()
        self._avoided = {key: (safe, now + seconds) for key, (safe, seconds) in (suspects or {}).items()}
        self._calls: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._stuck: dict[int | None, str] = {}
        """The key that each abandoned thread is stuck under."""
        self._guards: list[tuple[str, float, bool]] = []
        """Those that are open, innermost last: the key, the timeout, and whether it is traced."""
        self._deadline = math.inf
        self.thread = self._new_thread()

    def _new_thread(self) -> threading.Thread:
        def run() -> None:
            with suppress(_Abandoned):
                self._loop()

        return threading.Thread(target=run, daemon=True)

    def guard(self, key: str, timeout: float = CALL_TIMEOUT) -> "Watchdog":
        """For a `with` statement around calls that may hang or crash. Raises `StuckError` if they are skipped."""
        with self._lock:
            if threading.get_ident() != self.thread.ident:
                raise _Abandoned
            if key in self._stuck.values():
                raise StuckError
            traced = self._suspicious and self._begin_trace(key)
            self._guards.append((key, timeout, traced))
            self._deadline = time.monotonic() + timeout
        return self

    def _begin_trace(self, key: str) -> bool:
        earlier_calls = self._calls[key]
        safe_calls, until = self._avoided.get(key, (0, 0.0))
        if earlier_calls >= safe_calls and time.monotonic() < until:
            raise AvoidedError
        self._calls[key] += 1
        if earlier_calls < TRACED_CALLS:
            self._trace(key, earlier_calls)
        return earlier_calls < TRACED_CALLS

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if (caller := threading.get_ident()) != self.thread.ident:
                self._stuck.pop(caller, None)
                raise _Abandoned
            if self._guards.pop()[2]:
                self._trace("", 0)
            self._deadline = time.monotonic() + (self._guards[-1][1] if self._guards else math.inf)

    def seconds_to_check(self) -> float:
        """No guard, open or yet to come, can be overdue sooner."""
        return max(0.0, min(CALL_TIMEOUT, self._deadline - time.monotonic()))

    def check(self) -> None:
        """Replace the thread if its innermost guard is overdue."""
        with self._lock:
            if time.monotonic() > self._deadline:
                self._stuck[self.thread.ident] = self._guards[-1][0]
                self._guards, self._deadline = [], math.inf
                self.thread = self._new_thread()
                self.thread.start()
