"""What a recorder says of its run: whose it is, and its newest values."""

import getpass
import os
import threading

import pytest

import gpuwidget as gw
from gpuwidget.options import Options
from gpuwidget.recording.recorder import describe_run
from gpuwidget.sampling.children import CHANNELS
from tests.analysis.studies import LIGHT, timed, use_site
from tests.helpers import wait_for
from tests.sampling.processes import supervisors_of

WHOSE = ("user", "account", "partition")


@pytest.mark.parametrize(
    ("job", "text", "expected"),
    [
        (None, True, [getpass.getuser(), "physics", "gpu"]),
        ("7", True, [getpass.getuser(), "physics", "gpu"]),
        ("8", True, [getpass.getuser(), None, None]),
        (None, False, [None, None, None]),
    ],
    ids=["inside a job", "this job by number", "another job", "without text"],
)
def test_whose_run_it_is(monkeypatch, job, text, expected):
    for name, value in {"ID": "7", "ACCOUNT": "physics", "PARTITION": "gpu"}.items():
        monkeypatch.setenv(f"SLURM_JOB_{name}", value)
    facts = describe_run(Options(job=job), "run", None, text=text)
    assert [facts.get(name) for name in WHOSE] == expected
    assert facts["job"] == (job or "7")


@pytest.mark.parametrize(
    ("variables", "options", "ending"),
    [
        ({"KUBERNETES_SERVICE_HOST": "api"}, {}, "On Kubernetes, ask for nvidia.com/mig-1g.5gb: 1."),
        ({"KUBERNETES_SERVICE_HOST": "api", "SLURM_JOB_ID": "7"}, {}, "#SBATCH --gres=gpu:a100_5g:1"),
        ({"KUBERNETES_SERVICE_HOST": "api"}, {"hosts": ["n1"]}, "#SBATCH --gres=gpu:a100_5g:1"),
        ({}, {}, "#SBATCH --gres=gpu:a100_5g:1"),
    ],
    ids=["a pod", "a Slurm job in a pod", "another machine from a pod", "no pod"],
)
def test_a_run_in_a_pod_is_told_the_resource_to_ask_for(monkeypatch, tmp_path, variables, options, ending):
    use_site(monkeypatch, tmp_path)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    light = timed("run", 100, load=LIGHT, info=describe_run(Options(**options), "run", None))
    assert light.forecast().attrs["recommendation"].endswith(ending)


@pytest.mark.slow
def test_latest_follows_the_device_and_outlasts_the_journal(driver, path):
    gpu, seen = driver.gpu(), []
    with gw.record(path, interval=0.1) as recorder:
        recorder.observe(lambda change: seen.extend(v.get("gpu_util") for v in change.new.values()), "latest")
        wait_for(lambda: 82 in seen)
        gpu.set(gpu_util=40)
        wait_for(lambda: 40 in seen)
    assert {device: values["gpu_util"] for device, values in recorder.latest.items()} == {
        recorder.recording.devices.index.item(): 40
    }


@pytest.mark.slow
def test_latest_that_is_first_read_after_the_end_has_the_last_sample(driver, path):
    driver.gpu()
    with gw.record(path, interval=0.1) as recorder:
        wait_for(lambda: len(recorder.recording.samples))
    (values,) = recorder.latest.values()
    assert (values["gpu_util"], values["elapsed"]) == (82, gw.load(path).samples["elapsed"].max())


@pytest.mark.slow
def test_children_are_told_of_a_recording_only_while_it_runs(path):
    before = os.environ.get(CHANNELS)
    with gw.record(path, simulate="gpu", text=False):
        assert os.environ[CHANNELS] != before
    assert os.environ.get(CHANNELS) == before
    assert not gw.load(path).info.keys() & WHOSE


@pytest.mark.slow
def test_without_threads_to_spare_it_is_one_error_and_nothing_is_left(path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    before = set(supervisors_of())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(gw.Error, match="Cannot start recording: no further thread"):
        gw.record(path, simulate="gpu")
    assert list(path.parent.iterdir()) == []
    wait_for(lambda: set(supervisors_of()) <= before)


@pytest.mark.parametrize(("text", "stored"), [(True, "sweep.ipynb"), (False, None)])
def test_a_run_names_its_notebook_but_not_its_folder(monkeypatch, text, stored):
    monkeypatch.setenv("JPY_SESSION_NAME", "/home/someone/sweep.ipynb")
    assert describe_run(Options(), "run", None, text=text).get("notebook") == stored
