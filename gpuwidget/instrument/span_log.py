"""The spans of this process. Slow ones are sent as they begin and finish, and quick ones in batches afterwards."""

import itertools
import os
import threading
from collections import deque
from typing import Any

from gpuwidget.instrument import recipients
from gpuwidget.pacing import Budget

QUICK_SECONDS = 0.2
NAMES_REMEMBERED = 1000
BATCH_SIZE = 2000
BEFORE_THE_START = 1e-6
"""A reading of the clock that every journal stamps as zero."""


class OpenSpan:
    """A span or a cell that has begun."""

    __slots__ = ("cell", "edge", "id", "name", "parent", "start")

    def __init__(
        self, name: str, parent: str | None, start: float, cell: dict[str, Any] | None = None
    ) -> None:
        """`cell` has a cell's `execution_count`, `source_hash` and `text`."""
        self.name, self.parent, self.start, self.cell = name, parent, start, cell
        self.id = ""
        self.edge = False
        """Whether the devices are to be sampled at its two ends."""


class SpanLog:
    """Holds spans until they are sent."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget everything, as a forked child must."""
        self._lock = threading.RLock()
        self._unsent: dict[OpenSpan, bool] = {}
        self._sent: dict[OpenSpan, bool] = {}
        self._finished: deque[tuple[str, str | None, float, float]] = deque()
        self._was_quick: dict[str, bool] = {}
        self._at_once = Budget(100, 10)
        self._ids = map(f"{os.urandom(5).hex()}-{{}}".format, itertools.count())

    @property
    def has_open_spans(self) -> bool:
        """Whether a span that began in this process has yet to finish."""
        return bool(self._unsent or self._sent)

    def is_new(self, name: str) -> bool:
        """Whether no span of this name has finished lately."""
        return name not in self._was_quick

    def deserves_events(self, name: str, now: float) -> bool:
        """Whether a span should be sent as it begins, so that it is on record even if it kills the process."""
        return not self._was_quick.get(name) and self._at_once.spend(now)

    def begin(self, span: OpenSpan, *, at_once: bool) -> None:
        """Note a span's beginning. Unless `at_once`, it is sent only if the span is still open at the next flush."""
        self._unsent[span] = True
        if at_once:
            self._send_beginnings()

    def finish(self, span: OpenSpan, end: float, error: str | None) -> None:
        """Note a span's end. `error` is the type of the exception that ended it."""
        if len(self._was_quick) > NAMES_REMEMBERED:
            self._was_quick.clear()
        self._was_quick[span.name] = end - span.start < QUICK_SECONDS
        if error:  # a batch has no room for it
            self._send_beginnings()
        if self._unsent.pop(span, False):
            if recipients.current:
                self._finished.append((span.name, span.parent, span.start, end))
            return
        with self._lock:
            if self._sent.pop(span, False):  # else it began before a fork, and is the parent's
                recipients.send("finish", end, id=span.id, **({"error": error} if error else {}))

    def flush(self, now: float) -> None:
        """Send the beginnings of the open spans, and the finished ones in batches."""
        self._send_beginnings()
        batches: dict[tuple[str, str | None], list[int]] = {}
        with self._lock:
            finished = [self._finished.popleft() for _ in range(len(self._finished))]
        now = max(now, *(entry[3] for entry in finished[-8:]), 0.0)
        for name, parent, start, end in finished:
            batches.setdefault((name, parent), []).extend((int((now - start) * 1e6), int((now - end) * 1e6)))
        for (name, parent), ago in batches.items():
            for first in range(0, len(ago), 2 * BATCH_SIZE):
                recipients.send(
                    "spans", now, name=name, parent=parent, ago=ago[first : first + 2 * BATCH_SIZE]
                )

    def add_recipient(self, recipient: recipients.Recipient, now: float) -> None:
        """Tell a new recipient of the open spans. They begin now, and the cell at zero, which marks it as cut off."""
        with self._lock:
            self._send_beginnings()
            known = recipient.sender.name in recipients.current
            recipients.current[recipient.sender.name] = recipient
            for span in () if known else list(self._sent):
                _send_beginning(span, recipient, BEFORE_THE_START if span.cell else now)

    def _send_beginnings(self) -> None:
        with self._lock:
            for span in list(self._unsent):
                if self._unsent.pop(span, False):  # atomic, so a span that finishes now goes one way only
                    span.id = next(self._ids)
                    self._sent[span] = True
                    for recipient in list(recipients.current.values()):
                        _send_beginning(span, recipient, span.start)


def _send_beginning(span: OpenSpan, recipient: recipients.Recipient, at: float) -> None:
    fields: dict[str, Any] = {"kind": "span", "parent": span.parent}
    if span.cell:
        fields = {"kind": "cell", **span.cell, "text": span.cell["text"] if recipient.text else None}
    if span.edge:
        fields["edge"] = True
    recipient.sender.send("begin", at, id=span.id, name=span.name, **fields)


span_log = SpanLog()
