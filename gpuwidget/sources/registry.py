"""Which sources a sampler runs."""

from gpuwidget.sources.amd import AmdSource
from gpuwidget.sources.base import Context, Source
from gpuwidget.sources.intel import IntelSource
from gpuwidget.sources.nvml import NvmlSource
from gpuwidget.sources.simulated import SimulatedSource


def open_sources(context: Context) -> list[Source]:
    """Constructors touch no driver: all that can fail or hang happens in `read`."""
    if context.options.simulate:
        return [SimulatedSource(context)]
    return [NvmlSource(context), AmdSource(context), IntelSource(context)]
