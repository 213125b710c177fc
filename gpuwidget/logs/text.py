"""A log file as an Arrow array of lines, which keeps a million of them out of Python's loops."""

import gzip
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import webencodings
from numpy.typing import NDArray

from gpuwidget.errors import Error
from gpuwidget.units import GIB, MIB

MAX_BYTES = GIB
MAX_LINES = 20_000_000
MAX_LINE_LENGTH = MIB
HEAD_BYTES = MIB
"""A log's header must come within this much of its start."""
BLOCK_BYTES = MIB
BLOCK_LINES = 1 << 16
"""Work that copies text takes this many bytes or lines at a time, so that a large log is in memory only once."""

Strings = Any  # pyarrow.StringArray, which has no type stubs
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]

_TERMINAL_CODES = r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\(B|\x0f"
_LEADING_STAMP = (
    r"^\[?(?P<stamp>(?:\d{4}[-/]\d\d[-/]\d\d[ T_]|(?:[A-Za-z]{3} +){1,2}\d+ )?"
    r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?(?:(?: [A-Z]{3,4})? (?:19|20)\d\d\b)?"
    r"|1\d{9}(?:\d{3})?(?:\.\d+)?)\]?(?:(?:[:,]| [|-])?(?:[ \t]|$)|,)"
)


@dataclass(frozen=True)
class LogText:
    """A file's lines, and the node that its devices belong to."""

    path: Path
    node: str
    lines: Strings
    """The last line is empty, unless the file ends in the middle of a line."""
    stamps: Strings | None = None
    """The time that a wrapper such as `ts` had put before each line."""
    columns: tuple[str, ...] = ()
    """The column names that the user gave in place of a header."""

    def has(self, pattern: str) -> bool:
        """Whether any line matches."""
        return bool(matches(self.lines, pattern).any())

    def find(self, pattern: str) -> Integers:
        """The numbers of the header lines that match. Lines that start with a digit are rows, and are not searched."""
        bounds, data = raw_bytes(self.lines)
        filled = np.flatnonzero(np.diff(bounds))
        first = data[bounds[filled]]
        candidates = filled[(first < ord("0")) | (first > ord("9"))]
        return np.concatenate([part[matches(self.lines.take(part), pattern)] for part in blocks(candidates)])

    def replacing(self, pattern: str, replacement: str) -> "LogText":
        """The text with each match replaced. The lines keep their numbers."""
        return replace(self, lines=pc.replace_substring_regex(self.lines, f"(?i){pattern}", replacement))

    def without(self, pattern: str) -> "LogText":
        """The text with each match cut out."""
        return self.replacing(pattern, "")

    def echoed_number(self, option: str) -> float:
        """The value of an option in a command line that was saved above the log; 0 if there is none."""
        found = pc.extract_regex(self.lines[:50], rf"(?i){option}[ =]*(?P<value>\d{{1,9}})\b").drop_null()
        return float(found[0]["value"].as_py()) if len(found) else 0.0

    def unstamped(self) -> "LogText":
        """Set aside the time at the start of each line, if there is any."""
        if self.stamps is not None or not self.has(_LEADING_STAMP):
            return self
        stamps = pc.struct_field(pc.extract_regex(self.lines, _LEADING_STAMP), "stamp").fill_null("")
        return replace(self.without(_LEADING_STAMP), stamps=stamps)


def blocks(items: Any) -> list[Any]:
    """An array in parts of `BLOCK_LINES`, which share its memory. An empty array gives one empty part."""
    return [items[start : start + BLOCK_LINES] for start in range(0, len(items) or 1, BLOCK_LINES)]


def joined(lines: Strings) -> str:
    """The lines as one text again."""
    return str(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py())


def matches(strings: Strings, pattern: str) -> Mask:
    """Where an RE2 pattern occurs, in any letter case."""
    found = pc.match_substring_regex(strings, f"(?i){pattern}").fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def extract(lines: Strings, pattern: str) -> pd.DataFrame:
    """A row for each line that matches, with the pattern's groups and the position of the `line`."""
    found = pc.extract_regex(lines, f"(?i){pattern}")
    groups = pd.DataFrame(
        found.drop_null().to_pylist(), columns=[group.name for group in found.type], dtype=object
    )
    return groups.assign(line=np.flatnonzero(found.is_valid()))


def raw_bytes(strings: Strings) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Where each string starts and the last one ends, and the bytes that hold them. Nothing is copied."""
    _, offsets, data = strings.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)
    return bounds, np.frombuffer(data or b"", np.uint8)


def read_text(path: Path, node: str, *, head: bool = False) -> LogText:
    """Read all of a file, or only its first `HEAD_BYTES`."""
    content, lengths, count = bytearray(), [np.zeros(1, np.int32)], 0
    for block in _whole_lines(path, head):
        # Two jobs that write one file leave runs of NUL, and text from a web page has no-break spaces.
        data = unicodedata.normalize("NFKC", block.replace("\0", "")).encode()
        if b"\r" in data:
            data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = pc.split_pattern(pa.array([data]).view(pa.string()), "\n").values
        if b"\x1b" in data:
            lines = pc.replace_substring_regex(lines, _TERMINAL_CODES, "")
        bounds, characters = raw_bytes(lines)
        content += characters[: bounds[-1]].data
        lengths.append(np.diff(bounds)[:-1])
        count += len(lines) - 1
        if len(content) > MAX_BYTES or count > MAX_LINES:
            raise _too_large(path)
    ends = np.r_[np.cumsum(np.concatenate(lengths), dtype=np.int32), np.int32(len(content))]
    if np.diff(ends).max() > MAX_LINE_LENGTH and not content.startswith((b"{", b"[")):  # JSON is one line.
        raise Error(f"{path} is no GPU log: a line passes the limit of {MAX_LINE_LENGTH // MIB} MiB.")
    return LogText(
        path, node, pa.StringArray.from_buffers(count + 1, pa.py_buffer(ends), pa.py_buffer(content))
    )


def _whole_lines(path: Path, head: bool) -> Iterator[str]:
    """The decoded file in pieces that end at a line feed, so that no line ending is split between two."""
    pieces, _ = webencodings.iter_decode(_read_bytes(path, head), "utf-8", errors="replace")
    pending: list[str] = []
    for piece in pieces:
        whole, line_feed, rest = piece.rpartition("\n")
        if line_feed:
            yield "".join([*pending, whole, line_feed])
            pending = []
        pending.append(rest)
    yield "".join(pending)


def _read_bytes(path: Path, head: bool) -> Iterator[bytes]:
    """A job that is killed leaves its gzip stream without an end, and what came before that is still good."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            # The size is measured before anything is kept, so that a small gzip file cannot fill the memory.
            with suppress(EOFError):
                if not head and file.seek(MAX_BYTES) and file.read(1):
                    raise _too_large(path)
            file.seek(0)
            with suppress(EOFError):
                while file.tell() < (HEAD_BYTES if head else MAX_BYTES) and (
                    block := file.read1(BLOCK_BYTES)
                ):
                    yield block
    except (gzip.BadGzipFile, zlib.error) as error:
        raise Error(
            f"{path} is named .gz but is damaged or not gzip ({error}); copy or rename it."
        ) from error


def _too_large(path: Path) -> Error:
    return Error(
        f"{path} holds more than the limit of {MAX_BYTES // GIB} GiB or {MAX_LINES:,} lines of text; split it."
    )
