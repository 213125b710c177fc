"""The process that runs the server's streams, so that no table is read in its event loop. It ends with its input."""

import json
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from gpuwidget.cache import log_to_stderr
from gpuwidget.jupyter.server.worker_link import FRAME_HEADER, pack
from gpuwidget.live.feed import FeedOpener
from gpuwidget.live.stream import Stream, sentence
from gpuwidget.text import to_json


def _list_folder(folder: str) -> object:
    from gpuwidget.analysis.runs.quick_list import list_folder

    return list_folder(Path(folder))


def _compare(paths: list[str]) -> object:
    from gpuwidget.analysis.compare import compare_runs
    from gpuwidget.report.comparison import comparison_page

    return comparison_page(compare_runs(paths, whole_first=True))


_CALLS: dict[str, Callable[..., object]] = {"list_folder": _list_folder, "compare": _compare}


class _Subscriber:
    """One page's subscription to a stream."""

    def __init__(self, stream: Stream, write: Callable[[bytes], None]) -> None:
        self.stream, self._write, self._left = stream, write, False

    def send(self, content: dict[str, Any], buffers: list[bytes]) -> None:
        self._write(pack(content, buffers))

    def subscribe(self) -> None:
        self.stream.subscribe(self.send)
        if self._left:  # the page left while its recording was being opened
            self.leave()

    def leave(self) -> None:
        self._left = True
        self.stream.unsubscribe(self.send)


class Worker:
    """Carries out the orders of `WorkerLink`. All the pages that show one panel share one stream."""

    def __init__(self, output: BinaryIO) -> None:
        self._output, self._writing = output, threading.Lock()
        self._streams: dict[str, Stream] = {}
        self._notices: dict[str, str | None] = {}
        self._pages: dict[int, _Subscriber] = {}
        self.threads = ThreadPoolExecutor(16)

    def _write(self, number: int, payload: bytes) -> None:
        with self._writing, suppress(BrokenPipeError):
            self._output.write(FRAME_HEADER.pack(number, len(payload)) + payload)
            self._output.flush()

    def take(self, order: dict[str, Any]) -> None:
        """Carry out one order. What takes time goes to a thread, so that other orders need not wait."""
        number, key = order.get("page", 0), order.get("key", "")
        match order["do"]:
            case "subscribe":
                self._notices[key] = order["notice"]
                page = self._pages[number] = _Subscriber(
                    self._stream(order), lambda payload: self._write(number, payload)
                )
                self.threads.submit(page.subscribe)
            case "unsubscribe":
                self._pages.pop(number).leave()
            case "request":
                page = self._pages[number]
                self.threads.submit(page.stream.answer, order["request"], page.send)
            case "notify":
                self._notices[key] = order["notice"]
            case "forget":
                self._streams.pop(key).close()
            case "call":
                self.threads.submit(self._call, number, order["name"], order["arguments"])

    def _stream(self, order: dict[str, Any]) -> Stream:
        key = order["key"]
        if key not in self._streams:
            source = FeedOpener(order["mode"], Path(order["path"]), order["label"])
            stream = self._streams[key] = Stream(source, order["idle_timeout"], lambda: self._notices[key])
            if order["mode"] != "saved":
                threading.Thread(target=stream.run, daemon=True).start()
        # The kernel may have taken the panel over, with a timeout of its own.
        self._streams[key].idle_timeout = order["idle_timeout"]
        return self._streams[key]

    def _call(self, number: int, name: str, arguments: dict[str, Any]) -> None:
        try:
            answer = {"result": _CALLS[name](**arguments)}
        except Exception as error:
            answer = {"error": sentence(error)}
        self._write(number, to_json(answer).encode())


def main(settings: str) -> None:
    """The process's entry point. It reads an order from each line of standard input."""
    log_to_stderr()
    os.nice(5)  # the server and the user's work come first
    worker = Worker(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # a stray print must not land among the frames
    for line in sys.stdin.buffer:
        worker.take(json.loads(line))
    worker.threads.shutdown(cancel_futures=True)  # a Save that has begun is finished
    os._exit(0)
