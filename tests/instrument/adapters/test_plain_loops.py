"""What is counted in the hand-written loops of loops.py, with real torch."""

import subprocess
import sys
from pathlib import Path

import pytest

import gpuwidget as gw
from tests.instrument.sink import by_phase
from tests.standin.training import ROOT

pytestmark = [pytest.mark.needs("torch", "accelerate"), pytest.mark.xdist_group("plain loops")]

LOOPS = Path(__file__).with_name("loops.py")
EPOCH = {"steps": 11, "samples": 42}
TWICE = {"steps": 22, "samples": 84}
EXPECTED = {
    "inference": {"": EPOCH},
    "updates_by_hand": {"train": EPOCH},
    "validation_under_no_grad": {"train": TWICE, "evaluate": TWICE},
    "validation_in_eval_mode_within_an_epoch": {"train": EPOCH, "evaluate": TWICE},
    "validation_with_no_sign_that_is_broken_off": {"train": TWICE, "evaluate": {"steps": 10, "samples": 40}},
    "no_loader": {"train": {"steps": 20}, "evaluate": {"evaluations": 1}},
    "accumulation": {"train": {"steps": 3, "samples": 42}},
    "accumulation_over_batches_fetched_at_once": {"train": {"steps": 3, "samples": 42}},
    "gan": {"train": EPOCH},
    "gradient_scaler": {"train": {"steps": 10, "samples": 42}},
    "optimizer_that_calls_its_parent": {"train": {"steps": 7}},
    "frozen_teacher": {"train": EPOCH},
    "resumed_by_skipping": {"train": {"steps": 5, "samples": 18}},
    "new_iterator_for_each_step": {"train": {"steps": 6, "samples": 24}},
    "two_loaders_zipped": {"train": {"steps": 11, "samples": 84}},
    "batches_of_every_shape": {"train": {"steps": 55, "samples": 3 * 42 + 2 * 40 + 4}},
    "bar_around_the_loop": {"train": {"steps": 30, "samples": 120}},
    "tracked_training_with_untracked_validation": {"train": {"tokens": 110}, "evaluate": EPOCH},
    "counted_in_both_phases": {"train": {"tokens": 110}, "evaluate": {"tokens": 11}},
    "checkpoint": {"train": EPOCH},
    "slow_dataset": {"train": EPOCH},
    "slow_dataset_in_workers": {"train": EPOCH},
    "accelerate_with_accumulation_and_skipping": {"train": {"steps": 3, "samples": 24}},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    command = [sys.executable, "-m", "tests.instrument.adapters.loops", folder, *EXPECTED]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, "gpuwidget:" in done.stderr) == (0, False), done.stderr
    return {name: gw.load(folder / f"{name}.parquet") for name in EXPECTED}


def line(mark):
    return f"loops.py:{next(n for n, text in enumerate(LOOPS.read_text().splitlines(), 1) if text.endswith(mark))}"


def seconds(rows, by):
    return rows.groupby(by)["seconds"].sum()


def test_steps_and_samples_are_right_and_no_time_is_counted_twice(runs):
    assert {name: by_phase(run) for name, run in runs.items()} == EXPECTED
    for name, run in runs.items():
        rows = run.work[run.work["unit"] != "samples"]
        assert (
            (rows["elapsed"] - rows["dt"]).to_numpy()[1:] > rows["elapsed"].to_numpy()[:-1] - 0.002
        ).all(), name


def test_evaluation_has_its_own_time_and_stacks(runs):
    for name in ("validation_under_no_grad", "validation_in_eval_mode_within_an_epoch", "no_loader"):
        rows = runs[name].work.query("phase == 'evaluate' and unit != 'samples'")
        assert rows["dt"].sum() > 0.4, name
        assert seconds(runs[name].stacks, "phase")["evaluate"] > 0.1, name


def test_a_checkpoint_is_put_down_to_the_line_that_saves_and_is_no_training(runs):
    run = runs["checkpoint"]
    saving = run.stacks.query("activity == 'checkpoint'")
    assert set(zip(saving["where"], saving["text"], strict=True)) == {
        (line("# saves"), "torch.save(torch.ones(1000), SlowFile())")
    }
    rows = run.work.query("unit == 'steps'")
    assert ((rows["elapsed"] - rows["dt"]) - rows["elapsed"].shift()).max() >= 0.5


def test_the_wait_for_a_loader_is_timed_and_followed_to_its_line(runs):
    for name, workers in (("slow_dataset", 0), ("slow_dataset_in_workers", 1), (list(EXPECTED)[-1], 0)):
        work, stacks = runs[name].work, runs[name].stacks.query("activity == 'data'")
        waiting = work.groupby("unit")["waiting"].sum()
        assert waiting["steps"] == waiting["samples"] > 0.2, name
        assert set(work["workers"]) == {workers}
        loading = stacks[stacks["parent"].notna() == bool(workers)]
        assert seconds(loading, "where").idxmax() == line("# loads"), name
        assert set(loading["parent"].dropna()) == (set(work["pid"]) if workers else set())


def test_a_bar_that_keeps_pace_gives_the_total_and_one_pass_of_a_loader_does_not(runs):
    assert runs["bar_around_the_loop"].work.groupby("unit")["total"].max().to_dict() == {
        "steps": 30,
        "samples": 120,
    }
    assert runs["gan"].work["total"].isna().all()
