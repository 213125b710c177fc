"""Reads torch's peak memory before the program resets it, so that a spike between two looks is not lost."""

from typing import Any

from gpuwidget.instrument.adapters.patching import Patches
from gpuwidget.instrument.reporter import reporter

_RESET = "reset_peak_memory_stats"


def attach(backend: Any, patches: Patches) -> None:
    """Watch the reset in `backend`, which is `torch.cuda` or its like, and in its `memory`, which others call."""
    if hasattr(memory := getattr(backend, "memory", None), _RESET):
        patches.observe(memory, _RESET, lambda *_, **__: reporter.keep_peaks())
        patches.replace(backend, _RESET, getattr(memory, _RESET))
    elif hasattr(backend, _RESET):
        patches.observe(backend, _RESET, lambda *_, **__: reporter.keep_peaks())
