"""The forecast against the published timings, by constants that have not seen the model."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwidget.analysis.forecast import scaling

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
fit = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/forecast/fit.py")))


@pytest.fixture(scope="module")
def scores():
    return fit.score(fit.left_out(fit.read_runs()))


def test_the_constants_are_what_the_script_fits():
    assert fit.calibrate(fit.read_runs()) == scaling.CALIBRATION


def test_errors_and_ranges_meet_their_targets_and_are_those_in_the_manual(scores):
    two_runs = scores.loc["whole and smallest slice"]
    assert len(two_runs) == 2
    assert (two_runs["error"] < 0.07).all()
    assert two_runs["inside"].between(0.85, 0.95).all()
    assert (scores["inside"] >= 0.8).all()
    for signals, most in (("power and utilization", 0.12), ("utilization", 0.16)):
        found = scores.loc[(f"whole: {signals}", "MISO")]
        assert found["error"] <= most
        assert 0.85 <= found["inside"] <= 0.97
        assert found["width"] <= 1.7
    manual = (ROOT / "benchmarks/forecast/README.md").read_text()
    for (_, data), row in scores.iterrows():
        figures = (
            f"{100 * row['error']:.1f} % | {100 * row['worst_family']:.0f} % | {100 * row['inside']:.0f} %"
        )
        assert f"| {data} | {row['timings']:.0f} | {figures} | {row['width']:.2f} |" in manual
