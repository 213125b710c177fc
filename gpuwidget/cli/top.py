"""`gpuwidget top`: shows GPUs, a recording or a Slurm job live in the terminal."""

import os
import shutil
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpuwidget.errors import Error, tell
from gpuwidget.flags import sampling_options
from gpuwidget.options import check_options
from gpuwidget.text import printable

if TYPE_CHECKING:
    from gpuwidget.terminal.subscription import Subscription


@click.command()
@click.argument("file", required=False)
@click.option("--once", is_flag=True, help="Print one plain frame, as it does into a pipe.")
@sampling_options
@click.pass_context
def top(context: click.Context, /, file: str | None, once: bool, **options: Any) -> None:
    """Show GPUs, a recording or a Slurm job live in the terminal.

    With no argument it shows your running recording on this machine, and if there is none, your GPUs or slices.
    With FILE it shows that recording, and with any flag of sampling it samples. Press q to quit.

    \b
      gpuwidget top
      gpuwidget top run.parquet
      gpuwidget top --job 4242
    """
    from gpuwidget.sampling.client.running import running_recordings
    from gpuwidget.terminal.subscription import of_file, of_sampling

    given = [name for name in options if context.get_parameter_source(name) != ParameterSource.DEFAULT]
    if file is not None and given:
        raise Error(f"--{given[0]} is a flag of sampling, and a file is only shown; give one or the other.")
    checked, searches = check_options(**options), file is None and not given
    paths = running_recordings() if searches else [] if file is None else [Path(file).expanduser()]
    shown = of_file(paths[0]) if paths else of_sampling(checked)
    if once or not (sys.stdout and sys.stdout.isatty()) or os.environ.get("TERM") in ("dumb", "unknown"):
        _print_frame(shown)
        if len(paths) > 1:
            tell(printable(f"This is {paths[0]}. Also running: {', '.join(map(str, paths[1:]))}"))
    else:
        from gpuwidget.terminal.screen import Screen

        Screen(shown, searches=searches).run()


def _print_frame(shown: "AbstractContextManager[Subscription]") -> None:
    from gpuwidget.terminal.frame import draw_frame, encodable

    with shown as subscription:
        subscription.wait_for_samples()
        frame = draw_frame(subscription.store, *shutil.get_terminal_size())
    for line in frame:
        click.echo(encodable(line, getattr(sys.stdout, "encoding", None) or "utf-8").plain.rstrip())
