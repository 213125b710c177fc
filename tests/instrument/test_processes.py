"""Every process of a run reports to its recording."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

import gpuwidget as gw
from gpuwidget.sampling.children import CHANNELS
from tests.helpers import cli, wait_for
from tests.instrument.sink import amounts
from tests.recording.programs import finish, program, resume, wait_for_pause
from tests.sampling.processes import family, supervisor_of

pytestmark = pytest.mark.slow


def record_script(path, code, *flags):
    script = path.with_name("train.py")
    script.write_text(textwrap.dedent(code).lstrip())
    return cli("record", "--simulate=gpu", *flags, "-o", path, "--", sys.executable, script)


def test_a_recorded_script_and_its_children_of_every_kind_report(path):
    code = """
        import multiprocessing, subprocess, sys, time
        import gpuwidget as gw

        def work(kind):
            with gw.span(kind):
                gw.count(1, kind)

        if __name__ == "__main__":
            with gw.span("train"):
                for _ in gw.track(range(3), "samples", 64):
                    time.sleep(0.2)
                gw.count(5, "tokens")
                for kind in ("fork", "spawn", "forkserver"):
                    with multiprocessing.get_context(kind).Pool(2) as pool:
                        pool.map(work, [kind] * 4)
                subprocess.run([sys.executable, "-c", "import gpuwidget; gpuwidget.count(1, 'child')"])
    """
    assert record_script(path, code).returncode == 0
    run = gw.load(path)
    in_pools = {"fork": 4, "spawn": 4, "forkserver": 4}
    assert amounts(run) == {"samples": 192, "tokens": 5, "child": 1, **in_pools}
    assert run.spans["name"].value_counts().to_dict() == {"train": 1, **in_pools}
    train = run.spans.set_index("name").loc["train"]
    assert run.work["elapsed"].between(train["start"], train["end"] + 0.001).all()
    assert ["train.py:11", "time.sleep"] in run.hotspots()[["where", "inside"]].to_numpy().tolist()
    assert run.stacks["where"].dropna().str.startswith(("train.py:", "<string>:")).all()


BARS = """
    import time, tqdm
    {}
    for _ in tqdm.trange(20):
        time.sleep(0.1)
"""


def test_a_scripts_bars_are_read_with_no_import_of_ours(path):
    record_script(path, BARS.format(""), "--no-stacks")
    assert (amounts(gw.load(path)), len(gw.load(path).stacks)) == ({"it": 20}, 0)


def test_no_instrument_leaves_the_program_alone(path):
    code = BARS.format("import os, sys; print('gpuwidget' in sys.modules, os.environ.get('PYTHONPATH'))")
    assert record_script(path, code, "--no-instrument").stdout == f"False {os.environ.get('PYTHONPATH')}\n"
    assert (len(gw.load(path).work), len(gw.load(path).stacks)) == (0, 0)


def test_nothing_is_loaded_into_a_script_that_imports_no_library_of_interest(path):
    done = record_script(path, "import sys; print('gpuwidget' in sys.modules)")
    assert done.stdout == "False\n"


@pytest.mark.parametrize("channels", ["", "not json", "[1]", '{"gpuwidget-ended": {"text": 1, "stacks": 1}}'])
def test_outside_any_recording_the_calls_do_nothing(path, channels):
    code = """
        import threading
        with gw.span("train", sync=True):
            assert list(gw.track("ab")) == ["a", "b"]
            gw.count()
        assert threading.active_count() == 1
    """
    with program(code, path, env=os.environ | {CHANNELS: channels}) as process:
        assert finish(process) == ""


FLOOD = """
    pause()
    for number in range(30_000):
        with gw.span(f"step {number % 2000}"):
            gw.count()
    pause("done")
"""


def test_a_stopped_or_dead_recorder_does_not_block_the_program(path):
    with gw.record(path, simulate="gpu") as recorder, program(FLOOD * 2, path) as process:
        supervisor = supervisor_of()
        wait_for_pause(process)
        supervisor.suspend()
        resume(process)
        assert wait_for_pause(process) == "done"
        supervisor.resume()
        wait_for(lambda: len(recorder.recording.spans) == 30_000)
        resume(process)
        wait_for_pause(process)
        supervisor.kill()
        resume(process)
        assert wait_for_pause(process) == "done"
        assert finish(process) == ""


def test_the_span_that_a_run_dies_in_stays_open_to_its_end(path):
    code = """
        import os, gpuwidget as gw
        with gw.span("train"):
            os.kill(os.getpid(), 9)
    """
    assert record_script(path, code).returncode == -signal.SIGKILL
    run = gw.load(path)
    assert run.spans[["name", "end"]].to_numpy().tolist() == [["train", run.duration]]


def test_the_span_of_a_killed_child_ends_with_it(path):
    code = "import os, gpuwidget as gw\nwith gw.span('child'): os.kill(os.getpid(), 9)"
    with gw.record(path, simulate="gpu") as recorder:
        subprocess.run([sys.executable, "-c", code], check=False)
        wait_for(lambda: (run := recorder.recording).spans["end"].max() < run.duration - 2)
    assert CHANNELS not in os.environ


def test_a_recording_does_not_count_a_panels_helpers_as_the_users_memory(path):
    code = """
        import contextlib, io
        with contextlib.redirect_stdout(io.StringIO()):
            gw.watch(simulate="gpu")
        gw.record(path, simulate="gpu", interval=0.1)
        pause()
    """
    with program(code, path) as process:
        wait_for_pause(process)
        wait_for(lambda: len(gw.load(path).host))
        wait_for(lambda: len(family(process.pid)) == 5)
        own, *helpers = (member.memory_info().rss for member in family(process.pid))
        assert gw.load(path).host["memory"].max() == pytest.approx(own, abs=min(helpers) / 2)
        finish(process)


def test_the_exception_that_ends_a_script_is_stored_by_its_type_alone(path):
    assert record_script(path, "import gpuwidget\nraise KeyError('private')").returncode == 1
    assert gw.load(path).info["exception"] == "KeyError"
    assert b"private" not in path.read_bytes()
