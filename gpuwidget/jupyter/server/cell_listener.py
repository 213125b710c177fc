"""Learns a kernel's cells from the messages that it sends to its pages, for as long as it does not report them."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from gpuwidget.instrument.cells import describe_cell

_UNWINDING_SECONDS = 3.0
"""A cell that goes on for longer than this after a traceback has only printed it."""


class RunningCell(NamedTuple):
    """A cell that has begun, with its text already masked."""

    id: str
    start: float
    """A reading of the monotonic clock."""
    execution_count: int
    source_hash: str
    text: str


class CellListener:
    """Calls back when a cell begins or finishes, and when the kernel is asked to shut down."""

    def __init__(
        self,
        manager: Any,
        *,
        on_begin: Callable[[RunningCell], None],
        on_finish: Callable[[RunningCell, str | None], None],
        on_shutdown: Callable[[], None],
    ) -> None:
        """`on_finish` also gets the type of the cell's exception, if it had one."""
        self.running: RunningCell | None = None
        self._error: str | None = None
        self._error_at = 0.0
        self._on_begin, self._on_finish, self._on_shutdown = on_begin, on_finish, on_shutdown
        self._session = manager.session.clone()  # a session refuses a message that it has seen before
        self._stream = manager.connect_iopub()
        self._stream.on_recv(self._hear)

    def close(self) -> None:
        """Stop listening."""
        self._stream.close()

    def forget_cell(self) -> None:
        """Drop the running cell without finishing it, because its kernel has died."""
        self.running = self._error = None

    def _hear(self, frames: list[bytes]) -> None:
        with suppress(ValueError, KeyError, TypeError, IndexError):
            parts = self._session.feed_identities(frames)[1]
            # Most messages are output, which may be large, and is not worth checking or decoding.
            kind = json.loads(parts[1])["msg_type"]
            if kind in ("execute_input", "error", "status") or (
                self._error and kind in ("stream", "execute_result")
            ):
                self._take(self._session.deserialize(parts))

    def _take(self, message: dict[str, Any]) -> None:
        kind, content, request = message["msg_type"], message["content"], message["parent_header"]
        if request.get("msg_type") == "shutdown_request":
            self._on_shutdown()
        elif request.get("subshell_id"):  # a subshell's code runs beside the cells, and is no cell
            return
        elif kind == "execute_input":
            self._finish()
            described = describe_cell(content["code"])
            self.running = RunningCell(
                request["msg_id"], time.monotonic(), content["execution_count"], *described
            )
            self._on_begin(self.running)
        elif self.running and request.get("msg_id") == self.running.id:
            if kind == "error":
                self._error, self._error_at = content["ename"], time.monotonic()
            elif kind != "status":  # The cell went on, so it had only printed that traceback.
                self._error = None
            elif content["execution_state"] == "idle":
                self._finish()

    def _finish(self) -> None:
        cell, error, self.running, self._error = self.running, self._error, None, None
        if cell:
            self._on_finish(cell, error if time.monotonic() - self._error_at < _UNWINDING_SECONDS else None)
