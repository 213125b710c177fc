"""The forecast's model: slowdown = 1 + demand × (1 / speed - 1).

`demand` is the part of a run's time that scales with the size of the device, and is a straight line in one
signal. benchmarks/forecast/fit.py fits the lines and prints the constants below.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gpuwidget.profiles import Model, Profile, gpu_share


class Line(NamedTuple):
    intercept: float
    slope: float

    def __call__(self, signal: float) -> float:
        return min(1.0, max(0.0, self.intercept + self.slope * signal))


class Calibration(NamedTuple):
    lines: Mapping[str, Line]
    spreads: Mapping[tuple[str, ...], float]
    """For each set of signals, the range's half-width: a factor of (1 / speed) to this power."""


class Estimate(NamedTuple):
    slowdown: float
    low: float
    high: float


CALIBRATION = Calibration(
    lines={"power": Line(-0.382, 1.374), "utilization": Line(-0.341, 0.709), "busy": Line(-0.313, 0.997)},
    spreads={("power", "utilization"): 0.182, ("utilization",): 0.224, ("power",): 0.225, ("busy",): 0.395},
)
CALIBRATED_ON = "A100 40GB"
CALIBRATED_LIMIT = 250.0
"""Watts. The same work may be a smaller fraction of a higher limit."""
EXTRAPOLATION = 1.5
"""How much wider the range is on other GPUs. A judgement: there are no timings to fit it to."""
MAY_FIT = 2.1
"""Timed runs that had taken up to this multiple of a slice's memory on the whole GPU still ran on the slice."""
_MEMORY_BONUS = 7 / 6
"""A 3g has 3/7 of the SMs and half the memory system, and was timed at half speed. No slice is granted more."""


def signals(busy: float, mem_util: float, power: float) -> dict[str, float]:
    """The usable signals, from fractions of which any may be NaN. Power is a fraction of its limit."""
    known = {"power": power, "utilization": busy + math.sqrt(max(mem_util, 0))}
    known = {name: value for name, value in known.items() if not math.isnan(value)}
    return known or ({} if math.isnan(busy) else {"busy": busy})


def speed(model: Model, profile: Profile) -> float:
    """How fast the slice does work that fills any device, the largest profile being 1."""
    share = gpu_share(profile.name, model.name) or 1.0
    return min(share, _MEMORY_BONUS * profile.sm_count / model.profiles[-1].sm_count)


def estimate(
    known: Mapping[str, float],
    slice_speed: float,
    *,
    ceiling: float = 1.0,
    extrapolated: bool = False,
    calibration: Calibration = CALIBRATION,
) -> Estimate:
    """The slowdown of steady work. `ceiling` bounds the demand."""
    stretch = 1 / slice_speed
    each = [1 + min(ceiling, calibration.lines[name](value)) * (stretch - 1) for name, value in known.items()]
    slowdown = sum(each) / len(each)
    width = stretch ** (calibration.spreads[tuple(known)] * (EXTRAPOLATION if extrapolated else 1))
    # Where the signals disagree, either may be the one that is right.
    return Estimate(slowdown, max(1.0, min(slowdown / width, *each)), max(slowdown * width, *each))


def memory_fit(peak: float, capacity: float) -> str:
    if math.isnan(peak):
        return "unknown"
    return "fits" if peak <= capacity else "may fit" if peak <= MAY_FIT * capacity else "unlikely"
