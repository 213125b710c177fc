import json

import pandas as pd
import pytest

from tests.analysis.studies import HEAVY, saved, timed
from tests.cli import in_process
from tests.helpers import cli

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    idle = timed("=idle", 7200, load={"gpu_util": 0}, info={"user": "u2\x1b[2J"}, tags={"batch": 32})
    folder = saved(
        tmp_path_factory.mktemp("runs"), good=timed("good", 3600, load=HEAVY, info={"user": "u1"}), idle=idle
    )
    (folder / "bad.parquet").write_text("no recording")
    return folder


def printed(*arguments):
    return in_process.cli("runs", *arguments).stdout


def test_a_line_for_each_run_then_the_total_and_the_advice(folder):
    done = cli("runs", cwd=folder)
    _, bad, good, idle, _, *rest = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, "")
    assert "unreadable" in bad
    assert "damaged" in bad
    assert good.split()[:5] == ["good", "u1", "A100", "40GB", "finished"]
    assert idle.endswith("batch=32  GPU 0 is idle.")
    assert r"u2\x1b[2J" in idle
    assert rest[0].startswith("2 runs used 3 GPU-hours. Better choices would save about 2 of them.")
    assert "1 file could not be read." in " ".join(rest)
    assert "  idle: " in done.stdout


def test_by_user_the_most_wasteful_is_first(folder):
    assert [line.split()[0] for line in printed(folder, "--by", "user").splitlines()[1:4]] == [
        r"u2\x1b[2J",
        "u1",
        "unknown",
    ]
    first = json.loads(printed(folder, "--by", "batch", "--json"))["groups"][0]
    assert first == {"batch": "32", "runs": 1, "gpu_hours": 2, "busy": 0, "saving": 2, "unjudged": 0}


def test_json_has_null_for_the_unknown_and_csv_keeps_text_as_text(folder, tmp_path):
    document = json.loads(printed(folder, "--json", "-o", tmp_path / "runs.csv"))
    assert [row["gpu_hours"] for row in document["runs"]] == [None, 1, 2]
    assert pd.read_csv(tmp_path / "runs.csv")["label"].tolist() == ["bad", "good", "'=idle"]


def test_an_empty_folder_says_how_to_give_logs(tmp_path):
    assert "logs/*.csv" in printed(tmp_path)


def test_a_tags_name_is_no_formula_in_a_csv_header(tmp_path):
    saved(tmp_path, a=timed("a", 10, tags={"=1+1": "x"}))
    printed(tmp_path, "-o", tmp_path / "runs.csv")
    assert pd.read_csv(tmp_path / "runs.csv").columns[-1] == "'=1+1"
