"""Runs Slurm's commands, and reads their options and what scontrol says of a job. Every call blocks."""

import math
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuwidget.errors import Error

ANSWER_TIMEOUT = 30.0
OLDEST = (22, 5)
_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_SOCKET")
_CHANGES_A_COMMAND = ("SBATCH_", "SINFO_", "SQUEUE_", "SCANCEL_", "SCONTROL_", "SACCTMGR_")
"""Each command reads the variables with its prefix as options, which would narrow an answer or change a job."""
_SHORT_OPTIONS = {
    "p": "partition",
    "A": "account",
    "q": "qos",
    "c": "cpus-per-task",
    "C": "constraint",
    "M": "clusters",
    "n": "ntasks",
    "w": "nodelist",
    "x": "exclude",
}
_BILLING = {
    "user": r"^ +UserId=([^(\s]+)",
    "account": r"^ +Priority=.*? Account=([^(\s]+)",
    "partition": r"^ +Partition=(\S+)",
}


class JobDetails(NamedTuple):
    """What scontrol says of a job."""

    id: str
    """Its plain number, also for a task of an array."""
    state: str
    allocation: list[tuple[str, int]]
    """Compressed lists of nodes, and the number of GPUs on each node of the list."""
    billing: tuple[tuple[str, str], ...] = ()
    """Its user, account and partition, by those names."""


class SlurmError(Error):
    """A command failed. The message is a clause, for the caller to put in a sentence."""


class NoAnswerError(SlurmError):
    """A command ran out of time."""


def ask(*command: str, seconds: float, script: str = "", environment: Mapping[str, str] | None = None) -> str:
    """The output of a command that is given `script` as its input. Raises `SlurmError`.

    Ctrl-C does not reach the command, so a job is never submitted without our learning of it. Variables such
    as SINFO_PARTITION do not reach it either.
    """
    variables = (os.environ if environment is None else environment).items()
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            errors="replace",
            env={name: value for name, value in variables if not name.startswith(_CHANGES_A_COMMAND)},
            timeout=seconds,
            start_new_session=True,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise NoAnswerError(f"{command[0]} did not answer within {seconds:g} s") from error
    except OSError as error:
        raise SlurmError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        words = " ".join((done.stderr or done.stdout).split())[:400].rstrip(".")
        raise SlurmError(words or f"{command[0]} failed")
    return done.stdout


def describes_own_job(variable: str) -> bool:
    """Whether Slurm set this variable for the job that we run in. srun and sbatch would read it as an option."""
    return variable.startswith("SLURM_") and variable not in _FINDS_THE_CLUSTER


def joined_options(words: Sequence[str]) -> list[str]:
    """Each option of sbatch as one word with its value, and under its long name if it has a common one.

    >>> joined_options(["-p", "gpu", "--mem", "8G", "-N2"])
    ['--partition=gpu', '--mem=8G', '-N2']
    """
    options: list[str] = []
    for word in words:
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            if not word.startswith("--"):
                name, equals, value = _SHORT_OPTIONS.get(word[1:2], ""), "=" * bool(word[2:]), word[2:]
            elif len(name) > 3:  # sbatch takes any unique start of a name, such as --part.
                name = next((full for full in ("partition", "account") if full.startswith(name)), name)
            options.append(f"--{name}{equals}{value}" if name else word)
        elif options:
            options[-1] += f"={word}" if options[-1].startswith("--") else word
    return options


def option_value(words: Sequence[str], name: str) -> str | None:
    """The value that sbatch would take for the option with this long name, which is the last one.

    >>> option_value(["--partition=gpu", "-p", "long"], "partition")
    'long'
    """
    return dict(option.partition("=")[::2] for option in joined_options(words)).get(f"--{name}")


def seconds_of(limit: str) -> float:
    """A time limit as Slurm prints it, in seconds. UNLIMITED is infinite.

    >>> seconds_of("1-00:30:00")
    88200
    """
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", limit)):
        return math.inf
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return ((24 * days + hours) * 60 + minutes) * 60 + seconds


def as_time_limit(seconds: float) -> str:
    """Seconds as a value for --time, in whole minutes.

    >>> as_time_limit(88200)
    '1-00:30:00'
    """
    days, minutes = divmod(math.ceil(seconds / 60), 24 * 60)
    return f"{days}-" * bool(days) + f"{minutes // 60:02}:{minutes % 60:02}:00"


def _scontrol(*arguments: str) -> str:
    try:
        return ask("scontrol", *arguments, seconds=ANSWER_TIMEOUT)
    except NoAnswerError as error:
        raise Error(f"Slurm did not answer within {ANSWER_TIMEOUT:.0f} s; try again later.") from error
    except SlurmError as error:
        missing = isinstance(error.__cause__, OSError)
        remedy = "without Slurm, use hosts" if missing else "check that `scontrol ping` works"
        raise Error(f"Slurm could not be asked ({error}); {remedy}.") from error


def check_version() -> tuple[int, int]:
    """Slurm's release. Raises `Error` if it is too old."""
    found = re.search(r"(\d+)\.(\d+)", _scontrol("--version"))
    release = (int(found[1]), int(found[2])) if found else OLDEST
    if found and release < OLDEST:
        raise Error(
            f"In Slurm {found[0]} a step cannot share GPUs, so ours would block the job; it takes 22.05. "
            "Name the nodes with hosts instead."
        )
    return release


def has_slingshot() -> bool:
    """Whether steps get HPE Slingshot's virtual networks, of which a node has room for only three."""
    return bool(re.search(r"^SwitchType\s*=.*slingshot", _scontrol("show", "config"), re.MULTILINE))


def show_job(job: str) -> JobDetails | None:
    """What Slurm says of the job, or None if it does not know it."""
    try:
        return parse_job(_scontrol("--details", "show", "job", job), job)
    except Error as error:
        if "Invalid job id" in str(error):
            return None
        raise


def parse_job(text: str, wanted: str) -> JobDetails | None:
    """Read `scontrol show job`. It lists every part of an array or a heterogeneous job, so pick the `wanted` one."""
    jobs = []
    for record in re.split(r"^(?=JobId=)", text, flags=re.MULTILINE):
        number = re.match(r"JobId=(\d+)", record)
        state = re.search(r"^ +JobState=(\w+)", record, re.MULTILINE)
        if number and state:
            rows = re.findall(r"^ +Nodes=(\S+) CPU_IDs=.*?(?:GRES=(.*))?$", record, re.MULTILINE)
            allocation = [(nodes, _count_gpus(gres)) for nodes, gres in rows]
            found = ((name, re.search(pattern, record, re.MULTILINE)) for name, pattern in _BILLING.items())
            jobs.append(
                JobDetails(number[1], state[1], allocation, tuple((name, m[1]) for name, m in found if m))
            )
    return next((job for job in jobs if job.id == wanted), jobs[0] if jobs else None)


def _count_gpus(gres: str) -> int:
    """The GPUs in a list such as `gpu:2(IDX:0-1)` or `gpu:a100_1g.5gb:1(IDX:3),gpu:a100:1(IDX:0),nic:1`."""
    entries = re.sub(r"\(.*?\)", "", gres).split(",")
    return sum(
        int(found[1]) for entry in entries if (found := re.fullmatch(r"gpu:(?:.*:)?(\d+)", entry.strip()))
    )


def gpus_by_node(job: JobDetails) -> dict[str, int]:
    """How many GPUs the job has on each of its nodes."""
    lists: dict[int, list[str]] = {}
    for nodes, gpus in job.allocation:
        lists.setdefault(gpus, []).append(nodes)
    found = {
        node: gpus
        for gpus, nodes in lists.items()
        for node in _scontrol("show", "hostnames", ",".join(nodes)).split()
    }
    if not found:
        raise Error(f"Slurm lists no nodes for job {job.id}; name them with hosts instead.")
    return found
