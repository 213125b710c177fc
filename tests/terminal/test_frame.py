"""Frames of real streams, without a terminal."""

import re
from dataclasses import replace

import pytest

from gpuwidget.live.feed import FeedOpener
from gpuwidget.live.stream import Stream
from gpuwidget.loading import load
from gpuwidget.terminal.frame import UNLIMITED, draw_frame, encodable
from gpuwidget.terminal.store import Store
from gpuwidget.units import GIB
from tests.analysis.runs import gpu, sliced
from tests.live.journals import BUSY, H100, IDLE, Journal


class Terminal:
    def __init__(self, journal, mode="follow"):
        target = journal.path.with_suffix("") if mode == "follow" else journal.path
        target = load(journal.path) if mode == "saved" else target
        self.stream = Stream(FeedOpener(mode, target, clock=lambda: journal.now), 1e9)
        self.store = Store(lambda: journal.now)
        self.stream.subscribe(self.store.take)

    def lines(self, width=80, height=23, **view):
        self.stream.turn()
        if question := self.store.question():
            self.stream.answer(question, self.store.take)
        frame = draw_frame(self.store, width, height, **view)
        assert len(frame) <= height
        assert max(line.cell_len for line in frame) <= width
        return frame

    def text(self, *size, **view):
        return "\n".join(line.plain for line in self.lines(*size, **view))

    def row(self, start, *size, **view):
        return next(line for line in self.text(*size, **view).splitlines() if line.startswith(start))


@pytest.fixture
def start(tmp_path):
    journals = []

    def begin(devices=1):
        journals.append(Journal(tmp_path / "run.parquet.journal", devices))
        return journals[-1]

    yield begin
    for journal in journals:
        journal.close()


def sliced_boards(count):
    boards = [gpu(number, **H100, mine=False) for number in range(count)]
    facts = {"kind": "slice", "profile": "1g.10gb", "mem_total": 10 * GIB}
    return [
        device
        for board in boards
        for device in [board, *(gpu(f"{board.index}/{n}", parent=board.id, **facts) for n in range(7))]
    ]


def test_a_slow_loop_shows_its_finding_line_speed_time_history_and_process(start):
    journal = start()
    journal.use(0)
    terminal = Terminal(journal)
    journal.loop(30, 0.6, terminal)
    text = terminal.text()
    assert re.search(r"^run · n0 · H100 80GB +live for 30 s$", text, re.MULTILINE)
    assert "waits for data" in text
    assert "[1]:4  decode(path)" in text
    assert re.search(r"Speed +10 steps/s +█+", text)
    assert re.search(r"Time +data +60 % +━{10}·{6} +\[1\]:4", text)
    assert re.search(r"GPU 0 +▃+ +34 % +40 % +6.0/79.6 GiB", text)
    assert re.search(r"python +7 +GPU 0 +1.0 GiB +mine", text)


def test_56_slices_all_have_their_figure_beside_the_finding_and_any_size_is_kept(start):
    journal = start(sliced_boards(8))
    levels = iter(range(30, 86))
    values = [BUSY | {"sm_active": next(levels)} if one.parent else {"power": 300} for one in journal.devices]
    journal.use(*(number for number, one in enumerate(journal.devices) if one.parent))
    for _ in range(20):
        journal.tick(values)
        journal.report(0.6)
    terminal = Terminal(journal)
    text = terminal.text()
    assert [int(level) for level in re.findall(r"[▁-█] (\d\d)\b", text)] == list(range(30, 86))
    assert "Slice 0/0 lags" in text
    assert "10 steps/s" in text
    assert re.search(r"85 % +95 % +6.0/10.0 GiB +300 W", terminal.row("7/6", 100, UNLIMITED))
    for size in [(1, 1), (12, 4), (40, 12), (60, 7), (200, 100)]:
        terminal.lines(*size)


def test_of_too_many_nodes_the_one_in_trouble_is_shown_and_the_rest_are_counted(start):
    journal = start([gpu(number, node=f"n{node:02}") for node in range(40) for number in range(2)])
    journal.run(3, BUSY)
    journal.event("problem", device=journal.devices[-1].id, message="It fell off the bus.", code="lost")
    text = Terminal(journal).text()
    assert re.search(r"^n39 .*!$", text, re.MULTILINE)
    assert f"and {80 - 2 * len(re.findall(r'(?m)^n.. +[▁-█]', text))} more devices" in text


def test_unknown_is_a_dash_and_a_blank_and_zero_is_neither(start):
    journal = start([gpu(1), *sliced()])
    journal.event(
        "metrics",
        device=journal.devices[2].id,
        names=["sm_active"],
        scope=None,
        source=None,
        reason="No DCGM.",
    )
    for values in [IDLE] * 3 + [{}] * 3 + [IDLE] * 3:
        journal.tick([values, {}, {"mem_used": GIB}])
    terminal = Terminal(journal)
    assert re.search(r"▁▁▁   ▁▁▁ +0 % +0 %", terminal.row("GPU 1", 120))
    assert re.search(r"— +— +1.0/19.5 GiB", terminal.row("0/0"))
    assert "No DCGM." in terminal.text()
    assert terminal.row("Processes") == "Processes  —"


def test_no_finding_is_said_only_of_what_could_be_judged(start):
    journal = start()
    terminal = Terminal(journal)
    journal.run(3, {"mem_used": GIB})
    assert "Too early for findings" in terminal.text()
    journal.run(20, {"mem_used": GIB})
    assert "finding" not in terminal.text()
    journal.run(30, BUSY)
    assert "No finding" in terminal.text()


def test_stale_values_go_and_come_back(start):
    journal = start()
    terminal = Terminal(journal)
    journal.loop(20, 0.6, terminal)
    journal.now += 30
    text = terminal.text()
    assert "STALE: no sample for 30 s" in text
    assert re.search(r"GPU 0 +▃+ {15,}— +— +—", text)
    assert "steps/s" not in text
    journal.loop(1, 0.6)
    assert "STALE" not in terminal.text()
    assert "34 %" in terminal.row("GPU 0  ")


@pytest.mark.parametrize(
    ("facts", "mode", "expected"),
    [
        ({}, "follow", ["finished after 20 s", "60 %", "Means of the whole run"]),
        ({"failure": "exit status 143"}, "follow", ["interrupted after", "SIGTERM", "80 %", "last values"]),
        ({"failure": "ValueError"}, "saved", ["failed after", "ValueError", "60 %", "Means"]),
    ],
)
def test_a_run_that_ends_says_how_and_what_its_figures_are_of(start, facts, mode, expected):
    journal = start()
    journal.run(5, IDLE)
    journal.run(15, BUSY)
    journal.event("info", **facts)
    journal.end()
    text = Terminal(journal, mode).text()
    assert [words for words in expected if words not in text] == []


def test_history_survives_the_merging_of_old_samples(start):
    journal = start()
    terminal = Terminal(journal)
    journal.run(2000, IDLE)
    terminal.lines()
    journal.run(2000, BUSY)
    low, high = re.search(r"(▁+).?(▆+)", terminal.row("GPU 0", whole_run=True)).groups()
    assert len(low) == pytest.approx(len(high), abs=1)
    assert "▁" not in terminal.row("GPU 0")


def test_other_peoples_work_gets_no_advice(start):
    journal = start()
    journal.event("processes", device=journal.devices[0].id, list=[[9, "theirs", GIB, False]])
    journal.run(30, IDLE)
    text = Terminal(journal, "remote").text()
    assert "No process of yours" in text
    assert "idle" not in text
    assert re.search(r"theirs .* other", text)


def test_users_text_stays_text_and_columns_survive_wide_letters_and_ascii(start):
    odd = "[red]\x1b[2J:cat:\n"
    journal = start([replace(gpu(), name=odd)])
    journal.event("info", label=f"訓練{odd}")
    journal.event("notice", key="k", message=odd)
    journal.event("processes", device=journal.devices[0].id, list=[[7, odd, GIB, True]])
    for _ in range(20):
        journal.tick(BUSY)
        journal.event("work", unit=odd, amount=1, dt=1, node="n0", pid=7, source="track")
    terminal = Terminal(journal)
    frame = terminal.lines(120)
    assert all(line.plain.isprintable() for line in frame)
    assert [line.plain[:5] for line in frame if r"[red]\x1b[2J:cat:" in line.plain] == [
        "訓練[re",
        "Speed",
        "[red]",
    ]
    for line in terminal.lines()[1:]:
        assert len(encodable(line, "ascii").plain.encode("ascii")) == line.cell_len
