"""CPU while recording eight GPUs at 1 Hz, beside the floor and nvitop, all in the same minute."""

import subprocess
import sys
import time
from contextlib import ExitStack

import gpuwidget as gw
from benchmarks import rig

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


def main() -> None:
    rig.node()
    ours = f"import time, gpuwidget; recorder = gpuwidget.record({str(rig.new_path())!r}); time.sleep(9999)"
    programs = {"floor, 20 metrics": FLOOR, "nvitop's collector": NVITOP, "gpuwidget, 20 metrics": ours}
    with ExitStack() as stack:
        running = [subprocess.Popen([sys.executable, "-c", code]) for code in programs.values()]
        for process in running:
            stack.callback(process.kill)
        time.sleep(5)
        groups = [rig.family(process.pid) for process in running]
        floor, peer, product, *parts = rig.cpu_percent(
            *groups, *([one] for one in groups[2]), seconds=SECONDS
        )
        assert all(process.poll() is None for process in running)
    for name, percent in zip(programs, (floor, peer, product), strict=True):
        print(f"{name}: {percent:.3f} % of a core")
    print("of which the program {:.3f}, the supervisor {:.3f}, the sampler {:.3f}".format(*parts))
    print(f"gpuwidget is {product / floor:.1f} times the floor and 1/{peer / product:.1f} of nvitop")

    for interval in (1.0, 0.1) if rig.driver else ():
        time.sleep(2)
        with gw.record(rig.new_path(), interval=interval):
            time.sleep(1.5)
            before = rig.driver.calls()
            time.sleep(12)
            calls = (rig.driver.calls() - before) / (8 * 12 / interval)
        print(f"driver calls per GPU and tick at {1 / interval:.0f} Hz: {calls:.1f}")
