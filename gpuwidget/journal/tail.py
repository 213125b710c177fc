"""Reads a journal as it grows. It is the one way by which anything live learns of samples."""

import os
from contextlib import suppress
from typing import NamedTuple

from gpuwidget.journal import protocol

BATCH_BYTES = 2 << 20


class Batch(NamedTuple):
    """The whole lines of one read."""

    events: list[protocol.Event]
    samples: list[bytes]
    """Sample and host lines, still as text."""
    start: int
    end: int
    """Where its lines lie in the file."""


class JournalTail:
    """Gives a journal's lines from its start, each one once."""

    def __init__(self, descriptor: int) -> None:
        """The descriptor stays the caller's, and its offset is not moved."""
        self._descriptor = descriptor
        self._offset = 0
        self._events = protocol.EventDecoder()

    def read(self) -> Batch | None:
        """The next whole lines, or None when there are none yet. Damaged events are left out."""
        chunk = os.pread(self._descriptor, min(BATCH_BYTES, self._unread()), self._offset)
        length = chunk.rfind(b"\n") + 1
        if len(chunk) == BATCH_BYTES:
            length = length or len(chunk)  # no line of ours is this long
        if not length:
            return None
        batch = Batch([], [], self._offset, self._offset + length)
        self._offset += length
        for line in chunk[: length - 1].split(b"\n"):
            if line[:1] != protocol.EVENT:
                batch.samples.append(line)
                continue
            with suppress(ValueError):
                if event := self._events.decode(line):
                    batch.events.append(event)
        return batch

    def _unread(self) -> int:
        return max(0, os.fstat(self._descriptor).st_size - self._offset)
