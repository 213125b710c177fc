"""A GPU that is lost, hung or crashing keeps one identity, and its trouble is told once."""

import pytest

import gpuwidget as gw
from tests.helpers import wait_for
from tests.sampling.processes import messages
from tests.standin.driver import CRASH, CRASH_ONCE, HANG, LOST

pytestmark = pytest.mark.slow


def wait_until_read(recorder, count):
    """Until the newest samples of so many devices all have values."""
    since = recorder.recording.duration

    def read():
        samples = recorder.recording.samples
        return samples.loc[samples["elapsed"] > since].dropna(subset="mem_used")["device"].nunique() >= count

    wait_for(read, 60)


@pytest.mark.parametrize(("fault", "word"), [(LOST, "lost"), (HANG, "hangs")], ids=["lost", "hung"])
def test_a_gpu_that_is_away_at_the_start_and_returns_is_one_device(driver, path, fault, word):
    good, away = driver.gpu(), driver.gpu().fail(fault)
    with gw.record(path, interval=0.1) as recorder:
        wait_until_read(recorder, 1)
        away.fail(0)
        wait_until_read(recorder, 2)
    run = gw.load(path)
    assert run.devices["uuid"].tolist() == [good.uuid, away.uuid]
    assert run.devices["name"].nunique() == 1
    assert [word in message for message in messages(run)] == [True]
    assert run.summary()["gpu_util_mean"].tolist() == pytest.approx([82, 82])


@pytest.mark.parametrize("mask", ["0", "its UUID"])
def test_a_board_that_is_lost_at_the_start_is_not_blamed_on_the_mask(driver, path, monkeypatch, capsys, mask):
    board = driver.gpu().fail(LOST)
    own = driver.slice(board, "3g.40gb", slot=0, gi=1)
    driver.gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask if mask == "0" else own.uuid)
    with gw.record(path, interval=0.1) as recorder:
        wait_for(lambda: messages(recorder.recording))
        board.fail(0)
        wait_until_read(recorder, 2)
    run = gw.load(path)
    assert ["lost" in message for message in messages(run)] == [True]
    assert "CUDA_VISIBLE_DEVICES" not in capsys.readouterr().err
    assert run.devices["uuid"].tolist() == [board.uuid, own.uuid]
    assert run.working_devices["gpu_share"].tolist() == [0.5]


def test_a_passing_crash_adds_no_gpu_and_names_none_by_its_guard(driver, path):
    gpu = driver.gpu()
    with gw.record(path, interval=0.1) as recorder:
        wait_until_read(recorder, 1)
        gpu.fail(CRASH, "Memory", "MemoryV2")
        wait_for(lambda: any("keeps crashing" in message for message in messages(recorder.recording)), 60)
        gpu.fail(0)
        wait_until_read(recorder, 1)
    run = gw.load(path)
    assert run.devices[["uuid", "name"]].to_numpy().tolist() == [[gpu.uuid, gpu.name.decode()]]
    assert [message.split(",")[0] for message in messages(run)] == [
        "The sampler crashed (Segmentation fault). It is being restarted.",
        "The driver keeps crashing when this GPU is read",
    ]
    assert "3g.40gb" in run.forecast().index


def test_one_crash_is_one_message_however_many_gpus_it_blinds(driver, path):
    gpus = [driver.gpu() for _ in range(4)]
    with gw.record(path, interval=0.1) as recorder:
        wait_until_read(recorder, 4)
        gpus[3].fail(CRASH_ONCE, "Utilization")
        wait_for(lambda: messages(recorder.recording))
        wait_until_read(recorder, 4)
    run = gw.load(path)
    assert messages(run) == ["The sampler crashed (Segmentation fault). It is being restarted."]
    # One row tells of it, and the others only say which devices it affected.
    assert sorted(run.events["device"].fillna("")) == sorted(["", *run.devices.index])
