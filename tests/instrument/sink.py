"""Takes a recording's place for this process, so that a test of what is reported starts no helper processes."""

import os
import time

from gpuwidget.instrument.reporter import reporter
from gpuwidget.journal import protocol
from gpuwidget.recording.journal_reader import read_journal


class Sink:
    running = True

    def __init__(self):
        self.name = f"sink-{os.urandom(6).hex()}"
        self._origin = time.monotonic()
        self._lines = []
        self.send("journal", version=protocol.VERSION, columns=protocol.COLUMNS)

    def send(self, event, /, at=None, **fields):
        elapsed = max(0, (at or time.monotonic()) - self._origin)
        self._lines.append(protocol.event_lines(elapsed, "", event, **fields).encode())

    @property
    def journal(self):
        reporter.flush()
        return b"".join(self._lines)

    @property
    def recording(self):
        end = protocol.event_lines(time.monotonic() - self._origin + 1, "", "end", interrupted=False)
        return read_journal([self.journal, end.encode()], "sink")


def amounts(recording):
    return recording.work.groupby("unit")["amount"].sum().to_dict()


def parents(recording):
    return list(zip(recording.spans["name"], recording.spans["parent"], strict=True))


def by_phase(recording):
    return {
        phase: rows.groupby("unit")["amount"].sum().to_dict()
        for phase, rows in recording.work.groupby("phase")
    }
