"""Makes the tables that stay in a sealed file give the same rows, in the same order, as when they are read whole."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuwidget.recording import schema
from gpuwidget.recording.blocks import Blocks, UnreadTable, changed
from gpuwidget.recording.clock import Floats
from gpuwidget.recording.metric_notes import Gaps, complete_notes
from gpuwidget.recording.model import Recording
from gpuwidget.recording.tables import ORDER, columns_of

Reader = Callable[[str, Sequence[str]], Iterator[pa.Table]]
"""Reads some columns of a table, a row group at a time."""


def left_unread(
    rest: Recording, long: Iterable[str], read: Reader, notes: Sequence[Mapping[str, Any]]
) -> Recording:
    """The recording `rest` with the `long` tables added. `notes` are its file's rows of `Recording.metrics`.

    It goes through those tables once, so that damage shows now and not in the middle of some later output.
    """
    changes: dict[str, Any] = {}
    devices = list(rest.devices.index)
    for table in long:
        columns, length, earliest, gaps = list(schema.GROWING[table]), 0, [], Gaps()
        for rows in read(table, columns):
            length += len(rows)
            if table in ORDER:
                earliest.append(np.fmin.reduce(rows[ORDER[table]].to_numpy(), initial=np.inf))
            if table == "samples":
                gaps.add(_frame(rows, table, columns, devices))
        changes[table] = UnreadTable(partial(_blocks, read, table, np.array(earliest), devices), length)
        if table == "samples":
            changes["metrics"] = complete_notes(notes, gaps, rest.devices, rest.info.get("origin"))
    return changed(rest, **changes)


def _blocks(read: Reader, table: str, earliest: Floats, devices: list[str], columns: Sequence[str]) -> Blocks:
    key = ORDER.get(table)
    columns = list(dict.fromkeys([*columns, key or "elapsed"]))
    groups = read(table, columns)
    for rows in _in_order(groups, key, earliest) if key else groups:
        yield _frame(rows, table, columns, devices)


def _in_order(groups: Iterable[pa.Table], key: str, earliest: Floats) -> Iterator[pa.Table]:
    """The rows sorted by `key`, given its least value in each group. Rows with one value come in one block.

    Nodes and processes write only a little out of order, so few rows wait for a later group.
    """
    to_come = np.minimum.accumulate(earliest[::-1])[::-1]
    waiting: list[pa.Table] = []
    for number, group in enumerate(groups, 1):
        rows = pa.concat_tables([*waiting, group])
        times = rows[key].to_numpy()
        if not (times[1:] >= times[:-1]).all():
            order = np.argsort(times, kind="stable")
            rows, times = rows.take(order), times[order]
        ready = int(times.searchsorted(to_come[number])) if number < len(to_come) else len(rows)
        yield rows[:ready]
        waiting = [rows[ready:]]


def _frame(rows: pa.Table, table: str, columns: Sequence[str], devices: list[str]) -> pd.DataFrame:
    """Rows with the table's own types. Text stays categorical, since that is many times quicker to group by."""
    types = {name: schema.GROWING[table][name] for name in columns}
    types |= {name: "category" for name, dtype in types.items() if dtype == schema.TEXT}
    return schema.conform(columns_of(rows), types, devices if table == "samples" else None)
