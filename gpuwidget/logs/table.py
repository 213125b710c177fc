"""The reader that the tabular formats share: it finds headers and rows among other lines, and reads columns."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuwidget.errors import Error
from gpuwidget.logs.columns import LINE_TARGETS, Column, Heading
from gpuwidget.logs.numbers import MISSING, UNITS, parse_numbers
from gpuwidget.logs.text import Floats, Integers, LogText, Mask, Strings, blocks, matches, raw_bytes
from gpuwidget.logs.timestamps import plain_seconds
from gpuwidget.metrics import plausible_range

_UNIT_SEPARATOR = "\x1f"  # No log holds this, so it can replace a delimiter that quoted cells also hold.
_LARGEST_READING = 1e6  # No memory size, clock or power is larger, in the units that the tools print.
_ENOUGH_ROWS = 8  # This many rows show how many digits a whole number in their column should have.
_ABSENT = (-1, 1.0)  # The position and the factor of a column that a header lacks.


class LogTable:
    """The lines that have as many cells as the header above them. Headers may repeat, and change."""

    def __init__(self, text: LogText, header: str, *, spaced: bool = False) -> None:
        """`header` matches the header lines. If none matches, `text.columns` names the columns.

        In a `spaced` table, white space may separate the cells.
        """
        self.text = text
        self.notes: list[str] = []
        self.unread: list[str] = []
        """The headings of the columns that `read` did not know."""
        self.headings: dict[str, Heading] = {}
        """The heading from which `read` took each target."""
        self.unitless: set[str] = set()
        """The targets whose heading and cells name no unit."""
        self.header_lines = text.find(header)
        headers = text.lines.take(self.header_lines).dictionary_encode()
        spellings = headers.dictionary.to_pylist()
        self.delimiter = _find_delimiter(spellings[0] if spellings else _typical_line(text, spaced), spaced)
        names = self.split(headers.dictionary).to_pylist() or [text.columns]
        self.layouts = [
            [Heading.parse(name) for name in row if not (spaced and name == "#")] for row in names
        ]
        """The headings of each distinct header."""
        sections = np.diff(self.header_lines, prepend=0, append=len(text.lines))
        self._layout_of_line = np.repeat(np.r_[np.int32(0), headers.indices.to_numpy()], sections)
        self._may_be_row = np.ones(len(text.lines), dtype=bool)
        self._may_be_row[self.header_lines] = False
        self._may_be_row[-1] &= bool(text.lines[-1].as_py())
        if not len(self.header_lines):  # The header that `text.columns` replaces has no number in it.
            self._may_be_row[:100] &= matches(text.lines[:100], r"\b\d")
        elif len(self.layouts[0]) < 3:
            self._may_be_row[: self.header_lines[0]] = False  # A title could pass for so short a row.

    def split(self, lines: Strings) -> Any:
        """The cells of each of these lines, as an Arrow array of lists."""
        return _split(lines, self.delimiter)

    def sections(self) -> Iterator[tuple[list[Heading], Integers, list[Strings]]]:
        """For each distinct header: its headings, the numbers of its rows' lines, and each column's cells."""
        widest = max(map(len, self.layouts))
        positions = [[n if n < _width(layout) else -1 for layout in self.layouts] for n in range(widest)]
        lines, cells = self._gather(positions, [False] * widest, 1)
        for number, layout in enumerate(self.layouts):
            own = self._layout_of_line[lines] == number
            columns = [column.filter(own).combine_chunks() for column in cells[: _width(layout)]]
            yield layout[: _width(layout)], lines[own], columns

    def read(self, columns: Sequence[Column]) -> pd.DataFrame:
        """A row for each sample, with the number of its `line` and the targets of the columns that are there."""
        places, abreast = self._locate(columns)
        is_time = [column.target in ("time", "date") for column in places]
        positions = [[position for position, _ in found] for found in places.values()]
        lines, gathered = self._gather(positions, [not time for time in is_time], abreast)
        part = np.tile(np.arange(abreast, dtype=np.int16), len(lines) // abreast)
        slots = self._layout_of_line[lines] * abreast + part
        read: dict[str, Any] = {"line": lines}
        filled, named = np.zeros((2, len(lines)), dtype=bool)
        faults = np.zeros(len(lines), dtype=np.int8)
        for (column, found), time in zip(places.items(), is_time, strict=True):
            cells = gathered.pop(0)
            if time:
                seconds = plain_seconds(cells) if column.target == "time" else None
                read.setdefault(
                    column.target, pd.arrays.ArrowExtensionArray(cells) if seconds is None else seconds
                )
                del cells
                pa.default_memory_pool().release_unused()
                continue
            distinct, which = cells
            if column.unit is None:
                texts, good = _texts(distinct, column.pattern)
                read.setdefault(column.target, texts[which])
                if column.pattern:
                    named |= _for_rows(good & ~texts.isna(), which)
            else:
                scales = np.array([scale for _, scale in found])
                numbers, good = self._numbers(column, distinct, which, scales, slots)
                earlier = read.setdefault(column.target, numbers)
                if earlier is not numbers:
                    np.copyto(earlier, numbers, where=np.isnan(earlier))
                filled |= _for_rows(matches(distinct, r"\S"), which)
            if not good.all():
                bad = ~good[which]
                # One odd number is only a blemish. An odd name, or a column of odd numbers, shows that the
                # line does not belong under this header.
                faults[bad] += 1 if column.unit and bad.mean() <= 0.5 else 2
        keep = (filled & (faults == 0)) | (named & (faults <= 1))
        if len(keep) and lines[-1] == len(self.text.lines) - 1 and faults[-1]:
            keep[-1] = False  # The file ends in the middle of this line's unit.
        if len(keep) and keep[-1] and self._ends_in_cut_cell(lines[-1000:][keep[-1000:]], columns):
            keep[-1] = False
        if not keep.any():
            raise self.no_rows()
        # Skipped lines are counted later. A line that was read only in part must be noted here.
        if len(blemished := lines[(faults > 0) & np.repeat(keep.reshape(-1, abreast).any(axis=1), abreast)]):
            self.notes.append(
                f"{len(blemished)} cell(s) of the log are not numbers and count as unknown, "
                f"first on line {blemished[0] + 1}."
            )
        numbers_in_names = list(dict.fromkeys(h.device for h in self.layouts[0] if h.device))
        if "index" not in read and (abreast > 1 or numbers_in_names):
            labels = numbers_in_names if len(numbers_in_names) == abreast else list(map(str, range(abreast)))
            read["index"] = pd.Categorical.from_codes(part, pd.Index(labels))
        rows = pd.DataFrame(read, copy=False)
        return rows if keep.all() else rows[keep].reset_index(drop=True)

    def _locate(self, columns: Sequence[Column]) -> tuple[dict[Column, list[tuple[int, float]]], int]:
        """Find the columns in the headers, and how many devices stand side by side on a line.

        A column that is there gets a position and a factor for each header and, within that, each device.
        """
        everywhere = {column: [column.positions(layout) for layout in self.layouts] for column in columns}
        # Where devices stand side by side, the columns that describe a device repeat.
        repeating = [found for column, found in everywhere.items() if column.target not in LINE_TARGETS]
        counts = [
            int(np.bincount([len(found[n]) for found in repeating if found[n]] or [1]).argmax())
            for n in range(len(self.layouts))
        ]
        abreast, places, used = max(counts), {}, set()
        for column, by_layout in everywhere.items():
            found = [
                each[n * len(each) // count]
                if each and n < count and (len(each) % count == 0 or column.target in LINE_TARGETS)
                else _ABSENT
                for each, count in zip(by_layout, counts, strict=True)
                for n in range(abreast)
            ]
            taken = [(slot // abreast, position) for slot, (position, _) in enumerate(found) if position >= 0]
            if taken:
                places[column] = found
                used.update(taken)
                self.headings.setdefault(column.target, self.layouts[taken[0][0]][taken[0][1]])
        self.unread = [
            heading.written
            for number, layout in enumerate(self.layouts)
            for position, heading in enumerate(layout)
            if heading.key and (number, position) not in used
        ]
        return places, abreast

    def _gather(
        self, positions: list[list[int]], encoded: list[bool], abreast: int
    ) -> tuple[Integers, list[Any]]:
        """The line of each row that fits its header, and for each list of positions a column of cells.

        Lines are split a block at a time, and an `encoded` column is its distinct cells with each row's position
        among them. Splitting a whole log at once would take twice its size in memory.
        """
        widths = np.array([_width(layout) for layout in self.layouts])
        parts: list[Any] = [[] for _ in positions]
        numbers, first = [], 0
        for block in blocks(self.text.lines):
            split, span = self.split(block), slice(first, first + len(block))
            cells, offsets, layouts = split.values, split.offsets.to_numpy(), self._layout_of_line[span]
            fitting = np.flatnonzero(self._may_be_row[span] & _fit(cells, offsets, widths[layouts]))
            rows = np.repeat(fitting, abreast)
            starts, slots = offsets[rows], layouts[rows] * abreast + np.arange(len(rows)) % abreast
            for found, encode, column in zip(positions, encoded, parts, strict=True):
                if len(set(found)) == 1:
                    taken = cells.take(starts + found[0])
                else:
                    at = np.array(found)[slots]
                    taken = pc.if_else(at < 0, "", cells.take(starts + np.maximum(at, 0)))
                column.append(_encoded(taken) if encode else taken)
            numbers.append((rows + first).astype(np.int32))
            first += len(block)
        for n, encode in enumerate(encoded):
            pa.default_memory_pool().release_unused()  # Arrow would keep the memory of the blocks that are gone.
            parts[n] = _distinct(parts[n]) if encode else pa.chunked_array(parts[n])
        return np.concatenate(numbers), parts

    def _numbers(
        self, column: Column, distinct: Strings, which: Integers, scales: Floats, slots: Integers
    ) -> tuple[Floats, Mask]:
        """Each row's value in the metric's unit, and whether each distinct cell could be read."""
        dimension = UNITS[column.unit or ""][0]
        # The tools print sizes and clocks as whole numbers, and no other reading reaches a thousand.
        whole = dimension in ("B", "B/s", "MHz") and np.all(scales != UNITS["gib"][1])
        numbers = parse_numbers(
            distinct, dimension, ("," if self.delimiter == "," else ",.") if whole else ""
        )
        bare = np.isnan(numbers.scales)
        if (bare | np.isnan(numbers.values)).all() and not self.headings[column.target].unit:
            self.unitless.add(column.target)
        values = (numbers.values * np.where(bare, scales[0], numbers.scales))[which]
        if np.ptp(scales):
            values = np.where(bare[which], numbers.values[which] * scales[slots], values)
        # Percentages that are mostly in the hundreds or thousands belong to another column. Still larger
        # ones are a driver's garbage, which `Log` discards.
        misfits = (values > plausible_range("sm_active")[1]) & (values < _LARGEST_READING)
        misnamed = dimension == "%" and np.count_nonzero(misfits) > len(values) / 2
        return values, numbers.readable & (not misnamed)

    def _ends_in_cut_cell(self, lines: Integers, columns: Sequence[Column]) -> bool:
        """Whether the file ends in the middle of a cell that is read, rather than merely lacking a line feed.

        The cell is cut if no other cell of its column has its shape, but some begin with that shape.
        """
        if lines[-1] != len(self.text.lines) - 1:
            return False
        layout = self._layout_of_line[lines[-1]]
        rows = self.split(self.text.lines.take(np.unique(lines[self._layout_of_line[lines] == layout])))
        position = len(rows[-1]) - 1
        if all(position not in dict(column.positions(self.layouts[layout])) for column in columns):
            return False
        *others, shape = (
            re.sub(r"\d", "9", cell.strip()) for row in rows.to_pylist() for cell in row[position:][:1]
        )
        if shape in others or (len(others) < _ENOUGH_ROWS and all(map(str.isdigit, [*others, shape]))):
            return False
        lost_unit = (
            shape.endswith("9") and bool(others) and all(re.match(r" *9.*[^9]$", other) for other in others)
        )
        return lost_unit or any(other.startswith(shape) for other in others)

    def no_rows(self) -> Error:
        """The error for a table in which no line fits its header. It quotes a typical line."""
        start = self.header_lines[0] + 1 if len(self.header_lines) else 0
        below = np.flatnonzero((self._may_be_row & matches(self.text.lines, r"\d"))[start:])[:10_000] + start
        if not len(below):
            return Error(
                f"{self.text.path} has a header but no samples; the tool may have failed at its start."
            )
        widths = np.diff(self.split(self.text.lines.take(below)).offsets.to_numpy())
        width = np.bincount(widths).argmax()
        line = below[widths == width][0]
        source = "its header" if len(self.header_lines) else "columns="
        expected = len(self.layouts[self._layout_of_line[line]])
        cause = "does not fit the columns" if width == expected else f"has {width} cells, not the {expected}"
        return Error(
            f"{self.text.path} has no readable row: line {line + 1} ({self.text.lines[line].as_py().strip()[:60]!r}) "
            f"{cause} that {source} names. Correct {source}."
        )


def _width(layout: list[Heading]) -> int:
    """How many cells a row needs. Empty headings at the end are a spreadsheet's padding."""
    return max((n + 1 for n, heading in enumerate(layout) if heading.key), default=1)


def _fit(cells: Strings, offsets: Integers, wanted: Integers) -> Mask:
    """Which lines have the wanted number of cells, not counting the empty ones that a spreadsheet adds."""
    widths = np.diff(offsets)
    fits: Mask = widths == wanted
    if len(wider := np.flatnonzero(widths > wanted)):
        filled = np.r_[0, np.cumsum(matches(cells, r"\S"))]
        fits[wider] = filled[offsets[wider + 1]] == filled[offsets[wider] + wanted[wider]]
    return fits


def _encoded(cells: Strings) -> tuple[Strings, Any]:
    """The distinct cells, and each row's position among them in the smallest type that can hold it."""
    encoded = cells.dictionary_encode()
    smallest = pa.from_numpy_dtype(np.min_scalar_type(len(encoded.dictionary)))
    return encoded.dictionary, encoded.indices.cast(smallest).to_numpy()


def _distinct(parts: list[tuple[Strings, Any]]) -> tuple[Strings, Integers]:
    """Join the blocks of a column that `_encoded` gave."""
    distinct, codes = _encoded(pa.concat_arrays([cells for cells, _ in parts]))
    starts = np.cumsum([0, *(len(cells) for cells, _ in parts)])
    return distinct, np.concatenate(
        [codes[start:][own] for start, (_, own) in zip(starts, parts, strict=False)]
    )


def _for_rows(verdicts: Mask, which: Integers) -> Mask | bool:
    """The verdict on each row, from the verdicts on the distinct cells."""
    return True if verdicts.all() else verdicts[which]


def _texts(distinct: Strings, pattern: str) -> tuple["pd.Categorical[str]", Mask]:
    """The cells as names, and whether each fits the pattern. A name that a tool cut short with ... is kept."""
    trimmed = pc.utf8_trim_whitespace(distinct)
    missing = matches(trimmed, MISSING) & ~matches(trimmed, r"\w\.\.\.$")
    names = pd.Categorical(pd.Series(pc.if_else(missing, None, trimmed).to_pylist(), dtype=object))
    return names, missing | matches(trimmed, pattern)


def _typical_line(text: LogText, spaced: bool) -> str:
    """For want of a header, the first line that some delimiter cuts into a cell for each column."""
    head: list[str] = text.lines[:1000].to_pylist()
    fitting = (line for line in head if len(line.split(_find_delimiter(line, spaced))) == len(text.columns))
    return next(fitting, "a,b")


def _find_delimiter(line: str, spaced: bool) -> str | None:
    """The mark between a line's cells, or None for white space."""
    inner = line.strip(" \t;," if spaced else " ")
    found = [mark for mark in ";\t,|" if mark in re.sub(r"\{[^{}]*\}", "", inner)]  # Braces hold labels.
    if spaced and "\t" in found and re.search(r"\w +\w+ +\w", inner):
        return None
    return found[0] if found else None if spaced else _UNIT_SEPARATOR


def _split(lines: Strings, delimiter: str | None) -> Any:
    if delimiter is None:
        return pc.ascii_split_whitespace(pc.ascii_trim(lines, ' \t";,'))
    bounds, data = raw_bytes(lines)
    if not (data[bounds[0] : bounds[-1]] == ord('"')).any():
        return pc.split_pattern(lines, delimiter)

    def unquote(line: str) -> str:
        """Each line is parsed alone, so that a stray quote cannot swallow the lines below it."""
        try:
            return _UNIT_SEPARATOR.join(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        except csv.Error:
            return line

    return pc.split_pattern(pa.array(map(unquote, lines.to_pylist()), pa.string()), _UNIT_SEPARATOR)
