"""Numbers and their units, as tools and spreadsheets spell them."""

import re
import string
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuwidget.logs.text import Floats, Mask, Strings, matches
from gpuwidget.units import GIB, MIB

_SPELLINGS: dict[str, dict[str, float]] = {
    "%": {"% pct percent perc": 1, "ratio frac fraction": 100},
    # Every one of these tools means MiB by "MB".
    "B": {"b bytes": 1, "kb kib": 1024, "mb mib": MIB, "gb gib": GIB},
    "B/s": {"b/s bps": 1, "kb/s kib/s": 1024, "mb/s mib/s": MIB, "gb/s gib/s": GIB},
    "W": {"w watt watts": 1, "mw": 1e-3, "kw": 1000},
    "J": {"j": 1, "mj": 1e-3, "uj": 1e-6},
    "°C": {"c °c \ufffdc celsius celsiusdegree": 1},
    "MHz": {"mhz": 1, "ghz": 1000},
    "s": {"s sec secs seconds": 1, "ms": 1e-3},
}
UNITS = {
    word: (dimension, float(scale))
    for dimension, scales in _SPELLINGS.items()
    for words, scale in scales.items()
    for word in words.split()
}

MISSING = (
    r"^\s*(|-+|—|\?\??|n/?a\b.*|nan|null|none|err!?|not supported|unknown error"
    r"|\[.*\]|<<<.*|.*\.\.\.|#[a-z/0]+[!?]?)\s*$"  # nvidia-smi's, DCGM's two, and a spreadsheet's errors
)
_PLAIN = r"^[-+]?(\d{1,20}(\.\d*)?|\.\d+)(e[-+]?\d{1,2})?$"
_UNIT_LETTERS = string.ascii_letters + "%/°\ufffd "
_GROUPED = {",": r"^[1-9]\d{0,2}(,\d{3})+(\.\d*)?$", ".": r"^[1-9]\d{0,2}(\.\d{3})+(,\d*)?$"}
_ONE_GROUP = r"^\d+[.,]\d{3}$"


def bit_masks(cells: "pd.Series[str]") -> Floats:
    """The values of a categorical column of hexadecimal or decimal whole numbers."""
    masks = [
        int(cell, 0) if re.fullmatch(r"(?i)0x[\da-f]{1,16}|0|[1-9]\d{0,18}", cell) else np.nan
        for cell in cells.cat.categories
    ]
    return np.array([*masks, np.nan], dtype=float)[cells.cat.codes.to_numpy()]


class Numbers(NamedTuple):
    """A column of cells, parsed."""

    values: Floats
    scales: Floats
    """The factor of the unit that the cell names, or NaN if it names none."""
    readable: Mask
    """Whether the cell is a number in a fitting unit, or a word such as N/A that says there is no number."""


def parse_numbers(cells: Strings, dimension: str, group_marks: str) -> Numbers:
    """Parse a column. `group_marks` are the marks that set off thousands, not decimals, in a cell like 1,234."""
    trimmed = pc.utf8_trim_whitespace(cells)
    digits = pc.utf8_rtrim(trimmed, _UNIT_LETTERS)
    plain = matches(digits, _PLAIN)
    if not plain.all() or ("." in group_marks and matches(digits, _ONE_GROUP).any()):
        digits = _plain_spelling(digits, group_marks)
        plain = matches(digits, _PLAIN)
    values = pc.if_else(plain, digits, None).cast(pa.float64()).to_numpy(zero_copy_only=False)

    units = pc.replace_substring_regex(trimmed, r"^.*[\d.,]", "").dictionary_encode()
    words = [unit.strip().lower() for unit in units.dictionary.to_pylist()]
    known = [UNITS.get(word, (None if word else dimension, np.nan)) for word in words]
    which = units.indices.to_numpy()
    readable = plain & np.array([found == dimension for found, _ in known], dtype=bool)[which]
    values = np.where(readable, values, np.nan)
    readable[~readable] = matches(cells.take(np.flatnonzero(~readable)), MISSING)
    return Numbers(values, np.array([scale for _, scale in known])[which], readable)


def is_ratio(values: Floats, *, from_dcgm: bool) -> bool:
    """Whether activity figures that name no unit run from 0 to 1, and not from 0 to 100.

    DCGM gives ratios, which pass 1 a little on a slice, but scripts and dashboards often multiply them by 100.
    Whole numbers of unknown origin are percent, because a measured ratio has decimals.
    """
    return not ((values > 2) & (values <= 200)).any() and bool(from_dcgm or (values % 1 > 0).any())


def _plain_spelling(digits: Strings, group_marks: str) -> Strings:
    """The same numbers without thousands marks, and with a point for a decimal comma."""
    digits = pc.replace_substring_regex(digits, r"[ '\x{2019}](\d{3})|^'", r"\1")
    for mark, pattern in _GROUPED.items():
        grouped = matches(digits, pattern)
        has_fractions = (matches(digits, rf"^\d*\{mark}\d+$") & ~grouped).any()
        if mark not in group_marks or has_fractions:
            grouped = grouped & ~matches(digits, _ONE_GROUP)
        digits = pc.if_else(grouped, pc.replace_substring(digits, mark, ""), digits)
    return pc.replace_substring(digits, ",", ".")
