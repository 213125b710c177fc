"""The CPU time and peak memory of loading a large nvidia-smi log, beside those of `pandas.read_csv`.

Run it with `python -m benchmarks.logs [ROWS] [CHECKOUT]`. CHECKOUT is another version's source folder, which is
then measured in turns with this one. CPU time is what a busy machine disturbs least.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

GPUS = 8
REPEATS = 3
HERE = Path(__file__).parent.parent
# The peak is read from /proc, because a child's ru_maxrss starts at that of its parent.
MEASURE = """
import sys, time, pandas, gpuwidget.loading
start = time.process_time()
{call}(sys.argv[1])
print(time.process_time() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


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


def measure(call: str, folder: Path, log: Path) -> tuple[float, float]:
    """The CPU seconds of the call over all threads, and the peak megabytes of a new process that makes it."""
    command = [sys.executable, "-c", MEASURE.format(call=call), log]
    seconds, kibibytes = map(float, subprocess.check_output(command, cwd=folder).split())
    return seconds, kibibytes * 1024 / 1e6


def main(rows: str = "2050000", checkout: str | None = None) -> None:
    readers = {"load": ("gpuwidget.load", HERE), "read_csv": ("pandas.read_csv", HERE)}
    if checkout:
        readers["other load"] = ("gpuwidget.load", Path(checkout))
    cases = (("with units", True, False), ("nounits", False, False), ("header each round", True, True))
    print(f"{'nvidia-smi log':<20}{'MB':>6}  {'reader':<12}{'least CPU, s':>13}{'most memory, MB':>17}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gpu.csv")
        for name, units, header_each_round in cases:
            write_log(path, int(rows), units=units, header_each_round=header_each_round)
            turns = np.array(
                [[measure(*reader, path) for reader in readers.values()] for _ in range(REPEATS)]
            )
            for reader, seconds, peak in zip(
                readers, turns[..., 0].min(0), turns[..., 1].max(0), strict=True
            ):
                print(
                    f"{name:<20}{path.stat().st_size / 1e6:>6.0f}  {reader:<12}{seconds:>13.2f}{peak:>17.0f}"
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
