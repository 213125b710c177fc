"""Runs the real sampler in the test's own process, on a clock that jumps from tick to tick.

It costs a twentieth of a recording through the child processes, but cannot show a hang, a crash or a thread's work.
"""

import os
import threading
import time
from dataclasses import asdict
from unittest import mock

from gpuwidget.journal import protocol
from gpuwidget.options import check_options
from gpuwidget.recording.journal_reader import read_journal
from gpuwidget.sampling.sampler.loop import Sampler


class Sampling:
    """It stands in for the supervisor. Its clock starts at 0, so the sampler's lines are already a journal's."""

    def __init__(self, **options):
        self._options, self.now = check_options(**options), 0.0
        self._lines = [
            protocol.event_lines(0, "", "journal", version=protocol.VERSION, columns=protocol.COLUMNS),
            protocol.event_lines(0, "", "sampling"),
        ]
        self.send_tick, self.trace = self._lines.append, None
        settings = {"options": asdict(self._options), "root": os.getpid(), "suspects": {}}
        self._sampler = Sampler(settings, "node", self)
        self._sampler._watchdog.thread = threading.current_thread()
        with self._clock():
            self._sampler._prime()

    def _clock(self):
        real, caller = time.monotonic, threading.current_thread()

        def monotonic():
            return self.now if threading.current_thread() is caller else real()

        return mock.patch("time.monotonic", monotonic)

    def tick(self, count=1):
        """Gives all that is recorded so far."""
        with self._clock():
            for _ in range(count):
                self.now += self._options.interval
                self._sampler._tick(None)
        return read_journal(["".join(self._lines).encode()], "journal")

    def close(self):
        for source in self._sampler._sources:
            source.close()
