"""The options that `watch`, `record` and the command line share, checked once."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from gpuwidget.errors import Error

MIN_INTERVAL = 0.1
SIMULATIONS = ("both", "gpu", "slice", "node", "stalls")

DeviceChoice = str | int | Sequence[str | int]


@dataclass(frozen=True)
class Options:
    """Checked options in one plain form, which can be sent to a sampler as JSON. `gpuwidget.record` explains them."""

    devices: Sequence[str] = ("mine",)
    interval: float = 1.0
    gpm: bool = True
    dcgm: bool = False
    simulate: str | None = None
    job: str | None = None
    hosts: Sequence[str] = ()
    neighbours: bool = False
    """Also sample the devices that were not chosen, for the panel's mine/all switch."""
    whole_user: bool = False
    """All of this user's processes count as mine, and not only those that the watched process has started."""


def check_options(
    *,
    devices: DeviceChoice = "mine",
    interval: float = 1.0,
    gpm: bool = True,
    dcgm: bool = False,
    simulate: bool | str | None = False,
    job: int | str | None = None,
    hosts: str | Sequence[str] | None = None,
    neighbours: bool = False,
) -> Options:
    """Turn what the user gave into `Options`, or raise an `Error` that names the mistake."""
    if not isinstance(interval, Real) or not MIN_INTERVAL <= float(interval) < math.inf:
        raise Error(f"interval must be a number of seconds, {MIN_INTERVAL} or more; got {interval!r}.")
    simulation = SIMULATIONS[0] if simulate is True else simulate or None
    if simulation is not None and simulation not in SIMULATIONS:
        raise Error(f"simulate must be True or one of {', '.join(SIMULATIONS)}; got {simulate!r}.")
    if job is not None and hosts:
        raise Error("job and hosts are two ways to name the nodes; give only one.")
    return Options(
        devices=_device_choice(devices),
        interval=float(interval),
        gpm=bool(gpm),
        dcgm=bool(dcgm),
        simulate=simulation,
        job=None if job is None else _job_choice(str(job)),
        hosts=_host_choice(hosts) if hosts else (),
        neighbours=neighbours,
    )


def _entries(given: DeviceChoice) -> tuple[str, ...]:
    parts = given.split(",") if isinstance(given, str) else given if isinstance(given, Sequence) else [given]
    return tuple(str(part).strip() for part in parts)


def _device_choice(devices: DeviceChoice) -> tuple[str, ...]:
    entries = tuple(entry.removeprefix("cuda:") for entry in _entries(devices))
    named = all(entry.isdecimal() or entry.startswith(("GPU-", "MIG-")) for entry in entries)
    if entries not in (("mine",), ("all",)) and not (entries and named):
        raise Error(f'devices must be "mine", "all", CUDA ordinals or UUIDs (GPU-…, MIG-…); got {devices!r}.')
    return entries


def _job_choice(job: str) -> str:
    if job == "current" and not os.environ.get("SLURM_JOB_ID"):
        raise Error('job "current" works only inside a Slurm job; from outside, give its number.')
    if not re.fullmatch(r"current|[0-9]+([_+][0-9]+)?", job):
        raise Error(f'job must be a Slurm job id, such as 12345 or 12345_7, or "current"; got {job!r}.')
    return job


def _host_choice(hosts: str | Sequence[str]) -> tuple[str, ...]:
    entries = _entries(hosts)
    for host in entries:
        # ssh would take a leading dash for an option, and a ProxyCommand hands the name to a shell.
        if not re.fullmatch(r"(\w[\w.@-]*@)?[\w:][\w.:%-]*", host, re.ASCII):
            raise Error(f"hosts must be host names as ssh takes them, such as gpu1 or me@gpu1; got {host!r}.")
    return entries
