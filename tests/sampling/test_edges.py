"""Samples at the edges of cells and top-level spans."""

import time
from types import SimpleNamespace

import pytest

import gpuwidget as gw
from gpuwidget.journal.protocol import Event
from gpuwidget.sampling.edges import Edge, Edges, before_the_edge
from gpuwidget.sampling.sampler import schedule
from gpuwidget.sampling.sampler.schedule import SampleSchedule
from tests.helpers import wait_for
from tests.standin.driver import GIB


def edges_of(length, count, **fields):
    """The edges that get a sample, of so many spans in a row at an interval of one second."""
    edges, found = Edges(1.0), []
    for number in range(count):
        found.append(edges.find(Event(number * length, "", "begin", {"id": number, **fields})))
        found.append(edges.find(Event((number + 1) * length, "", "finish", {"id": number})))
    return [edge for edge in found if edge]


def test_every_cell_of_half_a_second_gets_both_edges_and_a_nested_span_none():
    assert len(edges_of(0.5, 1000, kind="cell")) == 2000
    assert edges_of(0.5, 10, kind="span") == []


def test_the_rate_of_edges_is_bounded():
    assert len(edges_of(0.01, 10_000, kind="cell")) <= 40 + 4 * 100
    assert len(edges_of(0.25, 4000, kind="span", edge=True)) <= 100 + 1000


def test_the_ranks_of_a_job_share_an_edge():
    edges = Edges(1.0)
    begins = [
        Event(5 + rank / 1000, "", "begin", {"id": rank, "kind": "span", "edge": True}) for rank in range(8)
    ]
    assert [edge for edge in map(edges.find, begins) if edge] == [Edge(5, True)]


@pytest.mark.parametrize(
    ("vendor", "corrections"), [("nvidia", {"mem_used": 1}), ("amd", {"mem_used": 1, "gpu_util": 0})]
)
def test_an_edges_reading_loses_what_the_next_span_may_have_caused(vendor, corrections):
    idle, busy = {"gpu_util": 0, "mem_used": 1, "power": 90}, {"gpu_util": 95, "mem_used": 60, "power": 600}
    assert before_the_edge(vendor, busy, idle) == corrections
    assert before_the_edge(vendor, busy, {}) == before_the_edge(vendor, {}, idle) == {}


@pytest.fixture
def turns(monkeypatch):
    """Runs a schedule of one sample a second for three seconds of a made-up clock."""

    def run(*edges):
        clock, coming, taken = SimpleNamespace(now=0.0), list(edges), []

        def sleep(readers, _writers, _errors, seconds):
            if coming and coming[0].time <= clock.now + seconds:
                clock.now = max(clock.now, coming[0].time)
                plan.add_edge(coming.pop(0))
                return readers, [], []
            clock.now += seconds
            return [], [], []

        monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: clock.now))
        monkeypatch.setattr(schedule, "select", SimpleNamespace(select=sleep))
        plan = SampleSchedule(1.0)
        while clock.now < 3:
            if not plan.wait().silent:
                plan.sampled_until = clock.now
                taken.append(round(clock.now, 3))
        return taken

    return run


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ([], [0.2, 1, 2, 3]),
        ([Edge(1.4, True), Edge(1.9, False)], [0.2, 1, 1.4, 1.65, 1.9, 3]),
        ([Edge(1.5, False), Edge(1.51, True)], [0.2, 1, 1.5, 1.76, 3]),
        # The counters have nothing new at 1.1, so they start afresh at 1.2, and are first read at 1.4.
        ([Edge(1.1, True), Edge(1.65, False)], [0.2, 1, 1.1, 1.4, 1.65, 2, 3]),
    ],
)
def test_samples_keep_to_the_grid_and_add_the_edges_and_an_early_look(turns, edges, expected):
    assert turns(*edges) == expected


@pytest.mark.slow
def test_spans_far_shorter_than_the_interval_have_their_own_figures(driver, path):
    levels = {
        "gpu": {"gpu_util": 95, "power": 600, "mem_used": 60 * GIB},
        "cpu": {"gpu_util": 0, "power": 100, "mem_used": GIB},
    }
    gpu = driver.gpu(**levels["cpu"])
    with gw.record(path, interval=60) as recorder:

        def wait_for_sample_at(moment):
            wait_for(
                lambda: (run := recorder.recording).samples["elapsed"].max() >= moment(run.spans) - 0.002
            )

        for number, name in enumerate(["gpu", "cpu"] * 2, 1):
            with gw.span(name):
                gpu.set(**levels[name])
                wait_for(lambda number=number: len(recorder.recording.spans) == number)
                wait_for_sample_at(lambda spans: spans["start"].max() + 0.1)
                time.sleep(0.3)
            time.sleep(0.3)
    run = gw.load(path)
    for name, values in levels.items():
        figures = run.summary(name).iloc[0]
        assert figures["mem_used_max"] == pytest.approx(values["mem_used"], rel=0.01)
        assert figures["gpu_util_mean"] == pytest.approx(values["gpu_util"], abs=2)
