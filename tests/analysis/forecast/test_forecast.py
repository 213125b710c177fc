from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwidget as gw
from gpuwidget.analysis import forecast
from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.forecast import recommend
from gpuwidget.offers import Offer, Site, using_site
from gpuwidget.offers.partitions import Partition
from gpuwidget.profiles import MODELS
from gpuwidget.units import GIB, MIB
from tests.analysis.runs import gpu, one, run, sliced
from tests.analysis.studies import use_site

MISO = Path(__file__).parents[3] / "benchmarks/forecast/mig-runtimes.csv"

LOAD = {"gpu_util": 70, "mem_util": 30, "power": 160, "mem_used": 6 * GIB}


@pytest.mark.slow
@pytest.mark.parametrize("with_power", [True, False])
def test_nvidia_smi_logs_of_the_timed_workloads_are_forecast_well(tmp_path, with_power):
    errors = []
    for number, row in pd.read_csv(MISO).iloc[::2].iterrows():
        power = f"{row.power} W" if with_power else "[N/A]"
        line = f"NVIDIA A100-PCIE-40GB, {row.gpu_util} %, {row.mem_util} %, {row.mem_used_mib} MiB, {power}, 250 W\n"
        header = "name, utilization.gpu [%], utilization.memory [%], memory.used [MiB], power.draw [W], power.limit [W]"
        log = tmp_path / f"{number}.csv"
        log.write_text(f"{header}\n{line * 5}")
        table = gw.load(log).forecast()
        actual = (row.iloc[7:] / row["7g.40gb"]).astype(float).dropna()
        errors += list(table["slowdown"][actual.index] / actual - 1)
        assert "unlikely" not in set(table["memory"][actual.index])
        assert with_power != any("utilization alone" in note for note in table.attrs["notes"])
    assert np.abs(errors).mean() < 0.12


@pytest.mark.slow
@given(
    st.sampled_from(MODELS), st.floats(3, 100), st.none() | st.floats(0, 100), st.none() | st.floats(0, 300)
)
def test_ranges_are_ordered_and_smaller_slices_are_no_faster(model, busy, mem_util, power):
    device = gpu(name=f"NVIDIA {model.name}", mem_total=model.mem_total)
    table = run({device: {"gpu_util": busy, "mem_util": mem_util, "power": power}}, 5).forecast()
    assert list(table.index) == [profile.name for profile in model.profiles]
    assert (
        (table["low"] >= 1) & (table["low"] <= table["slowdown"]) & (table["slowdown"] <= table["high"])
    ).all()
    assert table["slowdown"].is_monotonic_decreasing
    assert table["cost"].tolist() == pytest.approx(table["slowdown"] * table["gpu_share"])
    assert set(table["memory"]) == {"unknown"}


def recommendation(recording, **keywords):
    return forecast.recommendation(Figures(recording), **keywords)


def forecast_from_runs(runs, times):
    return forecast.forecast_from_runs(
        {label: list(map(Figures, each)) for label, each in runs.items()}, times
    )


def test_idle_stretches_do_not_slow_down():
    working = np.arange(120) < 30
    paused = one(**{name: np.where(working, value, 0) for name, value in LOAD.items()}).forecast()
    assert (paused["slowdown"] - 1).tolist() == pytest.approx((one(**LOAD).forecast()["slowdown"] - 1) / 4)


def test_power_counts_as_a_fraction_of_its_limit():
    doubled = run({gpu(power_limit=500.0): LOAD | {"power": 320}}).forecast()
    assert doubled["slowdown"].tolist() == pytest.approx(one(**LOAD).forecast()["slowdown"])


def test_a_kernel_that_fills_one_sm_does_not_slow_down():
    assert one(gpu_util=99, mem_util=0, sm_active=0.75).forecast()["slowdown"].max() < 1.05


def test_other_gpus_are_an_extrapolation_with_a_wider_range():
    known = one(**LOAD).forecast()
    other = run({gpu(name="NVIDIA A100 80GB PCIe", mem_total=81920 * MIB): LOAD}).forecast()
    assert other.loc["3g.40gb", "slowdown"] == known.loc["3g.20gb", "slowdown"]
    assert other.loc["3g.40gb", "high"] > known.loc["3g.20gb", "high"]
    assert "extrapolation" in " ".join(other.attrs["notes"])
    assert "extrapolation" not in " ".join(known.attrs["notes"])
    assert "six training workloads on one A100" in known.attrs["notes"][0]


def test_memory_fits_may_fit_or_is_unlikely_to():
    table = one(**LOAD | {"mem_used": 12000 * MIB}).forecast()
    assert table.loc[["3g.20gb", "2g.10gb", "1g.5gb"], "memory"].tolist() == ["fits", "may fit", "unlikely"]


@pytest.mark.parametrize(
    ("load", "opening"),
    [
        ({"gpu_util": 39, "mem_util": 1, "power": 67, "mem_used": GIB}, "Fits 1g.5gb"),
        ({"gpu_util": 39, "mem_util": 1, "power": 67, "mem_used": 30 * GIB}, "May fit 3g.20gb"),
        ({"gpu_util": 39, "mem_util": 1}, "If it fits 1g.5gb"),
        ({"gpu_util": 97, "mem_util": 83, "power": 240, "mem_used": GIB}, "Keep the whole GPU"),
    ],
)
def test_the_recommendation_ends_by_suggesting_the_real_run(load, opening):
    said = recommendation(one(**load))
    assert said.startswith(opening)
    assert said.endswith("and compare.")


@pytest.mark.parametrize("load", [{"gpu_util": 39, "mem_util": 1, "power": 67}, {"gpu_util": 45}])
def test_advice_for_a_slice_with_less_memory_says_what_was_held(load):
    assert "It held 35.0 GiB, more than the slice has" in recommendation(one(**load, mem_used=35 * GIB))
    assert "It held" not in recommendation(one(**load, mem_used=GIB))


def test_a_run_that_filled_its_gpu_is_advised_no_slice_with_less_memory():
    table = one(gpu_util=39, mem_util=1, power=67, mem_used=38 * GIB).forecast()
    assert table["memory"]["3g.20gb"] == "unlikely"
    assert recommend(table).startswith("Keep the whole GPU")


def test_idle_gpus_beside_the_one_that_worked_are_ignored():
    table = run({gpu(): {"gpu_util": 0}, gpu(1): LOAD}).forecast()
    pd.testing.assert_frame_equal(table, one(**LOAD).forecast())


@pytest.mark.parametrize(
    ("recording", "cause"),
    [
        (run({}), "no GPU"),
        (run({gpu(name="NVIDIA A100-SXM-64GB", mem_total=64 * GIB): LOAD}), "No MIG profiles are known"),
        (run({replace(sliced()[1], profile=None): LOAD}), "profile="),
        (run({replace(sliced()[1], profile="1c.3g.20gb"): LOAD}), "no forecast from 1c.3g.20gb"),
        (run({gpu(): LOAD, gpu(1): LOAD}), "used 2"),
        (run({gpu(name="Tesla V100"): LOAD}), "No MIG profiles are known for Tesla V100"),
        (run({gpu(name=None): LOAD}), "gpu="),
        (one(mem_used=GIB), "utilization"),
        (one(gpu_util=0), "idle"),
    ],
)
def test_a_refusal_names_its_cause(recording, cause):
    with pytest.raises(gw.Error, match=cause):
        recording.forecast()
    assert recommendation(recording) is None


def on_slice(profile="3g.20gb", facts=(), **metrics):
    board, mine = sliced(profile)
    return run({board: {"power": 100}, mine: {"mem_used": GIB, **metrics}}, label=profile, **dict(facts))


def waited(share, **metrics):
    rows = {"elapsed": np.arange(1, 121), "dt": 1, "unit": "steps", "amount": 5, "source": "track"}
    return run({gpu(): metrics}, work=pd.DataFrame(rows | {"waiting": share}))


def test_a_range_that_cannot_decide_names_the_slice_to_measure():
    table = one(gpu_util=45, mem_used=6 * GIB).forecast()
    assert (table.attrs["choice"], table.attrs["measure_next"]) == (None, "1g.10gb")
    assert "Measure 1g.10gb next" in recommend(table)
    assert "Fits" not in recommend(table)


def test_only_the_part_of_a_step_that_is_not_waiting_scales():
    steady = waited(0, gpu_util=90, mem_util=60).forecast().loc["1g.5gb"]
    stalled = waited(0.7, gpu_util=27, mem_util=18).forecast()
    assert stalled.loc["1g.5gb", "slowdown"] == pytest.approx(0.7 + 0.3 * steady["slowdown"])
    assert stalled.loc["1g.5gb", "high"] == pytest.approx(0.7 + 0.3 * steady["high"])
    # A loader that works ahead would hide the wait.
    assert stalled.loc["1g.5gb", "low"] == pytest.approx(0.3 * steady["low"])
    assert "waited for data 70 %" in " ".join(stalled.attrs["notes"])


def test_a_measured_wait_narrows_the_range_from_busy_alone():
    unknown, known = (r.forecast()["high"]["1g.5gb"] for r in (one(gpu_util=30), waited(0.65, gpu_util=30)))
    assert unknown > 7
    assert known < 0.65 + 0.35 * 7.7


def test_work_that_goes_on_while_the_loop_waits_still_scales():
    overlapped = waited(0.6, gpu_util=100, mem_util=60).forecast()["slowdown"]
    assert overlapped.tolist() == pytest.approx(one(gpu_util=100, mem_util=60).forecast()["slowdown"])


@pytest.mark.parametrize(
    ("metrics", "saturated", "words"),
    [
        ({"engine_active": 98, "sm_active": 80}, True, "This slice is saturated."),
        ({"engine_active": 98, "sm_active": 5}, False, "This slice is not saturated. Fits 1g.5gb"),
        ({"engine_active": 12}, False, "This slice is not saturated. Fits 1g.5gb"),
        ({}, None, "Measure 1g.5gb next"),
    ],
)
def test_a_slice_forecasts_the_smaller_ones(metrics, saturated, words):
    table = on_slice(**metrics).forecast()
    assert list(table.index) == ["1g.5gb", "1g.10gb", "2g.10gb", "3g.20gb"]
    assert table.loc["3g.20gb", ["slowdown", "low", "high", "cost"]].tolist() == [1, 1, 1, 1]
    assert (table.attrs["baseline"], table.attrs["saturated"]) == ("3g.20gb", saturated)
    assert words in recommend(table)
    assert table["slowdown"].isna()["1g.5gb"] == (not metrics)
    assert 1 <= table["low"]["1g.5gb"] <= table["high"]["1g.5gb"] < 3.7


def test_the_smallest_slice_has_nowhere_to_go():
    assert "Keep 1g.5gb" in recommendation(on_slice("1g.5gb", engine_active=20))


LIGHT = {"gpu_util": 39, "mem_util": 1, "power": 67, "mem_used": GIB}


def cell(error):
    return {"spans": [{"name": "train", "kind": "cell", "start": 0, "end": 9, "error": error}]}


@pytest.mark.parametrize(
    ("facts", "used", "words"),
    [
        ({"info": {"failure": "OutOfMemoryError"}}, 1, "ran out of GPU memory"),
        (cell("OutOfMemoryError"), 1, "ran out of GPU memory"),
        (cell("XlaRuntimeError"), 39, "run that failed"),
        ({"info": {"failure": "exit status 1"}}, 39, "run that failed"),
    ],
)
def test_a_run_that_died_of_memory_is_advised_no_slice(facts, used, words):
    recording = run({gpu(): LIGHT | {"mem_used": used * GIB}}, **facts)
    table = recording.forecast()
    assert words in recommend(table)
    assert table.attrs["choice"] is table.attrs["measure_next"] is recommendation(recording) is None


def test_an_earlier_peak_overrides_the_recordings():
    assert recommendation(one(**LIGHT)).startswith("Fits 1g.5gb")
    assert recommendation(one(**LIGHT), peak_memory=15 * GIB).startswith("Fits 3g.20gb")


def test_memory_that_was_needed_counts_and_not_what_was_held():
    def fits(allocated):
        report = {"elapsed": 1, "node": "n0", "framework": "jax", "ordinal": 0, "reserved": 30 * GIB}
        rows = [report | {"elapsed": at, "allocated_peak": at * allocated * GIB} for at in (0, 1)]
        return run({gpu(): LIGHT | {"mem_used": 30.5 * GIB}}, allocator=rows).forecast()["memory"]

    assert fits(3)["1g.5gb"] == "fits"
    assert fits(6)[["1g.5gb", "2g.10gb"]].tolist() == ["unlikely", "fits"]
    grabbed = one(**LIGHT | {"mem_used": 30.5 * GIB}).forecast()
    assert "JAX" in recommend(grabbed)
    assert "JAX" in " ".join(grabbed.attrs["notes"])


def test_the_profiles_that_the_driver_lists_win():
    board, mine = sliced("2g.10gb")
    board = replace(board, name="NVIDIA X900", profiles="1g.5gb:20:4864 2g.10gb:40:9856 7g.40gb:140:40192")
    recording = run({board: {}, replace(mine, name="NVIDIA X900 MIG 2g.10gb"): {"engine_active": 50}})
    assert list(recording.forecast().index) == ["1g.5gb", "2g.10gb"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    def write(prices):
        offers = (
            f'[[offer]]\ngpu = "A100 40GB"\nsbatch = "--gres=gpu:{name}:1"\n'
            + f'profile = "{name}"\n' * (name != "whole")
            + f"price = {price}\n" * (price is not None)
            for name, price in prices.items()
        )
        (tmp_path / "site.toml").write_text('currency = "SU"\n' + "".join(offers))
        monkeypatch.setenv("GPUWIDGET_CONFIG", str(tmp_path / "site.toml"))

    return write


@pytest.mark.parametrize(("longest", "ending"), [(3600, "\n#SBATCH -p long"), (60, "compare.")])
def test_the_line_names_a_partition_in_which_the_run_can_finish(longest, ending):
    limits = {"debug": Partition("debug", 30), "long": Partition("long", longest)}
    offers = tuple(Offer(gpu="A100", profile="2g.10gb", sbatch=f"-p {name}") for name in limits)
    with using_site(Site(offers=offers, partitions=limits)):
        assert recommend(one(**LIGHT).forecast()).endswith(ending)


def test_advice_names_what_is_offered_with_its_price_and_line(site):
    site({"whole": 20, "3g.20gb": 12, "2g.10gb": 8})
    table = one(**LIGHT).forecast()
    assert list(table.index[table["offered"]]) == ["2g.10gb", "3g.20gb"]
    assert table["cost"]["2g.10gb"] == pytest.approx(table["slowdown"]["2g.10gb"] * 8 / 20)
    sentence, line = recommend(table).splitlines()
    assert sentence.startswith("Fits 2g.10gb")
    assert sentence.endswith("SU there, not 20 SU.")
    assert line == "#SBATCH --gres=gpu:2g.10gb:1"


@pytest.mark.parametrize(
    ("prices", "opening", "asked"),
    [
        ({"whole": 20, "1g.5gb": 20}, "Keep the whole GPU", "whole"),
        ({"whole": 20}, "Keep the whole GPU: there is no slice on offer", "whole"),
        ({"whole": 20, "3g.20gb": 0}, "Fits 3g.20gb", "3g.20gb"),
        ({"whole": 0, "3g.20gb": 0}, "Fits 3g.20gb", "3g.20gb"),
        ({"whole": 20, "3g.20gb": 1, "2g.10gb": None}, "Fits 3g.20gb", "3g.20gb"),
        ({"whole": None, "3g.20gb": 1, "2g.10gb": 8}, "Fits 3g.20gb", "3g.20gb"),
        ({"whole": 0, "3g.20gb": 12}, "Keep the whole GPU", "whole"),
        (
            {"whole": 20, "2g.10gb": None},
            "The forecast cannot tell whether a slice pays: the site has no",
            "whole",
        ),
    ],
)
def test_the_prices_that_exist_decide(site, prices, opening, asked):
    site(prices)
    said = recommendation(one(**LIGHT))
    assert said.startswith(opening)
    assert said.endswith(f"\n#SBATCH --gres=gpu:{asked}:1")


def from_times(extra=(), **times):
    """The keywords are `whole`, or a profile as in `_1g_5gb`."""
    times = {name.strip("_").replace("_", "."): time for name, time in times.items()}
    runs = {name: [one(**LOAD) if name == "whole" else on_slice(name)] for name in times}
    return forecast_from_runs(runs | dict(extra), times | dict.fromkeys(dict(extra), np.nan))


def test_two_runs_give_every_profile():
    table = from_times(_1g_5gb=300, whole=100)
    assert list(table.columns) == [*one(**LOAD).forecast().columns, "measured"]
    assert list(table.index[table["measured"]]) == ["1g.5gb"]
    assert table.loc["1g.5gb", ["slowdown", "low", "high", "cost"]].tolist() == pytest.approx(
        [3, 3, 3, 3 / 7]
    )
    assert table["slowdown"]["2g.10gb"] == pytest.approx((1 + 8 / 48 * (3.5**2 - 1)) ** 0.5)
    assert set(table["memory"]) == {"fits"}
    assert recommend(table).startswith("Fits 1g.5gb: measured 3.0× the time at 43 % of the cost.")


def test_a_slice_that_was_measured_to_pay_is_advised_though_a_smaller_one_is_in_doubt():
    table = from_times(whole=100, _3g_20gb=103)
    assert (table.attrs["choice"], table.attrs["measure_next"]) == ("3g.20gb", "1g.5gb")
    assert recommend(table).startswith("Fits 3g.20gb: measured 1.0× the time at 52 % of the cost.")
    assert recommend(table).endswith("Measure 1g.5gb next, and compare.")


def test_guessed_times_give_no_advice():
    guessed = on_slice("1g.5gb", {"time_estimated": True})
    table = forecast_from_runs({"a": [one(**LOAD)], "b": [guessed]}, {"a": 1.0, "b": 2.0})
    assert (table.attrs["choice"], table.attrs["doubtful"]) == (None, True)
    assert "duration=" in recommend(table)


def test_a_log_in_mig_mode_is_not_taken_for_a_whole_gpu():
    unsized = run({gpu(gpu_share=None): {"mem_used": GIB}})
    with pytest.raises(gw.Error, match="profile="):
        forecast_from_runs({"a": [one(**LOAD)], "b": [unsized]}, {"a": 1.0, "b": 1.1})


def test_a_third_run_bends_the_curve_and_slices_alone_will_do():
    two, three = from_times(whole=1, _1g_5gb=4), from_times(whole=1, _3g_20gb=1.02, _1g_5gb=4)
    assert three["slowdown"]["4g.20gb"] < 1.02 < two["slowdown"]["4g.20gb"]
    slices = from_times(_3g_20gb=10, _1g_5gb=20)
    assert (slices.attrs["baseline"], slices.index[-1]) == ("3g.20gb", "3g.20gb")
    assert 1 < slices["slowdown"]["2g.10gb"] < 2


@pytest.mark.slow
@given(st.sampled_from(["_1g_5gb", "_1g_10gb", "_2g_10gb", "_3g_20gb", "_4g_20gb"]), st.floats(0.3, 30))
def test_ranges_from_two_runs_are_ordered(profile, time):
    table = from_times(whole=1, **{profile: time})
    assert (
        (table["low"] > 0) & (table["low"] <= table["slowdown"]) & (table["slowdown"] <= table["high"])
    ).all()
    assert time < 1 or table["slowdown"].round(9).is_monotonic_decreasing


def test_slowness_beyond_the_slices_size_is_pointed_out():
    assert "as many CPU cores" in " ".join(from_times(whole=1, _3g_20gb=4).attrs["notes"])


def test_a_slice_that_ran_out_of_memory_rules_out_its_size():
    died = on_slice("2g.10gb", {"info": {"failure": "OutOfMemoryError"}})
    table = from_times({"died": [died]}, whole=1, _3g_20gb=1.05)
    assert table["memory"].tolist() == ["unlikely"] * 3 + ["fits"] * 3
    assert table.attrs["choice"] == "3g.20gb"


@pytest.mark.parametrize(
    ("other", "time", "cause"),
    [
        (one(**LOAD), 1.0, "two sizes"),
        (one(**LOAD), 2.0, "one program"),
        (on_slice(), np.nan, "finished runs"),
        (run({gpu(name="NVIDIA H200", mem_total=None): LOAD}), 1.0, "one GPU model"),
    ],
)
def test_runs_that_give_no_curve_are_refused(other, time, cause):
    with pytest.raises(gw.Error, match=cause):
        forecast_from_runs({"a": [one(**LOAD)], "b": [other]}, {"a": 1.0, "b": time})


def test_a_forecast_goes_by_the_sites_thresholds(tmp_path, monkeypatch):
    def use(threshold):
        use_site(monkeypatch, tmp_path, f"offer = []\n[thresholds]\n{threshold}")

    whole = one(**LOAD | {"mem_used": 30 * GIB})
    on_slice = run(dict.fromkeys(sliced(), LOAD | {"gpu_util": 99, "sm_active": 60}))
    assert (whole.forecast()["memory"]["3g.20gb"], whole.forecast().attrs["doubtful"]) == ("may fit", False)
    assert on_slice.forecast().attrs["saturated"] is True
    use("memory_full = 70")
    assert whole.forecast()["memory"]["3g.20gb"] == "unlikely"
    use("min_samples = 200")
    assert whole.forecast().attrs["doubtful"] is True
    use("sm_active = 70")
    assert on_slice.forecast().attrs["saturated"] is False
    use("idle = 80")
    with pytest.raises(gw.Error, match="the GPU was idle"):
        whole.forecast()
