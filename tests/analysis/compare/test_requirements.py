"""Requirements, and the paced services that need them."""

from dataclasses import replace

import numpy as np
import pytest

import gpuwidget as gw
from tests.analysis.runs import counted
from tests.analysis.studies import LIGHT, service, timed, use_site


@pytest.mark.parametrize("work", [None, counted([10] * 30, "requests", source="count")])
def test_paced_work_says_nothing_about_speed_and_the_verdict_states_the_latency(work):
    comparison = gw.compare(service("whole", 0.051, work=work), service("small", 0.9, "1g.5gb", work=work))
    assert (comparison.choice, comparison.fastest) == (None, None)
    assert "The p95 of 'request' is 51 ms on “whole” and 900 ms on “small”." in comparison.lead.headline
    assert "fast" not in repr(comparison)


def test_a_slice_that_falls_behind_a_fixed_pace_is_not_merely_a_little_slower():
    runs = service("whole", 0.05), service("small", 0.125, "1g.5gb", rate=8)
    assert "“small” did not keep up" in gw.compare(runs, work="request").verdict
    assert gw.compare(runs, require="request.p99<=0.2").choice == "whole"


def test_a_loop_that_runs_flat_out_is_not_paced():
    runs = service("whole", 0.01, rate=20), service("half", 0.03, "3g.20gb", rate=1 / 0.07)
    comparison = gw.compare(runs, work="request")
    assert (comparison.choice, comparison.fastest) == ("half", "whole")
    assert "30 ms on “half”" in comparison.verdict


def test_a_server_that_only_counts_is_not_said_to_be_as_fast():
    counts = {"rate": 10, "unit": "requests", "source": "count", "load": LIGHT}
    comparison = gw.compare(timed("whole", 30, **counts), timed("small", 30, "1g.5gb", **counts))
    assert (comparison.choice, comparison.fastest) == (None, None)
    assert "about 10 requests a second" in comparison.verdict


def test_the_choice_is_the_cheapest_slice_that_is_quick_enough(tmp_path, monkeypatch):
    use_site(monkeypatch, tmp_path)
    runs = service("whole", 0.05), service("half", 0.12, "3g.20gb"), service("small", 0.9, "1g.5gb")
    comparison = gw.compare(runs, require=["request.p99<=0.2"])
    assert comparison.table["meets"].tolist() == [True, True, False]
    assert comparison.table["cost"].tolist() == pytest.approx([1, 0.6, 0.3])
    assert comparison.lead.headline == "Choose “half”, the cheapest run that meets request.p99<=0.2."
    assert "missed by “small” (900 ms)" in comparison.verdict
    assert (comparison.missed, comparison.lead.sbatch) == (["small"], "#SBATCH --gres=gpu:a100_20g:1")
    none = gw.compare(runs, require="request.p50 <= 0.01")
    assert (none.choice, none.lead.headline) == (None, "No run meets request.p50 <= 0.01.")


def test_a_percentile_is_not_met_by_dropping_requests_nor_missed_by_chance():
    def missed(slow, **facts):
        small = service("small", np.where(np.arange(300) < slow, 0.5, 0.1), "1g.5gb", **facts)
        return gw.compare(service("whole", 0.05), small, require="request.p99<=0.2").missed

    assert (missed(4), missed(12), missed(12, errors=12)) == ([], ["small"], ["small"])


@pytest.mark.parametrize(
    ("before", "after", "missed"),
    [
        ([100], [110], []),
        ([100], [110.5], []),
        ([100], [113], ["after"]),
        ([96, 100, 104], [109, 113, 117], []),
        ([96, 100, 104], [126, 130, 134], ["after"]),
    ],
)
def test_a_gate_fails_only_beyond_the_noise(before, after, missed):
    runs = {"before": [timed("run", s) for s in before], "after": [timed("run", s) for s in after]}
    comparison = gw.compare(runs, require="slowdown<=1.1")
    assert (comparison.missed, comparison.table["meets"]["after"]) == (missed, not missed)


def test_a_run_that_passes_only_within_the_noise_is_not_advised():
    comparison = gw.compare(timed("whole", 100), timed("half", 110.5, "3g.20gb"), require="slowdown<=1.1")
    assert (comparison.missed, comparison.choice) == ([], "whole")
    assert "missed only within the noise by “half” (1.105)" in comparison.verdict


def test_a_crash_fails_the_gate_and_the_baseline_need_not_beat_itself():
    before, after = timed("before", 100), timed("after", 50)
    assert gw.compare(before, after, require="slowdown<=0.9").missed == []
    crashed = replace(after, info={"failure": "exit status 1"})
    assert gw.compare(before, crashed, require="slowdown<=1.1").missed == ["after"]
    assert gw.compare(before, crashed).missed == []


@pytest.mark.parametrize(
    ("require", "cause"),
    [
        ("slowdown<1.1", "then <= or >="),
        ("request.p99<=200ms", "without a unit"),
        (1.1, "got 1.1"),
        ("slowdwn<=1.1", "no column of numbers named 'slowdwn'.*slowdown"),
        ("speed>=100", "speed is unknown for “whole” and “small”, because no work was counted"),
        ("sm_active>=50", "sm_active is unknown for .* not measured"),
        ("query.p99<=1", "“whole” finished no span named 'query'; it has 'request'"),
        ("slowdown<=1.1", "says nothing about speed"),
    ],
)
def test_a_requirement_that_cannot_be_evaluated_names_what_is_missing(require, cause):
    with pytest.raises(gw.Error, match=cause):
        gw.compare(service("whole", 0.05), service("small", 0.9, "1g.5gb"), require=require)
