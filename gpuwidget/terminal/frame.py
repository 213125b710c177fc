"""Puts the parts of a frame together, and shares out the terminal's lines among them."""

import sys
from collections.abc import Callable
from functools import partial

from rich.text import Text

from gpuwidget.terminal import devices, verdict
from gpuwidget.terminal.lines import cut, plain
from gpuwidget.terminal.store import Store

UNLIMITED = sys.maxsize

# Each step lets one part grow to so many lines, as far as lines are left.
# So every part says a little before any says all.
_STEPS = (
    *(("alerts", 3), ("devices", 3), ("findings", 3), ("work", 2), ("processes", 1)),
    *(("devices", 9), ("alerts", 6), ("findings", 6), ("work", 6), ("processes", 4)),
    *((part, UNLIMITED) for part in ("alerts", "devices", "findings", "work", "processes", "charts")),
)


def draw_frame(store: Store, width: int, height: int, *, whole_run: bool = False) -> list[Text]:
    """At most `height` lines of at most `width` columns. With `whole_run`, the charts begin at the run's start."""
    if not store.status:
        return [plain("Reading…", "dim")]
    parts: dict[str, Callable[[int], list[Text]]] = {
        "alerts": partial(verdict.alerts, store, width),
        "findings": partial(verdict.findings, store, width),
        "work": partial(verdict.work, store, width, whole_run=whole_run),
        "devices": partial(devices.devices, store, width, whole_run=whole_run),
        "charts": partial(devices.large_charts, store, width, whole_run=whole_run),
        "processes": partial(devices.processes, store),
    }
    drawn: dict[str, list[Text]] = {part: [] for part in parts}

    def margin(part: str) -> list[Text]:
        return [] if part == "alerts" else [Text()]

    for part, most in _STEPS:
        taken = 1 + sum(
            len(margin(other) + lines) for other, lines in drawn.items() if lines and other != part
        )
        if (room := min(most, height - taken - len(margin(part)))) > len(drawn[part]):
            drawn[part] = parts[part](room)
    frame = [verdict.heading(store, width)]
    for part, lines in drawn.items():
        for line in margin(part) + lines if lines else ():
            line.rstrip()
            if store.stale_seconds and part != "alerts":
                line.stylize("dim not bold default")
            frame.append(line)
    return [cut(line, width) for line in frame]


_ASCII = str.maketrans("▁▂▃▄▅▆▇█━·│…—×°↑↓", "_.,:-=+##.|~-x ^v")


def encodable(line: Text, encoding: str) -> Text:
    """The line with a character for each that the terminal's encoding lacks, so that the columns stay in place."""
    if not encoding.lower().startswith("utf"):
        line = line.copy()
        line.plain = line.plain.translate(_ASCII).encode(encoding, "replace").decode(encoding)
    return line
