"""`gpuwidget compare`: runs side by side, with a verdict."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from gpuwidget.cli.output import format_of, json_text, print_json, refuse_overwriting
from gpuwidget.errors import Error, tell
from gpuwidget.flags import PROMETHEUS_FLAGS, json_option

if TYPE_CHECKING:
    from gpuwidget.analysis.compare import ComparedRuns

_REQUIREMENT_MISSED = 3
_NONE = ("", "-")
_PER_FILE = {
    "span": "Only this span, by name, or this cell, by number.",
    "label": "The run's name. Runs with one name are repeats.",
    "interval": "Seconds between samples, for a log without timestamps.",
    "duration": "The run's length in seconds, for a log without timestamps.",
    "columns": "The names of a log's columns, if its header is missing or unclear.",
    "gpu": 'The GPU model, such as "A100 40GB", if the log does not name it.',
    "profile": "The MIG profile, such as 3g.20gb, if the log does not name it.",
    "devices": "Only these devices, by number or UUID, separated by commas.",
    **PROMETHEUS_FLAGS,
}
_SECONDS = ("interval", "duration")


def _per_file_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, meaning in reversed(_PER_FILE.items()):
        metavar = "SECONDS" if name in _SECONDS else "TEXT"
        command = click.option(f"--{name}", multiple=True, metavar=metavar, help=meaning)(command)
    return command


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE_OR_FOLDER...")
@click.option(
    "--by", metavar="TAG", help="Split repeats by this tag, and show a grid of it against hardware."
)
@click.option("--work", metavar="UNIT", help="Rank by speed in this unit, or by the spans of this name.")
@click.option(
    "--rate",
    "rates",
    multiple=True,
    metavar="NAME=PRICE",
    help='The price of an hour, for a label, a profile or "whole".',
)
@click.option(
    "--require",
    multiple=True,
    metavar="LIMIT",
    help='A limit such as "slowdown<=1.1" or "request.p99<=0.2". The exit status is 3 if a run misses one.',
)
@click.option("--details", is_flag=True, help="Also print activity, energy, findings, what ran, and notes.")
@click.option("-o", "--output", metavar="OUT", help="Also write a report (.html) or the table (.csv, .json).")
@json_option
@_per_file_options
def compare(
    files: tuple[str, ...],
    by: str | None,
    work: str | None,
    rates: tuple[str, ...],
    require: tuple[str, ...],
    details: bool,
    output: str | None,
    as_json: bool,
    **per_file: tuple[str, ...],
) -> None:
    """Compare runs: which is faster, which is cheaper, and what to ask for.

    The baseline is the first file, or a folder's whole GPU. Give --span, --label and the hints for logs once
    for all files, or once for each file in order, with - for none.

    \b
      gpuwidget compare sweep/ --by batch
      gpuwidget compare main.parquet commit.parquet --require "slowdown<=1.1"
      gpuwidget compare full.parquet slice.parquet --span train -o report.html
      gpuwidget compare full.parquet slice.parquet --rate full=20 --rate slice=12
      gpuwidget compare full.txt slice.txt --duration 100 --duration 130 \\
          --gpu "A100 40GB" --profile - --profile 3g.20gb
    """
    values = {name: _for_each(name, given, len(files)) for name, given in per_file.items()}
    prices = _prices(rates) if rates else None
    kind = format_of(output, ("html", "csv", "json")) if output else ""

    from gpuwidget.analysis.compare import compare_runs
    from gpuwidget.analysis.compare.inputs import Given
    from gpuwidget.recording.files import write_report
    from gpuwidget.report.comparison import comparison_text
    from gpuwidget.report.export import comparison_json

    spans = values.pop("span")
    runs = [Given(file, {name: each[at] for name, each in values.items()}) for at, file in enumerate(files)]
    comparison = compare_runs(runs, span=spans, rates=prices, by=by, work=work, require=require)
    if output:
        refuse_overwriting(
            [*files, *(str(run.path) for each in comparison.runs.values() for run in each if run.path)],
            output,
        )
    if as_json:
        print_json(**comparison_json(comparison))
    else:
        click.echo(comparison_text(comparison, details=details, more="add --details"))
    if output:
        write_report(_chunks(comparison, kind), output)
        tell(f"Saved {output}")
    if comparison.missed:
        click.get_current_context().exit(_REQUIREMENT_MISSED)


def _for_each(name: str, given: Sequence[str], count: int) -> list[Any]:
    if len(given) not in (0, 1, count):
        raise Error(f"Give --{name} once for all files or once for each; got {len(given)} for {count} files.")
    convert = float if name in _SECONDS else str
    try:
        values = [None if value in _NONE else convert(value) for value in given or _NONE[:1]]
    except ValueError:
        raise Error(f"--{name} takes a number of seconds; got {', '.join(map(repr, given))}.") from None
    return values if len(values) == count else values * count


def _prices(rates: Sequence[str]) -> dict[str, float]:
    try:
        return {label: float(price) for label, price in (rate.rsplit("=", 1) for rate in rates)}
    except ValueError:
        raise Error("Write each rate as --rate LABEL=PRICE, such as --rate slice=12.") from None


def _chunks(comparison: "ComparedRuns", kind: str) -> Iterable[str]:
    from gpuwidget.report import export
    from gpuwidget.report.comparison import comparison_page

    if kind == "csv":
        return export.csv_chunks(export.flat_comparison(comparison))
    if kind == "json":
        return [json_text(**export.comparison_json(comparison)), "\n"]
    return [comparison_page(comparison)]
