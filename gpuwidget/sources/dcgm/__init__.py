"""NVIDIA's profiling counters before Hopper, through `dcgmi`."""
