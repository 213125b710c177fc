"""Whose a GPU's figures are, from the stand-in driver's list of processes to the findings."""

import os
from dataclasses import replace

import pytest

import gpuwidget as gw
from gpuwidget.recording import schema
from gpuwidget.sources import host
from tests.analysis.runs import counted, stacked
from tests.standin.driver import A100, GIB

ME, STRANGER = os.getpid(), os.getppid()
FOREIGN = 4_000_001
"""A pid from outside a container."""
SLEEPING = {("train.py:7", "time.sleep", "io"): 1.0}


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    """The tests may themselves run in a container, where a stranger's pid would not be believed."""
    monkeypatch.setattr(host, "_HOST_PID_NAMESPACE", os.readlink("/proc/self/ns/pid"))  # noqa: PTH115
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)


def with_program(run, places=SLEEPING, pid=ME, **work):
    seconds = round(run.duration)
    return replace(
        run,
        interrupted=False,
        work=schema.conform(counted([10] * seconds, pid=pid, **work), schema.WORK),
        stacks=schema.conform(stacked(places, end=seconds, pid=pid), schema.STACKS),
    )


def codes(run):
    return [finding.code for finding in run.findings()]


def crowded(driver, **load):
    return driver.gpu(A100, **{"gpu_util": 97, "mem_used": 38 * GIB, "throttle": 0} | load).run(
        (ME, GIB), (STRANGER, 37 * GIB)
    )


def test_a_neighbours_work_memory_and_energy_are_not_mine(driver, sample):
    crowded(driver)
    run = with_program(sample(20), {("train.py:9", "torch.Tensor.item", "gpu_wait"): 1.0})
    (finding,) = run.findings()
    assert finding.headline == "GPU 0 is shared with another process"
    assert "It held 37.0 GiB of 40.0 GiB; yours held 1.0 GiB." in finding.evidence
    numbers = run.scalars()
    assert numbers["peak_memory"] == GIB
    assert numbers.keys().isdisjoint({"busy", "energy", "energy_per_samples"})
    with pytest.raises(gw.Error, match="not known to be your program's"):
        run.forecast()
    assert run.summary()[["gpu_util_mean", "mem_used_max"]].iloc[0].tolist() == [97, 38 * GIB]


def test_the_drivers_figure_for_my_process_is_my_busy(driver, sample):
    crowded(driver).busy_by_process(20, 77)
    run = with_program(sample(20))
    shared, wait = run.findings()
    assert "Your processes kept it busy 20 %" in shared.evidence
    assert (wait.where, wait.gain) == ("train.py:7", None)
    assert run.breakdown()["share"]["compute"] == pytest.approx(0.2)
    assert run.forecast().attrs["recommendation"].startswith("There is no advice")


@pytest.mark.parametrize(("percentages", "offset"), [((20, 77), 500), ((0, 0), 0), ((20, 4000), 0)])
def test_figures_for_processes_that_cannot_be_true_are_unknown(driver, sample, percentages, offset):
    crowded(driver, pid_offset=offset).busy_by_process(*percentages)
    assert sample().processes["busy"].isna().all()


def test_a_resting_neighbour_takes_only_memory(driver, sample):
    crowded(driver, gpu_util=30).busy_by_process(30, 0)
    run = sample(20)
    shared, underused = run.findings()
    assert "Only your program worked on it" in shared.evidence
    assert "memory is too full for larger batches" in underused.advice
    assert {name: run.scalars()[name] for name in ("busy", "peak_memory")} == {"busy": 30, "peak_memory": GIB}
    assert run.scalars()["energy"] > 0


def test_a_desktop_is_no_neighbour(driver, sample):
    driver.gpu(A100, throttle=0).run((ME, GIB), (STRANGER, GIB // 4)).busy_by_process(82, 1)
    assert codes(sample(12)) == []


def test_a_gpu_with_one_program_is_not_asked_for_each_process(driver, sample):
    gpu = driver.gpu(A100).run((ME, GIB)).busy_by_process(82)
    sample(5)
    assert gpu.calls("ProcessBusy") == 0


@pytest.mark.parametrize("grower", [ME, STRANGER], ids=["mine", "a neighbours"])
def test_only_my_own_growth_is_a_leak(driver, sampling, grower):
    gpu, sampler = crowded(driver), sampling()
    for step in range(1, 16):
        sizes = {ME: GIB, STRANGER: GIB} | {grower: step * GIB}
        gpu.run(*sizes.items()).set(mem_used=sum(sizes.values()))
        run = sampler.tick(2)
    assert codes(run) == ["shared", "memory-growth"][: 1 + (grower == ME)]


def test_a_neighbour_that_comes_late_spoils_only_its_own_time(driver, sampling):
    gpu, sampler = driver.gpu(A100, gpu_util=40, mem_used=GIB, throttle=0).run((ME, GIB)), sampling()
    sampler.tick(30)
    gpu.set(gpu_util=100, mem_used=30 * GIB).run((ME, GIB), (STRANGER, 29 * GIB))
    run = sampler.tick(10)
    assert run.findings()[0].headline.startswith("GPU 0 is shared with another process for 2")
    assert (run.scalars()["busy"], run.scalars()["peak_memory"]) == (40, GIB)


def test_a_strangers_gpu_blames_none_of_my_lines(driver, sample):
    driver.gpu(A100, gpu_util=20, throttle=0).run((STRANGER, 5 * GIB))
    run = sample(20)
    (finding,) = with_program(run).findings()
    assert (finding.code, finding.where) == ("shared", None)
    assert "none of yours was seen" in finding.headline
    assert codes(run) == ["low-utilization"], "without a program, the device itself is the subject"
    assert codes(with_program(run, pid=STRANGER)) == ["low-utilization"], "a task of srun reports to the run"


def test_pids_that_cannot_be_matched_blame_nothing(driver, sample):
    for number in range(2):
        driver.gpu(A100, gpu_util=20, throttle=0).run((FOREIGN + number, 9 * GIB))
        driver.gpu(A100, gpu_util=0, mem_used=0)
    run = with_program(sample(20))
    assert [(one.code, one.place, one.where) for one in run.findings()] == [
        ("shared", "GPU 0", None),
        ("shared", "GPU 2", None),
    ]
    assert run.breakdown()["where"].isna().all()
    assert "--devices" in run.findings()[0].advice
    assert run.scalars().keys().isdisjoint({"busy", "peak_memory", "energy"})
    timed = with_program(run, {("train.py:3", None, "data"): 1.0}, waiting=0.9)
    assert "data" in [finding.cause for finding in timed.findings()]


@pytest.mark.parametrize("named", [False, True])
def test_alone_in_a_container_the_one_process_is_taken_for_mine(driver, sample, named):
    driver.gpu(A100, gpu_util=99 * named).run(*[(FOREIGN, GIB)] * named)
    driver.gpu(A100, gpu_util=20, throttle=0).run((FOREIGN + 1, 9 * GIB))
    run = with_program(sample(20, devices=1 if named else "mine"))
    assert [(one.place, one.where) for one in run.findings()] == [("GPU 1", "train.py:7")]
    assert "the work on GPU 1 is taken to be yours" in run.summary().attrs["notes"][0]


def test_the_gpu_that_lists_my_process_replaces_the_guess(driver, sampling, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    display, fast = driver.gpu(A100, name="NVIDIA T400", sms=6, gpu_util=0), driver.gpu(A100)
    sampler = sampling()
    assert sampler.tick(3).working_devices["name"].tolist() == ["NVIDIA T400"]
    fast.run((ME, GIB))
    run = sampler.tick(9)
    assert run.working_devices[["index", "ordinal"]].to_numpy().tolist() == [["1", 0]]
    assert (run.samples["device"] == run.working_devices.index[0]).sum() == 12
    before = display.calls("Utilization")
    sampler.tick(3)
    assert display.calls("Utilization") == before


def test_a_program_that_sets_its_own_mask_is_followed(driver, sampling, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    _, other, strangers = driver.gpu(A100), driver.gpu(A100), driver.gpu(A100).run((STRANGER, GIB))
    sampler = sampling()
    sampler.tick(12)
    assert strangers.calls("Processes") == 2, "one listing takes two calls, and steady memory needs no other"
    other.run((ME, GIB)).set(mem_used=5 * GIB)
    assert sampler.tick(6).working_devices["index"].tolist() == ["0", "1"]
