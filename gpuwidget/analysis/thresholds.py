"""When each finding fires. docs/findings.md gives the rules."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from gpuwidget.errors import Error
from gpuwidget.offers import site_file


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """The limits at which each finding is made. They are percentages, unless the name says otherwise.

    Give only those that you want to change. docs/findings.md has the rules that use them.

    Raises:
        Error: A value is negative or no number.

    Example:
        run.findings(thresholds=gw.Thresholds(busy=60, memory_full=98))
    """

    min_samples: int = 8
    """No finding rests on fewer known values."""
    idle: float = 2
    """Busy up to this counts as doing nothing."""
    busy: float = 75
    """A device that is less busy than this while it works is underused."""
    sm_active: float = 50
    """So is one whose SMs are less active than this."""
    empty_sm_active: float = 10
    """SM activity under this, on a busy device, is `busy-but-empty`."""
    tensor_active: float = 1
    """Tensor activity under this, on an active device, is `no-tensor`."""
    dip_level: float = 35
    """A dip is activity under this share of the device's usual top."""
    stall_time: float = 10
    """Dips or checkpoints must take this share of the time to be `stalls`. Other waits need a multiple of it."""
    stall_count: int = 4
    """Fewer dips than this are no stalls."""
    stall_period_seconds: float = 20
    """Dips further apart look like validation or checkpoints, and must take three times `stall_time`."""
    cpu_saturated: float = 85
    """A program that uses this much of its cores is short of CPU."""
    straggler: float = 75
    """A device lags under this share of its peers' activity."""
    throttled_time: float = 20
    """A device is `throttled` if a limit holds its clock down for this share of the time."""
    memory_full: float = 92
    """Memory is tight from this share of the device's."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Real) or not float(value) >= 0:
                raise Error(f"The threshold {name} must be a number, 0 or more; got {value!r}.")


def default_thresholds() -> Thresholds:
    """The built-in thresholds, overridden by those that the site file sets."""
    site, names = site_file(), vars(Thresholds())
    for name in site.thresholds:
        if name not in names:
            raise Error(
                f"The site file {site.path} is wrong: thresholds.{name} is not one of {', '.join(names)}."
            )
    values: dict[str, Any] = dict(site.thresholds)
    return Thresholds(**values)
