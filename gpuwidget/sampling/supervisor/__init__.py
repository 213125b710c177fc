"""The process that writes the journal. It runs the samplers, and touches no driver itself.

It takes events from the user's processes through the channel, and never waits for them. Times arrive as readings
of monotonic clocks and leave as seconds since sampling began.
"""

from gpuwidget.sampling.supervisor.loop import main

__all__ = ["main"]
