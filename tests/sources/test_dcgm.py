"""DCGM, against a stand-in dcgmi process and the stand-in NVIDIA driver."""

import math
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import gpuwidget as gw
from gpuwidget.options import check_options
from gpuwidget.recording.recorder import Recorder
from gpuwidget.sources.dcgm import advice, command, stream
from gpuwidget.sources.dcgm.parsing import DeviceAddress, Entity, rows
from tests.helpers import alive, record_briefly, wait_for
from tests.sampling.processes import supervisor_of
from tests.sources.lookup import last, note, series, wait_for_sample
from tests.standin import driver as nvml
from tests.standin.driver import A100, GIB

RATIOS = {"GRACT": 0.9, "SMACT": 0.734, "SMOCC": 0.25, "TENSO": 0.125, "DRAMA": 0.3, "FP32A": 0.05}


@pytest.fixture
def gpu(driver, dcgmi):
    """A job that sees one A100, which is GPU 2 of the node's four."""
    unit = driver.gpu(A100)
    for uuid in ("GPU-aaaa", "GPU-bbbb", unit.uuid, "GPU-dddd"):
        dcgmi.gpu(uuid, **RATIOS if uuid == unit.uuid else {"SMACT": 0.11})
    return unit


@pytest.fixture
def slices(driver, dcgmi):
    """Slices of the node's second GPU. Instance 7 is entity 8, and entity 7 is instance 2."""
    board = driver.gpu(A100)
    dcgmi.gpu("GPU-aaaa")
    dcgmi.gpu(board.uuid)
    dcgmi.instance("GPU-aaaa", 7, SMACT=0.99)
    dcgmi.instance(board.uuid, 2, SMACT=0.11)
    dcgmi.instance(board.uuid, 7, **RATIOS)
    return driver.slice(board, "3g.20gb", slot=0, gi=2), driver.slice(board, "1g.5gb", slot=1, gi=7)


def has_activity(sample):
    return not math.isnan(sample["sm_active"])


def running(dcgmi):
    return [pid for pid, _ in dcgmi.runs() if psutil.pid_exists(pid) and alive(psutil.Process(pid))]


@pytest.mark.slow
def test_my_gpu_is_found_by_its_uuid(gpu, dcgmi, path):
    with gw.record(path, dcgm=True) as recorder:
        recording = wait_for_sample(recorder, gpu.uuid, has_activity)
    expected = {
        "engine_active": 90,
        "sm_active": 73.4,
        "tensor_active": 12.5,
        "fp32_active": 5,
        "gpu_util": 82,
    }
    assert last(recording, gpu.uuid)[list(expected)].to_dict() == pytest.approx(expected)
    assert dcgmi.option("-i") == "2"
    assert note(recording, gpu.uuid, "sm_active")["source"] == "dcgm"
    assert "no value" in note(recording, gpu.uuid, "fp64_active")["reason"]
    assert series(recording, gpu.uuid)["sm_active"].min() > 0  # dmon's first round is all zeros


@pytest.mark.slow
def test_my_slice_is_found_by_board_and_instance(slices, dcgmi, path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", slices[1].uuid)
    with Recorder(path, check_options(interval=0.1, dcgm=True, neighbours=True)) as recorder:
        recording = wait_for_sample(recorder, slices[1].uuid, has_activity)
    assert last(recording, slices[1].uuid)["sm_active"] == pytest.approx(73.4)
    assert note(recording, slices[1].uuid, "sm_active")["scope"] == "slice"
    assert dcgmi.option("-i") == "i:8"  # the neighbour is sampled, but not profiled
    assert len(dcgmi.runs("dmon")) == 1


@pytest.mark.slow
def test_each_slice_gets_its_own_row_and_ratios_may_pass_one(slices, dcgmi, path):
    dcgmi.set("GPU-I 8", GRACT=None, SMACT=1.294, TENSO=0.5)
    with gw.record(path, interval=0.1, dcgm=True) as recorder:
        wait_for_sample(recorder, slices[0].uuid, has_activity)
        recording = wait_for_sample(recorder, slices[1].uuid, has_activity)
    assert last(recording, slices[0].uuid)["sm_active"] == pytest.approx(11)
    second = last(recording, slices[1].uuid)
    assert second[["sm_active", "tensor_active"]].tolist() == pytest.approx([129.4, 50])
    assert math.isnan(second["engine_active"])
    assert "interval=1" in note(recording, slices[1].uuid, "fp16_active")["reason"]


def test_a_compute_instance_says_what_share_it_is(driver, sample):
    driver.slice(driver.gpu(), "1c.3g.40gb", slot=0, gi=2)
    assert "1/3 of a GPU instance" in sample().events["message"].item()


def test_it_is_off_unless_asked_for_and_says_how_to_turn_it_on(slices, dcgmi, sample):
    reason = note(sample(), slices[0].uuid, "sm_active")["reason"]
    assert "Pass dcgm=True" in reason
    assert "locks out profilers" in reason
    assert dcgmi.runs() == []


@pytest.mark.parametrize("dcgm", [False, True])
def test_without_dcgmi_it_says_what_to_ask_for(gpu, sample, tmp_path, monkeypatch, dcgm):
    monkeypatch.setenv("PATH", str(tmp_path))
    recording = sample(dcgm=dcgm)
    assert "Ask your site to install DCGM" in note(recording, gpu.uuid, "sm_active")["reason"]


@pytest.mark.slow
def test_it_is_started_only_where_gpm_does_not_serve(driver, dcgmi, path):
    served, refused = driver.gpu(), driver.gpu().fail(nvml.NO_PERMISSION, "GpmGet")
    dcgmi.gpu(served.uuid, SMACT=0.11)
    dcgmi.gpu(refused.uuid, SMACT=0.5)
    with gw.record(path, interval=0.1, dcgm=True) as recorder:
        recording = wait_for_sample(recorder, refused.uuid, has_activity)
    assert [last(recording, unit.uuid)["sm_active"] for unit in (served, refused)] == [56.25, 50]
    assert dcgmi.option("-i") == "1"


@pytest.mark.slow
def test_a_device_that_dcgm_does_not_list_gets_nobodys_values(driver, dcgmi, sample):
    unit = driver.gpu(A100)
    dcgmi.gpu("GPU-aaaa", SMACT=0.11)
    recording = sample(dcgm=True)
    assert "does not list" in note(recording, unit.uuid, "sm_active")["reason"]
    assert dcgmi.runs("dmon") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("no engine", "host engine is not running"),
        (-29, "nv-hostengine as root"),
        (-33, "profiling module is not loaded"),
        (-34, "in use"),
        (-36, "cannot read profiling counters"),
        (-37, "in use"),
        ("crash", "dcgmi ended with status 137"),
    ],
)
def test_a_failure_is_one_reason_and_nvml_goes_on(gpu, dcgmi, sample, fault, words):
    dcgmi.fail(fault)
    recording = sample(dcgm=True)
    assert recording.samples["sm_active"].isna().all()
    assert recording.samples["mem_used"].eq(2 * GIB).all()
    assert words in note(recording, gpu.uuid, "sm_active")["reason"]
    assert [words in message for message in recording.events["message"]] == [True]


@pytest.mark.slow
def test_fields_that_do_not_fit_one_pass_are_dropped(gpu, dcgmi, path):
    dcgmi.fail(-38)
    with gw.record(path, dcgm=True) as recorder:
        recording = wait_for_sample(recorder, gpu.uuid, has_activity)
    assert "together" in note(recording, gpu.uuid, "fp32_active")["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "words"), [("hang", "stopped answering"), ("crash", "dcgmi ended")])
def test_values_do_not_go_stale_and_come_back(gpu, dcgmi, path, fault, words):
    with gw.record(path, interval=0.1, dcgm=True) as recorder:
        wait_for_sample(recorder, gpu.uuid, has_activity)
        dcgmi.fail(fault)
        wait_for(lambda: words in (note(recorder.recording, gpu.uuid, "sm_active")["reason"] or ""))
        recording = wait_for_sample(recorder, gpu.uuid, lambda sample: not has_activity(sample))
        assert last(recording, gpu.uuid)["gpu_util"] == 82
        dcgmi.fail(None)
        wait_for_sample(recorder, gpu.uuid, has_activity)
    wait_for(lambda: not running(dcgmi))


@pytest.mark.slow
def test_a_dcgmi_that_hangs_from_the_start_holds_nothing_up(gpu, dcgmi, path):
    dcgmi.fail("hang")
    assert record_briefly(path, dcgm=True).samples["gpu_util"].eq(82).all()
    assert dcgmi.runs("discovery")
    wait_for(lambda: not running(dcgmi))


@pytest.mark.slow
def test_a_silent_dcgmi_is_ended(gpu, dcgmi, monkeypatch):
    place = DeviceAddress(gpu.uuid, None)
    source = stream.DmonStream([place], 0.1, stream.MAIN_FIELDS)
    try:
        wait_for(lambda: isinstance(source.take(place, time.monotonic()), dict))
        dmon = psutil.Process(dcgmi.runs("dmon")[0][0])
        monkeypatch.setattr(command, "OUTPUT_TIMEOUT", 3)
        dcgmi.set("GPU 2", SMACT=0.5)  # once this has come, the wait under the old timeout is over
        wait_for(lambda: source.take(place, time.monotonic()) == {"sm_active": 50})
        dcgmi.fail("hang")
        wait_for(lambda: not alive(dmon))
        assert source.take(place, time.monotonic()) == advice.HANGS
    finally:
        source.close()


@pytest.mark.slow
def test_renumbered_instances_are_looked_up_again(dcgmi, monkeypatch):
    monkeypatch.setattr(stream, "RECHECK_SECONDS", 0.2)
    dcgmi.gpu("GPU-aaaa")
    dcgmi.instance("GPU-aaaa", 5, SMACT=0.5)
    place = DeviceAddress("GPU-aaaa", 5)
    source = stream.DmonStream([place], 0.1, stream.MAIN_FIELDS)
    try:
        wait_for(lambda: source.take(place, time.monotonic()) == {"sm_active": 50})
        dcgmi.forget_instances()
        dcgmi.instance("GPU-aaaa", 3, SMACT=0.11)
        dcgmi.instance("GPU-aaaa", 5, SMACT=0.75)
        wait_for(lambda: source.take(place, time.monotonic()) == {"sm_active": 75})
    finally:
        source.close()
    assert dcgmi.option("-i") == "i:1"


@pytest.mark.slow
@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGSEGV])
def test_no_dcgmi_outlives_the_sampler(gpu, dcgmi, path, death):
    """Even one that hangs, and so never meets a closed pipe, with nobody left to clean up."""
    script = f"import gpuwidget, sys; gpuwidget.record({str(path)!r}, dcgm=True); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as kernel:
        try:
            kernel.stdout.readline()
            dmon = psutil.Process(wait_for(lambda: dcgmi.runs("dmon"))[0][0])
            dcgmi.fail("hang")
            supervisor = supervisor_of(kernel.pid)
            (sampler,) = supervisor.children()
            supervisor.suspend()
            os.kill(sampler.pid, death)
            supervisor.kill()
            wait_for(lambda: not alive(dmon))
        finally:
            kernel.kill()


def test_rows_of_dcgm_2_are_right_aligned():
    lines = ["# Entity  GRACT  SMACT", "      Id", "    GPU 0  0.500    N/A"]
    assert next(rows(lines, stream.MAIN_FIELDS[:2])) == (Entity("GPU", 0), {"engine_active": 50})
