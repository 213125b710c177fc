"""Samples the stack of the thread that does the work, often at first and more rarely as a stretch grows long."""

import random
import sys
import threading
import time
from collections import defaultdict
from types import FrameType

from gpuwidget.instrument import recipients
from gpuwidget.instrument.identity import identity
from gpuwidget.instrument.stacks.frames import StackSample, read_stack, waits_for_thread
from gpuwidget.instrument.work.training_loop import training_loop

SHORTEST_PAUSE = 0.04
LONGEST_PAUSE = 1.0
SAMPLES_PER_AGE = 120
"""The pause between two samples is the age of the cell or program, divided by this."""

_random = random.Random()  # the user's seeded generator must not be drawn from


class StackLog:
    """The seconds spent at each place since the last flush."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget everything, as a forked child must."""
        self.main: int | None = threading.main_thread().ident
        """The thread that runs the program or the cell. None while a kernel is idle."""
        self.worker: int | None = None
        """The thread that last reported work, which is sampled while the main one is idle or waits for it."""
        self._seconds: dict[tuple[StackSample, str], float] = {}
        """The seconds by place and phase."""
        self.begin_stretch(time.monotonic())

    def begin_stretch(self, now: float) -> None:
        """Plan an early sample, which stands for no time before now."""
        self._sampled_at = self._window_start = self.due = now
        self._cpu = time.process_time()
        self.plan(now, 0.0)

    def plan(self, now: float, age: float) -> None:
        """Set the time of the next sample. The pauses vary, so that they cannot fall into step with a loop."""
        pause = min(LONGEST_PAUSE, max(SHORTEST_PAUSE, age / SAMPLES_PER_AGE))
        self.due = now + pause * _random.uniform(0.5, 1.5)

    def sample(self, now: float) -> None:
        """Charge the time since the last sample to where the working thread is."""
        # A late sample stands for more time if a C call held the GIL, but not if the process was suspended.
        cpu = time.process_time()
        seconds = min(now, self.due + LONGEST_PAUSE + cpu - self._cpu) - self._sampled_at
        frame = self._working_frame()
        place = read_stack(frame, in_worker=bool(identity.feeds)) if frame else None
        # With no line of the user's and nothing but a wait, it is a pool's idle worker.
        if place and seconds > 0 and (place.where or place.activity != "io"):
            if not self._seconds:
                self._window_start = self._sampled_at
            key = place, training_loop.phase()
            self._seconds[key] = self._seconds.get(key, 0.0) + seconds
        self._sampled_at, self._cpu = max(now, self._sampled_at), cpu

    def _working_frame(self) -> FrameType | None:
        frames = sys._current_frames()
        del frames[threading.get_ident()]  # a cycle through this frame would keep the user's variables alive
        main = frames.get(self.main or 0)
        if identity.feeds or (main and not waits_for_thread(main)):
            return main
        busy = self.worker or training_loop.thread
        return (frames.get(busy or 0) if busy != threading.main_thread().ident else None) or main

    def flush(self) -> None:
        """Send each recipient a row for each place, with as much text as it may store."""
        taken, self._seconds = self._seconds, {}
        wanting = [recipient for recipient in list(recipients.current.values()) if recipient.stacks]
        if not (taken and wanting):
            return
        shared = identity.process | {"rank": identity.rank, "parent": identity.feeds}
        shared["dt"] = round(self._sampled_at - self._window_start, 3)
        for recipient in wanting:
            rows: dict[tuple[str | None, ...], float] = defaultdict(float)
            for (place, phase), seconds in taken.items():
                where, inside, text = place.where, place.inside, place.text
                if not recipient.text:
                    where, inside, text = None, None if place.quotes_source else inside, None
                rows[where, inside and inside.removeprefix("builtins."), place.activity, phase, text] += (
                    seconds
                )
            for row, seconds in rows.items():
                fields = dict(zip(("where", "inside", "activity", "phase", "text"), row, strict=True))
                recipient.sender.send(
                    "stacks", self._sampled_at, **shared, **fields, seconds=round(seconds, 3)
                )


stack_log = StackLog()
