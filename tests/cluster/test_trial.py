"""`gpuwidget trial` and the example job array, on a real Slurm with typed GPUs and billing weights."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpuwidget as gw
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
    assert re.search(rf"#SBATCH {HALF}\n#SBATCH --time=\d\d:\d\d:00\s*$", done.stdout), done.stdout
    table = gw.compare(folder).table
    assert list(table["rate"]) == [70, 30, 10]
    assert list(table["state"]) == ["finished", "finished", "failed"]
    assert "training on 1" in (folder / "3g.40gb.log").read_text()


def test_each_job_protects_the_files_as_its_node_allows(slurm, driver_library, tmp_path, monkeypatch):
    """The jobs give up root as they start, and each finds a node that allows less than the one before."""
    (tmp_path / "bin").mkdir()
    needs = [Path(os.environ["STANDIN_NVML"]).parent, driver_library]
    give(*needs)
    nodes = {
        "whole": as_user(tmp_path, needs=needs),
        "3g.40gb": as_user(tmp_path, needs=needs, namespaces=False),
        "1g.10gb": as_user(tmp_path, needs=needs, namespaces=False, landlock=False),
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


def test_the_example_job_array_records_each_task_on_one_slice(slurm, tmp_path):
    example = ROOT / "examples/slice_array.sbatch"
    flags = ["--partition=mig", "--array=0-1", "--mem=300M", "--cpus-per-task=1"]
    job = slurm.submit(*flags, example, "sh", "-c", 'echo "$@" >> arguments', "sh", "--seed", cwd=tmp_path)
    wait_for(lambda: not slurm.run("squeue", "--noheader"), 120)

    runs = [gw.load(path) for path in sorted(tmp_path.glob(f"sweep-{job}/*.parquet"))]
    assert [(run.tags["task"], *run.working_devices["profile"]) for run in runs] == [
        ("0", "1g.10gb"),
        ("1", "1g.10gb"),
    ]
    assert sorted((tmp_path / "arguments").read_text().splitlines()) == ["--seed 0", "--seed 1"]
