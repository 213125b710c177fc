"""`gpuwidget record`, as a process."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import gpuwidget as gw
from gpuwidget.recording.files import journal_path
from tests.helpers import cli, wait_for
from tests.sampling.processes import samplers_of

pytestmark = pytest.mark.slow

RECORD = [sys.executable, "-m", "gpuwidget", "record"]
COUNTS_SIGNALS = """
import signal, sys
heard = {int(sys.argv[1]), signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("ready", flush=True)
count = 0
while signal.sigwait(heard) != signal.SIGUSR2:
    count += 1
    print("heard", flush=True)
sys.exit(40 + count + len(signal.sigpending()))
"""


@pytest.fixture(autouse=True)
def gpu(driver):
    return driver.gpu()


@contextmanager
def recording(path, *arguments, through=(), **keywords):
    command = [*through, *RECORD, "-o", path, *map(str, arguments)]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | keywords
    # A test run in the background would hand down an ignored SIGINT.
    with subprocess.Popen(
        ["env", "--default-signal", *command], start_new_session=True, **streams
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_sample(path):
    wait_for(lambda: journal_path(path).exists() and b"\ns," in journal_path(path).read_bytes())


def catches(process, number):
    caught = re.search(r"SigCgt:\s+(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(caught, 16) >> (number - 1) & 1


def times_heard(process):
    """SIGUSR2 ends the count. It is passed on last, so it cannot overtake a second copy of the signal."""
    assert process.stdout.readline() == b"heard\n"
    process.send_signal(signal.SIGUSR2)
    return process.wait(60) - 40


def test_streams_pass_through_and_the_summary_goes_to_stderr(path):
    data = bytes(range(256)) * 1000
    with recording(path, "--", "sh", "-c", "cat; echo complaint >&2") as process:
        wait_for_sample(path)
        output, errors = process.communicate(data)
    assert (output, process.returncode) == (data, 0)
    assert errors.startswith(b"complaint\n")
    assert b"82" in errors
    assert errors.endswith(f"gpuwidget: Saved {path}\n".encode())
    assert list(path.parent.iterdir()) == [path]


def test_the_command_keeps_its_options_environment_and_descriptors(path, tmp_path):
    with (tmp_path / "extra").open("w") as extra:
        shell = f'echo "$0 $1 [$GPUWIDGET_MONITOR]" > /dev/fd/{extra.fileno()}'
        cli("record", "-o", path, "sh", "-c", shell, "--help", "a b", pass_fds=[extra.fileno()])
    assert (tmp_path / "extra").read_text() == "--help a b []\n"


@pytest.mark.parametrize(
    ("shell", "status", "interrupted"),
    [("exit 7", 7, False), ("kill -SEGV $$", 139, False), ("kill -KILL $$", 137, True)],
)
def test_the_exit_status_is_the_commands(path, shell, status, interrupted):
    assert cli("record", "-o", path, "--", "sh", "-c", f"ulimit -c 0; {shell}").returncode == status
    run = gw.load(path)
    assert run.interrupted == interrupted
    assert (run.failure, run.info["exit_status"]) == (f"exit status {status}", status)


def test_a_command_that_cannot_run_gives_a_shells_status_and_displaces_no_file(path, tmp_path):
    path.write_text("older")
    for command, status in [(tmp_path / "missing", 127), (tmp_path, 126)]:
        done = cli("record", "-o", path, "--", command)
        assert done.returncode == status
        assert done.stderr.splitlines()[-1].startswith(f"gpuwidget: Cannot run {command}: ")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_reaches_the_command_once(path, name):
    number = signal.Signals[name]
    with recording(path, "--", sys.executable, "-c", COUNTS_SIGNALS, int(number)) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert times_heard(process) == 1
    assert path.exists()
    assert gw.load(path).interrupted == (name in ("SIGTERM", "SIGHUP"))


def test_ctrl_c_on_a_terminal_reaches_the_command_once(path):
    ours, theirs = pty.openpty()
    command = ["--", sys.executable, "-c", COUNTS_SIGNALS, int(signal.SIGINT)]
    adopt_terminal = ["sh", "-c", f'exec "$@" < {os.ttyname(theirs)}', "sh"]
    with recording(path, *command, through=adopt_terminal) as process, os.fdopen(ours, "wb", 0) as keyboard:
        process.stdout.readline()
        keyboard.write(b"\x03")
        assert times_heard(process) == 1
    os.close(theirs)
    assert path.exists()


def test_under_nohup_the_command_ignores_hangups_too(path):
    shell = "kill -HUP $$ $PPID; sleep 0.2; echo alive"
    with recording(path, "--", "sh", "-c", shell, through=["nohup"]) as process:
        assert process.communicate()[0] == b"alive\n"
    assert not gw.load(path).interrupted


def test_duration_records_without_a_command(path):
    done = cli(
        "record", "-o", path, "--duration", 0.3, "--interval", 0.1, "--label", "idle", "--tag", "a=b=c"
    )
    run = gw.load(path)
    assert (done.returncode, done.stdout) == (0, "")
    assert (run.label, run.tags, run.interrupted) == ("idle", {"a": "b=c"}, False)
    assert run.duration >= 0.3


def test_duration_ends_the_recording_but_not_the_command(driver, path):
    with recording(path, "--duration", 0.5, "--", "sh", "-c", "read line; exit 5") as process:
        wait_for(lambda: path.exists() and not samplers_of(driver))
        process.communicate(b"\n")
    assert process.returncode == 5
    assert gw.load(path).duration >= 0.5


def test_without_command_or_duration_it_records_until_interrupted(path):
    with recording(path) as process:
        wait_for_sample(path)
        wait_for(lambda: catches(process, signal.SIGTERM))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert not gw.load(path).interrupted


def test_the_command_line_is_stored_unless_declined_and_the_environment_never(path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "from-the-environment")
    journal = ["sh", "-c", 'cat "$0.journal"', str(path), "--from-the-command"]
    stored = cli("record", "-o", path, "--", *journal).stdout
    assert gw.load(path).info["command"] == ["sh", "-c", "cat ***", "***", "--from-the-command"]
    assert ("from-the-command" in stored, "from-the-environment" in stored) == (True, False)
    stored = cli("record", "-o", path, "--no-text", "--", *journal).stdout
    assert gw.load(path).info["command"] is None
    assert ('"event":"info"' in stored, "from-the" in stored) == (True, False)


def test_without_a_gpu_a_command_still_runs_but_a_bare_recording_fails(driver, path):
    driver.clear()
    done = cli("record", "-o", path, "--duration", 1)
    assert (done.returncode, done.stderr.count("\n"), path.exists()) == (1, 1, False)
    done = cli("record", "-o", path, "--", "echo", "trained")
    assert (done.returncode, done.stdout) == (0, "trained\n")
    assert "The command runs all the same." in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tag", "plain"], "KEY=VALUE"),
        (["--interval", "0.001"], "interval must be"),
        (["--job", "1; true"], "job must be a Slurm job id"),
        (["--job", "current"], "only inside a Slurm job"),
        (["--job", "1", "--hosts", "a"], "give only one"),
        (["-o", "missing/run.parquet"], "folder does not exist"),
    ],
)
def test_a_mistake_is_one_line_and_the_command_does_not_run(tmp_path, path, monkeypatch, arguments, cause):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    done = cli("record", "-o", path, *arguments, "--", "touch", "ran", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_it_imports_no_widget_library_and_nothing_heavy_until_the_end(path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    errors = cli("record", "-o", path, "--", "sh", "-c", "echo COMMAND >&2").stderr

    def imported(text):
        return {
            line.rpartition("|")[2].strip() for line in text.splitlines() if line.startswith("import time")
        }

    assert not imported(errors.partition("COMMAND")[0]) & {"numpy", "pandas", "pyarrow", "pynvml"}
    assert "pandas" in imported(errors)
    assert not imported(errors) & {"ipywidgets", "bqplot", "anywidget", "IPython"}


@pytest.mark.parametrize("closed", ["0", "1", "2", "012"])
def test_closed_streams_stay_closed_for_the_command_and_cost_nothing(path, closed):
    closing = " ".join(f"{number}>&-" for number in closed)
    shell = 'for n in 0 1 2; do [ -e /proc/$$/fd/$n ] || found=$found$n; done; echo $found > "$0"; exit 3'
    report = path.with_name("closed")
    through = ["sh", "-c", f'exec "$@" {closing}', "sh"]
    with recording(path, "--", "sh", "-c", shell, report, through=through) as process:
        assert b"Traceback" not in process.communicate()[1]
    assert (process.returncode, report.read_text()) == (3, f"{closed}\n")
    run = gw.load(path)
    assert (len(run.devices), run.interrupted, run.notes) == (1, False, ())


def test_a_stderr_that_nobody_reads_leaves_the_exit_status_alone(path):
    with recording(path, "--", "sh", "-c", "read line; exit 3") as process:
        process.stderr.close()
        process.stdin.close()
        assert process.wait(60) == 3
    assert path.exists()


def test_with_too_few_descriptors_the_command_runs_and_the_cause_is_named(path):
    through = ["sh", "-c", 'ulimit -n 6; exec "$@"', "sh"]
    with recording(path, "--", "sh", "-c", "echo trained; exit 3", through=through) as process:
        output, errors = process.communicate()
    assert (output, process.returncode, errors.count(b"\n")) == (b"trained\n", 3, 1)
    assert b"too many files are open" in errors
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("stacks", [True, False])
def test_the_commands_spans_and_work_reach_the_recording(path, stacks):
    script = """
import gpuwidget as gw
with gw.span("train"):
    for _ in gw.track(range(10), unit="samples", size=64):
        pass
    input()
"""
    with recording(path, *([] if stacks else ["--no-stacks"]), "--", sys.executable, "-c", script) as process:
        awaited = b'"event":"stacks"' if stacks else b'"event":"work"'
        wait_for_sample(path)
        wait_for(lambda: awaited in journal_path(path).read_bytes())
        process.communicate(b"\n")
    run = gw.load(path)
    assert (run.timings()["count"].to_dict(), run.work["amount"].sum()) == ({"train": 1}, 640)
    assert set(run.stacks["pid"]) == (set(run.work["pid"]) if stacks else set())
    assert run.hotspots().empty != stacks
