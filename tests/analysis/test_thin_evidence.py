"""A run that failed, was barely sampled or lost its device must not pass for a good one."""

from dataclasses import replace

import numpy as np
import pytest

import gpuwidget as gw
from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.forecast import recommendation
from gpuwidget.report.summary import summary_text
from gpuwidget.units import GIB
from tests.analysis.runs import HEALTHY, gpu, one, run

LIGHT = {"gpu_util": 39, "mem_util": 1, "power": 67, "mem_used": GIB}
FAILED = {"info": {"failure": "MemoryError"}}
cut_short = pytest.mark.parametrize(
    ("ending", "said"), [(FAILED, "failed with MemoryError"), ({"interrupted": True}, "was interrupted")]
)


@cut_short
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_run_that_was_cut_short_never_wins(ending, said, place):
    runs = [one(100, "slow", **HEALTHY), one(50, "quick", **HEALTHY)]
    runs.insert(place, replace(one(10, "crash", **HEALTHY), **ending))
    comparison = gw.compare(runs)
    assert (comparison.fastest, comparison.cheapest) == ("quick", "quick")
    assert f"“crash” {said}" in comparison.verdict
    assert comparison.verdict.count("“crash”") == 1


@cut_short
def test_a_span_that_ended_well_before_the_crash_still_counts(ending, said):
    spans = [
        {"name": "train", "kind": "span", "start": 0, "end": 60},
        {"name": "save", "kind": "span", "start": 60, "end": 119.9},
    ]
    good = run({gpu(): HEALTHY}, spans=spans, label="good")
    bad = replace(good, label="bad", **ending)
    assert said not in gw.compare(good, bad, span="train").verdict
    assert said in gw.compare(good, bad, span="save").verdict


def test_a_blink_of_a_run_is_questioned():
    blink = run({gpu(): HEALTHY}, 0.2, 0.1, label="blink")
    assert "“blink” took under 0.5 s" in gw.compare(one(**HEALTHY), blink).verdict


def test_energy_is_not_totalled_over_a_run_that_lost_its_device():
    power = np.r_[np.full(30, 200.0), np.full(90, np.nan)]
    lost = run({gpu(): {"power": power}}, label="lost", events=[{"elapsed": 30, "message": "GPU is lost"}])
    comparison = gw.compare(one(power=200), lost)
    assert comparison.table["energy"].tolist() == pytest.approx([24000, np.nan], nan_ok=True)
    assert "A device of “lost” went unmeasured" in comparison.verdict
    assert "measured for only 25 % of the run" in summary_text(lost)


def test_no_findings_is_told_apart_from_too_few_samples():
    assert "Too few samples to judge: 3 of 8." in summary_text(one(3, **HEALTHY))
    assert "Too few" not in summary_text(one(8, **HEALTHY))


@pytest.mark.parametrize(
    ("recording", "doubt"),
    [(one(3, **LIGHT), "only 3 sample"), (replace(one(**LIGHT), **FAILED), "The program failed")],
)
def test_a_doubtful_forecast_is_never_given_without_its_caveat(recording, doubt):
    assert doubt in " ".join(recording.forecast().attrs["notes"])
    assert recommendation(Figures(recording)) is None
