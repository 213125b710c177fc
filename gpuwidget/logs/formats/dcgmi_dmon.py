"""`dcgmi dmon`."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuwidget.devices import Device
from gpuwidget.errors import Error
from gpuwidget.logs.columns import columns_of
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.log import Log, tabular_log
from gpuwidget.logs.table import LogTable
from gpuwidget.logs.text import LogText, matches
from gpuwidget.logs.time_axis import rows_by_device
from gpuwidget.sources.dcgm import fields as dcgm

TOOL = "dcgmi dmon"
_GAP = r'[\s,;|"]+'
_KNOWN = rf"({'|'.join(field.header for field in dcgm.FIELDS)})\b"
HEADER = (
    rf"#\s*entity({_GAP}\w{{2,6}})+({_GAP})?$|\bentity{_GAP}(\w+{_GAP})*{_KNOWN}"
    # DCGM 1 writes GPU. In lower case, the header is that of nvidia-smi dmon, which shares some names.
    rf"|#\s*(?-i:GPU){_GAP}{_KNOWN}"
)
_UNITS_LINE = r'^[\s,;"#]*id\b.*'
_INSTANCES_PER_GPU = 7
_SAME_BOARD = 0.02
"""Rows of one board are read moments apart, so their power differs by less than this share."""


def read(text: LogText, hints: Hints) -> Log:
    """Read its GPUs and instances, and find each instance's board."""
    if not text.has(rf"time.*({HEADER})"):
        text = text.unstamped()
    text = _with_blanks_marked(text.without(_UNITS_LINE))
    # "GPU-I 7" is one cell.
    table = LogTable(text.replacing(rf"\b(GPU(?:-C?I)?){_GAP}(\d+{_GAP})", r"\1\2"), HEADER, spaced=True)
    rows = table.read(columns_of(TOOL))
    if "index" not in rows:
        raise Error(f"{text.path} has dcgmi's names, but no column for the device; name that column Entity.")

    # A compute instance is a part of a GPU instance, and would count twice beside it.
    labels = [label.lower() for label in rows["index"].cat.categories]
    parts = [n for n, label in enumerate(labels) if "-ci" in label]
    doubled = rows["index"].cat.codes.isin(parts) & any("-i" in label for label in labels)
    interval = text.echoed_number(r"dmon\b.*\s(?:-d|--delay)") / 1000
    log = tabular_log(table, rows, TOOL, "nvidia", interval=interval, doubled=doubled)
    if doubled.any():
        log.notes.append("GPU-CI rows were left out, because the GPU-I rows already cover them.")
    log.shows_slices = True
    _find_boards(log)
    return log


def _with_blanks_marked(text: LogText) -> LogText:
    """Write N/A where DCGM 4 printed only spaces for a missing field. Its cells start where their headings do."""
    header = text.lines.take(text.find(HEADER)[:1]).to_pylist()
    if not header or not re.fullmatch(r"(?i)#entity {2}[\w ]+", header[0]):
        return text
    starts = [word.start() for word in re.finditer(r"\S+", header[0])][1:]
    short = matches(text.lines, r"^GPU\S* \d+ ") & ~matches(text.lines, rf"^\S+( +\S+){{{len(starts) + 1}}}")
    short[-1] = False  # A short last line was cut off.
    if not short.any():
        return text

    def mark(line: str) -> str:
        cells = [
            line[start:end].strip() or "N/A" for start, end in zip(starts, [*starts[1:], None], strict=True)
        ]
        return " ".join([line[: starts[0]], *cells])

    marked = list(map(mark, text.lines.filter(pa.array(short)).to_pylist()))
    return replace(text, lines=pc.replace_with_mask(text.lines, pa.array(short), pa.array(marked)))


def _find_boards(log: Log) -> None:
    """Make slices of the instances. The log does not name their boards, but repeats the board's power on them."""
    by_device = {
        n: log.rows.iloc[track] for n, track in enumerate(rows_by_device(log.rows["device"].to_numpy()))
    }
    instances = {
        n: found
        for n, d in enumerate(log.devices)
        if (found := re.fullmatch(r"gpu-(c?i)(\d+)", d.index or ""))
    }
    # A board in MIG mode has no utilization.
    boards = {
        n: rows
        for n, rows in by_device.items()
        if n not in instances and ("gpu_util" not in rows or rows["gpu_util"].isna().all())
    }
    listed, guessed = set(boards), False
    for code, label in instances.items():
        rows, device = by_device[code], log.devices[code]
        number = str(int(label[2]) // _INSTANCES_PER_GPU)
        distances = {n: _distance(rows, other) for n, other in boards.items()}
        near = [n for n in boards if not distances[n] > _SAME_BOARD * (5 if n in listed else 1)]
        guessed |= len(near) > 1 and np.isnan(distances[near[0]])
        if near:
            board = min(near, key=lambda n: (np.nan_to_num(distances[n]), log.devices[n].index != number))
        elif _board_readings(rows) is not None:
            board = len(log.devices)
            log.devices.append(
                Device(node=device.node, vendor="nvidia", index=f"board{len(boards) - len(listed)}")
            )
            boards[board] = rows
        else:
            board = None
        if board is not None:
            log.devices[board] = replace(log.devices[board], mine=False)
        parent = None if board is None else log.devices[board].id
        log.devices[code] = replace(device, kind="slice", parent=parent, index=label[1] + label[2])
    if guessed:
        log.notes.append(
            "The log does not say which GPU each instance is on; that was inferred from their numbers."
        )


def _board_readings(rows: pd.DataFrame) -> "pd.Series[float] | None":
    names = [
        name
        for name in ("power", "energy", "temperature", "sm_clock")
        if name in rows and rows[name].notna().any()
    ]
    return rows[names[0]].reset_index(drop=True) if names else None


def _distance(rows: pd.DataFrame, others: pd.DataFrame) -> float:
    """How far two entities' readings of their board are apart, as a share. NaN if either has none."""
    own, other = _board_readings(rows), _board_readings(others)
    if own is None or other is None:
        return np.nan
    shares = ((own - other).abs() / own.clip(lower=1)).dropna()
    return float(shares.median()) if len(shares) else np.nan
