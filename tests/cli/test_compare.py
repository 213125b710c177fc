import json

import pandas as pd
import pytest

from tests.analysis.runs import whole_and_slice
from tests.cli.in_process import cli


@pytest.fixture
def files(tmp_path):
    paths = tmp_path / "full.parquet", tmp_path / "slice.parquet"
    for recording, path in zip(whole_and_slice(), paths, strict=True):
        recording.save(path)
    return paths


def test_the_verdict_is_printed_and_the_report_written(files, tmp_path):
    done = cli("compare", *files, "-o", tmp_path / "report.html")
    assert "30 % slower on half a GPU" in done.stdout
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_json_and_csv_with_rates_and_labels(files, tmp_path):
    options = ["--label", "-", "--label", "=a=b", "--rate", "full=20", "--rate", "=a=b=18"]
    document = json.loads(cli("compare", *files, *options, "--json", "-o", tmp_path / "table.csv").stdout)
    assert (document["version"], document["fastest"], document["cheapest"]) == (1, "full", "full")
    assert (document["table"][1]["cost"], document["table"][1]["energy"]) == (pytest.approx(1.17), None)
    assert pd.read_csv(tmp_path / "table.csv")["label"].tolist() == ["full", "'=a=b"]


def test_a_missed_requirement_gives_status_3_after_the_report_is_written(files, tmp_path):
    done = cli("compare", *files, "--require", "slowdown<=1.1", "--json", "-o", tmp_path / "report.html")
    document = json.loads(done.stdout)
    assert (done.returncode, document["missed"], document["choice"]) == (3, ["slice"], "full")
    assert [row["meets"] for row in document["table"]] == [True, False]
    assert "The limit slowdown&lt;=1.1 is missed" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert cli("compare", *files, "--require", "slowdown<=1.3").returncode == 0


def test_logs_take_hints_for_all_files_or_for_each(tmp_path):
    logs = {tmp_path / "whole.txt": "GPU 0     0.562", tmp_path / "part.txt": "GPU-I 0   0.734"}
    for path, row in logs.items():
        path.write_text("#Entity   SMACT\nID\n" + f"{row}\n" * 4)
    hints = [
        "--gpu",
        "A100 40GB",
        "--duration",
        100,
        "--duration",
        130,
        "--profile",
        "-",
        "--profile",
        "3g.20gb",
    ]
    document = json.loads(cli("compare", *logs, *hints, "--json").stdout)
    assert "30 % slower on half a GPU" in document["verdict"]
    assert [row["active_sms"] for row in document["table"]] == pytest.approx([0.562 * 108, 0.734 * 42])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--duration", 1] * 3, "got 3 for 2 files"),
        (["--duration", "long"], "number of seconds"),
        (["--rate", "20"], "LABEL=PRICE"),
        (["--require", "request.p99<=0.2"], "no span named 'request'"),
        (["-o", "report.pdf"], ".html, .csv, .json"),
    ],
)
def test_a_failure_is_one_line(files, arguments, cause):
    done = cli("compare", *files, *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr
