"""The process that reads the drivers. It writes lines to stdout until its stdin closes.

It runs under the supervisor, locally or through srun or ssh, so that a crash here costs only a gap.
Every release keeps `main` at this place, because another node may have another release installed.
"""

from gpuwidget.sampling.sampler.loop import main

__all__ = ["main"]
