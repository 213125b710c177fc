"""Terminal text for the commands that open no recording, and so need not wait for pandas to load."""

import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 100


def paragraphs(title: str, lines: Iterable[str]) -> str:
    """Nothing if there are no lines."""
    filled = [
        textwrap.fill(_inert(line), WIDTH, initial_indent="  ", subsequent_indent="    ") for line in lines
    ]
    return "\n".join([_inert(title), *filled]) if filled else ""


def table(title: str, rows: Iterable[Sequence[str]]) -> str:
    """The first and last columns are names; those between are figures, set to the right."""
    cells = [[_inert(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), last])
        for first, *figures, last in cells
    ]
    return "\n".join([_inert(title), *lines])


def page(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def _inert(text: str) -> str:
    """What a driver or another program said must not drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
