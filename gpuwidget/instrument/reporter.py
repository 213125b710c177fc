"""The thread that samples stacks and, once a tick, sends all that this process has gathered."""

import atexit
import logging
import os
import select
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gpuwidget.instrument import recipients
from gpuwidget.instrument.frameworks import AllocatorReading, read_memory
from gpuwidget.instrument.identity import identity, is_being_spawned, is_launcher, parent_process
from gpuwidget.instrument.shell import fatal_exception
from gpuwidget.instrument.span_log import BEFORE_THE_START, span_log
from gpuwidget.instrument.stacks import gil
from gpuwidget.instrument.stacks.log import stack_log
from gpuwidget.instrument.work.bars import bars
from gpuwidget.instrument.work.log import work_log
from gpuwidget.instrument.work.progress import EVALUATE
from gpuwidget.instrument.work.training_loop import training_loop
from gpuwidget.pacing import Budget
from gpuwidget.threads import start_thread

SHORTEST_TICK = 0.25
LONGEST_TICK = 1.0
MEMORY_COST = 1e-4
"""The share of a core that reading the frameworks' memory may take."""
LONGEST_MEMORY_PAUSE = 10.0

_log = logging.getLogger(__name__)


class Reporter:
    """Gathers and sends this process's reports. There is one, and its thread runs only while something listens."""

    def __init__(self) -> None:
        self.on_change: Callable[[], None] = lambda: None
        """Called when a recipient has come or gone."""
        self._forked_in = ""
        """The phase that the parent was in when it forked this process."""
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._alarm: socket.socket | None = None
        self._memory: set[AllocatorReading] = set()
        self._before_reset: dict[int, tuple[float, AllocatorReading]] = {}
        self._stretch_start = self._flushed_at = self._memory_due = time.monotonic()
        self._edges = Budget(40, 0.1)
        self._must_connect = self._sampling = False
        self._parting: Budget | None = None

    def listening(self) -> bool:
        """Whether anything records this process. A forked one connects only now, when it has something to say."""
        if self._must_connect:
            self._must_connect = False
            self.connect()
        return bool(recipients.current)

    def connect(self) -> None:
        """Report to the recordings of the processes that started this one."""
        with self._lock:
            if not recipients.current:
                bars.reset()
            recipients.connect_to_advertised()
            if recipients.current:
                self._start()
        self.on_change()

    def add(self, recipient: recipients.Recipient) -> None:
        """Report to this recipient from now on."""
        with self._lock:
            if not self.listening():
                bars.reset()
                training_loop.reset()
            self.flush()  # what came before is not the new recipient's
            now = time.monotonic()
            span_log.add_recipient(recipient, now)
            for memory in self._memory:
                recipient.sender.send("allocator", BEFORE_THE_START, **identity.process, **memory._asdict())
            self.begin_stretch(now)
            self._start()
        self.on_change()

    def remove(self, name: str) -> None:
        """Send what is left, and stop reporting to the recipient of this name."""
        with self._lock:
            if name in recipients.current:
                self.flush(last=True)
                recipients.current.pop(name, None)
                self._wake()
        self.on_change()

    def serve_loader(self) -> None:
        """Note that this process is a DataLoader's worker from now on."""
        with self._lock:
            identity.feeds = parent_process().pid
            training_loop.reset(EVALUATE if self._forked_in == EVALUATE else "")
            self.look_often(time.monotonic())
        self.listening()

    def keep_peaks(self) -> None:
        """Note the framework's peaks, which the program is about to reset. The next flush sends the highest."""
        now = time.monotonic()
        for reading in read_memory():
            _, highest = self._before_reset.get(reading.ordinal, (now, reading))
            if reading.framework == "torch" and reading.allocated_peak >= highest.allocated_peak:
                self._before_reset[reading.ordinal] = now, reading

    def begin_stretch(self, now: float) -> None:
        """Note that a cell or a recording begins."""
        work_log.begin_stretch(now)
        self.look_often(now)

    def look_often(self, now: float) -> None:
        """Something new begins, which may be short, so sample and report often again."""
        with self._lock:
            stack_log.flush()
            stack_log.begin_stretch(now)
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
        """In a pool's worker, send now. A pool kills its workers once their results are in, before the next tick."""
        if self._parting and self._parting.spend(time.monotonic()):
            self.flush(memory=False)

    def flush(self, now: float | None = None, *, memory: bool = True, last: bool = False) -> None:
        """Send all that has been gathered. It never raises."""
        with self._lock:
            now = self._flushed_at = now or time.monotonic()
            try:
                span_log.flush(now)
                stack_log.flush()
                work_log.flush(now, last=last)
                if memory and not identity.feeds:  # A forked worker must not touch its parent's GPU.
                    self._flush_memory(now)
            except Exception:  # this also runs in the user's thread
                _log.debug("Reporting failed", exc_info=True)

    def _flush_memory(self, now: float) -> None:
        before = self._memory
        while self._before_reset:
            _, (moment, memory) = self._before_reset.popitem()
            if memory not in before:
                recipients.send("allocator", moment, **identity.process, **memory._asdict())
                before = {memory}
        began = time.thread_time()
        self._memory = set(read_memory())
        self._memory_due = now + min(LONGEST_MEMORY_PAUSE, (time.thread_time() - began) / MEMORY_COST)
        for memory in sorted(self._memory - before):
            recipients.send("allocator", now - 1e-5, **identity.process, **memory._asdict())

    def _start(self) -> None:
        if self._thread is None:
            # Out of threads or descriptors, the edges and the end still flush.
            with suppress(RuntimeError, OSError):
                self._alarm, bell = socket.socketpair()
                self._alarm.setblocking(False)
                self._thread = start_thread(self._run, bell)
        atexit.unregister(self.finish)
        atexit.register(self.finish)
        self._follow_multiprocessing()

    def _follow_multiprocessing(self) -> None:
        """Have `finish` called in a child of `multiprocessing`, which ends without running `atexit`."""
        if (util := sys.modules.get("multiprocessing.util")) is None:
            return
        if is_being_spawned():
            self._must_connect = True  # Come back here once its role is known.
        elif parent_process():
            util.Finalize(None, self.finish, exitpriority=0)
            if util.process.current_process().daemon:
                self._parting = Budget(500, 20)

    def _wake(self) -> None:
        if self._alarm:
            with suppress(OSError):
                self._alarm.send(b"x")

    def _run(self, bell: socket.socket) -> None:
        """Loop in our thread. It waits on a socket: an Event's timeout follows the wall clock in conda's Python."""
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
        self.on_change()

    def _step(self) -> float | None:
        """Do what is due. Returns the time of the next step, or None when nothing listens any more."""
        with self._lock:
            if not recipients.current:
                if self._alarm:
                    self._alarm.close()
                self._thread = self._alarm = None
                return None
            now = time.monotonic()
            age = now - self._stretch_start
            wanted = any(recipient.stacks for recipient in recipients.current.values())
            self._sampling = wanted and bool(stack_log.main or stack_log.worker) and not is_launcher()
            if self._sampling and now >= stack_log.due:
                try:
                    if is_being_spawned():  # Its parent's samples show the wait for it.
                        stack_log.begin_stretch(now)
                    else:
                        stack_log.sample(now)
                except Exception:
                    _log.debug("A stack could not be read", exc_info=True)
                stack_log.plan(now, age)
            tick = min(LONGEST_TICK, max(SHORTEST_TICK, age / 10))
            # Waking is most of the cost, so a tick that is nearly due goes along with a sample.
            if now - self._flushed_at >= 0.75 * tick:
                self.flush(now, memory=now >= self._memory_due or bool(self._before_reset))
                for name in [
                    name for name, recipient in recipients.current.items() if not recipient.sender.running
                ]:
                    del recipients.current[name]
            return stack_log.due if self._sampling else self._flushed_at + tick

    def finish(self) -> None:
        """Send what is left as the process ends. Our thread must not be inside a framework by then."""
        with self._lock:
            if recipients.current:
                self.flush(last=True)
                if kind := fatal_exception():
                    recipients.send("exception", time.monotonic(), type=kind)
                recipients.drain()
                recipients.current.clear()

    def _forget_parent(self) -> None:
        if self._alarm:
            self._alarm.close()
        recipients.current.clear()
        identity.reset()
        gil.restore()
        phase = ""
        with suppress(Exception):  # Our thread may have been in the middle of an event.
            phase = training_loop.phase()
        training_loop.reset()
        self._forked_in = phase
        for log in (span_log, work_log, stack_log, bars):
            log.reset()
        stack_log.main = threading.get_ident()
        self._reset()
        self._must_connect = True


reporter = Reporter()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=reporter._forget_parent)
