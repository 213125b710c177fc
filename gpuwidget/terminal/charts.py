"""History and shares as block characters. A blank is unknown, and the lowest block is zero or little."""

import math
from typing import NamedTuple

import numpy as np
from rich.text import Text

from gpuwidget.recording.clock import Floats
from gpuwidget.terminal.lines import plain
from gpuwidget.terminal.store import Store
from gpuwidget.units import quantity

BLOCKS = " ▁▂▃▄▅▆▇█"
RECENT_SAMPLES = 40
"""A chart of the recent past covers at least this many samples, however narrow it is."""


class ChartColumns(NamedTuple):
    """The times between a chart's columns, and words for what they cover."""

    edges: Floats
    words: str


def time_axis(store: Store, columns: int, *, whole_run: bool) -> ChartColumns:
    """The axis of a chart that ends at the present."""
    columns = max(1, columns)
    if whole_run or store.shows_means:
        return ChartColumns(np.linspace(0, max(store.present, 0.001), columns + 1), "whole run")
    step = max(1.0, store.status["interval"]) * math.ceil(RECENT_SAMPLES / columns)
    # Edges at multiples of the step keep the columns from changing their heights as they move left.
    last = math.ceil((store.present - 0.25) / step)
    seconds = step * columns
    length = f"{seconds:.0f} s" if seconds < 600 else quantity(seconds, "s")
    return ChartColumns(step * np.arange(last - columns, last + 1.0), f"last {length}")


def chart(levels: Floats, top: float | None, style: str, height: int = 1) -> list[Text]:
    """The lines of a chart, from the top down. Without a `top` to its scale, the highest level fills it."""
    top = top or float(np.nan_to_num(levels).max(initial=0)) or 1.0
    eighths = np.nan_to_num(np.clip(np.round(8 * height * levels / top), 1, 8 * height)).astype(int)
    return [
        plain("".join(BLOCKS[filled] for filled in np.clip(eighths - 8 * row, 0, 8)), style)
        for row in reversed(range(height))
    ]


def bar(share: float, width: int, style: str) -> Text:
    """A bar that is filled to a share between 0 and 1."""
    filled = min(width, max(1, round(share * width)))
    return plain("━" * filled, style) + plain("·" * (width - filled), "dim")
