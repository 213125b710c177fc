"""AMD GPUs, through amdgpu's sysfs files and KFD, the kernel side of ROCm."""

from gpuwidget.sources.amd.source import AmdSource

__all__ = ["AmdSource"]
