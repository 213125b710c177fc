"""`gpuwidget trial` and the example job array, on a real Slurm with typed GPUs and billing weights."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpuwidget as gw
from gpuwidget.trial.protection.variables import without_launchers
from tests.analysis.runs import counted, gpu, run
from tests.cluster.servers import script
from tests.helpers import cli, wait_for
from tests.trial.programs import ROOT, site_file, training, words
from tests.trial.users import UID, as_user, give

pytestmark = pytest.mark.slow
WHOLE, HALF = "--partition=mig --gres=gpu:h100:1", "--partition=mig --gres=gpu:3g.40gb:1"


@pytest.fixture
def gpus(driver):
    """Slurm numbers the node's GPUs 0 to 3, and CUDA takes a sliced board's number for its first slice."""
    slices = [("3g.40gb", 60), ("1g.10gb", 16), ("1g.10gb", 16)]
    return [driver.gpu(), *(driver.slice(driver.gpu(), name, slot=0, gi=1, sms=sms) for name, sms in slices)]


@pytest.fixture(autouse=True)
def offers_from_slurm(slurm, tmp_path, monkeypatch):
    (tmp_path / "empty.toml").touch()
    monkeypatch.setenv("GPUWIDGET_CONFIG", str(tmp_path / "empty.toml"))
    monkeypatch.chdir(tmp_path)


class Waiting:
    """A trial in the background."""

    def __init__(self, folder, *arguments):
        self._output = folder / "said"
        command = [sys.executable, "-m", "gpuwidget", "trial", "-o", "trial", "--yes", *arguments]
        with self._output.open("w") as file:
            self.process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)

    @property
    def said(self):
        return self._output.read_text()

    def signal(self, number):
        os.killpg(self.process.pid, number)
        return self.process.wait(120)


def test_each_offer_gets_a_job_and_the_answer_is_priced(slurm, tmp_path):
    command = training(tmp_path, {0: 0.02, 1: 0.025, 2: "oom", 3: "oom"})
    folder = tmp_path / "it's 100%j"
    flags = ["--seconds=2", "--grace=1", "--yes", "--sbatch=--comment 'my own' --mem=300M"]

    done = cli("trial", "-o", folder, *flags, *command)

    assert done.returncode == 0, done.stderr
    assert "3 × 5 min of a device: 0.14 GPU-hours, or 9.17 billing units" in words(done.stderr)
    jobs = dict(re.findall(r"(\S+) is job (\d+)", done.stderr))
    assert list(jobs) == ["whole", "3g.40gb", "1g.10gb"]
    for job in jobs.values():
        asked = slurm.run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%k|%m|%l|%E")
        assert asked == "my own|300M|5:00|(null)"
    assert "1g.10gb does not fit" in done.stderr
    assert re.search(rf"#SBATCH {HALF} --mem=300M\n#SBATCH --time=\d\d:\d\d:00\s*$", done.stdout), done.stdout
    table = gw.compare(folder).table
    assert list(table["rate"]) == [70, 30, 10]
    assert list(table["state"]) == ["finished", "finished", "failed"]
    assert "training on 1" in (folder / "3g.40gb.log").read_text()


def test_each_job_protects_the_files_as_its_node_allows(slurm, driver_library, tmp_path, monkeypatch):
    """The jobs give up root as they start, and each finds a node that allows less than the one before."""
    (tmp_path / "bin").mkdir()
    readable = [Path(os.environ["STANDIN_NVML"]).parent, driver_library]
    give(*readable)
    nodes = {
        "whole": as_user(tmp_path, needs=readable),
        "3g.40gb": as_user(tmp_path, needs=readable, namespaces=False),
        "1g.10gb": as_user(tmp_path, needs=readable, namespaces=False, landlock=False),
    }
    for name, words_before in nodes.items():
        script(tmp_path / "bin" / name, f'exec {shlex.join(words_before)} "$@"')
    find_name = 'for word; do case $word in --output=*) name=$(basename -- "$word" .log);; esac; done'
    on_node = f'{find_name}; sed "s|^exec |exec {tmp_path}/bin/$name |" | {slurm.folder}/bin/sbatch "$@"'
    script(tmp_path / "bin/sbatch", on_node)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    home = tmp_path / "home"
    (home / "trial").mkdir()
    (home / "last.pt").write_text("old")
    give(home)

    command = ["sh", "-c", 'echo "$(id -u) resumes from $(cat last.pt)"; echo new > last.pt']
    done = cli("trial", "-o", "trial", "--yes", "--", *command, cwd=home)

    assert (home / "last.pt").read_text() == "old"
    assert done.returncode == 1
    assert re.search("Your files: copy-on-write.*\n.*whole ended by itself", done.stderr), done.stderr
    assert re.search("Your files: read-only.*\n.*3g.40gb failed.* could not change last.pt", done.stderr)
    assert re.search("1g.10gb .*Nothing was started.*give --unprotected", done.stderr)
    resumed = {name: f"{UID} resumes from old" in (home / f"trial/{name}.log").read_text() for name in nodes}
    assert resumed == {"whole": True, "3g.40gb": True, "1g.10gb": False}


def test_slurms_commands_start_nothing_from_a_trial_even_by_their_full_paths(slurm, tmp_path):
    variables = os.environ | without_launchers(tmp_path / "bin")
    for name, *arguments in (["srun", "true"], ["sbatch", "--wrap=true"], ["salloc", "true"]):
        command = [shutil.which(name), *arguments]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        assert done.returncode
        assert f"{name} would start the program outside the protection" in done.stderr


def test_nothing_is_submitted_by_a_dry_run_or_without_yes(slurm, tmp_path):
    before = slurm.run("squeue", "--noheader", "--states=all", "--format=%i")
    dry = cli("trial", "-o", "trial", "--dry-run", "--on=whole,3g.40gb", "--repeat=2", "--", "true")
    unasked = cli("trial", "-o", "trial", "--", "true", stdin=subprocess.DEVNULL)

    assert re.findall(r"^sbatch (\S+ \S+)", dry.stdout, re.MULTILINE) == [WHOLE, HALF, HALF, WHOLE]
    assert (unasked.returncode, "give --yes" in unasked.stderr) == (1, True)
    assert set(slurm.run("squeue", "--noheader", "--states=all", "--format=%i").split()) <= set(
        before.split()
    )
    assert not (tmp_path / "trial").exists()


def test_serial_jobs_wait_their_turn_and_ctrl_c_cancels_only_them(slurm, tmp_path):
    other = slurm.start("--job-name=gpuwidget-trial-00000000", body="sleep 600")
    trial = Waiting(tmp_path, "--serial", "--", "sh", "-c", 'touch "$GPUWIDGET_SCRATCH/up"; exec sleep 600')
    states = (r"whole \(job \d+\) is running", r"3g.40gb \(job \d+\) is pending \(Dependency\)")
    wait_for(
        lambda: (
            (tmp_path / "trial/.scratch/whole/up").exists()
            and all(re.search(one, trial.said) for one in states)
        ),
        120,
    )

    assert trial.signal(signal.SIGINT) == 130, trial.said

    wait_for(lambda: slurm.run("squeue", "--noheader", "--format=%i|%T") == f"{other}|RUNNING", 60)
    assert gw.load(tmp_path / "trial/whole.parquet").interrupted
    assert "cancelled) left no recording.\n" in trial.said


def test_a_rejected_job_is_named_and_the_others_outlive_the_login(slurm, tmp_path, monkeypatch):
    offers = [(None, 70, WHOLE), ("3g.40gb", 30, HALF), ("2g.20gb", 20, "--partition=nowhere")]
    site_file(tmp_path, monkeypatch, *offers)
    body = 'until [ -e "$GPUWIDGET_SCRATCH/go" ]; do sleep 0.1; done; sleep 1'
    trial = Waiting(tmp_path, "--", "sh", "-c", body)
    wait_for(lambda: "Ctrl-C cancels" in trial.said, 120)

    assert trial.signal(signal.SIGHUP) == 129
    assert re.search("2g.20gb was not submitted: .*nowhere", trial.said)
    wait_for(lambda: slurm.run("squeue", "--noheader", "--format=%T").split() == ["RUNNING"] * 2, 60)
    for name in ("whole", "3g.40gb"):
        (tmp_path / "trial/.scratch" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "trial/.scratch" / name / "go").touch()
    wait_for(lambda: not slurm.run("squeue", "--noheader"), 120)

    comparison = gw.compare("trial")
    assert comparison.basis == "duration"
    assert comparison.table["state"].to_dict() == {"whole": "finished", "3g.40gb": "finished"}


def started_with(slurm, lines, *flags):
    """The partition and time limit of a job with these lines, once Slurm has really run it."""
    job = slurm.submit(*flags, input=f"#!/bin/sh\n{lines}\ntrue\n")
    wait_for(lambda: slurm.state(job) == "COMPLETED", 60)
    return slurm.run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%P %l")


def test_the_lines_name_a_partition_that_allows_the_time_and_the_account(slurm, tmp_path):
    """The trial's own jobs fit the 30 minutes of `mig`, and the real run of about an hour does not."""
    command = training(tmp_path, {1: 0.03})
    flags = ["--seconds=2", "--grace=1", "--yes", "--on=3g.40gb", "--sbatch=-A lab --mem=300M"]

    def report(*more):
        return cli("trial", "-o", "trial", "--report", *more).stdout

    def lines(output):
        return "\n".join(re.findall("^#SBATCH.*", output, re.MULTILINE))

    with slurm.partitions(mig="MaxTime=30", theirs="AllowAccounts=physics", day="MaxTime=1-0"):
        done = cli("trial", "-o", "trial", *flags, *command)
        assert done.returncode == 0, done.stderr
        assert gw.load("trial/3g.40gb.parquet").info["partition"] == "mig"
        assert "--gres=gpu:3g.40gb:1 --account=lab --mem=300M" in lines(done.stdout)
        assert re.fullmatch(r"day \d+:\d\d:00", started_with(slurm, lines(done.stdout)))
        # Without an accounting database Slurm starts nobody's job in `theirs`, so this line is only read.
        assert "--partition=theirs" in lines(report("--total=1e8", "--sbatch=-A physics"))
        kept = report("--sbatch=-p mig")
        assert (lines(kept), "the partition mig allows 00:30:00" in words(kept)) == ("", True)
        compared = cli("compare", "trial/3g.40gb.parquet", save_slower_whole(tmp_path)).stdout
        assert started_with(slurm, lines(compared), "--time=4:00:00") == "day 4:00:00"


def save_slower_whole(folder):
    """A run on a whole H100 that is no faster than the slice, so that a comparison chooses the slice."""
    work = counted([30] * 10, "it", source="tqdm")
    run({gpu(name="NVIDIA H100 80GB HBM3"): {"gpu_util": 90}}, 10, label="whole", work=work).save(
        folder / "whole.parquet"
    )
    return folder / "whole.parquet"


def test_an_untyped_gpu_is_the_baseline_whatever_the_shell_tells_slurm(slurm, tmp_path, monkeypatch):
    with slurm.partitions(mig="State=DOWN", mixed="State=UP"), monkeypatch.context() as patch:
        for name, value in {
            "SBATCH_EXCLUSIVE": "",
            "SBATCH_EXPORT": "NONE",
            "SINFO_PARTITION": "all",
        }.items():
            patch.setenv(name, value)
        patch.setenv("SBATCH_ACCOUNT", "lab")
        patch.setenv("MINE", "inherited")
        says = 'echo "$SLURMD_NODENAME $SLURM_JOB_ACCOUNT $MINE gpus=$SLURM_GPUS_ON_NODE"'
        done = cli("trial", "-o", "trial", "--yes", "--sbatch=-p mixed", "--", "sh", "-c", says)

    assert done.returncode == 0, done.stderr
    assert "--partition=mixed --gres=gpu:1 --exclude=sliced" in done.stderr
    assert "The trial ignores SBATCH_EXCLUSIVE, SBATCH_EXPORT." in words(done.stderr)
    assert "sockets lab inherited gpus=1" in (tmp_path / "trial/whole.log").read_text()
    assert "sliced lab inherited gpus=1" in (tmp_path / "trial/3g.40gb.log").read_text()


TRAINER = """
import time, torch
from transformers import Trainer, TrainingArguments

class Net(torch.nn.Linear):
    def forward(self, x, labels):
        time.sleep(0.03)
        return {"loss": (super().forward(x) - labels).square().mean()}

rows = [{"x": torch.ones(8), "labels": torch.ones(1)}] * 800
arguments = TrainingArguments(
    "out", num_train_epochs=4, eval_strategy="epoch", save_strategy="epoch", use_cpu=True, report_to="none"
)
Trainer(Net(8, 1), arguments, train_dataset=rows, eval_dataset=rows[:200]).train()
"""


@pytest.mark.needs("transformers", "accelerate")
def test_an_unchanged_trainer_script_runs_to_its_end_with_the_printed_lines(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "train.py").write_text(TRAINER)
    flags = ["--seconds=1", "--grace=1", "--yes", "--on=3g.40gb"]

    done = cli("trial", "-o", "trial", *flags, "--", "python", "train.py")

    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "out").exists()
    # The trial stayed for the first evaluation, which comes after 100 of the 400 steps.
    assert gw.load("trial/3g.40gb.parquet").work.query("phase == 'evaluate'")["amount"].sum() > 0
    lines = re.findall("^#SBATCH.*", done.stdout, re.MULTILINE)
    assert [line.partition("=")[0] for line in lines] == ["#SBATCH --partition", "#SBATCH --time"]
    job = slurm.submit(input="\n".join(["#!/bin/sh", *lines, "python train.py"]), cwd=tmp_path)
    wait_for(lambda: slurm.state(job) not in ("PENDING", "RUNNING", "COMPLETING"), 420)
    assert (slurm.state(job), (tmp_path / "out/checkpoint-400").is_dir()) == ("COMPLETED", True)


def test_the_example_job_array_records_each_task_on_one_slice(slurm, tmp_path):
    example = ROOT / "examples/slice_array.sbatch"
    flags = ["--partition=mig", "--array=0-1", "--mem=300M", "--cpus-per-task=1"]
    job = slurm.submit(*flags, example, "sh", "-c", 'echo "$@" >> arguments', "sh", "--seed", cwd=tmp_path)
    wait_for(lambda: not slurm.run("squeue", "--noheader"), 120)

    tasks = [gw.load(path) for path in sorted(tmp_path.glob(f"sweep-{job}/*.parquet"))]
    assert [(task.tags["task"], *task.working_devices["profile"]) for task in tasks] == [
        ("0", "1g.10gb"),
        ("1", "1g.10gb"),
    ]
    assert sorted((tmp_path / "arguments").read_text().splitlines()) == ["--seed 0", "--seed 1"]
