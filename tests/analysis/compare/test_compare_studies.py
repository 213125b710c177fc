"""Folders, grids, the site's prices, and the forecast from a comparison."""

import math

import pytest

import gpuwidget as gw
from gpuwidget.analysis.compare import compare_runs
from tests.analysis.runs import gpu, run
from tests.analysis.studies import LIGHT, SITE, saved, timed, use_site


@pytest.mark.slow
def test_from_a_folder_the_baseline_is_the_whole_gpu_and_a_bad_file_is_a_note(tmp_path):
    saved(tmp_path, a=timed("small", 300, "1g.5gb"), b=timed("half", 130, "3g.20gb"))
    saved(tmp_path / "later", z=timed("whole", 100))
    (tmp_path / "bad.parquet").write_text("no recording")
    comparison = gw.compare(tmp_path)
    assert comparison.table["slowdown"].to_dict() == {"whole": 1, "half": 1.3, "small": 3}
    assert "1 of the files could not be read" in comparison.verdict
    assert "bad.parquet is damaged" in comparison.notes[-1]
    assert list(gw.compare(str(tmp_path / "[ab].parquet")).table.index) == ["half", "small"]
    assert list(gw.compare(gw.runs(tmp_path).query("label != 'half'")).table.index) == ["small", "whole"]
    ticked = [tmp_path / "a.parquet", tmp_path / "later/z.parquet"]
    assert list(compare_runs(ticked, whole_first=True).table.index) == ["whole", "small"]


def test_by_makes_a_grid_of_a_tag_against_hardware():
    runs = [
        timed("train", 60, rate=100, tags={"batch": 32}),
        timed("train", 60, rate=400, tags={"batch": 128}),
        timed("train", 60, "3g.20gb", rate=90, tags={"batch": "32"}),
        timed("train", 5, "3g.20gb", tags={"batch": 128}, info={"failure": "OutOfMemoryError"}),
    ]
    comparison = gw.compare(runs, by="batch")
    grid = comparison.grid()
    assert (list(grid.index), list(grid.columns)) == (["32", "128"], ["A100 40GB", "3g.20gb of A100 40GB"])
    assert grid.to_numpy().ravel() == pytest.approx([100, 90, 400, math.nan], nan_ok=True)
    assert "128    ◉ 400 (0.25×)  does not fit" in repr(comparison)
    with pytest.raises(gw.Error, match="No run has the tag 'bs'; they have 'batch'"):
        gw.compare(runs, by="bs")


def test_a_sweeps_baseline_is_the_fastest_run_on_the_whole_gpu(tmp_path, monkeypatch):
    use_site(monkeypatch, tmp_path)
    runs = [timed("t", 900, tags={"batch": 2}), timed("t", 100, tags={"batch": 64})]
    runs += [timed("t", 130, "3g.20gb", tags={"batch": 64})]
    table = compare_runs(runs, by="batch", whole_first=True).table
    assert list(table.index) == ["t (A100 40GB, batch=64)", "t (A100 40GB, batch=2)", "t (3g.20gb, batch=64)"]
    assert table["cost"].tolist() == pytest.approx([1, 9, 0.78])
    assert gw.compare(runs, by="batch").table["slowdown"].tolist() == pytest.approx([1, 1 / 9, 13 / 90])


def test_the_sites_prices_decide_and_the_verdict_ends_with_its_line(tmp_path, monkeypatch):
    runs = timed("whole", 3600), timed("half", 4680, "3g.20gb"), timed("small", 14400, "1g.5gb")
    assert gw.compare(runs).choice == "small"
    use_site(monkeypatch, tmp_path)
    comparison = gw.compare(runs)
    assert comparison.table["price"].tolist() == pytest.approx([20, 15.6, 24])
    assert comparison.verdict.splitlines() == [
        "Choose “half”: against “whole” it is 30 % slower on half a GPU and costs 22 % less.",
        "If time matters most, take “whole”. For “half”:",
        "#SBATCH --gres=gpu:a100_20g:1",
    ]
    assert "15.6 SU" in repr(comparison)


def test_what_the_site_does_not_offer_is_never_the_choice(tmp_path, monkeypatch):
    use_site(monkeypatch, tmp_path)
    comparison = gw.compare(timed("whole", 100), timed("half", 130, "3g.20gb"), timed("2g", 131, "2g.10gb"))
    assert (comparison.choice, comparison.cheapest) == ("half", "half")
    assert "This site does not offer the hardware of “2g”." in comparison.verdict
    assert "2g.10gb" not in repr(
        gw.compare(timed("whole", 100, load=LIGHT), timed("a", 300, "1g.5gb", load=LIGHT))
    )


def test_rates_by_profile_and_a_label_wins():
    two = run({gpu(0): LIGHT, gpu(1): LIGHT}, 100, label="two")
    runs = timed("one", 100), two, timed("a", 100, "3g.20gb"), timed("b", 100, "3g.20gb")
    assert gw.compare(runs, rates={"whole": 20, "3g.20gb": 12, "b": 5}).table["rate"].tolist() == [
        20,
        40,
        12,
        5,
    ]
    with pytest.raises(gw.Error, match=r"no rate for 'a' and 'b'.*profile '3g.20gb'"):
        gw.compare(runs, rates={"whole": 20})


def test_a_bad_site_file_is_named_with_its_key(tmp_path, monkeypatch):
    use_site(monkeypatch, tmp_path, '[[offer]]\ngpu = "A100"\nprice = "dear"\n')
    with pytest.raises(gw.Error, match=r"site\.toml is wrong: price of offer 1"):
        gw.compare(timed("a", 10), timed("b", 10))


def test_the_forecast_runs_through_the_measured_speeds_and_ignores_a_crashed_repeat():
    whole, small = (
        timed("whole", 60, rate=300, load=LIGHT),
        timed("small", 60, "1g.5gb", rate=100, load=LIGHT),
    )
    crashed = timed("small", 2, "1g.5gb", info={"failure": "OutOfMemoryError"})
    table = gw.compare(whole, crashed, small).forecast()
    assert table.index[table["measured"]].tolist() == ["1g.5gb"]
    assert table.loc["1g.5gb", ["slowdown", "cost", "memory"]].tolist() == pytest.approx([3, 3 / 7, "fits"])
    assert 1 < table["slowdown"]["3g.20gb"] < table["slowdown"]["2g.10gb"] < 3
    with pytest.raises(gw.Error, match="two sizes"):
        gw.compare(whole, crashed).forecast()


def test_no_table_prints_an_exponent():
    comparison = gw.compare(timed("a", 0.7, load=LIGHT), timed("b", 9e5, load=LIGHT), rates={"whole": 0.01})
    for table in (comparison.table[["peak_memory", "price", "duration"]], comparison.table):
        for text in (repr(table), table._repr_html_()):
            assert "e+" not in text
            assert "e-0" not in text
    assert "2147483648" in repr(comparison.table[["peak_memory"]])


def test_an_offer_without_a_price_leaves_only_its_own_cost_unknown(tmp_path, monkeypatch):
    use_site(monkeypatch, tmp_path, SITE.replace("price = 6\n", ""))
    whole, small = timed("whole", 100), timed("small", 300, "1g.5gb")
    comparison = gw.compare(whole, timed("half", 190, "3g.20gb"), small)
    assert comparison.table["cost"].tolist() == pytest.approx([1, 1.14, math.nan], nan_ok=True)
    assert comparison.choice == "whole"
    assert "The site has no price for the hardware of “small”" in comparison.warnings[0]
    assert gw.compare(whole, small).choice is None


def test_a_site_file_for_other_hardware_is_a_warning(tmp_path, monkeypatch):
    use_site(monkeypatch, tmp_path, SITE.replace("A100 40GB", "H100"))
    whole = timed("whole", 100, load=LIGHT)
    assert "site file has no offer for A100 40GB" in gw.compare(whole, timed("half", 130, "3g.20gb")).verdict
    assert "site file has no offer for the A100 40GB" in whole.forecast().attrs["recommendation"]
