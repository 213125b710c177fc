"""`gpuwidget top` in a real pseudo-terminal, and into a pipe."""

import os
import re
import signal
import subprocess

import pytest

import gpuwidget as gw
from gpuwidget.sampling.client import running
from gpuwidget.units import GIB
from tests import helpers
from tests.cli.in_process import cli
from tests.helpers import alive, wait_for
from tests.sampling.processes import family
from tests.terminal.pseudo_terminal import top

pytestmark = pytest.mark.slow


def test_56_slices_fit_follow_a_resize_scroll_and_outlast_ctrl_z(driver):
    for board in [driver.gpu() for _ in range(8)]:
        for slot in range(7):
            driver.slice(board, "1g.10gb", slot=slot, gi=7 + slot)
    with top("--devices", "all") as shown:
        shown.sees(r"(?s)56 slices.*(GPU \d( +[▁-█]+ +\d+){7} *\n){8}.*q quit")
        shown.resize(120, 70)
        shown.sees(r"(\d/\d 1g.10gb .*\n){56}")
        shown.resize(60, 15)
        shown.press("a")
        assert "7/6" not in shown.sees("0/0 1g.10gb")
        shown.press("\x1b[6~" * 9)
        shown.sees("7/6 1g.10gb")
        shown.press("\x1a")
        wait_for(shown.is_stopped)
        assert shown.is_as_it_was()
        shown.process.send_signal(signal.SIGCONT)
        wait_for(lambda: not shown.is_as_it_was())
        shown.press("q")
        assert shown.status() == 0
        assert shown.is_as_it_was()


@pytest.mark.parametrize("way", ["Ctrl-C", "hang-up", "SIGKILL"])
def test_it_leaves_no_process_and_no_file(tmp_path, monkeypatch, way):
    for name in ("XDG_CACHE_HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    with top("--simulate", "gpu", cwd=tmp_path) as shown:
        shown.sees(r"(?s)Simulated.*GPU 0 .* \d+ %")
        helpers_ = family(shown.process.pid)[1:]
        assert len(helpers_) == 2
        if way == "SIGKILL":
            shown.process.kill()
        elif way == "hang-up":
            shown.hang_up()
            assert shown.process.wait(30) == 0
        else:
            shown.press("\x03")
            assert shown.status() == 0
            assert shown.is_as_it_was()
        wait_for(lambda: not any(map(alive, helpers_)))
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["children.log"]


def test_it_finds_my_recordings_and_says_how_one_ends(tmp_path):
    with (
        gw.record(tmp_path / "older.parquet", simulate="gpu"),
        gw.record(tmp_path / "newer.parquet", simulate="gpu", label="[bold]\x1b[2Jnewer") as newer,
        top(cwd=tmp_path) as shown,
    ):
        shown.sees(r"(?s)^\[bold\]\\x1b\[2Jnewer .* live.*n next recording")
        newer.halt(failure="ValueError")
        newer.stop()
        shown.sees(r"(?s)failed.*ended with ValueError")
        shown.press("n")
        shown.sees(r"^(?!.*newer)")
    assert b"\x1b[2J" not in shown.output


def test_without_a_recording_it_prints_my_gpus_and_all_my_processes(driver, monkeypatch):
    monkeypatch.setattr(running, "running_recordings", list)  # The developer may be recording something.
    driver.gpu().run((os.getppid(), 2 * GIB))
    done = cli("top")
    assert re.search(r"GPU 0 .* 82 %", done.stdout)
    assert re.search(rf" {os.getppid()} +GPU 0 +2.0 GiB +mine", done.stdout)


def test_once_and_a_pipe_print_the_same_plain_frame(path):
    helpers.record_briefly(path, simulate="node")
    piped = helpers.cli(
        "top", path, stdin=subprocess.DEVNULL, env=os.environ | {"COLUMNS": "80", "LINES": "24"}
    )
    with top(path, "--once") as shown:
        assert shown.status() == 0
        assert shown.read().decode().replace("\r\n", "\n") == piped.stdout
    assert "\x1b" not in piped.stdout
    assert "finished" in piped.stdout
    assert len(re.findall(r"(?m)^GPU \d .* \d+ %", piped.stdout)) == 8


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.parquet"], "missing.parquet"),
        (["empty.parquet.journal"], "empty.parquet"),
        (["run.parquet", "--job", "7"], "--job is a flag of sampling"),
        (["--devices", "5"], "No device matches '5'"),
    ],
)
def test_bad_input_is_named_in_one_line(driver, tmp_path, monkeypatch, arguments, cause):
    driver.gpu()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.parquet.journal").write_text("no journal\n")
    done = cli("top", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


def test_sampling_gives_way_to_a_recording_that_starts(tmp_path, driver):
    driver.gpu()
    # Other tests may be recording too, so this command is shown only the recordings in its own folder.
    (tmp_path / "sitecustomize.py").write_text(
        "import pathlib, gpuwidget.sampling.client.running as running\n"
        "find = running.running_recordings\n"
        "running.running_recordings = lambda: [path for path in find() if path.parent == pathlib.Path.cwd()]\n"
    )
    with top(cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}) as shown:
        shown.sees(r"(?s)GPU 0 .* 82 %.*not recorded")
        sampling = family(shown.process.pid)[1:]
        with gw.record(tmp_path / "late.parquet"):
            shown.sees(r"^late .* live")
        assert len(sampling) == 2
        wait_for(lambda: not any(map(alive, sampling)))
