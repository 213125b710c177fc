import csv
import io
import json
import subprocess
import sys

import pandas as pd
import pytest

import gpuwidget as gw
from gpuwidget.cli.export import TABLES
from gpuwidget.report import export
from tests.analysis.runs import gpu, one, run
from tests.cli.in_process import cli

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", 'a,"b"\n=1']


@pytest.fixture
def saved(path):
    spans = [{"name": name, "start": 0, "end": 2} for name in FORMULAS]
    load = {"gpu_util": [10, None, 30], "temperature": -5}
    run({gpu(node="=node", simulated=True): load}, 3, spans=spans).save(path)
    return path


def test_csv_keeps_numbers_leaves_the_unknown_empty_and_marks_simulation(saved, tmp_path):
    assert cli("export", saved, "-o", tmp_path / "out.csv").returncode == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert [row["gpu_util"] for row in rows] == ["10", "", "30"]
    assert (rows[0]["temperature"], rows[0]["device"], rows[0]["simulated"]) == ("-5", "'=node:0", "true")


def test_text_that_would_start_a_formula_stays_text(saved):
    names = [
        row["name"] for row in csv.DictReader(io.StringIO(cli("export", saved, "--table", "spans").stdout))
    ]
    assert names == ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", r"\t=1", r"\r=1", r'a,"b"\n=1']


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("recording", [run({}), one(3, gpu_util=1)])
def test_every_table_becomes_csv_even_if_empty(recording, name):
    (table,) = export.flat_table(recording, name)
    assert pd.read_csv(io.StringIO("".join(export.csv_chunks(table)))).shape == table.shape


def test_long_tables_are_written_in_pieces_that_join_up(monkeypatch):
    monkeypatch.setattr(export, "_CHUNK_ROWS", 2)
    samples = one(5, gpu_util=range(5)).samples
    assert pd.read_csv(io.StringIO("".join(export.csv_chunks(samples))))["gpu_util"].tolist() == [
        0,
        1,
        2,
        3,
        4,
    ]
    document = json.loads("".join(export.json_chunks('{"version": 1}', {"samples": [samples]})))
    assert [row["gpu_util"] for row in document["samples"]] == [0, 1, 2, 3, 4]


def test_json_holds_the_whole_run(saved):
    document = json.loads(cli("export", saved, "--json").stdout)
    assert (document["version"], document["simulated"]) == (1, True)
    assert [row["gpu_util"] for row in document["samples"]] == [10, None, 30]
    assert [span["name"] for span in document["spans"]] == FORMULAS


def test_a_span_as_parquet(saved, tmp_path):
    done = cli("export", saved, "--span", "+1", "-o", tmp_path / "part.parquet", "--json")
    assert json.loads(done.stdout)["samples"] == len(gw.load(tmp_path / "part.parquet").samples) == 2


def test_an_older_report_is_moved_aside(saved, tmp_path):
    cli("export", saved, "-o", tmp_path / "report.html")
    assert "report.1.html" in cli("export", saved, "-o", tmp_path / "report.html").stderr
    assert (tmp_path / "report.1.html").exists()
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("run.parquet", "also being read"),
        ("out.xlsx", "Cannot tell a format"),
        ("no/out.csv", "does not exist"),
    ],
)
def test_a_failure_is_one_line(saved, output, cause, monkeypatch):
    monkeypatch.chdir(saved.parent)
    done = cli("export", saved, "-o", output)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.html", "out.json", "out.parquet"])
def test_a_write_that_fails_halfway_leaves_no_cut_file(saved, tmp_path, name):
    folder = tmp_path / "full"
    folder.mkdir()
    export = [sys.executable, "-B", "-m", "gpuwidget", "export", saved, "-o", folder / name]
    done = subprocess.run(
        ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *export], capture_output=True, check=False
    )
    assert (done.returncode, b"File too large" in done.stderr, list(folder.iterdir())) == (1, True, [])
