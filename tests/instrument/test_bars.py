"""With real tqdm, on a clock that the test moves."""

import io
import time
from types import SimpleNamespace

import pytest
import tqdm.std

from gpuwidget.instrument.work import bars


class Reader:
    def __init__(self):
        self.now, self.rows, self.bars = time.time(), [], bars.Bars()

    def bar(self, **keywords):
        self.now += 0.001
        return tqdm.std.tqdm(file=io.StringIO(), mininterval=0, miniters=1, **keywords)

    def step(self, bar, steps=1):
        """Ten a second."""
        self.now += steps / 10
        bar.update(steps)

    def look(self, *, explicit=False):
        self.now += 0.001
        self.rows += self.bars.read(explicit=explicit)
        return sum(row.amount for row in self.rows)


@pytest.fixture
def reader(monkeypatch):
    made = Reader()
    monkeypatch.setattr(tqdm.std, "time", lambda: made.now)
    monkeypatch.setattr(tqdm.std.tqdm, "monitor_interval", 0)
    monkeypatch.setattr(tqdm.std.tqdm, "_instances", type(tqdm.std.tqdm._instances)())
    monkeypatch.setattr(bars, "time", SimpleNamespace(time=lambda: made.now, monotonic=lambda: made.now))
    return made


def test_a_bar_seen_once_gets_its_final_count_even_when_it_is_dropped(reader):
    bar = reader.bar(total=50, unit="img", initial=10)
    reader.step(bar, 5)
    assert reader.look() == 5
    reader.step(bar, 35)
    screen = bar.fp
    del bar
    assert screen.getvalue().endswith("\n")  # we did not keep it from closing
    assert (reader.look(), reader.look()) == (40, 40)
    assert [(row.unit, row.total) for row in reader.rows] == [("img", 50)] * 2
    assert [row.amount / (row.end - row.start) for row in reader.rows] == pytest.approx([10, 10], rel=0.01)


def test_of_nested_bars_the_inner_one_is_the_work(reader):
    with reader.bar(total=3) as epochs:
        for _ in range(3):
            with reader.bar(total=20) as steps:
                reader.step(steps, 8)
                reader.look()
                reader.step(steps, 12)
            reader.step(epochs)
            reader.look()
    assert reader.look() == 60


def test_the_total_of_a_bar_inside_a_loop_of_epochs_is_that_of_all_the_epochs(reader):
    with reader.bar(total=5):  # a status line, which encloses nothing
        for _ in reader.bar(iterable=range(3)):
            with reader.bar(total=20) as steps:
                reader.step(steps, 20)
                reader.look()
    assert [row.total for row in reader.rows] == [60] * 3


def test_a_bar_of_steps_loses_none_around_a_validation_bar(reader):
    with reader.bar(total=40) as steps:
        for _ in range(2):
            reader.step(steps, 15)
            reader.look()
            reader.step(steps, 5)
            with reader.bar(total=7, unit="checks") as validation:
                reader.step(validation, 7)
                reader.look()
    reader.look()
    assert sum(row.amount for row in reader.rows if row.unit == "it") == 40


@pytest.mark.parametrize(("before_reset", "counted"), [(10, 10), (0, 0)])
def test_a_reset_bar_is_credited_its_total_only_if_it_had_the_time(reader, before_reset, counted):
    with reader.bar(total=30) as bar:
        reader.step(bar, 20)
        reader.look()
        reader.step(bar, before_reset)
        reader.now += 0.01
        bar.reset()
        reader.step(bar, 25)
        assert reader.look() == 20 + counted + 25


def test_a_pause_is_no_reset(reader):
    with reader.bar(total=30) as bar:
        reader.step(bar, 10)
        reader.look()
        reader.now += 0.5
        bar.unpause()
        reader.step(bar, 5)
        assert reader.look() == 15


def test_what_a_bar_did_before_the_recording_is_left_out(reader):
    with reader.bar() as bar:
        reader.step(bar, 100)
        reader.bars.start_over()
        reader.step(bar, 3)
        assert reader.look() == 3


@pytest.mark.parametrize("keywords", [{"unit": "B"}, {"disable": True}])
def test_downloads_and_disabled_bars_are_no_work(reader, keywords):
    with reader.bar(total=10, **keywords) as bar:
        reader.step(bar, 5)
        assert reader.look() == 0


def test_a_bar_beside_an_explicit_count_stays_out_to_its_end(reader):
    with reader.bar(total=10) as bar:
        reader.step(bar, 5)
        reader.look(explicit=True)
        reader.step(bar, 5)
    assert reader.look() == 0
