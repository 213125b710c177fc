"""With real tqdm, on a clock that the test moves."""

import io
import time
from types import SimpleNamespace

import pytest
import tqdm.std

from gpuwidget.instrument.adapters import tqdm as adapter
from gpuwidget.instrument.adapters.patching import Patches
from gpuwidget.instrument.work import bars


class Reader:
    def __init__(self):
        self.now, self.wall_offset, self.rows, self.bars = 1000.0, time.time(), [], bars.Bars()

    def bar(self, **keywords):
        self.now += 0.001
        return tqdm.std.tqdm(file=io.StringIO(), mininterval=0, miniters=1, **keywords)

    def wall(self):
        return self.now + self.wall_offset

    def attach(self):
        self.patches = Patches("tqdm")
        self.patches.active = True
        adapter.attach(tqdm.std, self.patches)

    def step(self, bar, steps=1):
        """Ten a second."""
        self.now += steps / 10
        bar.update(steps)

    def look(self, *, explicit=False, last=False):
        self.now += 0.001
        self.rows += self.bars.read((0, self.now) if explicit else None, last=last)[0]
        return sum(row.amount for row in self.rows)


@pytest.fixture
def reader(monkeypatch):
    made = Reader()
    monkeypatch.setattr(tqdm.std, "time", made.wall)
    monkeypatch.setattr(tqdm.std.tqdm, "monitor_interval", 0)
    monkeypatch.setattr(tqdm.std.tqdm, "_instances", type(tqdm.std.tqdm._instances)())
    monkeypatch.setattr(bars, "time", SimpleNamespace(time=made.wall, monotonic=lambda: made.now))
    monkeypatch.setattr(adapter, "bars", made.bars)
    monkeypatch.setattr(adapter, "monotonic", lambda: made.now)
    made.attach()
    yield made
    made.patches.undo()


def test_a_bar_seen_once_gets_its_final_count_even_when_it_is_dropped(reader):
    bar = reader.bar(total=50, unit="img", initial=10)
    reader.step(bar, 5)
    assert reader.look() == 5
    reader.step(bar, 35)
    screen = bar.fp
    del bar
    assert screen.getvalue().endswith("\n")  # we did not keep it from closing
    assert (reader.look(), reader.look()) == (40, 40)
    assert [(row.unit, row.total) for row in reader.rows] == [("img", 40)] * 2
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
                reader.look(last=True)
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
    reader.patches.undo()
    with reader.bar() as bar:
        reader.step(bar, 100)
        reader.attach()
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


@pytest.mark.parametrize("jump", [-30, 30, -0.5, 0.5])
def test_a_step_of_the_wall_clock_does_not_change_the_rate(reader, jump):
    for item in reader.bar(iterable=range(500)):
        reader.now += 0.1
        reader.wall_offset += jump * (item == 22)
        if item % 5 == 4:
            reader.look()
    assert reader.look() == 500
    assert [row.rate for row in reader.rows] == pytest.approx([10] * len(reader.rows), rel=0.05)
    assert sum(row.end - row.start for row in reader.rows) == pytest.approx(50, rel=0.01)


def test_the_jump_to_where_a_run_resumes_is_no_work(reader):
    with reader.bar(total=2000) as bar:
        bar.update(1500)
        for _ in range(4):
            reader.step(bar, 5)
            reader.look()
    assert (reader.look(), {row.total for row in reader.rows}) == (20, {500})


@pytest.mark.parametrize("disable", [False, None])
@pytest.mark.parametrize(("unit_scale", "size"), [(True, 1), (64, 64)])
def test_a_bar_counts_in_its_scale_also_where_it_has_no_terminal(reader, disable, unit_scale, size):
    options = {"unit": "img", "unit_scale": unit_scale, "disable": disable}
    for _ in reader.bar(iterable=range(6), **options):
        reader.now += 0.1
    with reader.bar(total=6, initial=2, **options) as bar:
        assert reader.look() == 6 * size
        reader.step(bar, 4)
        assert bar.n == (2 if disable is None else 6)
    assert reader.look() == 10 * size
    assert [(row.unit, row.total) for row in reader.rows] == [("img", 6 * size), ("img", 4 * size)]
    assert [row.rate for row in reader.rows] == pytest.approx([10 * size] * 2, rel=0.01)
