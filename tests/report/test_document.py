"""Each block of a document, in both layouts."""

import re

import pytest

from gpuwidget.report.document import (
    Code,
    CodeLine,
    Document,
    FindingBlock,
    ItemList,
    Legend,
    LegendEntry,
    Paragraph,
    Picture,
    Section,
    Share,
    Shares,
    Strong,
    Table,
    paragraphs,
)
from gpuwidget.report.html import as_notebook_output, as_page
from gpuwidget.report.text import as_text
from tests.report.test_html import MARKUP, Page


def layouts(*blocks):
    document = Document("", [Section("Title", blocks)])
    return as_text(document).splitlines()[1:], as_page(document)


@pytest.mark.parametrize("style", ["plain", "verdict", "folded"])
def test_every_string_of_every_block_stays_text(style):
    raw = f"{MARKUP}`x`{{{{ 1 }}}}\x1b\u202e"
    shown = MARKUP + r"`x`{{ 1 }}\x1b\u202e"
    blocks = [
        Paragraph([raw, " ", Code(raw), " ", Strong(raw)]),
        ItemList([raw]),
        CodeLine(raw),
        Table([[raw, raw], [raw, raw]], [raw]),
        FindingBlock(raw, raw, raw, raw),
        Shares([Share(raw, 0.1, raw)]),
        Legend([LegendEntry("■", raw)], [raw]),
        Picture(raw, "", (10, 10)),
    ]
    document = Document(raw, [Section(raw, blocks, style)])
    page = Page(as_page(document))
    assert page.inert
    assert page.text.count(shown) == 21
    assert " ".join(as_text(document).split()).count(shown) == 18  # without <title> and the legend
    assert Page(as_notebook_output(document.sections)).tags.count("img") == 1


def test_a_quoted_command_is_code_and_a_users_backticks_are_not():
    lines, html = layouts(*paragraphs(["It was in cell [1] (!echo `date`), until `kill -9`."]))
    assert lines == ["  It was in cell [1] (!echo `date`), until `kill -9`."]
    assert "It was in cell [1] (!echo `date`), until <code>kill -9</code>." in html


def test_a_finding_sets_its_source_line_apart_and_whole():
    source = "train.py:21  image = decode(" + "path, " * 20 + ")"
    lines, html = layouts(
        FindingBlock("It waits for data.", source=source, advice=["Set ", Code("workers=2"), "."])
    )
    assert lines == ["  It waits for data.", f"    {source}", "  Set `workers=2`."]
    assert re.findall(r"<(?:b|code)\b[^>]*>([^<]*)", html) == ["It waits for data.", source, "workers=2"]


def test_shares_are_drawn_to_scale_and_each_is_labelled():
    lines, html = layouts(Shares([Share("data", 0.75, "30 s"), Share("compute", 0.246), Share("io", 0.004)]))
    assert [line.split() for line in lines] == [
        ["data", "75", "%", "█" * 22 + "▌", "30", "s"],
        ["compute", "25", "%", "█" * 7 + "▍"],
        ["io", "<1", "%", "▏"],
    ]
    assert re.findall(r"width:([\d.]+)%", html) == ["75.00", "24.60", "0.40"]
    assert "■ data 75 %, 30 s ■ compute 25 % ■ io <1 %" in " ".join(Page(html).text.split())


def test_an_empty_section_is_left_out():
    document = Document("Run", [Section("Notes")])
    assert as_text(document) == "Run"
    assert "Notes" not in as_page(document)
