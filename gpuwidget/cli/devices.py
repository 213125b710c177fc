"""`gpuwidget devices`: which devices are mine, and what they are doing now."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from gpuwidget.cli.output import print_json
from gpuwidget.cli.survey import Survey, ordinals, program_name, title
from gpuwidget.errors import Error
from gpuwidget.flags import device_options, json_option
from gpuwidget.journal.state import DeviceState
from gpuwidget.metrics import ACTIVITY, BUSY, METRICS
from gpuwidget.options import check_options
from gpuwidget.progress import progress
from gpuwidget.report.document import Document, ItemList, Paragraph, Section, Table
from gpuwidget.units import quantity

_HEADINGS = ("", "Mine", "SM active", "Busy", "Memory", "Power", "Temp.", "UUID or bus")


@click.command()
@device_options
@json_option
def devices(as_json: bool, **given: Any) -> None:
    """List the GPUs and slices: which are mine, their ordinals and UUIDs, and their use now.

    Other people's devices are listed too where they can be seen, unless --devices names some.
    """
    options = check_options(**given, neighbours=given["devices"] == "mine")
    with progress("Reading the devices"):
        survey = Survey(options)
    notices = survey.journal_state.notices()
    if not survey.devices:
        raise Error(f"No device to list. {' '.join(notices) or 'The sampler did not start in time.'}")
    if as_json:
        print_json(devices=[_facts(state, survey) for state in survey.devices], notices=notices)
    else:
        click.echo(_text(survey, notices))


def _facts(state: DeviceState, survey: Survey) -> dict[str, Any]:
    device = state.device
    values = survey.values.get(device.id, {})
    shown = [name for name in METRICS if name != "energy"]  # which means nothing at one instant
    described = {name: value for name, value in asdict(device).items() if name != "further_ordinals"}
    return {
        "device": device.id,
        **described,
        "ordinals": ordinals(device),
        "problem": state.problem,
        "values": {name: values.get(name) for name in shown},
        "metrics": {name: state.notes[name]._asdict() for name in shown if name in state.notes},
        "processes": None if state.processes is None else [entry._asdict() for entry in state.processes],
    }


def _text(survey: Survey, notices: Sequence[str]) -> str:
    from gpuwidget.report.text import as_text

    nodes: dict[str, list[Sequence[str]]] = {}
    remarks = []
    for state in survey.devices:
        values = survey.values.get(state.device.id, {})
        nodes.setdefault(state.device.node, [_HEADINGS]).append(_row(state, values))
        if state.chosen and (remark := _remark(state, values)):
            remarks.append(remark)
    boards = {state.device.parent for state in survey.devices}
    units = [state.device for state in survey.devices if state.device.id not in boards]
    opening = f"Mine: {sum(device.mine for device in units)} of {len(units)} listed."
    sections = [
        Section("", [Paragraph(f"SIMULATED devices. {opening}" if units[0].simulated else opening)]),
        *(
            Section(node, [Table(rows, word_columns=(0, len(_HEADINGS) - 1))])
            for node, rows in sorted(nodes.items())
        ),
        Section("Notes", [ItemList(list(dict.fromkeys([*remarks, *notices])))]),
    ]
    return as_text(Document("", sections))


def _row(state: DeviceState, values: dict[str, float]) -> list[str]:
    device = state.device
    memory = quantity(values.get("mem_used"), "B")
    return [
        f"  {title(device)}" if device.kind == "slice" else title(device),
        program_name(device) or ("yes" if device.mine else "no"),
        quantity(values.get("sm_active"), "%"),
        quantity(next((values[name] for name in BUSY if name in values), None), "%"),
        f"{memory} of {quantity(device.mem_total, 'B')}" if device.mem_total else memory,
        quantity(values.get("power"), "W"),
        quantity(values.get("temperature"), "°C"),
        device.uuid or device.pci_bus or "",
    ]


def _remark(state: DeviceState, values: dict[str, float]) -> str | None:
    """What a reader needs to make sense of the row."""
    if state.problem:
        return f"{title(state.device)}: {state.problem}"
    if any(note.scope == "process" and not note.reason for note in state.notes.values()):
        return f"{title(state.device)}: busy and memory count your own processes only."
    if state.device.mine and not values.keys() & ACTIVITY:
        note = state.notes.get("sm_active" if state.device.vendor == "nvidia" else "gpu_util")
        return note.reason if note else None
    return None
