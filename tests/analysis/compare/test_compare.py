from dataclasses import replace

import pytest

import gpuwidget as gw
from gpuwidget.units import GIB
from tests.analysis.runs import HEALTHY, gpu, one, run, whole_and_slice
from tests.analysis.studies import A100_80, timed


def test_thirty_percent_slower_on_half_a_gpu():
    comparison = gw.compare(*whole_and_slice())
    row = comparison.table.loc["slice"]
    assert row[["duration", "slowdown", "gpu_share", "cost"]].tolist() == pytest.approx([130, 1.3, 0.5, 0.65])
    assert (comparison.fastest, comparison.cheapest) == ("full", "slice")
    assert comparison.verdict == (
        "Choose “slice”: against “full” it is 30 % slower on half a GPU and costs 35 % less.\n"
        "If time matters most, take “full”."
    )


def test_activity_is_also_weighted_by_sm_count_and_a_slices_energy_is_not_ranked():
    comparison = gw.compare(*whole_and_slice())
    table = comparison.table
    assert table["sm_active"].tolist() == pytest.approx([56, 73])
    assert table["active_sms"].tolist() == pytest.approx([0.56 * 108, 0.73 * 42])
    assert table["peak_memory"].tolist() == [2 * GIB, GIB]
    assert table.loc["full", "energy"] == 18000
    assert table["energy"].isna().tolist() == [False, True]
    assert "— (shared board)" in comparison.details()


def test_energy_without_a_counter_is_estimated_and_said_to_be():
    comparison = gw.compare(whole_and_slice()[0], one(50, "log", power=200))
    assert comparison.table["energy"].tolist() == [18000, 10000]
    assert "The energy of “log” is estimated as mean power × time." in comparison.notes


def test_the_published_gromacs_table():
    """NJIT's Wulver documentation, "MIG performance testing": profile, seconds, rate, cost per performance."""
    published = {
        "whole": (None, 182.142, 20, 4.04756),
        "40gb": ("3g.40gb", 187.003, 12, 2.49336),
        "20gb": ("2g.20gb", 265.995, 8, 2.36439),
        "10gb": ("1g.10gb", 499.131, 6, 3.32717),
    }
    runs = [timed(label, row[1], row[0], A100_80) for label, row in published.items()]
    comparison = gw.compare(runs, rates={label: row[2] for label, row in published.items()})
    costs = [row[3] / 4.04756 for row in published.values()]
    assert comparison.table["cost"].tolist() == pytest.approx(costs, rel=1e-3)
    assert (comparison.fastest, comparison.cheapest) == ("whole", "20gb")
    assert comparison.verdict == (
        "Choose “40gb”: against “whole” it is 3 % slower on half a GPU and costs 38 % less.\n"
        "If time matters most, take “whole”. "
        "If cost matters most, take “20gb”."
    )


@pytest.mark.parametrize(
    ("profile", "share", "per_board"),
    [
        ("1g.5gb", 1 / 7, 7),
        ("1g.10gb", 1 / 4, 4),
        ("2g.10gb", 2 / 7, 3),
        ("3g.20gb", 1 / 2, 2),
        ("4g.20gb", 4 / 7, 1),
    ],
)
def test_only_whole_slices_fill_a_board(profile, share, per_board):
    row = gw.compare(timed("a", 100), timed("b", 200, profile)).table.loc["b"]
    assert row[["gpu_share", "throughput"]].tolist() == pytest.approx([share, per_board / 2])


def test_several_gpus_add_up_even_if_idle():
    four = run({gpu(i): HEALTHY if i else {"gpu_util": 0} for i in range(4)}, 40, label="four")
    comparison = gw.compare(timed("one", 100), four)
    assert comparison.table.loc["four", ["gpu_share", "cost", "throughput"]].tolist() == pytest.approx(
        [4, 1.6, 0.625]
    )
    assert "against “four” it is 2.5 times as slow on a whole GPU and costs 38 % less" in comparison.verdict
    assert any("were idle" in note for note in comparison.notes)


def test_a_difference_within_the_spread_of_repeats_is_a_tie():
    old = [timed("old", seconds) for seconds in (96, 100, 104)]
    tie = gw.compare(*old, timed("new", 103), timed("new", 105))
    assert tie.table.loc["old", ["runs", "duration", "duration_min", "duration_max"]].tolist() == [
        3,
        100,
        96,
        104,
    ]
    assert "is a tie" in tie.verdict
    assert "Nothing separates" in tie.verdict
    assert "3, ±4 %" in repr(tie)
    assert "Choose “old”: against “new” it is 10 % faster." in gw.compare(*old, timed("new", 110)).verdict
    assert "All 3 runs are repeats" in gw.compare(*old).verdict


def test_a_slice_that_ties_for_time_wins():
    light = timed("a", 100, load={"gpu_util": 93, "sm_active": 30})
    assert gw.compare(light, timed("b", 100.5, "3g.20gb")).verdict == (
        "Choose “b”: against “a” it is as fast on half a GPU and costs 50 % less."
    )


def test_one_label_on_different_hardware_is_no_repeat():
    table = gw.compare(*whole_and_slice(("run", "run"))).table
    assert list(table.index) == ["run (A100 40GB)", "run (3g.20gb of A100 40GB)"]


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (timed("b", 50, name="NVIDIA H100 80GB HBM3"), "different GPU models (A100 40GB and H100 80GB)"),
        (replace(timed("b", 50), time_estimated=True), "duration of “b” is estimated"),
        (replace(timed("b", 50), interrupted=True), "was interrupted"),
        (one(label="b", mem_used=GIB), "Activity was not measured for “b”"),
        (run({gpu(simulated=True): HEALTHY}, label="b"), "simulated"),
    ],
)
def test_what_could_mislead_is_in_the_verdict(other, said):
    assert said in gw.compare(timed("a", 100), other).verdict


@pytest.mark.parametrize("devices", [{gpu(kind="slice", gpu_share=None): HEALTHY}, {}])
def test_an_unknown_share_leaves_cost_unknown_until_rates_are_given(devices):
    runs = timed("a", 100), run(devices, label="b", duration=120)
    assert gw.compare(*runs).cheapest is None
    assert "Cost is unknown" in gw.compare(*runs).verdict
    assert gw.compare(*runs, rates={"a": 2, "b": 1}).table["cost"].tolist() == pytest.approx([1, 0.6])


def test_by_span_or_by_each_runs_own_cell(path):
    def with_cell(label, number, end, source):
        cell = {"name": f"cell {number}", "execution_count": number, "source_hash": source}
        spans = [{"name": "train", "start": 10, "end": end}, cell | {"start": 0, "end": end}]
        return run({gpu(): HEALTHY}, label=label, spans=spans)

    first = with_cell("a", 3, 50, "abc")
    with_cell("b", 7, 70, "abc").save(path)
    assert gw.compare(first, path, span="train").table["duration"].tolist() == [40, 60]
    by_cell = gw.compare(first, str(path), span=[3, 7])
    assert by_cell.table["duration"].tolist() == [50, 70]
    assert "The cells have the same source." in by_cell.notes
    assert "The cells' source differs." in gw.compare(first, with_cell("c", 3, 50, "xyz"), span=3).notes


@pytest.mark.parametrize(
    ("others", "keywords", "cause"),
    [
        ([], {}, "two runs or more"),
        ([42], {}, "recordings or paths"),
        ([run({})], {}, "no duration"),
        ([timed("b", 9)], {"span": "train"}, "no span or cell 'train'"),
        ([timed("b", 9)], {"span": ["train"]}, "one for each"),
        ([timed("b", 9)], {"rates": {"a": 1}}, "no rate for 'b'"),
        ([timed("b", 9)], {"rates": {"a": 1, "b": 0}}, "above 0"),
        ([timed("b", 9)], {"rates": [1, 2]}, "maps each label"),
    ],
)
def test_a_refusal_names_its_cause(others, keywords, cause):
    with pytest.raises(gw.Error, match=cause):
        gw.compare(timed("a", 10), *others, **keywords)


def test_a_dict_labels_its_runs():
    assert gw.compare({"a": timed("x", 10), "b": timed("x", 5)}).fastest == "b"
    repeated = gw.compare({"a": [timed("x", 10), timed("y", 11)], "b": timed("x", 5)})
    assert repeated.table["runs"].to_dict() == {"a": 2, "b": 1}


def test_a_report_is_not_saved_under_another_formats_name(tmp_path):
    with pytest.raises(gw.Error, match="HTML report"):
        gw.compare(*whole_and_slice()).save(tmp_path / "table.csv")
    assert list(tmp_path.iterdir()) == []
