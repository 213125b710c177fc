"""The picture of time against cost: its points and axes, and where each name goes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gpuwidget.analysis.compare import ComparedRuns
from gpuwidget.errors import Error
from gpuwidget.report.document import shortened

_MOST_NAMED = 12
_TOO_FAST = 0.9
"""A slice that beats the whole GPU by this much ran something else, so no curve joins the two."""
_LEAST_RANGE = 1.3
"""An axis spans at least this factor, so that a tie looks like one."""
_TICKS = (
    [1, 1.1, 1.2, 1.3, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9],
    [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8],
    [1, 1.5, 2, 3, 5, 7],
    [1, 2, 5],
    [1],
)


class Point(NamedTuple):
    """A label or a forecast profile, relative to the baseline."""

    name: str
    hardware: str
    time: float
    cost: float
    low: float
    high: float
    """`low` and `high` are the times of the fastest and slowest repeat, or the range of a forecast."""
    unbeaten: bool = False
    chosen: bool = False
    forecast: bool = False
    named: bool = True


class Scale(NamedTuple):
    """An axis of the picture. It is logarithmic, because time and cost are both ratios."""

    low: float
    high: float

    def share(self, value: float) -> float:
        """Where a value lies along it, from 0 to 1."""
        return min(1, max(0, math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)))

    def ticks(self, most: int) -> list[float]:
        """Round values along the axis, as close together as `most` of them allow."""
        decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
        for steps in _TICKS:
            values = (round(step * 10.0**decade, 12) for decade in decades for step in steps)
            if len(inside := [value for value in values if self.low <= value <= self.high]) <= most:
                break
        return inside


class TradeOff(NamedTuple):
    """All that is needed to draw the picture."""

    points: list[Point]
    """The most important come first, so that their names get the best spots."""
    x: Scale
    y: Scale
    hardware: list[str]
    """In the table's order, so that a device has the colour that its lines have in the charts."""


def trade_off(comparison: ComparedRuns) -> TradeOff | None:
    """The points and axes of the picture, or None if fewer than two labels have a time and a cost."""
    table = comparison.table.dropna(subset=["slowdown", "cost"])
    if len(table) < 2:
        return None
    names = _short_names(list(table.index))
    points = [
        Point(
            shortened(names[label], 28),
            hardware=row["hardware"],
            time=row["slowdown"],
            cost=row["cost"],
            low=row["slowdown_min"],
            high=row["slowdown_max"],
            unbeaten=row["unbeaten"],
            chosen=label == comparison.choice,
            named=len(table) <= _MOST_NAMED
            or row["unbeaten"]
            or label in (table.index[0], comparison.choice),
        )
        for label, row in table.to_dict("index").items()
    ]
    points.sort(key=lambda point: (not point.chosen, not point.unbeaten))
    if len(table) <= _MOST_NAMED:
        points += _forecasts(comparison)
    ends = [(end, end / point.time * point.cost) for point in points for end in (point.low, point.high)]
    x, y = map(_scale, zip(*ends, strict=True))
    return TradeOff(points, x, y, list(table["hardware"].unique()))


def _short_names(labels: Sequence[Any]) -> dict[Any, str]:
    """If the labels differ only within brackets, as in "train (batch=8)", name each by what is in them."""
    split = {label: str(label).removesuffix(")").partition(" (") for label in labels}
    shared = len({parts[:2] for parts in split.values()}) == 1
    return {label: parts[2] if shared else str(label) for label, parts in split.items()}


def _forecasts(comparison: ComparedRuns) -> Iterator[Point]:
    """Points for the profiles that were not measured.

    A forecast is relative to a whole GPU and uses the site's prices, so it joins only runs that do the same.
    """
    baseline = comparison.table.dropna(subset="slowdown").iloc[0]
    if baseline["slices"] or baseline["gpu_share"] != 1 or comparison.prices.source == "rates":
        return
    if (comparison.table["slowdown"][comparison.table["slices"] > 0] < _TOO_FAST).any():
        return
    with suppress(Error):
        table = comparison.forecast()
        likely = table[~table["measured"] & table["offered"] & (table["memory"] != "unlikely")]
        for name, row in likely[likely["gpu_share"] < 1].dropna(subset=["slowdown", "cost"]).iterrows():
            yield Point(str(name), "", row["slowdown"], row["cost"], row["low"], row["high"], forecast=True)


def _scale(values: Sequence[float]) -> Scale:
    positive = [value for value in values if value > 0]
    low, high = min(positive), max(positive)
    margin = max((high / low) ** 0.08, math.sqrt(_LEAST_RANGE * low / high))
    return Scale(low / margin, high * margin)


class Box(NamedTuple):
    """A rectangle, in pixels or in characters."""

    left: float
    top: float
    width: float
    height: float

    def meets(self, other: "Box") -> bool:
        """Whether they overlap."""
        return (
            self.left < other.left + other.width
            and other.left < self.left + self.width
            and self.top < other.top + other.height
            and other.top < self.top + self.height
        )


def place_names(
    marks: Sequence[tuple[Point, Box]], size: Callable[[str], tuple[float, float]], frame: Box
) -> list[tuple[Point, Box]]:
    """A free spot for each name beside its mark. A name with no such spot is left out."""
    taken = [box for point, box in marks if point.named]
    others = [box for point, box in marks if not point.named]
    placed = []
    for point, mark in marks:
        if point.named:
            width, height = size(point.name)
            right, left = mark.left + mark.width, mark.left - width
            level, above, below = (
                mark.top + (mark.height - height) / 2,
                mark.top - height,
                mark.top + mark.height,
            )
            centre = (left + right) / 2
            spots = [(right, level), (left, level), (centre, above), (centre, below)]
            spots += [(x, y) for y in (below, above) for x in (mark.left, left + mark.width)]
            free = [
                box
                for box in (Box(x, y, width, height) for x, y in spots)
                if 0 <= box.left - frame.left <= frame.width - width
                and 0 <= box.top - frame.top <= frame.height - height
                and not any(map(box.meets, taken))
            ]
            if free:
                taken.append(min(free, key=lambda box: sum(map(box.meets, others))))
                placed.append((point, taken[-1]))
    return placed
