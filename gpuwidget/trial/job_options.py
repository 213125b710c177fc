"""The options of sbatch for each run of a trial: the offer's, the user's, and the trial's own."""

import os
import re
import secrets
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from gpuwidget.errors import Error
from gpuwidget.offers import Offer
from gpuwidget.system.slurm import joined_options, option_value
from gpuwidget.trial.plan import Method, Run

_RESERVED = {
    r"--gpus\b.*|-G.*|--gres=(.*,)?(gres[:/])?gpu\b.*": "each job asks for the GPU of its offer; choose with --on",
    r"--time(=.*)?|-t.*": "the jobs' time follows from --limit",
    r"--(output|error)(=.*)?|-[oe].*": "each job's output goes to a log beside its recording",
    r"--job-name(=.*)?|-J.*": "the trial knows its own jobs by their name",
    r"--array(=.*)?|-a.*": "use --repeat",
    r"(--nodes=|-N)(?!1$).+|--exclusive.*": "each run has one device, on which its stated cost rests",
    r"--(wait|wrap=?.*|test-only)|-W": "the trial submits and follows the jobs itself",
}
"""Options that the user may not give, with the reason."""
_KEPT_VARIABLES = ("account", "qos", "reservation", "wckey", "clusters")
"""The SBATCH_ variables that say who pays and where, without changing what a run measures."""
_FOR_THE_REAL_JOB = re.compile(
    rf"--({'|'.join(_KEPT_VARIABLES)}|partition|gres|constraint|nodelist|exclude|tmp|ntasks(-per-\w+)?"
    r"|cpus-per-\w+|mem(-per-\w+)?)=.*"
)
_LISTS = ("--gres", "--exclude")
"""A later one of these replaces an earlier one, so the user's scratch disk would displace the offer's GPU."""


class Job(NamedTuple):
    """A run, with the options of `sbatch` and the script that it reads."""

    run: Run
    options: list[str]
    script: str


def user_options(given: Sequence[str], *, serial: bool = False) -> list[str]:
    """The options in --sbatch, one to a word. One that would undo the trial's own is an Error."""
    try:
        words = [word for entry in given for word in shlex.split(entry)]
    except ValueError as error:
        raise Error(f"--sbatch cannot be read: {error}.") from error
    if words and not words[0].startswith("-"):
        raise Error(f'--sbatch takes options of sbatch, as in --sbatch="--mem=32G"; got {words[0]!r}.')
    reserved = _RESERVED | ({r"--dependency(=.*)?|-d.*": "--serial sets the dependency"} if serial else {})
    options = joined_options(words)
    for option in options:
        for pattern, reason in reserved.items():
            if re.fullmatch(pattern, option):
                raise Error(f"Leave {option} out of --sbatch: {reason}.")
    return options


def from_environment(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """The options that SBATCH_ variables add to the user's, and the names of the variables that are ignored.

    sbatch itself is shown none of them, so that all that shapes a job is on its command line.
    """
    kept = {f"SBATCH_{name.upper()}": name for name in _KEPT_VARIABLES}
    added = [
        f"--{name}={os.environ[variable]}"
        for variable, name in kept.items()
        if os.environ.get(variable) and not option_value(options, name)
    ]
    return added, sorted(name for name in os.environ if name.startswith("SBATCH_") and name not in kept)


def for_the_real_job(options: Sequence[str]) -> list[str]:
    """Those that say where a job runs and with what. The rest, such as --export, may hold secrets."""
    return [option for option in options if _FOR_THE_REAL_JOB.fullmatch(option)]


def combined(offer: Offer, options: Sequence[str]) -> list[str]:
    """The offer's options and the user's, each once. The user's value wins, except that lists are joined."""
    found: dict[str, str] = {}
    for option in [*joined_options(shlex.split(offer.sbatch or "")), *options]:
        name, _, value = option.partition("=")
        found[name] = f"{found[name]},{value}" if name in _LISTS and name in found else option
    return list(found.values())


def new_job_name() -> str:
    """The name that one trial's jobs share, and no other job has."""
    return f"gpuwidget-trial-{secrets.token_hex(4)}"


def batch_job(method: Method, run: Run, name: str, options: Sequence[str], *, serial: bool) -> Job:
    """The job of one run. Slurm itself keeps `serial` jobs apart, so that holds even if the login is lost."""
    log = str(run.log)
    own = [
        f"--job-name={name}",
        "--nodes=1",
        f"--time={method.minutes}",
        "--no-requeue",
        # In a name with a backslash Slurm expands no %, but drops single backslashes.
        "--output=" + (log.replace("\\", "\\\\") if "\\" in log else log.replace("%", "%%")),
        "--open-mode=append",
        *["--dependency=singleton"] * serial,
    ]
    script = f"#!/bin/sh\nexec {shlex.join(run.runner(method, for_the_real_job(options)))}\n"
    return Job(run, [*combined(run.candidate.offer, options), *own], script)


def as_shell(job: Job) -> str:
    """The job as a command that a shell would submit."""
    return f"# {job.run.title}\n{shlex.join(['sbatch', *job.options])} <<'END_OF_JOB'\n{job.script}END_OF_JOB"
