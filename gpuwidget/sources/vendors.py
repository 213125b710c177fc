"""Which sources a sampler runs."""

import ctypes

from gpuwidget.sources.amd.source import AmdSource
from gpuwidget.sources.base import DeviceSource, Reading, SourceContext, UnavailableError
from gpuwidget.sources.intel.source import IntelSource
from gpuwidget.sources.simulated import SimulatedSource


def open_sources(context: SourceContext) -> list[DeviceSource]:
    """A source for each vendor. No driver is touched yet: all that can fail or hang happens in `read`."""
    if context.options.simulate:
        return [SimulatedSource(context)]
    return [_nvidia(context), AmdSource(context), IntelSource(context)]


def _nvidia(context: SourceContext) -> DeviceSource:
    try:
        from gpuwidget.sources.nvml.source import NvmlSource
    except (ImportError, AttributeError):  # several packages install a module called pynvml
        return _ShadowedNvml()
    return NvmlSource(context)


class _ShadowedNvml:
    name = "nvml"
    driver: str | None = None

    def read(self, now: float) -> list[Reading]:
        try:
            ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            raise UnavailableError("No NVIDIA driver was found (libnvidia-ml.so.1).", absent=True) from None
        raise UnavailableError(
            "NVIDIA GPUs cannot be read: the module pynvml is missing, or an old package has replaced it. "
            "Run `pip uninstall pynvml nvidia-ml-py3`, then `pip install --force-reinstall nvidia-ml-py`."
        )

    def close(self) -> None:
        pass
