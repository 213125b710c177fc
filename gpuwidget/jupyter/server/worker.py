"""Runs panels' streams for a server or a kernel, and answers its calls. worker_main.py makes a process of it."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from gpuwidget.errors import Error
from gpuwidget.jupyter import picture
from gpuwidget.jupyter.server.frames import FRAME_HEADER, pack
from gpuwidget.live.child_call import call_in_child
from gpuwidget.live.feed import FeedOpener
from gpuwidget.live.stream import Stream, sentence
from gpuwidget.text import to_json


def _list_folder(folder: str) -> object:
    from gpuwidget.analysis.runs.quick_list import list_folder

    return list_folder(Path(folder))


def _list_parts(path: str) -> object:
    from gpuwidget.analysis.runs.quick_list import list_parts

    return list_parts(Path(path))


def _compare(runs: list[dict[str, Any]]) -> object:
    from gpuwidget.analysis.compare import compare_runs
    from gpuwidget.analysis.compare.inputs import Given
    from gpuwidget.report.comparison import comparison_page

    given = [Given(run["path"], {"label": run["label"]}) for run in runs]
    spans = [run["span"] for run in runs]
    if any(spans) and not all(spans):
        raise Error("Choose a part of every run, or of none: a part cannot be ranked against a whole run.")
    return comparison_page(compare_runs(given, span=spans, whole_first=True))


def _picture(**source: Any) -> object:
    """Every save of a notebook asks for one. A child reads the whole run for it, and then gives the memory back."""
    return call_in_child(picture.draw_file, source, niceness=0)[0]


_CALLS: dict[str, Callable[..., object]] = {
    "list_folder": _list_folder,
    "list_parts": _list_parts,
    "compare": _compare,
    "picture": _picture,
}


class _Subscriber:
    """One page's subscription to a stream."""

    def __init__(self, stream: Stream, write: Callable[[bytes], None]) -> None:
        self.stream, self._write, self._left = stream, write, False

    def send(self, content: dict[str, Any], buffers: list[bytes]) -> None:
        self._write(pack(content, buffers))

    def subscribe(self, *, touch: bool) -> None:
        self.stream.subscribe(self.send, touch=touch)
        if self._left:  # the page left while its recording was being opened
            self.leave()

    def leave(self) -> None:
        self._left = True
        self.stream.unsubscribe(self.send)


class Worker:
    """Carries out the orders of a server or a kernel. All the pages that show one panel share one stream."""

    def __init__(self, output: BinaryIO) -> None:
        self._output, self._writing = output, threading.Lock()
        self._streams: dict[str, Stream] = {}
        self._notices: dict[str, str | None] = {}
        self._pages: dict[int, _Subscriber] = {}
        self.threads = ThreadPoolExecutor(16)

    def _write(self, number: int, payload: bytes) -> None:
        with self._writing, suppress(ConnectionError):
            self._output.write(FRAME_HEADER.pack(number, len(payload)) + payload)
            self._output.flush()

    def take(self, order: dict[str, Any]) -> None:
        """Carry out one order. What takes time goes to a thread, so that other orders need not wait."""
        number, key = order.get("page", 0), order.get("key", "")
        match order["do"]:
            case "subscribe":
                self._notices[key] = order["notice"]
                if number not in self._pages:  # else a widget starts over
                    self._pages[number] = _Subscriber(self._stream(order), partial(self._write, number))
                self.threads.submit(self._pages[number].subscribe, touch=order.get("touch", True))
            case "unsubscribe" if number in self._pages:
                self._pages.pop(number).leave()
            case "request" if number in self._pages:
                page = self._pages[number]
                self.threads.submit(page.stream.answer, order["request"], page.send)
            case "notify":
                self._notices[key] = order["notice"]
            case "forget" if key in self._streams:
                self._streams.pop(key).close()
            case "call":
                self.threads.submit(self._call, number, order["name"], order["arguments"])

    def _stream(self, order: dict[str, Any]) -> Stream:
        key = order["key"]
        if key not in self._streams:
            source = FeedOpener(order["mode"], Path(order["path"]), order["label"], hints=order["hints"])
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
