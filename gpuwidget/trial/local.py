"""Runs a trial on this machine, one device after another."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gpuwidget.devices import Device
from gpuwidget.errors import tell
from gpuwidget.recording import files
from gpuwidget.system.processes import StopSignals, adopt_orphans, own_descendants, reap, stop_descendants
from gpuwidget.trial.candidates import Look, Seen, place
from gpuwidget.trial.plan import Method, Run
from gpuwidget.trial.protection.store import remove_abandoned
from gpuwidget.trial.status import RunStatus, status_of, tell_protection

SETTLING_SECONDS = 5.0
"""A device's activity is a mean over the last moments, so for a while it still shows our own previous run."""


def run_here(method: Method, runs: Sequence[Run], look: Look, signals: StopSignals) -> list[RunStatus]:
    """Carry out the runs until a signal comes, and return how each went. `look` reads the devices again."""
    adopt_orphans()
    outcomes: list[RunStatus] = []
    too_small, previous = set(), None
    for number, run in enumerate(runs, 1):
        candidate = run.candidate
        assert candidate.device
        if signals.received or candidate.label in too_small:
            continue
        now = _look_again(candidate.device, look, SETTLING_SECONDS if candidate is previous else 0)
        if signals.received:
            break
        if now is None or (now.occupant and not candidate.named):
            obstacle = f"now in use by {now.occupant}" if now else "gone"
            outcomes.append(RunStatus("missing", f"was not run: {place(candidate.device)} is {obstacle}."))
        else:
            tell(f"{run.title} is running ({number} of {len(runs)}); its output goes to {run.log.name}.")
            _run_one(method, run._replace(candidate=replace(candidate, shared_with=now.occupant)), signals)
            tell_protection(run.log)
            outcomes.append(status_of(run.recording))
        tell(f"{run.title} {outcomes[-1].words}")
        previous = candidate
        if outcomes[-1].code == "too_small":
            too_small.add(candidate.label)
    return outcomes


def _look_again(device: Device, look: Look, patience: float) -> Seen | None:
    """The device as it is now, minutes after it was chosen. It has `patience` seconds to become free."""
    deadline = time.monotonic() + patience
    while True:
        now = next((seen for seen in look() if seen.device.id == device.id), None)
        if not (now and now.occupant) or time.monotonic() >= deadline:
            return now
        time.sleep(1)


def _run_one(method: Method, run: Run, signals: StopSignals) -> None:
    assert run.candidate.device
    bystanders = own_descendants()  # A shell that became this process by `exec` has left it its children.
    with files.writing(run.log), run.log.open("ab") as log:
        runner = subprocess.Popen(
            run.runner(method),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | run.candidate.variables,
            start_new_session=True,
        )
    while runner.poll() is None and not signals.received:
        with suppress(subprocess.TimeoutExpired):
            runner.wait(0.1)
    if runner.poll() is None:
        tell(f"Stopping {run.title}, which has {method.grace:g} s to end. Ctrl-C again kills it.")
        runner.terminate()
    while runner.poll() is None and signals.received.count(signal.SIGINT) < 2:
        with suppress(subprocess.TimeoutExpired):
            runner.wait(0.1)
    # The runner leaves nothing behind, unless it was killed itself.
    stop_descendants(0 if signals.received else method.grace, spared=bystanders)
    runner.poll()
    reap(spared=[runner.pid])
    remove_abandoned()
