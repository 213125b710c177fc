"""What a report says, as plain data. `text.py` lays it out for a terminal, and `html.py` for a browser.

A string in a document is always shown as it is, so it may hold anything that a user wrote. Code and
stress are marked by `Code` and `Strong`, never by characters within a string.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gpuwidget.units import DASH

COLOURS = ("#2a7fd4", "#d9730d", "#1a9c78", "#b45fc4", "#d6455d", "#8a8f1f", "#1d9fb5", "#8b7d6b")
"""Each is readable on white and on near-black."""

_QUOTED_COMMAND = re.compile(r"`((?:gpuwidget|kill|pip|scancel|scontrol|squeue|ssh)\b[^`]*)`")


@dataclass(frozen=True)
class Code:
    """Code within a sentence. The terminal puts it between backticks, and HTML sets it in monospace."""

    text: str


@dataclass(frozen=True)
class Strong:
    """Words within a sentence that HTML sets in bold."""

    text: str


Text = str | Sequence[str | Code | Strong]
"""A sentence, or the pieces of one."""


@dataclass(frozen=True)
class Paragraph:
    """Running text. A warning is marked in the margin, and a note is set smaller in HTML."""

    text: Text
    tone: Literal["plain", "warning", "note"] = "plain"


@dataclass(frozen=True)
class ItemList:
    """Statements that do not depend on each other."""

    items: Sequence[Text]


@dataclass(frozen=True)
class CodeLine:
    """A line to paste. It is never wrapped or indented, since Slurm reads #SBATCH only in the first column."""

    text: str


@dataclass(frozen=True)
class Table:
    """Rows of cells. The first row and the first column are headings."""

    rows: Sequence[Sequence[str]]
    notes: Sequence[Text] = ()
    """Sentences below the table that say how to read it."""
    word_columns: Collection[int] = (0,)
    """These columns are aligned to the left. The others hold numbers."""
    strong_rows: Collection[int] = ()


@dataclass(frozen=True)
class FindingBlock:
    """What is wrong, the line of the user's program that causes it, and what to do about it."""

    headline: str
    evidence: Text = ""
    source: str | None = None
    """The place and its code, such as "train.py:21  image = decode(path)"."""
    advice: Text = ""


class Share(NamedTuple):
    """One part of a whole."""

    label: str
    fraction: float
    """From 0 to 1."""
    detail: str = ""
    """What follows the percentage, such as "18 s"."""


@dataclass(frozen=True)
class Shares:
    """How a whole divides into parts. If they add up to less than 1, the rest of the bar stays empty."""

    parts: Sequence[Share]


class LegendEntry(NamedTuple):
    """A mark in a picture, and what it means."""

    mark: str
    meaning: str
    colour: str | None = None


@dataclass(frozen=True)
class Legend:
    """The key to a picture. Only HTML shows it, because a picture in characters draws its own."""

    entries: Sequence[LegendEntry]
    remarks: Sequence[str] = ()


@dataclass(frozen=True)
class Picture:
    """A drawing, in SVG and perhaps in characters too."""

    description: str
    svg: str
    """The elements within <svg>. This alone is markup, so whoever draws it must escape the text in it."""
    size: tuple[int, int]
    characters: Sequence[str] = ()
    """The lines that a terminal shows in its place."""


@dataclass(frozen=True)
class ChartGrid:
    """Charts over time, which only HTML shows."""

    elapsed: Sequence[Picture]
    progress: Sequence[Picture] = ()
    """The same charts against percent of the run. If there are any, the reader can switch to them."""


Block = Paragraph | ItemList | CodeLine | Table | FindingBlock | Shares | Legend | Picture | ChartGrid


@dataclass(frozen=True)
class Section:
    """Blocks under a title, which may be empty. A section with no blocks is left out."""

    title: str
    blocks: Sequence[Block] = ()
    style: Literal["plain", "verdict", "folded"] = "plain"
    """HTML sets a verdict in a box, and opens a folded section when its title is clicked."""


@dataclass(frozen=True)
class Document:
    """A whole report."""

    title: str
    sections: Sequence[Section]
    title_in_text: bool = True
    """False if the title only heads an HTML page, so that the terminal opens with the first section."""


def pieces(text: Text) -> list[str | Code | Strong]:
    """A sentence as a list of pieces, whichever way it was given."""
    return [text] if isinstance(text, str) else list(text)


def with_commands(sentence: str) -> list[str | Code | Strong]:
    """Mark as code the commands that a sentence from the analysis quotes, such as `kill -9`.

    Such a sentence may also hold a user's label or cell, so any other backticks stay as they are.
    """
    return [Code(part) if at % 2 else part for at, part in enumerate(_QUOTED_COMMAND.split(sentence))]


def paragraphs(sentences: Iterable[str]) -> list[Block]:
    """A block for each sentence from the analysis. A line for a batch script becomes a line to paste."""
    return [
        CodeLine(one) if one.startswith("#SBATCH") else Paragraph(with_commands(one)) for one in sentences
    ]


def item_list(sentences: Sequence[str]) -> list[Block]:
    """One list of sentences from the analysis, or no block if there are none."""
    return [ItemList([with_commands(one) for one in sentences])] if sentences else []


Row = dict[Any, Any]
Column = tuple[str, Callable[[Row], str]]
"""A column's title, and the function that gives its cell for a row."""


def table_of(rows: Sequence[Row], columns: Sequence[Column], words: Collection[str] = ()) -> Table:
    """A table without the columns in which nothing is known. `words` names the columns that hold no numbers."""
    first, *others = ([title, *map(cell, rows)] for title, cell in columns)
    kept = [first, *(column for column in others if set(column[1:]) - {DASH, ""})]
    word_columns = {0, *(at for at, column in enumerate(kept) if column[0] in words)}
    return Table(list(zip(*kept, strict=True)), word_columns=word_columns)


def shortened(name: str, most: int) -> str:
    """Cut the middle out of a long name. Both ends stay, because the names in a sweep often start alike."""
    return name if len(name) <= most else f"{name[: (most - 1) // 2]}…{name[-(most // 2) :]}"


def percentage(fraction: float) -> str:
    """A share in whole percent. A share that would round to nothing reads "<1 %"."""
    return "<1 %" if 0 < fraction <= 0.005 else f"{100 * fraction:.0f} %"
