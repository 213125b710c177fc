"""Times the findings and the summary on synthetic recordings."""

import time
import timeit
from collections.abc import Callable
from functools import partial

from gpuwidget.recording.model import Recording
from gpuwidget.report.summary import summary_text
from tests.analysis.runs import counted, gpu, noisy, run, stacked

_HEALTHY = {"gpu_util": 93, "sm_active": 68, "tensor_active": 25, "mem_used": 9, "throttle": 0}
_STARVED = {"gpu_util": 33, "sm_active": 24}
_PLACES = {
    ("train.py:4", "torch.utils.data.DataLoader", "data"): 0.67,
    ("train.py:9", "item", "gpu_wait"): 0.33,
}


def _recording(devices: int, seconds: int, *, starved: bool) -> Recording:
    """A starved run has work and stacks, so that its findings must look for the line."""
    levels = _HEALTHY | _STARVED if starved else _HEALTHY
    load = {name: noisy(level, 3 * bool(level), seconds) for name, level in levels.items()}
    loads = {gpu(number % 8, node=f"n{number // 8}"): load for number in range(devices)}
    if not starved:
        return run(loads, seconds)
    return run(loads, seconds, stacks=stacked(_PLACES, end=seconds), work=counted([90] * seconds))


def _milliseconds(action: Callable[[], object]) -> float:
    return 1000 * min(timeit.repeat(action, timer=time.process_time, number=1, repeat=3))


def main() -> None:
    """Print the best of three runs, in milliseconds of CPU."""
    for devices, seconds in ((8, 8), (8, 300), (1024, 300), (8, 86_400)):
        for starved in (False, True):
            recording = _recording(devices, seconds, starved=starved)
            print(
                f"{devices} devices × {seconds} samples, {'starved' if starved else 'healthy'}: "
                f"findings {_milliseconds(recording.findings):.1f} ms, "
                f"summary {_milliseconds(partial(summary_text, recording)):.0f} ms of CPU"
            )
