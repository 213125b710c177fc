from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.traces import trace
from gpuwidget.devices import SHARED_MEMORY
from tests.analysis.runs import counted, gpu, one, run, whole_and_slice


@given(st.lists(st.floats(0, 100), min_size=2, max_size=60), st.integers(1, 80))
def test_resampling_keeps_the_mean(values, points):
    line = trace(one(len(values), gpu_util=values), "busy", points)
    assert len(line.values) == min(points, len(values))
    assert line.values.mean() == pytest.approx(np.mean(values), abs=1e-6)


def test_unknown_values_and_uncovered_time_are_gaps():
    recording = one(6, gpu_util=[10, np.nan, 30, 40, 50, 60])
    line = trace(replace(recording, samples=recording.samples.drop(3)), "busy", 100)
    np.testing.assert_allclose(line.values, [10, np.nan, 30, np.nan, 50, 60])


def test_it_is_the_mean_of_my_devices_and_a_slices_power_is_its_boards():
    loads = {gpu(): {"gpu_util": 20}, gpu(1): {"gpu_util": 60}, gpu(2, mine=False): {"gpu_util": 100}}
    assert trace(run(loads), "busy", 3).values == pytest.approx([40] * 3)
    assert trace(whole_and_slice()[1], "power", 3).values == pytest.approx([140] * 3)


@pytest.mark.parametrize(("in_use", "mean"), [(True, 45), (False, 0)])
def test_an_integrated_gpu_counts_in_charts_and_figures_alike_once_it_is_used(in_use, mean):
    integrated = gpu(1, name=f"Radeon Graphics{SHARED_MEMORY}")
    processes = [{"device": integrated.id, "pid": 7, "mine": in_use}]
    recording = run({gpu(): {"gpu_util": 0}, integrated: {"gpu_util": 90}}, processes=processes)
    assert trace(recording, "busy", 2).values == pytest.approx([mean] * 2)
    assert Figures(recording).overall["busy"] == mean


def test_the_range_holds_every_sample_of_every_device():
    line = trace(
        run({gpu(): {"gpu_util": [0, 20, 30, 30]}, gpu(1): {"gpu_util": [40, 100, 30, 30]}}, 4), "busy", 2
    )
    assert [list(part) for part in (line.low, line.values, line.high)] == [[0, 30], [40, 30], [100, 30]]


def test_speed_is_traced_where_a_loop_ran():
    work = (
        counted([100] * 30, start=30)
        + counted([20] * 30, start=30, pid=2)
        + counted([400] * 3, start=90, dt=10)
    )
    line = trace(run({gpu(): {}}, work=work), "speed", 4)
    np.testing.assert_allclose(line.values, [np.nan, 120, np.nan, 400])
    assert not trace(one(), "speed", 4).known
