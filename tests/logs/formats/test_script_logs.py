"""The CSV that people's own scripts write."""

import pandas as pd
import pytest

from gpuwidget.logs import text
from gpuwidget.units import MIB
from tests.logs.samples import ALL, column, says


def rounds(header, *rows, seconds=range(6)):
    return f"timestamp,{header}\n" + "".join(f"{1750000000 + s},{row}\n" for s in seconds for row in rows)


def means(run, metric):
    return run.summary()[f"{metric}_mean"].round(6).to_dict()


@pytest.mark.parametrize(
    "content",
    [
        rounds("gpu,index,power.draw", "2,0,100", "3,0,200"),
        rounds("index,gpu,power.draw", "2,0,100", "3,0,200"),
        rounds("device,gpu_power", "cuda:2,100", "cuda:3,200"),
        rounds("gpu,power_w,stage", "2,100,fit", "3,200,fit"),
        rounds("EntityId,POWER,GPUTL", "2,100,9", "3,200,9"),
        rounds("Entity Id,POWER,GPUTL", "2,100,9", "3,200,9"),
        rounds("gpu2_util,gpu3_util,gpu2_power_w,gpu3_power_w", "9,9,100,200"),
    ],
)
def test_whatever_tells_the_gpus_apart_is_used(load, content):
    run = load(content)
    assert (means(run, "power"), run.samples["energy"].max()) == ({"log:2": 100, "log:3": 200}, 1200)


def test_rows_that_repeat_a_device_and_a_time_are_never_merged_silently(load):
    different = load(rounds("index,power.draw", "0,100", "0,200"))
    assert (means(different, "power"), says(different, "as many GPUs")) == (
        {"log:0": 100, "log:1": 200},
        True,
    )
    rising = load(
        "timestamp,index,power.draw\n" + "".join(f"{1750000000 + n // 2},0,{n}\n" for n in range(12))
    )
    assert (len(rising.devices), says(rising, "6 row(s) repeat a device and a time")) == (1, True)


@pytest.mark.parametrize("cells", ["0.06,0.005,0.04", "6,0.5,4", "6 %,0.5 %,4 %"])
@pytest.mark.parametrize("by_columns", [False, True])
def test_activity_is_read_as_ratios_or_as_percent(load, cells, by_columns):
    names = "gpu,gpu_model,sm_active,tensor_active,dram_active"
    run = load(
        rounds("a,b,c,d,e" if by_columns else names, f"0,Tesla T4,{cells}"),
        columns=f"time,{names}" if by_columns else None,
    )
    assert [column(run, f"{name}_active")[0] for name in ("sm", "tensor", "dram")] == [6, 0.5, 4]
    assert (run.devices["name"].tolist(), says(run, "as ratios")) == (["Tesla T4"], cells.startswith("0."))


def test_a_total_below_the_rows_does_not_change_their_unit(load):
    assert column(load(rounds("gpu,sm_active", "0,0.5") + "Total,,3.0\n"), "sm_active") == [50] * 6


def test_names_that_amd_uses_too_or_that_lack_gpu_mislead_nobody(load):
    run = load(rounds("gpu,fb_used,power,gpu_power,sm_active", "0,900,800,250,0.5"))
    assert (run.devices["vendor"].tolist(), column(run, "sm_active")[0], column(run, "power")[0]) == (
        ["nvidia"],
        50,
        250,
    )


def test_a_header_that_columns_replaces_is_no_device(load):
    assert means(load("UUID,watts\nGPU-a,100\n", columns="uuid,power"), "power") == {"log:GPU-a": 100}


def test_dcgms_names_have_its_units(load):
    run = load(rounds("EntityId,GRACT,FBUSD,DCGM_FI_PROF_PCIE_TX_BYTES", "0,1,2500,4096"))
    assert [column(run, name)[0] for name in ("engine_active", "mem_used", "pcie_tx")] == [
        100,
        2500 * MIB,
        4096,
    ]


def test_every_column_that_is_not_read_is_named(load):
    run = load(rounds("stage,gpu,gpu_util,loss,mem_util,Fan (%)", "fit,55,55,0.3,40,30"))
    assert says(run, "not read: stage, loss, Fan (%), gpu.")
    assert says(run, "unit of mem_util is unclear")


def test_a_loggers_regular_pauses_lose_no_energy_but_an_outage_is_a_gap(load):
    pausing = [3 * n + step / 5 for n in range(5) for step in range(11)]
    run = load(rounds("power.draw", "200", seconds=pausing))
    assert (run.samples["energy"].max(), run.notes) == (pytest.approx(200 * run.duration), ())
    outage = load(rounds("power.draw", "200", seconds=[*range(10), *range(100, 110)]))
    assert (outage.samples["energy"].max(), says(outage, "gaps"), says(outage, "grep")) == (4000, True, False)


@pytest.mark.parametrize("tool", ALL)
def test_the_size_of_the_blocks_changes_nothing(load, monkeypatch, tool):
    content = ALL[tool].replace("\n", "\r\n").encode("utf-16")
    whole = load(content)
    monkeypatch.setattr(text, "BLOCK_LINES", 2)
    monkeypatch.setattr(text, "BLOCK_BYTES", 7)
    in_parts = load(content)
    pd.testing.assert_frame_equal(in_parts.samples, whole.samples)
    assert in_parts.notes == whole.notes
