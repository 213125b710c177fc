"""Timestamps, in the spellings of the tools, of `date`, and of spreadsheets."""

import re
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuwidget.logs.text import Floats, Strings, blocks, matches, raw_bytes

HOUR = 3600
DAY = 24 * HOUR

_ISO = r"^ *\d{4}[/-]\d\d[/-]\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?$"
_UNIX = r"^[1-3]\d{9}(\.\d+)?$"
_CLOCK = (
    r"(?i)^(?P<before>.*?)T?(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?P<fraction>[.,]\d+)?"
    r"\s*(?P<half>[ap]\.?m\b)?\s*(?:z\b|(?P<zone_hour>[+-]\d\d):?(?P<zone_minute>\d\d)?)?(?P<after>.*)$"
)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_HARMLESS_WORD = re.compile(
    r"(?i:date|time|timestamp|st|nd|rd|th|utc|gmt|[a-z]{1,2}[sd]t|[cew]et)|[A-Z]{3,4}"
)
_SPREADSHEET_EPOCH = 25569  # 1970-01-01, in a spreadsheet's count of days


class Stamps(NamedTuple):
    """A column of timestamps, with any doubt about them."""

    days: Floats
    """Midnight of the date, in seconds since 1970. NaN without a date."""
    clocks: Floats
    """Seconds since midnight. NaN without a time of day."""
    notes: tuple[str, ...] = ()
    period: int = DAY
    """The seconds after which a clock without a date starts again from zero."""

    def seconds(self) -> Floats:
        """The seconds since 1970. With no date at all, the first day is 1 January 1970."""
        dated = self.days + self.clocks
        if not np.isnan(dated).all() or np.isnan(self.clocks).all():
            return dated
        steps = np.diff(pd.Series(self.clocks).ffill().to_numpy(), prepend=np.nan)
        return self.clocks + self.period * np.cumsum(steps < -self.period / 2)


def is_dated(seconds: float) -> bool:
    """Whether a time had a date in the log. Times without one are counted from 1 January 1970."""
    return seconds > 3650 * DAY


def plain_seconds(cells: Strings) -> Floats | None:
    """The seconds since 1970 if every cell is a Unix time or has nvidia-smi's spelling, and otherwise None.

    This is twenty times as fast as reading any spelling. The column may be chunked.
    """
    parts = []
    for block in blocks(cells):
        whole = block.combine_chunks() if isinstance(block, pa.ChunkedArray) else block
        if not len(whole) or (seconds := _plain_block(pc.ascii_trim_whitespace(whole))) is None:
            return None
        parts.append(seconds)
    return np.concatenate(parts)


def parse_stamps(cells: Strings) -> Stamps:
    """Parse a column of timestamps, which may be chunked. A cell that is no timestamp gives NaN."""
    cells = cells.fill_null("")
    if (seconds := plain_seconds(cells)) is not None:
        return Stamps(seconds // DAY * DAY, seconds % DAY)
    whole = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    encoded = pc.ascii_trim_whitespace(whole).dictionary_encode()
    distinct, which = _parse_any(encoded.dictionary), encoded.indices.to_numpy()
    return distinct._replace(days=distinct.days[which], clocks=distinct.clocks[which])


def _plain_block(cells: Strings) -> Any:
    if matches(cells[:1], _UNIX).all():
        return cells.cast(pa.float64()).to_numpy() if matches(cells, _UNIX).all() else None
    if not matches(cells[:: len(cells) // 16 + 1], _ISO).all():
        return None
    bounds, data = raw_bytes(cells)
    dashed = pa.py_buffer(data - (data == ord("/")) * np.uint8(ord("/") - ord("-")))
    try:
        moments = pa.StringArray.from_buffers(len(cells), pa.py_buffer(bounds), dashed).cast(
            pa.timestamp("us")
        )
    except pa.ArrowInvalid:
        return None
    has_clocks = np.diff(bounds).min() >= len("2025-01-01 00:00")
    return moments.cast(pa.int64()).to_numpy() / 1e6 if has_clocks else None


def _parse_any(cells: Strings) -> Stamps:
    parts = pc.extract_regex(cells, _CLOCK)

    def number(name: str) -> Floats:
        return _floats(pc.struct_field(parts, name), r"^[-+.,]?\d+$")

    hour, minute, second, fraction = map(number, ("hour", "minute", "second", "fraction"))
    half = pc.struct_field(parts, "half")
    hour = np.where(matches(half, "m"), hour % 12 + 12 * matches(half, "p"), hour)
    zone_hour, zone_minute = np.nan_to_num(number("zone_hour")), np.nan_to_num(number("zone_minute"))
    zone = zone_hour * HOUR + np.copysign(zone_minute * 60, zone_hour)
    # Excel shows a time that has milliseconds as 27:52.2, and saves no more than it shows.
    hourless = np.isnan(second) & ~np.isnan(fraction)
    whole = np.where(hourless, hour * 60 + minute, hour * HOUR + minute * 60 + np.nan_to_num(second))
    clocks = np.where(
        (hourless | (hour < 24)) & (minute < 60), whole + np.nan_to_num(fraction) - zone, np.nan
    )

    around = pc.binary_join_element_wise(
        pc.struct_field(parts, "before"), pc.struct_field(parts, "after"), " "
    )
    counted = _counted_seconds(_floats(cells, r"^\d{1,19}([.,]\d+)?$"))
    is_count = ~np.isnan(counted)
    written = pc.if_else(is_count, "", pc.coalesce(around, cells)).dictionary_encode()
    texts, which = written.dictionary.to_pylist(), written.indices.to_numpy()
    days, notes = _parse_dates(texts)
    only_clock = np.array(
        [not re.search(r"\d", text) and _words(text) is not None for text in texts], dtype=bool
    )
    clocks[np.isnan(days[which]) & ~only_clock[which]] = np.nan
    return Stamps(
        np.where(is_count, counted // DAY * DAY, days[which]),
        np.where(is_count, counted % DAY, clocks),
        notes,
        HOUR if hourless.any() else DAY,
    )


def _floats(cells: Strings, pattern: str) -> Floats:
    plain = pc.if_else(matches(cells, pattern), pc.replace_substring(cells, ",", "."), None)
    return np.asarray(plain.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _counted_seconds(counts: Floats) -> Floats:
    """Read numbers as Unix time in any unit from seconds to nanoseconds, or as a spreadsheet's count of days.

    Only one of those readings falls in this century.
    """
    readings = [counts / per_second for per_second in (1, 1e3, 1e6, 1e9)]
    readings.append(np.round((counts - _SPREADSHEET_EPOCH) * DAY, 3))
    return np.select([(seconds > 1e9) & (seconds < 4e9) for seconds in readings], readings, np.nan)


def _parse_dates(texts: list[str]) -> tuple[Floats, tuple[str, ...]]:
    """One order of day and month holds for a whole log: the one that reads more dates, or closer ones."""
    month_first, day_first = (np.array([_midnight(text, order) for text in texts]) for order in (False, True))

    def misfit(days: Floats) -> tuple[int, float]:
        known = days[~np.isnan(days)]
        return -len(known), float(np.ptp(known)) if len(known) else 0.0

    differ = np.flatnonzero(np.abs(month_first - day_first) > 0)
    if len(differ) and misfit(month_first) == misfit(day_first):
        doubt = (
            f"The date {texts[differ[0]].strip()} is ambiguous and was read as month/day; durations do not depend "
            "on that. Save dates as YYYY-MM-DD to settle it."
        )
        return month_first, (doubt,)
    return min(month_first, day_first, key=misfit), ()


def _words(text: str) -> list[str] | None:
    """The months and weekdays in a date, or None if other words show that it is no date."""
    words = [
        word
        for word in re.findall("[A-Za-z]+", text)
        if word[:3].lower() in _MONTHS + _WEEKDAYS or not _HARMLESS_WORD.fullmatch(word)
    ]
    short = [word[:3].lower() for word in words]
    return short if set(short) <= {*_MONTHS, *_WEEKDAYS} else None


def _midnight(text: str, day_first: bool) -> float:
    numbers, words = re.findall("[0-9]+", text), _words(text)
    if words is None:
        return np.nan
    named = [str(_MONTHS.index(word) + 1) for word in words if word in _MONTHS]
    match numbers:
        case [packed] if len(packed) == 8:
            year, month, day = packed[:4], packed[4:6], packed[6:]
        case [first, last] if named:
            year, month, day = (first, named[0], last) if len(first) == 4 else (last, named[0], first)
        case [year, month, day] if len(year) == 4:
            pass
        case [month, day, year]:
            if day_first or re.search(r"\d\. ?\d", text):
                month, day = day, month
        case _:
            return np.nan
    try:
        found = date(int(year) + 2000 * (len(year) == 2), int(month), int(day))
    except (ValueError, OverflowError):
        return np.nan
    weekdays = {word for word in words if word in _WEEKDAYS}
    if not 1990 < found.year < 2200 or (not named and weekdays - {_WEEKDAYS[found.weekday()]}):
        return np.nan
    return (found - date(1970, 1, 1)).total_seconds()
