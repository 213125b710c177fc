"""The speed and the activity in `latest`, and the numbers of `scalars`."""

import subprocess
import sys
from dataclasses import replace

import pytest

import gpuwidget as gw
from gpuwidget.recording import schema
from gpuwidget.recording.latest import _LatestFollower, latest_of
from gpuwidget.units import GIB
from tests.analysis.runs import counted, whole_and_slice
from tests.live.journals import Journal


@pytest.fixture
def journal(tmp_path):
    written = Journal(tmp_path / "run.parquet.journal")
    for second in range(20):
        written.tick({"engine_active": 73, "energy": 200})
        for rank in range(2):
            work = {"amount": 10 if second > 2 else 1, "dt": 1, "source": "torch", "phase": "train"}
            written.event("work", unit="steps", pid=rank + 1, rank=rank, node="n0", **work)
    yield written
    written.close()


def test_the_speed_is_the_recordings_until_the_work_ends(journal):
    follower, run = _LatestFollower(), gw.load(journal.path)
    with journal.path.open("rb") as file:
        assert follower.read(file) == latest_of(run)
        (values,) = follower.read(file).values()
        assert values == {"elapsed": 20, "engine_active": 73, "busy": 73, "speed": run.speed()}
        assert run.speed() == 10
        journal.run(6, {"gpu_util": 0})
        assert list(follower.read(file).values()) == [{"elapsed": 26, "gpu_util": 0, "busy": 0}]


@pytest.mark.slow
def test_the_speed_needs_no_pandas(journal):
    code = f"""import sys, gpuwidget.recording.recorder
from gpuwidget.recording.latest import _LatestFollower
(values,) = _LatestFollower().read(open({str(journal.path)!r}, "rb")).values()
print(values["speed"], "pandas" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "10.0 False\n"


def test_scalars_are_known_numbers_under_plain_names():
    whole, on_slice = whole_and_slice()
    numbers = replace(whole, work=schema.conform(counted([20] * 100, "img@2x"), schema.WORK)).scalars()
    expected = {"duration": 100, "gpu_hours": 1 / 36, "speed": 20, "speed_img_2x": 20, "busy": 82}
    expected |= {"sm_active": 56, "peak_memory": 2 * GIB, "energy": 18000, "energy_per_img_2x": 9}
    assert numbers == pytest.approx(expected | {"share_compute": 0.82, "share_unknown": 0.18})
    assert on_slice.scalars().keys() == {"duration", "gpu_hours", "busy", "sm_active", "peak_memory"}
