"""A leak is found, with the time at which the device will be full, and a cache that fills is none."""

import numpy as np
import pandas as pd
import pytest

from gpuwidget.units import GIB
from tests.analysis.runs import counted, gpu, run

SECOND = np.arange(1, 121)
LIGHT = {"gpu_util": 39, "mem_util": 1, "power": 67}


def holding(gib, **facts):
    return run({gpu(): LIGHT | {"mem_used": gib * GIB}}, **facts)


def growth(recording):
    return [finding for finding in recording.findings() if finding.code == "memory-growth"]


def reports(**gib):
    sizes = {name: np.broadcast_to(values, 120) * GIB for name, values in gib.items()}
    return {"elapsed": SECOND - 0.1, "node": "n0", "pid": 1, "framework": "torch", **sizes}


def test_a_leak_has_its_rate_and_its_end_and_fits_nothing_smaller():
    recording = holding(4 + SECOND / 20, work=counted([10] * 120, "steps"))
    (finding,) = growth(recording)
    assert finding.headline == "GPU 0 fills up: its memory grows by 3.0 GiB a minute"
    assert "5 MiB a step" in finding.evidence
    assert "will be full 12 min 00 s into the run, at about step 7,200" in finding.evidence
    assert set(recording.forecast()["memory"]) == {"unlikely"}
    assert "smaller device" not in " ".join(one.advice for one in recording.findings())


@pytest.mark.parametrize(
    ("gib", "leaks"),
    [
        (4 + SECOND // 24, True),
        (np.where(SECOND < 115, 4 + SECOND / 20, 0), True),
        (np.minimum(SECOND, 12), False),
        (4 + 8 * (1 - np.exp(-SECOND / 25)), False),
        (4 + 2 * np.log(SECOND), False),
        (4 + np.minimum(SECOND, 80) / 10, False),
        (np.where(SECOND < 60, 4, 12), False),
        (4 + SECOND % 30 / 5, False),
        (4 + SECOND / 1000, False),
    ],
    ids=["each epoch", "freed at exit", "warm-up", "cache", "log", "levels off", "one step", "saw", "trifle"],
)
def test_only_growth_that_keeps_its_pace_is_a_leak(gib, leaks):
    assert bool(growth(holding(gib))) == leaks


def test_the_frameworks_own_count_tells_a_leak_from_a_growing_reserve():
    rising = 4 + SECOND / 20
    assert not growth(holding(rising + 1, allocator=pd.DataFrame(reports(allocated_peak=3, reserved=rising))))
    assert growth(holding(31, allocator=pd.DataFrame(reports(allocated_peak=rising, reserved=30))))


def test_a_spike_that_a_reset_of_the_peak_hid_does_not_fit():
    reserve = np.where(SECOND < 60, 5, 30)
    recording = holding(reserve + 0.5, allocator=pd.DataFrame(reports(allocated_peak=4, reserved=reserve)))
    assert recording.forecast()["memory"]["3g.20gb"] == "unlikely"
