import os
import sys
import time

import pytest

from gpuwidget.instrument.stacks import gil


@pytest.fixture(autouse=True)
def usual_interval():
    usual = sys.getswitchinterval()
    yield usual
    sys.setswitchinterval(usual)


def compute():
    for _ in range(30_000):
        pass


@pytest.mark.slow
def test_python_between_calls_that_release_the_gil_is_charged_to_its_own_line(sink):
    """A plain sample only ever finds the call."""
    end = time.monotonic() + 2.5
    while time.monotonic() < end:
        compute()
        os.access("/", os.R_OK)
    hotspots = sink.recording.hotspots()
    assert hotspots["share"][hotspots["inside"] == "posix.access"].sum() < 0.7
    assert hotspots["share"][hotspots["inside"].isna()].sum() > 0.3


@pytest.mark.parametrize(
    ("before", "meanwhile", "asleep", "after"),
    [
        (0.005, None, [gil.SHORT_INTERVAL], 0.005),
        (0.005, 0.002, [gil.SHORT_INTERVAL], 0.002),
        (1.0, None, [], 1.0),
    ],
)
def test_the_programs_switch_interval_is_put_back_or_left_alone(
    monkeypatch, before, meanwhile, asleep, after
):
    seen = []

    def sleep(seconds):
        seen.append(sys.getswitchinterval())
        if meanwhile:
            sys.setswitchinterval(meanwhile)

    monkeypatch.setattr(gil, "sleep", sleep)
    sys.setswitchinterval(before)
    gil.wake_at(time.monotonic() + 100, lambda moment: True)
    assert [*seen, sys.getswitchinterval()] == pytest.approx([*asleep, after])


def test_a_sample_that_is_overdue_is_taken_at_a_fair_moment_too(monkeypatch):
    seen = []
    monkeypatch.setattr(gil, "monotonic", lambda: 100.0)
    monkeypatch.setattr(gil, "sleep", lambda seconds: seen.append(sys.getswitchinterval()))
    gil.wake_at(97.0, lambda moment: True)
    assert seen == pytest.approx([gil.SHORT_INTERVAL])
