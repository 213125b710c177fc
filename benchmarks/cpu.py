"""CPU while recording eight GPUs at 1 Hz, beside the floor and nvitop, all in the same minute."""

import subprocess
import sys
import time
from contextlib import ExitStack

import gpuwidget as gw
from benchmarks import rig
from tests.sampling.processes import family
from tests.standin.driver import MEASURED_DELAYS

WARM_UP = 10
SECONDS = 60

# The least that Python can spend on the same metrics: the driver calls, and nothing done with the answers.
FLOOR = """
import time, pynvml as n
n.nvmlInit()
ids = [1, 2, 3, 5, 10, 11, 12, 13, 20, 21, 60, 61]
handles = map(n.nvmlDeviceGetHandleByIndex, range(n.nvmlDeviceGetCount()))
gpus = [(handle, [n.nvmlGpmSampleAlloc(), n.nvmlGpmSampleAlloc()]) for handle in handles]
query = n.c_nvmlGpmMetricsGet_t(version=1, numMetrics=len(ids))
for slot, metric in zip(query.metrics, ids):
    slot.metricId = metric
for gpu, samples in gpus:
    n.nvmlGpmSampleGet(gpu, samples[1])
while not time.sleep(1):
    for gpu, samples in gpus:
        samples.reverse()
        n.nvmlGpmSampleGet(gpu, samples[1])
        query.sample1, query.sample2 = samples
        n.nvmlGpmMetricsGet(query)
        rates = n.nvmlDeviceGetUtilizationRates(gpu)
        values = [slot.value for slot in query.metrics[:len(ids)]] + [
            rates.gpu, rates.memory, n.nvmlDeviceGetMemoryInfo(gpu, n.nvmlMemory_v2).used,
            n.nvmlDeviceGetPowerUsage(gpu), n.nvmlDeviceGetTotalEnergyConsumption(gpu),
            n.nvmlDeviceGetTemperatureV(gpu, 0), n.nvmlDeviceGetClockInfo(gpu, 1),
            n.nvmlDeviceGetCurrentClocksEventReasons(gpu)]
"""
NVITOP = """
import time, nvitop
collector = nvitop.ResourceMetricCollector(nvitop.Device.all(), interval=1.0).activate("run")
time.sleep(9999)
"""
RECORDER = "import time, gpuwidget; recorder = gpuwidget.record({!r}, stacks={}); time.sleep(9999)"


def side_by_side() -> None:
    programs = [FLOOR, NVITOP, *(RECORDER.format(str(rig.new_path()), stacks) for stacks in (True, False))]
    with ExitStack() as stack:
        running = [subprocess.Popen([sys.executable, "-c", code]) for code in programs]
        for process in running:
            stack.callback(process.kill)
        time.sleep(WARM_UP)
        floors, peers, ours, without_stacks = (family(process.pid) for process in running)
        floor, peer, bare, program, supervisor, sampler = rig.cpu_percent(
            floors, peers, without_stacks[1:], *([one] for one in ours), seconds=SECONDS
        )
        assert all(process.poll() is None for process in running)
        megabytes = sum(process.memory_info().rss for process in ours[1:]) / 1e6
    both = supervisor + sampler
    print(f"  percent of a core: floor {floor:.3f}, nvitop's collector {peer:.3f}")
    print(f"  gpuwidget: sampler {sampler:.3f}, supervisor {supervisor:.3f}, the program {program:.3f}")
    print(f"  both: {both / floor:.2f} times the floor, {both / peer:.2f} times nvitop, {megabytes:.0f} MB")
    print(f"  the same with stacks=False: {bare / floor:.2f} times the floor")


def main() -> None:
    if rig.driver:
        print("driver calls that take as long as was reported of an H100 (3.6 ms for power)")
        rig.node(delays=MEASURED_DELAYS)
        side_by_side()
        print("driver calls that take no time")
        rig.node()
    side_by_side()

    for interval in (1.0, 0.1) if rig.driver else ():
        time.sleep(2)
        with gw.record(rig.new_path(), interval=interval):
            time.sleep(1.5)
            before = rig.driver.calls()
            time.sleep(12)
            calls = (rig.driver.calls() - before) / (8 * 12 / interval)
        print(f"driver calls per GPU and tick at {1 / interval:.0f} Hz: {calls:.1f}")
