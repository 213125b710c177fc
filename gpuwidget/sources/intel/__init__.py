"""Intel GPUs under i915 and xe, from what an ordinary user may read: DRM fdinfo and sysfs."""

from gpuwidget.sources.intel.source import IntelSource

__all__ = ["IntelSource"]
