"""The command line's refusals, and the report on a folder of runs."""

import re
from dataclasses import replace

import pytest
from click.testing import CliRunner

from gpuwidget.cli.trial import trial
from gpuwidget.errors import Error
from gpuwidget.units import GIB
from tests.analysis.runs import counted, gpu, run, sliced
from tests.trial.programs import site_file, words

H100 = "NVIDIA H100 80GB HBM3"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(trial, ["-o", "trial", *arguments])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give the command to try"),
        ("-- no-such-program", "Cannot run no-such-program: No such file"),
        ("-- /usr/bin/srun true", "srun would start the program outside the protection"),
        ("--seconds nan -- true", "must be a number above 0"),
        ("--seconds 60 --limit 60 -- true", "--limit must leave time to start"),
        ("--on half -- true", "--on takes whole, a profile"),
        ("--sbatch=--mem=1G -- true", "no job can be submitted"),
        ("--report", "There is no recording in trial"),
        ("--report -- true", "leave the command out"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(command, tmp_path, arguments, message):
    done = command(*arguments.split())
    assert done.exit_code
    assert message in (str(done.exception) if isinstance(done.exception, Error) else done.output)
    assert list(tmp_path.iterdir()) == []


def test_an_earlier_trial_is_not_mixed_with_a_new_one(command, tmp_path):
    (tmp_path / "trial").mkdir()
    (tmp_path / "trial/whole.parquet").touch()
    assert "is not empty" in str(command("--", "true").exception)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Saves a stopped run of a loop of 360,000 samples."""
    prices = {None: 70, "3g.40gb": 30, "2g.20gb": 10, "1g.10gb": 10}
    site_file(
        tmp_path, monkeypatch, *((name, price, f"--gres=gpu:{name}:1") for name, price in prices.items())
    )
    (tmp_path / "trial").mkdir()

    def save(label, rate, total=360_000, source="track", whole_run=True, **info):
        load = {"gpu_util": 90, "mem_used": 12 * GIB}
        if label == "whole":
            loads = {gpu(name=H100, mem_total=80 * GIB, sm_count=132): load}
        else:
            board, mine = sliced(label, H100)
            loads = {replace(board, mem_total=80 * GIB, sm_count=132): {"power": 200}, mine: load}
        work = [row | {"total": total, "whole_run": whole_run} for row in counted([rate] * 60, source=source)]
        recording = run(loads, 60, label=label, work=work, info={"stopped_early": True} | info)
        recording.save(tmp_path / "trial" / f"{label}.parquet")

    return save


@pytest.mark.slow
def test_the_report_projects_prices_forecasts_and_ends_with_the_batch_lines(command, saved, tmp_path):
    saved("whole", 100)
    saved("3g.40gb", 80)

    output = command("--report").stdout

    assert "whole 1 h 00 min 70 SU 01:20:00 3g.40gb 1 h 15 min 37.5 SU 01:40:00" in words(output)
    assert re.findall(r"^  (\S+) .*–.* (fits|unlikely|may fit)$", output, re.MULTILINE)[0] == (
        "2g.20gb",
        "fits",
    )
    assert "To measure it, give --on 2g.20gb" in output
    lines = "#SBATCH --gres=gpu:3g.40gb:1\n#SBATCH --time=01:40:00"
    assert f"runs 360,000 samples on “3g.40gb”:\n{lines}\n" in output
    assert output.count("#SBATCH") == 2
    assert "#SBATCH --time=01:40:00" in (tmp_path / "trial/report.html").read_text()
    assert "#SBATCH --time=16:00:00" in command("--report", "--total", "3.6e6").stdout


@pytest.mark.slow
def test_an_unknown_total_gives_no_time(command, saved):
    saved("whole", 100, total=None)
    saved("3g.40gb", 80, total=None)
    output = command("--report").stdout
    assert "Give the whole amount with --total" in words(output)
    assert "--time" not in output


@pytest.mark.slow
def test_one_pass_of_several_gives_its_own_time_and_no_time_limit(command, saved):
    saved("whole", 100, whole_run=False)
    saved("3g.40gb", 80, whole_run=False)
    output = command("--report").stdout
    assert "--time" not in output
    assert "For 50 passes, give --total 18000000." in words(output)
    assert "3g.40gb:1\n# Add a time limit. One pass of 360,000 samples takes 1 h 15 min.\n" in output


@pytest.mark.slow
def test_runs_that_measured_different_bars_get_a_warning(command, saved):
    for label, total in (("whole", 360_000), ("3g.40gb", 9000)):
        saved(label, 100, total, "tqdm", main_bar={"unit": "samples", "total": total})
    assert "progress bars differ in length" in words(command("--report").stdout)


@pytest.mark.slow
def test_no_slice_is_advised_that_is_as_small_as_one_that_did_not_fit(command, saved, tmp_path, monkeypatch):
    site_file(tmp_path, monkeypatch)
    saved("whole", 100)
    saved("2g.20gb", 1, stopped_early=False, failure="OutOfMemoryError", exception="RuntimeError")
    output = command("--report").stdout
    assert "Choose “whole”: it is the only one that fits." in output
    assert re.search(r"^  1g.20gb .* unlikely$", output, re.MULTILINE)
