"""What is measured inside a program, against PyTorch's own account of the same work on a real GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import gpuwidget as gw
from gpuwidget.analysis.figures import Figures
from tests.hardware.machine import DCGM, MARKS, MIB, needs_activity, needs_torch

pytestmark = MARKS
PROGRAM = Path(__file__).with_name("program.py")


@pytest.fixture
def run(tmp_path):
    """Gives the recording of one of the program's parts, and what PyTorch told."""
    needs_torch()

    def part(name):
        command = [sys.executable, PROGRAM, name, tmp_path / "run.parquet", str(DCGM)]
        told = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=200).stdout
        return gw.load(tmp_path / "run.parquet"), json.loads(told)

    return part


def own_figures(recording, span=None):
    return Figures(recording.during(span)).by_device.loc[recording.working_devices.index[0]]


def test_cuda_0_is_the_device_that_pytorch_uses(run, seen):
    recording, told = run("description")
    device = recording.working_devices.iloc[0]
    assert seen("SMs", device["sm_count"]) == seen("PyTorch's SMs", told["sm_count"])
    if device["kind"] == "gpu" and told["uuid"]:
        assert device["uuid"] == f"GPU-{told['uuid']}"


def test_framework_memory_is_pytorchs_and_lies_within_the_drivers(run, seen):
    recording, told = run("memory")
    peaks = recording.allocator[["allocated_peak", "reserved_peak"]].max()
    assert peaks.tolist() == [told["allocated"], told["reserved"]]
    outside = own_figures(recording)["mem_used_max"] - peaks["reserved_peak"]
    assert 0 <= seen("MiB outside the allocator", outside / MIB) < 2048


def test_sync_makes_a_span_as_long_as_its_kernel(run, seen):
    recording, told = run("sync")
    seconds = recording.timings()["total"]
    assert seen("seconds without", seconds["queued"]) < 0.2
    assert seen("with", seconds["waited"]) == pytest.approx(seen("kernel", told["seconds"]), abs=0.1)


def test_stacks_are_read_while_cuda_waits(run, seen):
    recording, _ = run("stacks")
    line = next(
        n for n, text in enumerate(PROGRAM.read_text().splitlines(), 1) if text.endswith("# the wait")
    )
    hottest = recording.hotspots("loop").iloc[0]
    assert seen("share of the hottest line", hottest["share"]) > 0.8
    assert hottest["where"].endswith(f"program.py:{line}")
    assert recording.stacks.groupby("activity")["seconds"].sum().idxmax() == "gpu_wait"


def test_spans_shorter_than_the_interval_have_their_own_figures(run, seen):
    recording, _ = run("edges")
    work, rest = own_figures(recording, "work"), own_figures(recording, "rest")
    assert seen("MiB more at work", (work["mem_used_max"] - rest["mem_used_max"]) / MIB) > 960
    needs_activity(work["busy_mean"])
    assert seen("busy at work", work["busy_mean"]) > 60
    assert seen("at rest", rest["busy_mean"]) < 20
