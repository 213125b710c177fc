"""The headline keeps up with the gauges, and the forecast remembers the peak."""

import random

import pytest

from gpuwidget.live import diagnosis
from gpuwidget.units import GIB
from tests.live.journals import BUSY, IDLE

pytestmark = pytest.mark.slow
SLOW = BUSY | {"sm_active": 30, "gpu_util": 36}


@pytest.mark.parametrize("where", ["cell", "outside cells", "followed job"])
def test_a_headline_comes_within_20_s_and_goes_within_10(journal, where):
    written = journal(4)
    if where == "cell":
        written.cell(5)
    written.run(600, BUSY)
    page = written.page("follow" if where == "followed job" else "local")
    assert page.headlines == ""
    written.run(20, [BUSY, BUSY, SLOW, BUSY], page)
    assert "GPU 2 lags" in page.headlines
    assert page.status["diagnosis"]["subject"] == ("Cell [5], last 8 s" if where == "cell" else "Last 8 s")
    assert page.status["diagnosis"]["flagged"] == {written.devices[2].id: "straggler"}
    written.run(10, BUSY, page)
    assert page.headlines == ""


def test_idle_is_said_only_during_a_cell_and_goes_under_load(journal):
    written = journal()
    page = written.page()
    written.run(30, IDLE, page)
    assert page.headlines == ""
    written.cell(1)
    written.run(50, IDLE, page)
    assert page.headlines == ""  # It may still be loading its data.
    written.run(20, IDLE, page)
    assert "idle" in page.headlines
    written.run(5, BUSY, page)
    assert page.headlines == ""


def test_a_followed_job_has_a_start_up_too(journal):
    written = journal()
    page = written.page("follow")
    written.run(30, IDLE, page)
    assert page.headlines == ""
    written.run(40, IDLE, page)
    assert "idle" in page.headlines


def test_copying_the_model_does_not_end_a_cells_start_up(journal):
    written = journal()
    written.use(0)
    page, cell = written.page(), written.cell(1)
    for values in [BUSY] + [IDLE] * 25:
        written.run(1, values, page)
        assert page.headlines == ""
    written.finish(cell)
    written.run(4, IDLE, page)
    assert page.headlines == ""


def test_a_cell_that_counts_steps_without_the_gpu_is_not_starting_up(journal):
    written = journal()
    page = written.page()
    written.cell(1)
    for _ in range(20):
        written.tick(IDLE)
        written.report(0)
        page.stream.turn()
    assert "idle" in page.headlines


@pytest.mark.parametrize("start_up", [0, 3, 20])
def test_pauses_between_cells_and_their_start_ups_raise_nothing(journal, start_up):
    written = journal()
    written.use(0)
    page = written.page()
    for count in range(1, 5):
        cell = written.cell(count)
        for second, values in enumerate([IDLE] * start_up + [BUSY] * 14 + [IDLE] * 7):
            if second == start_up + 14:
                written.finish(cell)
            written.run(1, values, page)
            assert page.headlines == "", (count, second)


def test_a_slow_line_stays_on_show_through_noise_and_after_its_cell(journal):
    written, noise = journal(), random.Random(2)
    page, cell = written.page(), written.cell(1)
    written.loop(12, 0.3, page)
    for _ in range(70):
        written.loop(1, noise.choice([0, 0, 0.05, 0.35]), page)
        assert "waits for data" in page.headlines
    diagnosis = page.status["diagnosis"]
    (finding,) = diagnosis["findings"]
    assert (finding["where"], finding["text"]) == ("[1]:4", "decode(path)")
    assert 1.05 < finding["gain"] < 1.2
    assert diagnosis["forecast"].startswith("Mend the wait for data first")
    assert [part["part"] for part in diagnosis["time"]["parts"]][:2] == ["compute", "data"]
    written.loop(10, 0.6, page)
    written.finish(cell)
    for _ in range(12):
        written.run(1, IDLE, page)
        assert "waits for data" in page.headlines
    written.cell(2)
    written.loop(11, 0, page)
    assert page.headlines == ""


def test_the_awaited_rank_and_a_throttled_gpu_are_marked(journal):
    written = journal(3)
    written.cell(1)
    for rank, device in enumerate(written.devices):
        written.event("processes", device=device.id, list=[[rank + 1, "python", GIB, True]])
    spinning = BUSY | {"gpu_util": 100, "sm_active": 40}
    for _ in range(30):
        written.tick([spinning, BUSY | {"gpu_util": 40, "sm_active": 34}, spinning | {"throttle": 0x20}])
        for rank in range(3):
            written.report(0.6 if rank == 1 else 0, pid=rank + 1, rank=rank)
    page = written.page()
    assert page.headlines.startswith("Rank 1 waits for data 60 % of the time at [1]:4, and the other 2 ranks")
    assert page.status["diagnosis"]["flagged"] == {
        written.devices[1].id: "awaited",
        written.devices[2].id: "throttled",
    }


def test_stalls_are_found_within_20_s_and_go_within_10(journal):
    written = journal()
    written.cell(1)
    written.run(300, BUSY)
    page = written.page()
    for _ in range(5):
        written.run(2, BUSY | {"gpu_util": 2, "sm_active": 1}, page)
        written.run(2, BUSY, page)
    assert "waits" in page.headlines
    written.run(8, BUSY, page)
    assert page.headlines == ""


def test_a_later_drop_revives_no_old_stalls(journal):
    written = journal()
    written.cell(1)
    for _ in range(7):
        written.run(2, BUSY | {"gpu_util": 2, "sm_active": 1})
        written.run(2, BUSY)
    written.run(16, BUSY)
    page = written.page()
    for values in [SLOW] * 22 + [BUSY] * 6:
        written.run(1, values, page)
        assert "waits" not in page.headlines


def test_a_cell_is_not_blamed_for_the_one_before_it(journal):
    written = journal()
    failed = written.cell(1)
    written.run(30, SLOW)
    written.finish(failed)
    written.cell(2)
    written.run(3, SLOW)
    page = written.page()
    assert "underused" in page.headlines
    assert page.status["diagnosis"]["subject"] == "Earlier, in cell [1]"


def test_a_passing_dip_raises_nothing(journal):
    written = journal()
    written.cell(1)
    written.run(60, BUSY)
    page = written.page()
    for values in [IDLE] * 3 + [BUSY] * 12:
        written.run(1, values, page)
        assert page.headlines == ""


@pytest.mark.parametrize(("peak", "fits"), [(6, True), (70, False)])
def test_a_followed_job_must_fit_at_its_peak_however_long_ago(journal, peak, fits):
    written = journal()
    written.run(1200, SLOW | {"mem_used": peak * GIB})
    written.run(600, SLOW)
    forecast = written.page("follow").status["diagnosis"]["forecast"]
    assert ("Fits" in forecast or "1g." in forecast) == fits, forecast


def test_nothing_fits_after_a_cell_ran_out_of_memory(journal):
    written = journal()
    cell = written.cell(1)
    written.run(30, SLOW)
    written.finish(cell)
    page = written.page()
    assert "g." in page.status["diagnosis"]["forecast"]
    cell = written.cell(2)
    written.run(2, BUSY | {"mem_used": 79 * GIB})
    written.finish(cell, error="OutOfMemoryError")
    written.run(2, IDLE, page)
    assert page.entry("cell 2")["error"] == "OutOfMemoryError"
    assert page.status["diagnosis"]["forecast"] is None


def test_noise_alone_does_not_make_the_findings_anew(journal, monkeypatch):
    written = journal()
    written.cell(1)
    written.run(40, BUSY)
    page, judged, noise = written.page(), [], random.Random(1)
    monkeypatch.setattr(diagnosis, "find", lambda *arguments: judged.append(written.now) or [])
    for _ in range(32):
        written.run(1, BUSY | {name: noise.gauss(80, 2) for name in ("sm_active", "gpu_util")}, page)
    assert 0 < len({time for time in judged if time > 56}) <= 3
