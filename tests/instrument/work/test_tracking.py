import copy
import io
import math
import pickle
import threading
import weakref
from collections.abc import Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from tqdm import tqdm

import gpuwidget as gw
from gpuwidget.instrument import joining
from gpuwidget.instrument.work import log as work_log
from gpuwidget.instrument.work import tracking as work
from tests.instrument.sink import Sink, amounts


def test_items_are_counted_by_their_size_on_every_pass(sink):
    batches = gw.track(["ab", "cde"], "tokens", len)
    assert [*batches, *batches] == ["ab", "cde"] * 2
    assert list(gw.track(range(5), "samples", np.int64(64))) == [0, 1, 2, 3, 4]
    assert list(gw.track(iter("abc"))) == ["a", "b", "c"]
    assert amounts(sink.recording) == {"tokens": 10, "samples": 320, "steps": 3}
    assert sink.recording.work.groupby("unit")["total"].max()["samples"] == 320


def test_the_wait_for_an_item_is_timed_apart_from_the_loops_body(sink, monkeypatch):
    clock = SimpleNamespace(now=work.monotonic())
    monkeypatch.setattr(work, "monotonic", lambda: clock.now)
    monkeypatch.setattr(work_log, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def loader():
        for item in range(4):
            clock.now += 0.03
            yield item

    for _ in gw.track(loader()):
        clock.now += 0.01
    rows = sink.recording.work
    assert (rows["waiting"].sum(), rows["dt"].sum()) == pytest.approx((0.12, 0.16), abs=0.002)


def test_the_item_that_a_loop_breaks_on_counts(sink):
    for item in gw.track(range(100)):
        if item == 2:
            break
    assert amounts(sink.recording) == {"steps": 3}


class Loader(list):
    batch_size = 8

    def __iter__(self):
        self.started = True
        return Flaky()


def test_it_stands_in_for_what_it_wraps():
    loader = Loader("abc")
    tracked = gw.track(loader)
    tracked.batch_size, tracked._private = 2, 3
    assert (loader.batch_size, loader._private, tracked.batch_size) == (2, 3, 2)
    assert (isinstance(tracked, Loader), len(tracked), tracked[1], repr(tracked)) == (
        True,
        3,
        "b",
        repr(loader),
    )
    assert not isinstance(tracked, Iterator)
    items = iter(tracked)
    assert (loader.started, len(items), iter(items) is items, isinstance(items, Flaky)) == (
        True,
        3,
        True,
        True,
    )
    assert type(type(tracked)("xy")) is Loader


def test_it_lacks_what_its_iterable_lacks():
    tracked = gw.track(letter for letter in "abc")
    assert [
        name for name in ("__len__", "__getitem__", "__enter__", "__call__") if hasattr(tracked, name)
    ] == []
    assert (isinstance(tracked, Sized), bool(tracked), list(tracked)) == (False, True, ["a", "b", "c"])


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda tracked: pickle.loads(pickle.dumps(tracked))]
)
def test_a_copy_counts_too(sink, clone):
    assert list(clone(gw.track([1, 2], "tokens", 5))) == [1, 2]
    assert amounts(sink.recording) == {"tokens": 10}


def test_a_with_block_counts_and_closes(sink):
    with gw.track(file := io.StringIO("a\nb\n"), "lines") as lines:
        assert list(lines) == ["a\n", "b\n"]
    assert (file.closed, amounts(sink.recording)) == (True, {"lines": 2})


def test_threads_can_be_inside_next_at_once(sink):
    together, numbers = threading.Barrier(4, timeout=30), iter(range(200))
    items = gw.track(map(lambda number: (together.wait(), number)[1], numbers))  # noqa: C417
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(next, [items] * 200)) == list(range(200))
    del items
    assert amounts(sink.recording) == {"steps": 200}


class Flaky:
    """As a DataLoader's iterator, it has a length and goes on after a bad batch."""

    def __init__(self):
        self.items = [1, OSError("bad batch"), 3]

    def __len__(self):
        return len(self.items)

    def __iter__(self):
        return self

    def __next__(self):
        if not self.items:
            raise StopIteration
        if isinstance(item := self.items.pop(0), Exception):
            raise item
        return item


@pytest.mark.parametrize("prepare", [iter, lambda tracked: tracked])
def test_the_iterators_exception_passes_through_and_it_can_go_on(sink, prepare):
    source = Flaky()
    error, items = source.items[1], prepare(gw.track(source))
    assert next(items) == 1
    with pytest.raises(OSError, match="bad batch") as raised:
        next(items)
    assert (raised.value, error.__context__) == (error, None)
    assert (next(items), next(items, "end")) == (3, "end")
    assert amounts(sink.recording) == {"steps": 2}


def test_a_batch_is_not_kept_while_the_next_is_made():
    class Batch:
        pass

    made = []

    def make(_):
        assert not any(earlier() for earlier in made)
        batch = Batch()
        made.append(weakref.ref(batch))
        return batch

    for batch in gw.track(map(make, range(3))):
        del batch
    assert len(made) == 3


@pytest.mark.parametrize("bar_outside", [True, False])
def test_with_a_bar_around_or_inside_only_the_explicit_count_is_kept(sink, bar_outside):
    def bar(items):
        return tqdm(items, file=io.StringIO(), mininterval=0)

    loop = bar(gw.track(range(5))) if bar_outside else gw.track(bar(range(5)))
    for _ in loop:
        loop.set_postfix(loss=1)
        assert b'"tqdm"' not in sink.journal
    assert (loop.total, amounts(sink.recording)) == (5, {"steps": 5})


def test_counts_from_many_threads_add_up_in_few_rows(sink):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [gw.count(2, "tokens") for _ in range(2000)], range(4)))
    gw.count()
    run = sink.recording
    assert amounts(run) == {"tokens": 16000, "steps": 1}
    assert len(run.work) < 800
    assert run.work["waiting"].isna().all()


def test_a_recording_gets_only_the_work_done_while_it_runs():
    gw.count(100)
    list(gw.track(range(100)))
    sink = Sink()
    for item in gw.track(range(10)):
        if item == 4:
            joining.join(sink, text=True)
        if item == 6:
            joining.leave(sink)
    assert amounts(sink.recording) == {"steps": 3}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gw.count(-1), "amount must be a finite number, zero or more; got -1"),
        (lambda: gw.count(math.nan), "got nan"),
        (lambda: gw.count(math.inf), "got inf"),
        (lambda: gw.count(10**400), "amount must be"),
        (lambda: gw.count("tokens", 512), "got 'tokens'"),
        (lambda: gw.count(np.ones(3)), "got array"),
        (lambda: gw.count(1, ""), "unit must be a word"),
        (lambda: gw.track(3), "needs something to loop over"),
        (lambda: gw.track([1], 64), "unit must be a word"),
        (lambda: gw.track([1], size=-2), "size must be"),
        (lambda: list(gw.track([1], size=len)), "size function given to track raised TypeError"),
        (lambda: list(gw.track([1], size=lambda item: None)), "size function's result must be"),
    ],
)
def test_bad_input_gets_a_clear_error_and_harms_nothing(sink, call, message):
    gw.count(1)
    with pytest.raises(gw.Error, match=message):
        call()
    gw.count(2)
    assert amounts(sink.recording) == {"steps": 3}
