"""A made-up training loop for `gpuwidget trial --simulate`: slower on a smaller slice, and too big for 1g.10gb."""

import os
import sys
import time

import gpuwidget as gw

_STEP_SECONDS = {"GPU-simulated-0": 0.05, "MIG-simulated-0": 0.07, "MIG-simulated-1": 0.135}


def main() -> None:
    """Train on the simulated device that CUDA_VISIBLE_DEVICES names."""
    step = _STEP_SECONDS.get(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    time.sleep(1)
    if step is None:
        sys.exit("OutOfMemoryError: the simulated model needs 14.5 GiB.")
    for _ in gw.track(range(200_000), unit="samples", size=64):
        time.sleep(step)


if __name__ == "__main__":
    main()
