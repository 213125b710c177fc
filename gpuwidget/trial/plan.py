"""A trial's runs, their order and their files."""

import errno
import math
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from gpuwidget.errors import Error
from gpuwidget.sampling.children import python_command
from gpuwidget.trial.candidates import Candidate
from gpuwidget.trial.protection.variables import LAUNCHERS, launcher_refusal

SCRATCH = "GPUWIDGET_SCRATCH"
SCRATCH_FOLDER = ".scratch"
"""Hidden, so that `compare` does not take the command's own Parquet files for recordings."""
OVERHEAD_SECONDS = 60
"""Allowed for starting a run's recorder and sealing its file."""


@dataclass(frozen=True, kw_only=True)
class Method:
    """What every run of a trial does. The times are in seconds."""

    command: Sequence[str]
    seconds: float
    """The steady work to wait for."""
    limit: float
    """The command is stopped after this long in any case."""
    grace: float
    """From SIGTERM to SIGKILL."""
    dcgm: bool = False
    simulate: bool = False
    writable: Sequence[str] = ()
    """The absolute paths of folders in which the command's writes are real."""
    unprotected: bool = False
    """Whether the command gets the real files to write to."""

    @property
    def minutes(self) -> int:
        """The longest that a run holds its device, which is also a job's time limit."""
        return math.ceil((self.limit + self.grace + OVERHEAD_SECONDS) / 60)


class Run(NamedTuple):
    """One run of the command on one candidate."""

    candidate: Candidate
    repeat: int | None
    recording: Path

    @property
    def title(self) -> str:
        """Its name in messages."""
        return f"{self.candidate.label} (run {self.repeat})" if self.repeat else self.candidate.label

    @property
    def log(self) -> Path:
        """Where the command's output goes."""
        return log_of(self.recording)

    def runner(self, method: Method) -> list[str]:
        """The process that records and stops the command, here or in a job."""
        settings = {
            "method": asdict(method),
            "path": str(self.recording),
            "label": self.candidate.label,
            "repeat": self.repeat,
            "shared": bool(self.candidate.shared_with),
        }
        return python_command("trial.runner", settings)


def log_of(recording: Path) -> Path:
    """The log beside a run's recording or journal."""
    return recording.with_name(recording.name.removesuffix(".journal")).with_suffix(".log")


def plan_runs(candidates: Sequence[Candidate], repeat: int, folder: Path) -> list[Run]:
    """Every other round goes backwards, so that a warm cache or a drift favours no candidate."""
    runs = []
    for number in range(1, repeat + 1):
        for candidate in candidates if number % 2 else reversed(candidates):
            name = re.sub(r"[^\w.+-]+", "-", candidate.label) + (f".{number}" if repeat > 1 else "")
            runs.append(Run(candidate, number if repeat > 1 else None, folder / f"{name}.parquet"))
    return runs


def check_command(method: Method) -> None:
    """Raise an Error if the command cannot be started, or would get round the protection of files."""
    command = method.command
    if (name := Path(command[0]).name) in LAUNCHERS and not method.unprotected:
        raise Error(f"Nothing was started: {launcher_refusal(name)}")
    if not shutil.which(command[0]):
        exists = "/" in command[0] and Path(command[0]).exists()
        cause = os.strerror(errno.EACCES if exists else errno.ENOENT)
        raise Error(f"Cannot run {command[0]}: {cause}. Nothing was started.")


def check_folder(folder: Path) -> None:
    """Raise an Error unless it is new or empty: runs of an earlier trial would pass for repeats."""
    try:
        taken = any(folder.iterdir())
    except FileNotFoundError:
        return
    except OSError as error:
        raise Error(f"Cannot use the folder {folder}: {error.strerror}.") from error
    if taken:
        raise Error(
            f"The folder {folder} is not empty. Give each trial a folder of its own; `gpuwidget compare` takes "
            "several, and `gpuwidget trial --report -o FOLDER` shows an earlier one again."
        )
