"""The supervisor's loop, which serves the samplers, the user's processes and the journal."""

import json
import os
import selectors
import signal
import socket
import time
from typing import Any

from gpuwidget.cache import log_to_stderr
from gpuwidget.journal import protocol
from gpuwidget.journal.writer import JournalWriter
from gpuwidget.pacing import Every
from gpuwidget.sampling.channel import Listener, Peer
from gpuwidget.sampling.children import child_environment
from gpuwidget.sampling.launcher import Launcher, NothingToSampleError
from gpuwidget.sampling.remote.slurm import SlurmLauncher
from gpuwidget.sampling.remote.ssh import SshLauncher
from gpuwidget.sampling.supervisor.cell_handover import CellHandover
from gpuwidget.sampling.supervisor.journal_buffer import JournalBuffer
from gpuwidget.sampling.supervisor.program import Suspensions, WatchedProgram
from gpuwidget.sampling.supervisor.sampler_pool import SamplerPool

STOP_TIMEOUT = 2.5
DRAIN_TIMEOUT = 0.5
_CHOOSE_DEVICES = ("_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
_TIMED = ("begin", "spans", "work", "stacks")
"""The events in which a program tells how it spends its time."""
GATHER_SECONDS = 0.05
PANEL_JOURNAL_LIMIT = 500 << 20
"""A panel's journal lies in the home folder, which often has a quota, so its sampling ends at this size."""
SLOW_DOWN_FROM, SLOW_DOWN_EVERY = 200 << 20, 50 << 20
"""To put that end off, a local panel doubles its interval at the first size, and again after each further step."""


class Supervisor:
    """One loop that serves the samplers, the channel and the journal."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        options, self._watched = settings["options"], WatchedProgram(settings["root"])
        launcher = (
            SlurmLauncher(options, text=settings["text"])
            if options["job"]
            else SshLauncher(options)
            if options["hosts"]
            else Launcher(options, self._watched.pid)
        )
        launcher.relay(settings["channel"])
        self._journal = JournalWriter(settings["journal"], sync=not settings["for_panel"])
        self._selector = selectors.DefaultSelector()
        self._channel = Listener(
            settings["listener"], self._selector, self._take, self._take_report, self._lose
        )
        self._owner: Peer | None = None
        self._cells = CellHandover()
        self._buffer = JournalBuffer()
        self._samplers = SamplerPool(launcher, self._selector, self._buffer)
        elsewhere = options["hosts"] or options["job"] not in (
            None,
            "current",
            os.environ.get("SLURM_JOB_ID"),
        )
        self._suspensions = Suspensions(None if elsewhere else self._watched.pid, self._buffer)
        self._options = options
        self._sampler_environment: dict[str, str] | None = None
        self._next_launcher: Launcher | None = None
        self._remote = launcher.remote
        self._gather = GATHER_SECONDS if launcher.remote else 0.0
        self._tending = Every(protocol.BEAT_SECONDS)
        self._life_check = Every(2.0)  # a program's connection usually tells of its end first
        self._ending: dict[str, Any] | None = None
        self._ended_at = 0.0
        self._slow_down_at = SLOW_DOWN_FROM

    def run(self) -> None:
        """Serve until told to stop or the watched process ends, then write the end of the journal."""
        # Slurm sends a job's warning signals to all its processes.
        for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self._end(time.monotonic(), interrupted=True))
        signal.signal(signal.SIGCONT, lambda *_: self._suspensions.note_continued())
        self._buffer.say("journal", version=protocol.VERSION, columns=protocol.COLUMNS)
        self._buffer.say("writer", host=socket.gethostname(), channel=self._settings["channel"])
        if not self._remote:
            self._buffer.say("info", **self._watched.memory_limit())
        while self._ending is None:
            self._serve()
            if self._life_check.due(time.monotonic()) and not self._watched.alive:
                self._read(0)  # it may have said why it ends
                self._end_with_watched()
        self._samplers.stop(time.monotonic())
        deadline = time.monotonic() + STOP_TIMEOUT
        while self._samplers.running and time.monotonic() < deadline:
            self._serve()
        deadline = time.monotonic() + DRAIN_TIMEOUT
        while self._read(0) and time.monotonic() < deadline:  # the last words of the program's processes
            pass
        self._suspensions.check(self._ended_at, last=True)
        if self._watched.out_of_memory:
            self._buffer.say("info", out_of_memory=True)
        self._buffer.event(self._ended_at, "", "end", self._ending)
        self._write()
        self._channel.announce("goodbye")

    def _serve(self) -> None:
        calm = self._samplers.calm
        if not calm or self._tending.due(time.monotonic()):
            self._tend()
            calm = self._samplers.calm
        self._buffer.follow_wall_clock()
        self._write()
        calm = calm and self._ending is None
        if self._read(1.1 if calm else 0.02 if self._ending else 0.05):
            # Many nodes' lines make one write.
            deadline = time.monotonic() + self._gather
            while (left := deadline - time.monotonic()) > 0:
                self._read(left)

    def _tend(self) -> None:
        if self._ending is None:
            self._suspensions.check(time.monotonic())
            self._channel.finish_orphans(time.monotonic())
            if self._settings["for_panel"]:
                self._bound_journal()
        if self._next_launcher and not self._samplers.running and self._ending is None:
            self._buffer.say("options")
            self._samplers = SamplerPool(self._next_launcher, self._selector, self._buffer)
            self._next_launcher = None
        try:
            self._samplers.tend(time.monotonic())
        except NothingToSampleError as over:
            self._end(over.at or time.monotonic(), interrupted=over.interrupted, reason=over.reason)
            if over.interrupted and over.reason:
                self._buffer.say("notice", key="job", message=over.reason)

    def _bound_journal(self) -> None:
        """Sample a panel less often as its journal grows, and end it at the limit."""
        size = self._journal.size
        if size >= PANEL_JOURNAL_LIMIT:
            reason = (
                f"Sampling has ended, because the panel's journal has reached {PANEL_JOURNAL_LIMIT >> 20} MB."
            )
            self._buffer.say("notice", key="size", message=f"{reason} Save the panel, and start a new one.")
            self._end(time.monotonic(), interrupted=False, reason=reason)
        elif size >= self._slow_down_at and not self._remote:
            self._slow_down_at = size + SLOW_DOWN_EVERY
            interval = 2 * self._options["interval"]
            self._restart_sampler(self._options | {"interval": interval}, self._sampler_environment)
            self._buffer.say("info", interval=interval)
            message = (
                f"The panel's journal has passed {size >> 20} MB, so it now samples every {interval:g} s."
            )
            self._buffer.say("notice", key="size", message=message)

    def _read(self, seconds: float) -> bool:
        ready = self._selector.select(seconds)
        for key, _ in ready:
            key.data()
        return bool(ready)

    def _end(self, at: float, *, interrupted: bool, reason: str | None = None) -> None:
        if self._ending is None:
            self._ending, self._ended_at = {"interrupted": interrupted, "reason": reason}, at

    def _end_with_watched(self) -> None:
        if self._ending is None and self._settings["for_panel"]:
            self._buffer.say("info", ended="kernel_died")
        self._end(time.monotonic(), interrupted=True)

    def _take(self, peer: Peer, event: protocol.Event) -> None:
        if event.name == "stop":
            self._end(event.time, interrupted=event.fields["interrupted"])
        elif event.name == "own":
            self._owner = peer
        elif event.name == "wrapper":
            self._suspensions.wraps = True
        elif event.name == "options":
            self._change_options(event.fields["options"], event.fields["environment"])
        elif kept := self._cells.filter(event) if event.name in ("begin", "finish") else event:
            if kept.name in _TIMED:
                self._start_panels_time()
            self._samplers.sample_edge(kept)
            self._buffer.event(*kept)

    def _take_report(self, at: float, rest: bytes) -> None:
        self._start_panels_time()
        self._buffer.lines.append(protocol.report_line(self._buffer.elapsed(at), "", rest))

    def _start_panels_time(self) -> None:
        """If a slow driver has kept sampling from starting, the cells that run meanwhile still get lengths."""
        if self._settings["for_panel"] and not self._remote:
            self._buffer.count_from(self._settings["asked_at"])

    def _lose(self, peer: Peer) -> None:
        if peer is self._owner:
            self._end_with_watched()

    def _change_options(self, options: dict[str, Any], environment: dict[str, str]) -> None:
        """Restart the sampler if these options, or the variables that choose devices, differ from its own."""
        masks = {name for name in (*environment, *os.environ) if name.endswith(_CHOOSE_DEVICES)}
        if options != self._options or any(environment.get(n) != os.environ.get(n) for n in masks):
            self._restart_sampler(options, child_environment(environment))

    def _restart_sampler(self, options: dict[str, Any], environment: dict[str, str] | None) -> None:
        """The new sampler starts only once the old one has ended."""
        self._options, self._sampler_environment = options, environment
        self._next_launcher = Launcher(options, self._watched.pid)
        self._next_launcher.environment = environment
        self._samplers.stop(time.monotonic())

    def _write(self) -> None:
        failed_before = self._journal.failure
        self._journal.append(b"".join(self._buffer.take()))
        if self._journal.failure and not failed_before:
            self._channel.announce("unwritable", reason=self._journal.failure)


def main(settings: str) -> None:
    """The process's entry point. `settings` is the JSON from `Session.start`."""
    log_to_stderr()
    Supervisor(json.loads(settings)).run()
