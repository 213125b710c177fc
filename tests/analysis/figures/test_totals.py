import numpy as np
import pandas as pd
import pytest

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.totals import COLUMN, Totals
from gpuwidget.errors import Error
from gpuwidget.metrics import METRICS
from gpuwidget.recording.clock import SpanClock
from gpuwidget.recording.excerpt import excerpt_between
from gpuwidget.recording.model import Recording
from gpuwidget.report.summary import summary_text
from gpuwidget.units import GIB
from tests.analysis.runs import counted, gpu, run, sliced


def span(name, start, end):
    return {"name": name, "kind": "span", "start": start, "end": end}


def rows(**metrics):
    table = np.full((len(next(iter(metrics.values()))), len(METRICS)), np.nan)
    for name, values in metrics.items():
        table[:, COLUMN[name]] = values
    return table


def random_samples(rng, devices=3, size=90):
    """Uneven ticks, gaps in time, and values that come and go."""
    dt = rng.uniform(0.1, 2, size)
    elapsed = np.cumsum(dt + (rng.random(size) < 0.1))
    values = rng.uniform(0, 100, (devices * size, len(METRICS)))
    values[rng.random(values.shape) < rng.choice([0, 0.3, 1], len(METRICS))] = np.nan
    return np.tile(np.arange(devices), size), elapsed.repeat(devices), dt.repeat(devices), values


@pytest.mark.parametrize("seed", range(12))
def test_blocks_of_live_samples_give_the_summary_of_any_spans(seed):
    rng = np.random.default_rng(seed)
    device, elapsed, dt, values = random_samples(rng)
    starts = rng.uniform(0, elapsed[-1] - 30, rng.integers(1, 6))
    edges = np.column_stack([starts, starts + rng.choice([0.3, 3, 30], len(starts))])
    gpus = [gpu(number) for number in range(3)]
    samples = pd.DataFrame(values, columns=list(METRICS)).assign(
        elapsed=elapsed, dt=dt, device=[gpus[number].id for number in device]
    )
    samples["energy"] = (samples["energy"] * dt).groupby(device).cumsum()
    recording = Recording.build(samples, gpus, spans=[span("work", *edge) for edge in edges])

    for part, clock in [
        (recording, None),
        (recording.during("work"), SpanClock(edges)),
        (excerpt_between(recording, *edges[0]), SpanClock(edges[:1])),
    ]:
        live = Totals(3)
        for block in np.array_split(np.arange(len(dt)), 17):
            live.add(device[block], elapsed[block], dt[block], values[block], clock)
        table = part.summary()
        means, peaks = live.by_device(range(3), part.duration)
        np.testing.assert_allclose(means, table.iloc[:, 0::2])
        np.testing.assert_allclose(peaks, table.iloc[:, 1::2])
        assert live.overall(range(3), part.duration) == pytest.approx(Figures(part).overall)
        assert live.measured == bool(len(part.samples))


def test_many_blocks_agree_with_plain_arithmetic():
    device, elapsed, dt, values = random_samples(np.random.default_rng(0), size=5000)
    values[:, COLUMN["power"]] = power = np.random.default_rng(1).uniform(50, 400, len(dt))
    totals = Totals(3)
    totals.add(device, elapsed, dt, list(values.T))
    means, peaks = totals.by_device(range(3), elapsed[-1])
    assert means[1, COLUMN["power"]] == pytest.approx(np.average(power[1::3], weights=dt[1::3]))
    assert peaks[1, COLUMN["power"]] == power[1::3].max()


def test_a_sample_on_the_edge_gives_neither_its_power_nor_its_peak():
    values = rows(mem_used=[60, 2, 3, 70], energy=[400, 100, 100, 300], gpu_util=[99, 10, 20, 99])
    totals = Totals(1)
    totals.add(np.zeros(4, int), np.arange(1.0, 5), np.ones(4), values, SpanClock(np.array([[0.75, 3.5]])))
    assert totals.overall([0], 2.75) == {"sm_active": None, "busy": 15, "peak_memory": 3, "energy": 275}


@pytest.mark.parametrize(("unread", "joules"), [(0, 7), (10, 7), (22, np.nan)])
def test_time_without_a_reading_never_counts_as_time_without_power(unread, joules):
    watts = np.where((np.arange(120) >= 50) & (np.arange(120) < 50 + unread), np.nan, 700)
    recording = run({gpu(): {"energy": pd.Series(watts).cumsum()}}, work=counted([100] * 120))
    for part in (recording, excerpt_between(recording, 0, 120)):
        figures = Figures(part)
        found = figures.joules_per_unit(figures.main_speed), figures.energy / 12_000
        assert found == pytest.approx((joules, joules), nan_ok=True)


def test_a_span_inside_one_sample_has_no_figures():
    totals = Totals(1)
    clock = SpanClock(np.array([[0.2, 0.4]]))
    totals.add(np.zeros(1, int), np.ones(1), np.ones(1), rows(mem_used=[60], energy=[400]), clock)
    assert not totals.measured
    assert set(totals.overall([0], 1).values()) == set(totals.overall([], 1).values()) == {None}


def test_a_copy_is_apart_and_a_new_device_makes_room():
    totals = Totals(1)
    totals.add(np.array([0]), np.ones(1), np.ones(1), rows(gpu_util=[10], energy=[5]))
    later = totals.copy()
    later.add(np.array([2, -1]), np.ones(2), np.ones(2), rows(engine_active=[30, 99]))
    assert (totals.overall([0, 2], 1)["busy"], later.overall([0, 2], 1)["busy"]) == (10, 20)
    assert (later.overall([0], 1)["energy"], later.overall([0, 2], 1)["energy"]) == (5, None)


def test_a_slice_is_not_given_its_boards_energy():
    board, mine = sliced()
    recording = run({board: {"energy": 140 * np.arange(1, 121)}, mine: {"mem_used": GIB}})
    assert Figures(recording).overall == {"sm_active": None, "busy": None, "peak_memory": GIB, "energy": None}


def test_overlapping_spans_of_one_name_count_once():
    recording = run({gpu(): {"gpu_util": 90}}, spans=[span("step", 5, 15)] * 4 + [span("load", 0, 2)])
    assert recording.timings().loc["step"].tolist() == [4, 10, 10, 10, 10, 10]
    assert recording.during("step").duration == 10
    assert "step 4 10.0 s 10.0 s" in " ".join(summary_text(recording).split())


def test_a_failed_span_counts_only_towards_the_total_time():
    served = [span("request", n, n + 0.5) for n in range(6)]
    failed = [span("request", n, n + 0.1) | {"error": "OSError"} for n in range(10, 20)]
    recording = run({gpu(): {}}, spans=[*served, *failed, span("save", 30, 40) | {"error": "OSError"}])
    table = recording.timings()
    assert table.loc["request"].tolist() == pytest.approx([6, 4, 0.5, 0.5, 0.5, 0.5])
    assert table.loc["save"].tolist() == pytest.approx([0, 10, *[np.nan] * 4], nan_ok=True)
    text = " ".join(summary_text(recording).split())
    assert "request 6 + 10 failed 4.00 s" in text
    assert "save 1 failed 10.0 s" in text


def test_timings_give_percentiles_in_order_of_first_use():
    steps = [span("step", 2 * n, 2 * n + (1.5 if n % 10 == 9 else 0.5)) for n in range(50)]
    table = run({gpu(): {}}, spans=[*steps, span("evaluate", 100, 110)]).timings()
    assert list(table.index) == ["step", "evaluate"]
    assert table.loc["step"].tolist() == pytest.approx([50, 30, 0.6, 0.5, 1.5, 1.5])
    assert run({gpu(): {}}).timings().empty


def test_a_range_is_kept_within_the_run():
    recording = run({gpu(): {"gpu_util": np.arange(120)}}, interrupted=True)
    assert excerpt_between(recording, 100, 500).duration == 20
    assert excerpt_between(recording, 100, 500).interrupted
    assert not excerpt_between(recording, -5, 10).interrupted
    with pytest.raises(Error, match="must start before"):
        excerpt_between(recording, 10, 5)
