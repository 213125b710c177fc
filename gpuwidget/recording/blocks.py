"""Goes through a recording's long tables a block of rows at a time, so that they need not fit in memory.

A table that is in memory is a single block, and one that is still in its file is many. Code that takes its rows
from `blocks` thus serves both, whereas `recording.samples` and `dataclasses.replace` read whole tables.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuwidget.recording import schema
from gpuwidget.recording.model import Recording

Blocks = Iterator[pd.DataFrame]
"""A table's rows in order. In a block from a file, a column of text is categorical."""


class UnreadTable:
    """A table whose rows are read anew whenever they are needed."""

    def __init__(self, read: Callable[[Sequence[str]], Blocks], length: int | None = None) -> None:
        """`read` gives the rows, with at least the columns that it is asked for."""
        self.read, self._length = read, length

    @cached_property
    def length(self) -> int:
        """The number of rows."""
        return sum(map(len, self.read([]))) if self._length is None else self._length


class _PartlyRead(Recording):
    """A recording with some tables that stay on disk until somebody asks for them as attributes."""

    _unread: dict[str, UnreadTable]

    def __getattr__(self, name: str) -> Any:
        if name not in schema.GROWING:
            raise AttributeError(f"'Recording' object has no attribute {name!r}")
        return vars(self).setdefault(name, gathered(self, name, list(schema.GROWING[name])))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _held(recording: Recording, name: str) -> Any:
    """One field of a recording, as an `UnreadTable` if it has not been read."""
    found = vars(recording)
    return found[name] if name in found else found["_unread"][name]


def is_unread(recording: Recording, table: str) -> bool:
    """Whether the table is still on disk only."""
    return table not in vars(recording)


def changed(recording: Recording, **changes: Any) -> Recording:
    """As `dataclasses.replace`, but it reads no table. A new table may be an `UnreadTable`."""
    given = {field.name: _held(recording, field.name) for field in fields(recording)} | changes
    unread = {name: table for name, table in given.items() if isinstance(table, UnreadTable)}
    if not unread:
        return Recording(**given)
    copy = object.__new__(_PartlyRead)
    vars(copy).update({name: value for name, value in given.items() if name not in unread}, _unread=unread)
    return copy


def row_count(recording: Recording, table: str) -> int:
    """The number of rows in a table."""
    rows = _held(recording, table)
    return rows.length if isinstance(rows, UnreadTable) else len(rows)


def blocks(recording: Recording, table: str, columns: Sequence[str]) -> Blocks:
    """A table's rows, with at least these columns. No block is empty."""
    rows = _held(recording, table)
    return filter(len, rows.read(columns) if isinstance(rows, UnreadTable) else [rows])


def gathered(
    recording: Recording,
    table: str,
    columns: Sequence[str],
    chosen: Callable[[pd.DataFrame], "pd.Series[bool]"] | None = None,
) -> pd.DataFrame:
    """A table's rows in one frame, with at least these columns. The recording does not keep it.

    With `chosen`, it has only the rows that this function marks in each block.
    """
    if not is_unread(recording, table):
        whole: pd.DataFrame = getattr(recording, table)
        return whole[chosen(whole)] if chosen and len(whole) else whole
    types = {name: schema.GROWING[table][name] for name in columns}
    kept = (block[chosen(block)] if chosen else block for block in blocks(recording, table, columns))
    parts = [schema.conform(block, types) for block in kept if len(block)]
    found = pd.concat(parts, ignore_index=True) if parts else schema.conform(None, types)
    if types.get("device") == "category":
        found["device"] = found["device"].cat.set_categories(list(recording.devices.index))
    return found


def mapped(
    recording: Recording, table: str, change: Callable[[Blocks], Blocks], needs: Sequence[str]
) -> pd.DataFrame | UnreadTable:
    """A table for `changed`, with `change` applied to its blocks: now if it is in memory, and else as it is read.

    `change` gives one block for each that it takes. These have the columns in `needs`, but may lack any other.
    """
    rows = _held(recording, table)
    if isinstance(rows, UnreadTable):
        return UnreadTable(lambda columns: change(rows.read(list(dict.fromkeys([*needs, *columns])))))
    return next(change(iter([rows])))


def has_values(recording: Recording, table: str, column: str) -> bool:
    """Whether any value of a column is known."""
    return any(block[column].notna().any() for block in blocks(recording, table, [column]))


def distinct_in(
    block: pd.DataFrame, columns: Sequence[str]
) -> tuple[list[tuple[Any, ...]], NDArray[np.intp]]:
    """The distinct combinations of some columns' values, with None for the unknown, and each row's place among them."""
    places, count, factors = np.zeros(len(block), np.intp), 1, []
    for name in columns:
        column = block[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes, values = column.cat.codes.to_numpy(), column.cat.categories.to_numpy()
        else:
            codes, values = pd.factorize(column.to_numpy())
        factors.append((codes, np.array([*values.tolist(), None], dtype=object)))
        if count > 2**31:  # Many more combinations would overflow, and few of them occur.
            places, count = pd.factorize(places)[0], len(block)
        places, count = places * (len(values) + 1) + codes + 1, count * (len(values) + 1)
    places, found = pd.factorize(places)
    examples = np.empty(len(found), np.intp)
    examples[places] = np.arange(len(block))
    return list(zip(*(values[codes[examples]] for codes, values in factors), strict=True)), places


def distinct(recording: Recording, table: str, columns: Sequence[str]) -> list[tuple[Any, ...]]:
    """The distinct combinations of some columns' values in a whole table, in the order in which they first occur."""
    found = (row for block in blocks(recording, table, columns) for row in distinct_in(block, columns)[0])
    return list(dict.fromkeys(found))


def median(parts: Iterable[Any]) -> float:
    """The median of several arrays together, or NaN if they are empty. It holds only their distinct values."""
    counted = [np.unique(part, return_counts=True) for part in parts if len(part)]
    if not counted:
        return np.nan
    values, counts = map(np.concatenate, zip(*counted, strict=True))
    order = np.argsort(values)
    passed = counts[order].cumsum()
    middles = passed.searchsorted([(passed[-1] - 1) // 2, passed[-1] // 2], "right")
    return float(values[order[middles]].mean())
