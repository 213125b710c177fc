"""Makes the tables that stay in a sealed file give the same rows, in the same order, as when they are read whole."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuwidget.recording import schema
from gpuwidget.recording.blocks import Blocks, UnreadTable, changed
from gpuwidget.recording.metric_notes import Gaps, complete_notes
from gpuwidget.recording.model import Recording
from gpuwidget.recording.tables import ORDER, columns_of

Reader = Callable[[str, int, Sequence[str]], pa.Table]
"""Reads a table's rows in one row group, with the given columns."""


def left_unread(
    rest: Recording, long: Mapping[str, Iterable[int]], read: Reader, notes: Sequence[Mapping[str, Any]]
) -> Recording:
    """The recording `rest` with the `long` tables added, each of which is given with its row groups.

    `notes` are the file's rows of `Recording.metrics`. This goes through the long tables once, so that damage shows
    now and not in the middle of some later output.
    """
    changes: dict[str, Any] = {}
    devices = list(rest.devices.index)
    for table, groups in long.items():
        columns, length, earliest, gaps = list(schema.GROWING[table]), 0, {}, Gaps()
        for group in groups:
            if not len(rows := read(table, group, columns)):
                continue
            length += len(rows)
            earliest[group] = np.fmin.reduce(rows[ORDER.get(table, "elapsed")].to_numpy(), initial=np.inf)
            if table == "samples":
                gaps.add(_frame(rows, table, columns, devices))
        changes[table] = UnreadTable(partial(_blocks, read, table, earliest, devices), length)
        if table == "samples":
            changes["metrics"] = complete_notes(notes, gaps, rest.devices, rest.info.get("origin"))
    return changed(rest, **changes)


def _blocks(
    read: Reader, table: str, earliest: Mapping[int, float], devices: list[str], columns: Sequence[str]
) -> Blocks:
    key = ORDER.get(table)
    columns = list(dict.fromkeys([*columns, key or "elapsed"]))

    def rows_of(group: int) -> pa.Table:
        return read(table, group, columns)

    for rows in _in_order(rows_of, key, earliest) if key else map(rows_of, earliest):
        yield _frame(rows, table, columns, devices)


def _in_order(read: Callable[[int], pa.Table], key: str, earliest: Mapping[int, float]) -> Iterator[pa.Table]:
    """The rows sorted by `key`, given its least value in each group. Rows with one value come in one block.

    The groups are read in the order of those values, and not as they lie in the file. A span is written when it
    ends, so one that lasts the whole run would otherwise keep all the rows before it waiting.
    """
    turns = sorted(earliest, key=earliest.__getitem__)
    waiting: list[pa.Table] = []
    origins = np.empty(0, np.intp)
    for group, following in zip_longest(turns, turns[1:]):
        rows = pa.concat_tables([*waiting, read(group)])
        times, origins = rows[key].to_numpy(), np.append(origins, np.full(len(rows) - len(origins), group))
        if not ((times[1:] >= times[:-1]) & (origins[1:] >= origins[:-1])).all():
            order = np.lexsort(
                (origins, times)
            )  # Rows with one value keep the order that they have in the file.
            rows, times, origins = rows.take(order), times[order], origins[order]
        ready = len(rows) if following is None else int(times.searchsorted(earliest[following]))
        yield rows[:ready]
        waiting, origins = [rows[ready:]], origins[ready:]


def _frame(rows: pa.Table, table: str, columns: Sequence[str], devices: list[str]) -> pd.DataFrame:
    """Rows with the table's own types. Text stays categorical, since that is many times quicker to group by."""
    types = {name: schema.GROWING[table][name] for name in columns}
    types |= {name: "category" for name, dtype in types.items() if dtype == schema.TEXT}
    return schema.conform(columns_of(rows), types, devices if table == "samples" else None)
