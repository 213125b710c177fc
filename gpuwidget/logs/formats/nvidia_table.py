"""The boxed table of plain `nvidia-smi`, once or in a loop, with its MIG and process tables."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gpuwidget.devices import Process
from gpuwidget.errors import Error
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.identity import rounds
from gpuwidget.logs.log import Layout, Log, tabular_log
from gpuwidget.logs.text import Integers, LogText, Strings, extract, matches
from gpuwidget.recording.process_log import ProcessLog
from gpuwidget.units import MIB

HEADER = r"\|\s*NVIDIA-SMI\s+\d|\bGPU[- ]Util\.?\s+Compute M\."

# The kinds of line differ enough in shape that the headings are not needed. A board takes two lines.
_BOARD = (
    r"\|\s*(?P<index>\d{1,9})\.?\s+(?P<name>[^|]*?[^|\s])(?:\s+(?:On|Off|N/A|TCC|WDDM|MCDM))?\s*"
    r"\|\s*(?:(?P<pci_bus>[\da-f]+:[\da-f]+:[\da-f]+\.\d)|N/A)[^|]*\|.*\n"
    r".*?\|(?P<board>[^|]*/[^|]*)\|(?P<memory>[^|]*)\|(?P<use>[^|]*)\|"
)
_SLICE = (
    r"\|\s*(?P<index>\d{1,9})\s+(?P<instance>\d{1,9})\s+\d+\s+\d+\s*"
    r"\|(?P<memory>[^|]*)\|\s*(?P<sms>\d{1,9})[^|]*\|"
)
_PROCESS = (
    r"^[^|]*\|\s*(?:no running.*|(?P<index>\d+)\s+(?:(?P<instance>\d+|N/A)\s+(?:\d+|N/A)\s+)?(?P<pid>\d{1,10})\s+"
    r"(?:[CGMO](?:\+[CGMO])*\s+)?(?P<name>[^|\s][^|]*?)\s+(?:(?P<memory>\d{1,9})Mi?B|N/A)\s*)\|"
)
_READINGS = {
    "gpu_util": ("use", r"(\d+)%", 1),
    "temperature": ("board", r"(\d+) ?C\b", 1),
    "power": ("board", r"(\d+)W\s*/", 1),
    "power_limit": ("board", r"/\s*(\d+)W", 1),
    "mem_used": ("memory", r"(\d+)Mi?B\s*/", MIB),
    "mem_total": ("memory", r"/\s*(\d+)Mi?B", MIB),
}


def read(text: LogText, hints: Hints) -> Log:
    """Read every snapshot's boards, slices and processes."""
    boxed = np.flatnonzero(matches(text.lines, r"\|.*\||\+-{3}"))
    numbers = boxed[matches(text.lines.take(boxed), r"\w")]
    lines = text.lines.take(numbers)
    boards = _extract(pc.binary_join_element_wise(lines[:-1], lines[1:], "\n"), numbers, _BOARD)
    if boards.empty:
        raise Error(
            f"{text.path} has nvidia-smi's heading but no whole row for a GPU; save all of its output."
        )
    slices = _extract(lines, numbers, _SLICE)
    slices = slices[slices["index"].isin(boards["index"])]
    slices["slice"] = slices["index"] + "/" + slices["instance"]
    # A line is a compute instance. Those of one GPU instance share its memory, so they make one slice.
    slices["table"] = np.searchsorted(boards["line"], slices["line"])
    sms = slices["sms"].astype(int).groupby([slices["slice"], slices["table"]]).sum().groupby("slice").first()
    rows = pd.concat([boards, slices.drop_duplicates(["slice", "table"])]).sort_values(
        "line", ignore_index=True
    )
    for name, (cell, pattern, scale) in _READINGS.items():
        rows[name] = scale * rows[cell].str.extract(f"(?i){pattern}", expand=False).astype(float)
    rows["pci_bus"] = rows["pci_bus"].mask(rows["pci_bus"] == "")
    rows = rows.astype(dict.fromkeys(("index", "instance", "name", "pci_bus"), "category"))

    interval = text.echoed_number(r"nvidia-smi\b.*\s(?:-l|--loop)") or 5.0  # -l alone waits 5 s.
    log = tabular_log(Layout(text, boxed), rows, "nvidia-smi", "nvidia", interval=interval)
    log.devices = [replace(d, sm_count=int(sms[str(d.index)])) if d.parent else d for d in log.devices]
    log.shows_slices = True
    log.processes = _process_changes(log, _extract(lines, numbers, _PROCESS))
    return log


def _extract(lines: Strings, numbers: Integers, pattern: str) -> pd.DataFrame:
    """The matches among some of a file's lines, which have these line numbers."""
    found = extract(lines, pattern)
    return found.assign(line=numbers[found["line"]])


def _process_changes(log: Log, listed: pd.DataFrame) -> list[dict[str, Any]]:
    """An entry whenever a process appears, changes or leaves, with the `row` of the log that gives its time."""
    ids = {device.index: device.id for device in log.devices}
    firsts = np.unique(rounds(log.rows["device"].to_numpy()), return_index=True)[1]
    rows = firsts[np.searchsorted(log.rows["line"].to_numpy()[firsts], listed["line"]).clip(1) - 1]
    snapshots: dict[int, dict[str, list[Process]]] = {row: {} for row in rows}
    for row, one in zip(rows, listed.to_dict("records"), strict=True):
        if device := ids.get(f"{one['index']}/{one['instance']}", ids.get(one["index"])):
            memory = int(one["memory"]) * MIB if one["memory"] else None
            snapshots[row].setdefault(device, []).append(Process(int(one["pid"]), one["name"], memory, None))
    history = ProcessLog()
    # The rows have no times yet, so their numbers stand in.
    return [
        {"row": change.pop("elapsed"), **change}
        for row, now in snapshots.items()
        for device in dict.fromkeys([*now, *history.running])
        for change in history.changes(row, device, now.get(device, []))
    ]
