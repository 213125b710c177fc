"""The diagnosis of an unmodified training script on a real GPU."""

import sys
from pathlib import Path

import pytest

import gpuwidget as gw
from tests.hardware.machine import MARKS, needs_torch
from tests.helpers import cli

pytestmark = MARKS
SCRIPT = Path(__file__).with_name("training.py")


def waits(folder, fault):
    """The recording, and its findings that name something that the GPU waits for."""
    needs_torch()
    path = folder / "run.parquet"
    done = cli("record", "--devices=0", "--interval=0.5", "-o", path, "--", sys.executable, SCRIPT, fault)
    assert done.returncode == 0, done.stderr
    recording = gw.load(path)
    return recording, [one for one in recording.findings() if one.cause not in (None, "gpu_wait", "startup")]


def test_a_healthy_loop_has_a_speed_and_waits_for_nothing(tmp_path, seen):
    recording, found = waits(tmp_path, "healthy")
    assert recording.speed("samples") == pytest.approx(16 * seen("steps a second", recording.speed("steps")))
    assert found == []


@pytest.mark.parametrize(("fault", "cause"), [("loader", "data"), ("checkpoint", "checkpoint")])
def test_a_planted_wait_is_named_by_its_line(tmp_path, seen, fault, cause):
    _, (first, *_) = waits(tmp_path, fault)
    line = next(n for n, text in enumerate(SCRIPT.read_text().splitlines(), 1) if text.endswith(f"# {fault}"))
    assert (first.cause, first.where) == (cause, f"training.py:{line}")
    assert seen("gain", first.gain) > 1.1
