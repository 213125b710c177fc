"""Kinds of fault that public logs have shown, each with its right value."""

import pandas as pd
import pytest

import gpuwidget as gw
from gpuwidget.metrics import IMPOSSIBLE
from gpuwidget.units import GIB, MIB
from tests.logs.samples import DMON, QUERY, boxed, column, says

A100 = "NVIDIA A100-SXM4-80GB"


def timed(seconds, cells, names="utilization.gpu [%]", start="2025-03-14 09:00"):
    stamps = (pd.Timestamp(start) + pd.to_timedelta(list(seconds), "s")).strftime("%Y/%m/%d %H:%M:%S.%f")
    cells = [cells] * len(stamps) if isinstance(cells, str) else cells
    rows = (f"{stamp[:-3]}, {cell}\n" for stamp, cell in zip(stamps, cells, strict=True))
    return f"timestamp, {names}\n" + "".join(rows)


def means(run, metric="gpu_util"):
    return run.summary()[f"{metric}_mean"].to_dict()


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        (",gpu,socket_power,edge" * 3, ",0,100,40,1,200,50,2,300,60"),
        (",gpu,socket_power,edge" * 3 + ",gfx_0_clk", ",0,100,40,1,200,50,2,300,60,1700"),
        (",power.draw [W]" * 3, ",100,200,300"),
    ],
)
def test_gpus_side_by_side_are_each_a_device(load, names, cells):
    run = load(f"timestamp{names}\n1750000000{cells}\n1750000002{cells}\n")
    assert (means(run, "power"), run.duration) == ({"log:0": 100, "log:1": 200, "log:2": 300}, 4)
    assert run.samples["sm_clock"].isna().all()  # nothing says whose it is


def test_a_gpu_that_is_left_out_of_a_line_is_noted(load):
    run = load("gpu,socket_power,gpu,socket_power\n0,100,1,200\n0,100,one,200\n0,100,1,200\n")
    assert means(run, "power")["log:1"] == 200
    assert says(run, "first on line 3")


def test_a_spreadsheets_spelling_of_a_gpus_number(load):
    assert means(load("gpu,gfx\n0E+00,5\n1.00,7\n")) == {"log:0": 5, "log:1": 7}


def test_a_column_that_was_asked_for_twice_is_no_second_gpu(load):
    assert means(load("index, utilization.gpu [%], index, power.draw [W]\n0, 7 %, 0, 90 W\n")) == {"log:0": 7}


@pytest.mark.parametrize(
    ("seconds", "busy"),
    [
        ([*range(0, 300, 30), *range(271, 301)], [0] * 10 + [90] * 30),
        ([*range(30), *range(59, 300, 30)], [90] * 30 + [0] * 9),
    ],
)
def test_a_changing_interval_weighs_samples_by_time(load, seconds, busy):
    run = load(timed(seconds, busy))
    assert means(run)["log:0"] == pytest.approx(9, abs=0.05)
    assert len(run.notes) == 1
    assert says(run, "interval changes, between 1.00 s and 30.0 s")


@pytest.mark.parametrize("steps", [[0.012, 0.02, 0.015, 0.2], [1, 1.05, 1.7, 1], [10, 13, 9, 17]])
def test_jitter_is_no_gap(load, steps):
    run = load(timed(pd.Series(steps * 6).cumsum(), "0, 200 W", "index, power.draw [W]"))
    assert run.notes == ()
    assert run.samples["energy"].max() == pytest.approx(200 * run.duration)


def test_the_start_of_summer_time_is_undone_but_another_lost_hour_is_a_gap(load):
    seconds = [0, 10, 20, 3630, 3640]
    spring = load(timed(seconds, "50 %", start="2025-03-30 01:59:30"))
    assert (spring.duration, len(spring.notes), says(spring, "summer time")) == (50, 1, True)
    other = load(timed(seconds, "50 %", start="2025-03-27 01:59:30"))
    assert (other.duration, says(other, "Rows are missing")) == (3650, True)


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("name", A100, None),
        ("index", "0", "1"),
        ("uuid", "GPU-1a2b3c4d", "GPU-9f8e7d6c"),
        ("pci.bus_id", "00000000:07:00.0", "00000000:CB:00.0"),
    ],
)
def test_torn_lines_invent_no_device_and_no_time(load, names, first, second):
    devices = [first, second] if second else [first]
    seconds = sorted([*range(400)] * len(devices))
    header, *rows = timed(
        seconds, [f"{device}, 80 %" for device in devices] * 400, f"{names}, utilization.gpu [%]"
    ).splitlines(keepends=True)
    # Every few rows, the start of one line runs into the end of the next.
    for cut in range(1, len(rows[0]) - 8):
        for at, shift in ((8 * cut + 1, -1), (8 * cut + 4, 1)):
            rows[at] = rows[at][:cut] + rows[at + 1][cut + shift :]
    run = load(header + "".join(rows))
    assert (list(means(run).values()), run.duration) == ([80] * len(devices), 400)
    assert not says(run, "grep")


def test_a_gpu_that_a_filter_left_once_is_still_a_device(load):
    rows = ["0, 00000000:07:00.0, 9 %", "1, 00000000:CB:00.0, 9 %"] * 20 + ["2, 00000000:0B:00.0, 9 %"]
    assert len(load("index, pci.bus_id, utilization.gpu [%]\n" + "\n".join(rows) + "\n").devices) == 3


@pytest.mark.parametrize(
    ("names", "cells", "memory"),
    [
        ("gpu_utilization,memory_used", "20,900", 900 * MIB),
        ("GPU Util (%),GPU Mem Used (GB)", "20,1.5", 1.5 * GIB),
        ("gpu_usage,memory_used", "20,11.5", None),  # GiB, or a percentage
        ("gpu_usage,memory_used", "20,12", None),
        ("gpu_usage,memory_used", "20,9000000000", None),
        ("gpu_util,mem_util", "20,75", None),  # fullness, or activity
    ],
)
def test_a_scripts_header_gives_what_can_mean_only_one_thing(load, names, cells, memory):
    run = load(f"timestamp,{names}\n1750000000.5,{cells}\n1750000001.5,{cells}\n")
    assert [column(run, name)[0] for name in ("gpu_util", "mem_used", "mem_util")] == [20, memory, None]
    assert says(run, "is unclear; give columns=") == (memory is None)


@pytest.mark.parametrize("header", ["t,gpu_load,vram", "t,busy,gpu_memory", "a,b,c"])
def test_columns_settle_a_scripts_header(load, header):
    content = f"{header}\n1750000000,0.25,11.5\n"
    with pytest.raises(gw.Error, match="columns="):
        load(content)
    run = load(content, columns="timestamp,utilization.gpu [ratio],memory.used [GiB]")
    assert (column(run, "gpu_util"), column(run, "mem_used")) == ([25], [11.5 * GIB])


@pytest.mark.parametrize("gap", [" ", ", "])
def test_columns_takes_dmons_names(load, gap):
    header, _, *rows = DMON.splitlines()
    content = "".join(gap.join(row.split()) + "\n" for row in rows)
    for columns in (header, ",".join(header[1:].lower().split())):
        pd.testing.assert_frame_equal(load(content, columns=columns).samples, load(DMON).samples)


@pytest.mark.parametrize(
    "content",
    [
        f"name, utilization.gpu [%], memory.used [MiB]\n{A100}, [N/A], 900 MiB\n",
        f"name, mig.mode.current, memory.used [MiB]\n{A100}, Enabled, 900 MiB\n",
        "# gpu pwr sm mem\n0 90 - -\n",
        boxed().partition("|   0 ")[0] + "|   1 " + boxed().partition("|   1 ")[2].partition("\n\n")[0],
    ],
)
def test_a_log_from_a_slice_has_no_price_until_the_profile_is_given(load, content):
    unsized, whole = load(content, duration=130), load(DMON, label="whole")
    assert says(unsized, "give profile=")
    assert unsized.working_devices["gpu_share"].isna().all()
    assert gw.compare(whole, unsized).table["cost"].isna().tolist() == [False, True]
    assert load(content, profile="3g.40gb" if A100 in content else "3g.20gb").working_devices[
        "gpu_share"
    ].tolist() == [0.5]


def test_a_gpu_that_cannot_be_sliced_is_whole_without_utilization(load):
    run = load("name, utilization.gpu [%], memory.used [MiB]\nGeForce GT 730, [N/A], 90 MiB\n", duration=1)
    assert (run.devices["gpu_share"].tolist(), run.notes) == ([1], ())


def test_impossible_readings_are_unknown_by_the_metric_tables_rule(load):
    names = "utilization.gpu [%], temperature.gpu, power.draw [W], power.limit [W]"
    cells = ["20 %, 45, 588 W, 35 W", "808334905 %, 82505, 588 W, 35 W", "20 %, 45, 588 W, 35 W"]
    run = load(timed(range(3), cells, names))
    assert [column(run, name) for name in ("gpu_util", "temperature")] == [[20, None, 20], [45, None, 45]]
    assert column(run, "power") == column(run, "energy") == [None] * 3
    assert run.metrics.set_index("metric")["reason"]["power"] == IMPOSSIBLE
    assert says(run, "1 reading(s) of temperature are impossible")


@pytest.mark.parametrize("devices", [[1], "1", 1])
def test_devices_picks_mine_from_a_nodes_log(load, devices):
    run = load(QUERY, devices=devices)
    assert means(run) == {"log:1": 2}
    assert gw.compare(load(QUERY, label="node"), run).table["cost"].tolist() == [1, 0.5]


def test_devices_picks_a_slice_with_its_board_and_names_the_choices(load):
    assert load(boxed(), devices="1/2").devices["mine"].tolist() == [False, True]
    with pytest.raises(gw.Error, match="it has 0, 1"):
        load(QUERY, devices=[5])


@pytest.mark.parametrize("rows_missing", [True, False])
def test_the_joules_of_a_gap_in_the_counter_count_once(load, rows_missing):
    gap = range(100, 108)
    seconds = [second for second in range(200) if not (rows_missing and second in gap)]
    cells = ["100 W, " + ("[N/A]" if second in gap else str(10**6 + second * 10**5)) for second in seconds]
    run = load(timed(seconds, cells, "power.draw [W], total_energy_consumption [mJ]"))
    assert run.summary()["energy_max"].tolist() == pytest.approx([100 * 200])
