"""`gpuwidget trial`: one command, measured briefly on the whole GPU and on each slice."""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gpuwidget.errors import Error

SECONDS, SIMULATED_SECONDS = 60.0, 5.0
Command = TypeVar("Command", bound=Callable[..., Any])


def _amount(name: str, meaning: str, **keywords: Any) -> Callable[[Command], Command]:
    """An option that takes a finite number above 0."""

    def finite(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
        if value is not None and not 0 < value < math.inf:
            raise click.BadParameter(f"it must be a number above 0; got {value:g}.")
        return value

    return click.option(name, type=float, callback=finite, help=meaning, show_default=True, **keywords)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-o", "--output", required=True, metavar="FOLDER", help="A new folder for the runs and the report."
)
@click.option("--on", multiple=True, metavar="NAME", help="whole, a profile or a UUID; may be repeated.")
@_amount("--seconds", "Stop each run after this much steady work (default: 60).")
@_amount("--limit", "Stop each run after this many seconds in any case (default: 2 × --seconds + 180).")
@_amount("--grace", "Seconds from SIGTERM to SIGKILL.", default=30)
@_amount("--total", "All the work that the run has left to do, in the unit of its speed.")
@click.option("--repeat", type=click.IntRange(1, 100), default=1, metavar="N", help="Runs on each device.")
@click.option("--here", is_flag=True, help="Use this machine's devices, even where Slurm has offers.")
@click.option(
    "--sbatch", multiple=True, metavar="OPTIONS", help='Your own, as in --sbatch="-A lab --mem=32G".'
)
@click.option("--serial", is_flag=True, help="Let only one Slurm job run at a time.")
@click.option("--dry-run", is_flag=True, help="Print what would be run or submitted, and stop.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask. Needed to submit jobs without a terminal.")
@click.option(
    "--writable",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, writable=True, resolve_path=True),
    metavar="FOLDER",
    help="Let COMMAND change the real files in this folder; may be repeated.",
)
@click.option("--unprotected", is_flag=True, help="Let COMMAND change your real files, such as checkpoints.")
@click.option("--dcgm", is_flag=True, help="Also run dcgmi, for activity on A100 and A30.")
@click.option("--simulate", is_flag=True, help="Use made-up devices; without COMMAND, a made-up program too.")
@click.option("--report", is_flag=True, help="Run nothing, and report on the runs that FOLDER has.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def trial(
    output: str,
    command: tuple[str, ...],
    seconds: float | None,
    limit: float | None,
    grace: float,
    dcgm: bool,
    simulate: bool,
    writable: tuple[str, ...],
    unprotected: bool,
    report: bool,
    **choices: Any,
) -> None:
    """Run COMMAND briefly on a whole GPU and on each slice, and say which to ask for.

    COMMAND is your real program, unchanged. Each run starts from your files as they are and leaves them as they
    were, and experiment trackers are offline. Only what it writes to $GPUWIDGET_SCRATCH is kept.

    \b
      gpuwidget trial -o trial/ -- python train.py
      gpuwidget trial -o trial/ --on whole --on 3g.40gb --sbatch="--mem=32G" -- python train.py
      gpuwidget trial -o demo/ --simulate
    """
    if sys.platform != "linux":
        raise Error("A trial needs Linux.")
    if report and command:
        raise click.UsageError("--report runs nothing, so leave the command out.")
    if not (report or command or simulate):
        raise click.UsageError("Give the command to try, as in: gpuwidget trial -o trial/ -- python train.py")
    seconds = seconds or (SECONDS if command else SIMULATED_SECONDS)
    limit = limit or 2 * seconds + 180
    if limit <= seconds:
        raise Error(f"--limit must leave time to start, so be above --seconds ({seconds:g}); got {limit:g}.")

    from gpuwidget.cli.trial_steps import Trial
    from gpuwidget.offers import current_site
    from gpuwidget.trial.plan import Method

    method = Method(
        command=command or [sys.executable, "-m", "gpuwidget.trial.simulated_program"],
        seconds=seconds,
        limit=limit,
        grace=grace,
        dcgm=dcgm,
        simulate=simulate,
        writable=writable,
        unprotected=unprotected,
    )
    asked = Trial(folder=Path(output).expanduser(), site=current_site(), method=method, **choices)
    if report:
        asked.report()
    else:
        raise SystemExit(asked.carry_out())
