"""`gpuwidget doctor`: what works on this machine, what does not, and what to do about it."""

from collections.abc import Iterator
from typing import Any

import click

from gpuwidget.cli.output import print_json
from gpuwidget.flags import counter_options, json_option
from gpuwidget.options import check_options
from gpuwidget.progress import progress
from gpuwidget.report.document import Document, ItemList, Section


@click.command()
@counter_options
@json_option
def doctor(as_json: bool, gpm: bool, dcgm: bool) -> None:
    """Check the sources, my devices, their missing metrics, the site's offers and Jupyter's extensions.

    The report names no host, user, path or UUID. Paste the --json form into a bug report.
    """
    from gpuwidget.cli.doctor.facts import gather_facts

    with progress("Checking"):
        report = gather_facts(check_options(gpm=gpm, dcgm=dcgm, neighbours=True))
    if as_json:
        print_json(**report)
    else:
        click.echo(_text(report))


def _text(report: dict[str, Any]) -> str:
    from gpuwidget.offers import site_lines
    from gpuwidget.report.text import as_text

    devices, log = report["devices"], report["log"]
    sources = [f"{source['name']}: {source['status']}. {source['detail']}" for source in report["sources"]]
    software = ", ".join(f"{name} {version or 'missing'}" for name, version in report["software"].items())
    sections = [
        ("Software", [software]),
        ("Sources", sources),
        ("Devices", [_whose(device) for device in devices] or ["None."]),
        ("Environment", [f"{name}={value!r}" for name, value in report["environment"].items()]),
        *((f"Missing on {names}", lines) for names, lines in _missing(devices)),
        ("Notes", report["notices"]),
        ("The site's offers", site_lines(report["site"])),
        ("Notebook front end", _front_end(report["front_end"])),
        ("Errors of gpuwidget's own processes", [f"{log['path']} ({log['bytes']} bytes)"]),
    ]
    return as_text(Document("", [Section(title, [ItemList(list(lines))]) for title, lines in sections]))


def _whose(device: dict[str, Any]) -> str:
    whose = f"mine, as {device['known_as']}" if device["mine"] else "not mine"
    return f"{device['title']}: {whose} ({device['why']}). {device['problem'] or ''}"


def _missing(devices: list[dict[str, Any]]) -> list[tuple[str, tuple[str, ...]]]:
    """The missing metrics, under the names of the devices. Devices that lack the same things are explained together."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for device in devices:
        if device["watched"]:
            lines = (
                f"{', '.join(g['metrics'])}: {g['reason']} Remedy: {g['remedy']}" for g in device["missing"]
            )
            alike.setdefault(tuple(lines), []).append(device["title"])
    return [
        (titles[0] if len(titles) == 1 else f"{titles[0]} and {len(titles) - 1} more", lines)
        for lines, titles in alike.items()
    ]


def _front_end(front_end: dict[str, Any]) -> Iterator[str]:
    if front_end["server"]:
        yield f"Checked for {front_end['server']}."
    else:
        yield "No Jupyter server was found, so this environment was checked. Run `!gpuwidget doctor` in a cell."
    for extension in front_end["extensions"]:
        named = " ".join(filter(None, (extension["name"], extension["version"])))
        yield f"{named}: {extension['problem'] or 'installed'}"
    if front_end["remedy"]:
        yield front_end["remedy"]
