"""The line protocol of the pipes, the journal and remote nodes. docs/format.md describes it.

Every line is `kind,time,subject,rest`, in ASCII, and shorter than the 1,000 bytes that `srun` keeps whole.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gpuwidget.errors import Error
from gpuwidget.masking import mask_message
from gpuwidget.metrics import METRICS
from gpuwidget.text import from_json, to_json, without_escape_codes

VERSION = 1
SAMPLE, HOST, EVENT = b"s", b"h", b"e"
BEAT, TRACE, EXIT = b"b", b"g", b"x"
"""Lines from a sampler that the supervisor keeps out of the journal."""
GO, LEAVE = b"go", b"leave "
"""Orders to samplers. An empty line is the supervisor's beat."""
BEAT_SECONDS = 2.0
COLUMNS = tuple(METRICS)
HOST_COLUMNS = ("cpu", "cpu_busiest", "cores", "memory")
DAMAGE = (ValueError, TypeError, KeyError, OverflowError)
"""What reading raises when a well-formed line holds nonsense."""

_PIECE = 700
_REPORT = re.compile(rb'e,(\d+\.\d+),,(1/1,\{"event":"(?:spans|work|stacks)",[ -~]*\})')
_LARGEST = 2.0**64  # beyond it a value is a driver's garbage, and too long for a line
_BY_UNIT = {"%": ".2f", "B/s": ".4g", "W": ".1f", "J": ".3f"}
_FORMATS = tuple((name, _BY_UNIT.get(METRICS[name].unit, ".0f")) for name in COLUMNS)


class Event(NamedTuple):
    """A decoded `e` line."""

    time: float
    node: str
    """Empty for events of the kernel and the supervisor."""
    name: str
    fields: dict[str, Any]


def check_header(event: Event, name: str) -> None:
    """Raise an `Error` unless this release can read the journal that opens with this event."""
    if event.fields["version"] > VERSION:
        raise Error(
            f"{name} was written by a newer gpuwidget (journal version {event.fields['version']}); upgrade to read it."
        )


def node_name(host: str) -> str:
    """A host's name in a form that fits a line."""
    return re.sub(r"[^\w.-]", "_", host, flags=re.ASCII)[:100]


@lru_cache(maxsize=256)
def _cells(names: tuple[str, ...]) -> str:
    """One template for a whole row, which costs half as much as formatting each cell."""
    return ",".join(f"%({name}){spec}" if name in names else "" for name, spec in _FORMATS)


def sample_line(time: float, device: str, dt: float, values: Mapping[str, float]) -> str:
    """A row of one device's values. What is missing, NaN or absurdly large is left empty."""
    if not math.hypot(*values.values()) < _LARGEST:
        values = {name: value for name, value in values.items() if abs(value) < _LARGEST}
    return f"s,{time:.3f},{device},{dt:.3f},{_cells(tuple(values)) % values}\n"


def parse_sample(line: bytes, columns: Sequence[str]) -> tuple[str, dict[str, float]]:
    """A sample's device and known values, with `elapsed`. Raises ValueError for a damaged line."""
    _, elapsed, device, _, *cells = line.decode().split(",")
    named = zip(columns, cells, strict=True)
    return device, {"elapsed": float(elapsed)} | {metric: float(cell) for metric, cell in named if cell}


def host_line(time: float, node: str, dt: float, use: tuple[float, float, float, int]) -> str:
    """A row of the program's CPU and memory on one node. `use` has the values of `HOST_COLUMNS`."""
    return f"h,{time:.3f},{node},{dt:.3f},{use[0]:.0f},{use[1]:.0f},{use[2]:.4g},{use[3]}\n"


def event_lines(time: float, node: str, event: str, /, **fields: Any) -> str:
    """An event is a JSON object, cut into numbered pieces if it is long."""
    text = to_json({"event": event, **fields, **_safe_quotes(fields)})
    pieces = [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]
    stamp = f"{time:.6f}" if time else "0.0000"  # a journal is recognised by its first bytes
    return "".join(f"e,{stamp},{node},{i}/{len(pieces)},{piece}\n" for i, piece in enumerate(pieces, 1))


def split_report(line: bytes) -> tuple[float, bytes] | None:
    """The time and the rest of a line that is a whole `spans`, `work` or `stacks` event, or None for any other.

    Every rank sends several of these a second. They are only passed on, so their JSON need not be decoded.
    """
    found = _REPORT.fullmatch(line)
    return (float(found[1]), found[2]) if found else None


def report_line(time: float, node: str, rest: bytes) -> bytes:
    """A line that `split_report` took apart, with a new time and node."""
    return b"e,%.6f,%b,%b\n" % (time, node.encode(), rest)


def _safe_quotes(fields: Mapping[str, Any]) -> dict[str, str]:
    """The fields that can quote ssh or srun, without escape codes and secrets."""
    return {
        name: mask_message(without_escape_codes(fields[name]))
        for name in ("message", "reason")
        if isinstance(fields.get(name), str)
    }


class EventDecoder:
    """Joins the pieces of events, which may interleave with other nodes' lines."""

    def __init__(self) -> None:
        self._pieces: dict[bytes, list[bytes]] = {}

    def decode(self, line: bytes) -> Event | None:
        """The event that this line completes, if any. Raises ValueError for a damaged line."""
        _, time, node, place, piece = line.split(b",", 4)
        number, count = map(int, place.split(b"/"))
        pieces = self._pieces.pop(node, []) if number > 1 else []
        pieces.append(piece)
        if len(pieces) != number:
            raise ValueError("an earlier piece of the event is missing")
        if number < count:
            self._pieces[node] = pieces
            return None
        fields, moment = from_json(b"".join(pieces)), float(time)
        if not isinstance(fields, dict) or "event" not in fields or not math.isfinite(moment):
            raise ValueError("the event has no name or no time")
        fields |= _safe_quotes(fields)  # an older journal has them as they came
        return Event(moment, node.decode(), fields.pop("event"), fields)


class LineBuffer:
    """Turns chunks of a stream into whole lines, holding back a cut one."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The lines that this chunk completes, without their newlines."""
        *lines, rest = (self._rest + chunk).split(b"\n")
        self._rest = rest[-65536:]  # no line of ours is this long
        return iter(lines)
