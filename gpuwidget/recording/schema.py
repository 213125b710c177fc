"""The tables of a recording: their columns and types, and how a partial table is completed."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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


class CodedTexts(NamedTuple):
    """A column of valid texts that holds each distinct one once, as a Parquet file does."""

    codes: NDArray[np.integer]
    """For each row, its place in `texts`, or -1 if it is unknown."""
    texts: Sequence[Any]


def conform(table: Any, schema: Mapping[str, str], categories: Sequence[str] | None = None) -> pd.DataFrame:
    """A frame with exactly the schema's columns and types.

    `table` is a frame, a list of dicts, a dict of columns, or None. If `categories` are given, they
    are those of the categorical column, and any other value in it is unknown.
    """
    given, length = _given_columns(table, schema)
    if not length and categories is None:
        return _empty(tuple(schema.items())).copy()
    return _frame(given, length, schema, categories)


def _given_columns(table: Any, schema: Mapping[str, str]) -> tuple[Mapping[str, Any], int]:
    if table is None or not len(table):
        return {}, 0
    if isinstance(table, Mapping) and all(isinstance(one, np.ndarray | CodedTexts) for one in table.values()):
        first = next(iter(table.values()))
        return table, len(first.codes if isinstance(first, CodedTexts) else first)
    if isinstance(table, pd.DataFrame | Mapping):
        # As objects, because pandas would refuse broken characters if it took a column for text.
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, dtype=object)
        frame = frame.set_axis(pd.RangeIndex(len(frame)))
        return {name: frame[name] for name in schema if name in frame}, len(frame)
    named = schema.keys() & set().union(*table)
    return {name: np.fromiter((row.get(name) for row in table), object) for name in named}, len(table)


@cache
def _empty(schema: tuple[tuple[str, str], ...]) -> pd.DataFrame:
    """An empty table to copy. Most of a live panel's tables are empty, and a copy costs far less than a new frame."""
    return _frame({}, 0, dict(schema), None).copy()  # The first copy joins the columns of each type.


def _frame(
    given: Mapping[str, Any], length: int, schema: Mapping[str, str], categories: Sequence[str] | None
) -> pd.DataFrame:
    """The columns are made with numpy. Each step of pandas has a fixed cost, which is most of a short run's."""
    columns: dict[str, Any] = {}
    for name, dtype in schema.items():
        values = given.get(name)
        if dtype == TEXT:
            # An unknown phase is empty, so that rows can be grouped by it.
            texts = _texts(values, length, unknown="" if name == "phase" else None)
            # pandas takes an Index as it is, while it would give an array of texts a type of its own choice.
            columns[name] = pd.Index(texts, dtype=object, copy=False)
        elif dtype == "category":
            columns[name] = _categorical(np.full(length, None) if values is None else values, categories)
        elif values is None and dtype == TIME:
            columns[name] = _times(np.full(length, "NaT", "datetime64[ms]"))
        else:
            columns[name] = _typed(np.full(length, np.nan) if values is None else values, dtype)
    return pd.DataFrame(columns, copy=False)


def _typed(values: Any, dtype: Any) -> Any:
    """A column of numbers, flags or times. Where the type cannot say unknown, that is 0 or False."""
    if values.dtype == np.float64 if dtype == "float64" else str(values.dtype) == dtype:
        return values
    if dtype == TIME:
        return _times(values)
    unknown = np.asarray(pd.isna(values))
    known = np.asarray(values)[~unknown]
    column = np.full(
        len(unknown), np.nan if dtype == "float64" else 0, "bool" if dtype == "boolean" else dtype
    )
    column[~unknown] = known.astype(float)
    return pd.arrays.BooleanArray(column, unknown) if dtype == "boolean" else column


def _times(values: Any) -> Any:
    if str(values.dtype) == "datetime64[ms]":
        return pd.DatetimeIndex(values, tz="UTC").array
    return pd.to_datetime(pd.Series(values), utc=True, cache=False).dt.floor("ms").dt.as_unit("ms")


def _categorical(values: Any, categories: Sequence[str] | None) -> "pd.Categorical[Any]":
    if not isinstance(values, CodedTexts):
        coded = pd.Categorical(values)
        values = CodedTexts(coded.codes, list(coded.categories))
    categories = values.texts if categories is None else categories
    places = {text: place for place, text in enumerate(categories)}
    recoded = np.array([*(places.get(text, -1) for text in values.texts), -1])
    codes = recoded.astype(np.min_scalar_type(-len(categories) - 1)).take(values.codes)
    return pd.Categorical.from_codes(codes, dtype=_category_type(tuple(categories)), validate=False)


@lru_cache(maxsize=16)
def _category_type(categories: tuple[str, ...]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(list(categories))


def _texts(values: Any, length: int, unknown: str | None) -> NDArray[np.object_]:
    if values is None:
        return np.full(length, unknown, dtype=object)
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        values = CodedTexts(values.array.codes, values.dtype.categories)
    if isinstance(values, CodedTexts):  # Equal texts then share one object.
        return np.asarray(np.array([*values.texts, unknown], dtype=object)[values.codes])
    texts = np.array(values, dtype=object)
    texts[np.asarray(pd.isna(values))] = unknown
    return _mapped(texts, valid_text)


def _mapped(column: NDArray[np.object_], change: Callable[[str], str]) -> NDArray[np.object_]:
    """A column with `change` applied to its texts. Each distinct text is looked at only once."""
    texts = (text for text in set(column) if isinstance(text, str))
    changed = {text: new for text in texts if (new := change(text)) != text}
    return np.fromiter((changed.get(text, text) for text in column), object) if changed else column


def with_changed_text(table: pd.DataFrame, column: str, change: Callable[[str], str]) -> pd.DataFrame:
    """A table with `change` applied to each text in one column."""
    if not len(table) or column not in table:
        return table
    texts = _mapped(_texts(table[column], len(table), None), change)
    return table.assign(**{column: pd.Series(texts, table.index, dtype=object)})


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as plain Python values that JSON can hold, with None for the unknown."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [{str(name): value for name, value in row.items()} for row in rows]
