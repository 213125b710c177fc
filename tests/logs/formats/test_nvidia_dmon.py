import pandas as pd

from gpuwidget.units import MIB
from tests.logs.samples import (
    DMON,
    column,
)


def test_dates_dashes_and_overflowing_columns(load):
    run = load(DMON)
    assert column(run, "device") == ["log:2"] * 2
    assert (column(run, "gpu_util"), column(run, "mem_util")) == ([40, 60], [10, None])
    assert column(run, "pcie_rx") == [5 * MIB, 1234567 * MIB]
    assert run.samples["sm_active"].isna().all()
    assert run.samples["time"][1] == pd.Timestamp("2025-03-15 00:00Z")
    assert run.notes == ()


def test_gpm_columns(load):
    run = load(
        "# gpu     sm    mem     smutil    mmaact      dram     nvlrx\n"
        "# Idx      %      %      GPM:%     GPM:%     GPM:% GPM:MiB/s\n"
        "    0     99     20          -         -         -         -\n"
        "    0     99     20         45        12        30         7\n"
    )
    expected = {"sm_active": 45, "tensor_active": 12, "dram_active": 30, "nvlink_rx": 7 * MIB}
    assert {name: column(run, name) for name in expected} == {n: [None, v] for n, v in expected.items()}


def test_a_gpu_instance_counts_once_and_its_board_keeps_the_power(load):
    run = load("# gpu gi_id ci_id pwr smutil\n" + "0 - - 200 30\n0 2 0 200 70\n0 2 1 200 70\n" * 2)
    assert run.working_devices["gpu_instance"].tolist() == [2]
    assert (column(run, "power"), column(run, "sm_active")) == ([200, None] * 2, [30, 70] * 2)


def test_the_csv_form(load):
    run = load("#gpu, pwr, gtemp, sm, mem\n#Idx, W, C, %, %\n0, 100, 50, 30, 5\n")
    assert (column(run, "power"), column(run, "gpu_util")) == ([100], [30])


def test_a_saved_command_gives_the_assumed_interval(load):
    run = load("$ nvidia-smi dmon -d 5\n# gpu pwr temp\n# Idx W C\n0 100 50\n0 100 52\n")
    assert (run.duration, run.time_estimated, column(run, "temperature")) == (10, True, [50, 52])
