import pytest

import gpuwidget as gw
from gpuwidget.units import GIB, MIB
from tests.logs.samples import AMD, ROCM, column

LUMI = "device,GPU use (%),GFX Activity\n"


def test_rocm_activity_is_not_fullness_and_temperature_falls_back(load):
    run = load("WARNING: low-power state\n\n" + ROCM + "\n" + ROCM)
    assert run.summary()[["gpu_util_mean", "mem_util_mean", "temperature_mean"]].to_numpy().tolist() == [
        [96, 30, 41],
        [12, 2, 48],
    ]
    assert run.devices[["vendor", "mem_total"]].iloc[0].tolist() == ["amd", 68702699520]


def test_rocm_clocks_names_and_socket_power(load):
    run = load(
        "device,sclk clock speed:,Current Socket Graphics Package Power (W),Card Series\ncard0,(1700Mhz),90.5,MI300X\n"
    )
    assert (column(run, "sm_clock"), column(run, "power"), run.devices["name"].tolist()) == (
        [1700],
        [90.5],
        ["MI300X"],
    )


@pytest.mark.parametrize("tail", ["38,52077", "38,52077,0", "61,38,52077", "61,38,52077,0", "61,38,52077,0,"])
def test_lumi_rows_are_wider_than_their_header(load, tail):
    run = load(LUMI + f"card0,97,1004211,{tail}\ncard1,95,1004211,{tail}\n" * 3)
    assert (column(run, "gpu_util"), column(run, "mem_util")) == ([97, 95] * 3, [38] * 6)
    assert (run.duration, run.time_estimated) == (90, True)


def test_a_header_longer_than_its_rows_is_refused(load):
    with pytest.raises(gw.Error, match="has 3 cells, not the 4"):
        load("timestamp,device,power_watts,power_cap_watts\n1741942800,card0,150.0\n")


@pytest.mark.parametrize("cell", ["0.0", "N/A (Secondary die)"])
def test_an_mi250s_second_die_has_no_power(load, cell):
    """codecarbon#1097."""
    run = load(f"device,Average Graphics Package Power (W),GPU use (%)\ncard0,500.0,99\ncard1,{cell},99\n")
    assert (column(run, "power"), column(run, "energy")) == ([500, None], [500, None])
    assert "first die" in run.metrics.set_index(["device", "metric"]).loc[("log:1", "power"), "reason"]


def test_an_apu_with_no_vram_has_no_total(load):
    """ollama#13463."""
    assert load("device,GPU use (%),VRAM Total Memory (B)\ncard0,5,0\n").devices["mem_total"].isna().all()


def test_amd_smi_monitor(load):
    run = load("'CTRL' + 'C' to stop watching output:\n" + AMD)
    assert (column(run, "mem_util"), column(run, "temperature")) == ([35, 45], [70, 72])
    assert column(run, "mem_used") == [150000 * MIB] * 2
    assert (run.duration, run.notes) == (10, ("These columns were not read: memory_temperature.",))


def test_later_monitors_print_gib_and_partitions(load):
    run = load("gpu,xcp,power_usage,gfx,vram_used,vram_total\n0,0,150,7,1.5,192.0\n0,1,150,7,1.5,192.0\n")
    assert (column(run, "mem_used"), column(run, "power")) == ([1.5 * GIB], [150])


@pytest.mark.parametrize("cell", ['"[0, 0, 0]"', "[0, 0]", "\"['N/A', [1, 2]]\""])
def test_in_amd_smi_metric_mem_is_a_temperature_and_lists_are_one_cell(load, cell):
    run = load(f"gpu,gfx_activity,vcn_activity,edge,hotspot,mem,used_vram\n0,80,{cell},N/A,66,50,283\n")
    assert [column(run, name) for name in ("mem_util", "temperature", "mem_used")] == [
        [None],
        [66],
        [283 * MIB],
    ]
