"""Lays out a `Document` as plain text for a terminal."""

import textwrap

from rich.cells import cell_len

from gpuwidget.report.document import (
    Block,
    ChartGrid,
    Code,
    CodeLine,
    Document,
    FindingBlock,
    ItemList,
    Legend,
    Paragraph,
    Picture,
    Section,
    Shares,
    Table,
    Text,
    percentage,
    pieces,
)
from gpuwidget.text import printable

WIDTH = 100
_INDENT = "  "
_BAR_WIDTH = 30
_EIGHTHS = ("", "▏", "▎", "▍", "▌", "▋", "▊", "▉")


def as_text(document: Document) -> str:
    """The title and the sections, with an empty line between them. Nothing in it can drive the terminal."""
    title = _wrapped(document.title, "") if document.title_in_text else []
    return "\n\n".join("\n".join(lines) for lines in [title, *map(_section, document.sections)] if lines)


def _section(section: Section) -> list[str]:
    indent = _INDENT if section.title else ""
    lines = [line for block in section.blocks for line in _block(block, indent)]
    return [printable(section.title), *lines] if section.title and lines else lines


def _block(block: Block, indent: str) -> list[str]:
    match block:
        case Paragraph():
            return _wrapped(block.text, f"{indent}! " if block.tone == "warning" else indent)
        case ItemList():
            return [line for item in block.items for line in _wrapped(item, indent)]
        case CodeLine():
            return [printable(block.text)]
        case Table():
            return [*_table(block), *(line for note in block.notes for line in _wrapped(note, _INDENT))]
        case FindingBlock():
            return _finding(block, indent)
        case Shares():
            return _table(_bars(block))
        case Picture():
            return list(block.characters)
        case Legend() | ChartGrid():
            return []


def _plain(text: Text) -> str:
    return "".join(
        piece if isinstance(piece, str) else f"`{piece.text}`" if isinstance(piece, Code) else piece.text
        for piece in pieces(text)
    )


def _wrapped(text: Text, margin: str) -> list[str]:
    """Indented text hangs, so that the next statement is easy to find. A number stays with its percent sign."""
    lines = textwrap.wrap(
        printable(_plain(text)).replace(" %", "\N{NO-BREAK SPACE}%"),
        WIDTH,
        initial_indent=margin,
        subsequent_indent=margin + _INDENT if margin.isspace() else " " * len(margin),
        break_on_hyphens=False,
    )
    return [line.replace("\N{NO-BREAK SPACE}%", " %") for line in lines]


def _finding(finding: FindingBlock, indent: str) -> list[str]:
    rest = f"{_plain(finding.evidence)} {_plain(finding.advice)}".strip()
    if not finding.source:
        return _wrapped(f"{finding.headline} {rest}", indent)
    source = indent + _INDENT + printable(finding.source)
    return [*_wrapped(finding.headline, indent), source, *_wrapped(rest, indent)]


def _table(table: Table) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in table.rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(at: int, cell: str) -> str:
        room = " " * (widths[at] - cell_len(cell))
        return cell + room if at in table.word_columns else room + cell

    return [(_INDENT + "  ".join(padded(*cell) for cell in enumerate(row))).rstrip() for row in rows]


def _bars(shares: Shares) -> Table:
    """A row for each part, with a bar that is exact to an eighth of a character."""
    rows = []
    for label, fraction, detail in shares.parts:
        whole, eighths = divmod(round(8 * _BAR_WIDTH * fraction), 8)
        rows.append([label, percentage(fraction), "█" * whole + _EIGHTHS[eighths], detail])
    return Table(rows, word_columns=(0, 2, 3))
