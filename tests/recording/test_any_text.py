"""No text costs a recording, and no secret reaches a file or a page. The keys here are made up."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwidget as gw
from gpuwidget.cli import gpuwidget
from gpuwidget.recording import storage
from gpuwidget.recording.journal_reader import read_journal
from gpuwidget.text import valid_text
from tests.helpers import cli, wait_for
from tests.recording.journals import GPU, event, journal
from tests.recording.test_round_trip import assert_same

KEPT = Path(__file__).with_name("kept")
LATIN = os.fsdecode(b"caf\xe9")
SECRET = "aB3" * 11
any_text = st.text(
    st.characters(exclude_categories=()) | st.sampled_from("\udce9\ud83d\0\n,\x1b"), min_size=1
)


def everywhere(text):
    return journal(
        event(1, "begin", id=1, name=text, kind="cell", parent=text, text=text),
        event(2, "finish", id=1, error=text),
        event(2, "spans", name=text, parent=text, ago=[2, 1]),
        event(2, "processes", device=GPU.id, list=[[1, text, 1, False]]),
        event(2, "problem", device=GPU.id, message=text),
        event(2, "metrics", device=GPU.id, names=["power"], scope="board", source=text, reason=text),
        event(2, "work", dt=1, pid=1, unit=text, amount=1, source="count"),
        event(2, "stacks", dt=1, pid=1, where=text, inside=text, activity="python", seconds=1),
        label=text,
        tags={text: [text]},
        command=[text],
    )


@pytest.mark.slow
@settings(max_examples=15)
@given(text=any_text.map(lambda text: f"{text}."))
def test_any_text_in_any_place_is_sealed_and_loaded(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("text") / "run.parquet"
    storage.seal([everywhere(text)], path)
    run = gw.load(path)
    assert_same(run, read_journal([everywhere(text)], "journal"))
    stored = valid_text(json.loads(json.dumps(text)))  # JSON joins two halves that make a character
    texts = {run.label, *run.tags, *run.spans["name"], *run.processes["name"], *run.stacks["where"]}
    assert (texts, run.notes) == ({stored}, ())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "json", "html", "parquet"])
def test_a_run_in_a_latin_1_folder_is_exported_and_its_span_is_found(tmp_path, kind):
    folder = tmp_path / LATIN
    folder.mkdir()
    storage.seal([everywhere(LATIN)], folder / "run.parquet")
    output = folder / f"{LATIN}.{kind}"
    done = CliRunner().invoke(
        gpuwidget, ["export", f"{folder}/run.parquet", "-o", str(output), "--span", LATIN]
    )
    assert (done.exception, output.stat().st_size > 0) == (None, True)


@pytest.mark.slow
def test_a_process_name_that_linux_cut_in_mid_character_is_recorded(driver, tmp_path):
    folder = tmp_path / LATIN
    folder.mkdir()
    program = shutil.copy(shutil.which("cat"), tmp_path / "обучение_модели")
    gpu = driver.gpu()
    with subprocess.Popen([program], stdin=subprocess.PIPE) as neighbour:
        gpu.run((neighbour.pid, 1 << 30))
        with gw.record(folder / f"{LATIN}.parquet", interval=0.1) as recorder, gw.span(LATIN):
            wait_for(lambda: len(recorder.recording.processes))
    run = gw.load(recorder.path)
    assert run.processes["name"][0].startswith("обучени")
    assert (run.label, run.spans["name"].item(), run.notes) == (r"caf\xe9", r"caf\xe9", ())
    assert list(folder.iterdir()) == [recorder.path]


@pytest.mark.slow
def test_a_label_that_stdout_cannot_encode_is_escaped(path):
    storage.seal([journal(label="обучение")], path)
    done = cli("summary", path, env=os.environ | {"PYTHONIOENCODING": "latin-1"}, encoding="latin-1")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(r"\u043e\u0431")


@pytest.mark.slow
def test_secrets_never_reach_the_journal(path):
    shows_journal = ["sh", "-c", 'cat "$0.journal"', path, f"--api-key={SECRET}", f"hf_{SECRET}"]
    done = cli("record", "-o", path, "--simulate", "gpu", "--tag", "n_token=512", "--", *shows_journal)
    assert '"--api-key=***","***"' in done.stdout
    assert '"n_token":"512"' in done.stdout
    assert SECRET not in done.stdout + done.stderr


@pytest.fixture(params=["parquet", "journal"])
def with_secrets(request, path):
    """A recording as the first release stored it."""
    command, text = ["train.py", "--api-key", SECRET], f"%env WANDB_API_KEY={SECRET}"
    message = f"ssh: cannot fetch https://me:{SECRET}@host"
    if request.param == "journal":
        cell = event(0, "begin", id=1, name="cell 1", kind="cell", execution_count=1, text=text)
        notice = event(1, "notice", key="ssh", message="WORDS").replace("WORDS", message)
        path.write_bytes(journal(cell, notice, command=command))
        return path
    table = pq.read_table(KEPT / "version1.parquet")
    facts = json.loads(pq.read_metadata(KEPT / "version1.parquet").metadata[b"gpuwidget"])
    facts["info"]["command"] = command
    facts["spans"][0]["text"], facts["events"][0]["message"] = text, message
    pq.write_table(table.replace_schema_metadata({"gpuwidget": json.dumps(facts)}), path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["summary"], "train.py --api-key"),
        (["summary", "--json"], "--api-key"),
        (["export", "--format", "json"], "%env ***"),
        (["export", "--format", "html"], "--api-key"),
        (["export", "--table", "spans"], "%env ***"),
        (["export", "--table", "events"], "https://host/***"),
    ],
)
def test_an_older_recordings_secrets_are_masked_when_it_is_shown(with_secrets, arguments, shown):
    output = CliRunner().invoke(gpuwidget, [*arguments, str(with_secrets)]).output
    assert shown in output
    assert SECRET not in output


def test_an_older_recording_opens_whole(with_secrets):
    run = gw.load(with_secrets)
    assert run.info["command"] == ["train.py", "--api-key", SECRET]
    assert run.spans["text"][0] == f"%env WANDB_API_KEY={SECRET}"


@pytest.mark.parametrize("way", ["export", "save"])
def test_an_older_recordings_secrets_are_masked_in_its_copy(with_secrets, way):
    copy = with_secrets.with_name("copy.parquet")
    if way == "save":
        gw.load(with_secrets).save(copy)
    else:
        CliRunner().invoke(gpuwidget, ["export", str(with_secrets), "-o", str(copy)])
    stored = f"{pq.read_table(copy).to_pylist()}{pq.read_metadata(copy).metadata}"
    assert ("%env ***" in stored, SECRET in stored) == (True, False)
