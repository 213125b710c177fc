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
from typing import Any

from gpuwidget.errors import Error, tell
from gpuwidget.options import check_options
from gpuwidget.out_of_memory import OUT_OF_MEMORY
from gpuwidget.recording import files
from gpuwidget.recording.recorder import Recorder
from gpuwidget.system.processes import StopSignals, adopt_orphans, own_descendants, reap, stop_descendants
from gpuwidget.trial.output import blames_gpu_memory
from gpuwidget.trial.plan import SCRATCH, SCRATCH_FOLDER, Method, log_of
from gpuwidget.trial.protection.levels import Protection, protect
from gpuwidget.trial.steadiness import steadiness, why_unranked

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0
"""Between looks at the work. A look takes CPU time from a job that may have one core."""


def main(given: str) -> None:
    """`given` is the JSON of `plan.Run.runner`. Our output and the command's both go to the run's log."""
    settings = json.loads(given)
    try:
        _run(Method(**settings.pop("method")), Path(settings.pop("path")), **settings)
    except Error as error:
        tell(str(error))
        sys.exit(1)


def _run(method: Method, path: Path, *, label: str, repeat: int | None, shared: bool) -> None:
    signals = StopSignals()
    adopt_orphans()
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
            recorder.halt(**ending, shared=shared or None)  # first, since shutting down is not work
        finally:
            if stuck := stop_descendants(method.grace, spared=monitors):
                tell(f"These processes outlasted SIGKILL: {', '.join(map(str, stuck))}.")
            reap(spared=[monitor.pid for monitor in monitors])


def _interval(method: Method) -> float:
    """Findings and forecasts want ten samples or so, even of a short trial."""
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
            found = steadiness(recorder.recording)
            missing = method.seconds - found.seconds
            if missing <= 0 or now >= deadline:
                reason = why_unranked(found, method.seconds, method.limit)
                return {"stopped_early": True, **({"unranked": reason} if reason else {})}
            next_look = now + min(max(missing, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def _environment(scratch: Path) -> dict[str, str]:
    """Python would lose buffered output to SIGTERM, and the log would be empty."""
    return {"PYTHONUNBUFFERED": "1", **os.environ, SCRATCH: str(scratch)}


def _ending(code: int, path: Path) -> dict[str, Any]:
    status = 128 - code if code < 0 else code
    if status and blames_gpu_memory(log_of(path)):
        return {"exit_status": status, "failure": OUT_OF_MEMORY}
    return {"exit_status": status, "failure": f"exit status {status}" if status else None}
