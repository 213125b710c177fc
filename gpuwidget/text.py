"""Makes any text or value fit to store and to print."""

import json
import math
import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Control characters, line breaks, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def valid_text(text: str) -> str:
    r"""`text` as valid Unicode. A byte that was no UTF-8, as in a Latin-1 file name, is written like `\xe9`."""
    return text if text.isascii() else _SURROGATE.sub(_spell, text)


def _spell(found: re.Match[str]) -> str:
    code = ord(found[0])
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"


def printable(text: object) -> str:
    """Text from a user or a file on one line, with anything that would drive a terminal written as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], valid_text(str(text)))


def without_escape_codes(message: str) -> str:
    """Another program's message without its colours, or anything else that would drive a terminal."""
    return _CONTROL.sub("", _ESCAPE_CODE.sub("", message))


def storable(value: Any, *, keep_infinity: bool = True) -> Any:
    """`value` as strict JSON holds it: NaN becomes None, and what JSON has no type for becomes text.

    Infinity becomes text too, so that a tag keeps it. Without `keep_infinity` it becomes None, for readers that
    expect a number.
    """
    if isinstance(value, str):
        return valid_text(value)
    if isinstance(value, Mapping):
        return {storable(key): storable(entry, keep_infinity=keep_infinity) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [storable(entry, keep_infinity=keep_infinity) for entry in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return (
            float(value)
            if math.isfinite(value)
            else str(value)
            if keep_infinity and math.isinf(value)
            else None
        )
    return valid_text(str(value))


def to_json(value: Any) -> str:
    """Compact, strict JSON in ASCII."""
    try:
        return _STRICT.encode(value)
    except ValueError:
        return _STRICT.encode(storable(value))


def from_json(text: bytes) -> Any:
    """The value in `text`, made storable, since older files can hold NaN and broken characters."""
    value = json.loads(text)
    return storable(value) if b"\\ud" in text or b"NaN" in text or b"Infinity" in text else value


_STRICT = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=storable)


def is_url(source: object) -> bool:
    """Whether what the user gave as a run is a server's address. It may hold a password, so it is never quoted."""
    return isinstance(source, str) and re.match(r"\s*https?://", source, re.IGNORECASE) is not None
