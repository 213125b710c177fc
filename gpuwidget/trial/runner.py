"""One run of a trial, as a process of its own: records the command, and stops it when it has done enough.

It needs nothing of the process that started it, so a job finishes whatever becomes of the login.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuwidget.analysis.timeline import Timeline
from gpuwidget.errors import Error, tell
from gpuwidget.options import check_options
from gpuwidget.out_of_memory import OUT_OF_MEMORY
from gpuwidget.recording import files
from gpuwidget.recording.recorder import Recorder
from gpuwidget.recording.speed import covered_by
from gpuwidget.sampling.children import SCRATCH
from gpuwidget.system.processes import StopSignals, adopt_orphans, own_descendants, reap, stop_descendants
from gpuwidget.trial.plan import SCRATCH_FOLDER, Method, log_of
from gpuwidget.trial.projection import seconds_until_evaluated
from gpuwidget.trial.protection.levels import Protection, protect
from gpuwidget.trial.starters import script_with_more_to_start
from gpuwidget.trial.status import blames_gpu_memory

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0
"""The seconds between two looks at the work. A look takes CPU time from a job that may have one core."""
ENOUGH = 0.5
"""A run that reaches the limit is still ranked if it has this fraction of the steady work that was asked for."""


def main(given: str) -> None:
    """Carry out one run. `given` is the JSON of `plan.Run.runner`. All output goes to the run's log."""
    settings = json.loads(given)
    try:
        _run(Method(**settings.pop("method")), Path(settings.pop("path")), **settings)
    except Error as error:
        tell(str(error))
        sys.exit(1)


def _run(
    method: Method, path: Path, *, label: str, repeat: int | None, shared: bool, sbatch: list[str]
) -> None:
    signals = StopSignals()
    adopt_orphans()
    # The command may print a secret, and the folder is often one that others can read.
    with suppress(OSError):
        log_of(path).chmod(0o600)
    scratch = path.parent / SCRATCH_FOLDER / path.stem
    with files.writing(scratch):
        scratch.mkdir(parents=True, exist_ok=True)
    options = check_options(interval=_interval(method), dcgm=method.dcgm, simulate=method.simulate)
    tags = {"repeat": repeat} if repeat else {}
    with (
        protect(
            method.command, scratch, writable=method.writable, unprotected=method.unprotected
        ) as protection,
        Recorder(path, options, label=label, tags=tags, command=method.command, needs_gpu=True) as recorder,
    ):
        tell(protection.line)
        monitors = own_descendants()
        try:
            ending = _watch(method, protection, recorder, scratch, signals)
            # The recording ends before the command is stopped, since shutting down is not work.
            recorder.halt(**ending, shared=shared or None, sbatch=sbatch or None)
        finally:
            if stuck := stop_descendants(method.grace, spared=monitors):
                tell(f"These processes outlasted SIGKILL: {', '.join(map(str, stuck))}.")
            reap(spared=[monitor.pid for monitor in monitors])


def _interval(method: Method) -> float:
    """The seconds between samples. Findings and forecasts want ten samples or so, even of a short trial."""
    return min(1.0, max(0.1, method.seconds / 10))


def _watch(
    method: Method, protection: Protection, recorder: Recorder, scratch: Path, signals: StopSignals
) -> dict[str, Any]:
    """Run the command until it ends or is to be stopped. Returns the keywords of `Recorder.halt`."""
    if signals.received:
        return {"interrupted": True}
    try:
        child = protection.start(
            method.command, stdin=subprocess.DEVNULL, env=_environment(scratch), start_new_session=True
        )
    except OSError as error:
        tell(f"Cannot run {method.command[0]}: {error.strerror}.")
        return _ending(127 if isinstance(error, FileNotFoundError) else 126, recorder.path)
    deadline = time.monotonic() + method.limit
    next_look = time.monotonic() + min(method.seconds, _LONGEST_PAUSE)
    while True:
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.1)
        if signals.received or not recorder.running:
            return {"interrupted": True}
        if child.returncode is not None:
            return _ending(child.returncode, recorder.path)
        if (now := time.monotonic()) >= min(next_look, deadline):
            timeline = Timeline(recorder.recording)
            found = steadiness(timeline)
            missing = method.seconds - found.seconds
            if missing <= 0 and now + (wait := seconds_until_evaluated(timeline)) < deadline:
                missing = wait
            if missing <= 0 or now >= deadline:
                return {
                    "stopped_early": True,
                    "unranked": why_unranked(found, method.seconds, method.limit),
                    "started_by": script_with_more_to_start(set(timeline.recording.work["pid"].tolist())),
                }
            next_look = now + min(max(missing, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def _environment(scratch: Path) -> dict[str, str]:
    """The command's variables. Python would lose buffered output to SIGTERM, and the log would be empty."""
    return {"PYTHONUNBUFFERED": "1", **os.environ, SCRATCH: str(scratch)}


def _ending(code: int, path: Path) -> dict[str, Any]:
    status = 128 - code if code < 0 else code
    if status and blames_gpu_memory(log_of(path)):
        return {"exit_status": status, "failure": OUT_OF_MEMORY}
    return {"exit_status": status, "failure": f"exit status {status}" if status else None}


class Steadiness(NamedTuple):
    """The work of a run so far."""

    counted: bool
    seconds: float = 0.0
    """The seconds that its speed rests on."""
    idle: bool = False
    """It has only tqdm bars, and the device did nothing during any of them."""


def steadiness(timeline: Timeline) -> Steadiness:
    """How far the run has come with the work that `compare` ranks by."""
    if not timeline.speeds:
        return Steadiness(counted=False)
    speed = timeline.speeds[0]
    if speed.source == "tqdm" and len(timeline.recording.samples):
        loop = covered_by(speed.rows)
        margin = (loop.end - loop.start) / 4  # The samples at its ends also cover what came before and after.
        first, last = timeline.gpu_in_use(np.array([loop.start + margin, loop.end - margin]))
        if first == last:
            return Steadiness(True, idle=True)
    # A first step that compiles for a minute has a rate too, but no steady one.
    return Steadiness(True, speed.clock.total if speed.start >= speed.rows["elapsed"].min() else 0.0)


def why_unranked(found: Steadiness, seconds: float, limit: float) -> str | None:
    """Why a run that was stopped cannot be ranked, or None if it can. It was to do `seconds` of steady work."""
    if not found.counted:
        return f"it counted no work, and had not ended at the limit of {limit:g} s"
    if found.idle:
        return f"its device was idle under every progress bar, up to the limit of {limit:g} s"
    if found.seconds < ENOUGH * seconds:
        return f"it had under {ENOUGH * seconds:g} s of steady work at the limit of {limit:g} s"
    return None
