"""`Log`, which holds what one file says in the same shape for every format, and the way from a table to it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuwidget.devices import Device
from gpuwidget.errors import Error
from gpuwidget.logs import identity
from gpuwidget.logs.columns import DEVICE_NUMBER, THROTTLE_FLAGS
from gpuwidget.logs.numbers import bit_masks
from gpuwidget.logs.table import LogTable
from gpuwidget.logs.text import Floats, Integers, LogText, Mask, matches
from gpuwidget.logs.timestamps import Stamps, is_dated, parse_stamps
from gpuwidget.metrics import IMPOSSIBLE, METRICS, plausible_range


@dataclass(kw_only=True)
class Log:
    """One file's devices and readings. It discards the readings that no GPU can have."""

    tool: str
    devices: list[Device]
    rows: pd.DataFrame
    """`device` (a position in `devices`) and metrics; `time` (seconds since 1970), or `elapsed` and `dt`, if known."""
    usual_interval: float = 1.0
    """The seconds between samples that are assumed when neither the log nor the user gives the time."""
    shows_slices: bool = False
    """Whether this format tells a slice from a whole GPU."""
    from_kubernetes: bool = False
    skipped: int = 0
    """How many lines between the first row and the last could not be read."""
    notes: list[str] = field(default_factory=list)
    reasons: dict[tuple[str, str], str] = field(default_factory=dict)
    """Why a device (by id) has no value for a metric."""
    processes: list[dict[str, Any]] = field(default_factory=list)
    """Each has the fields of a recording's, with the position of its snapshot's first `row` in place of a time."""

    def __post_init__(self) -> None:
        codes = self.rows["device"].to_numpy()
        for name in [name for name in METRICS if name in self.rows]:
            ranges = [
                plausible_range(name, mem_total=d.mem_total, power_limit=d.power_limit) for d in self.devices
            ]
            (low, high), values = np.array(ranges).T, self.rows[name].to_numpy()
            impossible = (values < low.min()) | (values > high[codes])
            if impossible.any():
                self.rows = self.rows.assign(**{name: np.where(impossible, np.nan, values)})
                self.notes.append(
                    f"{impossible.sum()} reading(s) of {name} are impossible and count as unknown."
                )
                emptied = np.setdiff1d(codes[impossible], codes[self.rows[name].notna()])
                self.reasons |= {(self.devices[code].id, name): IMPOSSIBLE for code in emptied}


class Layout(NamedTuple):
    """What `tabular_log` needs in place of a `LogTable`, from a format whose rows are found by patterns."""

    text: LogText
    header_lines: Integers
    notes: Sequence[str] = ()
    unread: Sequence[str] = ()


def unread_note(names: Iterable[str], what: str = "columns") -> list[str]:
    """The note that names what a log holds and we do not read, if there is any such thing."""
    listed = ", ".join(name[:80] for name in dict.fromkeys(names))
    return [f"These {what} were not read: {listed}."] if listed else []


def with_total_memory(rows: pd.DataFrame) -> pd.DataFrame:
    """Add up the memory's size where a log gives only its parts, as dcgm-exporter does by default."""
    if "mem_total" in rows or not {"mem_used", "mem_free"} <= {*rows}:
        return rows
    reserved = rows["mem_reserved"].fillna(0) if "mem_reserved" in rows else 0
    return rows.assign(mem_total=rows["mem_used"] + rows["mem_free"] + reserved)


def tabular_log(
    table: LogTable | Layout,
    rows: pd.DataFrame,
    tool: str,
    vendor: str,
    *,
    interval: float = 0,
    doubled: "pd.Series[bool] | None" = None,
) -> Log:
    """Find the time and the device of a table's rows. `doubled` rows repeat what others say, and are left out."""
    text, notes, unread = table.text, list(table.notes), list(table.unread)
    if isinstance(table, LogTable) and "possible_index" in rows and not _settle_index(rows):
        unread.append(table.headings["possible_index"].written)
    _read_states(rows)
    unused = np.ones(len(text.lines), dtype=bool)
    if doubled is not None:
        unused[rows["line"][doubled]] = False
        rows = rows[~doubled].reset_index(drop=True)
    rows = identity.named_rows(_with_own_times(with_total_memory(rows), text, notes))
    if rows.empty:
        raise Error(f"{text.path} has no row that names its device; check that the header fits the rows.")
    lines = rows["line"].to_numpy()
    unused[lines] = unused[table.header_lines] = False
    others = np.flatnonzero(unused)
    others = others[matches(text.lines.take(others), r"[\pL\d]")]
    date_lines, stamps = _date_lines(text, others)

    codes, devices = identity.identify(
        rows, np.union1d(table.header_lines, date_lines), str(text.path), text.node, vendor, notes
    )
    rows["device"] = codes
    if "time" not in rows:
        rows = _with_times_of_lines(rows, date_lines, stamps, notes)
    if len(skipped := np.setdiff1d(others, date_lines, assume_unique=True)):
        notes.append(
            f"{len(skipped)} line(s) of the log are not samples and were skipped, first line {skipped[0] + 1}."
        )
    kept = [name for name in ("line", "device", "time", "elapsed", "mig_mode", *METRICS) if name in rows]
    return Log(
        tool=tool,
        devices=devices,
        rows=pd.DataFrame({name: rows[name] for name in kept}, copy=False),
        notes=[*notes, *unread_note(unread)],
        usual_interval=interval or 1.0,
        skipped=len(skipped[(skipped > lines[0]) & (skipped < lines[-1])]),
    )


def _settle_index(rows: pd.DataFrame) -> bool:
    """Use a column with a name such as `gpu` as the devices' numbers or models, and say whether it was used.

    It replaces `index` where that tells fewer devices apart: in a loop over CUDA_VISIBLE_DEVICES, every GPU is 0.
    """
    cells = rows.pop("possible_index")
    counts = cells.value_counts()[lambda counts: counts > 0]
    texts = pa.array(list(counts.index), pa.string())
    if (
        len(texts)
        and "name" not in rows
        and matches(texts, r"^(nvidia|tesla|geforce|amd) |^[abhlv]\d{2,3}s?\b").all()
    ):
        rows["name"] = cells
        return True
    # No node has a GPU 50, so such a column holds something else.
    numbered = matches(texts, DEVICE_NUMBER) & matches(texts, r"^\D*(\d|1[0-5])\b")
    if counts[numbered].sum() <= 0.9 * len(cells):
        return False
    if "index" in rows and (len(counts) <= rows["index"].nunique() or counts.max() > 2 * counts.median()):
        return False
    rows["index"] = cells.cat.remove_categories(counts.index[~numbered])
    return True


def _read_states(rows: pd.DataFrame) -> None:
    """Turn the text of the columns for throttling and for MIG mode into numbers."""

    def says(column: str, word: str) -> "pd.Series[bool]":
        return rows[column].isin([cell for cell in rows[column].cat.categories if cell.lower() == word])

    if "throttle" in rows:
        rows["throttle"] = bit_masks(rows["throttle"])
    elif flags := [flag for flag in THROTTLE_FLAGS if flag in rows]:
        bits = sum(THROTTLE_FLAGS[flag] * says(flag, "active") for flag in flags)
        rows["throttle"] = np.where(rows[flags].notna().any(axis=1), bits, np.nan)
    if "mig_mode" in rows:
        rows["mig_mode"] = says("mig_mode", "enabled")


def _date_lines(text: LogText, candidates: Integers) -> tuple[Integers, Stamps]:
    """The lines that hold only a date or a time, as `date` in a shell loop prints them."""
    lines = pc.utf8_trim(text.lines.take(candidates), ' \t,;"=-#*[]')
    short = np.flatnonzero(
        matches(lines, r"^.{4,60}$") & matches(lines, r"\d:\d\d|\d[-/.]\d+[-/.]\d|^1\d{9}")
    )
    stamps = parse_stamps(lines.take(short))
    found = ~(np.isnan(stamps.days) & np.isnan(stamps.clocks))
    # Windows prints the date and the time on a line each.
    days = np.asarray(pd.Series(stamps.days[found]).ffill())
    return candidates[short[found]], stamps._replace(days=days, clocks=stamps.clocks[found])


def _with_times_of_lines(
    rows: pd.DataFrame, date_lines: Integers, stamps: Stamps, notes: list[str]
) -> pd.DataFrame:
    """Give each row the time on the date line of its round, if nearly every round has one.

    One date above a whole log says nothing about the log's pace.
    """
    lines = rows["line"].to_numpy()
    seconds = stamps.seconds()
    date_lines, seconds = date_lines[~np.isnan(seconds)], seconds[~np.isnan(seconds)]
    if not len(date_lines):
        return rows
    printed_below = date_lines[0] > lines[0] and date_lines[-1] > lines[-1]
    which = np.clip(np.searchsorted(date_lines, lines) - (not printed_below), 0, len(date_lines) - 1)
    if np.bincount(rows["device"]).max() > 1.5 * len(np.unique(which)):
        return rows
    notes += _doubts(stamps, seconds)
    return rows.assign(time=seconds[which])


def _with_own_times(rows: pd.DataFrame, text: LogText, notes: list[str]) -> pd.DataFrame:
    """Turn the rows' timestamps into `time`. A row with a broken one is dropped, unless most are broken."""
    if "elapsed" in rows and rows["elapsed"].isna().any():
        del rows["elapsed"]
    if "time" not in rows or rows["time"].dtype != float:  # A table reads the plain spellings itself.
        _parse_times(rows, text, notes)
    if "time" not in rows:
        return rows
    seconds = rows["time"].to_numpy()
    known = ~np.isnan(seconds)
    known[known] = ~_torn_times(seconds[known])
    return rows if known.all() else rows[known].reset_index(drop=True)


def _parse_times(rows: pd.DataFrame, text: LogText, notes: list[str]) -> None:
    """Replace the text of `date` and `time` by seconds. Without those columns, a time before each line serves."""
    parts = [pa.array(rows.pop(name)) for name in ("date", "time") if name in rows]
    if not parts and text.stamps is not None:
        parts = [text.stamps.take(rows["line"].to_numpy())]
    if not parts:
        return
    cells = pc.binary_join_element_wise(*parts, " ")
    stamps = parse_stamps(cells)
    seconds = stamps.seconds()
    if np.isnan(seconds).mean() > 0.5:
        example = cells[int(np.isnan(seconds).argmax())].as_py().strip()[:40]
        notes.append(f"Timestamps such as {example!r} cannot be read; save them as YYYY-MM-DD hh:mm:ss.")
    else:
        notes += _doubts(stamps, seconds)
        rows["time"] = seconds


def _torn_times(seconds: Floats) -> Mask:
    """A time that has lost a digit may still be a time, but it is far from its neighbours, which are in order."""
    before, own, after = seconds[:-2], seconds[1:-1], seconds[2:]
    torn = np.zeros(len(seconds), dtype=bool)
    torn[1:-1] = (before <= after) & ((own < before - 60) | (own > after + 60))
    torn &= torn.sum() <= 1 + len(torn) / 20  # Many of them mean that the log was sorted by another column.
    return torn


def _doubts(stamps: Stamps, seconds: Floats) -> list[str]:
    undated = "The log's times have no date, so they are shown on 1 January 1970."
    return [*stamps.notes, *([] if is_dated(np.nanmax(seconds)) else [undated])]
