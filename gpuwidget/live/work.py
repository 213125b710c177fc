"""The work that a panel's run has counted so far, and the rows of its speed chart."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpuwidget.live.history import History
from gpuwidget.recording import schema
from gpuwidget.recording.clock import Floats, SpanClock
from gpuwidget.recording.speed import (
    Speed,
    WorkRows,
    rates_over_time,
    rows_by_unit,
    rows_inside,
    speeds,
    training_rows,
    undisturbed,
)

MOST_ROWS = 400_000
"""The most rows to keep of one unit, which is days for one process. Older rows are added up in coarser steps."""
REPORT_DELAY = 1.2
"""Seconds by which one process's report may trail another's."""
CHART_DELAY = 5.0
"""Seconds by which the chart may trail the samples, since it waits for every process's count."""
_CURRENT_SECONDS = 30.0
_RECENT_ROWS = 4096
_NEVER = SpanClock(np.empty((0, 2)))


class WorkSoFar:
    """Keeps the rows that the timeline's functions take, so that a panel's speed is that of `Recording.speed`."""

    def __init__(self) -> None:
        self.history = History(1)
        self.unit: str | None = None
        """The unit of the chart."""
        self.suspended = self.gpu_in_use = _NEVER
        """As in `Timeline`. The run that owns this keeps them up to date."""
        self._units: dict[str, WorkRows] = {}
        self._pending: list[Mapping[str, Any]] = []
        self._recent: list[Mapping[str, Any]] = []
        self.newest = 0.0
        """When the latest row was reported."""
        self.table_since = 0.0
        """`table` has all the rows from this time on."""
        self._drawn_until = 0.0
        self._longest: tuple[float, float, Speed | None] = math.nan, 0.0, None

    def add(self, row: Mapping[str, Any]) -> None:
        """Take in a row of `Recording.work`."""
        self.newest = max(self.newest, row["elapsed"])
        self._pending.append(row)
        self._recent.append(row)
        if len(self._recent) > 2 * _RECENT_ROWS:
            del self._recent[:_RECENT_ROWS]
            self.table_since = self._recent[0]["elapsed"]

    def add_table(self, work: pd.DataFrame) -> None:
        """Take in many rows of `Recording.work`."""
        for unit, rows in rows_by_unit(work).items():
            rows = np.concatenate([self._units.get(unit, rows[:0]), rows])
            if len(rows) > MOST_ROWS:
                rows = np.concatenate([_coarsened(rows[: -MOST_ROWS // 4]), rows[-MOST_ROWS // 4 :]])
            self._units[unit] = rows
            self.newest = max(self.newest, rows["elapsed"].max())

    @property
    def _rows(self) -> dict[str, WorkRows]:
        if self._pending:
            pending, self._pending = self._pending, []
            # This runs every second, and giving each column its type would be most of the cost.
            cells = [[row.get(name) for name in schema.WORK] for row in pending]
            self.add_table(pd.DataFrame(cells, columns=list(schema.WORK), dtype=object))
        return self._units

    @property
    def report_times(self) -> Floats:
        """When each row was reported."""
        return np.concatenate([[], *(rows["elapsed"] for rows in self._rows.values())])

    @property
    def rate_lasts(self) -> float:
        """For how many seconds the chart's last rate is the present one. A slow step is reported only at its end."""
        longest = max((row["dt"] for row in self._recent[-8:]), default=0.0)
        return CHART_DELAY * math.ceil(1 + 1.5 * longest / CHART_DELAY) if longest > 2 else CHART_DELAY

    def table(self, start: float) -> list[Mapping[str, Any]]:
        """The latest rows, as `Recording.work` has them."""
        return [row for row in self._recent if row["elapsed"] > start]

    def draw(self, now: float, interval: float, *, since: float | None = None) -> None:
        """Extend the chart. Its unit is the one that has mattered most `since` some time, by default of late."""
        until = self.newest - (REPORT_DELAY if now - self.newest < 3 * REPORT_DELAY else 0)
        step = max(1.0, interval)
        if until < self._drawn_until + step:
            return
        since = max(0.0, self.newest - _CURRENT_SECONDS) if since is None else since
        if (unit := next(iter(self._training_after(since)), None)) is None:
            return
        if unit != self.unit:
            self.unit, self.history, self._drawn_until = unit, History(1), 0.0
            self.history.rearranged = True
        edges = np.arange(self._drawn_until, until + 1e-9, step)
        rows = self._training_after(min(since, self._drawn_until)).get(unit)
        self._drawn_until = float(edges[-1])
        if rows is not None:
            # A sliver of a step would give a wild rate, and where no loop ran there is none.
            rates = rates_over_time(undisturbed(rows, self.suspended), edges, step / 4)
            points = np.column_stack([np.zeros(len(rates)), edges[1:], np.full(len(rates), step), rates])
            self.history.add(points[~np.isnan(rates)])

    def _training_after(self, start: float) -> dict[str, WorkRows]:
        later = {unit: rows[rows["elapsed"] > start] for unit, rows in self._rows.items()}
        return training_rows(later, self.gpu_in_use)

    def speed(self, clock: SpanClock | None) -> Speed | None:
        """The speed in the main unit inside some spans. Its times are readings of their clock."""
        if clock is None or clock.start >= self.newest:
            return None
        # A cell that has run for hours has many rows, and a speed that a few more do not move.
        start, total, found = self._longest
        growing = clock.end >= self.newest and clock.total > 600
        if growing and start == clock.start and total < clock.total < 1.01 * total:
            return found
        inside = {unit: rows_inside(rows, clock) for unit, rows in self._rows.items()}
        suspended, in_use = (SpanClock(clock(other.spans)) for other in (self.suspended, self.gpu_in_use))
        found = next((one for one in speeds(inside, suspended, in_use)[:1] if one.rate > 0), None)
        if growing:
            self._longest = clock.start, clock.total, found
        return found


def _coarsened(rows: WorkRows) -> WorkRows:
    """Add up the rows that differ only in their time and amount, within steps of equal length."""
    table = pd.DataFrame(rows).assign(start=rows["elapsed"] - rows["dt"])
    sums = {"start": "min", "elapsed": "max", "amount": "sum", "waiting": "sum"}
    kinds = [name for name in table if name not in (*sums, "dt")]
    step = np.floor(rows["elapsed"] / rows["elapsed"].max() * (MOST_ROWS // 8) / table["process"].nunique())
    table = table.assign(step=step).groupby(["step", *kinds], dropna=False).agg(sums).reset_index()
    table["dt"] = table["elapsed"] - table["start"]
    return np.asarray(table[list(rows.dtype.names or ())].to_records(index=False), dtype=rows.dtype)
