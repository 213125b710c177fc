"""CPU time and memory of `gpuwidget runs` on a folder of short or day-long runs, the first time and the second."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from gpuwidget.recording.model import Recording
from tests.analysis.runs import counted, gpu, noisy, run, stacked

DAY = 86_400
LEVELS = {
    "gpu_util": 60,
    "mem_util": 20,
    "sm_active": 35,
    "tensor_active": 10,
    "dram_active": 20,
    "power": 90,
}
# The child reports its own peak, because its rusage would begin at this process's size.
LISTING = """
import atexit, pathlib, sys
from gpuwidget.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(status.read_text().split("VmHWM:")[1].split()[0], file=sys.stderr))
main()
"""


def listing(folder: Path, *options: str) -> tuple[str, str]:
    """What the command printed, and its figures, which include starting Python."""
    before = sum(os.times()[2:4])
    command = [sys.executable, "-c", LISTING, "runs", str(folder), *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds = sum(os.times()[2:4]) - before
    return done.stdout, f"{seconds:.1f} s of CPU and {int(done.stderr.split()[-1]) / 977:.0f} MB"


def day() -> Recording:
    load = {name: noisy(level, seconds=DAY, seed=level) for name, level in LEVELS.items()}
    return run({gpu(): load | {"mem_used": 3 << 30}}, DAY, work=counted([400] * DAY), tags={"batch": 64})


def minute(*, waiting: float) -> Recording:
    """A training with all the tables that `record` gives it. If it hardly waits for data, it gets a forecast."""
    device, elapsed = gpu(), np.arange(1.0, 61)
    times = {"time": pd.Timestamp("2026-01-05", tz="UTC") + pd.to_timedelta(elapsed, "s")}
    load = {
        name: noisy(1.5 * level * (1 - waiting), seconds=60, seed=level) for name, level in LEVELS.items()
    }
    places = {
        ("train.py:4", "torch.utils.data.DataLoader", "data"): waiting,
        ("train.py:9", "item", "gpu_wait"): 1 - waiting,
    }
    rates = {"steps": 25, "samples": 400}
    host = {
        "elapsed": elapsed,
        "dt": 1,
        "node": "n0",
        "cpu": 90,
        "cpu_busiest": 90,
        "cores": 8,
        "memory": 1e9,
    }
    return run(
        {device: load | times | {"mem_used": 3 << 30, "energy": 150 * elapsed}},
        60,
        work=[row for unit in rates for row in counted([rates[unit]] * 60, unit, waiting=waiting)],
        stacks=stacked(places, end=60),
        host=pd.DataFrame(host | times),
        processes=[{"elapsed": 1, "device": device.id, "pid": 1, "mine": True, "running": True}],
        info={"origin": "gpuwidget", "interval": 1.0},
    )


def measure(what: str, recordings: list[Recording], count: int, scratch: str) -> None:
    """List `count` files, which are these recordings in turn."""
    (folder := Path(tempfile.mkdtemp(dir=scratch), "runs")).mkdir()
    originals = [folder.with_name(f"{number}.parquet") for number in range(len(recordings))]
    for recording, path in zip(recordings, originals, strict=True):
        recording.save(path)
    for number in range(count):  # Each link is read as if it were a file of its own.
        (folder / f"{number}.parquet").hardlink_to(originals[number % len(originals)])
    printed, first = listing(folder, "--json")
    assert [row["state"] for row in json.loads(printed)["runs"]] == ["finished"] * count
    print(f"{count:,} runs of {what} on one GPU: first {first}; again {listing(folder)[1]}", flush=True)


def main(short: int = 1000, long: int = 20) -> None:
    """List so many runs of a minute, and so many of a day."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        measure("a minute", [minute(waiting=0.02), minute(waiting=0.6)], short, scratch)
        measure("a day", [day()], long, scratch)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
