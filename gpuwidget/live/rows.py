"""Samples as plain arrays. A row is a device's number, elapsed, dt, and then a value for each metric.

Energy is held as joules per second, so that a row can be cut or merged like any other.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuwidget.analysis.figures.totals import Totals
from gpuwidget.journal import protocol
from gpuwidget.metrics import METRICS
from gpuwidget.recording.clock import SpanClock
from gpuwidget.recording.excerpt import energy_rates
from gpuwidget.recording.model import Recording
from gpuwidget.recording.schema import CodedTexts

Rows = NDArray[np.float64]
DEVICE, TIME, DT, VALUES = range(4)
COLUMN = {name: VALUES + place for place, name in enumerate(METRICS)}
NO_ROWS = np.empty((0, VALUES + len(METRICS)))


def _parse(lines: Iterable[bytes], columns: Sequence[str]) -> tuple[list[str], Rows]:
    """Each line's device or node, and a row of its elapsed, dt and `columns`. Damaged lines are left out.

    `journal_reader.parse_rows` reads whole journals faster, but its pyarrow would cost a live panel 50 MB.
    """
    cells = 4 + len(columns)
    whole = [line for line in lines if line.count(b",") == cells - 1 and line.isascii()]
    if not whole:
        return [], np.empty((0, cells - 2))
    # Neighbouring empty cells share a comma, so one pass fills only every other one.
    text = b",\n".join([*whole, b""]).replace(b",,", b",nan,").replace(b",,", b",nan,").decode()
    try:
        numbers = np.loadtxt(
            text.split("\n")[:-1], delimiter=",", comments=None, usecols=[1, *range(3, cells)], ndmin=2
        )
    except ValueError:
        if len(whole) == 1:
            return _parse([], columns)
        first, second = _parse(whole[: len(whole) // 2], columns), _parse(whole[len(whole) // 2 :], columns)
        return first[0] + second[0], np.concatenate([first[1], second[1]])
    return [line.split(b",", 3)[2].decode() for line in whole], numbers


def host_from_lines(lines: Iterable[bytes]) -> dict[str, Any]:
    """The columns of `Recording.host`, from a journal's host lines."""
    nodes, numbers = _parse(lines, protocol.HOST_COLUMNS)
    names = ("elapsed", "dt", *protocol.HOST_COLUMNS)
    return dict(zip(names, numbers.T, strict=True)) | {"node": np.array(nodes, dtype=object)}


def rows_from_lines(lines: Sequence[bytes], columns: Sequence[str], numbers: Mapping[str, int]) -> Rows:
    """The samples among a journal's lines. `numbers` gives each device's number, and other devices are left out."""
    samples = [line for line in lines if line[:1] == protocol.SAMPLE]
    if not samples:
        return NO_ROWS
    devices, values = _parse(samples, columns)
    rows = np.full((len(values), NO_ROWS.shape[1]), np.nan)
    rows[:, DEVICE] = [numbers.get(device, -1) for device in devices]
    places = {"elapsed": TIME, "dt": DT, **COLUMN}
    for name, column in zip(("elapsed", "dt", *columns), values.T, strict=True):
        if name in places:
            rows[:, places[name]] = column
    rows = rows[(rows[:, DEVICE] >= 0) & (rows[:, DT] > 0) & (rows[:, TIME] > 0) & (rows[:, TIME] < np.inf)]
    rows[:, COLUMN["energy"]] /= rows[:, DT]
    rows[:, DT] = np.minimum(rows[:, DT], rows[:, TIME])
    return rows


def cut_at(rows: Rows, end: float) -> Rows:
    """The rows up to `end`, with the last ones shortened, since a run's last tick comes just after its end."""
    if not (rows[:, TIME] > end).any():
        return rows
    rows = rows[rows[:, TIME] - rows[:, DT] < end]
    rows[:, DT] -= np.maximum(0, rows[:, TIME] - end)
    rows[:, TIME] = np.minimum(rows[:, TIME], end)
    return rows


def rows_from_recording(recording: Recording) -> Rows:
    """A recording's samples in order of time. A device's number is its place in `recording.devices`."""
    samples = recording.samples
    columns = {"device": samples["device"].cat.codes.to_numpy(), "energy": energy_rates(samples)}
    rows = np.empty((len(samples), NO_ROWS.shape[1]), order="F")
    for name, place in {"device": DEVICE, "elapsed": TIME, "dt": DT, **COLUMN}.items():
        rows[:, place] = columns[name] if name in columns else samples[name].to_numpy()
    return (
        rows if samples["elapsed"].is_monotonic_increasing else rows[np.argsort(rows[:, TIME], kind="stable")]
    )


def samples_from_rows(rows: Rows, ids: Sequence[str]) -> dict[str, Any]:
    """The columns of `Recording.samples`, whose running total of energy starts with these rows."""
    columns = {name: rows[:, place] for name, place in COLUMN.items()}
    joules = pd.Series(columns["energy"] * rows[:, DT])
    columns["energy"] = np.asarray(joules.groupby(rows[:, DEVICE]).cumsum(), np.float64)
    device = CodedTexts(rows[:, DEVICE].astype(int), ids)
    return {"device": device, "elapsed": rows[:, TIME], "dt": rows[:, DT], **columns}


def overlapping(rows: Rows, start: float, end: float) -> Rows:
    """The rows that cover any of the time between `start` and `end`."""
    chosen: Rows = rows[(rows[:, TIME] > start) & (rows[:, TIME] - rows[:, DT] < end)]
    return chosen


def add_to(totals: Totals, rows: Rows, clock: SpanClock | None = None) -> None:
    """Add the rows to the totals. With a `clock`, only those inside its spans count."""
    totals.add(rows[:, DEVICE].astype(int), rows[:, TIME], rows[:, DT], rows[:, VALUES:], clock)


def totals_within(blocks: Iterable[Rows], clock: SpanClock) -> Totals:
    """The samples inside some spans, added up."""
    totals = Totals(0)
    for rows in blocks:
        add_to(totals, rows, clock)
    return totals


def encode(rows: Rows) -> bytes:
    """Float32 for the page. Time takes two columns, whole seconds and the rest, to stay exact over weeks."""
    whole = np.floor(rows[:, TIME])
    return (
        np.column_stack([rows[:, DEVICE], whole, rows[:, TIME] - whole, rows[:, DT:]]).astype("<f4").tobytes()
    )
