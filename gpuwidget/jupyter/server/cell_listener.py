"""Learns a kernel's cells from the messages that it sends to its pages, so that no code need run in the kernel."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from gpuwidget.instrument.cells import describe_cell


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
            if json.loads(parts[1])["msg_type"] in ("execute_input", "error", "status"):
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
                self._error = content["ename"]
            elif content["execution_state"] == "idle":
                self._finish()

    def _finish(self) -> None:
        cell, error, self.running, self._error = self.running, self._error, None, None
        if cell:
            self._on_finish(cell, error)
