import asyncio
import inspect
import threading
import time

import pandas as pd
import pytest

import gpuwidget as gw
from gpuwidget.devices import Device
from tests.instrument.sink import parents
from tests.recording.programs import finish, program


@pytest.fixture(autouse=True)
def gpu(driver):
    return driver.gpu()


@pytest.mark.slow
def test_spans_nest_and_those_of_one_name_add_up(path):
    with gw.record(path), gw.span("train"):
        for _ in range(2):
            with gw.span("epoch"), gw.span("step"):
                time.sleep(0.1)
            time.sleep(0.1)
    run = gw.load(path)
    assert parents(run) == [("train", None), *[("epoch", "train"), ("step", "epoch")] * 2]
    seconds = (run.spans["end"] - run.spans["start"]).groupby(run.spans["name"]).sum()
    assert 0.2 <= seconds["step"] <= seconds["epoch"] + 0.001 < seconds["train"] - 0.19
    assert run.during("epoch").duration == pytest.approx(seconds["epoch"])


@pytest.mark.slow
def test_a_span_reaches_every_recording_and_is_cut_to_each(tmp_path):
    with gw.span("before"):
        pass
    with gw.span("around"), gw.record(tmp_path / "outer") as outer:
        with gw.record(tmp_path / "inner") as inner, gw.span("both"):
            pass
        with gw.span("late"):
            pass
    assert parents(inner.recording) == [("around", None), ("both", "around")]
    assert outer.recording.spans["name"].tolist() == ["around", "both", "late"]
    assert outer.recording.spans["end"][0] == outer.recording.duration


def test_tasks_and_threads_have_their_own_nesting(sink):
    async def task(name):
        with gw.span(name):
            await asyncio.sleep(0)
            with gw.span(f"in {name}"):
                await asyncio.sleep(0)

    async def both():
        await asyncio.gather(task("a"), task("b"))

    thread = threading.Thread(target=lambda: asyncio.run(both()))
    with gw.span("main"):
        thread.start()
        thread.join()
    assert dict(parents(sink.recording)) == {"main": None, "a": None, "b": None, "in a": "a", "in b": "b"}


def pause(name):
    with gw.span(name):
        time.sleep(0.002)


def assert_encloses(recording):
    """The decorated function ran `first` and `last`, and its caller `between`, if it could."""
    spans = recording.spans.set_index("name")
    assert spans.loc["whole", "start"] <= spans.loc["first", "start"] + 0.0002
    assert spans.loc["whole", "end"] >= spans.loc["last", "end"] - 0.0002
    assert spans["parent"].dropna().to_dict() == {"first": "whole", "last": "whole"}
    assert spans["error"].isna().all()


def test_a_decorated_coroutine_is_timed_to_its_end(sink):
    @gw.span("whole")
    async def work(value):
        pause("first")
        await asyncio.sleep(0)
        pause("last")
        return value

    assert inspect.iscoroutinefunction(work)
    assert asyncio.run(work(3)) == 3
    assert_encloses(sink.recording)


def test_a_decorated_generator_is_timed_to_its_end_and_behaves_the_same(sink):
    @gw.span("whole")
    def work():
        pause("first")
        try:
            yield (yield 1)
        except KeyError:
            pause("last")
        return "result"

    running = work()
    assert next(running) == 1
    pause("between")
    assert running.send(2) == 2
    with pytest.raises(StopIteration, match="result"):
        running.throw(KeyError())
    assert_encloses(sink.recording)


def test_a_decorated_async_generator_is_timed_until_it_is_closed(sink):
    @gw.span("whole")
    async def work():
        pause("first")
        try:
            yield 1
        finally:
            pause("last")

    async def use():
        running = work()
        assert await anext(running) == 1
        pause("between")
        await running.aclose()

    asyncio.run(use())
    assert_encloses(sink.recording)


def test_a_failed_span_has_its_exceptions_type_but_not_its_message(sink):
    @gw.span("step")
    def step(error):
        if error:
            raise error

    step(None)
    for error in (ValueError("private"), SystemExit(0)):
        with pytest.raises(type(error)):
            step(error)
    assert sink.recording.spans["error"].value_counts().to_dict() == {"ValueError": 1}
    assert (len(sink.recording.spans), b"private" in sink.journal) == (3, False)


@pytest.mark.slow
def test_a_burst_of_spans_and_any_name_is_kept(path):
    name = 'a "näme",\nwith 🧪 ' * 200
    with gw.record(path), gw.span(name):
        for _ in range(5000):
            with gw.span("step"):
                pass
    run = gw.load(path)
    assert run.spans["name"].value_counts().to_dict() == {"step": 5000, name: 1}


@pytest.mark.parametrize("name", ["", None, 3, print])
def test_a_span_needs_a_name(name):
    with pytest.raises(gw.Error, match="needs a name"):
        gw.span(name)


def test_a_spans_figures_are_weighted_by_time_and_skip_gaps():
    rows = {"elapsed": [1, 2, 5, 9, 10], "dt": [1, 1, 3, 1, 1], "gpu_util": [0, 20, 60, 100, 0]}
    samples = pd.DataFrame(rows | {"device": "n:0", "energy": [10, 20, 50, 60, 70]})  # 10 W throughout
    spans = [{"name": "train", "start": 1.0, "end": 9.0}, {"name": "blink", "start": 9.2, "end": 9.3}]
    run = gw.Recording.build(samples, [Device(node="n", index="0")], spans=spans)
    assert run.summary("train")[["gpu_util_mean", "energy_max"]].to_numpy().tolist() == [[60, 80]]
    assert run.summary("blink")["gpu_util_mean"].isna().all()
    with pytest.raises(gw.Error, match="it has 'train', 'blink'"):
        run.summary("test")


@pytest.mark.slow
def test_nothing_imports_a_framework_or_tqdm_and_the_program_never_loads_the_driver(tmp_path, path):
    for library in ("torch", "cupy", "jax"):
        (tmp_path / f"{library}.py").touch()
    code = """
        with gw.record(path), gw.span("train", sync=True):
            list(gw.track(range(3)))
        assert not {"torch", "cupy", "jax", "tqdm", "pynvml"} & set(sys.modules)
        assert "libnvidia" not in open("/proc/self/maps").read()
    """
    with program(code, path, cwd=tmp_path) as process:
        assert finish(process) == ""
