"""NVIDIA GPUs and MIG slices, through NVML."""

from gpuwidget.sources.nvml.source import NvmlSource

__all__ = ["NvmlSource"]
