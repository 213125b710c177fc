"""`intel_gpu_top -J` and `-c`. Busy is the busiest engine."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpuwidget.devices import Device
from gpuwidget.errors import Error
from gpuwidget.logs.columns import Column, columns_of
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.log import Log, tabular_log
from gpuwidget.logs.table import LogTable
from gpuwidget.logs.text import LogText, joined

TOOL = "intel_gpu_top"
CSV_HEADER = r"\bfreq mhz (req|act)\b|\brc6 %"
JSON_HEADER = r'"(rc6|engines)"\s*:\s*(\{|$)'

_ENGINE = re.compile(r"(rcs|bcs|vcs|vecs|ccs|unkn)\d*")
_SAMPLE_START = re.compile(r'\{\s*"(?:period|frequency|interrupts|rc6|power|imc-bandwidth|engines|clients)"')
_LONGEST_SAMPLE = 1 << 18


def read_csv(text: LogText, hints: Hints) -> Log:
    """Read the output of -c, which has no times."""
    table = LogTable(text, CSV_HEADER)
    engines = sorted({h.key for layout in table.layouts for h in layout if _ENGINE.fullmatch(h.key)})
    rows = table.read([*columns_of(TOOL), *(Column(engine, engine, "%") for engine in engines)])
    rows["gpu_util"] = rows[engines].max(axis=1)
    rows["awake"] = 100 - rows.get("asleep", np.nan)
    rows["index"] = rows.get("index", pd.Categorical(["0"] * len(rows)))
    return tabular_log(table, rows, TOOL, "intel", interval=text.echoed_number(rf"{TOOL}\b.*\s-s") / 1000)


def read_json(text: LogText, hints: Hints) -> Log:
    """Read the output of -J, whose samples give their own length."""
    samples = list(map(_row, _objects(joined(text.lines).lower())))
    rows = pd.DataFrame([row for row in samples if row["dt"] > 0])
    if rows.empty:
        raise Error(f"{text.path} has no whole {TOOL} sample; let the tool run for longer.")
    broken = len(samples) - len(rows)
    return Log(
        tool=TOOL,
        devices=[Device(node=text.node, vendor="intel", index="0", mine=True)],
        rows=rows.assign(device=0),
        notes=[f"{broken} cut or damaged sample(s) of the log were skipped."] if broken else [],
    )


def _objects(content: str) -> Iterator[Any]:
    """Each sample, or None for a broken one. Some releases put brackets and commas between the samples."""
    decoder, position = json.JSONDecoder(), 0
    while start := _SAMPLE_START.search(content, position):
        # A decoding error counts the lines before it, so each attempt gets only a window of the text.
        for window in (1 << 12, _LONGEST_SAMPLE):
            try:
                sample, length = decoder.raw_decode(content[start.start() : start.start() + window])
                break
            except (ValueError, RecursionError):
                sample, length = None, 1
        position = start.start() + length
        yield sample


def _row(sample: Any) -> dict[str, float]:
    engines = sample.get("engines") if isinstance(sample, dict) else None
    loads = [_number(engines, name, "busy") for name in engines] if isinstance(engines, dict) else []
    return {
        "dt": _number(sample, "period", "duration") / 1000,
        "gpu_util": max((load for load in loads if not math.isnan(load)), default=math.nan),
        "awake": 100 - _number(sample, "rc6", "value"),
        "power": _number(sample, "power", "gpu"),  # "package" includes the CPU
        "sm_clock": _number(sample, "frequency", "actual"),
    }


def _number(holder: Any, group: str, name: str) -> float:
    try:
        value = float(holder[group][name])
    except (KeyError, TypeError, ValueError, OverflowError):
        return math.nan
    return value if math.isfinite(value) else math.nan
