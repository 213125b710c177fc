import numpy as np
import pytest

from tests.analysis.runs import counted, gpu, noisy, run, stacked

SECOND = np.arange(120)
DIPPING = np.where(SECOND % 5 >= 3, 0, 100)
LOADER = ("train.py:4", "torch.utils.data.DataLoader", "data")
BACKWARD = ("train.py:7", "torch.Tensor.backward", "gpu_call")
ITEM = ("train.py:9", "item", "gpu_wait")


def first(metrics, stacks=None, **facts):
    return run({gpu(): metrics}, stacks=stacks, **facts).findings()[0]


def following(busy, when_busy, when_not):
    """Stacks that go with the GPU, second by second."""
    return [
        row
        for n, level in enumerate(busy)
        for row in stacked({when_busy if level else when_not: 1}, n, n + 1)
    ]


@pytest.mark.parametrize(
    ("place", "waits_for", "advice"),
    [
        (LOADER, "data", "num_workers"),
        (("train.py:4", "torch.save", "io"), "I/O", "background"),
        (("train.py:4", None, "python"), "Python", "vectorise"),
    ],
)
def test_a_stall_names_the_line_and_the_kind_of_wait(place, waits_for, advice):
    finding = first({"gpu_util": DIPPING}, following(DIPPING, BACKWARD, place))
    assert finding.headline == f"GPU 0 waits for {waits_for} 40 % of the time at train.py:4"
    assert (finding.code, finding.cause, finding.where) == ("stalls", place[2], "train.py:4")
    assert advice in finding.advice


def test_a_line_that_runs_while_the_gpu_is_busy_is_not_blamed():
    finding = first({"gpu_util": DIPPING}, following(DIPPING, ("log.py:1", None, "python"), LOADER))
    assert finding.where == "train.py:4"


def test_a_line_is_blamed_for_no_more_time_than_the_gpu_lost():
    finding = first({"gpu_util": 60}, stacked({BACKWARD: 0.95, LOADER: 0.05}))
    assert (finding.cause, finding.where) == ("gpu_call", "train.py:7")
    assert "The GPU lost 42.0 s" in finding.evidence


def test_a_blocked_call_does_not_take_the_loaders_blame():
    finding = first({"gpu_util": 65}, stacked({BACKWARD: 0.7, LOADER: 0.3}))
    assert finding.headline == "GPU 0 waits for data 30 % of the time at train.py:4"


def test_one_stack_sample_a_tick_gives_the_same_blame_as_many():
    sparse = [row for n in SECOND for row in stacked({LOADER if n % 10 < 3 else BACKWARD: 1}, n, n + 1)]
    finding = first({"gpu_util": noisy(68, 1)}, sparse)
    assert (finding.cause, finding.where) == ("data", "train.py:4")
    assert "The GPU lost 36.0 s" in finding.evidence


def test_a_line_with_several_calls_counts_as_one():
    calls = {("train.py:5", name, "python"): 0.15 for name in ("numpy.stack", "numpy.pad", "sorted")}
    finding = first({"gpu_util": 30}, stacked(calls | {("train.py:6", "print", "python"): 0.2, ITEM: 0.35}))
    assert "78.0 s of 120 s while Python worked on the CPU; 54.0 s was at train.py:5." in finding.evidence


def test_a_launcher_is_left_out_only_while_its_child_works():
    parent = stacked({("[2]:1", None, "python"): 1}, end=60) + stacked({("[3]:1", "wait", "io"): 1}, 60)
    recording = run(
        {}, stacks=parent + stacked({LOADER: 1}, 60, pid=2), work=counted([5] * 60, start=60, pid=2)
    )
    assert recording.hotspots().set_index("where")["share"].to_dict() == {"[2]:1": 0.5, "train.py:4": 0.5}


@pytest.mark.parametrize(
    "metrics", [{"gpu_util": 98, "sm_active": 30}, {"gpu_util": 50}, {"gpu_util": DIPPING}]
)
def test_a_plain_wait_for_the_gpu_is_never_blamed(metrics):
    finding = first(metrics, stacked({ITEM: 0.97, LOADER: 0.03}))
    assert finding.where is None
    assert "train.py" not in finding.message


def test_waiting_for_the_gpu_is_called_healthy():
    finding = first({"gpu_util": 98, "sm_active": 30}, stacked({ITEM: 0.9, LOADER: 0.1}))
    assert finding.cause == "gpu_wait"
    assert "waits for the GPU 90 % of the time, which is healthy" in finding.evidence
    assert "input pipeline" not in finding.advice


def test_start_up_is_blamed_only_where_it_is_the_finding():
    imports = ("train.py:1", "import", "python")
    late = first(
        {"gpu_util": np.where(SECOND < 70, 0, 50)}, stacked({imports: 1}, end=70) + stacked({LOADER: 1}, 70)
    )
    brief = first({"gpu_util": np.where(SECOND < 100, 0, 95)}, stacked({imports: 1}, end=100))
    assert (late.where, brief.where) == ("train.py:4", "train.py:1")


def test_an_idle_gpu_says_what_ran_instead():
    finding = first({"gpu_util": 0}, stacked({("[3]:2", "torch.matmul", "gpu_call"): 1}))
    assert (finding.code, finding.where) == ("idle", "[3]:2")
    assert "at [3]:2 in torch.matmul" in finding.evidence
    assert "uses this device" in finding.advice


def test_without_stacks_the_loops_waiting_tells():
    finding = first({"gpu_util": 33}, work=counted([90] * 120, waiting=0.66))
    assert finding.headline == "GPU 0 waits for data 66 % of the time"


def test_a_straggler_gets_its_own_ranks_line():
    devices = [gpu(number) for number in range(3)]
    listed = [{"device": device.id, "pid": pid, "mine": True} for pid, device in enumerate(devices)]
    stacks = [row for pid in range(3) for row in stacked({LOADER if pid == 2 else ITEM: 1}, pid=pid)]
    loads = {device: {"gpu_util": level} for device, level in zip(devices, (95, 95, 30), strict=True)}
    (finding,) = run(loads, stacks=stacks, processes=listed).findings()
    assert (finding.code, finding.device, finding.where) == ("straggler", devices[2].id, "train.py:4")


def test_more_workers_need_more_cores_when_all_are_in_use():
    host = [
        {"elapsed": n + 1, "dt": 1, "node": "n0", "cpu": 198, "cpu_busiest": 99, "cores": 2} for n in SECOND
    ]
    assert "more cores" in first({"gpu_util": 40}, stacked({LOADER: 0.6, ITEM: 0.4}), host=host).advice
