"""Watch, record and compare GPUs and MIG slices. Names load on first use, so importing is instant."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuwidget.errors import Error

if TYPE_CHECKING:
    from gpuwidget.analysis.findings import Finding
    from gpuwidget.analysis.runs import runs
    from gpuwidget.analysis.thresholds import Thresholds
    from gpuwidget.comparison import Comparison, compare
    from gpuwidget.instrument.spans import span
    from gpuwidget.instrument.work.counting import count
    from gpuwidget.instrument.work.tracking import track
    from gpuwidget.jupyter.magics import load_ipython_extension
    from gpuwidget.jupyter.panel import Panel
    from gpuwidget.jupyter.watch import watch
    from gpuwidget.loading import load
    from gpuwidget.recording.model import Recording
    from gpuwidget.recording.panel_files import last
    from gpuwidget.recording.recorder import Recorder, record

__version__ = "0.2.0"
__all__ = [
    "Comparison",
    "Error",
    "Finding",
    "Panel",
    "Recorder",
    "Recording",
    "Thresholds",
    "compare",
    "count",
    "last",
    "load",
    "load_ipython_extension",
    "record",
    "runs",
    "span",
    "track",
    "watch",
]

_MODULES = {
    "Comparison": "comparison",
    "Finding": "analysis.findings",
    "Panel": "jupyter.panel",
    "Recorder": "recording.recorder",
    "Recording": "recording.model",
    "Thresholds": "analysis.thresholds",
    "compare": "comparison",
    "count": "instrument.work.counting",
    "last": "recording.panel_files",
    "load": "loading",
    "load_ipython_extension": "jupyter.magics",
    "record": "recording.recorder",
    "runs": "analysis.runs",
    "span": "instrument.spans",
    "track": "instrument.work.tracking",
    "watch": "jupyter.watch",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gpuwidget' has no attribute {name!r}")
    # Kept, since some are used in hot loops.
    globals()[name] = getattr(import_module(f"gpuwidget.{_MODULES[name]}"), name)
    return globals()[name]


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    from gpuwidget.jupyter.server.extension import GPUWidget

    return [{"module": "gpuwidget.jupyter.server.extension", "app": GPUWidget}]


def __dir__() -> list[str]:
    return __all__


if os.environ.get("GPUWIDGET_CHANNELS"):  # this process was started under a recording or a panel
    import_module("gpuwidget.instrument.joining").join_inherited()
