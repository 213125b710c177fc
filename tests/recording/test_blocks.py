"""A recording that is read in blocks from its file gives what the same recording gives when it is loaded whole."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwidget as gw
from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.tables import breakdown
from gpuwidget.analysis.figures.traces import trace
from gpuwidget.analysis.findings import find
from gpuwidget.analysis.timeline import work
from gpuwidget.recording import blocks, files, schema, storage
from gpuwidget.report.export import summary_json
from gpuwidget.report.summary import summary_text
from tests.analysis.runs import one
from tests.cli.in_process import cli
from tests.recording.random_runs import random_run, store
from tests.recording.test_format import JOURNAL, KEPT, PARQUET, rewrite
from tests.recording.test_round_trip import assert_same

LONG = ("samples", "host", "work", "stacks")


@pytest.fixture(autouse=True)
def every_table_is_long(monkeypatch):
    monkeypatch.setattr(storage, "MANY_ROWS", 0)


def assert_close(ours, theirs, at=""):
    """Sums that are taken in another order differ in their last digits."""
    if isinstance(ours, dict):
        assert list(ours) == list(theirs), at
        for key in ours:
            assert_close(ours[key], theirs[key], f"{at}/{key}")
    elif isinstance(ours, list | tuple):
        assert len(ours) == len(theirs), at
        for number, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_close(*pair, f"{at}/{number}")
    elif isinstance(ours, float | np.ndarray):
        assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-9, nan_ok=True), at
    else:
        assert ours == theirs, at


def assert_same_answers(unread, whole):
    assert_close(summary_json(unread), summary_json(whole))
    for metric in ("speed", "busy", "energy"):
        assert_close(trace(unread, metric, 40), trace(whole, metric, 40), metric)
    assert blocks.is_unread(unread, "samples")
    for table in schema.GROWING:
        pd.testing.assert_frame_equal(getattr(unread, table), getattr(whole, table), rtol=1e-9, obj=table)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_figures_findings_breakdown_and_charts_do_not_depend_on_the_blocks(path, seed):
    store(random_run(seed), path, groups=(2, 3, 4, 2, 7)[seed % 5])
    span = (None, "epoch", None, "step", "train")[seed // 2 % 5]
    devices = [0] if seed % 6 == 5 else None
    assert_same_answers(*(gw.load(path, lazy=lazy, devices=devices).during(span) for lazy in (True, False)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4, 6, 7])
def test_the_summary_that_ends_record_leaves_the_spans_and_the_long_tables_on_disk(path, monkeypatch, seed):
    store(random_run(seed), path, groups=2)
    gather, whole = blocks.gathered, []
    monkeypatch.setattr(blocks, "gathered", lambda *given: whole.append(given[1]) or gather(*given))
    said = summary_text(gw.load(path, lazy=True).masked(), brief=True)
    assert said == summary_text(gw.load(path), brief=True)
    assert set(whole) == {"processes", "allocator"}


@pytest.mark.parametrize("groups", [3, 12])
def test_blocks_give_the_rows_in_the_order_of_the_whole_table(path, groups):
    run = random_run(groups + 1, seconds=41)
    run.host.loc[[3, 20], "elapsed"] = np.nan
    store(blocks.changed(run, work=run.work[:24], stacks=run.stacks[:24]), path, groups)
    unread = gw.load(path, lazy=True)
    reports = [set(block["elapsed"]) for block in blocks.blocks(unread, "stacks", ["elapsed"])]
    assert sum(map(len, reports)) == len(set().union(*reports))
    assert_same(unread, gw.load(path))


def test_a_span_around_the_whole_run_does_not_make_one_block_of_all_the_others(path):
    store(random_run(1), path, groups=7)
    sizes = [len(block) for block in blocks.blocks(gw.load(path, lazy=True), "spans", ["name"])]
    assert sum(sizes) == 33
    assert max(sizes) <= 10


@pytest.mark.parametrize("file", sorted(KEPT.glob("*.parquet")), ids=lambda file: file.stem)
def test_the_files_of_earlier_releases_give_the_same(file):
    assert_same_answers(gw.load(file, lazy=True), gw.load(file))


def test_a_file_whose_groups_mix_the_kinds_of_rows_gives_the_same(path):
    assert_same_answers(gw.load(rewrite(path), lazy=True), gw.load(PARQUET))


def on_disk_and_whole(monkeypatch, answer):
    unread = answer()
    monkeypatch.setattr(storage, "MANY_ROWS", 10**9)
    return unread, answer()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seeds", "options"),
    [((1, 9), []), ((4, 12), []), ((0, 3), ["--span", "epoch", "--work", "step"])],
    ids=["scripts", "failed notebooks", "span"],
)
def test_a_comparison_does_not_depend_on_the_blocks(tmp_path, monkeypatch, seeds, options):
    paths = [store(random_run(seed), tmp_path / f"{seed}.parquet", groups=2) for seed in seeds]
    gather, whole = blocks.gathered, []
    monkeypatch.setattr(blocks, "gathered", lambda *given: whole.append(given[1]) or gather(*given))
    answers = on_disk_and_whole(
        monkeypatch, lambda: json.loads(cli("compare", *paths, *options, "--json").stdout)
    )
    assert len(answers[0]["table"]) == len(seeds)
    assert_close(*answers)
    assert whole
    assert not set(whole) & set(LONG)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "options"),
    [("samples", []), ("spans", []), ("samples", ["--span", "epoch"]), ("stacks", ["--span", "epoch"])],
    ids=["samples", "spans", "samples of a span", "stacks of a span"],
)
def test_a_csv_export_does_not_depend_on_the_blocks(path, monkeypatch, table, options):
    store(random_run(4), path, groups=2)
    unread, whole = on_disk_and_whole(
        monkeypatch, lambda: cli("export", path, "--table", table, *options).stdout
    )
    assert whole.count("\n") > 3
    assert "secret" not in unread
    if table == "samples" and options:  # The running total of energy is summed in another order.
        unread, whole = (pd.read_csv(io.StringIO(text)).round(6).to_csv() for text in (unread, whole))
    assert unread == whole


@pytest.mark.slow
def test_the_other_exports_do_not_depend_on_the_blocks(path, monkeypatch):
    store(random_run(7), path, groups=2)

    def exported():
        assert cli("export", path, "-o", path.with_name("copy.parquet")).returncode == 0
        page, data = (cli("export", path, "--format", kind).stdout for kind in ("html", "json"))
        return page, json.loads(data), gw.load(path.with_name("copy.parquet"))

    unread, whole = on_disk_and_whole(monkeypatch, exported)
    assert "<svg" in whole[0]
    assert_close(unread[:2], whole[:2])
    assert_same(unread[2], whole[2])


@pytest.mark.parametrize(
    "happen",
    [
        lambda path, _: path.unlink(),
        lambda path, other: other.replace(path),
        lambda path, other: gw.load(other).save(path),
        lambda path, _: os.utime(path, (0, 0)),
    ],
    ids=["removed", "replaced", "saved over", "touched"],
)
def test_an_open_recording_outlives_its_name(path, happen):
    whole = gw.load(store(random_run(1), path, groups=2))
    unread = gw.load(path, lazy=True)
    happen(path, store(random_run(2), path.with_name("other.parquet"), groups=2))
    assert_same(unread, whole)


@pytest.mark.parametrize("cut", [False, True], ids=["copied over", "cut short"])
def test_a_file_that_is_overwritten_in_place_is_an_error_and_never_another_runs_figures(path, cut):
    """The two files have their samples at the same places, so each page's checksum holds."""
    one(gpu_util=50.0, label="one").save(path)
    one(gpu_util=60.0, label="other").save(other := path.with_name("other.parquet"))
    unread = gw.load(path, lazy=True)
    os.truncate(path, 100) if cut else shutil.copyfile(other, path)
    with pytest.raises(gw.Error, match="was overwritten while it was open"):
        unread.summary()


@pytest.mark.parametrize("link", [None, os.symlink, os.link], ids=["same name", "symlink", "hard link"])
def test_an_export_never_harms_the_file_that_it_reads(path, link):
    before = store(random_run(1), path, groups=2).read_bytes()
    output = path.with_name("link.parquet") if link else path
    if link:
        link(path, output)
    done = cli("export", path, "--span", "epoch", "-o", output)
    assert path.read_bytes() == before
    if link is os.link:
        assert gw.load(output).duration == pytest.approx(47.2)
    else:
        assert "is also being read" in done.stderr


@pytest.mark.parametrize("room", [True, False], ids=["room for a copy", "no room"])
def test_a_long_journal_is_read_through_a_temporary_file(path, monkeypatch, room):
    shutil.copy(JOURNAL, files.journal_path(path))
    scratch = path.with_name("scratch")
    scratch.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    monkeypatch.setattr("gpuwidget.loading.LONG_JOURNAL", 0)
    if not room:
        monkeypatch.setattr("tempfile.TemporaryFile", lambda: Path("/dev/full").open("wb"))  # noqa: SIM115
    run = gw.load(path, lazy=True)
    assert blocks.is_unread(run, "samples") == room
    assert not list(scratch.iterdir())
    assert_same(run, gw.load(path))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 8, 11])
def test_joining_a_long_runs_rows_of_work_keeps_its_speed_and_its_parts(monkeypatch, seed):
    run = random_run(seed, seconds=400)
    single = Figures(run)
    expected = single.main_speed, breakdown(single.timeline), [finding.code for finding in find(single)]
    monkeypatch.setattr(work, "MOST_SINGLE_ROWS", 0)
    monkeypatch.setattr(work, "_ROWS_PER_AGE", 30)
    joined = Figures(run)
    assert len(joined.main_speed.rows) < len(expected[0].rows) / 2
    assert joined.main_speed.amount == pytest.approx(expected[0].amount)
    assert joined.main_speed.rate == pytest.approx(expected[0].rate, rel=0.002)
    assert joined.main_speed.waiting == pytest.approx(expected[0].waiting, abs=0.002, nan_ok=True)
    pd.testing.assert_frame_equal(breakdown(joined.timeline), expected[1], rtol=0.002)
    assert [finding.code for finding in find(joined)] == expected[2]


@given(st.lists(st.lists(st.integers(0, 9), max_size=6), max_size=4).filter(any))
def test_the_median_of_parts_is_that_of_the_whole(parts):
    assert blocks.median(map(np.array, parts)) == np.median(np.concatenate(parts))
