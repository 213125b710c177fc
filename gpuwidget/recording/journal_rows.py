"""Turns a journal's samples and events into batches of rows, trimmed to the run."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuwidget.journal.follower import JournalFollower
from gpuwidget.journal.protocol import Event, LineBuffer
from gpuwidget.recording import schema
from gpuwidget.recording.clock import Floats
from gpuwidget.recording.tables import Batch, make_batch

_RARE_EVENT = re.compile(rb'e,[^,]*,[^,]*,(?!1/\d+,\{"event":"(?:begin|finish|spans|work|stacks|processes)")')
"""Matches every event but the frequent ones, which the outline does not need."""


def _whole_number(value: Any) -> int:
    return int(array("q", [value])[0])  # raises for what 64 bits cannot hold


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    schema.TEXT: str,
    "float64": float,
    "int64": _whole_number,
    "bool": bool,
    "boolean": bool,
}
_COLUMNS = {
    table: {name: _CONVERTERS[dtype] for name, dtype in columns.items() if dtype in _CONVERTERS}
    for table, columns in schema.GROWING.items()
}


class Outline:
    """What must be known of a whole journal before its first row can be placed: its end, clocks and devices.

    This is a quick first reading, so that the second can pass the rows on without holding them.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.end = math.inf
        self.chosen: set[str] = set()
        self._clocks: list[tuple[float, float]] = []
        lines, follower = LineBuffer(), JournalFollower()
        for chunk in chunks:
            follower.take(filter(_RARE_EVENT.match, lines.feed(chunk)), self._apply)

    def _apply(self, event: Event) -> None:
        match event.name:
            case "end":
                self.end = event.time
            case "clock":
                self._clocks.append((event.time, float(event.fields["zero"])))
            case "options":
                self.chosen.clear()
            case "device" if event.fields["chosen"]:
                self.chosen.add(event.fields["device"])

    def wall_time(self, elapsed: Floats) -> pa.Array:
        """Milliseconds of Unix time, by the clock that held at each moment."""
        if not self._clocks:
            return pa.nulls(len(elapsed), pa.int64())
        since, zeros = np.array(self._clocks).T
        zero = zeros[np.maximum(0, np.searchsorted(since, elapsed, side="right") - 1)]
        return pa.array(np.round((elapsed + zero) * 1000), from_pandas=True).cast(pa.int64())


class RowBatcher:
    """Collects rows until they are taken. A row that holds nonsense raises as it is added, and spoils no other."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._rows: dict[str, list[list[Any]]] = defaultdict(list)
        self._quick_names: list[tuple[Any, Any]] = []
        self._quick_times: list[float] = []
        self._quick_counts: list[int] = []
        self._quick_ago = array("d")
        self._energy: dict[str, float] = {}

    def add(self, table: str, fields: Mapping[str, Any]) -> None:
        """Add one row to `table`. Fields that are no column of it are ignored."""
        self._rows[table].append(
            [
                None if (value := fields.get(name)) is None else convert(value)
                for name, convert in _COLUMNS[table].items()
            ]
        )

    def add_quick_spans(self, event: Event) -> None:
        """Add the spans of a `spans` event. There can be millions of them, so no object is made for each."""
        name, parent, ago = event.fields["name"], event.fields.get("parent"), array("d", event.fields["ago"])
        if len(ago) % 2:
            raise ValueError("a span has no end")
        self._quick_names.append((str(name), None if parent is None else str(parent)))
        self._quick_times.append(event.time)
        self._quick_counts.append(len(ago) // 2)
        self._quick_ago += ago

    def take(self) -> Iterator[Batch]:
        """The rows that were added since the last call."""
        while self._rows:
            table, rows = self._rows.popitem()
            columns: dict[str, Any] = dict(zip(_COLUMNS[table], zip(*rows, strict=True), strict=True))
            for name in {"elapsed", "start", "end"} & columns.keys():
                columns[name] = np.minimum(np.array(columns[name], dtype=float), self._outline.end)
            if table == "processes":
                columns["time"] = self._outline.wall_time(columns["elapsed"])
            yield make_batch(table, columns)
        if self._quick_names:
            yield self._take_quick_spans()

    def _take_quick_spans(self) -> Batch:
        events = np.repeat(np.arange(len(self._quick_counts)), self._quick_counts)
        moments = np.array(self._quick_times)[events, None] - np.array(self._quick_ago).reshape(-1, 2) / 1e6
        start, end = moments.round(6).clip(0, self._outline.end).T
        name, parent = (pa.array(c, pa.string()).take(events) for c in zip(*self._quick_names, strict=True))
        self._quick_names, self._quick_times, self._quick_counts, self._quick_ago = [], [], [], array("d")
        kind = pa.repeat("span", len(events))
        return make_batch("spans", {"name": name, "kind": kind, "start": start, "end": end, "parent": parent})

    def samples(self, parsed: pa.Table) -> Batch:
        """The chosen devices' samples, trimmed to the run, with energy as a running total."""
        chosen = pa.array([str(device) for device in self._outline.chosen], pa.string())
        columns, share = self._place(parsed.filter(pc.is_in(parsed["device"], chosen)))
        if "energy" in columns:
            devices = columns["device"].combine_chunks().dictionary_encode()
            names, codes = devices.dictionary.to_pylist(), devices.indices.to_numpy()
            steps = pd.Series(columns["energy"].to_numpy() * share).groupby(codes)
            before = np.array([self._energy.get(name, 0.0) for name in names])
            self._energy.update(zip(names, before + steps.sum().to_numpy(), strict=True))
            # Sixteenths of a joule are exact in binary, and so compress far better than decimals.
            columns["energy"] = np.round((steps.cumsum().to_numpy() + before[codes]) * 16) / 16
        return make_batch("samples", columns)

    def host(self, parsed: pa.Table) -> Batch:
        """The host lines, trimmed to the run."""
        return make_batch("host", self._place(parsed)[0])

    def _place(self, rows: pa.Table) -> tuple[dict[str, Any], Any]:
        """Trim rows to the run, whose last tick comes just after the stop. Also gives the share kept of each."""
        elapsed, length = rows["elapsed"].to_numpy(), rows["dt"].to_numpy()
        end = np.minimum(elapsed, self._outline.end)
        with np.errstate(all="ignore"):
            dt = np.round(end - np.maximum(elapsed - length, 0), 4)
        kept = np.flatnonzero(dt > 0)
        kept = kept[np.argsort(end[kept], kind="stable")]
        columns = dict(zip(rows.column_names, rows.take(kept).columns, strict=True))
        placed = {"elapsed": end[kept], "dt": dt[kept], "time": self._outline.wall_time(end[kept])}
        return columns | placed, dt[kept] / length[kept]
