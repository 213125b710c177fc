"""Every figure comes from the full samples, and is the same wherever it is shown."""

import numpy as np
import pytest

import gpuwidget as gw
from gpuwidget.analysis.figures import Figures
from gpuwidget.devices import SHARED_MEMORY
from gpuwidget.jupyter import picture
from gpuwidget.live import journal_run
from gpuwidget.live.feed import FeedOpener
from gpuwidget.live.history import merge
from gpuwidget.live.rows import COLUMN, DT, NO_ROWS, TIME
from gpuwidget.live.stream import Stream
from gpuwidget.metrics import METRICS
from gpuwidget.recording.excerpt import excerpt_between
from gpuwidget.report.summary import summary_page
from gpuwidget.units import GIB, quantity
from tests.analysis.runs import gpu
from tests.helpers import wait_for
from tests.live.journals import BUSY, H100, IDLE, Page


def random_run(journal, random):
    """Uneven ticks, gaps, unknown values, cells, and spans that overlap. A page looks on from the start."""
    written = journal(int(random.integers(1, 4)))
    page, open_spans, cell, cells = written.page(), [], None, 0
    for _ in range(random.integers(30, 90)):
        dt = round(random.uniform(0.2, 1.5), 3)
        moment = round(written.now + random.uniform(0, dt), 3)
        match random.integers(12):
            case 0 | 1:
                open_spans.append(written.begin(str(random.choice(["load", "train"])), moment))
            case 2 | 3 if open_spans:
                written.finish(open_spans.pop(random.integers(len(open_spans))), moment)
            case 4 if cell:
                cell = written.finish(cell)
            case 5 if not cell:
                cell = written.cell(cells := cells + 1)
            case 6:
                written.now = round(written.now + 1, 3)
        tops = {"gpu_util": 100, "sm_active": 100, "mem_used": 70 * GIB, "power": 600, "energy": 600 * dt}
        written.tick(
            [
                {n: random.uniform(0, top) for n, top in tops.items() if random.random() < 0.9}
                for _ in written.devices
            ],
            dt,
        )
        if random.random() < 0.3:
            page.stream.turn()
    written.end()
    page.stream.turn()
    return written, page


def assert_same_overall(overall, part):
    for name, expected in Figures(part).overall.items():
        rounding = 0.5 if name == "energy" else 0  # a recording keeps energy in sixteenths of a joule
        assert overall[name] == (expected and pytest.approx(expected, rel=1e-5, abs=rounding)), name


def assert_same(figures, part):
    assert figures["seconds"] == pytest.approx(part.duration, abs=1e-4)
    assert_same_overall(figures["overall"], part)
    summary = part.summary()
    for number, metrics in figures["devices"].items():
        for name in ("gpu_util", "sm_active", "mem_used", "power"):
            expected = summary.iloc[int(number)][[f"{name}_mean", f"{name}_max"]].to_numpy(float)
            np.testing.assert_allclose(np.array(metrics[name], float), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))])
def test_the_table_a_selection_the_picture_the_report_and_summary_agree(journal, seed):
    random = np.random.default_rng(seed)
    written, live = random_run(journal, random)
    recording = gw.load(written.path)
    for page in (live, written.page("follow"), saved_page(recording)):
        assert {entry["name"] for entry in page.entries.values()} == set(recording.spans["name"])
        for entry in page.entries.values():
            part = recording.during(entry["name"])
            assert entry["seconds"] == pytest.approx(part.duration, abs=1e-4)
            assert_same_overall(entry["figures"], part)
            assert_same(page.figures(entry["key"]), part)
        start = random.uniform(0, recording.duration - 6)
        assert_same(page.figures(start, start + 6), excerpt_between(recording, start, start + 6))

    whole = live.figures(0, written.now)
    assert_same(whole, recording)
    text, html = picture.draw(recording, "id", live=False)["text/plain"], summary_page(recording)
    assert f"busy {quantity(whole['overall']['busy'], '%')}" in text
    assert f"peak memory {quantity(whole['overall']['peak_memory'], 'B')}" in text
    for metrics in whole["devices"].values():
        assert quantity(metrics["sm_active"][0], "%") in html
        assert quantity(metrics["mem_used"][1], "B") in html


@pytest.mark.slow
def test_a_short_span_deep_in_a_day_keeps_its_own_figures(journal):
    written = journal(interval=2)
    written.run(40_000, BUSY | {"mem_used": 20 * GIB})
    span = written.begin("spike")
    written.run(58, BUSY | {"sm_active": 50, "mem_used": 20 * GIB})
    written.tick(BUSY | {"sm_active": 50, "mem_used": 78 * GIB})
    written.finish(span)
    written.run(46_000, BUSY | {"mem_used": 20 * GIB})
    page = written.page()
    assert len(page.rows()) + len(page.rows("merged")) < 5000
    for figures in (page.figures("span spike"), page.figures(40_000, 40_060)):
        assert (figures["overall"]["sm_active"], figures["overall"]["peak_memory"]) == (50, 78 * GIB)
    highs = 4 + 2 * len(METRICS) + list(METRICS).index("mem_used")
    assert page.rows("merged")[:, highs].max() == 78 * GIB

    merged = page.rows("merged").copy()
    (finer,) = page.ask("detail", range={"start": 40_000, "end": 40_060}, devices=[0])["buffers"]
    assert len(finer) == 30 * merged[0].nbytes
    np.testing.assert_array_equal(Page(page.stream).rows("merged"), merged)  # another user's


def test_overlapping_spans_of_one_name_count_once(journal):
    written = journal()
    spans = [written.begin("request") for _ in range(4)]
    written.run(10, BUSY)
    for span in spans:
        written.finish(span)
    written.run(2, IDLE)
    assert written.page().entry("request")["seconds"] == 10


def test_a_range_inside_one_sample_gets_that_sample_and_says_so(journal):
    written = journal()
    written.run(3, BUSY | {"energy": 300})
    written.run(3, IDLE)
    figures = written.page().figures(2.2, 2.4)
    assert (figures["partial"], figures["overall"]["busy"], figures["overall"]["energy"]) == (True, 95, None)


def test_a_busy_integrated_gpu_has_the_recordings_mean(journal):
    written = journal([gpu(0, **H100), gpu(1, name=f"AMD Radeon 780M{SHARED_MEMORY}")])
    written.event("processes", device=written.devices[1].id, list=[[7, "python", GIB, True]])
    written.run(5, [IDLE, {"gpu_util": 90}])
    busy = written.page().figures(0, 5)["overall"]["busy"]
    assert busy == Figures(gw.load(written.path)).overall["busy"] > 0


def test_a_cells_speed_and_energy_for_a_unit_are_the_recordings(journal):
    written = journal()
    page, cell = written.page(), written.cell(1)
    for second in range(40):
        written.tick(BUSY | {"energy": 400})
        amount = 5 if second < 4 else 200
        written.event(
            "work", dt=1, node="n0", pid=1, unit="samples", amount=amount, waiting=0, source="track"
        )
        page.stream.turn()
    written.finish(cell)
    written.run(4, IDLE, page)
    entry = page.entry("cell 1")
    assert entry["speed"]["rate"] == pytest.approx(gw.load(written.path).speed(span=1)) == pytest.approx(200)
    assert page.figures(entry["key"])["speed"]["joules"] == pytest.approx(2) == entry["speed"]["joules"]
    assert (page.status["speedUnit"], page.rows("speed")[-1, -1]) == ("samples", 200)


def saved_page(recording):
    return Page(Stream(FeedOpener("saved", recording), 600))


def expect_shares(page, count, expected):
    def shown():
        page.stream.turn()
        return {one["part"]: one["share"] for one in page.entry(f"cell {count}")["breakdown"] or ()}

    wait_for(lambda: shown() == pytest.approx(dict(expected["share"])), 90)


@pytest.mark.parametrize(
    "held", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["in memory", "read again"]
)
def test_a_cells_breakdown_is_the_recordings(journal, monkeypatch, held):
    if not held:
        monkeypatch.setattr(journal_run, "_RECENT_REPORTS", 10)
    written = journal()
    page = written.page()
    for count, waiting in enumerate([0.6, 0.1], 1):
        cell = written.cell(count)
        written.run(3, IDLE, page)
        written.loop(12, waiting, page)
        written.finish(cell)
        written.run(4, IDLE, page)
    recording = gw.load(written.path)
    for count in (1, 2):
        expected = recording.breakdown(count)
        assert set(expected.index) >= {"compute", "data", "startup"}
        for shown in (page, saved_page(recording)):
            expect_shares(shown, count, expected)


@pytest.mark.slow
def test_a_running_cell_has_its_breakdown_after_its_start_has_left_memory(journal, monkeypatch):
    monkeypatch.setattr(journal_run, "_RECENT_REPORTS", 10)
    written = journal()
    written.cell(1)
    written.run(3, IDLE)
    written.loop(12, 0.6)
    expected = gw.load(written.path).breakdown(1)
    assert set(expected.index) >= {"compute", "data", "startup"}
    page = written.page()
    expect_shares(page, 1, expected)
    assert page.entry("cell 1")["end"] is None


def test_a_finished_cell_keeps_its_own_devices(journal):
    written = journal([gpu(number, assumed=True, **H100) for number in range(8)])
    page, cell = written.page(), written.cell(1)
    written.use(0)
    written.run(5, [BUSY] + [IDLE] * 7, page)
    written.finish(cell)
    written.run(1, IDLE, page)
    written.cell(2)
    written.use(*range(8))
    written.run(5, BUSY | {"sm_active": 30}, page)
    recording = gw.load(written.path)
    assert Figures(recording.during(1)).overall["sm_active"] == 80
    for shown in (page, written.page(), saved_page(recording)):
        first, second = shown.entry("cell 1"), shown.entry("cell 2")
        assert (first["figures"]["sm_active"], first["devices"], len(second["devices"])) == (80, [0], 8)
        assert shown.figures(first["key"])["overall"]["sm_active"] == 80


def test_a_killed_cell_is_marked_and_the_last_values_are_from_before_the_kill(journal):
    written = journal()
    written.run(1, IDLE)
    written.finish(written.cell(1))
    written.cell(2)
    written.run(9, BUSY | {"mem_used": 78 * GIB})
    written.run(2, IDLE | {"mem_used": 0})
    written.event("info", ended="kernel_died")
    written.end(at=11.5, interrupted=True)
    page = written.page()
    assert page.status["lastAlive"] == 10
    assert "GPU's memory was nearly full" in page.status["ending"][1]
    for shown in (page, saved_page(gw.load(written.path))):
        marks = [(entry["error"], entry["cutOff"]) for entry in shown.entries.values()]
        assert marks == [(None, False), ("Kernel died", True)]


def test_the_speed_of_slow_steps_lasts_until_the_next_or_the_cells_end(journal):
    written = journal()
    page, cell = written.page(), written.cell(1)
    for second in range(1, 40):
        written.tick(BUSY)
        if second % 6 == 0:
            written.event("work", dt=6, node="n0", pid=1, unit="steps", amount=1, source="torch")
        page.stream.turn()
        if second > 6:
            assert second - page.rows("speed")[-1, 1] < page.status["speedLasts"]
    written.finish(cell)
    written.run(1, IDLE, page)
    assert page.status["speedLasts"] == 5


def test_work_that_is_ahead_of_the_samples_costs_the_same_energy(journal):
    written = journal()
    written.cell(1)
    for second in range(1, 13):
        written.tick(BUSY | {"energy": 400})
        written.event(
            "work",
            second + 0.9,
            dt=1,
            node="n0",
            pid=1,
            unit="samples",
            amount=200,
            waiting=0,
            source="track",
        )
    assert written.page().entry("cell 1")["speed"]["joules"] == pytest.approx(2)


def rows_of(name, values):
    rows = np.full((len(values), NO_ROWS.shape[1]), np.nan)
    rows[:, 0], rows[:, TIME], rows[:, DT] = 0, np.arange(1, len(values) + 1), 1
    rows[:, COLUMN[name]] = values
    return rows


def test_merging_keeps_each_throttle_reason_and_invents_none():
    assert merge(rows_of("throttle", [0x20, 0, 0, 0x4]), 4)[0, COLUMN["throttle"]] == 0x24


def test_merging_twice_gives_no_weight_to_unknown_time():
    rows = rows_of("gpu_util", [100, *[np.nan] * 9, *[0] * 10])
    assert merge(merge(rows, 10), 20)[0, COLUMN["gpu_util"]] == pytest.approx(100 / 11)
