"""The jobs' options, and waiting on a Slurm that is slow or away. tests/cluster has the real one."""

import os
import signal
from itertools import accumulate, takewhile
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwidget.errors import Error
from gpuwidget.offers import Offer
from gpuwidget.trial import slurm_jobs as slurm
from gpuwidget.trial.candidates import Candidate
from gpuwidget.trial.job_options import batch_job, user_options
from gpuwidget.trial.plan import Method, Run
from tests.analysis.runs import one
from tests.cluster.servers import script

METHOD = Method(command=["true"], seconds=60, limit=300, grace=30)


def job(folder, *options):
    run = Run(Candidate("whole", Offer(sbatch="-p gpu --gres=gpu:a100:1")), None, folder / "whole.parquet")
    return batch_job(METHOD, run, "ours", user_options(options, serial=False), serial=False)


def test_the_users_options_follow_the_offers_and_other_resources_join_its_gpu():
    options = job(Path(), "-A lab -N 1", "--comment='a b' --gres scratch:10").options
    assert options[:5] == [
        "--partition=gpu",
        "--gres=gpu:a100:1,scratch:10",
        "--account=lab",
        "-N1",
        "--comment=a b",
    ]


def test_a_run_stores_where_it_ran_but_no_option_that_may_hold_a_secret():
    script = job(Path(), "--part long -c8 --export=ALL,TOKEN=hunter2").script
    assert ('["--partition=long", "--cpus-per-task=8"]' in script, "hunter2" in script) == (True, False)


@pytest.mark.parametrize(
    "given",
    [
        "-t 5",
        "--time=1:00",
        "--gres gpu:2",
        "--gres=tmp:1,gpu:1",
        "-G2",
        "-N 2",
        "--array=1-9",
        "--exclusive",
        "-d after:1",
    ],
)
def test_an_option_that_would_undo_the_trials_is_refused(given):
    with pytest.raises(Error, match=r"Leave -.* out of --sbatch: "):
        user_options([f"--mem=1G {given}"], serial=True)


@pytest.mark.parametrize("given", ["job.sh", "--comment='open"])
def test_what_is_no_option_is_refused(given):
    with pytest.raises(Error, match="--sbatch"):
        user_options([given], serial=False)


def test_an_hour_of_waiting_asks_slurm_about_twice_a_minute():
    assert len(list(takewhile(lambda second: second < 3600, accumulate(slurm.pauses())))) <= 130


@pytest.fixture
def waiting(tmp_path, monkeypatch):
    """Submits one job and follows it on a clock of the test's. `squeue(seconds)` answers for Slurm."""

    def follow(squeue, job_id="7"):
        state = SimpleNamespace(now=0.0, received=[], asked=[])

        def ask(*command, script=""):
            state.asked.append(command)
            return f"a banner\n{job_id}\n" if command[0] == "sbatch" else squeue(state)

        def sleep(seconds):
            state.now += seconds

        monkeypatch.setattr(slurm, "_ask", ask)
        monkeypatch.setattr(slurm, "time", SimpleNamespace(monotonic=lambda: state.now, sleep=sleep))
        jobs = slurm.Jobs("ours", state)
        jobs.submit([job(tmp_path)])
        jobs.follow()
        return jobs.outcomes, state.asked

    return follow


def test_a_controller_that_is_away_ends_no_job_and_each_state_is_said_once(waiting, capsys):
    def squeue(state):
        if 100 < state.now < 300:
            raise Error("Socket timed out")
        return "7|PENDING|Priority" if state.now < 400 else "7|NODE_FAIL|NodeDown"

    ((code, said),), _ = waiting(squeue)
    assert (code, said.startswith("(job 7: node fail) left no recording")) == ("missing", True)
    told = capsys.readouterr().err
    assert (told.count("is pending (Priority)"), told.count("Socket timed out")) == (1, 1)


def test_a_file_that_shows_late_is_waited_for(waiting, tmp_path):
    def squeue(state):
        if state.now > 45:
            one(5, gpu_util=90).save(tmp_path / "whole.parquet")
        return "7|COMPLETED|None"

    assert [code for code, _ in waiting(squeue)[0]] == ["measured"]


def test_a_job_on_another_cluster_is_cancelled_there(waiting):
    def squeue(state):
        state.received[:] = [signal.SIGINT]
        return "7|CANCELLED|None" if state.now > 3 else "7|RUNNING|None"

    _, asked = waiting(squeue, "7;east")
    assert ("scancel", f"--user={os.getuid()}", "--name=ours", "--clusters=east") in asked


def test_a_job_submitted_from_a_job_inherits_neither_its_gpu_nor_its_size(tmp_path, monkeypatch):
    script(tmp_path / "sbatch", f"env > {tmp_path}/env; echo 7")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    kept, dropped = {"SLURM_CONF"}, {"SLURM_JOB_ID", "SLURM_NTASKS", "CUDA_VISIBLE_DEVICES", "SBATCH_WAIT"}
    for name in kept | dropped:
        monkeypatch.setenv(name, "1")
    slurm.Jobs("ours", SimpleNamespace(received=[])).submit([job(tmp_path)])
    assert {line.partition("=")[0] for line in (tmp_path / "env").read_text().splitlines()} & (
        kept | dropped
    ) == kept
