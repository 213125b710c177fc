"""From `gpuwidget record -- python train.py` to the words of the summary."""

import sys

import pytest

import gpuwidget as gw
from gpuwidget.report.summary import summary_text
from tests.helpers import cli

pytestmark = pytest.mark.slow

TRAIN = """import time, torch, gpuwidget as gw
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 160
    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.ones(8)
with gw.span("train"):
    for batch in gw.track(torch.utils.data.DataLoader(Slow(), 4), "samples", len):
        batch.sum().item()
"""


@pytest.fixture
def record(driver, tmp_path, path):
    """Runs a script beside a GPU that is 20 % busy, and gives its exit status and the brief summary."""
    driver.gpu(gpu_util=20, sm_active=15, throttle=0)

    def run(code, *arguments):
        (tmp_path / "train.py").write_text(code)
        command = [sys.executable, "train.py", *arguments]
        done = cli("record", "--interval=0.1", "-o", path, "--", *command, cwd=tmp_path)
        return done.returncode, " ".join(done.stderr.split())

    return run


@pytest.mark.needs("torch")
def test_a_real_data_loader_is_named_by_its_line(record, path):
    status, said = record(TRAIN, "--api-key=abcd1234efgh")
    assert status == 0, said
    assert "samples/s" in said
    run = gw.load(path).during("train")
    finding = run.findings()[0]
    assert (finding.code, finding.cause, finding.where) == ("low-utilization", "data", "train.py:6")
    assert 0 < run.speed() <= 51
    assert "train.py --api-key=***" in " ".join(summary_text(run).split())


def test_a_killed_script_leads_with_its_death(record):
    status, said = record(
        """import os, time, gpuwidget as gw
with gw.span("load"):
    while not gw.load("run.parquet.journal").spans.size:
        time.sleep(0.1)
    os.kill(os.getpid(), 9)
"""
    )
    assert status == -9
    assert said.index("killed by SIGKILL") < said.index("It was in the span “load”") < said.index("busy")
    assert "still running" not in said


def test_a_script_that_ran_out_of_gpu_memory_is_not_sent_to_a_slice(record):
    status, said = record("import gpuwidget\nclass OutOfMemoryError(Exception): ...\nraise OutOfMemoryError")
    assert status == 1
    assert "ended with OutOfMemoryError (exit status 1)" in said
    assert "It ran out of GPU memory." in said
    assert "Fits" not in said
