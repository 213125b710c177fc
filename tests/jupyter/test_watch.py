"""`watch` where there is no browser."""

import os
import subprocess
import sys
import time

import pytest

import gpuwidget as gw
from gpuwidget.jupyter import live_panel
from tests.helpers import wait_for
from tests.sampling.processes import family

pytestmark = pytest.mark.slow


def test_a_panel_saves_everything_even_after_it_is_closed_and_leaves_no_process(driver, path, capsys):
    driver.gpu()
    driver.system.slow(Init=0.3)
    before = set(family(os.getpid()))
    with gw.watch(interval=0.1) as panel, gw.span("train"):
        wait_for(lambda: len(panel.recording.samples) > 3)
    assert "SM active 56 %" in capsys.readouterr().out
    panel.save(path)
    saved = gw.load(path)
    assert (saved.label, saved.interrupted, saved.spans["name"].tolist()) == ("run", False, ["train"])
    ends, lengths = saved.samples["elapsed"], saved.samples["dt"]
    assert lengths.sum() == pytest.approx(saved.duration, abs=0.05)
    assert len(ends) > 3
    assert ends.iloc[-1] <= saved.duration == panel.recording.duration
    wait_for(lambda: set(family(os.getpid())) <= before)
    assert len(gw.last().samples) == len(saved.samples)


def test_watch_gives_up_waiting_for_a_slow_driver_and_what_runs_meanwhile_keeps_its_length(
    driver, monkeypatch
):
    driver.gpu()
    driver.system.slow(Init=1.5)
    monkeypatch.setattr(live_panel, "SAMPLING_TIMEOUT", 0)
    # As in a notebook, nothing is printed, so no sample is awaited.
    monkeypatch.setattr(live_panel.LivePanel, "_text", lambda panel: "")
    with gw.watch(interval=0.1) as panel:
        with gw.span("early"):
            time.sleep(0.3)
        wait_for(lambda: len(panel.recording.samples))
    (span,) = panel.recording.spans.itertuples()
    assert span.end - span.start >= 0.29


def test_a_dropped_panel_closes_its_journal_without_a_warning(driver):
    driver.gpu()
    code = "import gc, gpuwidget; gpuwidget.watch().close(); gc.collect()"
    done = subprocess.run([sys.executable, "-X", "dev", "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_plain_ipython_gets_text_and_a_failing_recorded_cell_is_sealed(driver, path):
    driver.gpu()
    code = (
        "import sys; shell = get_ipython(); shell.run_line_magic('load_ext', 'gpuwidget')\n"
        "shell.run_cell('%gpuwatch')\n"
        f"result = shell.run_cell('%%gpurecord {path} --tag batch=64 --label run#1 # a comment\\n1 / 0')\n"
        "print('outcome', repr(result.error_in_exec), 'bqplot' in sys.modules)"
    )
    environment = os.environ | {"IPYTHONDIR": str(path.parent)}
    output = subprocess.check_output(
        [sys.executable, "-m", "IPython", "-c", code], text=True, env=environment
    )
    assert "SM active 56 %" in output
    assert "outcome ZeroDivisionError('division by zero') False" in output
    saved = gw.load(path)
    assert (saved.tags, saved.label, saved.failure) == ({"batch": "64"}, "run#1", "ZeroDivisionError")


def test_a_recorder_can_be_watched(driver, path):
    driver.gpu()
    with gw.record(path, label="mine", interval=0.1) as recorder, gw.watch(recorder) as panel:
        wait_for(lambda: len(panel.recording.samples) > 3)
        assert panel.recording.label == "mine"


def test_latest_follows_the_driver_and_can_be_observed(driver):
    gpu, seen = driver.gpu(gpu_util=20), []
    with gw.watch(interval=0.1) as panel:
        panel.observe(lambda change: seen.extend(v.get("gpu_util") for v in change.new.values()), "latest")
        gpu.set(gpu_util=90)
        wait_for(lambda: 90 in seen)
        assert [values["gpu_util"] for values in panel.latest.values()] == [90]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"interval": 0.01}, "0.1 or more"),
        ({"devices": "gpu0"}, "CUDA ordinals"),
        ({"simulate": "yes"}, "simulate must be"),
        ({"idle_timeout": 0}, "idle_timeout"),
        ({"columns": "index"}, "describes a log"),
        ({"source": "missing.parquet"}, "missing.parquet"),
        ({"source": 3}, "Give the path"),
    ],
)
def test_bad_options_name_the_cause(options, words):
    with pytest.raises(gw.Error, match=words):
        gw.watch(**options)
