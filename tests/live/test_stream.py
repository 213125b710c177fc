"""What pages are sent and when, how a run's end shows, and the Save button."""

import threading

import numpy as np
import pytest

import gpuwidget as gw
from gpuwidget.live import messages
from gpuwidget.live.feed import FeedOpener
from gpuwidget.live.stream import Stream
from gpuwidget.units import GIB
from tests.helpers import wait_for
from tests.live.journals import BUSY, IDLE, Page


def test_a_page_that_comes_late_holds_what_one_that_stayed_does(journal):
    written = journal(2)
    early = written.page()
    for count in (1, 2):
        cell = written.cell(count)
        written.run(3, BUSY, early)
        written.finish(cell)
    written.run(1, IDLE, early)
    late = Page(early.stream)
    assert len(late.rows()) == 14
    np.testing.assert_array_equal(early.rows(), late.rows())
    assert (early.entries, early.devices, early.status) == (late.entries, late.devices, late.status)


def test_an_unused_panel_falls_silent_and_comes_back_with_no_hole(journal):
    written = journal()
    page = written.page(idle_timeout=5)
    written.run(7, IDLE, page)
    sent = page.messages
    written.run(20, IDLE, page)
    assert (page.status["state"], page.messages) == ("resting", sent)
    page.ask("touch")
    assert (page.status["state"], len(page.rows())) == ("live", 27)
    written.cell(1)
    written.run(8, IDLE, page)
    assert page.status["state"] == "live"


def test_a_stream_without_samples_still_speaks_and_gives_their_age(journal):
    written = journal()
    written.run(2, BUSY)
    page, ages = written.page(), []
    page.stream.subscribe(lambda content, buffers: ages.append(content["age"]))
    written.now += 5
    page.stream.turn()
    assert ages[-1] == pytest.approx(5, abs=1)


def test_a_failure_is_a_banner_until_a_turn_succeeds_and_costs_no_sample(journal, monkeypatch):
    written = journal()
    page = written.page()
    with monkeypatch.context() as patch:
        patch.setattr(messages, "_update", _failing_once(messages._update))
        written.run(1, BUSY, page)
    assert "ZeroDivisionError" in page.status["notices"][0]
    assert "error" in page.ask("figures", range={"start": 2, "end": 1}, devices=[], metrics=[])
    written.run(1, BUSY, page)
    assert (page.status["notices"], len(page.rows()), page.figures(0, 2)["overall"]["busy"]) == ([], 2, 95)


def _failing_once(function):
    outcomes = iter([lambda *_: 1 / 0])
    return lambda *arguments: next(outcomes, function)(*arguments)


def test_a_missing_file_is_said_once_and_shown_when_it_comes(journal, tmp_path):
    page = Page(Stream(FeedOpener("follow", tmp_path / "run.parquet"), 600))
    page.stream.turn()
    assert (page.messages, "no longer exists" in page.status["notices"][0]) == (1, True)
    journal().run(2, BUSY, page)
    assert (page.status["state"], page.status["notices"], len(page.rows())) == ("live", [], 2)


def test_a_damaged_file_is_unreadable_and_is_read_once_and_a_log_is_followed_until_it_falls_silent(
    tmp_path, monkeypatch
):
    log, now, reads = tmp_path / "smi.csv", [0.0], []
    load = gw.load
    monkeypatch.setattr(
        "gpuwidget.loading.load", lambda *given, **hints: reads.append(1) or load(*given, **hints)
    )
    log.write_text("no log")
    page = Page(Stream(FeedOpener("follow", log, clock=lambda: now[0], hints={"interval": 2}), 1e9))

    def after(seconds, text=None):
        if text:
            log.write_text(text)
        now[0] += seconds
        page.stream.turn()
        return page.status["state"], len(page.rows())

    assert (after(100), len(reads)) == (("unreadable", 0), 1)
    assert "smi.csv is not" in page.status["notices"][0]
    assert after(100, "index, utilization.gpu [%]\n" + "0, 5 %\n" * 3) == ("live", 3)
    assert after(100, "index, utilization.gpu [%]\n" + "0, 5 %\n" * 5) == ("live", 5)
    assert (after(100), page.status["interval"], page.status["notices"][1:]) == (("finished", 5), 2, [])


@pytest.mark.parametrize("mode", ["local", "saved"])
def test_a_typo_in_the_site_file_is_a_notice_above_the_samples(journal, tmp_path, monkeypatch, mode):
    (tmp_path / "site.toml").write_text("[treshold]")
    monkeypatch.setenv("GPUWIDGET_CONFIG", str(tmp_path / "site.toml"))
    written = journal()
    written.run(20, BUSY)
    page = written.page(mode)
    assert (len(page.rows()), page.status["diagnosis"]) == (20, None)
    assert any("treshold" in notice for notice in page.status["notices"])


def test_a_killed_job_reads_interrupted_and_its_next_start_is_picked_up(journal):
    first = journal()
    first.run(5, BUSY)
    page = first.page("follow")
    assert page.status["state"] == "live"
    first.now += 100
    page.stream.turn()
    assert page.status["state"] == "interrupted"

    first.path.rename(first.path.with_name("older.journal"))
    journal().run(2, IDLE, page)
    assert (page.status["state"], len(page.rows())) == ("live", 2)


def test_a_followed_job_becomes_its_sealed_file(journal, path):
    written = journal()
    written.run(3, BUSY)
    page = written.page("follow")
    written.end()
    gw.load(written.path).save(path)
    written.path.unlink()
    page.stream.turn()
    assert (page.status["state"], len(page.rows())) == ("finished", 3)


def test_a_dead_kernels_panel_names_the_cell_and_memory_and_can_be_saved(journal, tmp_path):
    written = journal()
    written.cell(7, "big()")
    written.run(4, BUSY | {"mem_used": 79 * GIB})
    page = written.page()
    written.event("info", ended="kernel_died")
    written.end(interrupted=True)
    page.stream.turn()
    said = " ".join(page.status["ending"])
    assert (page.status["state"], page.status["cellRunning"]) == ("failed", False)
    assert "cell [7] (big())" in said
    assert "79.0 GiB of 79.6 GiB" in said
    page.ask("save", path=str(tmp_path / "night"))
    assert gw.load(tmp_path / "night.parquet").interrupted


def test_trouble_is_said_once_for_all_the_devices_that_have_it(journal):
    written = journal(3)
    page = written.page()
    for device in written.devices[1:]:
        written.event("problem", device=device.id, message="It has fallen off the bus.", code="lost")
    written.run(1, [BUSY, {}, {}], page)
    assert page.status["notices"] == ["GPU 1, GPU 2: It has fallen off the bus."]
    assert [device["trouble"] for device in page.devices.values()] == [None, "lost", "lost"]


@pytest.mark.parametrize(
    ("typed", "refusal"),
    [("train.py", "not a recording"), ("run", "being recorded"), ("data", "not a recording")],
)
def test_save_displaces_neither_another_file_nor_a_journal(journal, tmp_path, typed, refusal):
    written = journal()
    written.run(2, BUSY)
    for name in ("train.py", "data.parquet"):
        (tmp_path / name).write_text("mine")
    before = set(tmp_path.iterdir())
    assert refusal in written.page("follow").ask("save", path=str(tmp_path / typed))["error"]
    assert set(tmp_path.iterdir()) == before


def test_save_completes_the_name_and_keeps_an_older_recording(journal, tmp_path):
    written = journal()
    page = written.page()
    for _ in range(2):
        written.run(2, BUSY)
        page.ask("save", path=str(tmp_path / "lr0.1"))
    saved = gw.load(tmp_path / "lr0.1.parquet")
    assert (saved.label, saved.interrupted, len(saved.samples)) == ("lr0.1", False, 4)
    assert len(list(tmp_path.glob("lr0*"))) == 2


def test_a_page_that_comes_does_not_wait_out_the_pace_of_an_unwatched_stream(journal, monkeypatch):
    monkeypatch.setattr("gpuwidget.live.stream.UNWATCHED_SECONDS", 1000)
    written = journal()
    stream = Stream(FeedOpener("local", written.path), 1e9)
    thread = threading.Thread(target=stream.run, daemon=True)
    thread.start()
    page = Page(stream)
    written.run(1, BUSY)
    wait_for(lambda: len(page.rows()) == 1)
    stream.close()
    wait_for(lambda: not thread.is_alive())
