"""`gpuwidget runs`: a row for each run in a folder, or the waste by user or tag."""

import click

from gpuwidget.cli.output import format_of, json_text, print_json, refuse_overwriting
from gpuwidget.errors import tell
from gpuwidget.flags import json_option


@click.command()
@click.argument("sources", nargs=-1, metavar="[FOLDER_OR_FILE]...")
@click.option("--by", metavar="TAG|user", help="Add the runs up by user, account, partition or a tag.")
@click.option("-o", "--output", metavar="OUT", help="Also write the whole table (.csv, .json).")
@json_option
def runs(sources: tuple[str, ...], by: str | None, output: str | None, as_json: bool) -> None:
    """List runs, with each one's main finding and the GPU-hours that a better choice would save.

    A folder means its recordings and journals, subfolders included; the default is the current one. Give other
    tools' logs by name.

    \b
      gpuwidget runs sweep/
      gpuwidget runs /shared/gpu-jobs --by user
      gpuwidget runs logs/*.csv -o runs.csv
    """
    kind = format_of(output, ("csv", "json")) if output else ""

    from gpuwidget.analysis import runs as listing
    from gpuwidget.recording.files import write_report
    from gpuwidget.recording.schema import records
    from gpuwidget.report.export import csv_chunks
    from gpuwidget.report.runs import runs_document, waste_document
    from gpuwidget.report.text import as_text

    table = listing.runs(sources if len(sources) > 1 else next(iter(sources), "."))
    if output:
        refuse_overwriting(list(table["path"]), output)
    sums = None if by is None else listing.waste(table, by)
    flat = table if sums is None else sums.reset_index(names=f"by_{by}" if by in sums else by)
    document = {"runs" if sums is None else "groups": records(flat)}
    if as_json:
        print_json(**document)
    elif table.empty:
        click.echo("There are no recordings here. Give other tools' logs by name, as in logs/*.csv.")
    else:
        click.echo(as_text(runs_document(table) if sums is None else waste_document(sums, table)))
    if output:
        write_report(csv_chunks(flat) if kind == "csv" else [json_text(**document), "\n"], output)
        tell(f"Saved {output}")
