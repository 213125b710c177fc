import numpy as np
import pytest

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.outcome import ran_out_of_memory
from gpuwidget.units import GIB
from tests.analysis.runs import HEALTHY, gpu, one, run

SECOND = np.arange(120)


def row(elapsed, allocated, reserved, reserved_peak=None, framework="torch", pid=1, ordinal=0):
    sizes = {"allocated_peak": allocated, "reserved": reserved, "reserved_peak": reserved_peak or reserved}
    facts = {"elapsed": elapsed, "node": "n0", "pid": pid, "framework": framework, "ordinal": ordinal}
    return facts | {name: size * GIB for name, size in sizes.items()}


def needs(recording):
    return [(memory.needed / GIB, memory.framework) for memory in Figures(recording).memory.values()]


def holding(gib, allocator, **facts):
    return run({gpu(): HEALTHY | {"mem_used": gib * GIB}}, allocator=allocator, **facts)


def test_the_need_is_the_allocations_and_the_context():
    assert needs(holding(30.5, [row(1, 1, 30, framework="jax"), row(9, 3, 30, framework="jax")])) == [
        (3.5, "jax")
    ]


def test_a_peak_between_the_drivers_samples_counts():
    assert needs(holding(4.5, [row(1, 3, 4), row(50, 20, 4, reserved_peak=22)])) == [(20.5, "torch")]


def test_a_peak_is_credited_only_where_it_rose():
    names = {"old": (0, 30), "small": (30, 60), "big": (60, 90), "after": (90, 120)}
    recording = holding(
        np.where(SECOND < 60, 12.5, 20.5),
        [row(0, 8, 12), row(60.001, 10, 12), row(60.5, 18, 20)],
        spans=[{"name": name, "start": start, "end": end} for name, (start, end) in names.items()],
    )
    assert {name: needs(recording.during(name))[0] for name in names} == {
        "old": (12.5, None),
        "small": (10.5, "torch"),
        "big": (18.5, "torch"),
        "after": (20.5, None),
    }
    assert needs(recording) == needs(recording.during("big").during("big")) == [(18.5, "torch")]


def test_processes_add_up_only_if_they_held_their_memory_at_one_time():
    allocators = [row(24 * pid + 1, 8, 9, pid=pid) for pid in range(4)]
    one_after_another = holding(9.5, allocators)
    assert (needs(one_after_another), one_after_another.findings()) == ([(9.5, None)], [])
    assert needs(holding(np.minimum(SECOND // 24 + 1, 4) * 9.5, allocators)) == [(34, "torch")]


def test_ranks_with_their_own_masks_are_found_by_their_pids():
    gpus = [gpu(number, ordinal=number) for number in range(2)]
    loads = {device: {"mem_used": 11 * GIB} for device in gpus}
    listed = [{"device": device.id, "pid": pid, "mine": True} for pid, device in enumerate(gpus, 1)]
    by_pid = run(loads, allocator=[row(1, 2, 10), row(1, 5, 10, pid=2)], processes=listed)
    by_ordinal = run(loads, allocator=[row(1, 2, 10), row(1, 5, 10, ordinal=1)])
    assert needs(by_pid) == needs(by_ordinal) == [(3, "torch"), (6, "torch")]


def test_a_process_whose_peak_did_not_rise_needs_all_its_reserve():
    assert needs(holding(21, [row(0, 2, 10, pid=2), row(1, 3, 10)])) == [(14, "torch")]


@pytest.mark.parametrize(
    ("gib", "allocator", "grabbed"),
    [
        (np.where(SECOND < 9, 0, 30.4), None, True),
        (np.linspace(0, 30.4, 120), None, False),
        (35, None, False),
        (30.4, [row(0, 29, 30)], False),
    ],
)
def test_jaxs_grab_is_recognised_from_the_driver_alone(gib, allocator, grabbed):
    assert Figures(holding(gib, allocator)).memory[gpu().id].grabbed == grabbed


def test_unknown_memory_stays_unknown():
    assert np.isnan(Figures(one(**HEALTHY)).memory[gpu().id].needed)


def test_running_out_of_memory_is_known_by_the_exceptions_type():
    spans = [
        {"name": "big", "start": 0, "end": 9, "error": "OutOfMemoryError"},
        {"name": "ok", "start": 9, "end": 20},
    ]
    recording = holding(39, None, spans=spans)
    assert [ran_out_of_memory(recording.during(name)) for name in ("big", "ok")] == [True, False]
    assert not ran_out_of_memory(holding(39, None, info={"failure": "MemoryError"}))


def test_ever_larger_programs_one_after_another_are_no_leak():
    sweep = np.where(SECOND % 20 < 3, 0, 4 * (SECOND // 20 + 1))
    assert holding(sweep, []).findings() == []
    assert [one.code for one in holding(np.maximum.accumulate(sweep), []).findings()] == ["memory-growth"]
