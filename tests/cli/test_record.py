"""`gpuwidget record`, as a process."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import gpuwidget as gw
from gpuwidget.cache import cache_folder
from gpuwidget.recording.files import journal_path
from tests.helpers import cli, wait_for
from tests.recording.journals import GPU
from tests.sampling.processes import samplers_of

pytestmark = pytest.mark.slow

RECORD = [sys.executable, "-m", "gpuwidget", "record"]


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
    ("shell", "code", "status", "interrupted"),
    [
        ("exit 7", 7, 7, False),
        ("kill -SEGV $$", -11, 139, False),
        ("kill -KILL $$", -9, 137, True),
        ("exit 143", 143, 143, True),
    ],
)
def test_the_exit_status_is_the_commands(path, shell, code, status, interrupted):
    assert cli("record", "-o", path, "--", "sh", "-c", f"ulimit -c 0; {shell}").returncode == code
    run = gw.load(path)
    assert run.interrupted == interrupted
    assert (run.failure, run.info["exit_status"]) == (f"exit status {status}", status)


def test_a_command_that_cannot_run_gives_a_shells_status_and_displaces_no_file(path, tmp_path):
    gw.Recording.build(None, [GPU]).save(path)
    for command, status in [(tmp_path / "missing", 127), (tmp_path, 126)]:
        done = cli("record", "-o", path, "--", command)
        assert done.returncode == status
        assert done.stderr.splitlines()[-1].startswith(f"gpuwidget: Cannot run {command}: ")
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_folder_is_made(tmp_path):
    assert cli("record", "-o", "out/new/run.parquet", "--", "true", cwd=tmp_path).returncode == 0
    assert gw.load(tmp_path / "out/new/run.parquet").info["exit_status"] == 0


def saved_path(done):
    return Path(done.stderr.splitlines()[-1].removeprefix("gpuwidget: Saved "))


def test_a_path_that_cannot_be_used_sends_the_recording_to_the_cache(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("print('trained')")
    done = cli("record", "-o", script, "--", sys.executable, script)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (0, "trained\n", [script])
    assert script.read_text() == "print('trained')"
    assert saved_path(done).parent == cache_folder() / "recordings"
    assert f"Recording to {saved_path(done)} instead." in done.stderr.splitlines()[0]
    assert gw.load(saved_path(done)).label == "train"


def test_with_no_room_anywhere_the_command_runs_unrecorded(path):
    through = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh"]
    with recording(
        path, "--", "sh", "-c", 'echo "[$GPUWIDGET_CHANNELS]"; exit 3', through=through
    ) as process:
        output, errors = process.communicate()
    assert (output, process.returncode, errors.count(b"\n")) == (b"[]\n", 3, 1)
    assert f"Cannot write {path}: File too large.".encode() in errors
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("shell", ["rm -r out", "echo data > out/run.parquet"])
def test_a_run_that_loses_its_place_is_sealed_in_the_cache(tmp_path, shell):
    done = cli("record", "-o", "out/run.parquet", "--", "sh", "-c", shell, cwd=tmp_path)
    assert saved_path(done).parent == cache_folder() / "recordings"
    assert gw.load(saved_path(done)).info["exit_status"] == 0
    assert [file.read_text() for file in tmp_path.glob("out/*")] == ["data\n"] * ("data" in shell)


def test_a_script_without_an_interpreter_line_runs_as_in_a_shell(path, tmp_path):
    (tmp_path / "job").write_text('echo "$1"')
    (tmp_path / "job").chmod(0o755)
    assert cli("record", "-o", path, "--", tmp_path / "job", "ran").stdout == "ran\n"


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
    assert run.info["time_was_up"]


def test_duration_ends_the_recording_but_not_the_command(driver, path):
    with recording(path, "--duration", 0.5, "--", "sh", "-c", "read line; exit 5") as process:
        wait_for(lambda: path.exists() and not samplers_of(driver))
        process.communicate(b"\n")
    assert process.returncode == 5
    assert gw.load(path).duration >= 0.5
    assert gw.load(path).info["time_was_up"]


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
