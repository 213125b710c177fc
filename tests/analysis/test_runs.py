import math
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

import gpuwidget as gw
from gpuwidget.analysis import runs as listing
from gpuwidget.analysis.runs.quick_list import list_folder
from gpuwidget.journal import protocol
from gpuwidget.recording import storage
from gpuwidget.units import GIB
from tests.analysis.runs import HEALTHY, gpu, run
from tests.analysis.studies import HEAVY, LIGHT, saved, timed, use_site

pytestmark = pytest.mark.slow

HOUR = 3600
LOG = "timestamp, index, utilization.gpu [%]\n" + "".join(
    f"2026/01/05 10:00:0{second}.000, 0, 80 %\n" for second in range(5)
)


def journal(path, age):
    """One that has no end, and last grew `age` seconds ago."""
    events = [
        ("journal", {"version": 1, "columns": protocol.COLUMNS}),
        ("clock", {"zero": 1.8e9}),
        ("info", {"label": "live"}),
        ("device", {"device": gpu().id, "chosen": True, **vars(gpu())}),
    ]
    lines = [protocol.event_lines(0, "", name, **fields) for name, fields in events]
    path.write_text("".join([*lines, protocol.sample_line(1, gpu().id, 1, HEALTHY)]))
    os.utime(path, (time.time() - age,) * 2)


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that were loaded."""
    names = []
    monkeypatch.setattr(listing, "load", lambda path, **how: names.append(path.name) or gw.load(path, **how))
    return names


def test_a_row_has_what_ran_and_its_tags(tmp_path):
    facts = {"info": {"user": "u1", "account": "lab"}, "tags": {"batch": 32, "state": "mine"}}
    table = gw.runs(saved(tmp_path, a=timed("train", 2 * HOUR, "3g.20gb", load=HEAVY, rate=50, **facts)))
    expected = {
        "path": str(tmp_path / "a.parquet"),
        "label": "train",
        "user": "u1",
        "account": "lab",
        "hardware": "3g.20gb of A100 40GB",
        "state": "finished",
        "duration": 2 * HOUR,
        "gpu_hours": 1,
        "busy": 93,
        "peak_memory": 35 * GIB,
        "speed": 50,
        "unit": "samples",
        "batch": 32,
        "tag_state": "mine",
    }
    assert table.iloc[0][list(expected)].to_dict() == pytest.approx(expected)
    assert "37580963840" in table[["peak_memory"]]._repr_html_()


def test_the_saving_is_idle_devices_and_the_advised_slice_and_unknown_is_not_zero(tmp_path):
    four = run({gpu(n): {"gpu_util": 0} if n > 1 else HEAVY for n in range(4)}, HOUR, 360, label="four")
    recordings = {
        "light": timed("light", HOUR, load=LIGHT),
        "heavy": timed("heavy", HOUR, load=HEAVY),
        "idle": timed("idle", HOUR, load={"gpu_util": 0}),
        "four": four,
        "crash": timed("crash", HOUR, load=LIGHT, info={"failure": "OutOfMemoryError"}),
        "large": timed("large", HOUR, load=LIGHT | {"mem_used": 35 * GIB}),
        "brief": run({gpu(): LIGHT}, 2, label="brief"),
    }
    table = gw.runs(saved(tmp_path, **recordings)).set_index("label")
    forecast = recordings["light"].forecast()
    savings = {"light": 1 - forecast["cost"][forecast.attrs["choice"]], "heavy": 0, "idle": 1, "four": 2}
    assert savings["light"] > 0.5
    assert table["saving"].to_dict() == pytest.approx(
        savings | dict.fromkeys(("crash", "brief", "large"), math.nan), nan_ok=True
    )
    assert table["advice"]["light"].startswith(f"Fits {forecast.attrs['choice']}")
    assert table["advice"]["four"] == "Ask for 2 of these 4 devices."
    assert table["finding"]["four"] == "GPU 2 is idle (likewise 1 more)."
    assert table.loc["crash", ["state", "finding"]].tolist() == ["failed", "It does not fit."]
    assert table["finding"]["brief"].startswith("Too few samples")


def test_waste_is_ranked_by_user_or_tag(tmp_path):
    def job(user, batch, load, hours):
        return timed(
            "job", hours * HOUR, load=load, info={"user": user}, tags={"batch": batch} if batch else {}
        )

    idle = {"gpu_util": 0}
    saved(tmp_path, a=job("u1", 32, HEAVY, 9), b=job("u2", "32", idle, 2), c=job("u1", None, idle, 1))
    by_user = gw.runs(tmp_path, by="user")
    assert list(by_user.index) == ["u2", "u1"]
    assert by_user.loc["u1"].to_dict() == pytest.approx(
        {"runs": 2, "gpu_hours": 10, "busy": 0.9 * 93, "saving": 1, "unjudged": 0}
    )
    assert gw.runs(tmp_path, by="batch")["saving"].to_dict() == pytest.approx({"32": 2, "unknown": 1})
    with pytest.raises(gw.Error, match=r"No run has the tag 'bs'.*'batch'"):
        gw.runs(tmp_path, by="bs")


def test_a_folder_means_its_recordings_and_journals_and_a_bad_file_is_a_row(tmp_path):
    saved(tmp_path, run10=timed("a", 10), run2=timed("b", 10, interrupted=True))
    saved(tmp_path / "deep", run=timed("c", 10))
    saved(tmp_path / ".ipynb_checkpoints", run=timed("copy", 10))
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "run2.parquet").read_bytes()[:500])
    (tmp_path / "link.parquet").symlink_to("nowhere")
    (tmp_path / "gpu.csv").write_text(LOG)
    os.mkfifo(tmp_path / "pipe.parquet")
    for name, age in (("live", 0), ("dead", 600), ("run10", 0)):
        journal(tmp_path / f"{name}.parquet.journal", age)
    table = gw.runs(tmp_path)
    assert [(os.path.relpath(path, tmp_path), state) for path, state in table[["path", "state"]].values] == [
        ("cut.parquet", "unreadable"),
        ("dead.parquet.journal", "interrupted"),
        ("deep/run.parquet", "finished"),
        ("link.parquet", "unreadable"),
        ("live.parquet.journal", "running"),
        ("run2.parquet", "interrupted"),
        ("run10.parquet", "finished"),
    ]
    assert "damaged or cut short" in table["finding"][0]
    assert table["started"][1] == pd.Timestamp(1.8e9, unit="s", tz="UTC")


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_fresh_journal_that_has_its_end_is_not_running(interrupted, tmp_path):
    journal(path := tmp_path / "run.parquet.journal", 0)
    path.write_text(path.read_text() + protocol.event_lines(2, "", "end", interrupted=interrupted))
    state = "interrupted" if interrupted else "finished"
    assert (gw.runs(tmp_path)["state"][0], list_folder(tmp_path)[0]["state"]) == (state, state)


def test_a_data_set_in_the_folder_is_no_run_and_by_may_be_given_by_position(tmp_path):
    saved(tmp_path, a=timed("a", 10, info={"user": "me"}), b=timed("b", 20, info={"user": "me"}))
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "data.parquet")
    assert gw.runs(tmp_path, "user")["runs"].to_dict() == {"me": 2}
    assert "data.parquet" not in " ".join(gw.compare(tmp_path).warnings)


def test_logs_come_by_glob_or_list(tmp_path):
    (tmp_path / "gpu.csv").write_text(LOG)
    assert gw.runs(tmp_path).empty
    assert gw.runs(tmp_path, by="user").empty
    assert gw.runs(tmp_path / "*.csv")["busy"].tolist() == [80]
    listed = gw.runs([tmp_path / "gpu.csv", str(tmp_path / "gpu.csv"), tmp_path / "lost.csv"])
    assert listed["state"].tolist() == ["finished", "unreadable"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("lost", "no folder or file"), ("*.lost", "No file matches"), ([3], "list of paths")],
)
def test_a_refusal_names_its_cause(source, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(gw.Error, match=cause):
        gw.runs(source)


def test_a_file_is_read_again_only_if_it_or_the_site_changed(tmp_path, reads, monkeypatch):
    folder = saved(tmp_path / "runs", a=timed("a", HOUR, load=LIGHT, tags={"lr": 0.1}), b=timed("b", 10))
    first = gw.runs(folder)
    pd.testing.assert_frame_equal(gw.runs(folder), first)
    assert reads == ["a.parquet", "b.parquet"]
    (folder / "b.parquet").unlink()
    saved(folder, b=timed("b", 20))
    assert (gw.runs(folder)["duration"][1], reads[2:]) == (20, ["b.parquet"])
    use_site(monkeypatch, tmp_path)
    assert gw.runs(folder)["advice"][0].endswith("\n#SBATCH --gres=gpu:a100_5g:1")


STOPPED_AT_C = """
import os, sys
import gpuwidget as gw
from gpuwidget.analysis import runs
from gpuwidget.cli import main
number = int(sys.argv.pop())
runs.load = lambda path, **how: os.kill(os.getpid(), number) if path.stem == "c" else gw.load(path, **how)
main()
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_an_interrupted_listing_keeps_what_it_read(tmp_path, reads, stop):
    saved(tmp_path, a=timed("a", 10), b=timed("b", 20), c=timed("c", 30), d=timed("d", 40))
    command = [sys.executable, "-c", STOPPED_AT_C, "runs", tmp_path, str(stop.value)]
    stopped = subprocess.run(command, capture_output=True, check=False)
    assert stopped.returncode != 0
    assert (gw.runs(tmp_path)["duration"].tolist(), reads) == ([10, 20, 30, 40], ["c.parquet", "d.parquet"])


def test_the_cache_outlives_a_torn_line_and_forgets_runs_that_are_gone(tmp_path, monkeypatch, reads):
    folder = saved(tmp_path / "runs", a=timed("gone", 10), b=timed("b", 20), c=timed("c", 30))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    gw.runs(folder)
    (cache,) = (tmp_path / "gpuwidget/runs").iterdir()
    cache.write_text(cache.read_text()[:-20])
    (folder / "a.parquet").unlink()
    assert gw.runs(folder)["duration"].tolist() == gw.runs(folder)["duration"].tolist() == [20, 30]
    assert (reads[3:], "gone" in cache.read_text()) == (["c.parquet"], False)


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    folder = saved(tmp_path / "runs", a=timed("a", 10))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    gw.runs(folder)
    (cache,) = (tmp_path / "gpuwidget/runs").iterdir()
    cache.write_text(cache.read_text()[:50])
    assert gw.runs(folder)["state"].tolist() == ["finished"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    assert gw.runs(folder)["state"].tolist() == ["finished"]


def test_the_quick_list_reads_no_samples_and_looks_one_level_down(tmp_path, monkeypatch):
    saved(tmp_path, old=timed("a", 10, "3g.20gb", info={"failure": "ValueError"}))
    saved(tmp_path / "sub", run=timed("b", 10))
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "data.parquet")
    os.utime(tmp_path / "old.parquet", (1000, 1000))
    journal(tmp_path / "new.parquet.journal", 0)
    read, batches = [], storage._batches
    monkeypatch.setattr(
        storage, "_batches", lambda file, wanted, **more: read.extend(wanted) or batches(file, wanted, **more)
    )
    new, old = list_folder(tmp_path)
    assert (new["label"], new["state"], new["duration"]) == ("live", "running", None)
    assert old == {
        "name": "old.parquet",
        "label": "a",
        "hardware": "3g.20gb of A100 40GB",
        "duration": 10,
        "modified": 1000,
        "state": "failed",
        "reason": "ValueError",
    }
    assert read == ["processes"]
    assert list_folder(tmp_path / "lost") == []


def test_an_address_is_refused_without_its_password():
    with pytest.raises(gw.Error, match="takes no address") as refusal:
        gw.runs("http://me:hunter2@127.0.0.1:1")
    assert "hunter2" not in str(refusal.value)
