import pytest

from tests.logs.samples import INTEL_CSV, INTEL_JSON, XPU, column, intel_sample, says


@pytest.mark.parametrize("between", ["", ",", "\n,\n", "]\n["])
@pytest.mark.parametrize(
    ("start", "end"), [("", ""), ("[\n", "\n]"), ("[\n", ",\n" + intel_sample(1000, 99)[:-40])]
)
def test_json_with_any_commas_brackets_or_cut(load, start, between, end):
    """intel-gpu-exporter#27."""
    run = load(start + intel_sample(1000, 30, 50) + between + intel_sample(3000, 10) + end)
    assert (column(run, "gpu_util"), column(run, "dt")) == ([50, 10], [1, 3])
    assert run.summary().loc["log:0", ["gpu_util_mean", "awake_mean", "energy_max"]].tolist() == [20, 75, 24]
    assert (run.duration, run.time_estimated, says(run, "1 cut")) == (4, False, len(end) > 2)


def test_json_goes_on_after_a_broken_sample(load):
    run = load(intel_sample(1000, 99)[:150] + "\n" + INTEL_JSON)
    assert column(run, "gpu_util") == [50, 10]


def test_csv_takes_the_busiest_engine_and_not_the_packages_power(load):
    run = load(INTEL_CSV * 2)
    assert (column(run, "gpu_util"), column(run, "power")) == ([70, 10] * 2, [4.5, 1.5] * 2)
    assert column(run, "sm_clock") == [1150.5, 350.125] * 2


def test_xpu_smi_passes_midnight_and_fullness_is_not_activity(load):
    run = load(XPU)
    assert (run.duration, column(run, "gpu_util"), column(run, "mem_util")) == (2, [20.5, 40.5], [None] * 2)
    assert says(run, "no date")


@pytest.mark.parametrize("cell", [" N/A", "     "])
def test_xpu_smi_without_utilization_is_not_idle(load, cell):
    """xpumanager#98."""
    run = load(XPU.replace(" 20.50", cell).replace(" 40.50", cell))
    assert (column(run, "gpu_util"), column(run, "power")) == ([None] * 2, [100.25, 120.25])
    assert not any("idle" in finding.code for finding in run.findings())


def test_an_energy_counter_never_gives_a_jump(load):
    """MangoHud#1793."""
    rows = [f"10:00:0{s}.000, 0, {joules}\n" for s, joules in enumerate((9000000, 9000040, 5, 35))]
    run = load("Timestamp, DeviceId, GPU Energy Consumed (J)\n" + "".join(rows))
    assert column(run, "energy") == [None, 40, None, 70]


def test_tiles_are_devices_unless_their_card_is_listed(load):
    rows = [
        f"2025-03-14T09:00:00.000Z,{card},{tile},50.00\n" for card, tile in ((0, ""), (0, 0), (1, 0), (1, 1))
    ]
    run = load("Timestamp, DeviceId, TileId, GPU Power (W)\n" + "".join(rows))
    assert run.devices.index.tolist() == ["log:0", "log:1-tile0", "log:1-tile1"]
