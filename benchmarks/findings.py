"""Times the findings on synthetic recordings."""

import time
import timeit

from tests.analysis.runs import gpu, noisy, run


def main() -> None:
    for nodes, seconds in ((1, 300), (128, 300), (1, 86_400)):
        load = {
            name: noisy(level, seconds=seconds)
            for name, level in {
                "gpu_util": 93,
                "sm_active": 68,
                "tensor_active": 25,
                "mem_used": 9,
                "throttle": 0,
            }.items()
        }
        recording = run(
            {gpu(index, node=f"n{node}"): load for node in range(nodes) for index in range(8)}, seconds
        )
        best = min(timeit.repeat(recording.findings, timer=time.process_time, number=1, repeat=5))
        print(f"{8 * nodes} devices × {seconds} samples: {1000 * best:.1f} ms of CPU")
