"""When a run has done enough, what its full run would take, and why it failed."""

import math

import numpy as np
import pytest

from gpuwidget.analysis.timeline import Timeline
from gpuwidget.system.slurm import as_time_limit
from gpuwidget.trial import runner
from gpuwidget.trial.batch_lines import seconds_to_ask
from gpuwidget.trial.projection import project, seconds_until_evaluated
from gpuwidget.trial.runner import Steadiness, why_unranked
from gpuwidget.trial.status import blames_gpu_memory
from tests.analysis.runs import counted, gpu, run, sliced


def loop(rates, total=math.nan, whole_run=True, **keywords):
    return [row | {"total": total, "whole_run": whole_run} for row in counted(rates, **keywords)]


def bar(rates, total, **keywords):
    return loop(rates, total, unit="it", source="tqdm", **keywords)


def steadiness(recording):
    return runner.steadiness(Timeline(recording))


def stopped(work, busy=90, **info):
    seconds = max(row["elapsed"] for row in work)
    return run({gpu(): {"gpu_util": busy}}, seconds, work=work, info={"stopped_early": True} | info)


def test_start_up_and_warm_up_are_no_steady_work():
    assert steadiness(stopped(loop([1] * 10 + [100] * 30, start=20))).seconds == pytest.approx(30, abs=1)
    assert steadiness(stopped(loop([1 / 90], dt=90))).seconds == 0


def test_a_bar_that_prepares_data_neither_ends_the_run_nor_counts_towards_its_speed():
    preparing, training = bar([5000] * 100, 500_000), bar([10] * 20, 9000, start=100)
    assert steadiness(stopped(preparing, busy=0)) == Steadiness(counted=True, idle=True)

    both = stopped(preparing + training, busy=np.repeat([0, 90], [99, 21]))
    found = steadiness(both)
    assert found.seconds == pytest.approx(19)
    assert both.speed() == pytest.approx(10)
    assert project(both).seconds == pytest.approx(100 + 900)


def test_validation_lengthens_the_full_run_but_is_not_its_speed():
    work = []
    for epoch in range(4):
        work += bar([10] * 15, 150 + epoch, start=20 * epoch) + bar([40] * 5, 200, start=20 * epoch + 15)
    recording = stopped(work)
    assert recording.speed() == pytest.approx(10)
    assert project(recording, total=15_000).seconds == pytest.approx(100 * 20, rel=0.07)


def test_light_use_and_the_programs_own_count_are_work():
    assert steadiness(stopped(bar([10] * 40, 900), busy=np.tile([0, 0, 0, 1], 10))).seconds > 30
    assert steadiness(stopped(loop([10] * 40), busy=0)).seconds > 30


@pytest.mark.parametrize(
    ("load", "idle"), [({"mem_used": 13 << 20}, True), ({"mem_used": 1 << 30}, False), ({}, False)]
)
def test_without_activity_a_slices_memory_tells_whether_it_is_used(load, idle):
    board, mine = sliced()
    assert steadiness(run({board: {"power": 90}, mine: load}, 40, work=bar([10] * 40, 900))).idle == idle


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (Steadiness(False), "counted no work"),
        (Steadiness(True, idle=True), "was idle"),
        (Steadiness(True, 29), "under 30 s of steady work"),
    ],
)
def test_at_the_limit_a_run_needs_half_of_the_work_to_be_ranked(found, reason):
    assert reason in why_unranked(found, 60, 300)
    assert why_unranked(Steadiness(True, 30), 60, 300) is None


def test_the_full_run_pays_for_its_start_once():
    recording = stopped(loop([10] * 10 + [100] * 60, 106_100, start=30))
    assert project(recording)[:3] == (pytest.approx(100 + 1000), 106_100, "samples")


def test_the_lengths_of_ranks_add_up():
    ranks = loop([10] * 60, 6000, pid=1) + loop([10] * 60, 6000, pid=2)
    assert project(stopped(ranks))[:3] == (pytest.approx(600), 12_000, "samples")


@pytest.mark.parametrize(
    ("length", "whole_run", "one_pass"),
    [(math.nan, None, None), (3000, False, 300), (3000, None, 300), (200, True, 20), (600, True, 60)],
)
def test_a_loop_that_may_repeat_or_has_ended_gives_only_one_pass_until_a_total_is_given(
    length, whole_run, one_pass
):
    recording = stopped(loop([10] * 60, length, whole_run))
    found = project(recording)
    assert (found and (found.seconds, found.unknown)) == (one_pass and (pytest.approx(one_pass), "passes"))
    assert project(recording, total=6000)[:4] == (pytest.approx(600), 6000, "samples", None)


@pytest.mark.parametrize(
    ("info", "unknown", "with_total"),
    [
        ({"further_work": {"within": [], "after": []}}, None, None),
        ({"further_work": {"within": ["train.py:9"], "after": []}}, "within", "within"),
        ({"further_work": {"within": [], "after": ["train.py:9"]}}, "after", None),
        ({"started_by": "seeds.sh"}, "after", None),
    ],
)
def test_further_work_leaves_the_time_unknown_and_a_total_covers_what_follows(info, unknown, with_total):
    recording = stopped(loop([10] * 60, 6000), **info)
    assert (project(recording).unknown, project(recording, 9000).unknown) == (unknown, with_total)


def test_a_hand_written_evaluation_that_was_seen_once_may_come_as_soon_again():
    training = loop([10] * 30, 6000) + loop([10] * 30, 6000, start=45)
    evaluation = [row | {"phase": "evaluate"} for row in loop([10] * 15, start=30)]
    found = project(stopped(training + evaluation, further_work={"within": ["train.py:9"]}))
    assert (found.seconds, found.unknown) == (pytest.approx(75 + 540 * 1.5), None)


def trainer(*stretches, first_step=0, last_step=1000, **plan):
    """A step a second. Each stretch is a phase and its seconds; "save" is a pause."""
    work, now = [], 0
    for phase, seconds in stretches:
        rows = loop([1] * seconds, last_step - first_step, unit="steps", source="transformers", start=now)
        work += [row | {"phase": phase} for row in rows if phase != "save"]
        now += seconds
    nothing = {"evaluate_every": None, "evaluation_steps": None, "save_every": None, "checkpoint_bytes": 0}
    return stopped(work, schedule=nothing | {"first_step": first_step, "last_step": last_step} | plan)


TRAIN = ("train", 60)


@pytest.mark.parametrize(
    ("stretches", "plan", "seconds", "estimated"),
    [
        ([TRAIN], {}, 1000, ()),
        ([TRAIN], {"first_step": 700}, 300, ()),
        ([TRAIN], {"evaluate_every": 100, "evaluation_steps": 50}, 1000 + 10 * 50, ("evaluation",)),
        ([TRAIN], {"save_every": 400, "checkpoint_bytes": 20e9}, 1000 + 3 * 100, ("checkpoint",)),
        ([TRAIN, ("evaluate", 30), ("train", 2)], {"evaluate_every": 60}, 1000 + 17 * 30, ()),
        ([TRAIN, ("save", 20), ("train", 50)], {"save_every": 60}, 1000 + 17 * 20, ()),
        # It resumed just before an evaluation, so the trial's own share of evaluating would mislead.
        (
            [("train", 5), ("evaluate", 40), TRAIN],
            {"first_step": 495, "evaluate_every": 500},
            505 + 2 * 40,
            (),
        ),
    ],
)
def test_a_trainers_evaluations_and_checkpoints_count_whether_or_not_the_trial_saw_them(
    stretches, plan, seconds, estimated
):
    found = project(trainer(*stretches, **plan))
    assert (found.seconds, found.unknown, found.estimated) == (pytest.approx(seconds), None, estimated)


def test_an_evaluation_that_nothing_bounds_leaves_the_time_unknown():
    assert project(trainer(TRAIN, evaluate_every=100)).unknown == "evaluation"
    outlasting = trainer(TRAIN, ("evaluate", 30), evaluate_every=60, evaluation_steps=10)
    assert project(outlasting).unknown == "evaluation"


def test_a_trial_waits_only_for_a_first_evaluation_that_matters():
    def wait(*stretches, **plan):
        return seconds_until_evaluated(Timeline(trainer(*stretches, evaluate_every=100, **plan)))

    assert wait(TRAIN, evaluation_steps=50) == wait(TRAIN) == pytest.approx(41)
    assert wait(TRAIN, evaluation_steps=5) == wait(("train", 100), ("evaluate", 9), ("train", 1)) == 0


@pytest.mark.parametrize(
    ("seconds", "asked"), [(10, "00:06:00"), (3600, "01:20:00"), (7300, "02:40:00"), (80_000, "1-04:00:00")]
)
def test_the_time_to_ask_for_has_a_margin_and_is_round(seconds, asked):
    assert as_time_limit(seconds_to_ask(seconds)) == asked


TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3\n'
TORCH = f"{TRACEBACK}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB\n"


@pytest.mark.parametrize(
    ("output", "blamed"),
    [
        (TORCH, True),
        (f"{TORCH}{TRACEBACK}torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n", True),
        (f"{TRACEBACK}XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate\n", True),
        (f"{TRACEBACK}cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8 bytes\n", True),
        ("Fatal error:\ncudaMalloc failed: CUDA error #2 (cudaErrorMemoryAllocation)\n", True),
        (f"{TORCH}halving the batch\n{TRACEBACK}KeyError: 'loss'\n", False),
        (
            f"{TORCH}\nThe above exception was the direct cause of the following exception:\n\n{TRACEBACK}OSError",
            True,
        ),
        (f"{TRACEBACK}MemoryError\n", False),
        ('Exception in thread "main" java.lang.OutOfMemoryError: Java heap space\n', False),
    ],
)
def test_only_a_last_error_about_gpu_memory_means_that_it_does_not_fit(tmp_path, output, blamed):
    (tmp_path / "log").write_bytes(b"\xff\r" + output.encode())
    assert blames_gpu_memory(tmp_path / "log") == blamed
