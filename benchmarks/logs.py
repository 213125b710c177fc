"""Loading a million-row nvidia-smi log, against `pandas.read_csv` on the same file.

Run it with `python -m benchmarks.logs [ROWS]`. It compares CPU time, which a busy machine disturbs least.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import gpuwidget as gw

GPUS = 8
REPEATS = 3


def write_log(path: Path, rows: int, *, units: bool, header_each_round: bool) -> None:
    random = np.random.default_rng(0)
    rounds, index = np.divmod(np.arange(rows), GPUS)
    times = np.datetime64("2025-01-01", "ms") + rounds * 1000 + index * 2
    percent, mib, watts = (" %", " MiB", " W") if units else ("", "", "")
    header = (
        "timestamp, index, name, utilization.gpu [%], utilization.memory [%], memory.total [MiB], "
        "memory.used [MiB], power.draw [W], temperature.gpu\n"
    )
    readings = random.integers([0, 0, 0, 6000, 30], [101, 101, 81920, 40000, 85], (rows, 5)).tolist()
    with path.open("w") as file:
        for row, (stamp, (busy, memory, used, power, heat)) in enumerate(
            zip(times.astype(str).tolist(), readings, strict=True)
        ):
            if row == 0 or (header_each_round and row % GPUS == 0):
                file.write(header)
            file.write(
                f"{stamp.replace('-', '/').replace('T', ' ')}, {row % GPUS}, NVIDIA A100-SXM4-80GB, "
                f"{busy}{percent}, {memory}{percent}, 81920{mib}, {used}{mib}, {power / 100:.2f}{watts}, {heat}\n"
            )


def cpu_seconds(read: Callable[[Path], object], path: Path) -> float:
    """The least of a few runs, over all threads."""
    spent = []
    for _ in range(REPEATS):
        start = time.process_time()
        read(path)
        spent.append(time.process_time() - start)
    return min(spent)


def main(rows: int = 1_000_000) -> None:
    cases = (
        ("with units", rows // 4, True, False),
        ("with units", rows, True, False),
        ("nounits", rows, False, False),
        ("header each round", rows, True, True),
    )
    print(f"{'nvidia-smi log':<20}{'rows':>10}{'MB':>6}{'load, s':>10}{'read_csv, s':>13}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gpu.csv")
        for name, count, units, header_each_round in cases:
            write_log(path, count, units=units, header_each_round=header_each_round)
            loaded = len(gw.load(path).samples)
            ours, theirs = cpu_seconds(gw.load, path), cpu_seconds(pd.read_csv, path)
            size = path.stat().st_size / 1e6
            print(f"{name:<20}{loaded:>10,}{size:>6.0f}{ours:>10.2f}{theirs:>13.2f}{ours / theirs:>7.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
