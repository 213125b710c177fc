import pandas as pd
import pytest

import gpuwidget as gw
from gpuwidget.units import GIB, MIB
from tests.logs.samples import (
    QUERY,
    boxed,
    column,
    says,
)

HEADER, *ROWS = QUERY.splitlines(keepends=True)
TYPED = "timestamp,index,gpu_name,utilization.gpu,memory.total,power.draw,memory.used"


def test_values_devices_and_time(load):
    run = load(QUERY, "train.csv")
    first = run.summary().loc["log:0"]
    assert (first["gpu_util_mean"], first["mem_used_max"]) == (90, 30 * GIB)
    assert first["energy_max"] == pytest.approx(2 * (200.5 + 250.5 + 300.5), rel=1e-3)
    assert run.devices["mem_total"].tolist() == [40 * GIB] * 2
    assert run.devices["mine"].all()
    assert run.samples["time"][1] == pd.Timestamp("2025-03-14 09:00:00.103Z")
    assert run.samples["mem_util"].isna().all()
    assert (run.label, run.duration, run.time_estimated, run.notes) == ("train", 6.003, False, ())
    assert run.info == {"origin": "nvidia-smi", "interval": 2.0}


@pytest.mark.parametrize(
    "columns", [TYPED, TYPED.split(","), f"nvidia-smi --query-gpu={TYPED} --format=csv,noheader -l 2"]
)
def test_noheader_takes_the_query_as_typed(load, columns):
    pd.testing.assert_frame_equal(load("".join(ROWS), columns=columns).samples, load(QUERY).samples)


def test_noheader_uses_a_command_saved_above_it(load):
    run = load(f"$ nvidia-smi --query-gpu={TYPED} --format=csv,noheader\n" + "".join(ROWS))
    assert column(run, "gpu_util") == [80, 0, 90, 0, 100, 6]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "give columns="),
        ("timestamp,utilization.gpu", "has 7 cells, not the 2 that columns= names"),
        (TYPED.replace("utilization.gpu,memory.total", "memory.total,utilization.gpu"), "does not fit"),
        ("a,b", "names no measure"),
    ],
)
def test_noheader_is_never_guessed(load, columns, message):
    with pytest.raises(gw.Error, match=message):
        load("".join(ROWS), columns=columns)


def test_a_header_outranks_columns(load):
    assert column(load(QUERY, columns="memory.used"), "gpu_util")[0] == 80


def test_a_scripts_header_is_read_with_a_note(load):
    run = load("time,gpu,gpu_util_pct,mem_used_gb\n2025/03/14 09:00:00.100, 3, 55, 1.500\n")
    assert (column(run, "device"), column(run, "mem_used")) == (["log:3"], [1.5 * GIB])
    assert says(run, "not nvidia-smi's own")


def test_each_row_goes_by_the_header_above_it(load):
    run = load("index, utilization.gpu [%]\n0, 10\nmemory.used [MiB], utilization.gpu [%], index\n8, 20, 0\n")
    assert (column(run, "gpu_util"), column(run, "mem_used")) == ([10, 20], [None, 8 * MIB])


@pytest.mark.parametrize("cell", ["[N/A]", "N/A", "[Insufficient Permissions]", "[GPU is lost]", ""])
def test_a_slices_container_keeps_power_and_has_no_zeros(load, cell):
    """nvidia-container-toolkit#842 and nvtop#256."""
    run = load(
        "index, memory.used [MiB], utilization.gpu [%], power.draw [W], mig.mode.current\n"
        f"0, {cell}, {cell}, 140.00 W, Enabled\n"
    )
    assert [column(run, name) for name in ("mem_used", "gpu_util", "power")] == [[None], [None], [140]]
    notes = run.metrics.set_index("metric")
    assert notes.loc["power", "scope"] == "board"
    assert "MIG" in notes.loc["gpu_util", "reason"]


def test_unified_memory_has_no_total(load):
    """MRC#561."""
    run = load("memory.total [MiB], utilization.gpu [%], mig.mode.current\n[N/A], 40 %, [N/A]\n")
    assert run.devices["mem_total"].isna().all()
    assert column(run, "gpu_util") == [40]


def test_a_garbled_name_costs_nothing_else(load):
    """gpustat#170."""
    assert column(load(b"name, utilization.gpu [%]\n\xf8\x95\xa0, 12 %\n"), "gpu_util") == [12]


def test_look_alike_columns_and_fallbacks(load):
    run = load(
        "temperature.gpu.tlimit, module.power.draw.average [W], power.draw [W], power.draw.average [W]\n"
        "24, 900.00 W, [N/A], 70.00 W\n"
    )
    assert (column(run, "power"), column(run, "temperature")) == ([70], [None])


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("clocks_throttle_reasons.active", "0x0000000000000004"),
        ("clocks_event_reasons.sw_power_cap, clocks_event_reasons.hw_slowdown", "Active, Not Active"),
    ],
)
def test_throttle_reasons(load, names, cells):
    assert column(load(f"utilization.gpu [%], {names}\n99 %, {cells}\n"), "throttle") == [4]


@pytest.mark.parametrize(
    ("names", "first", "second", "ids"),
    [
        ("index, uuid", "0, GPU-b", "1, GPU-a", ["log:GPU-b", "log:GPU-a"]),
        ("pci.bus_id", "00000000:0A:00.0", "00000000:CB:00.0", ["log:0000:0a:00.0", "log:0000:cb:00.0"]),
        ("index, pci.bus_id", "0, 0000:0A:00.0", "1, 0000:0A:00.0", ["log:0", "log:1"]),
        ("hostname, index", "n1, 0", "n2, 0", ["n1:0", "n2:0"]),
        ("name", "Tesla T4", "Quadro P400", ["log:0", "log:1"]),
    ],
)
def test_what_tells_devices_apart(load, names, first, second, ids):
    run = load(f"{names}, utilization.gpu [%]\n" + f"{first}, 10 %\n{second}, 20 %\n" * 3)
    assert run.summary()["gpu_util_mean"].to_dict() == dict(zip(ids, [10, 20], strict=True))


def test_unnamed_devices_are_found_by_bursts_of_time(load):
    rows = [f"2025/03/14 09:00:0{s}.{20 * n:03}, {10 * n} %\n" for s in range(4) for n in range(3)]
    assert load("timestamp, utilization.gpu [%]\n" + "".join(rows)).summary()["gpu_util_mean"].tolist() == [
        0,
        10,
        20,
    ]


def test_one_device_sampled_fast_stays_one(load):
    rows = [f"2025/03/14 09:00:0{ms // 1000}.{ms % 1000:03}, 5 %\n" for ms in range(0, 3000, 20)]
    run = load("timestamp, utilization.gpu [%]\n" + "".join(rows))
    assert (len(run.devices), run.duration) == (1, 3)


def test_unnamed_devices_are_found_by_headers_and_a_short_round_is_marked(load):
    whole = "utilization.gpu [%]\n10 %\n20 %\n"
    run = load(whole * 2 + "utilization.gpu [%]\n10 %\n" + whole * 2)
    assert run.summary()["gpu_util_mean"].tolist() == [10, 20]
    assert says(run, "may belong to another GPU")


def test_rows_that_nothing_tells_apart_are_marked(load):
    run = load("utilization.gpu [%]\n10 %\n20 %\n")
    assert len(run.devices) == 1
    assert says(run, "add index")


def test_other_lines_are_counted_and_one_odd_cell_costs_only_itself(load):
    run = load(QUERY.replace(ROWS[2], "epoch 1, loss 0.5\n" + ROWS[2].replace("90 %", "oops")) + "done\n")
    assert column(run, "gpu_util") == [80, 0, None, 0, 100, 6]
    assert says(run, "2 line(s) of the log are not samples and were skipped, first line 4")
    assert says(run, "1 cell(s)")


@pytest.mark.parametrize("header", [HEADER, "timestamp,index,name,gpu_util,mem_total,power_w,mem_used\n"])
def test_a_log_outranks_the_snapshot_above_it(load, header):
    assert column(load(boxed() + header + "".join(ROWS)), "gpu_util") == [80, 0, 90, 0, 100, 6]
