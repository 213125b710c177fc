"""Builds lines of styled text. All words pass through `plain`, so none is read as markup or drives the terminal."""

from collections.abc import Collection, Sequence

from rich.console import Console
from rich.text import Text

from gpuwidget.text import printable

GAP = "  "
_GLUE = "\U000f0000"
"""Stands in for a space at which no line may break. rich breaks at a no-break space too."""
_MEASURER = Console()


def plain(words: object, style: str = "") -> Text:
    """Any words as one line."""
    return Text.assemble((printable(words), style))


def cut(line: Text, width: int) -> Text:
    """The line, ending in an ellipsis if it is too long."""
    line = line.copy()
    line.truncate(max(1, width), overflow="ellipsis")
    return line


def wrapped(words: str, width: int, style: str = "", indent: str = "") -> list[Text]:
    """A paragraph. A number stays with its percent sign."""
    lines = plain(words.replace(" %", f"{_GLUE}%")).wrap(_MEASURER, max(1, width - len(indent)))
    return [plain(indent + line.plain.replace(_GLUE, " ").rstrip(), style) for line in lines if words]


def shortened(lines: list[Text], room: int, width: int) -> list[Text]:
    """At most `room` lines. If there were more, the last ends in an ellipsis."""
    if len(lines) <= room or room < 1:
        return lines[: max(0, room)]
    return [*lines[: room - 1], cut(lines[room - 1], width - 2) + plain(" …")]


def spread(left: Text, right: Text, width: int) -> Text:
    """Two texts at the two ends of a line. The left one gives way."""
    left = cut(left, width - right.cell_len - len(GAP))
    return Text.assemble(left, " " * max(1, width - left.cell_len - right.cell_len), right)


def column_widths(rows: Sequence[Sequence[Text]]) -> list[int]:
    """The width of the widest cell in each column."""
    return [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]


def aligned(rows: Sequence[Sequence[Text]], numbers: Collection[int] = ()) -> list[Text]:
    """A table. The columns in `numbers` are set to the right, and empty columns are left out."""
    widths = column_widths(rows)

    def padded(place: int, cell: Text) -> Text:
        room = " " * (widths[place] - cell.cell_len)
        return Text.assemble(room, cell) if place in numbers else Text.assemble(cell, room)

    return [Text(GAP).join(padded(at, cell) for at, cell in enumerate(row) if widths[at]) for row in rows]


def counted(count: int, one: str, several: str = "") -> str:
    """Such as "1 node" or "3 nodes"."""
    return f"{count} {one if count == 1 else several or one + 's'}"
