"""`gpuwidget doctor`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwidget.cli.doctor import front_end
from tests.helpers import cli
from tests.standin import driver as nvml
from tests.standin.driver import A100
from tests.standin.tree import Folder

pytestmark = pytest.mark.slow


def doctor(*arguments):
    result = cli("doctor", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def statuses(report):
    return {source["name"]: source["status"] for source in report["sources"]}


def missing(device, metric):
    return next(group for group in device["missing"] if metric in group["metrics"])


@pytest.fixture
def a100_slice(driver, dcgmi, monkeypatch):
    board = driver.gpu(A100)
    driver.slice(board, "3g.20gb", slot=0, gi=1)
    own = driver.slice(board, "3g.20gb", slot=1, gi=2)
    dcgmi.gpu(board.uuid)
    dcgmi.instance(board.uuid, 2, SMACT=0.5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", own.uuid)
    return own


def test_it_says_what_is_mine_and_why_and_what_is_missing(a100_slice, dcgmi):
    report = doctor()
    assert statuses(report) == {"nvml": "works", "amd": "absent", "intel": "absent", "dcgm": "off"}
    _, other, own = report["devices"]
    assert (other["mine"], other["why"]) == (False, "left out by CUDA_VISIBLE_DEVICES")
    assert (own["known_as"], own["why"]) == ("cuda:0", "named by CUDA_VISIBLE_DEVICES")
    assert own["readable"]["mem_used"] == {"source": "nvml", "scope": "slice"}
    assert "only through DCGM" in missing(own, "sm_active")["reason"]
    assert missing(own, "sm_active")["remedy"].startswith("Pass dcgm=True")
    assert missing(own, "power")["remedy"] == "Read it on the board's row."
    assert dcgmi.runs() == []


def test_the_text_says_the_same(a100_slice):
    text = " ".join(cli("doctor").stdout.split())
    assert "0/1 3g.20gb: mine, as cuda:0 (named by CUDA_VISIBLE_DEVICES)" in text
    assert "Remedy: Pass dcgm=True" in text
    assert "Notebook front end" in text


def test_it_tries_dcgm_when_asked(a100_slice, dcgmi):
    assert statuses(doctor("--dcgm"))["dcgm"] == "works"
    dcgmi.fail("no engine")
    report = doctor("--dcgm")
    assert statuses(report)["dcgm"] == "fails"
    assert missing(report["devices"][2], "sm_active")["remedy"].startswith(
        "Ask your site to run nv-hostengine"
    )


@pytest.mark.parametrize("arguments", [["--json"], []])
def test_it_holds_nothing_that_identifies(a100_slice, dcgmi, monkeypatch, arguments):
    a100_slice.run((os.getpid(), 1 << 20))
    monkeypatch.setenv("SLURMD_NODENAME", "secret-node7")
    monkeypatch.setenv("SLURM_JOB_ID", "918273")
    (dcgmi.folder / "dcgmi").write_text(
        "#!/bin/sh\necho Error on secret-node7 in /home/someone/log; exit 1\n"
    )
    text = " ".join(cli("doctor", "--dcgm", *arguments).stdout.split())
    assert "Error on <host> in <path>" in text
    for secret in (a100_slice.uuid[4:12], "secret-node7", "918273", "someone", sys.prefix, '"pid"'):
        assert secret not in text


def test_a_failing_source_beside_a_working_one(driver, tree):
    driver.system.fail(nvml.MISMATCH, "Init")
    tree.lumi(allocated=[1])
    report = doctor()
    assert statuses(report) == {"nvml": "fails", "amd": "works", "intel": "absent", "dcgm": "unused"}
    assert [device["mine"] for device in report["devices"]] == [False, True, *[False] * 6]
    assert "may not open" in report["devices"][0]["why"]
    assert "first die" in missing(report["devices"][1], "power")["remedy"]


def test_it_reports_with_no_gpu_and_with_a_crashing_driver(driver, tree):
    assert doctor()["devices"] == []
    driver.system.fail(nvml.CRASH, "Init")
    report = doctor()
    assert statuses(report)["nvml"] == "fails"
    assert "keeps crashing" in next(one["detail"] for one in report["sources"] if one["name"] == "nvml")


def install(prefix, versions):
    manifests = {
        f"{name}/package.json": json.dumps({"version": version}) for name, version in versions.items()
    }
    Folder(prefix / "share/jupyter/labextensions").write(manifests)


def test_extensions_are_compared_with_the_kernels(tmp_path, monkeypatch):
    server, kernel = tmp_path / "server", tmp_path / "kernel"
    install(
        kernel, {"@jupyter-widgets/jupyterlab-manager": "5.0.15", "anywidget": "0.11.0", "bqplot": "0.6.1"}
    )
    install(server, {"@jupyter-widgets/jupyterlab-manager": "5.1.0", "anywidget": "0.9.2", "bqplot": "0.6.0"})
    monkeypatch.setattr(sys, "prefix", str(kernel))
    monkeypatch.setattr(front_end, "_find_server", lambda: ("a server", server, {}))
    monkeypatch.setattr(front_end, "_data_folders", lambda prefix, _: [prefix / "share/jupyter"])
    checked = front_end.check_front_end()
    problems = [extension.problem for extension in checked.extensions]
    assert problems == [None, "the kernel expects 0.11.0", None, "missing", "missing"]
    assert "For the sidebar, install gpuwidget" in checked.remedy
    assert checked.remedy.startswith("Install anywidget bqscales where Jupyter itself runs")


def test_the_server_that_runs_the_kernel_is_the_one_checked(tmp_path):
    install(tmp_path, {"bqplot": "0.0.7"})
    launch = "import subprocess, sys; subprocess.run([sys.executable, '-m', 'gpuwidget', 'doctor', '--json'])"
    Folder(tmp_path).write({"bin/jupyter-lab": launch})
    command = [sys.executable, Path(tmp_path, "bin/jupyter-lab")]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["front_end"]
    assert found["server"] == "the running server"
    assert {extension["name"]: extension["version"] for extension in found["extensions"]}["bqplot"] == "0.0.7"


def test_it_shows_the_offers_and_names_the_log_in_which_a_crash_is_kept(driver, tmp_path, monkeypatch):
    site = tmp_path / "gpuwidget.toml"
    site.write_text('currency = "SU"\n[[offer]]\ngpu = "A100 80GB"\nprofile = "3g.40gb"\nprice = 12\n')
    monkeypatch.setenv("GPUWIDGET_CONFIG", str(site))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    driver.system.fail(nvml.CRASH, "Init")
    text = cli("doctor").stdout
    assert "3g.40gb" in text
    assert "12 SU" in text
    assert "$XDG_CACHE_HOME/gpuwidget/children.log" in text
    assert "status -11" in (tmp_path / "gpuwidget/children.log").read_text()
