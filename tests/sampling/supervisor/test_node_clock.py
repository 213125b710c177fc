import random

import pytest

from gpuwidget.sampling.supervisor.node import NodeClock


@pytest.mark.parametrize("drift", [-1e-4, 0, 1e-4])
def test_a_day_of_drift_and_delays_stays_aligned(drift):
    clock, chance, errors = NodeClock(), random.Random(1), []
    for ours in range(0, 86400, 2):
        stamp, arrival = 5e6 + ours * (1 + drift), ours + 0.001 + chance.expovariate(20)
        clock.observe(stamp, arrival, in_use=ours > 0)
        errors.append(clock.ours(stamp, arrival) - ours)
    assert max(map(abs, errors[30:])) < 0.05


def test_a_late_first_line_is_corrected_without_reordering_samples():
    clock, placed = NodeClock(), []
    clock.observe(1000.0, 0.8, in_use=False)
    for tick in range(10, 600):
        ours = tick / 10
        if tick % 20 == 0:
            clock.observe(1000 + ours, ours, in_use=True)
        placed.append(clock.ours(1000 + ours, ours + 1))
    assert placed == sorted(set(placed))
    assert placed[-1] == pytest.approx(59.9, abs=0.021)


def test_lines_that_were_held_up_keep_their_own_times():
    clock = NodeClock()
    clock.observe(1000.0, 0.0, in_use=False)
    for ours in range(2, 30, 2):
        clock.observe(1000.0 + ours, 30.0, in_use=True)
        assert clock.ours(1000.0 + ours, 30.0) == ours
