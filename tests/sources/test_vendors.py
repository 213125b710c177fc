"""Several vendors on one machine, and none."""

import subprocess
import sys

import pytest

import gpuwidget as gw
from gpuwidget.report.summary import summary_text
from tests.helpers import record_briefly
from tests.standin import driver as nvml


@pytest.fixture
def mixed(driver, tree):
    driver.gpu()
    tree.amd(3)
    tree.intel("i915", 0)


@pytest.mark.slow
def test_all_vendors_are_shown(mixed, path):
    recording = record_briefly(path)
    assert recording.devices["vendor"].tolist() == ["nvidia", "amd", "intel"]
    assert recording.devices["index"].tolist() == ["0", "amd0", "intel0"]
    assert recording.samples["gpu_util"].tail(3).tolist() == [82, 80, 0]


def test_ordinals_are_those_of_the_first_vendor(mixed, sample):
    assert sample(devices=0).devices["vendor"].tolist() == ["nvidia"]


@pytest.mark.slow
def test_a_failing_source_leaves_the_others(mixed, driver, path, capsys):
    driver.system.fail(nvml.MISMATCH, "Init")
    assert record_briefly(path).devices["vendor"].tolist() == ["amd", "intel"]
    assert "version mismatch" in capsys.readouterr().err


@pytest.mark.slow
def test_an_absent_vendor_is_not_mentioned_beside_a_present_one(tree, path, capsys):
    tree.amd(3)
    assert len(record_briefly(path).devices) == 1
    assert capsys.readouterr().err == ""


@pytest.mark.slow
def test_with_no_gpu_each_vendor_gives_its_reason(tree, path):
    with pytest.raises(gw.Error, match=r"NVIDIA.*\. No AMD GPU was found\. No Intel GPU was found\."):
        gw.record(path)


@pytest.mark.slow
def test_absent_vendors_are_not_mentioned_beside_a_broken_one(tree, driver, path):
    driver.system.fail(nvml.MISMATCH, "Init")
    with pytest.raises(gw.Error, match=r"probably needs a reboot\.$"):
        gw.record(path)


@pytest.mark.slow
def test_the_sources_import_nothing_heavy():
    script = "import sys, gpuwidget.sources.vendors; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pandas", "ipywidgets", "traitlets"} & set(loaded.split())


def test_an_unused_integrated_gpu_is_no_working_device_and_its_scope_is_named(mixed, sample):
    recording = sample()
    assert recording.working_devices["vendor"].tolist() == ["nvidia", "amd"]
    assert f"own processes only on {recording.devices['name'].iloc[2]}." in summary_text(recording)
