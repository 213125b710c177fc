"""Gets the GIL at a chosen moment, so that a sample of a stack is a fair one.

A thread that wants the GIL waits up to the switch interval, 5 ms, unless the holder lets go of it first, as torch
does in most calls. A plain sample would so charge each short stretch of Python to the torch call that follows it.
"""

import math
import random
import sys
from collections.abc import Callable
from time import monotonic, sleep

if sys.platform == "linux":
    import resource

SHORT_INTERVAL = 53e-6
"""No program would choose this value, so it can be told from the user's own."""
LONGEST_INTERVAL = 0.02
"""A program that set a longer one does not want its threads switched."""

_usual = 0.005
_random = random.Random()  # the user's seeded generator must not be drawn from


def wake_at(moment: float, wait_until: Callable[[float], bool]) -> None:
    """Return with the GIL at this reading of the monotonic clock, or earlier if `wait_until` is interrupted.

    It wakes a little early, and shortens the switch interval for the rest of the wait.
    """
    restore()  # the program may have saved our value, and set it again since
    interval, waits = sys.getswitchinterval(), _waits()
    if not SHORT_INTERVAL < interval <= LONGEST_INTERVAL:
        wait_until(moment)
        return
    # A caller that is late already needs the whole lead too, or it would take the GIL at the first call that lets go.
    lead = 2 * interval + 0.001
    early = max(monotonic(), moment - lead)
    moment = early + lead
    if not wait_until(early):
        return
    now = monotonic()
    if now < moment:
        _sleep_with_short_interval(moment - now)
    # Late. After a long C call we are where the time went, and have waited once each interval. More waits mean
    # that the GIL was let go too briefly for us to get it, and that we have now caught it at such a call.
    elif _waits() - waits > (now - early) / interval + 3:
        _sleep_with_short_interval(_random.uniform(interval, 2 * interval))


def _waits() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if sys.platform == "linux" else 0


def _sleep_with_short_interval(seconds: float) -> None:
    global _usual
    _usual = sys.getswitchinterval()
    _set_interval(SHORT_INTERVAL)
    sleep(seconds)
    restore()


def restore() -> None:
    """Put the switch interval back, unless the program has set its own meanwhile."""
    if math.isclose(sys.getswitchinterval(), SHORT_INTERVAL):
        _set_interval(_usual)


def _set_interval(seconds: float) -> None:
    sys.setswitchinterval(seconds + 5e-7)  # it is cut down to whole microseconds
