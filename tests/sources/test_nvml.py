"""The NVIDIA source, through the real pynvml, in this process or through the real child processes."""

import math
import os
import time

import pytest

import gpuwidget as gw
from tests.helpers import record_briefly, wait_for
from tests.recording.journals import GPU
from tests.sampling.processes import supervisor_of
from tests.standin import driver as nvml
from tests.standin.driver import A100, GIB, LOAD


def last(recording, unit):
    device = recording.devices.index[recording.devices["uuid"] == unit.uuid][0]
    return recording.samples[recording.samples["device"] == device].iloc[-1]


def note(recording, unit, metric):
    return recording.metrics.set_index(["device", "metric"]).loc[last(recording, unit)["device"], metric]


def sliced_h100(driver):
    board = driver.gpu(power=310)
    return board, [
        driver.slice(board, "3g.40gb", slot=0, gi=2, sms=60, sm_active=73),
        driver.slice(board, "2g.20gb", slot=1, gi=3, sms=32, sm_active=22),
        driver.slice(board, "1g.10gb", slot=3, gi=9, sm_active=0),
    ]


@pytest.mark.slow
def test_a_whole_gpu_gives_every_metric(driver, path):
    gpu = driver.gpu()
    recording = record_briefly(path)
    assert last(recording, gpu)[list(LOAD)].to_dict() == pytest.approx(LOAD)
    assert recording.samples[list(LOAD)].notna().all().all()
    described = recording.devices.iloc[0]
    assert described[["kind", "sm_count", "power_limit", "gpu_share", "mine"]].tolist() == [
        "gpu",
        132,
        700,
        1,
        True,
    ]
    assert recording.info["drivers"] == {"nvml": "580.0.0"}
    assert gpu.calls("Pcie") == 0


@pytest.mark.slow
def test_energy_comes_from_the_counter_and_else_from_power(driver, path):
    counted, plain = (
        driver.gpu().fail(nvml.NOT_SUPPORTED, "Power"),
        driver.gpu().fail(nvml.NOT_SUPPORTED, "Energy"),
    )
    recording = record_briefly(path, ticks=15)
    for unit, source in ((counted, "nvml"), (plain, "power")):
        assert last(recording, unit)["energy"] == pytest.approx(204 * recording.duration, rel=0.25)
        assert note(recording, unit, "energy")["source"] == source


@pytest.mark.slow
def test_the_joules_of_a_gap_are_not_given_to_the_next_sample(driver, path):
    gpu = driver.gpu()
    with gw.record(path, interval=0.2) as recorder:
        wait_for(lambda: len(recorder.recording.samples))
        (sampler,) = supervisor_of().children()
        sampler.suspend()
        time.sleep(2.5)
        seen = gpu.calls("Energy")
        sampler.resume()
        wait_for(lambda: gpu.calls("Energy") > seen + 2)
    samples = gw.load(path).samples
    assert samples["energy"].max() == pytest.approx(204 * samples["dt"].sum(), rel=0.4)


@pytest.mark.slow
def test_a_restarted_energy_counter_never_runs_backwards(driver, path):
    gpu = driver.gpu()
    with gw.record(path, interval=0.1) as recorder:
        wait_for(lambda: len(recorder.recording.samples))
        gpu.set(counter_start=0)
        seen = gpu.calls("Energy")
        wait_for(lambda: gpu.calls("Energy") > seen + 2)
    assert gw.load(path).samples["energy"].is_monotonic_increasing


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options", "hint"), [(A100, {}, "DCGM"), (nvml.H100, {"gpm": False}, "gpm=False")]
)
def test_without_gpm_links_come_from_nvml(driver, path, model, options, hint):
    gpu = driver.gpu(model)
    recording = record_briefly(path, ticks=10, **options)
    links = ["pcie_tx", "pcie_rx", "nvlink_tx", "nvlink_rx"]
    assert recording.samples[links].median().tolist() == pytest.approx(
        [LOAD[name] for name in links], rel=0.1
    )
    assert recording.samples["sm_active"].isna().all()
    assert hint in note(recording, gpu, "sm_active")["reason"]
    assert gpu.calls("GpmGet") == 0


@pytest.mark.slow
def test_a_blocking_pcie_call_delays_no_tick(driver, path):
    gpu = driver.gpu(A100).fail(nvml.HANG, "Pcie")
    recording = record_briefly(path, ticks=25)
    assert recording.samples["gpu_util"].eq(82).all()
    assert "not answering" in note(recording, gpu, "pcie_tx")["reason"]


def test_gpm_nan_with_success_is_unknown(driver, sample):
    gpu = driver.gpu(tensor_active=math.nan)
    recording = sample()
    assert math.isnan(last(recording, gpu)["tensor_active"])
    assert last(recording, gpu)["sm_active"] == 56.25
    assert note(recording, gpu, "tensor_active")["reason"]


@pytest.mark.slow
def test_gpm_that_is_refused_leaves_the_rest(driver, path):
    gpu = driver.gpu().fail(nvml.NO_PERMISSION, "GpmGet")
    recording = record_briefly(path, ticks=5)
    assert "permission" in note(recording, gpu, "sm_active")["reason"]
    assert last(recording, gpu)[["gpu_util", "pcie_rx"]].tolist() == [82, LOAD["pcie_rx"]]


def test_my_slice_and_its_board_only(driver, sample, monkeypatch):
    board, (mine, *_) = sliced_h100(driver)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mine.uuid)
    recording = sample()
    assert recording.devices["uuid"].tolist() == [board.uuid, mine.uuid]
    described = recording.devices.iloc[1]
    assert described[["profile", "sm_count", "gpu_share", "gpu_instance"]].tolist() == ["3g.40gb", 60, 0.5, 2]
    assert described["parent"] == recording.devices.index[0]
    assert last(recording, mine)["sm_active"] == 73
    assert last(recording, mine)[["gpu_util", "power", "energy"]].isna().all()
    assert last(recording, board)["power"] == 310
    assert [note(recording, mine, name)["scope"] for name in ("sm_active", "power")] == ["slice", "board"]


def test_slots_have_holes(driver, sample):
    _, slices = sliced_h100(driver)
    recording = sample(devices="all")
    assert [last(recording, unit)["sm_active"] for unit in slices] == [73, 22, 0]


def test_memory_counts_once_per_gpu_instance(driver, sample):
    board = driver.gpu()
    for number in range(3):
        driver.slice(board, "1c.3g.40gb", slot=number, gi=1, ci=number)
    recording = sample(devices="all")
    slices = recording.working_devices
    assert recording.summary().loc[slices.index, "mem_used_max"].sum() == 2 * GIB
    assert slices["gpu_share"].sum() == pytest.approx(0.5)


def test_an_a100_slice_in_a_container(driver, sample):
    """nvidia-container-toolkit#842, nvtop#256: the board's memory is off limits and activity does not exist."""
    board = driver.gpu(A100).fail(nvml.NO_PERMISSION, "Memory", "MemoryV2", "Processes")
    mine = driver.slice(board, "3g.20gb", slot=0, gi=1, sms=42)
    recording = sample()
    assert last(recording, mine)["mem_used"] == 2 * GIB
    assert recording.samples[["gpu_util", "engine_active", "sm_active"]].isna().all().all()
    assert "not measurable here" in note(recording, mine, "sm_active")["reason"]
    assert "permission" in note(recording, board, "mem_used")["reason"]
    assert last(recording, board)[["power", "temperature"]].tolist() == [204, 61]
    assert recording.working_devices["gpu_share"].tolist() == [0.5]


def test_an_old_driver_falls_back_on_older_calls(driver, sample):
    """gpustat#141, nvitop#79: the reserve counts as used only where version 2 is missing, and that is noted."""
    new = driver.gpu()
    old = (
        driver.gpu()
        .fail(nvml.NO_FUNCTION, "MemoryV2", "TemperatureV", "EventReasons", "Processes")
        .run((77, 5))
    )
    recording = sample()
    assert last(recording, new)["mem_used"] == 2 * GIB
    assert last(recording, old)[["mem_used", "temperature", "throttle"]].tolist() == [
        2 * GIB + (480 << 20),
        61,
        4,
    ]
    assert note(recording, old, "mem_used")["source"] == "nvml-v1"
    assert recording.processes["pid"].tolist() == [77]


@pytest.mark.parametrize("code", [nvml.LOST, nvml.UNKNOWN])
def test_a_gpu_without_a_handle_leaves_the_others(driver, sample, code):
    """nvitop#139: a call without a valid handle would crash the sampler."""
    lost, good = driver.gpu().fail(code, "Handle"), driver.gpu()
    recording = sample()
    assert last(recording, good)["gpu_util"] == 82
    assert lost.calls() == lost.calls("Handle")
    assert recording.summary().iloc[0].isna().all()
    assert "lost" in recording.events["message"].item()


def test_a_gpu_that_we_may_not_open_is_not_counted(driver, sample, monkeypatch):
    driver.gpu().fail(nvml.NO_PERMISSION, "Handle")
    allowed = driver.gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert sample().devices["uuid"].tolist() == [allowed.uuid]


def test_wsl2_garbage_name_and_unknown_utilization(driver, sample):
    """gpustat#170, inference#5070."""
    gpu = driver.gpu(name=b"\xf8\x95\xa0\x81").fail(nvml.UNKNOWN, "Utilization")
    recording = sample()
    assert recording.devices["name"].item() == "NVIDIA GPU"
    assert math.isnan(last(recording, gpu)["gpu_util"])
    assert last(recording, gpu)["mem_used"] == 2 * GIB


def test_unified_memory(driver, sample):
    """MRC#561: the memory calls are unsupported, or give a total of zero."""
    gpus = [driver.gpu().fail(nvml.NOT_SUPPORTED, "Memory", "MemoryV2"), driver.gpu(mem_total=0, mem_used=0)]
    recording = sample()
    assert recording.devices["mem_total"].isna().all()
    assert recording.samples["mem_used"].isna().all()
    assert recording.samples["gpu_util"].eq(82).all()
    assert "share the system's" in note(recording, gpus[1], "mem_used")["reason"]


@pytest.mark.slow
def test_unsupported_links_blank_only_themselves(driver, path):
    """nvdashboard#114."""
    gpu = driver.gpu(A100).fail(nvml.NOT_SUPPORTED, "Pcie", "Fields")
    row = last(record_briefly(path), gpu)
    assert row[["pcie_tx", "nvlink_rx"]].isna().all()
    assert row[["gpu_util", "power"]].tolist() == [82, 204]


@pytest.mark.slow
def test_processes_are_named_only_when_their_pids_can_be_trusted(driver, path):
    """nvitop#75, nvidia-docker#1483: scrambled pids are dropped, and an unresolved one is not called foreign."""
    unresolved = 4194303
    driver.gpu().run((os.getpid(), GIB), (os.getppid(), None), (unresolved, 2**60), (2**31, 1))
    processes = record_briefly(path).processes.set_index("pid")
    assert processes.index.tolist() == [os.getpid(), os.getppid(), unresolved]
    assert processes["mine"].astype(str).fillna("<NA>").tolist() == ["True", "False", "<NA>"]
    assert processes["name"].notna().tolist() == [True, True, False]
    assert processes["memory"].fillna(-1).tolist() == [GIB, -1, -1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "words"),
    [
        (nvml.NOT_LOADED, "not loaded"),
        (nvml.MISMATCH, "reboot"),
        (nvml.UNKNOWN, "container.*restart"),
        (0, "no GPU"),
    ],
)
def test_no_driver_is_one_clear_error_and_leaves_the_folder_as_it_was(driver, path, code, words):
    """nvdashboard#31, nvidia-container-toolkit#48."""
    driver.system.fail(code, "Init")
    gw.Recording.build(None, [GPU]).save(path)
    with pytest.raises(gw.Error, match=words):
        gw.record(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
def test_a_container_that_loses_its_gpus_keeps_what_it_had(driver, path):
    """nvidia-container-toolkit#48."""
    gpu = driver.gpu()
    with gw.record(path, interval=0.1) as recorder:
        wait_for(lambda: len(recorder.recording.samples))
        gpu.fail(nvml.UNKNOWN)
        wait_for(lambda: recorder.recording.samples["gpu_util"].isna().any())
    recording = gw.load(path)
    assert recording.summary()["gpu_util_mean"].item() == pytest.approx(82)
    assert "needs a restart" in note(recording, gpu, "gpu_util")["reason"]


@pytest.mark.slow
def test_nvml_is_released_at_the_end(driver, path):
    """datadog-agent#56118: an attached client blocks MIG changes."""
    sliced_h100(driver)
    record_briefly(path)
    assert [driver.system.calls(name) for name in ("Init", "Shutdown", "GpmAlloc", "GpmFree")] == [1, 1, 6, 6]


def test_a_value_above_its_range_is_kept(driver, sample):
    """DCGM#152."""
    gpu = driver.gpu(sm_active=129.4)
    assert last(sample(), gpu)["sm_active"] == 129.4


@pytest.mark.slow
def test_devices_by_cuda_ordinal_and_by_uuid(driver, path, monkeypatch):
    gpus = [driver.gpu() for _ in range(3)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1")
    assert record_briefly(path, devices=0).devices["uuid"].tolist() == [gpus[2].uuid]
    assert record_briefly(path, devices=[gpus[0].uuid[:12]]).devices["mine"].tolist() == [False]
    with pytest.raises(gw.Error, match="No device matches '2'"):
        gw.record(path, devices=[0, 2])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(gw.Error, match="CUDA_VISIBLE_DEVICES"):
        gw.record(path)


@pytest.mark.slow
def test_mixed_models_make_ordinals_uncertain(driver, path, monkeypatch, capsys):
    driver.gpu(A100), driver.gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    record_briefly(path)
    assert "CUDA_DEVICE_ORDER=PCI_BUS_ID" in capsys.readouterr().err
