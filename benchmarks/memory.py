"""Memory of the supervisor and the sampler over a simulated day of eight GPUs at 1 Hz."""

import os
import time
from unittest import mock

import gpuwidget as gw
from benchmarks import rig
from tests.sampling.processes import family

SPEED = 300

# Loaded by the children at start-up. Only the sampler's idea of time is changed.
FAST_CLOCK = f"""
import sys
if "gpuwidget.sampling.sampler " in " ".join(sys.orig_argv):
    import select, time, types
    from gpuwidget.sampling.sampler import loop, schedule
    from gpuwidget.sources.nvml import gpm

    zero = time.monotonic()
    fast = types.SimpleNamespace(monotonic=lambda: zero + (time.monotonic() - zero) * {SPEED})
    loop.time = schedule.time = gpm.time = fast
    schedule.select = types.SimpleNamespace(select=lambda *given: select.select(*given[:3], given[3] / {SPEED}))
"""


def main() -> None:
    rig.node()
    if rig.driver:
        rig.driver.system.set(fast_clock=1)
    (rig.folder / "clock").mkdir()
    (rig.folder / "clock/sitecustomize.py").write_text(FAST_CLOCK)
    before = set(family(os.getpid())[1:])
    with mock.patch.dict(os.environ, PYTHONPATH=str(rig.folder / "clock")):
        recorder = gw.record(rig.new_path())
    children = set(family(os.getpid())[1:]) - before
    sizes = []
    for _ in range(24):
        time.sleep(3600 / SPEED)
        sizes.append(sum(child.memory_info().rss for child in children) / 1e6)
    ticks = len(recorder.recording.samples) // 8  # now, since stopping trims the run to the real clock
    recorder.stop()
    print(
        f"{len(children)} children, {ticks} ticks: {sizes[0]:.1f} MB after an hour, {sizes[-1]:.1f} MB after a day"
    )
