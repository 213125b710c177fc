"""What the benchmarks share: the stand-in node, a real kernel, and exact CPU times."""

import itertools
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil
from jupyter_client.manager import start_new_kernel

from tests.standin.driver import LOAD, Driver, Unit, build

SERVED = """
from gpuwidget.jupyter import registry
served = registry.Registry(registry.own_connection_file())
served.create(text=True)
served.note_sidebar()
"""
"""Code that tells a kernel what a server with the sidebar would, so that it leaves the panel's stream to that."""

driver: Driver | None = None
folder = Path()
_units: list[Unit] = []
_names = itertools.count()


def prepare(scratch: str, *, real: bool) -> None:
    global driver, folder
    folder = Path(scratch)
    os.environ["XDG_CACHE_HOME"] = scratch
    if not real:
        driver = Driver(build(folder), folder / "state")
        os.environ.update(driver.environment)
        threading.Thread(target=_stir, daemon=True).start()


def _stir() -> None:
    """Constant values would flatter everything that compresses or skips what has not changed."""
    while True:
        for unit in _units:
            noisy = (
                "gpu_util",
                "sm_active",
                "engine_active",
                "tensor_active",
                "dram_active",
                "power",
                "pcie_rx",
            )
            unit.set(**{name: LOAD[name] * random.gauss(1, 0.05) for name in noisy})
        time.sleep(0.5)


def node(*, slices: int = 0, delays: Mapping[str, float] | None = None) -> None:
    """Eight H100s with a process each, whole or cut. `delays` are the seconds that driver calls take."""
    if driver:
        _units.clear()
        driver.clear()
        for number in range(8):
            board = driver.gpu().run((4_000_000 + number, 1 << 30)).slow(**delays or {})
            _units.extend([board, *(driver.slice(board, "1g.10gb", slot=n, gi=n + 7) for n in range(slices))])


def new_path() -> Path:
    return folder / f"run-{next(_names)}.parquet"


def cpu_percent(*groups: Sequence[psutil.Process], seconds: float) -> list[float]:
    """Percent of one core for each group, over the same seconds, from each process's CPU clock."""

    def used(group: Sequence[psutil.Process]) -> float:
        # This is clock_getcpuclockid(3). Unlike a sum over the threads, it keeps the time of those that have ended.
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in group)

    before = [used(group) for group in groups]
    time.sleep(seconds)
    return [100 * (used(group) - start) / seconds for group, start in zip(groups, before, strict=True)]


@contextmanager
def kernel() -> Iterator[Callable[[str], str]]:
    """A real kernel, as a function that runs a cell and returns what it printed."""
    manager, client = start_new_kernel(cwd=folder)

    def run(code: str) -> str:
        printed = []

        def collect(message: dict) -> None:
            content = message["content"]
            assert message["msg_type"] != "error", content["evalue"]
            printed.append(content.get("text", "") if content.get("name") == "stdout" else "")

        client.execute_interactive(code, output_hook=collect)
        return "".join(printed)

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
