"""What a driver can do to a recording. The stand-in really hangs and really segfaults, in C."""

import os
import re
import signal
from pathlib import Path

import pytest

import gpuwidget as gw
from gpuwidget.journal.protocol import COLUMNS, parse_sample
from gpuwidget.recording.files import journal_path
from tests.helpers import record_briefly, wait_for
from tests.sampling.processes import gaps, messages, samplers_of, supervisor_of
from tests.standin.driver import CRASH, HANG, LOST

pytestmark = pytest.mark.slow

BACKOFF = 0.2
SHORTER_WAITS = f"""
from gpuwidget.sampling.supervisor import node
node.FIRST_BACKOFF, node.FIRST_AVOIDANCE = {BACKOFF}, 1.5
"""


@pytest.fixture(autouse=True)
def timeouts(tmp_path_factory, monkeypatch):
    """The helpers restart sooner, and `stop()` lets them end by themselves however slow the machine is."""
    folder = tmp_path_factory.mktemp("startup")
    (folder / "sitecustomize.py").write_text(SHORTER_WAITS)
    monkeypatch.setenv("PYTHONPATH", f"{folder}{os.pathsep}{Path(gw.__file__).parents[1]}")
    monkeypatch.setattr("gpuwidget.sampling.client.session.STOP_TIMEOUT", 60)


def rows_of(recording, unit):
    return recording.samples[recording.samples["device"].str.endswith(unit.uuid)]


def wait_for_reading(recorder, unit, *, known, count=3):
    """Wait for so many more samples of `unit` in which its memory is known, or unknown."""

    def seen():
        lines = re.findall(rf"(?m)^(s,.*{unit.uuid},.*)\n".encode(), journal_path(recorder.path).read_bytes())
        return sum(("mem_used" in parse_sample(line, COLUMNS)[1]) == known for line in lines)

    before = seen()
    wait_for(lambda: seen() >= before + count, 60)


def wait_for_restarts(path, count):
    wait_for(lambda: len(re.findall('"notice".*restarted', journal_path(path).read_text())) >= count)


def test_a_segfault_costs_a_gap_and_sampling_resumes(driver, tmp_path, path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gpu = driver.gpu()
    with gw.record(path, interval=0.1) as recorder:
        wait_for_reading(recorder, gpu, known=True)
        gpu.fail(CRASH, "Utilization")
        wait_for_restarts(path, 1)
        gpu.fail(0).set(gpu_util=40)
        wait_for_reading(recorder, gpu, known=True)
    run = gw.load(path)
    assert messages(run)[0] == "The sampler crashed (Segmentation fault). It is being restarted."
    assert gaps(run.samples).max() >= BACKOFF
    assert set(run.samples["gpu_util"].dropna()) == {82, 40}
    assert 40 < run.summary()["gpu_util_mean"].item() < 82
    assert run.samples["energy"].dropna().is_monotonic_increasing
    assert not run.interrupted
    assert list(tmp_path.iterdir()) == [path]  # no core dump


def test_restarts_back_off(driver, path):
    driver.gpu()
    with gw.record(path, interval=0.1):
        for crashes in range(1, 5):
            wait_for(lambda: driver.system.calls("Init") == crashes)  # noqa: B023
            wait_for(lambda: next(iter(samplers_of(driver).values()), None))[0].kill()
        wait_for_restarts(path, 4)
    deaths = gw.load(path).events.query("device.isna()")["elapsed"]
    assert (deaths.diff().iloc[1:] >= [BACKOFF, 2 * BACKOFF, 4 * BACKOFF]).all()


def test_a_gpu_that_keeps_crashing_the_driver_does_not_blind_the_others(driver, path):
    good, bad, last = driver.gpu(), driver.gpu().fail(CRASH, "Utilization"), driver.gpu()
    with gw.record(path, interval=0.1) as recorder:
        wait_for_reading(recorder, good, known=True, count=6)
        wait_for_reading(recorder, last, known=True)
        assert rows_of(recorder.recording, bad)["gpu_util"].isna().all()
        bad.fail(0)
        wait_for_reading(recorder, bad, known=True)
    run = gw.load(path)
    assert len(run.devices) == 3
    assert any("keeps crashing" in message for message in messages(run))


def test_a_driver_that_crashes_as_it_starts_is_a_clear_error(driver, path):
    driver.gpu()
    driver.system.fail(CRASH, "Init")
    with pytest.raises(gw.Error, match=r"Nothing to record\. The nvml driver keeps crashing"):
        gw.record(path)


@pytest.mark.parametrize(("fault", "word"), [(HANG, "hangs"), (LOST, "lost")], ids=["hang", "lost"])
@pytest.mark.parametrize("interval", [0.1, 1.0])
def test_one_bad_gpu_is_unknown_and_the_others_go_on(driver, path, fault, word, interval):
    first, bad, last = driver.gpu(), driver.gpu(), driver.gpu()
    recorder = gw.record(path, interval=interval)
    wait_for_reading(recorder, bad, known=True, count=1)
    with gw.span("broken"):
        bad.fail(fault)
        wait_for_reading(recorder, bad, known=False, count=2)
    run = recorder.stop()
    wait_for(lambda: not samplers_of(driver))

    assert not run.interrupted
    unknown = rows_of(run, bad).query("mem_used.isna()")["elapsed"]
    for unit in (first, last):
        assert rows_of(run, unit)["elapsed"].max() > unknown.min()
        assert rows_of(run, unit)["gpu_util"].eq(82).all()
    assert rows_of(run, bad).iloc[-1][["gpu_util", "mem_used", "power", "temperature"]].isna().all()
    reasons = run.metrics[run.metrics["device"].str.endswith(bad.uuid)].set_index("metric")["reason"]
    assert word in reasons["gpu_util"]
    assert run.summary()["gpu_util_mean"].tolist() == pytest.approx([82] * 3)


def test_a_gpu_is_read_again_when_its_call_returns(driver, path):
    gpu = driver.gpu()
    with gw.record(path, interval=0.1) as recorder:
        gpu.fail(HANG, "Power")
        wait_for_reading(recorder, gpu, known=False)
        gpu.fail(0)
        wait_for_reading(recorder, gpu, known=True)
    assert not gw.load(path).samples.duplicated("elapsed").any()


@pytest.mark.parametrize("call", ["Utilization", "Shutdown"])
def test_stop_returns_while_a_call_hangs(driver, path, call):
    gpu = driver.gpu()
    recorder = gw.record(path, interval=0.1)
    wait_for_reading(recorder, gpu, known=True)
    for unit in (gpu, driver.system):
        unit.fail(HANG, call)
    run = recorder.stop()
    assert (run.interrupted, path.exists()) == (False, True)
    wait_for(lambda: not samplers_of(driver))


def test_stop_gives_up_on_a_supervisor_that_does_not_answer(driver, path, monkeypatch):
    monkeypatch.setattr("gpuwidget.sampling.client.session.STOP_TIMEOUT", 0.1)
    gpu = driver.gpu()
    recorder = gw.record(path, interval=0.1)
    wait_for_reading(recorder, gpu, known=True, count=1)
    supervisor_of().send_signal(signal.SIGSTOP)
    run = recorder.stop()
    assert (run.interrupted, run.samples["gpu_util"].max(), path.exists()) == (True, 82, True)
    wait_for(lambda: not samplers_of(driver))


def test_a_gpu_that_hangs_from_the_start_does_not_hold_up_the_others(driver, path):
    driver.gpu().fail(HANG, "Utilization")
    driver.gpu()
    assert record_briefly(path).summary()["gpu_util_max"].fillna(-1).tolist() == [-1, 82]


def test_slices_come_and_go(driver, path):
    board = driver.gpu()
    old = driver.slice(board, "3g.40gb", slot=0, gi=1)
    with gw.record(path, interval=0.1, devices="all") as recorder:
        wait_for_reading(recorder, old, known=True)
        old.set(present=0)
        new = driver.slice(board, "1g.10gb", slot=0, gi=1, sm_active=11)
        wait_for_reading(recorder, new, known=True, count=8)
    run = gw.load(path)
    assert run.devices["profile"].tolist() == [None, "3g.40gb", "1g.10gb"]
    assert rows_of(run, old)["elapsed"].max() < rows_of(run, new)["elapsed"].min()
    assert run.summary()["sm_active_max"].tolist()[1:] == [56.25, 11]
