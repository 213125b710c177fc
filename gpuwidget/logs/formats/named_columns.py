"""CSV whose columns go by the common names: that of `nvidia-smi --query-gpu`, and that of people's own scripts.

The names come from the header, from `columns=`, or from a command line that was saved above the rows.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gpuwidget.errors import Error
from gpuwidget.logs.columns import RATIOS, Heading, columns_of, meaning_of, measures
from gpuwidget.logs.formats import nvidia_dmon
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.log import Log, tabular_log
from gpuwidget.logs.numbers import is_ratio
from gpuwidget.logs.table import LogTable
from gpuwidget.logs.text import LogText, matches
from gpuwidget.metrics import METRICS
from gpuwidget.sources.dcgm import fields as dcgm
from gpuwidget.units import MIB

GIVE_COLUMNS = (
    "give columns= (--columns) a name for each column, with any unit that is not nvidia-smi's, "
    "as in 'timestamp,utilization.gpu,memory.used [GiB]'."
)
_NVIDIA_NAME = (
    r"utilization\.(gpu|memory)|memory\.used|power\.draw(\.\w+)?|temperature\.gpu"
    r"|clocks(\.current)?\.(sm|gr\w*)"
)
# A command line has the same names after an equals sign, and the boxed table has them after a bar.
NVIDIA_HEADER = rf'^([^=|][^=]*[,;\t|]|[,;\t])?[\s"#]*({_NVIDIA_NAME})\s*(\[[^\]]*\])?[\s"]*($|[,;\t|])'
_COMMAND = r"--query-gpu[= ].*noheader|noheader.*--query-gpu[= ]"
_NVIDIA_ROW = (
    r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}\"?($|[,;\t])|\d (MiB|%|W)\"?($|[,;\t])"
    r"|^[^,]*\d(, [^,]+)*, \d+(\.\d+)?\s*$"
)
_NUMBER_CELL = r'(^|[,;\t|])[\s"]*-?[\d.]+[\s"]*($|[,;\t|])'
_DCGM_TAGS = "|".join(field.header for field in dcgm.FIELDS if field.metric != "power")
_ABOUT_GPUS = rf"gpu|vram|dcgm|(\b|_)sm[ _]|tensor|dram[ _]?act|engine[ _]?act|uuid|\b({_DCGM_TAGS})\b"
_USUAL_PEAKS = {
    "gpu_util": (1, 1, np.inf),
    **dict.fromkeys(("mem_used", "mem_total", "mem_free"), (MIB, 200, 500_000)),
}
"""For each of these columns: nvidia-smi's unit, and the range in which the column's peak lies in that unit."""


def read_nvidia(text: LogText, hints: Hints) -> Log:
    """Read the rows under nvidia-smi's own header, or under `text.columns`."""
    table = LogTable(text, NVIDIA_HEADER)
    return _log(table, table.read(columns_of()), "nvidia-smi")


def may_be_about_gpus(head: LogText) -> bool:
    """Whether a file that has no tool's header shows any sign of measuring GPUs."""
    return head.has(f"{_NVIDIA_ROW}|{_COMMAND}") or any(
        re.search(_ABOUT_GPUS, line, re.IGNORECASE) for line in _script_headers(head)
    )


def read_other(text: LogText, hints: Hints) -> Log:
    """Go by `columns=`, else by a saved command line, else by the header's names that can mean only one thing."""
    commands = text.lines.take(text.find(_COMMAND)[:1]).to_pylist()
    if typed := hints.columns or "".join(commands):
        return _read_by_columns(text, typed, hints)
    if not (headers := _script_headers(text)):
        raise Error(f"{text.path} has no header that says what its columns measure; {GIVE_COLUMNS}")
    table = LogTable(text, "|".join(rf"^\Q{header}\E$" for header in headers))
    rows = table.read(columns_of())
    from_nvidia = any(matches(text.lines.take(rows["line"].to_numpy()[:100]), _NVIDIA_ROW))
    # To a script, memory utilization may be fullness, a load may be a fraction, and a size may be in any unit.
    doubtful = [
        name
        for name in _USUAL_PEAKS
        if name in table.unitless and _in_another_unit(name, rows[name], from_nvidia)
    ]
    if (
        "mem_util" in rows
        and not from_nvidia
        and table.headings["mem_util"].key not in ("memcopyutil", "mcutl")
    ):
        doubtful.append("mem_util")
    unclear = ", ".join(table.headings[name].written for name in doubtful)
    log = _log(table, rows.drop(columns=doubtful), "nvidia-smi" if from_nvidia else "a script")
    read_as = ", ".join(name for name in METRICS if name in log.rows)
    rest = f"The meaning or unit of {unclear} is unclear; " if doubtful else "To read it otherwise, "
    log.notes.append(
        f"The header is not nvidia-smi's own. It was read as giving {read_as}. {rest}{GIVE_COLUMNS}"
    )
    return log


def _log(table: LogTable, rows: pd.DataFrame, tool: str) -> Log:
    if not any(name in rows for name in METRICS):
        raise Error(f"{table.text.path} has no column that surely measures GPU use; {GIVE_COLUMNS}")
    log = tabular_log(table, rows, tool, "nvidia")
    # One script writes all its activity figures in one unit, so a busy SM column settles an idle tensor column.
    if bare := [name for name in RATIOS if name in table.unitless]:
        names = ", ".join(table.headings[name].written for name in bare)
        from_dcgm = len(table.header_lines) > 0 and bool(re.match(rf"(?i)dcgm|({_DCGM_TAGS})\b", names))
        if is_ratio(log.rows[bare].to_numpy(), from_dcgm=from_dcgm):
            log.rows[bare] *= 100
            log.notes += [] if from_dcgm else [f"The values of {names} were read as ratios, so 1 is 100 %."]
    return log


def _script_headers(text: LogText) -> list[str]:
    """The distinct lines that have no number for a cell, and name a metric."""
    lines = text.lines.take(text.find(r"^[^=|]*$|^[^=|][^=]*\|"))
    candidates = pc.unique(lines.filter(~matches(lines, _NUMBER_CELL)))[:500].to_pylist()
    headers = {
        line: [Heading.parse(cell.strip('"# ')) for cell in re.split(r"[,;\t|]", line)] for line in candidates
    }
    known = {
        line: sum(meaning_of(one) is not None for one in header)
        for line, header in headers.items()
        if measures(header)
    }
    # A title such as "GPU usage" names a metric too, but the true header names more.
    return [line for line, count in known.items() if count > max(known.values()) / 2 and "\\E" not in line]


def _in_another_unit(name: str, column: "pd.Series[float]", from_nvidia: bool) -> bool:
    """Whether a column's peak is too high or too low for nvidia-smi's unit.

    An idle GPU's figures are low too, but they are whole numbers. A script's low size may be whole GiB or percent.
    """
    unit, low, high = _USUAL_PEAKS[name]
    values = column.dropna() / unit
    suspect = (values % 1).any() or (unit == MIB and not from_nvidia)
    return bool(values.max() > high or (values.max() <= low and suspect))


def _read_by_columns(text: LogText, columns: str | Sequence[str], hints: Hints) -> Log:
    """`columns` is a list, a query string, a whole command line, or dmon's header."""
    typed = columns if isinstance(columns, str) else ",".join(columns)
    query = re.split("--query-gpu[= ]", typed, flags=re.IGNORECASE)[-1]
    query = re.split(r"\s-|\s*[>|]", query)[0].strip("# ")
    names = query.split(",") if "," in query else re.split(r"\s+(?![\s\[(])", query)
    text = replace(text, columns=tuple(name.strip(" '\"") for name in names))
    header = [Heading.parse(name) for name in text.columns]
    if measures(header, nvidia_dmon.TOOL) - measures(header):
        return nvidia_dmon.read(text, hints)
    if not measures(header):
        raise Error(
            f"columns= names no measure of GPU use, such as utilization.gpu, or dmon's sm: {typed!r}."
        )
    return read_nvidia(text, hints)
