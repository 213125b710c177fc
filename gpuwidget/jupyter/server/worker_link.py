"""The server's end of the worker process. It passes the worker's messages on to the pages without decoding them."""

import asyncio
import itertools
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from gpuwidget.cache import log_path, open_log
from gpuwidget.jupyter.server.frames import FRAME_HEADER
from gpuwidget.sampling.children import child_environment, python_command

UNUSED_TIMEOUT = 600.0
"""The seconds after which a stream that no page shows is dropped."""


class Page(Protocol):
    """Whatever receives the worker's messages: a page's WebSocket, or a call that waits for its answer."""

    def deliver(self, payload: bytes) -> None:
        """Take one message."""

    def close(self) -> None:
        """Learn that the worker has ended."""


@dataclass
class _StreamUse:
    """Which pages show a stream, and when the last one left."""

    still_wanted: Callable[[], bool]
    pages: set[int] = field(default_factory=set)
    left_at: float = 0.0


class _Call:
    def __init__(self) -> None:
        self.answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    def deliver(self, payload: bytes) -> None:
        if not self.answer.done():
            self.answer.set_result(payload)

    def close(self) -> None:
        self.deliver(json.dumps({"error": f"The panel's helper process ended; see {log_path()}."}).encode())


class WorkerLink:
    """The worker starts when it is first needed, and ends when nothing has needed it for a while."""

    def __init__(self) -> None:
        self._orders: asyncio.Queue[bytes] | None = None
        self._task: asyncio.Task[None] | None = None
        self._numbers = itertools.count(1)
        self._pages: dict[int, Page] = {}
        self._streams: dict[str, _StreamUse] = {}
        self._notices: dict[str, str | None] = {}

    def wake(self) -> "asyncio.Queue[bytes]":
        """Start the worker if it is not running, and return its queue. Call it early, since starting takes a second."""
        if self._orders is None:
            self._orders = asyncio.Queue()
            self._task = asyncio.create_task(self._run(self._orders))
        return self._orders

    def _order(self, **order: Any) -> None:
        self.wake().put_nowait(json.dumps(order).encode() + b"\n")

    def subscribe(
        self, page: Page, key: str, source: dict[str, Any], still_wanted: Callable[[], bool]
    ) -> int:
        """Send the stream named `key` to a page, and return the page's number.

        As long as `still_wanted()` holds, the stream runs on without any page, so that the next one opens at once.
        """
        number = next(self._numbers)
        self._pages[number] = page
        self._streams.setdefault(key, _StreamUse(still_wanted)).pages.add(number)
        self._order(do="subscribe", page=number, key=key, notice=self._notices.get(key), **source)
        return number

    def unsubscribe(self, number: int) -> None:
        """Stop sending to the page with this number."""
        if self._pages.pop(number, None):
            self._order(do="unsubscribe", page=number)
        for stream in self._streams.values():
            if number in stream.pages:
                stream.pages.remove(number)
                stream.left_at = time.monotonic()

    def request(self, number: int, request: dict[str, Any]) -> None:
        """Pass on a page's request. The reply goes to that page."""
        if number in self._pages:
            self._order(do="request", page=number, request=request)

    def notify(self, key: str, notice: str | None) -> None:
        """Have the stream named `key` show a notice, now or whenever it starts. None takes it back."""
        self._notices[key] = notice
        if key in self._streams:
            self._order(do="notify", key=key, notice=notice)

    async def call(self, name: str, **arguments: Any) -> bytes:
        """The JSON that one of the worker's functions gives: an object with `result` or `error`."""
        number, call = next(self._numbers), _Call()
        self._pages[number] = call
        self._order(do="call", page=number, name=name, arguments=arguments)
        try:
            return await call.answer
        finally:
            self._pages.pop(number, None)

    async def _run(self, orders: "asyncio.Queue[bytes]") -> None:
        process = None
        try:
            with os.fdopen(await asyncio.to_thread(open_log), "ab") as log:
                process = await asyncio.create_subprocess_exec(
                    *python_command("jupyter.server.worker_main", {}),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=log,
                    env=child_environment(),
                    start_new_session=True,  # at Ctrl-C the server asks before it stops, so we must not stop at once
                )
            assert process.stdin
            assert process.stdout
            parts = [
                asyncio.create_task(part)
                for part in (self._read(process.stdout), self._write(process.stdin, orders), self._sweep())
            ]
            try:
                await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for part in parts:
                    part.cancel()
        finally:
            pages, self._pages, self._streams, self._orders = self._pages, {}, {}, None
            for page in pages.values():
                page.close()  # the page then connects again, which starts a new worker
            if process and process.stdin:
                process.stdin.close()
                await process.wait()

    async def _read(self, output: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError):
            while True:
                number, length = FRAME_HEADER.unpack(await output.readexactly(FRAME_HEADER.size))
                payload = await output.readexactly(length)
                if page := self._pages.get(number):
                    page.deliver(payload)

    async def _write(self, pipe: asyncio.StreamWriter, orders: "asyncio.Queue[bytes]") -> None:
        while True:
            pipe.write(await orders.get())

    async def _sweep(self) -> None:
        """Returns when the worker has nothing left to do."""
        while True:
            await asyncio.sleep(UNUSED_TIMEOUT / 4)
            for key, stream in list(self._streams.items()):
                if (
                    not stream.pages
                    and not stream.still_wanted()
                    and time.monotonic() - stream.left_at > UNUSED_TIMEOUT
                ):
                    del self._streams[key]
                    self._order(do="forget", key=key)
            if not self._streams and not self._pages:
                return

    async def close(self) -> None:
        """End the worker, and wait a few seconds for it."""
        if self._task and not self._task.done():
            self._task.cancel()
            await asyncio.wait([self._task], timeout=3)
