"""Runs Slurm's commands, and reads what scontrol says of a job. Every call blocks until Slurm answers."""

import re
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from gpuwidget.errors import Error

ANSWER_TIMEOUT = 30.0
OLDEST = (22, 5)
_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_SOCKET")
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

    Ctrl-C does not reach the command, so a job is never submitted without our learning of it.
    """
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            errors="replace",
            env=environment,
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
