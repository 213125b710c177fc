"""Journals that a test writes second by second, and a page that keeps what their stream sends."""

import json
from collections import defaultdict

import numpy as np

from gpuwidget.journal import protocol
from gpuwidget.live.feed import FeedOpener
from gpuwidget.live.stream import Stream
from gpuwidget.metrics import METRICS
from gpuwidget.text import to_json
from gpuwidget.units import GIB
from tests.analysis.runs import gpu

H100 = {"name": "NVIDIA H100 80GB HBM3", "mem_total": 81559 << 20, "sm_count": 132, "power_limit": 700.0}
BUSY = {"gpu_util": 95, "sm_active": 80, "tensor_active": 40, "mem_used": 6 * GIB}
IDLE = {"gpu_util": 0, "sm_active": 0, "tensor_active": 0, "mem_used": GIB // 2}


class Journal:
    """Its `now` is also the clock of its streams. Its writer is on another host."""

    def __init__(self, path, devices=1, interval=1.0):
        self.path, self.interval, self.now, self._spans = path, interval, 0.0, 0
        self.devices = [gpu(n, **H100) for n in range(devices)] if isinstance(devices, int) else devices
        self._file = path.open("wb", buffering=0)
        self.event("journal", version=protocol.VERSION, columns=protocol.COLUMNS)
        self.event("writer", host="elsewhere", channel="none")
        self.event("info", label="run", interval=interval)
        for device in self.devices:
            self.event("device", device=device.id, chosen=True, **vars(device))
        self.event("sampling")

    def event(self, event, /, at=None, **fields):
        self._file.write(protocol.event_lines(self.now if at is None else at, "", event, **fields).encode())

    def tick(self, values, dt=None):
        """`values` are every device's, or a list with each one's."""
        dt = dt or self.interval
        self.now = round(self.now + dt, 3)
        each = [values] * len(self.devices) if isinstance(values, dict) else values
        lines = (protocol.sample_line(self.now, d.id, dt, v) for d, v in zip(self.devices, each, strict=True))
        self._file.write("".join(lines).encode())

    def run(self, seconds, values, page=None):
        for _ in range(round(seconds / self.interval)):
            self.tick(values)
            if page:
                page.stream.turn()

    def loop(self, seconds, waiting, page=None):
        """A loop that waits for its loader for a share of each second, at line 4 of cell 1."""
        for _ in range(seconds):
            self.tick(BUSY | {"gpu_util": 100 - 100 * waiting, "sm_active": 85 - 85 * waiting})
            self.report(waiting)
            if page:
                page.stream.turn()

    def report(self, waiting, **fields):
        """What such a loop says of its last second."""
        shared = {"dt": 1, "node": "n0", "pid": 7, "phase": "train"} | fields
        self.event("work", unit="steps", amount=10, waiting=waiting, source="torch", **shared)
        self.event("stacks", where="[1]:4", text="decode(path)", activity="data", seconds=waiting, **shared)
        self.event("stacks", where="[1]:9", activity="gpu_wait", seconds=1 - waiting, **shared)

    def use(self, *numbers):
        for number in numbers:
            self.event("processes", device=self.devices[number].id, list=[[7, "python", GIB, True]])

    def begin(self, name, at=None, kind="span", **fields):
        self._spans += 1
        self.event("begin", at, id=self._spans, name=name, kind=kind, **fields)
        return self._spans

    def cell(self, count, text="train()"):
        return self.begin(f"cell {count}", kind="cell", execution_count=count, text=text)

    def finish(self, span, at=None, **fields):
        self.event("finish", at, id=span, **fields)

    def end(self, **fields):
        self.event("end", **{"interrupted": False} | fields)

    def close(self):
        self._file.close()

    def page(self, mode="local", idle_timeout=1e9):
        target = self.path.with_suffix("") if mode == "follow" else self.path
        return Page(Stream(FeedOpener(mode, target, clock=lambda: self.now), idle_timeout))


class Page:
    """Folds updates together as js/src/panel/store.ts does."""

    def __init__(self, stream):
        self.stream, self.messages, self.reply = stream, 0, None
        stream.subscribe(self.receive)

    def receive(self, content, buffers):
        message = json.loads(to_json(content))
        self.messages += 1
        if message["type"] == "reply":
            self.reply = message | {"buffers": buffers}
            return
        if message["snapshot"]:
            self.devices, self.entries, self._blocks = {}, {}, defaultdict(bytes)
        self.status = message.get("status") or self.status
        self.devices |= {device["number"]: device for device in message["devices"]}
        self.entries |= {entry["key"]: entry for entry in message["entries"]}
        for key in message["dropped"]:
            self.entries.pop(key, None)
        for name, buffer in zip(message["blocks"], buffers, strict=True):
            self._blocks[name] += buffer

    def rows(self, block="raw"):
        width = {"raw": len(METRICS), "merged": 3 * len(METRICS), "speed": 1}[block]
        return np.frombuffer(self._blocks[block], "<f4").reshape(-1, 4 + width)

    def entry(self, name):
        return next(entry for entry in self.entries.values() if entry["name"] == name)

    @property
    def headlines(self):
        return " ".join(finding["headline"] for finding in self.status["diagnosis"]["findings"])

    def ask(self, kind, **request):
        self.stream.answer({"type": kind, "id": 1} | request, self.receive)
        return self.reply

    def figures(self, *range_or_entry):
        subject = {"entry": range_or_entry[0]}
        if len(range_or_entry) == 2:
            subject = {"range": dict(zip(("start", "end"), range_or_entry, strict=True))}
        return self.ask("figures", devices=list(self.devices), metrics=list(METRICS), **subject)["result"]
