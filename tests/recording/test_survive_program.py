"""What the user's program, the disk and the clock can do to a recording."""

import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import gpuwidget as gw
from gpuwidget.recording.files import journal_path
from tests.cluster.servers import needs_namespace
from tests.helpers import alive, record_briefly, wait_for
from tests.recording.programs import finish, program, resume, wait_for_pause
from tests.sampling.processes import gaps, messages, samplers_of, supervisor_of
from tests.standin.driver import Driver


@pytest.fixture(autouse=True)
def gpu(driver):
    return driver.gpu()


@pytest.fixture(scope="module", autouse=True)
def holding_the_gil(driver_library, tmp_path_factory):
    """It takes a minute, so it runs beside the other tests."""
    folder = tmp_path_factory.mktemp("gil")
    driver = Driver(driver_library, folder / "nvml")
    driver.gpu()
    code = """
        import ctypes
        with gw.record(path, interval=0.1), gw.span("held"):
            ctypes.PyDLL(None).sleep(60)  # PyDLL keeps the GIL during a call
    """
    environment = os.environ | driver.environment | {"CUDA_VISIBLE_DEVICES": "0"}
    with program(code, folder / "run.parquet", env=environment) as process:
        yield process, folder / "run.parquet"


def grows(path):
    since = gw.load(path).duration
    wait_for(lambda: gw.load(path).samples["elapsed"].max() > since + 0.5)


@pytest.mark.parametrize("whole_job", [False, True], ids=["kernel", "whole job"])
def test_a_kill_loses_at_most_a_second_and_leaves_no_process(path, whole_job):
    code = """
        gw.record(path, interval=0.1)
        with gw.span("load"):
            time.sleep(0.3)
        with gw.span("train"):
            pause()
    """
    with program(code, path) as kernel:
        wait_for_pause(kernel)
        grows(path)
        helpers = psutil.Process(kernel.pid).children(recursive=True)
        assert len(helpers) == 2
        killed_at = time.time()
        for process in [*(helpers if whole_job else []), kernel]:
            process.kill()
        wait_for(lambda: not any(map(alive, helpers)))
    run = gw.load(path)
    assert run.interrupted
    assert run.samples["time"].max().timestamp() > killed_at - 1
    assert run.spans["name"].tolist() == ["load", "train"]
    assert run.spans["end"].iloc[-1] == run.duration
    assert run.summary("train")["gpu_util_mean"].tolist() == pytest.approx([82])


def test_interrupting_the_kernel_leaves_sampling_running(path):
    code = """
        with gw.record(path, interval=0.1):
            try:
                pause()
            except KeyboardInterrupt:
                pause("interrupted")
    """
    with program(code, path) as kernel:
        wait_for_pause(kernel)
        os.killpg(kernel.pid, signal.SIGINT)
        assert wait_for_pause(kernel) == "interrupted"
        grows(path)
        assert finish(kernel) == ""
    run = gw.load(path)
    assert (run.interrupted, messages(run)) == (False, [])


@pytest.mark.parametrize("error", [ValueError("bad batch"), KeyboardInterrupt(), SystemExit(3)], ids=repr)
def test_an_exception_passes_untouched_and_the_file_is_sealed(path, error):
    with pytest.raises(type(error)) as raised, gw.record(path), gw.span("train"):
        raise error
    assert raised.value is error
    assert error.__context__ is error.__cause__ is None
    assert list(path.parent.iterdir()) == [path]
    assert gw.load(path).spans["name"].tolist() == ["train"]
    assert gw.load(path).failure == type(error).__name__


@pytest.mark.parametrize(
    ("code", "failure"),
    [
        ("gw.record(path); 1 / 0", "ZeroDivisionError"),
        ("gw.record(path)", None),
        ("with gw.record(path): sys.exit(0)", None),
    ],
)
def test_only_a_program_that_went_wrong_has_a_failure(path, code, failure):
    with program(code, path) as process:
        process.communicate(timeout=120)
    assert gw.load(path).failure == failure


def test_recording_again_to_one_path_ends_the_earlier_recorder(path):
    earlier = gw.record(path, label="earlier")
    with gw.record(path, label="later"):
        assert not earlier.running
    labels = {file.name: gw.load(file).label for file in path.parent.iterdir()}
    assert labels == {"run.1.parquet": "earlier", "run.parquet": "later"}


def test_a_program_that_never_calls_stop_is_sealed_at_exit(path):
    with program("gw.record(path); time.sleep(0.3)", path) as process:
        assert finish(process) == ""
    assert list(path.parent.iterdir()) == [path]
    assert not gw.load(path).interrupted


def test_forked_workers_do_not_disturb_the_recording(path):
    code = """
        import multiprocessing
        def work(number):
            with gw.span("worker"):
                return number * 2
        with gw.record(path, interval=0.1), gw.span("train"):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map(work, [1, 2]) == [2, 4]
            if os.fork() == 0:
                sys.exit()  # leaves through both `with` blocks, and runs atexit
            os.wait()
            pause()
    """
    with program(code, path) as kernel:
        wait_for_pause(kernel)
        grows(path)
        paused_until = gw.load(path).duration
        assert not path.exists()
        assert "gpuwidget" not in finish(kernel)
    run = gw.load(path)
    assert run.spans["name"].tolist() == ["train"]
    assert run.spans["end"][0] >= paused_until
    assert (run.interrupted, messages(run)) == (False, [])


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"], ids=["Python", "C"])
def test_a_forked_worker_does_not_keep_the_sampler_alive(driver, path, fork):
    with program(f"import ctypes\ngw.record(path)\n{fork}()\npause(os.getpid())", path) as kernel:
        (worker,) = {int(wait_for_pause(kernel)), int(wait_for_pause(kernel))} - {kernel.pid}
        supervisor = supervisor_of(kernel.pid)
        kernel.kill()
        wait_for(lambda: not alive(supervisor) and not samplers_of(driver))
        assert alive(psutil.Process(worker))
        os.kill(worker, signal.SIGKILL)
    assert gw.load(path).interrupted


def test_a_killed_supervisor_is_told_once_and_the_rest_is_sealed(driver, path, capsys):
    recorder = gw.record(path, interval=0.1)
    grows(path)
    supervisor_of().kill()
    wait_for(lambda: recorder.stopped and not samplers_of(driver))
    assert recorder.stop().interrupted
    assert len(gw.load(path).samples) > 3
    assert capsys.readouterr().err.count("has stopped") == 1


def test_a_full_disk_gives_one_message_and_keeps_what_was_written(tmp_path, path):
    needs_namespace("--mount")
    small_disk = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=8k disk "$0" && exec "$@"',
        tmp_path,
    ]
    code = """
        with gw.record(path, interval=0.1):
            pause()
        run = gw.load(path)
        print(len(run.samples), run.interrupted, run.summary()["gpu_util_max"].item(), flush=True)
    """
    with program(code, path, through=small_disk) as kernel:
        wait_for_pause(kernel)
        assert "has stopped: No space left on device" in kernel.stderr.readline()
        resume(kernel)
        count, interrupted, busy = wait_for_pause(kernel).split()
        assert kernel.stderr.read() == ""
        assert kernel.wait() == 0
    assert int(count) > 5
    assert (interrupted, busy) == ("True", "82.0")


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [("-o ro", "Read-only file system"), ("-o size=4k", "No space left on device")],
)
def test_a_disk_that_takes_nothing_fails_at_the_start(tmp_path, path, prepare, cause):
    needs_namespace("--mount")
    setup = f'mount -t tmpfs {prepare} disk "$0"; echo 2>&- > "$0/filler"; exec "$@"'
    code = """
        try:
            gw.record(path)
        except gw.Error as error:
            pause(error)
        assert not os.path.exists(path + ".journal")
    """
    with program(code, path, through=["unshare", "--mount", "sh", "-c", setup, tmp_path]) as kernel:
        assert wait_for_pause(kernel) == f"Cannot write {path}: {cause}. Choose another path."
        finish(kernel)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing/run.parquet", "folder does not exist"),
        (".", "is a folder"),
        ("x" * 300, "too long"),
        ("run.csv", "name it run.parquet"),
    ],
    ids=["no folder", "a folder", "long name", "another format"],
)
def test_a_bad_path_fails_at_the_start(driver, tmp_path, name, cause):
    with pytest.raises(gw.Error, match=cause):
        gw.record(tmp_path / name)
    assert driver.calls() == 0


def test_elapsed_ignores_steps_of_the_wall_clock_and_time_follows_them(tmp_path, path):
    library, step = tmp_path / "clock.so", tmp_path / "step"
    source = Path(__file__).with_name("stepped_clock.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    environment = os.environ | {"LD_PRELOAD": str(library), "CLOCK_STEP_FILE": str(step)}
    began = time.monotonic()
    with program(
        "with gw.record(path, interval=0.1), gw.span('train'): pause()", path, env=environment
    ) as kernel:
        wait_for_pause(kernel)
        for seconds in (0, -3600, 86400):
            (tmp_path / "next").write_text(str(seconds))
            (tmp_path / "next").replace(step)
            grows(path)
        finish(kernel)
    run = gw.load(path)
    assert (run.samples["elapsed"].diff().iloc[1:] > 0).all()
    assert gaps(run.samples).min() > -0.002
    assert 1.5 < run.spans["end"][0] <= run.duration < time.monotonic() - began
    jumps = (run.samples["time"].diff().dt.total_seconds() - run.samples["elapsed"].diff()).iloc[1:]
    assert jumps[jumps.abs() > 1].tolist() == pytest.approx([-3600, 90000], abs=1)


def test_an_older_file_is_moved_aside_and_the_user_is_told(path, capsys):
    for label in ("first", "second", "third"):
        record_briefly(path, ticks=1, label=label)
    labels = {file.name: gw.load(file).label for file in path.parent.iterdir()}
    assert labels == {"run.1.parquet": "first", "run.2.parquet": "second", "run.parquet": "third"}
    assert capsys.readouterr().err.splitlines() == [
        f"gpuwidget: run.parquet already existed; the older one is now run.{number}.parquet."
        for number in (1, 2)
    ]


def test_an_older_file_stays_in_place_if_recording_cannot_start(driver, path):
    record_briefly(path, ticks=1, label="first")
    driver.clear()
    with pytest.raises(gw.Error, match="Nothing to record"):
        gw.record(path)
    assert [gw.load(file).label for file in path.parent.iterdir()] == ["first"]


def test_the_journal_of_a_killed_run_is_moved_aside_too(path):
    with program("gw.record(path, label='killed'); pause()", path) as kernel:
        wait_for_pause(kernel)
    record_briefly(path, ticks=1, label="next")
    assert journal_path(path.with_name("run.1.parquet")).exists()
    assert [gw.load(name).label for name in (path.with_name("run.1.parquet"), path)] == ["killed", "next"]


def test_writers_that_start_together_on_one_path_never_mix(path):
    code = """
        pause()
        label = str(os.getpid())
        with gw.record(path, interval=0.1, label=label), gw.span(label):
            time.sleep(0.5)
            pause()
    """
    with program(code, path) as one, program(code, path) as two, program(code, path) as three:
        writers = (one, two, three)
        for step in (wait_for_pause, resume, wait_for_pause, resume, finish):
            for writer in writers:
                step(writer)
    runs = [gw.load(file) for file in path.parent.iterdir()]
    assert sorted(run.label for run in runs) == sorted(str(writer.pid) for writer in writers)
    for run in runs:
        assert run.spans["name"].tolist() == [run.label]
        assert gaps(run.samples).min() > -0.002
        assert not run.interrupted


def test_a_minute_of_held_gil_loses_no_sample(holding_the_gil):
    process, path = holding_the_gil
    assert finish(process) == ""
    held = gw.load(path).during("held")
    assert held.duration >= 60
    # A sampler that the machine's load makes late covers the time with a longer sample.
    assert held.samples["dt"].sum() > 59
    assert len(held.samples) > 570
