"""The forecast's arithmetic: how time grows as the device shrinks.

A slice's `stretch` is the slowdown of work that fills any device, and a run's `demand` is the part of that which
it suffers. One run's demand is read from its counters, two runs' from their times. In benchmarks/forecast/,
README.md has the method, and fit.py fits and prints the constants below.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gpuwidget.profiles import Model, Profile


class Line(NamedTuple):
    """Demand as a straight line in a signal, held between 0 and 1."""

    intercept: float
    slope: float

    def __call__(self, signal: float) -> float:
        return min(1.0, max(0.0, self.intercept + self.slope * signal))


class Calibration(NamedTuple):
    """Every constant that is fitted to timings."""

    memory_bonus: float
    """A slice with more than its share of memory is up to this much faster than its SMs alone would make it."""
    margin: float
    """Widens a range from measured runs, as a factor to either side."""
    lines: Mapping[str, Line]
    spreads: Mapping[tuple[str, ...], float]
    """For each set of signals, the range's half-width: a factor of the stretch to this power."""
    band: tuple[Line, Line]
    """The least and the most demand, where busy is the only signal."""


class Estimate(NamedTuple):
    """A slowdown and its range."""

    slowdown: float
    low: float
    high: float


class Load(NamedTuple):
    """One run's means, as fractions of which any may be NaN. Idle stretches are not in the first four."""

    busy: float
    mem_util: float = math.nan
    power: float = math.nan
    """The power as a fraction of its limit."""
    sm_active: float = math.nan
    working: float = 1.0
    """The time in which the GPU was not idle."""
    waiting: float = math.nan
    """The time that the loop spent waiting for its next item."""


CALIBRATION = Calibration(
    memory_bonus=1.1,
    margin=1.075,
    lines={"power": Line(-0.368, 1.335), "utilization": Line(-0.329, 0.69), "busy": Line(-0.305, 0.977)},
    spreads={("power", "utilization"): 0.184, ("utilization",): 0.208, ("power",): 0.218},
    band=(Line(-0.667, 1.111), Line(-1.0, 6.667)),
)
CALIBRATED_ON = "A100 40GB"
CALIBRATED_LIMIT = 250.0
"""The power limit in watts of the GPU that was timed. The same work may be a smaller fraction of a higher one."""
EXTRAPOLATION = 1.5
"""How much wider the range is on other GPUs. A judgement: there are no timings to fit it to."""
MAY_FIT = 2.1
"""Timed runs that had taken up to this multiple of a slice's memory on the whole GPU still ran on the slice."""
OVERSHOOT = 1.1
"""Work that fills the device was timed at up to this multiple of the stretch."""
_IDLE_POWER = 0.2
"""What a GPU draws between steps, as a fraction of its power limit. This is a judgement, not a measurement."""
_BENDS = (2, 1, 8)
"""Powers of the curve through measured runs: the forecast, a straight line, and a sharp knee."""


def stretch(model: Model, profile: Profile, calibration: Calibration = CALIBRATION) -> float:
    """The slowdown of work that fills any device, the largest profile being 1."""
    by_sms = calibration.memory_bonus * profile.sm_count / model.profiles[-1].sm_count
    return 1 / min(model.share(profile.name) or 1.0, by_sms)


def from_times(
    times: Mapping[float, float],
    target: float,
    *,
    extrapolated: bool = False,
    calibration: Calibration = CALIBRATION,
) -> Estimate:
    """The time at the stretch `target`, from the times at two stretches or more, of which one is no larger."""
    sizes = sorted(times)
    at = min(sum(size <= target for size in sizes), len(sizes) - 1)
    large, small = sizes[at - 1], sizes[at]
    apart, wanted, seen = small / large, target / large, times[small] / times[large]

    def curve(slowdown: float, bend: float) -> float:
        demand = (slowdown**bend - 1) / (apart**bend - 1)
        if target > small:  # noise may have made the smaller device the faster, but that is no trend
            return max(slowdown, (1 + max(demand, 0) * (wanted**bend - 1)) ** (1 / bend))
        return float((1 + demand * (wanted**bend - 1)) ** (1 / bend))

    # Slowness beyond the stretch has another cause, such as scarce memory, which other sizes need not share.
    explained = min(seen, apart)
    slowdown = max(curve(explained, _BENDS[0]), seen if target >= small else 0)
    each = [slowdown, *(curve(time, bend) for time in (seen, explained) for bend in _BENDS)]
    margin = calibration.margin ** (max(1, target / small) * (EXTRAPOLATION if extrapolated else 1))
    return Estimate(*(times[large] * time for time in (slowdown, min(each) / margin, max(each) * margin)))


def signals(load: Load) -> dict[str, float]:
    """The signals that can be had, and busy only where there is nothing better."""
    known = {"power": load.power, "utilization": load.busy + math.sqrt(max(load.mem_util, 0))}
    return {name: value for name, value in known.items() if not math.isnan(value)} or {"busy": load.busy}


def from_load(
    load: Load,
    target: float,
    *,
    on_slice: bool = False,
    extrapolated: bool = False,
    calibration: Calibration = CALIBRATION,
) -> Estimate:
    """The slowdown on a device whose stretch is `target` times that of the one that ran."""
    most = target * OVERSHOOT if target > 1 else 1.0
    if math.isnan(load.busy):
        return Estimate(math.nan, 1.0, most)
    step = _without_waiting(load)
    # Time in which an SM had nothing to do cannot grow when there are fewer SMs.
    ceiling = step.sm_active if step.sm_active < 1 else 1.0

    def time(demand: float) -> float:
        return 1 + min(ceiling, demand) * (target - 1)

    known = {"busy": step.busy} if on_slice else signals(step)
    each = [time(value if on_slice else calibration.lines[name](value)) for name, value in known.items()]
    slowdown = sum(each) / len(each)
    if "busy" in known:
        low, high = (time(line(step.busy)) for line in calibration.band)
        high *= most / target
        if not math.isnan(load.waiting):  # the idle time is in the step, and only the busy time can grow
            high = min(high, time(step.busy) * most / target)
    else:
        width = target ** (calibration.spreads[tuple(known)] * (EXTRAPOLATION if extrapolated else 1))
        low, high = slowdown / width, min(most, slowdown * width)
    # Where the signals disagree, either may be the one that is right.
    steady = (slowdown, max(1.0, min(low, *each)), max(high, *each))
    slowdown, low, high = (1 + step.working * (factor - 1) for factor in steady)
    # A loader that works ahead hides a slower step in the time that the loop now waits.
    return Estimate(slowdown, max(1.0, low - load.waiting) if load.waiting > 0 else low, high)


def _without_waiting(load: Load) -> Load:
    """The load inside the steps. Work that was queued goes on while the loop waits, so busy time always counts."""
    if not load.waiting > 1 - load.working:
        return load
    part = max(1 - load.waiting, load.working * min(load.busy, 1))
    denser = load.working / part
    return load._replace(
        busy=load.busy * denser,
        mem_util=load.mem_util * denser,
        power=_IDLE_POWER + (load.power - _IDLE_POWER) * denser,
        sm_active=load.sm_active * denser,
        working=part,
    )


def memory_fit(peak: float, capacity: float, *, needed: bool = False) -> str:
    """Whether a peak fits. One that was `needed`, and not merely held, cannot shrink."""
    if math.isnan(peak):
        return "unknown"
    if peak <= capacity:
        return "fits"
    return "may fit" if peak <= MAY_FIT * capacity and not needed else "unlikely"
