"""`gpuwidget summary`: a run's figures, findings and forecast."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from gpuwidget.cli.output import print_json
from gpuwidget.errors import Error
from gpuwidget.flags import json_option, log_hints
from gpuwidget.progress import progress

if TYPE_CHECKING:
    from gpuwidget.analysis.thresholds import Thresholds


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--span", help="Only this span, by name, or this cell, by number.")
@click.option(
    "--threshold", "limits", multiple=True, metavar="NAME=VALUE", help="Set a threshold, as in busy=60."
)
@log_hints
@json_option
def summary(
    files: tuple[str, ...], span: str | None, limits: tuple[str, ...], as_json: bool, **hints: Any
) -> None:
    """Show a run's figures, what holds it back, and how it would do on MIG slices.

    FILE is a recording, another tool's log, or the address of a Prometheus server. Several logs, or a
    folder of them, are read as one run.

    \b
      gpuwidget summary run.parquet --span train
      gpuwidget summary dmon.log --interval 10 --gpu "A100 40GB"
      gpuwidget summary http://prometheus:9090 --labels pod=train-0 --start -2h
    """
    with progress("Reading"):
        from gpuwidget.loading import load
        from gpuwidget.report.export import summary_json
        from gpuwidget.report.summary import summary_text

        thresholds = _thresholds(limits)
        recording = load(files, lazy=True, **hints).during(span).masked()
    if as_json:
        print_json(**summary_json(recording, thresholds))
    else:
        click.echo(summary_text(recording, thresholds=thresholds))


def _thresholds(limits: tuple[str, ...]) -> "Thresholds":
    from gpuwidget.analysis.thresholds import default_thresholds

    defaults = default_thresholds()
    try:
        values: dict[str, Any] = {name: float(value) for name, value in (one.split("=") for one in limits)}
        return replace(defaults, **values)
    except (TypeError, ValueError):
        names = ", ".join(vars(defaults))
        raise Error(f"Write each threshold as NAME=NUMBER, with one of these names: {names}.") from None
