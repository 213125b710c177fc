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
from tests.sampling.processes import family, gaps, messages, samplers_of, supervisor_of

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def gpu(driver):
    return driver.gpu()


def grows(path, count=3):
    """Wait for the journal to get so many more samples."""
    journal = path if path.suffix == ".journal" else journal_path(path)
    before = journal.read_bytes().count(b"\ns,")
    wait_for(lambda: journal.read_bytes().count(b"\ns,") >= before + count)


def test_a_sample_is_in_the_file_without_waiting_for_the_next(path):
    with gw.record(path, interval=3600):
        wait_for(lambda: b"\ns," in journal_path(path).read_bytes())
        assert gw.load(path).samples["gpu_util"].tolist() == [82]


@pytest.mark.parametrize("whole_job", [False, True], ids=["kernel", "whole job"])
def test_a_kill_loses_no_sample_and_leaves_no_process(path, whole_job):
    code = """
        gw.record(path, interval=0.1)
        with gw.span("load"):
            pass
        with gw.span("train"):
            pause()
    """
    with program(code, path) as kernel:
        wait_for_pause(kernel)
        grows(path)
        helpers = family(kernel.pid)[1:]
        assert len(helpers) == 2
        before = gw.load(path).samples
        for process in [*(helpers if whole_job else []), kernel]:
            process.kill()
        wait_for(lambda: not any(map(alive, helpers)))
    run = gw.load(path)
    assert run.interrupted
    assert run.samples[: len(before)].equals(before)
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


def test_only_a_program_that_went_wrong_has_a_failure(path):
    with program("gw.record(path); 1 / 0", path) as process:
        process.communicate(timeout=120)
    assert gw.load(path).failure == "ZeroDivisionError"
    with pytest.raises(SystemExit), gw.record(path):
        raise SystemExit(0)
    assert gw.load(path).failure is None


def test_recording_again_to_one_path_ends_the_earlier_recorder(path):
    earlier = gw.record(path, label="earlier")
    with gw.record(path, label="later"):
        assert not earlier.running
    labels = {file.name: gw.load(file).label for file in path.parent.iterdir()}
    assert labels == {"run.1.parquet": "earlier", "run.parquet": "later"}


def test_a_program_that_never_calls_stop_is_sealed_at_exit(path):
    with program("gw.record(path)", path) as process:
        assert finish(process) == ""
    assert list(path.parent.iterdir()) == [path]
    run = gw.load(path)
    assert (run.interrupted, run.failure) == (False, None)


def test_a_pools_worker_sends_its_quick_spans_although_it_was_forked_inside_a_span(path):
    code = """
        import multiprocessing
        def work(number):
            with gw.span("worker"), gw.span("inner"):
                pass
        with gw.record(path, stacks=False), gw.span("train"):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.map(work, range(50), chunksize=1)
    """
    with program(code, path) as process:
        finish(process)
    assert gw.load(path).spans["name"].value_counts().to_dict() == {"train": 1, "worker": 50, "inner": 50}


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
    assert run.spans["name"].tolist() == ["train", "worker", "worker"]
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
    assert len(gw.load(path).samples) >= 3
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
        ("run.csv", "Name it run.parquet"),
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
    assert run.samples["elapsed"][8] <= run.spans["end"][0] <= run.duration < time.monotonic() - began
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
            pause()
    """
    with program(code, path) as one, program(code, path) as two, program(code, path) as three:
        writers = (one, two, three)
        for step in (wait_for_pause, resume, wait_for_pause):
            for writer in writers:
                step(writer)
        for journal in path.parent.iterdir():
            grows(journal)
        for step in (resume, finish):
            for writer in writers:
                step(writer)
    runs = [gw.load(file) for file in path.parent.iterdir()]
    assert sorted(run.label for run in runs) == sorted(str(writer.pid) for writer in writers)
    for run in runs:
        assert run.spans["name"].tolist() == [run.label]
        assert gaps(run.samples).min() > -0.002
        assert not run.interrupted


def test_sampling_goes_on_while_the_program_holds_the_gil(path):
    code = """
        import ctypes
        library = ctypes.PyDLL(None)  # it keeps the GIL during a call
        with gw.record(path, interval=0.1), gw.span("held"):
            library.system(b"echo held; read line")
    """
    with program(code, path) as kernel:
        wait_for_pause(kernel)
        grows(path, 12)
        resume(kernel)
        assert finish(kernel) == ""
    run = gw.load(path)
    assert len(run.during("held").samples) >= 10
    assert (run.interrupted, messages(run)) == (False, [])


def test_a_program_keeps_its_blocked_signals_and_can_wait_for_all_its_children(path):
    code = """
        import contextlib, io, signal
        from gpuwidget.system.processes import adopt_orphans

        adopt_orphans()  # as a process manager does

        def check():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            os.kill(os.getpid(), signal.SIGTERM)
            signal.sigwait([signal.SIGTERM])
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.wait()

        with gw.record(path) as recorder, gw.span("train"):
            recorder.latest
            check()
        check()
        with contextlib.redirect_stdout(io.StringIO()):
            gw.watch()
        check()
        pause("unharmed")
    """
    with program(code, path) as process:
        assert wait_for_pause(process) == "unharmed"
        finish(process)


def test_a_deleted_journal_that_cannot_be_sealed_is_copied_to_the_cache(path, monkeypatch, capsys):
    monkeypatch.setattr("gpuwidget.recording.storage.seal", lambda *_: bytearray(1 << 60))
    with gw.record(path, label="rescued"):
        journal_path(path).unlink()
    copy = capsys.readouterr().err.strip().rpartition("The journal is kept as ")[2].removesuffix(".")
    assert gw.load(copy).label == "rescued"
