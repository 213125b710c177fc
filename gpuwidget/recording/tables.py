"""A recording as a stream of Arrow batches: the form in which the journal and the Parquet file meet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuwidget.recording import schema
from gpuwidget.recording.blocks import blocks
from gpuwidget.recording.model import Recording

BATCH_ROWS = 1 << 16
FACTS = ("label", "duration", "tags", "interrupted", "time_estimated", "notes", "info")

_ARROW_TYPES = {
    schema.TIME: pa.timestamp("ms", "UTC"),
    schema.TEXT: pa.string(),
    "category": pa.string(),
    "float64": pa.float64(),
    "int64": pa.int64(),
    "bool": pa.bool_(),
    "boolean": pa.bool_(),
}
LAYOUTS = {
    table: pa.schema({name: _ARROW_TYPES[dtype] for name, dtype in columns.items()})
    for table, columns in schema.GROWING.items()
}
ORDER = dict.fromkeys(("samples", "host", "work", "stacks", "allocator"), "elapsed") | {"spans": "start"}
"""The column that each table is sorted by. The others keep the order in which they were written."""

Columns = dict[str, Any]
"""A table as an array or `schema.CodedTexts` for each column, which `schema.conform` makes a frame of."""


class Batch(NamedTuple):
    """Some rows of one of the tables that grow with a run."""

    table: str
    rows: pa.Table


def make_batch(table: str, columns: Mapping[str, Any]) -> Batch:
    """A batch with the table's own columns. Those left out are unknown, and NaN becomes null."""
    layout, length = LAYOUTS[table], len(next(iter(columns.values())))
    arrays = [
        _array(columns[field.name], field.type) if field.name in columns else pa.nulls(length, field.type)
        for field in layout
    ]
    return Batch(table, pa.table(arrays, schema=layout))


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    if isinstance(values, Sequence):
        return pa.array(values, kind, from_pandas=True)
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return (values if is_arrow else pa.array(values, from_pandas=True)).cast(kind)


def batches_of(recording: Recording) -> Iterator[Batch]:
    """All the rows of a recording."""
    for table, columns in schema.GROWING.items():
        for block in blocks(recording, table, list(columns)):
            for start in range(0, len(block), BATCH_ROWS):
                part = schema.conform(block.iloc[start : start + BATCH_ROWS], columns)
                yield make_batch(table, {name: part[name] for name in columns})


def facts_of(recording: Recording) -> dict[str, Any]:
    """All of a recording that does not grow, as plain values."""
    return {name: getattr(recording, name) for name in FACTS} | {
        "devices": schema.records(recording.devices.reset_index()),
        "metrics": schema.records(recording.metrics),
    }


def frames_of(batches: Iterable[Batch]) -> dict[str, Columns]:
    """Each table's batches joined, in order of time. Nodes and processes write a little out of order."""
    parts: dict[str, list[pa.Table]] = {}
    for table, rows in batches:
        parts.setdefault(table, []).append(rows)
    return {table: columns_of(pa.concat_tables(parts.pop(table)), ORDER.get(table)) for table in list(parts)}


def columns_of(rows: pa.Table, key: str | None = None) -> Columns:
    """Arrow's rows as arrays, sorted by the column `key` if one is given."""
    times = rows[key].to_numpy() if key in rows.column_names else np.empty(0)
    order = None if (times[:-1] <= times[1:]).all() else times.argsort(kind="stable")
    return {
        name: _values(column, order) for name, column in zip(rows.column_names, rows.columns, strict=True)
    }


def _values(column: pa.ChunkedArray, order: NDArray[np.intp] | None) -> Any:
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = column.dictionary_encode()
    if pa.types.is_dictionary(column.type):
        coded = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        codes = (coded.indices.fill_null(-1) if coded.null_count else coded.indices).to_numpy()
        return schema.CodedTexts(codes if order is None else codes[order], coded.dictionary.to_pylist())
    # Arrow lends its memory for reading only, and a user may write to a recording's tables.
    return np.require(column.to_numpy(), requirements="W") if order is None else column.to_numpy()[order]


def assemble(columns: Mapping[str, Columns], facts: Mapping[str, Any]) -> Recording:
    """The recording of these tables and facts. Version 1 of the format has spans and events among its facts."""
    given = {name: facts[name] for name in (*FACTS, "devices", "metrics")}
    given["notes"] = tuple(facts["notes"])
    growing: dict[str, Any] = {table: columns.get(table, facts.get(table)) for table in schema.GROWING}
    return Recording.build(**given, **growing)
