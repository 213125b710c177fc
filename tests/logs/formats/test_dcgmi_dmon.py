import pandas as pd
import pytest

import gpuwidget as gw
from gpuwidget.units import GIB
from tests.logs.samples import (
    DCGM,
    column,
    says,
)

SLICE = "#Entity   GPUTL  SMACT  POWER\nID     W\n" + "GPU-I 7   N/A  0.734  140.000\n" * 4


def test_units_and_repeated_headers(load):
    run = load(DCGM * 2, interval=0.5)
    first = run.summary().loc["log:0"]
    assert first[["gpu_util_mean", "sm_active_mean", "mem_used_max"]].tolist() == pytest.approx(
        [80, 60, 2 * GIB]
    )
    assert (run.duration, run.time_estimated, run.notes) == (2, False, ())
    assert run.samples["time"].isna().all()


@pytest.mark.parametrize(
    "text",
    [
        "  # Entity   GRACT\n        Id\n     GPU 3   0.250\n",
        "#Entity         1001\nID\nGPU 3           0.250\n",
        "# GPU   GRACT\n  Id\n    3   0.250\n",
        "#Entity;GRACT\nID;\nGPU 3;0,250\nSwitch 0;0,900\n",
    ],
)
def test_headers_old_and_new(load, text):
    run = load(text)
    assert (column(run, "device"), column(run, "engine_active")) == (["log:3"], [25])


def test_a_ratio_above_one_is_kept_as_it_is(load):
    """DCGM#152."""
    assert column(load("#Entity   SMACT\nID\nGPU-I 1   1.294\n"), "sm_active") == [pytest.approx(129.4)]


@pytest.mark.parametrize("cell", ["     ", "N/A", "2147483634", "9223372036854775794", "12345..."])
def test_a_value_that_is_not_there_shifts_nothing(load, cell):
    run = load(f"#Entity    {'GPUTL':<22}SMACT\nID\nGPU 0      {cell:<22}0.400\n")
    assert (column(run, "gpu_util"), column(run, "sm_active")) == ([None], [40])


def test_a_slices_power_goes_on_its_board(load):
    run = load(SLICE)
    part, board = run.devices.itertuples()
    assert (part.kind, part.mine, part.parent, board.kind, board.mine) == (
        "slice",
        True,
        board.Index,
        "gpu",
        False,
    )
    assert pd.isna(part.gpu_share)
    summary = run.summary()
    assert summary.loc[board.Index, ["power_mean", "energy_max"]].tolist() == [140, 560]
    assert summary.loc[part.Index, ["power_mean", "energy_max"]].isna().all()
    assert says(run, "give profile=")


def test_boards_instances_and_compute_instances_count_once(load):
    one_round = (
        "GPU 0 95 0.900 300.000\nGPU-I 7 N/A 0.700 140.000\nGPU-CI 7 N/A 0.700 140.000\n"
        "GPU-I 8 N/A 0.100 140.000\nGPU 1 N/A 0.400 140.000\nGPU-I 14 N/A 0.200 90.000\nGPU-I 15 N/A 0.200 90.000\n"
    )
    run = load("#Entity GPUTL SMACT POWER\nID\n" + one_round * 2)
    assert run.working_devices["parent"].to_dict() == {
        "log:0": None,
        "log:i7": "log:1",
        "log:i8": "log:1",
        "log:i14": "log:board0",
        "log:i15": "log:board0",
    }
    assert run.summary()["energy_max"].sum() == 2 * (300 + 140 + 90)
    assert not says(run, "skipped")


def test_without_power_the_board_is_inferred_and_marked(load):
    run = load("#Entity SMACT\nID\nGPU 0 0.9\nGPU 1 0.4\nGPU-I 7 0.7\n")
    assert run.working_devices["parent"].to_dict() == {"log:0": None, "log:i7": "log:1"}
    assert says(run, "inferred")


def test_compute_instances_alone_are_slices(load):
    assert load("#Entity SMACT\nID\nGPU-CI 0 0.5\n").devices["kind"].tolist() == ["slice"]


def test_the_energy_counter_outranks_power_and_may_restart(load):
    counts = (5_000_000, 5_300_000, 1000, 251_000)
    run = load("#Entity TOTEC POWER\nID\n" + "".join(f"GPU 0 {count} 100.000\n" for count in counts))
    assert column(run, "energy") == pytest.approx([100, 400, 500, 750])


@pytest.mark.parametrize("stamp", ["2025-03-14 09:00:{:02} ", "[09:00:{:02}] ", "17419428{:02}.5,"])
def test_times_put_before_each_line(load, stamp):
    seconds = (0, 0, 0, 0, 3, 3)
    run = load(
        "".join(stamp.format(s) + line for s, line in zip(seconds, DCGM.splitlines(True), strict=True))
    )
    assert (run.duration, run.time_estimated, column(run, "gpu_util")) == (6, False, [70, 0, 90, 0])


def test_hints_give_the_verdict_on_a_slice(load):
    whole = load(DCGM.replace("GPU 1", "# idle"), "full.txt", duration=100, gpu="A100", profile="3g.20gb")
    part = load(SLICE, "slice.txt", duration=130, gpu="A100", profile="3g.20gb")
    assert says(whole, "profile= was not used")
    assert "30 % slower on half a GPU" in gw.compare(whole, part).verdict
