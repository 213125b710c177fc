"""Peak memory of the commands that read a week of eight GPUs, with and without the reports of eight ranks."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import rig
from benchmarks.storage import DAY, journal
from gpuwidget.recording import storage, tables

WEEK = 7 * DAY
_RANKS = np.arange(8)
_PLACES = {
    "where": ["train.py:4", "train.py:9", "train.py:7"],
    "inside": ["torch.utils.data.DataLoader", "item", "torch.nn.Module"],
    "activity": ["data", "gpu_wait", "gpu_call"],
}
_CLOSING = """
import sys
from pathlib import Path
from gpuwidget.recording import files, storage
from gpuwidget.report.summary import summary_text
with open(sys.argv[1], "rb") as journal:
    print(summary_text(storage.seal(files.chunks(journal), Path(sys.argv[2])), brief=True))
"""


def _reports(seconds: int) -> Iterator[tables.Batch]:
    """Each rank reports its steps, its samples and two places in Python every second. Each hour ends in evaluation."""
    noise, reported = np.random.default_rng(0), np.zeros((1, 8))
    for hour in range(0, seconds, 3600):
        ticks = np.arange(hour + 1, hour + 3601)[:, None]
        ends = (ticks - noise.uniform(0, 0.04, (3600, 8))).round(4)
        dt, reported = np.diff(ends, axis=0, prepend=reported).round(4).ravel(), ends[-1:]
        shared = {
            "elapsed": ends.ravel(),
            "dt": dt,
            "node": ["n"] * len(dt),
            "pid": np.tile(100 + _RANKS, 3600),
            "rank": np.tile(_RANKS, 3600),
            "phase": np.repeat(np.where(ticks > hour + 3540, "evaluate", "train"), 8),
        }
        steps, waiting = np.repeat(noise.poisson(25, 3600), 8), noise.uniform(0.1, 0.3, len(dt)).round(4)
        for unit, size in (("steps", 1), ("samples", 64)):
            counted = {"unit": [unit] * len(dt), "source": ["torch"] * len(dt), "amount": size * steps}
            yield tables.make_batch("work", shared | counted | {"waiting": waiting})
        first, share = noise.integers(3, size=len(dt)), noise.uniform(size=len(dt))
        for places, spent in ((first, share), ((first + 1) % 3, 1 - share)):
            place = {name: np.array(texts)[places] for name, texts in _PLACES.items()}
            yield tables.make_batch("stacks", shared | place | {"seconds": (spent * dt).round(3)})


def add_ranks(plain: Path, path: Path) -> None:
    """Write the same run with eight ranks that wait for data, and let it end at the job's time limit."""
    run = storage.read_parquet(plain)
    run.samples["gpu_util"] = (0.7 * run.samples["gpu_util"]).round()
    run.samples.loc[::1001, ["gpu_util", "sm_active"]] = np.nan
    processes = {"device": list(run.devices.index), "pid": 100 + _RANKS, "elapsed": np.zeros(8)}
    listed = tables.make_batch("processes", processes | dict.fromkeys(("mine", "running"), [True] * 8))
    facts = tables.facts_of(run) | {"info": run.info | {"failure": "exit status 143"}}
    batches = (
        one for part in (tables.batches_of(run), [listed], _reports(int(run.duration))) for one in part
    )
    with path.open("wb") as file:
        storage._write(batches, lambda: facts, file)


def measure(title: str, *arguments: str | Path) -> None:
    """Run Python with these arguments, and print that process's peak of resident memory."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0, title
    print(f"{title}: {used.ru_maxrss * 1024 / 1e6:.0f} MB, {used.ru_utime + used.ru_stime:.1f} s of CPU")


def measure_commands(path: Path) -> None:
    """Every command that reads a recording. The comparison is of two weeks."""
    command = ("-m", "gpuwidget")
    measure(f"{path.stem}, summary", *command, "summary", path)
    measure(f"{path.stem}, compare", *command, "compare", path, path, "--label", "a", "--label", "b")
    for kind in ("csv", "json", "html"):
        measure(f"{path.stem}, export as {kind}", *command, "export", path, "--format", kind)
    copy = path.with_name("copy.parquet")
    measure(f"{path.stem}, export as parquet", *command, "export", path, "-o", copy)
    copy.unlink()


def main() -> None:
    plain, ranks = rig.folder / "week.parquet", rig.folder / "week-of-ranks.parquet"
    lines = rig.folder / "week.journal"
    with lines.open("wb") as file:
        file.writelines(journal(WEEK))
    measure("week, sealing and the summary that ends record", "-c", _CLOSING, lines, plain)
    measure("week, summary of its journal", "-m", "gpuwidget", "summary", lines)
    lines.unlink()
    # A child's peak starts at the size of its parent, so this process must stay small.
    subprocess.run([sys.executable, "-m", "benchmarks.week", plain, ranks], check=True)
    measure_commands(plain)
    measure_commands(ranks)


if __name__ == "__main__":
    add_ranks(*map(Path, sys.argv[1:]))
