"""Ticks delivered at 10 Hz beside a busy Python loop."""

import time

import gpuwidget as gw
from benchmarks import rig

SECONDS = 30


def main() -> None:
    for name, slices, gpm in (("8 GPUs", 0, True), ("8 GPUs without GPM", 0, False), ("56 slices", 7, True)):
        rig.node(slices=slices)
        with gw.record(rig.new_path(), interval=0.1, gpm=gpm, devices="all") as recorder:
            deadline = time.monotonic() + SECONDS
            while time.monotonic() < deadline:
                sum(range(10_000))
        recording = recorder.recording
        counts = recording.samples.dropna(subset="mem_used").groupby("device", observed=True).size()
        expected = int(recording.duration * 10) - 1  # the first tick comes at 0.2 s
        print(
            f"{name}: {min(expected, counts.min())} of {expected} ticks on the worst of {len(counts)} devices"
        )
