"""The thread that samples stacks and, once a tick, sends all that this process has gathered."""

import atexit
import logging
import os
import select
import socket
import sys
import threading
import time
from contextlib import suppress

from gpuwidget.instrument import gil, outlets
from gpuwidget.instrument.bars import Bars
from gpuwidget.instrument.frameworks import Memory, read_memory
from gpuwidget.instrument.shell import fatal_exception
from gpuwidget.instrument.span_log import span_log
from gpuwidget.instrument.stack_log import stack_log
from gpuwidget.instrument.work_log import work_log
from gpuwidget.pacing import Budget
from gpuwidget.threads import start_thread

SHORTEST_TICK = 0.25
LONGEST_TICK = 1.0
MEMORY_COST = 1e-4
"""The share of a core that reading the frameworks' memory may take."""
LONGEST_MEMORY_PAUSE = 10.0
BEFORE_THE_START = 1e-6
"""A reading of the clock that every journal stamps as zero."""

_log = logging.getLogger(__name__)


class Reporter:
    """One for the process. Its thread runs only while something listens."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._alarm: socket.socket | None = None
        self._bars = Bars()
        self._memory: set[Memory] = set()
        self._stretch_start = self._flushed_at = self._memory_due = time.monotonic()
        self._edges = Budget(40, 0.1)
        self._must_connect = self._sampling = False
        self._parting: Budget | None = None

    def listening(self) -> bool:
        """Whether anything records this process. A forked one connects only now, when it has something to say."""
        if self._must_connect:
            self._must_connect = False
            self.connect()
        return bool(outlets.outlets)

    def connect(self) -> None:
        """Report to the recordings of the processes that started this one."""
        with self._lock:
            if not outlets.outlets:
                self._bars.start_over()
            outlets.connect_to_advertised()
            if outlets.outlets:
                self._start()

    def add(self, outlet: outlets.Outlet) -> None:
        """Report to this outlet from now on."""
        with self._lock:
            if not self.listening():
                self._bars.start_over()
            self.flush()  # what came before is not the new outlet's
            now = time.monotonic()
            span_log.add_outlet(outlet, now)
            for memory in self._memory:
                outlet.sender.send("allocator", BEFORE_THE_START, **outlets.process(), **memory._asdict())
            self.begin_stretch(now)
            self._start()

    def remove(self, name: str) -> None:
        """Send what is left, and stop reporting to the outlet of this name."""
        with self._lock:
            if name in outlets.outlets:
                self.flush(last=True)
                outlets.outlets.pop(name, None)
                self._wake()

    def begin_stretch(self, now: float) -> None:
        """Something new begins, such as a cell, so look often again."""
        with self._lock:
            stack_log.flush()
            stack_log.begin_stretch(now)
            work_log.begin_stretch(now)
            self._stretch_start = now
            self._wake()

    def flush_at_edge(self, now: float) -> None:
        """Keep what came before the edge of a span apart from what follows, as far as that is cheap."""
        if self._edges.spend(now) and self._lock.acquire(blocking=False):
            try:
                self.flush(now)
            finally:
                self._lock.release()

    def flush_if_last_chance(self) -> None:
        """A pool kills its workers as soon as their results are in, so they cannot wait for a tick."""
        if self._parting and self._parting.spend(time.monotonic()):
            self.flush(memory=False)

    def flush(self, now: float | None = None, *, memory: bool = True, last: bool = False) -> None:
        """Send all that has been gathered. It never raises."""
        with self._lock:
            now = self._flushed_at = now or time.monotonic()
            try:
                span_log.flush(now)
                work_log.flush(now, self._bars.read(explicit=work_log.explicit), last=last)
                stack_log.flush()
                if memory:
                    self._flush_memory(now)
            except Exception:  # this also runs in the user's thread
                _log.debug("Reporting failed", exc_info=True)

    def _flush_memory(self, now: float) -> None:
        began = time.thread_time()
        before, self._memory = self._memory, set(read_memory())
        self._memory_due = now + min(LONGEST_MEMORY_PAUSE, (time.thread_time() - began) / MEMORY_COST)
        for memory in sorted(self._memory - before):
            outlets.send("allocator", now - 1e-5, **outlets.process(), **memory._asdict())

    def _start(self) -> None:
        if self._thread is None:
            # Out of threads or descriptors, the edges and the end still flush.
            with suppress(RuntimeError, OSError):
                self._alarm, bell = socket.socketpair()
                self._alarm.setblocking(False)
                self._thread = start_thread(self._run, bell)
        atexit.unregister(self._part)
        atexit.register(self._part)
        self._follow_multiprocessing()

    def _follow_multiprocessing(self) -> None:
        """Its children end without running `atexit`."""
        if "multiprocessing.util" not in sys.modules:
            return
        package = sys.modules["multiprocessing"]
        if getattr(package.current_process(), "_inheriting", False):
            self._must_connect = True  # a spawned child imports the script before it knows what it is
        elif package.parent_process():
            package.util.Finalize(None, self._part, exitpriority=0)
            if package.current_process().daemon:
                self._parting = Budget(500, 20)

    def _wake(self) -> None:
        if self._alarm:
            with suppress(OSError):
                self._alarm.send(b"x")

    def _run(self, bell: socket.socket) -> None:
        """Not on a `threading.Event`, whose timeout follows the wall clock in conda's builds of Python."""
        poll = select.poll()
        poll.register(bell, select.POLLIN)

        def wait_until(moment: float) -> bool:
            """False if the bell cut it short."""
            return not (poll.poll(max(0.001, moment - time.monotonic()) * 1000) and bell.recv(4096))

        with bell:
            while (due := self._step()) is not None:
                if self._sampling:
                    gil.wake_at(due, wait_until)
                else:
                    wait_until(due)

    def _step(self) -> float | None:
        """Do what is due. Returns the time of the next step, or None when nothing listens any more."""
        with self._lock:
            if not outlets.outlets:
                if self._alarm:
                    self._alarm.close()
                self._thread = self._alarm = None
                return None
            now = time.monotonic()
            age = now - self._stretch_start
            self._sampling = bool(stack_log.main or stack_log.worker) and any(
                outlet.stacks for outlet in outlets.outlets.values()
            )
            if self._sampling and now >= stack_log.due:
                try:
                    stack_log.sample(now)
                except Exception:
                    _log.debug("A stack could not be read", exc_info=True)
                stack_log.plan(now, age)
            tick = min(LONGEST_TICK, max(SHORTEST_TICK, age / 10))
            # Waking is most of the cost, so a tick that is nearly due goes along with a sample.
            if now - self._flushed_at >= 0.75 * tick:
                self.flush(now, memory=now >= self._memory_due)
                for name in [name for name, outlet in outlets.outlets.items() if not outlet.sender.running]:
                    del outlets.outlets[name]
            return stack_log.due if self._sampling else self._flushed_at + tick

    def _part(self) -> None:
        """The thread must not be inside a framework when the interpreter shuts down."""
        with self._lock:
            if outlets.outlets:
                self.flush(last=True)
                if kind := fatal_exception():
                    outlets.send("exception", time.monotonic(), type=kind)
                outlets.drain()
                outlets.outlets.clear()

    def _forget_parent(self) -> None:
        if self._alarm:
            self._alarm.close()
        outlets.outlets.clear()
        outlets.process.cache_clear()
        gil.restore()
        for log in (span_log, work_log, stack_log):
            log.reset()
        stack_log.main = threading.get_ident()
        self._reset()
        self._must_connect = True


reporter = Reporter()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=reporter._forget_parent)
