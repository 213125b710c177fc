"""The largest batch that each slice should hold."""

import pytest

import gpuwidget as gw
from gpuwidget.units import GIB
from tests.analysis.runs import HEALTHY, counted
from tests.analysis.studies import timed, use_site


def tagged(batch, gib, profile=None, **facts):
    load = HEALTHY | {"mem_used": gib * GIB}
    return timed(f"{profile}-{batch}", 60, profile, load=load, tags={"batch_size": batch}, **facts)


def test_a_line_through_two_sizes_gives_each_offered_slice_its_batch(tmp_path, monkeypatch):
    use_site(monkeypatch, tmp_path)
    comparison = gw.compare(tagged(32, 6), tagged(64, 10))  # That is 2 GiB, and 1/8 GiB for each sample.
    table = comparison.largest_batches()
    assert list(table.index) == ["whole", "3g.20gb", "1g.5gb"]
    assert table["largest_batch"].tolist() == [int((0.92 * size / GIB - 2) * 8) for size in table["memory"]]
    assert "The largest batch that should fit (an estimate)" in repr(comparison)


def test_the_batch_size_of_an_untagged_run_is_its_samples_per_step():
    def counting(batch, gib):
        work = counted([5 * batch] * 60, source="torch") + counted([5] * 60, "steps", source="torch")
        return timed(f"b{batch}", 60, load=HEALTHY | {"mem_used": gib * GIB}, work=work)

    expected = gw.compare(tagged(32, 14), tagged(64, 18)).largest_batches()["largest_batch"]
    assert gw.compare(counting(32, 14), counting(64, 18)).largest_batches()["largest_batch"].equals(expected)
    assert expected["1g.5gb"] == 0


def test_what_was_seen_to_fit_or_to_fail_overrules_the_line():
    runs = (
        tagged(8, 3),
        tagged(21, 4.7, "1g.5gb"),
        tagged(40, 9.7, "2g.10gb", info={"failure": "OutOfMemoryError"}),
    )
    sizes = gw.compare(runs).largest_batches()["largest_batch"]
    assert (sizes["1g.5gb"], sizes["2g.10gb"]) == (21, 21)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (tagged(32, 6, "3g.20gb"), "two batch sizes"),
        (tagged(64, 6), "does not rise"),
        (tagged(64, 3), "does not rise"),
    ],
)
def test_runs_that_show_no_slope_give_no_estimate(other, cause):
    comparison = gw.compare(tagged(32, 6), other)
    assert "largest batch" not in repr(comparison)
    with pytest.raises(gw.Error, match=cause):
        comparison.largest_batches()


def test_the_sites_threshold_decides_how_much_memory_is_left_spare(tmp_path, monkeypatch):
    use_site(monkeypatch, tmp_path, "offer = []\n[thresholds]\nmemory_full = 50")
    table = gw.compare(tagged(32, 6), tagged(64, 10)).largest_batches()
    assert table["largest_batch"]["whole"] == int((table["memory"]["whole"] / GIB / 2 - 2) * 8)
    assert "with 50 % of the device spare" in table.attrs["notes"][0]
