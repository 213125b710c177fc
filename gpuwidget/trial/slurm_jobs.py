"""Submits a trial's jobs, follows them, and cancels them on Ctrl-C."""

import math
import os
import re
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpuwidget.errors import Error, tell
from gpuwidget.sampling.children import CHANNELS
from gpuwidget.system.processes import StopSignals
from gpuwidget.system.slurm import ask, describes_own_job
from gpuwidget.trial.job_options import Job
from gpuwidget.trial.plan import Run
from gpuwidget.trial.status import RunStatus, status_of, tell_protection

JOB_LIST = "jobs.txt"
ANSWER_SECONDS = 60.0
FIRST_PAUSE, LONGEST_PAUSE = 2.0, 30.0
"""The seconds between two calls of squeue. The pause grows from the one to the other."""
FILE_DELAY = 90.0
"""NFS may take a minute to show a completed job's file on another node."""
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_NOT_INHERITED = ("CUDA_VISIBLE_DEVICES", "SLURM_EXPORT_ENV", CHANNELS)
"""These would give a job the GPUs of this shell, an empty environment, or this shell's recording."""


class _Id(NamedTuple):
    number: str
    cluster: str
    """Empty for the default one."""


def _ask(*command: str, script: str = "") -> str:
    """Run one of Slurm's commands without the variables that a new job must not inherit."""
    inside = "SLURM_JOB_ID" in os.environ
    environment = {
        name: value
        for name, value in os.environ.items()
        if not (name in _NOT_INHERITED or (inside and describes_own_job(name)))
    }
    return ask(*command, seconds=ANSWER_SECONDS, script=script, environment=environment)


def pauses() -> Iterator[float]:
    """The seconds from one call of squeue to the next."""
    pause = FIRST_PAUSE
    while True:
        yield pause
        pause = min(LONGEST_PAUSE, 1.5 * pause)


class Jobs:
    """The jobs of one trial, which share a name."""

    def __init__(self, name: str, signals: StopSignals) -> None:
        self.outcomes: list[RunStatus] = []
        self.waiting: dict[_Id, Run] = {}
        """The jobs that were submitted and have not ended."""
        self._mine = [f"--user={os.getuid()}", f"--name={name}"]
        self._signals = signals
        self._clusters: set[str] = set()
        self._states: dict[_Id, str] = {}
        self._completed_at: dict[_Id, float] = {}
        self._trouble: str | None = None

    def submit(self, jobs: Sequence[Job]) -> None:
        """Submit the jobs. One that Slurm rejects is reported, and only Ctrl-C leaves the rest out."""
        for run, options, script in jobs:
            if signal.SIGINT in self._signals.received:
                return
            try:
                answer = _ask("sbatch", "--parsable", *options, script=script)
                if not (found := re.search(r"^(\d+)(?:;(\S+))?$", answer, re.MULTILINE)):
                    raise Error(f"sbatch gave no job id, but {answer.strip()[:200]!r}")
            except Error as error:
                self._report(run, RunStatus("missing", f"was not submitted: {error}."))
                continue
            job = _Id(found[1], found[2] or "")
            self.waiting[job] = run
            self._clusters.add(job.cluster)
            tell(f"{run.title} is job {job.number}.")
            with suppress(OSError), run.log.with_name(JOB_LIST).open("a") as listing:
                listing.write(f"{found[0]} {run.recording.name}\n")

    def follow(self) -> None:
        """Wait until all the jobs have ended. Ctrl-C cancels them; a hang-up or SIGTERM leaves them to finish."""
        self._wait(heard=0)
        if signal.SIGINT in self._signals.received:
            tell("Cancelling this trial's jobs. Ctrl-C again stops waiting for them to end.")
            try:
                for cluster in self._clusters or {""}:
                    _ask("scancel", *self._selection(cluster))
            except Error as error:
                raise Error(f"The jobs were not cancelled: {error}. Try: {self.cancel_command}") from error
            self._wait(heard=1)

    @property
    def cancel_command(self) -> str:
        """What a user can type to cancel them."""
        return "; ".join(
            " ".join(["scancel", *self._selection(one)]) for one in sorted(self._clusters or {""})
        )

    def _selection(self, cluster: str) -> list[str]:
        return [*self._mine, *[f"--clusters={cluster}"] * bool(cluster)]

    def _wait(self, *, heard: int) -> None:
        """Wait until the jobs have ended, or until more than `heard` signals have come.

        A run's finished recording tells of its end sooner than Slurm does, so the folder is looked at more often.
        """
        schedule = pauses()
        due = time.monotonic() + next(schedule)
        while self.waiting and len(self._signals.received) <= heard:
            time.sleep(0.5)
            if time.monotonic() >= due:
                self._poll()
                due = time.monotonic() + next(schedule)
            self._collect_sealed()

    def _collect_sealed(self) -> None:
        """Report the runs whose recordings are finished.

        It lists the folder, since NFS remembers for a while that a name was missing.
        """
        with suppress(OSError):
            sealed = {
                path
                for folder in {run.log.parent for run in self.waiting.values()}
                for path in folder.iterdir()
            }
            for job in [job for job, run in self.waiting.items() if run.recording in sealed]:
                run = self.waiting.pop(job)
                self._report(run, status_of(run.recording))

    def _poll(self) -> None:
        try:
            listed = self._listed()
        except Error as error:
            if self._trouble != str(error):
                tell(f"Slurm does not say how the jobs are ({error}). Still waiting.")
            self._trouble = str(error)
            return
        self._collect_sealed()
        for job, run in list(self.waiting.items()):
            state, reason = listed.get(job, ("", ""))
            words = state.lower().replace("_", " ")
            if state == "COMPLETED":
                self._completed_at.setdefault(job, time.monotonic())
            if time.monotonic() < self._completed_at.get(job, -math.inf) + FILE_DELAY:
                continue
            if not state or state in _ENDED:
                del self.waiting[job]
                code, said = status_of(run.recording, cancelled=state == "CANCELLED")
                self._report(run, RunStatus(code, f"(job {job.number}: {words or 'gone'}) {said}"))
            elif self._states.get(job) != (now := words + f" ({reason})" * (reason != "None")):
                self._states[job] = now
                tell(f"{run.title} (job {job.number}) is {now}.")

    def _listed(self) -> dict[_Id, tuple[str, str]]:
        listed = {}
        for cluster in self._clusters:
            answer = _ask(
                "squeue", "--noheader", "--states=all", "--format=%i|%T|%r", *self._selection(cluster)
            )
            for number, state, reason in re.findall(r"^(\d+)\|(\w+)\|(.*)$", answer, re.MULTILINE):
                listed[_Id(number, cluster)] = state, reason
        return listed

    def _report(self, run: Run, found: RunStatus) -> None:
        self.outcomes.append(found)
        tell_protection(run.log)
        tell(f"{run.title} {found.words}")
