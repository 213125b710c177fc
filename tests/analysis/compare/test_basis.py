"""Runs are ranked by their work, and not by the time before and after it."""

from dataclasses import replace

import numpy as np
import pytest

import gpuwidget as gw
from tests.analysis.runs import counted, gpu, run, sliced


def started(label, startup, seconds, profile=None, *, after=0, amount=8180, source="torch", metered=True):
    """The GPU idles for `startup` seconds, works for `seconds`, and idles for `after` more."""
    busy = np.r_[np.zeros(startup), np.full(seconds, 95), np.zeros(after)]
    load = {"gpu_util": busy} if metered else {"mem_used": 2**30}
    work = counted([amount / seconds] * seconds, start=startup, source=source) if amount else None
    return run(
        dict.fromkeys(sliced(profile) if profile else [gpu()], load), len(busy), label=label, work=work
    )


@pytest.mark.parametrize("source", ["torch", "track", "tqdm"])
def test_a_cold_start_does_not_make_the_faster_commit_the_slower(source):
    comparison = gw.compare(started("cold", 22, 20, source=source), started("warm", 2, 24, source=source))
    assert (comparison.basis, comparison.choice, comparison.fastest) == ("speed", "cold", "cold")
    assert comparison.table["startup"].tolist() == pytest.approx([22, 2])
    assert comparison.lead.lines == [
        "Choose “cold”: against “warm” it is 20 % faster.",
        "Start-up is not ranked: it took 22.0 s for “cold” and 2.00 s for “warm”. "
        "With that, “warm” finished sooner: 26.0 s against 42.0 s.",
    ]


def test_a_short_bar_on_a_device_without_activity_cannot_tell_start_up_from_work():
    facts = {"profile": "3g.20gb", "source": "tqdm", "metered": False}
    runs = started("cold", 22, 20, **facts), started("warm", 2, 24, **facts)
    assert (gw.compare(runs).choice, gw.compare(runs, work="samples").choice) == (None, "cold")


def test_a_shorter_start_decides_between_equally_fast_versions():
    comparison = gw.compare(started("before", 15, 20), started("after", 2, 20))
    assert comparison.choice == "after"
    assert "work about equally fast, but “after” finished sooner" in comparison.lead.headline


@pytest.mark.parametrize(
    ("repeats", "cause"), [(1, "If that is the hardware"), (2, "Every repeat shows that")]
)
def test_a_start_that_changes_the_choice_of_hardware_gives_both_answers(repeats, cause):
    comparison = gw.compare([started("whole", 2, 20), started("half", 40, 26, "3g.20gb")] * repeats)
    assert comparison.lead.headline.startswith("For a long run, choose “half”")
    assert cause in comparison.lead.aside
    assert "for a run of this length take “whole”: 22.0 s against 66.0 s" in comparison.lead.aside


def test_equal_speeds_do_not_hide_work_outside_the_counted_loop():
    light = started("light", 0, 20)
    evaluating = replace(started("evaluating", 0, 32), work=light.work)
    comparison = gw.compare(light, evaluating)
    assert (comparison.basis, comparison.table["slowdown"]["evaluating"]) == ("duration", pytest.approx(1.6))


def test_without_counts_the_gpus_idle_time_at_the_ends_is_left_out():
    idle = started("whole", 35, 20, after=5, amount=0)
    comparison = gw.compare(idle, started("half", 0, 27, "3g.20gb", amount=0))
    assert (comparison.fastest, comparison.table["slowdown"]["half"]) == ("whole", pytest.approx(1.35))
    assert "it took 40.0 s for “whole”" in comparison.verdict
    blind = gw.compare(idle, started("half", 0, 27, "3g.20gb", amount=0, metered=False))
    assert (blind.choice, blind.fastest, blind.cheapest) == (None, None, None)
    assert "“whole” idled for 40.0 s of its 60.0 s" in blind.lead.headline


def test_a_difference_smaller_than_the_speed_varied_is_a_tie():
    def varying(label, rates):
        return run(
            {gpu(): {"gpu_util": 95}}, 21, label=label, work=counted(np.repeat(rates, [5, 4, 4, 4, 4]))
        )

    steady = varying("steady", [104] * 5)
    assert "speed varied within the runs" in gw.compare(steady, varying("b", [105, 90, 110, 90, 105])).verdict
    assert gw.compare(steady, varying("b", [100] * 5)).lead.headline.endswith("4 % faster.")


@pytest.mark.parametrize(
    ("on_whole", "on_slice", "amount", "choice"),
    [
        ({"gpu_util": 95}, {}, 0, None),
        ({"gpu_util": 95, "sm_active": 80}, {"engine_active": 99}, 0, None),
        ({"gpu_util": 95, "sm_active": 10}, {}, 0, "slice"),
        ({"gpu_util": 12}, {}, 0, "slice"),
        ({"gpu_util": 40}, {"engine_active": 55}, 0, "slice"),
        ({"gpu_util": 95}, {}, 100, "slice"),
    ],
)
def test_equal_durations_are_equal_work_only_if_it_was_counted_or_the_slice_had_room(
    on_whole, on_slice, amount, choice
):
    work = counted([amount] * 120) if amount else None
    comparison = gw.compare(
        run({gpu(): on_whole}, label="whole", work=work),
        run(dict.fromkeys(sliced("1g.5gb"), on_slice), label="slice", work=work),
    )
    assert (comparison.choice, comparison.cheapest) == (choice, choice)
    assert ("If they had no time limit" in comparison.verdict) == (choice is None)


def test_a_run_that_stood_suspended_throughout_is_not_the_fastest():
    stopped = replace(started("stopped", 0, 10, amount=0), info={"suspended": [[0, 10]]})
    comparison = gw.compare(stopped, started("long", 0, 20, amount=0))
    assert (comparison.fastest, comparison.choice) == ("long", None)
    assert comparison.table["reason"]["stopped"] == "has no time in which it ran"
