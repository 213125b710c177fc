"""Folds a journal's lines into its state. Whatever reads a journal, live or whole, does so through this."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuwidget.journal import protocol
from gpuwidget.journal.state import JournalState

CHUNK_BYTES = 2 << 20
_END_BYTES = 4096

OnEvent = Callable[[protocol.Event], None] | None


class RowLines(NamedTuple):
    """The sample and host lines of one stretch of a journal. They stay text, since readers parse them in bulk."""

    samples: list[bytes]
    host: list[bytes]


class JournalFollower:
    """Applies each event to `state`, then hands it to the reader's `on_event`, and gives the rows back.

    An event that cannot be decoded, or whose fields make `state` or `on_event` raise one of `protocol.DAMAGE`,
    is skipped and counted in `damaged`. It costs no other line.
    """

    def __init__(self) -> None:
        self.state = JournalState()
        self.damaged = 0
        self.offset = 0
        """How many bytes of the file `follow` has taken."""
        self._decoder = protocol.EventDecoder()

    def take(self, lines: Iterable[bytes], on_event: OnEvent = None) -> RowLines:
        """Fold in the journal's next lines, which have no newlines."""
        rows = RowLines([], [])
        for line in lines:
            kind = line[:2]
            if kind == b"s,":
                rows.samples.append(line)
            elif kind == b"h,":
                rows.host.append(line)
            elif kind == b"e,":
                try:
                    if event := self._decoder.decode(line):
                        self.state.apply(event)
                        if on_event:
                            on_event(event)
                except protocol.DAMAGE:
                    self.damaged += 1
            elif not (kind[:1].islower() and kind.endswith(b",")):  # a later release may add kinds of lines
                self.damaged += 1
        return rows

    def follow(self, descriptor: int, on_event: OnEvent = None) -> Iterator[RowLines]:
        """Fold in the whole lines that the file has gained since the last call, a chunk at a time.

        The descriptor's own offset, which the journal's writer may share, is not moved.
        """
        while (unread := os.fstat(descriptor).st_size - self.offset) > 0:
            chunk = os.pread(descriptor, min(CHUNK_BYTES, unread), self.offset)
            length = chunk.rfind(b"\n") + 1
            if len(chunk) == CHUNK_BYTES:
                length = length or len(chunk)  # no line of ours is this long, so it will never be whole
            if not length:
                return
            self.offset += length
            yield self.take(chunk[: length - 1].split(b"\n"), on_event)

    def catch_up(self, descriptor: int) -> None:
        """Fold in all that the file has gained since the last call, for a reader that wants no rows."""
        for _ in self.follow(descriptor):
            pass


class NewestSamples(JournalFollower):
    """A follower that keeps each device's newest sample. It needs neither numpy nor pyarrow."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, dict[str, float]] = {}
        """The known values by device and metric, with the sample's `elapsed`."""

    def take(self, lines: Iterable[bytes], on_event: OnEvent = None) -> RowLines:
        """As `JournalFollower.take`."""
        rows = super().take(lines, on_event)
        newest = {tuple(line.split(b",", 3)[2:3]): line for line in rows.samples}
        for line in newest.values():
            with suppress(ValueError):
                device, values = protocol.parse_sample(line, self.state.columns)
                self.values[device] = values
        return rows


def state_at_both_ends(path: Path) -> JournalState:
    """What the first and last few events say, such as who writes a journal and whether it has ended."""
    with path.open("rb") as file:
        first = file.read(_END_BYTES)
        start = file.seek(max(len(first), os.fstat(file.fileno()).st_size - _END_BYTES))
        last = file.read()
    follower = JournalFollower()
    # Joined across a gap, the halves of two events could read as one.
    for text in [first + last] if start == len(first) else [first, last.partition(b"\n")[2]]:
        follower._decoder = protocol.EventDecoder()
        follower.take(text.split(b"\n")[:-1])
    return follower.state
