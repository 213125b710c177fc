"""A log file as an Arrow array of lines, which keeps a million of them out of Python's loops."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import webencodings
from numpy.typing import NDArray

from gpuwidget.errors import Error
from gpuwidget.units import GIB, MIB

MAX_BYTES = GIB
MAX_LINES = 50_000_000
MAX_LINE_LENGTH = MIB
HEAD_BYTES = 2 * MIB
"""A log's header must come within this much of its start."""

Strings = Any  # pyarrow.StringArray, which has no type stubs
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_TERMINAL_CODES = r"\x1b\[[0-9;?]*[A-Za-z]"
_LEADING_STAMP = (
    r"^\[?(?P<stamp>(?:\d{4}[-/]\d\d[-/]\d\d[ T_]|(?:[A-Za-z]{3} +){1,2}\d+ )?"
    r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?(?:(?: [A-Z]{3,4})? (?:19|20)\d\d\b)?"
    r"|1\d{9}(?:\d{3})?(?:\.\d+)?)\]?(?:[:,]| [|-])?(?:[ \t]|$)"
)


@dataclass(frozen=True)
class Text:
    path: Path
    node: str
    lines: Strings
    """The last one is empty unless the file ends in the middle of a line."""
    stamps: Strings | None = None
    """The time that a wrapper such as `ts` had put before each line."""

    def has(self, pattern: str) -> bool:
        return bool(matches(self.lines, pattern).any())

    def replacing(self, pattern: str, replacement: str) -> "Text":
        return replace(self, lines=pc.replace_substring_regex(self.lines, f"(?i){pattern}", replacement))

    def without(self, pattern: str) -> "Text":
        return self.replacing(pattern, "")

    def echoed_number(self, option: str) -> float:
        """The value of an option in a command line that was saved above the log; 0 if there is none."""
        found = pc.extract_regex(self.lines[:50], rf"(?i){option}[ =]*(?P<value>\d{{1,9}})\b").drop_null()
        return float(found[0]["value"].as_py()) if len(found) else 0.0

    def unstamped(self) -> "Text":
        """Set aside the time at the start of each line, if there is any."""
        if self.stamps is not None or not self.has(_LEADING_STAMP):
            return self
        stamps = pc.struct_field(pc.extract_regex(self.lines, _LEADING_STAMP), "stamp").fill_null("")
        return replace(self.without(_LEADING_STAMP), stamps=stamps)


def matches(strings: Strings, pattern: str) -> Mask:
    """Where an RE2 pattern occurs, in any letter case."""
    found = pc.match_substring_regex(strings, f"(?i){pattern}").fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def read_text(path: Path, node: str, *, head: bool = False) -> Text:
    """All of a file, or only its first `HEAD_BYTES`."""
    parts, unfinished, count = [], "", 0
    decoded, _ = webencodings.iter_decode(_blocks(path, head), "utf-8", errors="replace")
    for block in decoded:
        # Two jobs that write one file leave runs of NUL.
        block = unfinished + block.replace("\0", "")
        finished = block.removesuffix("\r")  # its line feed may be in the next block
        if "\r" in finished:
            finished = finished.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        lines = pc.split_pattern(pa.array([finished]), "\n").flatten()
        count += len(lines) - 1
        if count > MAX_LINES:
            raise _too_large(path, f"{MAX_LINES:,} lines")
        if pc.max(pc.binary_length(lines)).as_py() > MAX_LINE_LENGTH:
            raise Error(f"{path} is not a GPU log: it has a line of over {MAX_LINE_LENGTH // MIB} MiB.")
        unfinished = lines[-1].as_py() + "\r" * block.endswith("\r")
        parts.append(
            pc.replace_substring_regex(lines[:-1], _TERMINAL_CODES, "") if "\x1b" in block else lines[:-1]
        )
    parts.append(pa.array(unfinished.split("\r")))
    return Text(path, node, pa.concat_arrays(parts))


def _blocks(path: Path, head: bool) -> Iterator[bytes]:
    packed = path.suffix.lower() == ".gz"
    try:
        if path.stat().st_size > MAX_BYTES or (packed and not head and _unpacks_too_far(path)):
            raise _too_large(path, f"{MAX_BYTES // GIB} GiB of text")
        # A job that is killed leaves its gzip stream without an end; what came before is good.
        with gzip.open(path) if packed else path.open("rb") as file, suppress(EOFError):
            while file.tell() < (HEAD_BYTES if head else MAX_BYTES) and (block := file.read1(MIB)):
                yield block
    except (gzip.BadGzipFile, zlib.error) as error:
        raise Error(
            f"{path} is named .gz but is damaged or not gzip ({error}); copy or rename it."
        ) from error


def _unpacks_too_far(path: Path) -> bool:
    """Measured before anything is kept, so that a small file cannot fill the memory."""
    with gzip.open(path) as file, suppress(EOFError):
        while file.read(MIB):
            if file.tell() > MAX_BYTES:
                return True
    return False


def _too_large(path: Path, limit: str) -> Error:
    return Error(f"{path} holds more than the limit of {limit}; split it and load one part at a time.")
