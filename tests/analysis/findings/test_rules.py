from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwidget as gw
from gpuwidget.analysis.findings import CODES, merge_alike
from gpuwidget.recording.excerpt import excerpt_between
from gpuwidget.units import GIB
from tests.analysis.runs import HEALTHY, cluster, gpu, noisy, one, run, sliced

SECOND = np.arange(120)
OURS = {"origin": "gpuwidget"}


def codes(recording, **keywords):
    return [finding.code for finding in recording.findings(**keywords)]


def dipping(every, length, floor=4):
    return noisy(np.where(SECOND % every >= every - length, floor, 94))


def bits(value, share):
    return np.where(np.random.default_rng(1).random(120) < share, value, 0)


CASES = {
    "idle": ({"gpu_util": noisy(0, 1)}, {"gpu_util": noisy(7, 1)}),
    "low-utilization": ({"gpu_util": noisy(68, 6)}, {"gpu_util": noisy(80, 6)}),
    "busy-but-empty": (
        {"gpu_util": noisy(99, 1), "sm_active": noisy(0.75, 0.2)},
        {"gpu_util": noisy(99, 1), "sm_active": noisy(14, 2)},
    ),
    "no-tensor": (HEALTHY | {"tensor_active": noisy(0, 0.3)}, HEALTHY | {"tensor_active": noisy(3, 1)}),
    "stalls": ({"gpu_util": dipping(4, 1)}, {"gpu_util": dipping(4, 1, floor=55)}),
    "throttled": (HEALTHY | {"throttle": bits(0x20, 0.4)}, HEALTHY | {"throttle": bits(0x20, 0.08) | 0x3}),
    "memory-tight": (
        HEALTHY | {"mem_used": noisy(96, 1) * 0.4 * GIB},
        HEALTHY | {"mem_used": noisy(86, 1) * 0.4 * GIB},
    ),
    "not-measurable": ({"mem_used": GIB}, {"gpu_util": np.where(SECOND % 10, np.nan, 90)}),
}


@pytest.mark.parametrize("code", CASES)
def test_a_noisy_case_fires_and_a_near_miss_does_not(code):
    firing, near_miss = CASES[code]
    first = one(**firing).findings()[0]
    assert (first.code, first.device) == (code, gpu().id)
    assert first.message == f"{first.headline}. {first.evidence} {first.advice}"
    assert len(first.headline) < 70
    assert code not in codes(one(**near_miss))


@pytest.mark.parametrize("code", [code for code in CASES if code != "not-measurable"])
def test_nothing_rests_on_few_or_mostly_missing_samples(code):
    recording = one(**CASES[code][0])
    assert codes(replace(recording, samples=recording.samples.head(7))) == []
    sparse = {name: np.where(SECOND % 3, np.nan, values) for name, values in CASES[code][0].items()}
    assert codes(one(**sparse)) == []


@pytest.mark.slow
@given(st.integers(0, 1000), st.sampled_from([0.5, 1, 2]), st.integers(3, 8))
def test_a_healthy_run_with_warm_up_validation_and_checkpoints_fires_nothing(seed, dt, epochs):
    phases = [(25, 0), (6, 0.4), *[(50, 1), (8, 0.45), (4, 0)] * epochs, (10, 0)]
    level = np.concatenate([np.full(round(length / dt), level) for length, level in phases])
    load = {name: noisy(top * level, 4 * level + 0.2, seed=seed) for name, top in HEALTHY.items()}
    assert codes(run({gpu(): load, gpu(1): load}, len(level) * dt, dt)) == []


def test_low_sm_activity_fires_although_busy_is_high():
    assert "SM activity 4" in one(gpu_util=95, sm_active=noisy(44)).findings()[0].headline
    assert codes(one(gpu_util=95, sm_active=noisy(54))) == []


def test_a_short_burst_in_a_long_run_is_low_utilization_unless_it_has_only_begun():
    recording = one(gpu_util=np.where(SECOND >= 100, 95, 0))
    assert [finding.headline for finding in recording.findings()] == [
        "GPU 0 worked for only 17 % of the time"
    ]
    assert codes(replace(recording, interrupted=True)) == []


@pytest.mark.parametrize(
    ("owners", "info", "said"),
    [
        ([True], OURS, "Your code reached the GPU"),
        ([], OURS, "never reached"),
        ([False], OURS, "never reached"),
        ([None], OURS, "cannot be told"),
        ([], OURS | {"processes_unknown": [gpu().id]}, "cannot be told"),
        ([], {"origin": "nvidia-smi"}, "cannot be told"),
    ],
)
def test_idle_says_whether_my_code_reached_the_gpu(owners, info, said):
    processes = [{"device": gpu().id, "pid": 7, "mine": mine, "running": True} for mine in owners]
    (finding,) = run({gpu(): {"gpu_util": 0}}, processes=processes, info=info).findings()
    assert said in finding.message


def test_only_a_log_of_several_gpus_is_told_how_to_pick_some():
    loads = {gpu(): {"gpu_util": 0}, gpu(1): HEALTHY}
    unlisted = OURS | {"processes_unknown": [gpu().id]}
    recordings = run(loads), run(loads, info=unlisted), one(gpu_util=0)
    assert ["--devices" in recording.findings()[0].advice for recording in recordings] == [True, False, False]


def test_somebody_elses_idle_gpu_is_no_finding():
    assert codes(run({gpu(): HEALTHY, gpu(1, mine=False): {"gpu_util": 0}})) == []
    assert codes(run({gpu(mine=False): {"gpu_util": 0}}, info=OURS)) == []


@pytest.mark.parametrize(
    ("in_dips", "otherwise", "said"),
    [
        ((395, 99), (395, 99), "more cores"),
        ((100, 100), (20, 20), "more workers"),
        ((9, 9), (100, 100), None),
    ],
)
def test_stalls_point_to_data_loading_only_if_the_cpu_is_saturated_during_them(in_dips, otherwise, said):
    busy = dipping(5, 2)
    use = np.where((busy < 50)[:, None], in_dips, otherwise)
    host = pd.DataFrame(
        {"elapsed": SECOND + 1, "dt": 1, "node": "n0", "cpu": use[:, 0], "cpu_busiest": use[:, 1], "cores": 4}
    )
    finding = run({gpu(): {"gpu_util": busy}}, host=host).findings()[0]
    assert "waits 40 %" in finding.headline
    assert ("data loader" in finding.headline) == bool(said)
    assert (said or "not saturated") in finding.message


def test_stalls_show_in_sm_activity_while_busy_stays_high():
    assert "stalls" in codes(one(gpu_util=99, sm_active=0.7 * dipping(6, 2)))


def test_gaps_and_rare_dips_are_not_stalls():
    assert codes(one(gpu_util=np.where(SECOND % 4, 94, np.nan))) == []
    assert codes(one(gpu_util=dipping(19, 1))) == []


def test_jobs_that_are_hours_apart_are_not_stalls():
    assert "stalls" not in codes(run({gpu(): {"gpu_util": dipping(8, 4)}}, 120 * 1800, dt=1800))


def test_a_straggler_is_named_once_and_a_near_miss_is_not():
    (finding,) = cluster(1, lambda _, index: 31 if index == 5 else 73).findings()
    assert (finding.code, finding.device) == ("straggler", gpu(5).id)
    assert finding.headline.startswith("GPU 5 lags: SM 31 %")
    assert codes(cluster(1, lambda _, index: 62 if index == 5 else 73)) == []


def test_unlike_devices_are_not_peers():
    board, mine = sliced()
    assert codes(run({board: {}, mine: {"sm_active": 95}, gpu(1): {"sm_active": 55}})) == []


@pytest.mark.slow
def test_lagging_and_idle_nodes_are_named_among_a_thousand_devices():
    findings = cluster(128, lambda node, _: {3: 0, 9: 0, 77: 30}.get(node, 70), seconds=12).findings()
    assert [finding.code for finding in findings] == ["idle"] * 16 + ["straggler"] * 8
    idle, lagging = merge_alike(findings)
    assert idle.headline == "Node n3 (all 8 GPUs) is idle"
    assert "Node n9" in idle.evidence
    assert lagging.headline.startswith("Node n77 (all 8 GPUs) lags")


def test_a_slice_is_throttled_with_its_board_and_its_activity_may_be_unmeasurable():
    board, mine = sliced()
    notes = [{"device": mine.id, "metric": "sm_active", "reason": "Only DCGM reports it."}]
    throttled, unmeasured = run({board: {"throttle": 0x4}, mine: {"mem_used": GIB}}, metrics=notes).findings()
    assert throttled.device == unmeasured.device == mine.id
    assert "shared board" in throttled.evidence
    assert unmeasured.evidence == "Only DCGM reports it. This does not mean idle."


def test_findings_of_a_span():
    spans = [{"name": "load", "start": 0, "end": 40}, {"name": "train", "start": 40, "end": 120}]
    recording = run({gpu(): {"gpu_util": np.where(SECOND < 40, 0, 95)}}, spans=spans)
    assert (codes(recording, span="load"), codes(recording, span="train")) == (["idle"], [])


def test_thresholds_can_be_set_and_are_checked():
    assert codes(one(gpu_util=80), thresholds=gw.Thresholds(busy=90)) == ["low-utilization"]
    with pytest.raises(gw.Error, match="busy must be a number"):
        gw.Thresholds(busy="high")


@pytest.mark.slow
@given(st.lists(st.none() | st.floats(0, 100), max_size=30), st.integers(0, 8))
def test_any_values_give_known_codes_in_order(values, min_samples):
    column = np.array(values, dtype=float)
    recording = one(
        len(values), gpu_util=column, sm_active=column[::-1], tensor_active=column, throttle=column
    )
    found = codes(recording, thresholds=gw.Thresholds(min_samples=min_samples))
    assert found == sorted(set(found), key=CODES.index)


def test_the_site_file_sets_the_default_thresholds(tmp_path, monkeypatch):
    site = tmp_path / "site.toml"
    monkeypatch.setenv("GPUWIDGET_CONFIG", str(site))
    site.write_text("[thresholds]\nbusy = 90\n")
    assert codes(one(gpu_util=80)) == ["low-utilization"]
    assert codes(one(gpu_util=80), thresholds=gw.Thresholds()) == []
    site.write_text("[thresholds]\nbussy = 90\n")
    with pytest.raises(gw.Error, match=r"site\.toml is wrong: thresholds\.bussy"):
        codes(one(gpu_util=80))


def test_memory_is_tight_by_what_is_needed_unless_an_allocation_failed():
    def report(gib):
        sizes = {"allocated_peak": gib * GIB, "reserved": 38.5 * GIB, "reserved_peak": 38.5 * GIB}
        return [{"elapsed": 1, "node": "n0", "pid": 1, "framework": "torch", **sizes}]

    loads = {gpu(): HEALTHY | {"mem_used": 39 * GIB}}
    assert codes(run(loads, allocator=report(10))) == []
    assert "38.0 GiB of 40.0 GiB, by torch's" in run(loads, allocator=report(37.5)).findings()[0].evidence
    (finding,) = run(loads, allocator=report(10), info={"failure": "OutOfMemoryError"}).findings()
    assert finding.headline == "GPU 0 ran out of memory"


@pytest.mark.parametrize(("gib", "found"), [(10, []), (37.5, ["memory-tight"])])
def test_a_window_of_a_steady_loop_judges_memory_as_the_whole_run_does(gib, found):
    report = {"elapsed": 1, "node": "n0", "pid": 1, "framework": "torch", "reserved": 38.5 * GIB}
    recording = run(
        {gpu(): HEALTHY | {"mem_used": 39 * GIB}}, allocator=[report | {"allocated_peak": gib * GIB}]
    )
    window = excerpt_between(excerpt_between(recording, 60, 120), 50, 60)
    assert codes(recording) == codes(window) == found


def windows(loads, seconds):
    """The codes in each window that a live panel would judge."""
    for end in range(seconds, 121, 2):
        part = {
            device: {name: values[end - seconds : end] for name, values in load.items()}
            for device, load in loads.items()
        }
        yield end, codes(run(part, seconds, interrupted=True))


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [10, 60])
def test_windows_of_healthy_work_that_starts_and_stops_say_only_idle(seconds):
    def load(start):
        busy = np.where((start <= SECOND) & (SECOND < 80), noisy(93), 0)
        return {"gpu_util": busy, "throttle": np.where(SECOND % 40 > 37, 0x4, 0)}

    for end, found in windows({gpu(): load(22), gpu(1): load(22), gpu(2): load(26)}, seconds):
        assert set(found) <= {"idle"}, end
        assert not (found and 27 <= end < 80 + seconds), end


@pytest.mark.slow
def test_a_short_window_follows_a_straggler_in_and_out():
    dropping = np.where((SECOND >= 40) & (SECOND < 80), 30, 93)
    loads = {gpu(number): {"gpu_util": noisy(dropping if number == 2 else 93)} for number in range(3)}
    lagging = [end for end, found in windows(loads, 10) if "straggler" in found]
    assert lagging == list(range(48, 84, 2))
