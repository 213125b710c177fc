"""From journal to Parquet: it streams, it is read back, and a failure at any point loses nothing."""

import errno
import json
import math
import os
import pickle
import subprocess
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuwidget as gw
from gpuwidget.recording import files, storage
from gpuwidget.recording.journal_reader import read_journal
from tests.recording.journals import GPU, event, journal, quick_spans
from tests.recording.programs import program, wait_for_pause
from tests.recording.test_round_trip import assert_same


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def steps(seconds, each_second):
    return journal(*(quick_spans(second + 1, each_second) for second in range(seconds)), seconds=seconds)


def test_the_footer_holds_nothing_that_grows_with_the_run(path):
    sizes = []
    for count in (1, 900):
        noisy = [
            event(1, "begin", id=number, name=f"step {number}", kind="span")
            + event(2, "finish", id=number)
            + event(2, "notice", key="driver", message=f"trouble {number}")
            for number in range(count)
        ]
        run = storage.seal([journal(*noisy)], path)
        assert (len(run.spans), len(run.events)) == (count, count)
        sizes.append(len(pq.read_metadata(path).metadata[b"gpuwidget"]))
    assert sizes[0] == sizes[1]


def test_many_row_groups_give_what_the_journal_gave(path, monkeypatch):
    monkeypatch.setattr(storage, "BATCH_ROWS", 500)
    data = steps(20, 100)
    storage.seal(pieces(data, 4000), path)
    assert pq.read_metadata(path).num_row_groups >= 4
    run = gw.load(path)
    assert_same(run, read_journal([data], "journal"))
    np.testing.assert_allclose(run.spans["start"], np.arange(2000) / 100)
    np.testing.assert_allclose(run.spans["end"] - run.spans["start"], 0.005)


def test_rows_are_written_while_the_journal_is_still_being_read(path, monkeypatch):
    monkeypatch.setattr(storage, "BATCH_ROWS", 500)
    groups, written = [], []
    write = pq.ParquetWriter.write_table  # The file's size would not tell, since Python buffers it.
    monkeypatch.setattr(
        pq.ParquetWriter, "write_table", lambda self, rows: groups.append(len(rows)) or write(self, rows)
    )

    class Journal:
        def __iter__(self):
            for piece in pieces(steps(40, 100), 8000):
                written.append(sum(groups))
                yield piece

    storage.seal(Journal(), path)
    assert written[-1] > sum(groups) / 2 > written[0]


def test_a_long_runs_tables_are_read_when_asked_for_even_if_the_file_has_gone(path, monkeypatch):
    monkeypatch.setattr(storage, "MANY_ROWS", 100)
    sealed = storage.seal([steps(3, 100)], path)
    whole = gw.load(path)
    path.unlink()
    assert "spans" not in vars(sealed)
    assert_same(pickle.loads(pickle.dumps(sealed)), whole)
    assert sealed.during("step").duration == pytest.approx(1.5)


def lose_the_spans(monkeypatch):
    write = pq.ParquetWriter.write_table
    monkeypatch.setattr(
        pq.ParquetWriter,
        "write_table",
        lambda self, rows: rows["row"][0].as_py() == "span" or write(self, rows),
    )


def flip_a_byte(monkeypatch):
    def damage(descriptor):
        os.pwrite(descriptor, b"\xff" * 8, 40)

    monkeypatch.setattr(os, "fsync", damage)


def raising(error):
    def sabotage(monkeypatch):
        def fail(*_):
            raise error

        monkeypatch.setattr(pq.ParquetWriter, "write_table", fail)

    return sabotage


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        (lose_the_spans, "did not read back (rows are missing)"),
        (flip_a_byte, "did not read back"),
        (raising(MemoryError()), "out of memory"),
        (raising(pa.ArrowException("Failed to launch worker thread")), "no further thread"),
        (raising(OSError(errno.EMFILE, "Too many open files")), "ulimit -n"),
        (raising(RuntimeError()), "RuntimeError"),
    ],
    ids=["lost rows", "damage", "memory", "threads", "descriptors", "no words"],
)
def test_a_failed_seal_names_the_cause_and_keeps_the_journal(path, monkeypatch, capsys, sabotage, cause):
    with gw.record(path, simulate="gpu") as recorder, gw.span("train"):
        sabotage(monkeypatch)
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert message.endswith("The journal is kept as run.parquet.journal.")
    assert list(path.parent.iterdir()) == [files.journal_path(path)]
    assert "saved" not in repr(recorder)
    for run in (gw.load(path), recorder.stop()):
        assert (run.spans["name"].tolist(), run.interrupted) == (["train"], False)


@pytest.mark.slow
def test_what_a_kill_while_sealing_leaves_is_removed_by_the_next_writer(path):
    files.journal_path(path).write_bytes(steps(3, 10))
    with program("os.fsync = lambda _: pause(); gw.load(path).save(path)", path) as sealer:
        wait_for_pause(sealer)
        gw.load(path).save(path.with_name("meanwhile.parquet"))
        (partial,) = path.parent.glob("*partial")
    assert not partial.name.startswith(".")
    gw.load(path).save(path)
    assert not partial.exists()
    assert len(gw.load(path).spans) == 30


def test_another_nodes_partial_file_is_removed_only_when_it_is_old(path):
    partial = path.with_name("elsewhere-1-abcd.gpuwidget-partial")
    partial.touch()
    files.remove_abandoned(path.parent)
    assert partial.exists()
    os.utime(partial, (0, time.time() - files.ABANDONED_SECONDS - 1))
    files.remove_abandoned(path.parent)
    assert not partial.exists()


def test_the_footer_is_strict_json_whatever_the_tags_are(path):
    tags = {"loss": math.nan, "clip": math.inf, "lr": np.float32(0.5), "grid": [math.nan], "at": path}
    gw.Recording.build(None, [GPU], tags=tags).save(path)
    stored = json.loads(pq.read_metadata(path).metadata[b"gpuwidget"], parse_constant=pytest.fail)
    assert stored["tags"] == {"loss": None, "clip": "inf", "lr": 0.5, "grid": [None], "at": str(path)}


def test_a_recording_is_known_by_its_footer_alone(path):
    storage.seal([journal()], path)
    with path.open("r+b") as file:
        file.write(b"PAR1" + bytes(200))
    assert files.is_recording(path)
    with pytest.raises(gw.Error, match="damaged"):
        gw.load(path)


def test_no_other_file_is_taken_for_a_recording(tmp_path):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "data.parquet")
    (tmp_path / "notes.parquet").write_text("PAR1 and more")
    (tmp_path / "empty.parquet").touch()
    (tmp_path / "folder.parquet").mkdir()
    os.mkfifo(tmp_path / "pipe.parquet")
    others = [*tmp_path.iterdir(), tmp_path / "missing.parquet"]
    assert [files.is_recording(other) for other in others] == [False] * 6


@pytest.mark.parametrize("sealed", [True, False], ids=["parquet", "journal"])
def test_a_recording_loads_through_a_pipe(path, sealed):
    storage.seal([steps(3, 10)], path) if sealed else path.write_bytes(steps(3, 10))
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        assert_same(gw.load(f"/dev/fd/{cat.stdout.fileno()}"), gw.load(path))


def test_input_without_an_end_is_refused(monkeypatch):
    with pytest.raises(gw.Error, match="/dev/zero is a device"):
        gw.load("/dev/zero")
    monkeypatch.setattr("gpuwidget.loading.LARGEST_PIPE", 1 << 20)
    with (
        subprocess.Popen(["yes"], stdout=subprocess.PIPE) as yes,
        pytest.raises(gw.Error, match="not seem to end"),
    ):
        gw.load(f"/dev/fd/{yes.stdout.fileno()}")
