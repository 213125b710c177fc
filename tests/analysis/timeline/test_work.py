import math
from dataclasses import replace

import numpy as np
import pytest

import gpuwidget as gw
from gpuwidget.analysis.figures import Figures
from gpuwidget.recording.speed import steady
from tests.analysis.runs import HEALTHY, counted, gpu, run, stacked

OURS = {"origin": "gpuwidget", "interval": 1}


def working(work, **facts):
    return run({gpu(): HEALTHY | {"energy": 200.0 * np.arange(1, 121)}}, work=work, **facts)


@pytest.mark.parametrize(
    "work",
    [
        counted([400] * 60, start=50),
        counted([0.03], dt=30) + counted([400] * 10, start=30),
        counted([20, 80, 200, 340] + [400] * 30),
        counted([400] * 3) + counted([0.05], start=3, dt=20) + counted([400] * 30, start=23),
        counted([400] * 20) + counted([400] * 20, start=90),
        counted([400]),
        counted([40, 400]),
        counted([100] * 5, dt=10) + counted([300] * 50, pid=2),
        [row for pid in range(8) for row in counted([5] + [50] * 6, start=pid / 9, pid=pid)],
    ],
    ids=[
        "imports",
        "compile",
        "ramp",
        "recompile",
        "two loops",
        "one row",
        "two rows",
        "slow steps",
        "ranks",
    ],
)
def test_speed_is_the_steady_rate(work):
    assert working(work).speed() == pytest.approx(400)


def test_stalls_and_a_slowdown_are_part_of_the_speed():
    assert working(counted([400, 400, 400, 4] * 25)).speed() == pytest.approx(301, rel=0.02)
    assert working(counted([400] * 50 + [200] * 50)).speed() == pytest.approx(300, rel=0.02)


@pytest.mark.parametrize("seed", range(40))
def test_any_rows_give_a_rate_that_some_stretch_had(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 30)
    dts, rates = rng.choice([0.001, 0.3, 1, 10], size), rng.uniform(1, 500, size)
    ends = np.cumsum(dts + rng.choice([0, 0, 5], size))
    found = steady(ends, dts, rates * dts)
    assert 0.999 * rates.min() <= found.rate <= 1.001 * rates.max()
    assert 0 <= found.start + 1e-9 < found.end <= ends[-1]


def test_no_work_and_no_time_are_unknown():
    assert math.isnan(working(None).speed())
    assert math.isnan(working([{"elapsed": 3, "dt": 0, "unit": "steps", "amount": 1}]).speed())
    assert math.isnan(working(counted([0, 0])).speed())
    with pytest.raises(gw.Error, match="no work in 'tokens'; it counted 'samples'"):
        working(counted([5])).speed("tokens")


def test_the_main_unit_is_the_finest_that_the_program_counted_throughout():
    work = (
        counted([9000] * 100, "it", source="tqdm")
        + counted([1e6] * 2, "bytes", source="count")
        + counted([5] * 100, "steps")
        + counted([7] * 100, "steps", source="tqdm")
        + counted([320] * 100, "samples", source="count")
    )
    found = [(one.unit, one.source, one.amount) for one in Figures(working(work)).timeline.speeds]
    assert found == [
        ("samples", "count", 32000),
        ("steps", "track", 500),
        ("bytes", "count", 2e6),
        ("it", "tqdm", 9e5),
    ]


def test_bars_that_prepare_or_validate_do_not_mix_into_the_speed():
    def bar(rate, seconds, start, total):
        return [row | {"total": total} for row in counted([rate] * seconds, "it", start, source="tqdm")]

    work = bar(9000, 3, 0, 27000) + bar(10, 40, 3, 400) + bar(35, 6, 43, None) + bar(10, 30, 49, 300)
    (found,) = Figures(working(work)).timeline.speeds
    assert (found.rate, found.amount) == pytest.approx((10, 700))


def test_ranks_add_up_and_are_marked_where_they_count_the_same_steps():
    def ranks(unit, second_start=0):
        (found,) = Figures(
            working(counted([5] * 40, unit) + counted([5] * 40, unit, second_start, pid=2))
        ).timeline.speeds
        return found.rate, found.processes, found.same_steps

    assert ranks("steps") == (10, 2, True)
    assert ranks("samples") == (10, 2, False)
    assert ranks("steps", 60) == (5, 2, False)


def test_waiting_and_joules_per_unit():
    recording = working(counted([1], dt=20, waiting=1) + counted([100] * 40, start=20, waiting=0.25))
    (found,) = Figures(recording).timeline.speeds
    assert (found.start, found.end, found.waiting) == (20, 60, 0.25)
    assert Figures(recording).joules_per_unit(found) == pytest.approx(2)
    assert math.isnan(Figures(run({gpu(): HEALTHY}, work=recording.work)).joules_per_unit(found))


def test_a_span_has_its_own_work_and_lines():
    recording = working(
        counted([90] * 60) + counted([420] * 60, start=60),
        spans=[{"name": "slow", "start": 0, "end": 60}, {"name": "fast", "start": 60, "end": 120}],
        stacks=stacked({("data.py:6", "time.sleep", "io"): 1}, end=60)
        + stacked({("[7]:3", None, "python"): 0.25, ("[7]:4", "item", "gpu_wait"): 0.75}, start=60)
        + stacked({("launch.py:2", "wait", "io"): 1}, pid=9),
    )
    assert [recording.during(name).speed() for name in ("slow", "fast")] == [90, 420]
    assert recording.during("fast").work["amount"].sum() == 420 * 60
    assert recording.during("fast").hotspots().to_numpy().tolist() == [
        ["[7]:4", "item", 0.75],
        ["[7]:3", None, 0.25],
    ]
    assert recording.hotspots().iloc[0].tolist() == ["data.py:6", "time.sleep", 0.5]
    assert list(working(None).hotspots()) == ["where", "inside", "share"]


@pytest.mark.parametrize("noted", [True, False])
def test_a_suspension_is_named_and_is_not_slowness(noted):
    work = counted([400] * 70) + counted([400 / 26], start=70, dt=26) + counted([400] * 24, start=96)
    spans = [{"name": "late", "start": 80, "end": 120}]
    recording = working(work, spans=spans, info=OURS | ({"suspended": [[70, 95]]} if noted else {}))
    if not noted:
        recording = replace(recording, samples=recording.samples.drop(range(70, 95)))
    assert Figures(recording).timeline.suspended.total == 25
    assert Figures(recording.during("late")).timeline.suspended.total == 15
    assert recording.speed() == pytest.approx(400)
    assert "suspended for 25.0 s of 120 s" in Figures(recording).caveats()[0]


def test_a_suspension_in_a_fetch_is_no_waiting_and_its_rough_edges_do_no_harm():
    stopped = counted([10 / 16], start=5, dt=16, waiting=0.99)
    work = counted([10] * 5, waiting=0.1) + stopped + counted([10] * 5, start=21, waiting=0.1)
    recording = working(work, info=OURS | {"suspended": [[4.6, 21.3]]})
    (found,) = Figures(recording).timeline.speeds
    assert (found.rate, found.waiting, found.amount) == pytest.approx((10, 0.1, 110))
    assert Figures(recording).joules_per_unit(found) == pytest.approx(20)


def test_a_suspension_is_taken_out_of_a_lone_slow_step():
    assert working(counted([1], dt=50), info=OURS | {"suspended": [[10, 35]]}).speed() == pytest.approx(2)


def test_suspended_time_raises_no_finding():
    busy = {gpu(): {"gpu_util": np.where(abs(np.arange(120) - 59.5) < 40, 0, 90)}}
    assert [finding.code for finding in run(busy, info=OURS).findings()] == ["low-utilization"]
    assert run(busy, info=OURS | {"suspended": [[20, 100]]}).findings() == []


@pytest.mark.parametrize(
    "facts",
    [
        {"info": {"origin": "nvidia-smi"}},
        {"info": OURS, "events": [{"elapsed": 72, "message": "The sampler crashed."}]},
        {"info": OURS, "work": counted([5] * 120)},
    ],
)
def test_other_gaps_are_no_suspension(facts):
    recording = run({gpu(): HEALTHY}, **facts)
    recording = replace(recording, samples=recording.samples.drop(range(70, 95)))
    assert Figures(recording).timeline.suspended.total == 0
