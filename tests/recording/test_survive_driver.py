"""What a driver can do to a recording. The stand-in really hangs and really segfaults, in C."""

import time

import pytest

import gpuwidget as gw
from tests.helpers import record_briefly, wait_for
from tests.sampling.processes import gaps, messages, samplers_of
from tests.standin.driver import CRASH, HANG, LOST


def rows_of(recording, unit):
    return recording.samples[recording.samples["device"].str.endswith(unit.uuid)]


def wait_for_reading(recorder, unit, *, known, count=3):
    since = recorder.recording.duration

    def enough():
        rows = rows_of(recorder.recording, unit)
        return (rows[rows["elapsed"] > since]["mem_used"].notna() == known).sum() >= count

    wait_for(enough, 60)


def test_a_segfault_costs_a_gap_and_sampling_resumes(driver, tmp_path, path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gpu = driver.gpu()
    with gw.record(path, interval=0.1) as recorder:
        wait_for_reading(recorder, gpu, known=True)
        gpu.fail(CRASH, "Utilization")
        wait_for(lambda: messages(recorder.recording))
        gpu.fail(0).set(gpu_util=40)
        wait_for_reading(recorder, gpu, known=True)
    run = gw.load(path)
    assert messages(run)[0] == "The sampler crashed (Segmentation fault). It is being restarted."
    assert gaps(run.samples).max() >= 0.5
    assert set(run.samples["gpu_util"].dropna()) == {82, 40}
    assert 40 < run.summary()["gpu_util_mean"].item() < 82
    assert run.samples["energy"].dropna().is_monotonic_increasing
    assert not run.interrupted
    assert list(tmp_path.iterdir()) == [path]  # no core dump


def test_restarts_back_off(driver, path):
    driver.gpu()
    with gw.record(path, interval=0.1) as recorder:
        for crashes in range(1, 5):
            wait_for(lambda: driver.system.calls("Init") == crashes)  # noqa: B023
            wait_for(lambda: next(iter(samplers_of(driver).values()), None))[0].kill()
        wait_for(lambda: recorder.recording.events["device"].isna().sum() == 4)
    deaths = gw.load(path).events.query("device.isna()")["elapsed"]
    assert (deaths.diff().iloc[1:] >= [0.5, 1, 2]).all()


def test_a_gpu_that_keeps_crashing_the_driver_does_not_blind_the_others(driver, path):
    good, bad, last = driver.gpu(), driver.gpu().fail(CRASH, "Utilization"), driver.gpu()
    with gw.record(path, interval=0.1) as recorder:
        wait_for_reading(recorder, good, known=True, count=20)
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
    asked = time.monotonic()
    run = recorder.stop()
    assert time.monotonic() - asked < 5
    wait_for(lambda: not samplers_of(driver), 5)

    for unit in (first, last):
        assert rows_of(run, unit)["elapsed"].diff().max() < 5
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
    asked = time.monotonic()
    run = recorder.stop()
    assert time.monotonic() - asked < 5
    assert (run.interrupted, path.exists()) == (False, True)
    wait_for(lambda: not samplers_of(driver), 5)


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
