"""The supervisor as the panel uses it, and its record of the program's own processes."""

import os
import signal
import subprocess
import sys
import tempfile
import time

import pytest

import gpuwidget as gw
from gpuwidget import cache
from gpuwidget.options import check_options
from gpuwidget.recording.files import chunks
from gpuwidget.recording.journal_reader import read_journal
from gpuwidget.sampling.client.session import Session
from gpuwidget.sampling.supervisor.loop import PANEL_JOURNAL_LIMIT, SLOW_DOWN_FROM
from tests.helpers import alive, record_briefly, wait_for
from tests.sampling.processes import messages, samplers_of, supervisor_of

pytestmark = pytest.mark.slow


@pytest.fixture
def journal():
    with tempfile.TemporaryFile() as file:
        yield file.fileno()


def read(journal):
    return read_journal(chunks(journal), "journal")


def test_taking_over_restarts_the_sampler_only_for_other_options_and_keeps_the_history(driver, journal):
    driver.gpu()
    options = check_options(interval=0.1)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as kernel:
        started = Session.start(options, journal, for_panel=True, root=kernel.pid, environment=os.environ)
        started.wait_until_settled(journal)
        started.send("begin", id="seen", name="cell 1", kind="cell", observed=True)
        wait_for(lambda: len(read(journal).spans))
        (first,) = samplers_of(driver).popitem()[1]

        joined = Session(started.name)
        joined.take_over(options)
        joined.send("begin", id=0, name="cell 1", kind="cell")
        joined.send("finish", id=0, error="KeyError")
        wait_for(lambda: read(journal).spans["error"].tolist() == ["KeyError"])
        assert list(samplers_of(driver).values()) == [[first]]
        started.send("finish", id="seen", observed=True)
        started.send("begin", id="next", name="cell 2", kind="cell", observed=True)

        joined.take_over(check_options(interval=0.1, gpm=False))
        wait_for(lambda: read(journal).samples["sm_active"].tail(3).isna().sum() == 3)
        assert len(samplers_of(driver).popitem()[1]) == 1
        assert not alive(first)
        kernel.kill()
    wait_for(lambda: not started.running and not joined.running)
    run = read(journal)
    assert (run.interrupted, run.info["ended"], len(run.spans)) == (True, "kernel_died", 1)
    assert run.samples["sm_active"].iloc[0] == pytest.approx(56.25)


def test_the_memory_limit_is_the_tightest_cgroups(journal, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWIDGET_SYSROOT", str(tmp_path))
    for folder, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        (tmp_path / "sys/fs/cgroup" / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys/fs/cgroup" / folder / name).write_text(f"{1 << 30}\n")
    session = Session.start(check_options(simulate="gpu"), journal)
    info = session.wait_until_settled(journal).info
    session.stop()
    assert (info["memory_limit"], info["memory_limit_source"]) == (1 << 30, "cgroup")


def test_a_crash_of_the_supervisor_is_in_a_log_that_stays_small(journal, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache.make_cache_folder()
    cache.log_path().write_text("old\n" * cache.LOG_LIMIT)
    session = Session.start(check_options(simulate="gpu"), journal)
    session.wait_until_settled(journal)
    supervisor_of().send_signal(signal.SIGSEGV)
    wait_for(lambda: not session.running)
    assert "supervisor/loop.py" in cache.log_path().read_text()
    assert cache.log_path().stat().st_size < cache.LOG_LIMIT


def test_files_in_the_working_folder_do_not_shadow_modules(driver, tmp_path, path, monkeypatch):
    driver.gpu()
    (tmp_path / "selectors.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert messages(record_briefly(path)) == []


def test_host_use_and_gpu_processes_are_those_of_the_programs_tree(driver, path):
    work = "data = b'x' * (200 << 20); print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", work], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            driver.gpu().run((child.pid, 1 << 30), (os.getppid(), 1 << 20))
            with gw.record(path) as recorder:
                wait_for(lambda: len(recorder.recording.host) > 1)
        finally:
            child.kill()
    run = gw.load(path)
    assert run.processes.set_index("pid")["mine"].to_dict() == {child.pid: True, os.getppid(): False}
    assert run.host["memory"].min() > 200 << 20
    assert run.host["cpu"].max() >= run.host["cpu_busiest"].max() > 5


@pytest.mark.slow
def test_a_panels_clock_runs_before_its_sampler_is_ready(tmp_path):
    with (tmp_path / "run.parquet.journal").open("a+b") as journal:
        session = Session.start(check_options(simulate="gpu"), journal.fileno(), for_panel=True)
        now = time.monotonic()
        session.send("begin", now, id="a", name="early", kind="span", parent=None)
        session.send("finish", now + 0.002, id="a")
        session.wait_until_settled(journal.fileno())
        session.stop()
    (span,) = gw.load(journal.name).spans.itertuples()
    assert span.end - span.start == pytest.approx(0.002, abs=1e-5)


def test_a_panel_slows_down_as_its_journal_grows_and_ends_at_the_limit(journal):
    """Seeking leaves a hole in the file, which stands for days of samples and takes no room."""

    def written_after(offset):
        return os.pread(journal, 1 << 20, offset).decode()

    os.lseek(journal, SLOW_DOWN_FROM, os.SEEK_SET)
    session = Session.start(check_options(simulate="gpu", interval=0.1), journal, for_panel=True)
    try:
        wait_for(lambda: "\ns," in written_after(SLOW_DOWN_FROM).partition('"options"')[2])
        assert "it now samples every 0.2 s" in written_after(SLOW_DOWN_FROM)
        os.lseek(journal, PANEL_JOURNAL_LIMIT, os.SEEK_SET)
        wait_for(lambda: not session.running)
        assert "has reached 500 MB" in written_after(PANEL_JOURNAL_LIMIT)
    finally:
        session.stop()
