"""Where the time went, for one process and for ranks."""

import numpy as np
import pytest

from gpuwidget.analysis.timeline import Timeline
from gpuwidget.units import GIB
from tests.analysis.runs import counted, gpu, run, sliced, stacked

SECOND = np.arange(120)
LOADER = ("train.py:4", "torch.utils.data.DataLoader", "data")
DECODE = ("train.py:21", "PIL.Image.open", "data")
BACKWARD = ("train.py:7", "torch.Tensor.backward", "gpu_call")
ITEM = ("train.py:9", "item", "gpu_wait")
SAVE = ("train.py:12", "torch.save", "checkpoint")
IMPORT = ("train.py:1", "import", "python")
PREPARE = ("train.py:2", None, "python")


def marked(rows, **columns):
    return [row | columns for row in rows]


def training(seconds=120, start=0, waiting=0.0, pid=1, **columns):
    rows = [
        row
        for unit, rate in (("steps", 10), ("samples", 160))
        for row in counted([rate] * seconds, unit, start, pid, "torch", waiting)
    ]
    return marked(rows, **{"phase": "train"} | columns)


def shares(recording):
    table = recording.breakdown()
    assert table["share"].sum() == pytest.approx(1)
    assert table["seconds"].is_monotonic_decreasing
    return table["share"].round(2).to_dict()


def two_ranks(loads, stacks, waiting=(0, 0), devices=None):
    devices = devices or [gpu(0), gpu(1)]
    # Both have a small context on the first GPU, as is common.
    listed = [{"device": devices[0].id, "pid": 1, "memory": GIB / 2, "mine": True}]
    listed += [{"device": one.id, "pid": n, "memory": 6 * GIB, "mine": True} for n, one in enumerate(devices)]
    return run(
        dict(zip(devices, loads, strict=True)),
        processes=listed,
        work=[row for n in (0, 1) for row in training(waiting=waiting[n], pid=n, rank=n)],
        stacks=[row for n in (0, 1) for row in marked(stacked(stacks[n], pid=n), rank=n)],
    )


def test_a_log_has_only_compute_and_the_unknown():
    assert shares(run({gpu(): {"gpu_util": 70}})) == {"compute": 0.7, "unknown": 0.3}
    assert shares(run({gpu(): {"mem_used": GIB}})) == shares(run({}, duration=5)) == {"unknown": 1}
    assert run({}).breakdown().empty


def test_a_timed_wait_corrects_the_sampled_one_and_says_how_many_workers_keep_up():
    recording = run(
        {gpu(): {"gpu_util": 40}},
        work=training(waiting=0.6, workers=0),
        stacks=marked(stacked({DECODE: 0.5, ITEM: 0.5}), text="image = decode(path)"),
    )
    assert shares(recording) == {"data": 0.6, "compute": 0.4}
    (finding,) = recording.findings()
    assert finding.headline == "GPU 0 waits for data 60 % of the time at train.py:21"
    assert (finding.gain, finding.text, finding.rank) == (pytest.approx(2.5), "image = decode(path)", None)
    assert "the run would take 48.0 s instead of 120 s" in finding.evidence
    assert finding.advice == "Give the loader workers: num_workers=2 would keep up."
    assert recording.forecast().attrs["choice"] is None
    assert recording.forecast().attrs["recommendation"].startswith("Mend the wait for data first")


def test_loading_while_the_gpu_works_through_its_queue_costs_nothing():
    recording = run(
        {gpu(): {"gpu_util": 100}}, work=training(waiting=0.8), stacks=stacked({DECODE: 0.8, BACKWARD: 0.2})
    )
    assert (shares(recording), recording.findings()) == ({"compute": 1}, [])


@pytest.mark.parametrize(
    ("loading", "advice"), [(1, "num_workers=5 would keep up"), (0.2, "persistent_workers")]
)
def test_a_wait_for_workers_goes_to_the_line_in_them(loading, advice):
    workers = [row for pid in (2, 3) for row in marked(stacked({DECODE: loading}, pid=pid), parent=1)]
    recording = run(
        {gpu(): {"gpu_util": 40}},
        work=training(waiting=0.6, workers=2),
        stacks=stacked({LOADER: 0.6, ITEM: 0.4}) + workers,
    )
    (finding,) = recording.findings()
    assert finding.where == recording.breakdown()["where"]["data"] == "train.py:21"
    assert recording.hotspots().iloc[0].tolist() == ["train.py:21", "PIL.Image.open", pytest.approx(0.6)]
    assert advice in finding.advice


def test_start_up_evaluation_and_checkpoints_are_parts_of_their_own():
    evaluation = marked(counted([30] * 12, "steps", 84, source="torch"), phase="evaluate")
    recording = run(
        {gpu(): {"gpu_util": np.repeat([0, 100, 30, 0], [36, 48, 12, 24])}},
        work=training(48, 36) + evaluation,
        stacks=stacked({IMPORT: 1}, 2, 6)
        + stacked({PREPARE: 1}, 6, 36)
        + stacked({ITEM: 1}, 36, 84)
        + marked(stacked({LOADER: 1}, 84, 96), phase="evaluate")
        + stacked({SAVE: 1}, 96),
    )
    assert shares(recording) == {"compute": 0.4, "startup": 0.3, "checkpoint": 0.2, "evaluate": 0.1}
    assert recording.speed("steps") == pytest.approx(10)
    found = [(one.cause, one.where, round(one.gain, 2)) for one in recording.findings()]
    assert found == [("startup", "train.py:2", 1.33), ("checkpoint", "train.py:12", 1.25)]


def test_compiling_is_start_up_and_no_reason_to_compile():
    recording = run(
        {gpu(): {"gpu_util": np.repeat([0, 100], 60)}},
        work=training(),
        stacks=stacked({("train.py:6", "torch.compile", "compile"): 1}, end=60) + stacked({ITEM: 1}, 60),
    )
    (finding,) = recording.findings()
    assert (finding.cause, finding.gain) == ("startup", pytest.approx(2))
    assert "cache" in finding.advice


@pytest.mark.parametrize("on_slices", [False, True])
def test_the_rank_that_the_others_wait_for_is_named_although_their_gpus_look_busy(on_slices):
    loads = [{"gpu_util": 100, "sm_active": 37}, {"gpu_util": 40, "sm_active": 32}]
    loads = [{"mem_used": GIB}] * 2 if on_slices else loads
    recording = two_ranks(loads, [{ITEM: 1}, {DECODE: 0.6, ITEM: 0.4}], waiting=(0, 0.6))
    assert shares(recording) == {"compute": 0.4, "data": 0.3, "peers": 0.3}
    assert (recording.speed("steps"), recording.speed("samples")) == pytest.approx((10, 320))
    table = recording.ranks()
    assert table[["speed", "peers", "data"]].to_numpy() == pytest.approx(
        np.array([[160, 0.6, 0], [160, 0, 0.6]])
    )
    assert table[["device", "where"]].to_numpy().tolist() == [[gpu(0).id, None], [gpu(1).id, "train.py:21"]]
    (finding,) = (one for one in recording.findings() if one.code != "not-measurable")
    assert finding.headline == (
        "Rank 1 waits for data 60 % of the time at train.py:21, and the other rank waits for it"
    )
    assert (finding.code, finding.rank, finding.gain) == ("straggler", 1, pytest.approx(2.5))


def test_mending_one_rank_gains_no_more_than_the_next_slowest_allows():
    metric = ("train.py:30", None, "python")
    recording = two_ranks(
        [{"gpu_util": 70}, {"gpu_util": 40}], [{metric: 0.3, ITEM: 0.7}, {DECODE: 0.6, ITEM: 0.4}], (0, 0.6)
    )
    gains = {one.cause: one.gain for one in recording.findings()}
    assert gains == pytest.approx({"data": 1 / 0.7, "python": 1})


def test_a_slow_gpu_is_named_and_not_those_that_spin_for_it():
    loads = [{"gpu_util": 100, "sm_active": 40}, {"gpu_util": 100, "sm_active": 80}]
    (finding,) = two_ranks(loads, [{ITEM: 1}] * 2).findings()
    assert (finding.code, finding.rank) == ("straggler", 1)
    assert two_ranks([{"gpu_util": 98, "sm_active": 80}] * 2, [{ITEM: 1}] * 2).findings() == []


@pytest.mark.parametrize(("rest", "gain"), [(ITEM, pytest.approx(2.5)), (BACKWARD, None)])
def test_a_slice_without_counters_gets_its_cause_and_a_gain_only_if_its_queue_runs_empty(rest, gain):
    board, mine = sliced()
    recording = run(
        {board: {}, mine: {"mem_used": GIB}},
        work=training(waiting=0.6),
        stacks=stacked({DECODE: 0.6, rest: 0.4}),
    )
    finding = recording.findings()[0]
    assert (finding.cause, finding.where, finding.gain) == ("data", "train.py:21", gain)


def test_the_pauses_between_cells_are_no_stalls_and_no_part_of_the_run():
    cells = [{"name": f"[{n}]", "kind": "cell", "start": 20 * n, "end": 20 * n + 13} for n in range(6)]
    recording = run({gpu(): {"gpu_util": np.where(SECOND % 20 < 13, 100, 0)}}, spans=cells)
    assert recording.findings() == []
    assert recording.breakdown()["seconds"].to_dict() == {"compute": 78}


def test_a_pause_counts_if_the_gpu_works_in_the_background():
    cells = [{"name": "[1]", "kind": "cell", "start": 0, "end": 1}]
    recording = run({gpu(): {"gpu_util": np.where(SECOND % 5 < 3, 100, 0)}}, spans=cells)
    assert recording.findings()[0].code == "stalls"


def test_slow_imports_and_a_slow_exit_raise_nothing_and_dilute_nothing():
    def short_job(busy, stacks):
        levels = np.repeat([0, busy, 0], [30, 20, 10])
        rows = stacked({IMPORT: 1}, 2, 30) + stacked(stacks, 30, 50)
        return run({gpu(): {"gpu_util": levels}}, 60, work=training(20, 30), stacks=rows).findings()

    assert short_job(85, {ITEM: 0.85, BACKWARD: 0.15}) == []
    (finding,) = short_job(50, {ITEM: 0.5, DECODE: 0.5})
    assert ("50 % of the time" in finding.headline, finding.gain) == (True, pytest.approx(1.2))


def test_tasks_of_one_job_that_take_equally_many_steps_at_their_own_pace_are_not_in_step():
    """`srun -n 2 python sweep.py` gives each task a rank, but neither waits for the other."""
    work = marked(counted([20] * 60, "steps", pid=0, source="torch"), rank=0)
    work += marked(counted([10] * 120, "steps", pid=1, source="torch", waiting=0.5), rank=1)
    recording = run(
        {gpu(0): {"gpu_util": np.repeat([100, 0], 60)}, gpu(1): {"gpu_util": 50}},
        processes=[{"device": gpu(n).id, "pid": n, "memory": GIB, "mine": True} for n in (0, 1)],
        work=work,
        stacks=marked(stacked({ITEM: 1}, end=60, pid=0), rank=0)
        + marked(stacked({DECODE: 0.5, ITEM: 0.5}), rank=1),
    )
    finding = recording.findings()[0]
    assert (finding.rank, finding.cause, finding.gain) == (1, "data", pytest.approx(2))


def test_time_in_which_a_ranks_gpu_was_not_sampled_is_not_time_that_the_others_waited():
    loads = [{"gpu_util": 100}, {"gpu_util": np.where(SECOND < 70, 100, np.nan)}]
    recording = two_ranks(loads, [{ITEM: 1}] * 2)
    assert recording.ranks()["peers"].tolist() == [0, 0]
    assert recording.findings() == []


@pytest.mark.parametrize(
    "pause",
    [
        {"info": {"suspended": [[60, 120]]}},
        {"spans": [{"name": "[1]", "kind": "cell", "start": 0, "end": 60}]},
    ],
    ids=["suspended", "between cells"],
)
def test_time_that_does_not_count_does_not_flatter_a_slice(pause):
    load = {"gpu_util": 100, "mem_used": GIB}
    paused = run({gpu(): load | {"gpu_util": np.repeat([100, 0], 60)}}, **pause)
    assert paused.forecast()["slowdown"].tolist() == run({gpu(): load}, 60).forecast()["slowdown"].tolist()


def test_a_copy_to_the_gpu_long_before_the_training_does_not_make_it_look_underused():
    busy = np.repeat([0, 40, 0, 95], [2, 2, 56, 60])
    assert run({gpu(): {"gpu_util": busy}}, work=training(60, 60)).findings() == []


def test_a_process_that_sent_both_stacks_and_work_is_listed_once():
    work = counted([10] * 120) + counted([10] * 120, pid=2)
    recording = run({gpu(): {"gpu_util": 90}}, stacks=stacked({ITEM: 1}), work=work)
    assert Timeline(recording)._reporters == [("n0", 1, None), ("n0", 2, None)]
