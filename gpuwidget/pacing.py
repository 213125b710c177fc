"""Decides how often something happens: at a fixed period, within a budget, or until it is stopped."""

import os
import select
import weakref


class Budget:
    """A limit on how often something may happen, which allows a burst. It starts full, and refills steadily."""

    def __init__(self, burst: int, per_second: float) -> None:
        self._burst, self._per_second = burst, per_second
        self._left, self._counted_at = float(burst), 0.0

    def spend(self, now: float) -> bool:
        """Whether it may happen now. If so, it is counted."""
        earned = max(0.0, now - self._counted_at) * self._per_second
        self._left, self._counted_at = min(self._burst, self._left + earned), max(now, self._counted_at)
        if self._left < 1:
            return False
        self._left -= 1
        return True


class Every:
    """Paces a slow-changing or costly reading."""

    def __init__(self, period: float) -> None:
        self._period = period * 0.95  # ticks jitter
        self._last = -float("inf")

    def due(self, now: float) -> bool:
        """True at most once in a period."""
        if now - self._last < self._period:
            return False
        self._last = now
        return True

    def reset(self) -> None:
        """Make it due at once."""
        self._last = -float("inf")


class StopFlag:
    """A flag to wait for. `threading.Event` will not do: in conda's Python its timeout follows the wall clock."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe()
        for descriptor in (self._read, self._write):
            weakref.finalize(self, os.close, descriptor)

    def set(self) -> None:
        """End the wait, now and from then on."""
        os.write(self._write, b"x")

    def wait(self, seconds: float) -> bool:
        """True once it is set."""
        return bool(select.select([self._read], [], [], max(0.0, seconds))[0])
