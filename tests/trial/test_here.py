"""Whole trials on this machine: real processes, on the stand-in driver."""

import os
import pty
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

import gpuwidget as gw
from tests.helpers import cli, wait_for
from tests.standin.driver import GIB
from tests.trial.programs import IDLE, site_file, training, words

pytestmark = pytest.mark.slow


@pytest.fixture
def node(driver, tmp_path, monkeypatch):
    """Someone else works on the first whole GPU and on the only 2g.20gb."""
    monkeypatch.chdir(tmp_path)
    taken, whole, board = driver.gpu().run((4242, 2 * GIB)), driver.gpu(**IDLE), driver.gpu(**IDLE)
    return SimpleNamespace(
        taken=taken,
        whole=whole,
        half=driver.slice(board, "3g.40gb", slot=0, gi=1, sms=60, **IDLE),
        busy=driver.slice(board, "2g.20gb", slot=1, gi=2, sms=32).run((4243, GIB)),
        small=driver.slice(board, "1g.10gb", slot=2, gi=3, **IDLE),
    )


def test_an_unchanged_tqdm_script_is_measured_on_each_free_kind(node, tmp_path, monkeypatch):
    prices = {None: 80, "4g.40gb": 45, "3g.40gb": 20, "2g.20gb": 15, "1g.10gb": 10}
    site_file(tmp_path, monkeypatch, *((profile, price, None) for profile, price in prices.items()))
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("import sys; sys.customised = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "own"), prepend=os.pathsep)
    monkeypatch.setenv("UUID_OF_1", node.whole.uuid)
    command = training(tmp_path, {1: 0.02, node.half.uuid: 0.04, node.small.uuid: "oom"})

    done = cli("trial", "-o", "trial", "--seconds=2", "--grace=1", *command, stdin=subprocess.DEVNULL)

    assert done.returncode == 0, done.stderr
    said, printed, folder = words(done.stderr), words(done.stdout), tmp_path / "trial"
    assert "2g.20gb of H100 80GB is left out: slice 2/1 is in use by process 4243" in said
    assert said.index("Your files: ") < said.index("whole is running")
    assert "1g.10gb does not fit" in said
    assert printed.startswith("Choose “3g.40gb”")
    assert "Projected for 100,000 it" in printed
    assert "Not tried Profile Time Range Cost Memory 4g.40gb" in printed
    assert done.stdout.split()[-2] == "#SBATCH"
    assert "The full run" in (folder / "report.html").read_text()

    table = gw.compare(folder).table
    assert list(table.index) == ["whole", "3g.40gb", "1g.10gb"]
    assert list(table["speed"][:2]) == pytest.approx([50, 25], rel=0.3)  # the script keeps to a schedule
    assert list(table["too_small"]) == [False, False, True]
    for name, device, mask in (("whole", node.whole, 1), ("3g.40gb", node.half, node.half.uuid)):
        run, log = gw.load(folder / f"{name}.parquet"), (folder / f"{name}.log").read_text()
        assert (run.interrupted, run.failure) == (False, None)
        assert list(run.working_devices["uuid"]) == [device.uuid]
        assert f"training on {mask} customised" in log
        assert "asked to stop" in log
        assert (folder / f"{name}.log").stat().st_mode & 0o077 == 0
        assert not psutil.pid_exists(int((folder / ".scratch" / name / "daemon.pid").read_text()))


def test_without_counted_work_only_a_command_that_ends_is_ranked(node, tmp_path):
    script = '[ "$CUDA_VISIBLE_DEVICES" = 0 ] || sleep 600'
    flags = ["--on", node.taken.uuid[:12], "--on", "3g.40gb", "--seconds=1", "--limit=3", "--yes"]

    done = cli("trial", "-o", "trial", *flags, "--", "sh", "-c", script)

    assert done.returncode == 0, done.stderr
    assert "SHARED with process 4242" in done.stderr
    assert "whole ended by itself" in done.stderr
    printed = words(done.stdout)
    assert "“3g.40gb” is not ranked: it counted no work, and had not ended at the limit of 3 s" in printed
    assert "Something else was at work on the device of “whole”" in printed
    assert "gw.track(" in printed
    assert not (tmp_path / "trial/.scratch").exists()


def test_a_later_evaluation_a_second_loop_and_a_shell_loop_give_no_time_limit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(
        "import time, gpuwidget as gw\n"
        "for step in gw.track(range(100_000)):\n"
        "    time.sleep(0.01)\n"
        "    if step % 50_000 == 49_999:\n"
        "        evaluate()\n"
        "for step in range(100_000):\n"
        "    time.sleep(0.01)\n"
    )
    script = f"for seed in 1 2; do {sys.executable} train.py; done"
    done = cli(
        "trial", "-o", "trial", "--simulate", "--on=whole", "--seconds=1", "--yes", "--", "sh", "-c", script
    )
    assert "may do more at train.py:5, train.py:6 and sh -c," in words(done.stdout), done.stderr
    assert "--time=" not in done.stdout


def at_a_terminal(*arguments, answer):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [sys.executable, "-m", "gpuwidget", "trial", "-o", "trial", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, stdin=terminal, start_new_session=True, **pipes)
    os.close(terminal)
    return process, keyboard


def test_at_a_terminal_nothing_starts_unless_the_answer_is_yes(node, tmp_path):
    process, keyboard = at_a_terminal("--", "touch", "ran", answer=b"\n")
    _, said = process.communicate()
    os.close(keyboard)
    assert (process.returncode, "Start? [y/N]" in said) == (1, True)
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_stops_the_run_and_keeps_the_finished_one(node, tmp_path):
    note = 'cd "$GPUWIDGET_SCRATCH"; echo $$ > p; mv p pid'
    script = f'[ "$CUDA_VISIBLE_DEVICES" = 1 ] || {{ {note}; exec sleep 600; }}'
    pid = tmp_path / "trial/.scratch/3g.40gb/pid"
    process, keyboard = at_a_terminal("--", "sh", "-c", script, answer=b"y\n")
    wait_for(pid.exists, 120)
    os.killpg(process.pid, signal.SIGINT)
    _, said = process.communicate()
    os.close(keyboard)

    assert process.returncode == 130, said
    assert not psutil.pid_exists(int(pid.read_text()))
    assert {run.name: gw.load(run).interrupted for run in tmp_path.glob("trial/*.parquet")} == {
        "whole.parquet": False,
        "3g.40gb.parquet": True,
    }


def test_simulate_needs_no_gpu_and_no_command(driver, tmp_path):
    done = cli("trial", "-o", tmp_path / "demo", "--simulate", "--on=3g.40gb", "--seconds=1", "--yes")
    assert done.returncode == 0, done.stderr
    assert "SIMULATED" in done.stderr
    assert "Projected for 12,800,000 samples" in words(done.stdout)
    run = gw.load(tmp_path / "demo/3g.40gb.parquet")
    assert (run.simulated, list(run.working_devices["profile"])) == (True, ["3g.40gb"])


def test_no_device_is_a_clear_error(driver, tmp_path):
    done = cli("trial", "-o", tmp_path / "trial", "--", "true")
    assert done.returncode == 1
    assert "There is no device to try" in done.stderr
    assert "--simulate" in done.stderr
    assert not (tmp_path / "trial").exists()
