"""How much steady work a run has done on its device, and whether that is enough to rank it."""

from typing import NamedTuple

import numpy as np

from gpuwidget.analysis.timeline import Timeline
from gpuwidget.analysis.timeline.work import covered_by
from gpuwidget.recording.model import Recording

ENOUGH = 0.5
"""A run that reaches the limit is still ranked if it has this fraction of the steady work that was asked for."""


class Steadiness(NamedTuple):
    """The work of a run so far."""

    counted: bool
    seconds: float = 0.0
    """The seconds that its speed rests on."""
    idle: bool = False
    """It has only tqdm bars, and the device did nothing during any of them."""


def steadiness(recording: Recording) -> Steadiness:
    """How far the run has come with the work that `compare` ranks by."""
    timeline = Timeline(recording)
    if not timeline.speeds:
        return Steadiness(counted=False)
    speed = timeline.speeds[0]
    if speed.source == "tqdm" and len(recording.samples):
        loop = covered_by(speed.rows)
        margin = (loop.end - loop.start) / 4  # The samples at its ends also cover what came before and after.
        first, last = timeline.gpu_in_use(np.array([loop.start + margin, loop.end - margin]))
        if first == last:
            return Steadiness(True, idle=True)
    # A first step that compiles for a minute has a rate too, but no steady one.
    return Steadiness(True, speed.clock.total if speed.start >= speed.rows["elapsed"].min() else 0.0)


def why_unranked(found: Steadiness, seconds: float, limit: float) -> str | None:
    """For a run that was stopped at the limit, having been asked for `seconds` of steady work."""
    if not found.counted:
        return f"it counted no work, and had not ended at the limit of {limit:g} s"
    if found.idle:
        return f"its device was idle under every progress bar, up to the limit of {limit:g} s"
    if found.seconds < ENOUGH * seconds:
        return f"it had under {ENOUGH * seconds:g} s of steady work at the limit of {limit:g} s"
    return None
