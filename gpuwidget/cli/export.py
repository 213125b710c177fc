"""`gpuwidget export`: a run as CSV, JSON, an HTML report or Parquet."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from gpuwidget.cli.output import format_of, json_text, print_json, refuse_overwriting
from gpuwidget.errors import Error, tell
from gpuwidget.flags import json_option, log_hints
from gpuwidget.progress import progress

if TYPE_CHECKING:
    from gpuwidget.recording.model import Recording

FORMATS = ("csv", "json", "html", "parquet")
_LONG_TABLES = ("metrics", "events", "processes", "host", "work", "stacks", "allocator", "samples")
TABLES = ("summary", "devices", "spans", *_LONG_TABLES)
_STDOUT = "-"


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "-o", "--output", default=_STDOUT, metavar="OUT", help="The file to write (default: standard output)."
)
@click.option("--format", "kind", type=click.Choice(FORMATS), help="The format (default: OUT's suffix).")
@click.option("--table", type=click.Choice(TABLES), help="The table that a CSV holds (default: samples).")
@click.option("--span", help="Only this span, by name, or this cell, by number.")
@log_hints
@json_option
def export(
    files: tuple[str, ...],
    output: str,
    kind: str | None,
    table: str | None,
    span: str | None,
    as_json: bool,
    **hints: Any,
) -> None:
    """Write a run as CSV, JSON, Parquet, or an HTML report that opens offline.

    FILE is a recording, another tool's log, or the address of a Prometheus server. Several logs, or a
    folder of them, are read as one run.
    With -o, --json reports what was written; without, it prints the whole run.

    \b
      gpuwidget export run.parquet -o report.html
      gpuwidget export run.parquet -o means.csv --table summary
    """
    kind = kind or (format_of(output, FORMATS) if output != _STDOUT else "json" if as_json else "csv")
    if table and kind != "csv":
        raise Error("--table chooses what a CSV holds; leave it out for other formats.")
    if kind == "parquet" and output == _STDOUT:
        raise Error("Parquet cannot go to standard output; give -o FILE.parquet.")
    if output == _STDOUT and sys.stdout is None:
        raise Error("Standard output is closed; give -o FILE.")
    refuse_overwriting(files, output)
    with progress("Reading"):
        from gpuwidget.loading import load
        from gpuwidget.recording.blocks import row_count
        from gpuwidget.recording.files import write_report

        recording = load(files, lazy=True, **hints).during(span).masked()
    if output == _STDOUT:
        sys.stdout.writelines(_chunks(recording, kind, table))
        return
    samples = row_count(recording, "samples")
    with progress(f"Writing {samples:,} samples"):
        if kind == "parquet":
            recording.save(output)
        else:
            write_report(_chunks(recording, kind, table), output)
    if as_json:
        print_json(output=output, format=kind, samples=samples)
    else:
        tell(f"Saved {output}")


def _chunks(recording: "Recording", kind: str, table: str | None) -> Iterable[str]:
    from gpuwidget.report import export
    from gpuwidget.report.summary import summary_page

    if kind == "html":
        return [summary_page(recording)]
    if kind == "csv":
        return export.csv_chunks(export.flat_table(recording, table or "samples"))
    long = {name: export.table_parts(recording, name) for name in _LONG_TABLES}
    return export.json_chunks(json_text(**export.summary_json(recording)), long)
