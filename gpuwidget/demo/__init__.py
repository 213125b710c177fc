"""The workload of the demo notebook: a small load on a real GPU, or else the simulated source."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

SECONDS = 12.0
"""About how long the first of the two runs takes."""
_SIZE = 4096


class DemoRun(NamedTuple):
    """One of the demo's two runs: its label, the `simulate` option to record it with, and its work."""

    label: str
    simulate: str | bool
    train: Callable[[], None]


class Demo(NamedTuple):
    """The two runs, a sentence that says what they are, and whether their devices are made up."""

    explanation: str
    simulate: bool
    first: DemoRun
    second: DemoRun


def prepare(seconds: float = SECONDS) -> Demo:
    """Two ways to do the same work: in two precisions on a real GPU, or on a simulated GPU and slice."""
    cause = "Neither torch nor CuPy is installed"
    for library, steps in (("torch", _torch_step), ("CuPy", _cupy_step)):
        try:
            with suppress(ImportError):
                return _real(library, steps("float32"), steps("float16"), seconds)
        except Exception as error:  # each library has its own errors for a missing driver or GPU
            cause = f"{library} finds no usable GPU ({str(error).partition(chr(10))[0][:80]})"
    return Demo(
        f"{cause}, so this demo uses SIMULATED data: a whole H100 and a MIG slice of one.",
        True,
        DemoRun("whole GPU", "gpu", lambda: time.sleep(seconds)),
        DemoRun("slice", "slice", lambda: time.sleep(1.3 * seconds)),
    )


def _real(library: str, single: Callable[[], object], half: Callable[[], object], seconds: float) -> Demo:
    single()  # the first calls load kernels
    half()
    started = time.perf_counter()
    single()
    count = max(1, round(seconds / (time.perf_counter() - started)))

    def repeat(step: Callable[[], object]) -> None:
        for _ in range(count):
            step()

    return Demo(
        f"Watching your real GPU, under matrix products from {library}.",
        False,
        DemoRun("float32", False, lambda: repeat(single)),
        DemoRun("float16", False, lambda: repeat(half)),
    )


def _torch_step(precision: str) -> Callable[[], object]:
    import torch

    matrix = torch.rand(_SIZE, _SIZE, device="cuda", dtype=getattr(torch, precision))
    return lambda: (matrix @ matrix)[0, 0].item()  # reading a value waits for the GPU


def _cupy_step(precision: str) -> Callable[[], object]:
    import cupy

    matrix = cupy.random.rand(_SIZE, _SIZE).astype(precision)
    return lambda: (matrix @ matrix)[0, 0].item()
