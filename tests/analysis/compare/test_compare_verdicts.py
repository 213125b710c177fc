"""Studies that are not two equal runs, each with its right verdict."""

import math
from dataclasses import replace

import numpy as np
import pytest

import gpuwidget as gw
from gpuwidget.report.comparison import comparison_page
from tests.analysis.runs import HEALTHY, counted, gpu, run, sliced, stacked
from tests.analysis.studies import LIGHT, saved, timed

OUT_OF_MEMORY = {"failure": "OutOfMemoryError"}


def served(label, requests, latency, devices):
    """A load test of 12 s, whose requests are spans."""
    ends = np.linspace(0, 12, requests + 1)[1:]
    spans = [{"name": "request", "start": max(0, end - latency), "end": end} for end in ends]
    return run(dict.fromkeys(devices, HEALTHY), 12, label=label, spans=spans)


def seven_slices():
    board, one = sliced("1g.5gb")
    return [board, *(replace(one, index=f"0/{n}") for n in range(7))]


def test_load_tests_of_one_length_are_ranked_by_the_requests_that_they_served():
    whole = timed("whole", 12, rate=502 / 12, unit="requests")
    work = counted([1318 / 12] * 12, "requests")
    seven = run(dict.fromkeys(seven_slices(), HEALTHY), 12, label="seven", work=work)
    comparison = gw.compare(whole, seven, rates={"whole": 21, "1g.5gb": 3})
    figures = comparison.table.loc["seven", ["work", "speed", "slowdown", "cost", "throughput", "price"]]
    gain = 1318 / 502
    assert figures.tolist() == pytest.approx([1318, 1318 / 12, 1 / gain, 1 / gain, gain, 21 * 12 / 3600])
    assert (comparison.fastest, comparison.cheapest, comparison.basis) == ("seven", "seven", "speed")
    assert "2.6 times as fast" in comparison.verdict
    assert "Ranked by speed, in requests per second." in comparison.verdict


def test_repeated_spans_give_latencies_and_are_counted_on_request():
    runs = served("whole", 502, 0.02, [gpu()]), served("seven", 1318, 0.06, seven_slices())
    assert "give work='request'" in gw.compare(*runs).verdict
    comparison = gw.compare(*runs, work="request")
    assert comparison.table["throughput"]["seven"] == pytest.approx(1318 / 502, rel=0.01)
    assert comparison.timings.loc["request", "p95"].tolist() == pytest.approx([0.02, 0.06])
    assert "1,318  60 ms  60 ms  60 ms" in repr(comparison)


@pytest.mark.parametrize(("rates", "choice"), [((None, None), None), ((100, 20), "whole")])
def test_runs_that_the_clock_ended_are_ranked_only_by_counted_work(rates, choice):
    cut = {"info": {"time_was_up": True}}
    runs = timed("whole", 60, rate=rates[0], **cut), timed("half", 60, "3g.20gb", rate=rates[1], **cut)
    assert gw.compare(runs).choice == choice


def test_unequal_runs_of_a_load_test_are_never_called_a_tie():
    comparison = gw.compare(served("whole", 502, 0.02, [gpu()]), served("seven", 1318, 0.06, seven_slices()))
    assert comparison.choice is None
    assert comparison.verdict.startswith("Duration cannot rank these runs")
    bars = timed("whole", 12, rate=100, source="tqdm"), timed("half", 12.1, "3g.20gb", rate=20, source="tqdm")
    assert (gw.compare(bars).choice, gw.compare(bars, work="samples").choice) == (None, "whole")


def test_a_progress_bars_steps_decide_only_on_request():
    small = timed("bs32", 100, rate=16, unit="it", source="tqdm")
    large = timed("bs512", 50, rate=2, unit="it", source="tqdm")
    comparison = gw.compare(small, large)
    assert (comparison.basis, comparison.fastest) == ("duration", "bs512")
    assert "steps of different batch sizes are not the same work" in comparison.verdict
    assert gw.compare(small, large, work="it").fastest == "bs32"


def test_counted_steps_of_unlike_runs_choose_nothing_if_the_durations_say_otherwise():
    small = timed("small", 60, rate=16, unit="steps", tags={"bs": 32})
    large = timed("large", 30, rate=2, unit="steps", tags={"bs": 512})
    assert gw.compare(small, large).verdict.startswith("The steps cannot rank these runs: “small” made more")
    assert gw.compare(small, large, work="steps").choice == "small"
    assert gw.compare(replace(small, tags={}), replace(large, tags={})).choice == "small"


def test_the_text_says_whether_equal_work_was_counted_or_assumed():
    assert "each run counted 1000 samples" in repr(
        gw.compare(timed("a", 100, rate=10), timed("b", 50, rate=20))
    )
    assert "equal work is assumed" in repr(gw.compare(timed("a", 100), timed("b", 50)))
    assert "because “b” counted none" in gw.compare(timed("a", 100, rate=10), timed("b", 50)).verdict


def test_repeats_whose_tags_differ_say_how_to_split_them():
    runs = [timed("train", seconds, tags={"bs": size}) for size, seconds in ((32, 100), (512, 60))]
    assert "differ in the tag bs (32 and 512). To split them, give by='bs'" in gw.compare(runs).verdict
    assert gw.compare(runs).verdict.startswith("Split these runs to rank them")
    sliced_too = gw.compare(*runs, timed("half", 150, "3g.20gb"))
    assert (sliced_too.choice, "noisy" in sliced_too.verdict) == (None, False)
    assert gw.compare(runs, by="bs").choice == "train (bs=512)"
    seeded = gw.compare([timed("train", 100, tags={"seed": seed}) for seed in (1, 2)])
    assert "seed" not in seeded.verdict


def test_renamed_files_of_one_label_are_compared_or_say_how_to_split_them(tmp_path):
    renamed = saved(tmp_path, before=timed("run", 100), after=timed("run", 60))
    assert gw.compare(renamed).choice == "after"
    saved(tmp_path, half=timed("half", 150, "3g.20gb"))
    assert "files of different names, such as after.parquet and before.parquet" in gw.compare(renamed).verdict


def test_two_recordings_to_one_path_are_a_before_and_an_after(tmp_path):
    path, older = tmp_path / "run.parquet", tmp_path / "run.1.parquet"
    timed("run", 100).save(path)
    loaded = gw.load(path)
    timed("run", 50).save(path)
    for runs in ([tmp_path], [older, path], [loaded, gw.load(path)]):
        comparison = gw.compare(*runs)
        assert comparison.table["slowdown"].to_dict() == {"run (before)": 1, "run (after)": 0.5}
        assert comparison.warnings == ()
    assert list(gw.compare(path, older).table.index) == ["run (after)", "run (before)"]
    assert "All 2 runs are repeats" in gw.compare({"same": [path, older]}).verdict
    timed("run", 25).save(path)
    assert gw.compare(tmp_path).table["slowdown"].to_dict() == {"run.1": 1, "run.2": 0.5, "run": 0.25}
    saved(tmp_path, other=timed("other", 10))
    assert gw.compare(tmp_path).table["runs"].to_dict() == {"other": 1, "run": 3}


def test_numbered_repeats_in_a_folder_stay_repeats(tmp_path):
    saved(tmp_path, **{"whole.1": timed("whole", 100), "whole.2": timed("whole", 101)})
    assert "All 2 runs are repeats" in gw.compare(tmp_path).verdict


def test_a_smaller_device_is_not_advised_while_the_program_has_a_wait_to_mend():
    starved = {"load": LIGHT, "stacks": stacked({("train.py:4", "DataLoader", "data"): 1}, end=100)}
    runs = timed("whole", 100, **starved), timed("half", 101, "3g.20gb", **starved)
    comparison = gw.compare(runs)
    assert (comparison.choice, comparison.lead.sbatch, comparison.warnings) == (None, None, ())
    assert comparison.lead.headline.startswith("Mend the program before you choose a device. On “whole”")
    assert "waits for data at train.py:4" in comparison.lead.headline
    # If the whole GPU wins even so, mending the wait could only widen its lead.
    comparison = gw.compare(runs[0], timed("half", 300, "3g.20gb"))
    assert (comparison.choice, "train.py:4" in comparison.warnings[0]) == ("whole", True)


def test_a_run_that_ran_out_of_memory_does_not_fit_and_has_no_relative_figures():
    comparison = gw.compare(timed("whole", 100), timed("small", 28, "1g.5gb", info=OUT_OF_MEMORY))
    row = comparison.table.loc["small"]
    assert row[["slowdown", "cost", "throughput"]].isna().all()
    assert (row["state"], comparison.fastest, comparison.cheapest) == ("failed", "whole", "whole")
    assert comparison.verdict == (
        "Choose “whole”: it is the only one that fits.\n“small” does not fit, so it is not ranked."
    )


def test_a_crashed_repeat_is_left_out_and_a_crashed_first_run_is_no_baseline():
    crash = {"failure": "exit status 1"}
    runs = [timed("x", 1, info=crash), timed("a", 5, info=crash), timed("a", 100), timed("b", 80)]
    comparison = gw.compare(runs)
    assert comparison.table.loc["a", ["runs", "duration"]].tolist() == [1, 100]
    assert comparison.table["slowdown"].tolist() == pytest.approx([math.nan, 1, 0.8], nan_ok=True)
    assert "A repeat of “a” failed with exit status 1, and is left out" in comparison.verdict


def test_when_all_failed_nothing_is_chosen():
    comparison = gw.compare(timed("a", 9, info=OUT_OF_MEMORY), timed("b", 5, interrupted=True))
    assert (comparison.choice, comparison.fastest, comparison.cheapest) == (None, None, None)
    assert "No run can be ranked." in comparison_page(comparison)


def test_runs_that_a_trial_stopped_are_complete_and_ranked_by_speed():
    stopped = {"stopped_early": True, "failure": "exit status 143"}
    runs = [
        timed("whole", 60, rate=10, source="tqdm", info=stopped),
        timed("half", 60, "3g.20gb", rate=8, source="tqdm", info=stopped),
        timed("mute", 60, "2g.10gb", info=stopped),
        timed("shared", 60, "1g.5gb", rate=9, info={"unranked": "its CPUs were shared"}),
    ]
    comparison = gw.compare(runs)
    assert set(comparison.table["state"]) == {"finished"}
    assert comparison.table["slowdown"].tolist() == pytest.approx([1, 1.25, math.nan, math.nan], nan_ok=True)
    assert comparison.choice == "half"
    assert "“shared” is not ranked: its CPUs were shared." in comparison.verdict


def test_noisy_repeats_are_too_noisy_to_tell_until_there_are_enough():
    whole = [timed("whole", seconds) for seconds in (100, 101, 160)]
    half = [timed("half", seconds, "3g.20gb") for seconds in (175, 176, 177)]
    comparison = gw.compare(whole + half)
    assert comparison.lead.headline == (
        "The repeats are too noisy to tell whether “half” costs less than “whole”. "
        "About 5 more runs of “whole” would settle it."
    )
    assert comparison.choice is None
    assert gw.compare([*whole, *whole, *whole[::2], *half]).choice == "half"


def test_a_slightly_cheaper_run_that_is_far_slower_is_not_the_choice():
    comparison = gw.compare(timed("whole", 100), timed("small", 660, "1g.5gb"))
    assert (comparison.choice, comparison.cheapest) == ("whole", "small")
    assert "If cost matters most, take “small”." in comparison.verdict


def test_idle_gpus_that_would_reverse_the_cost_are_the_headline():
    node = run({gpu(n): {"gpu_util": 0} if n else HEALTHY for n in range(4)}, 100, label="node")
    comparison = gw.compare(node, timed("half", 260, "3g.20gb"))
    assert comparison.lead.headline == (
        "Idle GPUs decide the cost: with them “half” is the cheapest, and without them “node”."
    )
    assert comparison.choice is None


def test_gpus_that_were_merely_visible_do_not_count():
    devices = [gpu(n, assumed=True) for n in range(4)]
    mine = [{"elapsed": 0, "device": devices[0].id, "pid": 1, "mine": True, "running": True}]
    node = run(dict.fromkeys(devices, HEALTHY), 100, label="node", processes=mine)
    assert gw.compare(node, timed("half", 260, "3g.20gb")).choice == "node"


def test_a_run_too_short_to_judge_is_not_said_to_have_no_findings():
    details = gw.compare(run({gpu(): HEALTHY}, 3, label="brief"), timed("long", 100)).details()
    assert "brief: Too few samples to judge: 3 of 8." in details
    assert "long: None." in details


def test_a_run_on_a_slice_is_not_advised_to_try_a_slice():
    details = gw.compare(
        timed("a", 100, "3g.20gb", load=LIGHT), timed("b", 100, "1g.5gb", load=LIGHT)
    ).details()
    assert "a: Slice 0/0" in details
    assert "such as a MIG slice" not in " ".join(details.split())
