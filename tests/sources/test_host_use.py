"""The host's memory and cores, for real processes and a mock tree of cgroups."""

import os
import subprocess
import sys
from unittest import mock

import psutil
import pytest

from gpuwidget.sources import host_memory
from gpuwidget.sources.host import ProcessTree
from gpuwidget.units import MIB

FORKS = """import os, sys
data = b"x" * (100 << 20)
for _ in range(4):
    if not os.fork():
        break
else:
    print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def family():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-S", "-c", FORKS], **pipes) as process:
        process.stdout.readline()
        yield psutil.Process(process.pid)


@pytest.mark.slow
def test_pages_that_workers_share_count_once(family):
    tree = ProcessTree(family.pid)
    tree.measure(0)
    assert 100 * MIB < tree.measure(1).memory < 130 * MIB


@pytest.mark.slow
def test_a_costly_measurement_is_not_soon_repeated_and_holds_as_workers_leave(family):
    memory, members = host_memory.HostMemory(), [family, *family.children()]
    with mock.patch("time.thread_time", side_effect=[0, 1]):  # it would raise at a second measurement
        sizes = [memory.read(60 * minute, members[: 5 - minute]) for minute in range(5)]
    assert all(100 * MIB < size < 130 * MIB for size in sizes)


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "25000 100000"}, 0.25),
        ({"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}, 0.5),
        ({"cpu.max": "max 100000", "cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, None),
        ({"cpu.max": "999900000 100000"}, None),
    ],
)
def test_cores_are_the_lesser_of_quota_and_affinity(sample, driver, tree, files, quota):
    for folder in ("sys/fs/cgroup", "sys/fs/cgroup/cpu"):  # version 2 and version 1
        (tree.path / folder).mkdir(parents=True)
        for name, text in files.items():
            (tree.path / folder / name).write_text(f"{text}\n")
    driver.gpu()
    assert set(sample().host["cores"]) == {quota or len(os.sched_getaffinity(0))}
