"""On a real Slurm. Only the GPUs are stand-ins."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import gpuwidget as gw
from gpuwidget.options import check_options
from gpuwidget.sampling.client.session import Session
from tests.cluster.servers import NODES, needs_namespace
from tests.helpers import cli, record_briefly, wait_for
from tests.sampling.processes import gaps, messages, on_node, samplers_of, supervisor_of, wait_for_samples

EXAMPLE = Path(__file__).parents[2] / "examples" / "record_job.sbatch"


def gpus_by_node(recording):
    return recording.devices["node"].value_counts().to_dict()


def wait_until_we_have_left(slurm, driver):
    wait_for(lambda: "gpuwidget" not in slurm.steps() and not samplers_of(driver), 20)


def test_attaching_from_outside_records_every_node_and_leaves_no_step(slurm, driver, path):
    job = slurm.start()
    with gw.record(path, job=int(job), interval=0.2) as recorder:
        wait_for_samples(recorder, NODES)
        assert slurm.steps().count("gpuwidget") == 1
    wait_until_we_have_left(slurm, driver)
    run = gw.load(path)
    assert gpus_by_node(run) == dict.fromkeys(NODES, 2)
    assert run.summary()["gpu_util_mean"].tolist() == pytest.approx([82] * 6)
    assert (run.info["job"], run.info["nodes"], run.interrupted, messages(run)) == (job, NODES, False, [])
    assert slurm.state(job) == "RUNNING"
    assert run.info.keys() >= {"user", "partition"}
    assert not record_briefly(path, 1, job=job, text=False).info.keys() & {"user", "account", "partition"}


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("--nodes=3 --ntasks-per-node=2 --gpus-per-task=1", [2, 2, 2]),
        ("--nodes=3 --ntasks-per-node=2 --cpus-per-task=2 --mem-per-cpu=250 --gres=gpu:2", [2, 2, 2]),
        ("--nodes=3 --gpus=4", [1, 1, 2]),
        ("--nodes=2 --gpus-per-node=1 --mem-per-gpu=300", [1, 1]),
    ],
)
def test_all_of_the_jobs_gpus_are_seen_from_inside_and_outside(slurm, tmp_path, request_, expected):
    inside = tmp_path / "inside.parquet"
    body = f"gpuwidget record --job current --interval 0.1 -o {inside} -- srun sleep 1; srun sleep 600"
    job = slurm.start(*request_.split(), body=body)
    wait_for(inside.exists, 60)
    for run in (gw.load(inside), record_briefly(tmp_path / "outside.parquet", job=job)):
        assert sorted(gpus_by_node(run).values()) == expected
        assert run.samples["device"].nunique() == sum(expected)
        assert messages(run) == []


def test_attaching_from_a_task_of_a_step_ignores_its_variables(slurm, path):
    code = f"import gpuwidget, time; gpuwidget.record({str(path)!r}, job='current'); time.sleep(0.5)"
    step = f"srun --nodes=1 --ntasks=1 --gpus-per-task=1 --label python -c {shlex.quote(code)}"
    slurm.start("--nodes=3", "--ntasks-per-node=2", "--gpus-per-task=1", body=f"{step}; sleep 600")
    wait_for(path.exists, 60)
    assert gpus_by_node(gw.load(path)) == dict.fromkeys(NODES, 2)


def test_a_task_of_an_array_is_found_by_its_two_numbers(slurm, path):
    array = slurm.submit("--array=4-5", "--nodes=1", "--gpus-per-node=1", "--wrap", "sleep 600")
    wait_for(lambda: slurm.state(array).split() == ["RUNNING"] * 2, 60)
    for task in (4, 5):
        assert len(record_briefly(path, job=f"{array}_{task}").devices) == 1
    assert gw.load(path).devices.index[0] != gw.load(path.with_name("run.1.parquet")).devices.index[0]


def test_a_step_that_wants_everything_starts_beside_ours_and_warning_signals_do_not_stop_us(slurm, path):
    job = slurm.start("--nodes=3", "--gpus-per-node=2", "--exclusive", "--mem=0", body="sleep 600")
    with gw.record(path, job=job, interval=0.2) as recorder:
        everything = ["--ntasks=3", "--nodes=3", "--cpus-per-task=4", "--gpus-per-node=2", "--mem=1000"]
        seen = slurm.run(
            "srun", f"--jobid={job}", "--immediate=20", *everything, "printenv", "SLURM_STEP_GPUS"
        )
        assert seen.split() == ["0,1"] * 3
        slurm.run("scancel", "--signal=USR1", job)
        wait_for(lambda: recorder.recording.duration > 3)
        wait_for_samples(recorder, NODES)
    assert messages(gw.load(path)) == []


def test_processes_and_cpu_are_the_jobs_on_each_node(slurm, gpus, tmp_path, path):
    pid_file = tmp_path / "pid"
    busy = f"echo $$ > {pid_file}; while :; do :; done"
    job = slurm.start(body=f"srun --nodes=1 --ntasks=1 --nodelist=n2 sh -c {shlex.quote(busy)}")
    worker = int(wait_for(lambda: pid_file.exists() and pid_file.read_text()))
    gpus[0].run((worker, 1 << 30), (os.getpid(), 1 << 20))
    with gw.record(path, job=job) as recorder:
        wait_for(lambda: recorder.recording.duration > 3)
    run = gw.load(path)
    mine = run.processes[run.processes["mine"].fillna(False)]
    assert [(device[:2], pid) for device, pid in zip(mine["device"], mine["pid"], strict=True)] == [
        ("n2", worker)
    ]
    cpu = run.host.groupby("node")["cpu"].max()
    assert cpu["n2"] > 5 > cpu["n1"]
    assert "n3" not in cpu  # only our sampler runs there


def test_gpus_that_no_sampler_sees_are_named_and_still_charged(slurm, gpus, path, capsys):
    gpus[1].set(present=0)
    run = record_briefly(path, job=slurm.start())
    told = capsys.readouterr().err
    assert told == "gpuwidget: n1, n2, n3: The sampler sees only 1 of the job's 2 GPUs on this node.\n"
    assert (len(run.devices), run.info["unseen_gpus"]) == (3, 3)
    assert gw.runs([path])["gpu_hours"].item() == pytest.approx(6 * run.duration / 3600)


def test_a_job_with_cores_on_one_socket_is_charged_for_the_gpus_of_both(slurm, driver, path):
    """Some releases of Slurm give our step only the GPUs beside those cores."""
    driver.gpu(), driver.gpu()
    run = record_briefly(path, job=slurm.start("--partition=sockets", "--gres=gpu:4", "--ntasks=1"))
    assert len(run.devices) + run.info.get("unseen_gpus", 0) == 4


def test_a_killed_sampler_is_restarted_while_the_others_go_on(slurm, driver, path):
    with gw.record(path, job=slurm.start("--nodes=3", "--gpus=6"), interval=0.2) as recorder:
        wait_for_samples(recorder, NODES)
        before = samplers_of(driver)
        before["n2"][0].kill()
        wait_for(lambda: messages(recorder.recording))
        wait_for_samples(recorder, NODES)
        after = samplers_of(driver)
    wait_until_we_have_left(slurm, driver)
    assert [after[node] == before[node] for node in NODES] == [True, False, True]
    run = gw.load(path)
    assert messages(run) == ["n2: The sampler was ended by a signal (Killed). It is being restarted."]
    assert set(run.events["device"].dropna()) == set(run.devices.index[run.devices["node"] == "n2"])
    assert gaps(on_node(run, "n2").drop_duplicates("elapsed")).max() > 0.4


def test_a_frozen_sampler_is_replaced_and_never_heard_again(slurm, driver, path):
    with gw.record(path, job=slurm.start(), interval=0.2) as recorder:
        (frozen,) = samplers_of(driver)["n3"]
        frozen.suspend()
        wait_for(lambda: messages(recorder.recording))
        wait_for_samples(recorder, NODES)
        frozen.resume()
        wait_for(lambda: len(samplers_of(driver)["n3"]) == 1)
        wait_for_samples(recorder, NODES)
        samplers_of(driver)["n1"][0].suspend()  # this one cannot answer the request to stop
    wait_until_we_have_left(slurm, driver)
    run = gw.load(path)
    assert messages(run) == ["n3: The sampler does not answer. It is being restarted."]
    assert gaps(on_node(run, "n3").drop_duplicates("elapsed")).min() > -0.05


def test_a_node_that_drops_out_is_named_and_the_others_go_on(slurm, driver, path):
    job = slurm.start("--nodes=3", "--gpus-per-node=2", "--no-kill", body="sleep 600")
    try:
        with gw.record(path, job=job, interval=0.2) as recorder:
            (sampler,) = samplers_of(driver)["n3"]
            slurm.run("scontrol", "update", "nodename=n3", "state=down", "reason=test")
            with suppress(psutil.NoSuchProcess):  # Slurm may have been quicker
                sampler.kill()
            wait_for(lambda: "n3: The node has left the job." in messages(recorder.recording))
            wait_for_samples(recorder, ["n1", "n2"])
        wait_until_we_have_left(slurm, driver)
    finally:
        slurm.clear()
        slurm.run("scontrol", "update", "nodename=n3", "state=resume")
    assert {message[:3] for message in messages(gw.load(path))} == {"n3:"}


@pytest.mark.parametrize("victim", ["kernel", "supervisor"])
def test_no_step_remains_when_we_are_killed(slurm, driver, path, victim):
    job = slurm.start()
    code = f"import gpuwidget; gpuwidget.record({str(path)!r}, job={job}); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as kernel:
        kernel.stdout.readline()
        wait_for(lambda: gw.load(path).samples["device"].nunique() == 6)
        os.kill(kernel.pid if victim == "kernel" else supervisor_of(kernel.pid).pid, signal.SIGKILL)
        wait_until_we_have_left(slurm, driver)
        kernel.communicate(b"\n" if victim == "supervisor" else None)
    assert gw.load(path).interrupted
    assert slurm.state(job) == "RUNNING"


@pytest.mark.parametrize("cancel", [False, True])
def test_a_recorder_outside_seals_itself_when_the_job_ends(slurm, tmp_path, path, cancel):
    job = slurm.start(body=f"until [ -e {tmp_path}/done ]; do sleep 0.2; done")
    recorder = gw.record(path, job=job, interval=0.2)
    wait_for_samples(recorder, NODES)
    slurm.run("scancel", job) if cancel else (tmp_path / "done").touch()
    wait_for(lambda: recorder.stopped, 60)
    run = gw.load(path)
    assert not path.with_name("run.parquet.journal").exists()
    assert run.interrupted == cancel
    assert messages(run) == [f"Job {job} has ended (CANCELLED)."] * cancel
    assert recorder.stop().duration == run.duration


def test_a_job_that_is_not_running_is_a_clear_error(slurm, tmp_path, path):
    pending = slurm.submit("--hold", "--wrap", "true")
    finished = slurm.submit("--wrap", "true")
    wait_for(lambda: slurm.state(finished) == "COMPLETED", 60)
    for job, cause in [
        (pending, "is pending"),
        (finished, r"has ended \(COMPLETED\)"),
        (99999, "knows no job 99999"),
    ]:
        with pytest.raises(gw.Error, match=cause):
            gw.record(path, job=job)
    done = cli("record", "-o", path, "--job", pending, "--", "touch", tmp_path / "ran")
    assert (done.returncode, done.stderr.count("\n"), "is pending" in done.stderr) == (0, 1, True)
    assert list(tmp_path.iterdir()) == [tmp_path / "ran"]


def test_a_panels_session_hears_of_an_unknown_job_and_ends(slurm):
    with tempfile.TemporaryFile() as journal:
        session = Session.start(check_options(job=99999), journal.fileno(), for_panel=True)
        journal_state = session.wait_until_settled(journal.fileno())
        assert not session.running
    assert journal_state.notices() == ["Slurm knows no job 99999; `squeue --me` lists yours."]


def test_nodes_without_python_or_gpuwidget_get_one_message_each(slurm, python_by_node, path, capsys):
    python_by_node(n1="/no/such/python", n3=f"{sys.executable} -I -S")
    with gw.record(path, job=slurm.start(), interval=0.2) as recorder:
        wait_for(lambda: recorder.recording.duration > 2)
        assert slurm.steps().count("gpuwidget") == 1
    run = gw.load(path)
    assert gpus_by_node(run) == {"n2": 2}
    first, third = sorted(run.events["message"])
    assert first.startswith("n1: ")
    assert "cannot be run there" in first
    assert third.startswith("n3: ")
    assert "cannot import gpuwidget" in third
    assert capsys.readouterr().err.count("\n") == 1


def test_the_example_records_a_job_and_keeps_its_output_and_status(slurm, tmp_path):
    job = slurm.submit(EXAMPLE, "sh", "-c", "echo trained; sleep 1; exit 3", cwd=tmp_path)
    wait_for(lambda: slurm.state(job) == "FAILED", 90)
    assert " ExitCode=3:0" in slurm.run("scontrol", "show", "job", job)
    assert (tmp_path / f"slurm-{job}.out").read_text().count("trained\n") == 6
    run = gw.load(tmp_path / f"job-{job}.parquet")
    assert (gpus_by_node(run), run.interrupted, messages(run)) == (dict.fromkeys(NODES, 2), False, [])


def start_example(slurm, folder):
    """Gives the job, the path of its recording, and the samples that are in it once every GPU has some."""
    (folder / "job").write_text(EXAMPLE.read_text().replace("\nexec ", "\necho $$ > pid\nexec "))
    job = slurm.submit(folder / "job", "sleep", 600, cwd=folder)
    path = folder / f"job-{job}.parquet"
    wait_for(lambda: "sleep" in slurm.steps() and gw.load(path).samples["device"].nunique() == 6, 60)
    return job, path, gw.load(path).samples


def files_left(path):
    return [file.name.removeprefix(path.stem) for file in path.parent.glob(f"{path.name}*")]


@pytest.mark.parametrize(("how", "left"), [("scancel", ".parquet"), ("kill", ".parquet.journal")])
def test_the_example_survives_scancel_and_a_kill(slurm, driver, tmp_path, how, left):
    job, path, before = start_example(slurm, tmp_path)
    if (
        how == "kill"
    ):  # as Slurm does once KillWait is over; even `scancel --signal=KILL` gives a warning first
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    else:
        slurm.run("scancel", job)
    wait_for(lambda: not slurm.run("squeue", "--noheader") and not samplers_of(driver), 60)
    run = gw.load(path)
    assert run.interrupted
    assert files_left(path) == [left]
    assert set(before["elapsed"]) <= set(run.samples["elapsed"])


def test_the_example_survives_the_time_limit(slurm, tmp_path):
    job, path, before = start_example(slurm, tmp_path)
    # No limit can be under a minute, but an end can be set. Slurm looks for overdue jobs every 30 s.
    slurm.run("scontrol", "update", f"jobid={job}", "endtime=now+2")
    wait_for(lambda: time.sleep(0.5) or slurm.state(job) == "TIMEOUT", 120)
    run = gw.load(path)
    assert run.interrupted
    assert files_left(path) == [".parquet"]
    assert run.samples.loc[run.samples["elapsed"] > before["elapsed"].max(), "device"].nunique() == 6


@pytest.fixture
def other_machine():
    """A command prefix under which a process has its own sockets and monotonic clock, as on a real node."""
    needs_namespace("--net", "--time")
    unshare = ["unshare", "--net", "--time", "--monotonic=5000", "--fork", "sh", "-c", "echo $$; exec cat"]
    with subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        yield f"nsenter --target={int(holder.stdout.readline())} --net --time"


def test_tasks_on_other_nodes_report_their_work_on_one_clock(slurm, python_by_node, other_machine, path):
    python_by_node(n2=f"{other_machine} {shlex.quote(sys.executable)}")
    script = path.with_name("train.py")
    script.write_text(
        "import os, time, gpuwidget as gw\n"
        "with gw.span(f'{os.environ[\"SLURMD_NODENAME\"]} {time.time()}'):\n"
        "    for _ in gw.track(range(10), 'samples', 8):\n"
        "        time.sleep(0.05)\n"
    )
    slurm.start(
        body=f"gpuwidget record --job current -o {path} -- srun $GPUWIDGET_REMOTE_PYTHON {script}; sleep 600"
    )
    wait_for(path.exists, 60)
    run = gw.load(path)
    assert run.work.groupby("node")["amount"].sum().to_dict() == dict.fromkeys(NODES, 80)
    assert set(run.stacks["node"][run.stacks["where"] == "train.py:4"]) == set(NODES)
    offsets = run.spans["name"].str.split().str[1].astype(float) - run.spans["start"]
    assert len(offsets) == 3
    assert offsets.max() - offsets.min() < 1
