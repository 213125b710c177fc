"""Draws the picture of time against cost, as SVG or in characters."""

from itertools import cycle

from gpuwidget.report.document import COLOURS, Block, Legend, LegendEntry, Picture
from gpuwidget.report.svg import text
from gpuwidget.report.trade_off import Box, Point, TradeOff, place_names
from gpuwidget.text import printable
from gpuwidget.units import quantity

_SIZE = (680, 290)
_PLOT = Box(54, 24, 612, 224)
_COLUMNS = 72


def trade_off_blocks(picture: TradeOff) -> list[Block]:
    """The picture and its legends. Colours get a legend only if there are too many points to name them all."""
    blocks: list[Block] = [
        Picture("Time against cost", _svg_elements(picture), _SIZE, text_lines(picture)),
        Legend([LegendEntry(mark, meaning) for mark, meaning in _key(picture)]),
    ]
    colours = _hardware_colours(picture)
    if len(colours) > 1 and len(picture.points) > len(colours) + 3:
        blocks.append(Legend([LegendEntry("■", kind, colour) for kind, colour in colours.items()]))
    return blocks


def _tick(value: float) -> str:
    return f"{quantity(value, 'count')}×"


def _hardware_colours(picture: TradeOff) -> dict[str, str]:
    """A colour for each kind of device that was measured."""
    return dict(zip(picture.hardware, cycle(COLOURS)))


def _key(picture: TradeOff) -> list[tuple[str, str]]:
    """The marks that the picture has, with their meanings."""
    points = picture.points
    entries = [
        ("◉", "the choice", any(point.chosen for point in points)),
        ("●", "nothing beats it", any(point.unbeaten and not point.chosen for point in points)),
        ("•", "beaten", any(not (point.unbeaten or point.forecast or point.chosen) for point in points)),
        ("○", "forecast", any(point.forecast for point in points)),
        ("─", "spread of repeats", any(point.high > point.low and not point.forecast for point in points)),
    ]
    return [(mark, meaning) for mark, meaning, present in entries if present]


def _svg_elements(picture: TradeOff) -> str:
    """The picture in SVG. Its text and grid take the colour of the page, so it suits a dark theme too."""
    left, top, width, height = _PLOT

    def at(time: float, cost: float) -> tuple[float, float]:
        return round(left + width * picture.x.share(time), 1), round(
            top + height * (1 - picture.y.share(cost)), 1
        )

    parts = [
        '<text x="6" y="14" font-weight="600">Cost</text>',
        f'<text x="{left + width}" y="{top + height + 34}" text-anchor="end" font-weight="600">Time</text>',
        f'<text x="{left}" y="{top + height + 34}" opacity=".75">↙ faster and cheaper</text>',
        f'<path d="M{left} {top}v{height}h{width}" fill="none" stroke="currentColor" opacity=".5"/>',
    ]
    for value in picture.x.ticks(9):
        x = at(value, 1)[0]
        parts.append(f'<path d="M{x} {top}v{height}" stroke="currentColor" opacity=".1"/>')
        parts.append(f'<text x="{x}" y="{top + height + 16}" text-anchor="middle">{_tick(value)}</text>')
    for value in picture.y.ticks(7):
        y = at(1, value)[1]
        parts.append(f'<path d="M{left} {y}h{width}" stroke="currentColor" opacity=".1"/>')
        parts.append(f'<text x="{left - 6}" y="{y + 4}" text-anchor="end">{_tick(value)}</text>')
    front = sorted(at(point.time, point.cost) for point in picture.points if point.unbeaten)
    joined = " ".join(f"{x},{y}" for x, y in front)
    parts.append(
        f'<polyline points="{joined}" fill="none" stroke="currentColor" opacity=".3" stroke-dasharray="2 3"/>'
    )
    colours, marks = _hardware_colours(picture), []
    for point in reversed(picture.points):
        x, y = at(point.time, point.cost)
        ends = [at(end, point.cost * end / point.time) for end in (point.low, point.high)]
        parts.append(_mark(point, x, y, ends, colours.get(point.hardware, "#888")))
        reach = 13 if point.chosen else 9
        marks.append((point, Box(x - reach, y - reach, 2 * reach, 2 * reach)))
    frame = Box(left + 2, 2, width + 10, top + height - 2)
    for point, box in place_names(marks[::-1], lambda name: (6.8 * len(name), 13), frame):
        style = (
            ' font-weight="700"' if point.chosen else ' font-style="italic" opacity=".75"' * point.forecast
        )
        parts.append(
            f'<text x="{box.left + box.width / 2:.1f}" y="{box.top + 10.5:.1f}" text-anchor="middle"{style}>'
            f"{text(point.name)}</text>"
        )
    return "".join(parts)


def _mark(point: Point, x: float, y: float, ends: list[tuple[float, float]], colour: str) -> str:
    (x1, y1), (x2, y2) = ends
    strong = point.unbeaten or point.chosen
    dashes = ' stroke-dasharray="3 3"' * point.forecast
    spread = f'<path d="M{x1} {y1}L{x2} {y2}"{dashes}/><path d="M{x1} {y1 - 4}v8M{x2} {y2 - 4}v8"/>'
    return (
        f'<g stroke="{colour}" stroke-width="1.4" fill="none" opacity="{1 if strong else 0.65}">'
        f"<title>{text(point.name)}: {point.time:.2f}× the time, {point.cost:.2f}× the cost</title>"
        f"{spread * (point.high > point.low)}"
        f'<circle cx="{x}" cy="{y}" r="{5 if strong or point.forecast else 3}" '
        f'fill="{"none" if point.forecast else colour}"/>'
        + f'<circle cx="{x}" cy="{y}" r="9.5"/>' * point.chosen
        + "</g>"
    )


def text_lines(picture: TradeOff) -> list[str]:
    """The picture in characters, with its axes and its key."""
    rows = min(13, 5 + len(picture.points))
    cells = [[" "] * _COLUMNS for _ in range(rows)]

    def column(time: float) -> int:
        return round((_COLUMNS - 1) * picture.x.share(time))

    def row(cost: float) -> int:
        return round((rows - 1) * (1 - picture.y.share(cost)))

    marks = []
    for point in picture.points:
        spread = (point.low, point.high) if point.named and not point.forecast else (point.time,) * 2
        first, last = map(column, spread)
        cells[row(point.cost)][first : last + 1] = "─" * (last + 1 - first)
        marks.append(
            (point._replace(name=printable(point.name)), Box(first - 1, row(point.cost), last + 3 - first, 1))
        )
    for point in reversed(picture.points):
        line, place = cells[row(point.cost)], column(point.time)
        if point.named or line[place] in " ─":
            line[place] = "◉" if point.chosen else "○" if point.forecast else "●" if point.unbeaten else "•"
    for point, box in place_names(marks, lambda name: (len(name), 1), Box(0, 0, _COLUMNS, rows)):
        cells[int(box.top)][int(box.left) : int(box.left) + len(point.name)] = point.name
    costs = {row(value): _tick(value) for value in picture.y.ticks(rows // 2 + 1)}
    axis, times = ["─"] * _COLUMNS, ""
    for value in picture.x.ticks(8):
        if not times or column(value) > len(times):
            axis[column(value)] = "┬"
            times = times.ljust(column(value)) + _tick(value)
    return [
        "    Cost",
        *(
            f"{costs.get(n, ''):>7}{'┤' if n in costs else '│'}{''.join(line)}".rstrip()
            for n, line in enumerate(cells)
        ),
        f"{'':7}└{''.join(axis)} Time",
        f"{'':8}{times}",
        f"{'':8}{'   '.join(' '.join(entry) for entry in _key(picture))}",
    ]
