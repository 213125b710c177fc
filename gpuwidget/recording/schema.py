"""The tables of a recording: their columns and types, and how a partial table is completed."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gpuwidget.metrics import METRICS
from gpuwidget.text import valid_text

TIME = "datetime64[ms, UTC]"
TEXT = "object"  # str, or None when unknown

SAMPLES = {"time": TIME, "elapsed": "float64", "dt": "float64", "device": "category"} | dict.fromkeys(
    METRICS, "float64"
)
DEVICES = {
    "device": TEXT,
    "kind": TEXT,
    "name": TEXT,
    "uuid": TEXT,
    "pci_bus": TEXT,
    "vendor": TEXT,
    "node": TEXT,
    "parent": TEXT,
    "profile": TEXT,
    "gpu_instance": "float64",
    "gpu_share": "float64",
    "sm_count": "float64",
    "mem_total": "float64",
    "power_limit": "float64",
    "mine": "bool",
    "simulated": "bool",
    "index": TEXT,
    "ordinal": "float64",
    "why": TEXT,
    "assumed": "bool",
    "profiles": TEXT,
}
NOTES = {"device": TEXT, "metric": TEXT, "scope": TEXT, "source": TEXT, "reason": TEXT}
SPANS = {
    "name": TEXT,
    "kind": TEXT,
    "start": "float64",
    "end": "float64",
    "parent": TEXT,
    "execution_count": "float64",
    "source_hash": TEXT,
    "text": TEXT,
    "error": TEXT,
}
HOST = {
    "time": TIME,
    "elapsed": "float64",
    "dt": "float64",
    "node": TEXT,
    "cpu": "float64",
    "cpu_busiest": "float64",
    "cores": "float64",
    "memory": "float64",
}
PROCESSES = {
    "time": TIME,
    "elapsed": "float64",
    "device": TEXT,
    "pid": "int64",
    "name": TEXT,
    "memory": "float64",
    "mine": "boolean",
    "running": "bool",
    "busy": "float64",
}
EVENTS = {"elapsed": "float64", "node": TEXT, "device": TEXT, "message": TEXT}
WORK = {
    "elapsed": "float64",
    "dt": "float64",
    "node": TEXT,
    "pid": "int64",
    "unit": TEXT,
    "amount": "float64",
    "waiting": "float64",
    "source": TEXT,
    "total": "float64",
    "whole_run": "float64",
    "rank": "float64",
    "phase": TEXT,
    "workers": "float64",
}
STACKS = {
    "elapsed": "float64",
    "dt": "float64",
    "node": TEXT,
    "pid": "int64",
    "where": TEXT,
    "inside": TEXT,
    "activity": TEXT,
    "seconds": "float64",
    "rank": "float64",
    "phase": TEXT,
    "text": TEXT,
    "parent": "float64",
}
ALLOCATOR = {
    "elapsed": "float64",
    "node": TEXT,
    "pid": "int64",
    "framework": TEXT,
    "ordinal": "float64",
    "allocated_peak": "float64",
    "reserved_peak": "float64",
    "reserved": "float64",
}
GROWING = {
    "samples": SAMPLES,
    "host": HOST,
    "processes": PROCESSES,
    "spans": SPANS,
    "events": EVENTS,
    "work": WORK,
    "stacks": STACKS,
    "allocator": ALLOCATOR,
}
"""The tables that grow with a run, by their names in `Recording`."""


def conform(table: Any, schema: Mapping[str, str]) -> pd.DataFrame:
    """A frame with exactly the schema's columns and types, from a frame, a list of dicts, or None."""
    if table is None or not len(table):
        return _empty(tuple(schema.items())).copy()
    # As objects, because pandas would refuse broken characters if it took a column for text.
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, dtype=object)
    frame = frame.set_axis(pd.RangeIndex(len(frame)))
    columns = {name: _column(frame, name, dtype) for name, dtype in schema.items()}
    if "phase" in columns:  # An unknown phase is empty, so that rows can be grouped by it.
        columns["phase"] = columns["phase"].where(columns["phase"].notna(), "")
    return pd.DataFrame(columns, copy=False)


@cache
def _empty(schema: tuple[tuple[str, str], ...]) -> pd.DataFrame:
    """An empty table to copy. Most of a live panel's tables are empty, and a copy costs far less than a new frame."""
    return pd.DataFrame({name: _column(pd.DataFrame(), name, dtype) for name, dtype in schema})


def _column(frame: pd.DataFrame, name: str, dtype: Any) -> "pd.Series[Any]":
    if name not in frame:
        blank: Any = {TEXT: None, "bool": False, "int64": 0, TIME: pd.NaT}.get(dtype, np.nan)
        return pd.Series(
            np.full(len(frame), None) if blank is None else blank, index=frame.index, dtype=dtype
        )
    column = frame[name]
    if dtype == TEXT:
        return _texts(column)
    if column.dtype == object and dtype != "category":
        column = column.where(column.notna(), None if dtype in ("boolean", TIME) else np.nan)
    if dtype == "int64" and column.dtype != dtype:
        column = column.astype(float).fillna(0)
    if dtype == "bool" and column.dtype != dtype:
        column = column.notna() & column.astype(bool)
    if dtype == TIME and column.dtype != TIME:
        column = pd.to_datetime(column, utc=True, cache=False).dt.floor("ms")
    return column if column.dtype == dtype else column.astype(dtype)


def _texts(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if isinstance(column.dtype, pd.CategoricalDtype):  # equal texts then share one object
        return pd.Series(
            np.array([*column.cat.categories, None], dtype=object)[column.cat.codes], dtype=object
        )
    values = column.to_numpy(dtype=object, copy=True)
    values[column.isna().to_numpy()] = None
    return _mapped(pd.Series(values, dtype=object), valid_text)


def _mapped(column: "pd.Series[Any]", change: Callable[[str], str]) -> "pd.Series[Any]":
    """A column with `change` applied to its texts. Each distinct text is looked at only once."""
    texts = (text for text in set(column.to_numpy()) if isinstance(text, str))
    changed = {text: new for text in texts if (new := change(text)) != text}
    return pd.Series([changed.get(text, text) for text in column], dtype=object) if changed else column


def with_changed_text(table: pd.DataFrame, column: str, change: Callable[[str], str]) -> pd.DataFrame:
    """A table with `change` applied to each text in one column."""
    return table.assign(**{column: _mapped(table[column], change)}) if len(table) else table


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as plain Python values that JSON can hold, with None for the unknown."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [{str(name): value for name, value in row.items()} for row in rows]
