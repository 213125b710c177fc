"""Finding a job's processes on a node, among real processes."""

import itertools
import os
import subprocess
from contextlib import ExitStack
from unittest import mock

import pytest

from gpuwidget.sources.host import RESCAN_SECONDS, UserProcesses
from gpuwidget.system import processes

JOB = f"job-{os.getpid()}"
IN_JOB = {"SLURM_JOB_ID": JOB, "SLURMD_NODENAME": "n1"}


@pytest.fixture
def rescan(monkeypatch):
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    tree, clock = UserProcesses(JOB), itertools.count(step=RESCAN_SECONDS)
    return lambda: set(tree.pids(next(clock)))


@pytest.fixture
def shell():
    with ExitStack() as stack:

        def start(**environment):
            process = subprocess.Popen(
                ["/bin/sh"], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            run(stack.enter_context(process), "echo")
            return process

        yield start


def run(process, command):
    print(command, file=process.stdin, flush=True)
    process.stdout.readline()


def test_outsiders_are_not_read_again_and_newcomers_are_still_found(rescan, shell):
    worker, other_job, monitor = (
        shell(**IN_JOB),
        shell(SLURM_JOB_ID="1"),
        shell(**IN_JOB, GPUWIDGET_MONITOR="1"),
    )
    assert rescan() == rescan() == {worker.pid}
    newcomer = shell(**IN_JOB)
    with mock.patch.object(
        processes, "environment_of", side_effect=processes.environment_of
    ) as environment_of:
        assert rescan() == rescan() == {worker.pid, newcomer.pid}
    read = {call.args[0] for call in environment_of.call_args_list}
    assert read & {other_job.pid, monitor.pid, newcomer.pid} == {newcomer.pid}


def test_a_task_first_seen_before_its_exec_joins_the_job(rescan, shell):
    task = shell()
    assert rescan() == set()
    run(task, f"SLURM_JOB_ID={JOB} SLURMD_NODENAME=n1 exec /bin/sh -c 'echo; read line'")
    assert rescan() == {task.pid}
