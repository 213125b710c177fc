"""A trial's plan: its runs, their order and their files, and the message that announces them and their cost."""

import errno
import math
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from gpuwidget.errors import Error
from gpuwidget.masking import mask_command
from gpuwidget.offers import Site
from gpuwidget.sampling.children import python_command
from gpuwidget.trial.candidates import Candidate, place, share
from gpuwidget.trial.protection.variables import LAUNCHERS, launcher_refusal
from gpuwidget.units import quantity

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

    def runner(self, method: Method, sbatch: Sequence[str] = ()) -> list[str]:
        """The command of the process that records the run, here or in a job. It stores the `sbatch` options."""
        settings = {
            "method": asdict(method),
            "path": str(self.recording),
            "label": self.candidate.label,
            "repeat": self.repeat,
            "shared": bool(self.candidate.shared_with),
            "sbatch": list(sbatch),
        }
        return python_command("trial.runner", settings)


def log_of(recording: Path) -> Path:
    """The log beside a run's recording or journal."""
    return recording.with_name(recording.name.removesuffix(".journal")).with_suffix(".log")


def plan_runs(candidates: Sequence[Candidate], repeat: int, folder: Path) -> list[Run]:
    """The runs in their order. Every other round goes backwards, so that a warm cache favours no candidate."""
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
    """Raise an Error unless the folder is new or empty, since an earlier trial's runs would pass for repeats."""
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


def announcement(method: Method, runs: Sequence[Run], site: Site, *, together: bool) -> list[str]:
    """What the trial will do, and the most that it can cost. `together` says that runs may overlap.

    Each text is a paragraph, or a row of a list if it begins with a space.
    """
    candidates = list(dict.fromkeys(run.candidate.label for run in runs))
    rows = {run.candidate.label: _row(run.candidate, site) for run in runs}
    width = max(map(len, candidates))
    how = "side by side" if together else "one after another"
    times = f"{len(runs)} times, {how}," if len(runs) > 1 else "once"
    where = "on this machine" if runs[0].candidate.device else "through Slurm"
    return [
        f"This trial runs your real command {times} {where}, and stops it early:",
        f"  {shlex.join(mask_command(method.command))}",
        *(f"  on {label.ljust(width)}  {rows[label]}" for label in candidates),
        f"Each run is stopped after {method.seconds:g} s of steady work, or after {method.limit:g} s at the latest. "
        + _most_cost(method, runs, site),
        *[_UNPROTECTED_JOBS if method.unprotected else _PROTECTED_JOBS] * (not runs[0].candidate.device),
        *[_SIMULATED] * method.simulate,
    ]


_PROTECTED_JOBS = "Each job protects your files in the best way that its node allows, or else starts nothing."
_UNPROTECTED_JOBS = (
    "With --unprotected, the jobs can overwrite or delete your files, and resume from each other's."
)
_SIMULATED = "The devices are SIMULATED. A command of your own runs on the CPU, as fast on one as on another."


def _row(candidate: Candidate, site: Site) -> str:
    offer, device = candidate.offer, candidate.device
    facts = [
        f"{place(device)} ({offer.gpu})" if device else offer.sbatch,
        offer.price is not None and f"{site.money(offer.price)} an hour",
        candidate.shared_with and f"SHARED with {candidate.shared_with}, and each will slow the other",
    ]
    return ", ".join(fact for fact in facts if fact)


def _most_cost(method: Method, runs: Sequence[Run], site: Site) -> str:
    offers, hours = [run.candidate.offer for run in runs], method.minutes / 60
    gpu_hours = hours * sum(1 if math.isnan(share(offer)) else share(offer) for offer in offers)
    prices = [offer.price for offer in offers if offer.price is not None]
    money = f", or {site.money(hours * sum(prices))} at these prices" if len(prices) == len(offers) else ""
    return (
        f"At most, the trial costs {len(runs)} × {method.minutes} min of a device: "
        f"{quantity(gpu_hours, 'count')} GPU-hours{money}."
    )
