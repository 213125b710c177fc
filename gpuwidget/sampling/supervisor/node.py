"""What the supervisor knows of one node's sampler, from one start to the next."""

import math
from collections import deque
from typing import NamedTuple

from gpuwidget.journal import protocol
from gpuwidget.sampling.launcher import SamplerExit
from gpuwidget.sampling.supervisor.device_ids import DeviceIds
from gpuwidget.sampling.supervisor.journal_buffer import JournalBuffer
from gpuwidget.sampling.supervisor.sampler_link import SamplerLink

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30.0
FIRST_AVOIDANCE = 5.0
LONGEST_AVOIDANCE = 600.0
START_TIMEOUT = 60.0  # Python starts slowly from a busy shared file system
SILENCE_TIMEOUT = 10.0
CRASHES_TO_BLAME = 2  # after one crash the sampler reports each call, so the second shows which is at fault
CLOCK_WINDOW = 30
CLOCK_TOLERANCE = 0.02
LONGEST_STEP_BACK = 0.04  # under half the shortest interval, so that samples keep their order


class _Culprit(NamedTuple):
    safe_calls: int
    seconds: float
    until: float


class Node:
    """Takes one node's lines onto our clock, and decides when its sampler starts again."""

    def __init__(self, name: str, buffer: JournalBuffer, *, remote: bool) -> None:
        self.name = name
        self.link: SamplerLink | None = None
        self.ready_at: float | None = None
        self.settled = False
        """Whether the start of the recording need not wait for this node any more, since it is ready or has failed."""
        self.unreported: SamplerExit | None = None
        self.lost_at = self.start_at = self.heard_at = 0.0
        self.identities = DeviceIds()
        self._buffer = buffer
        self._remote = remote
        self._told: str | None = None
        self._devices: set[str] = set()
        self._backoff = FIRST_BACKOFF
        self._crashes = 0
        self._culprits: dict[str, _Culprit] = {}
        self.attach(None, 0.0)

    def attach(self, link: SamplerLink | None, now: float) -> None:
        """Listen to a new sampler, or to none."""
        self.link = link
        self.ready_at = None
        self.heard_at = self._started_at = now
        self._greeted = self._has_samples = False
        self._clock = NodeClock() if self._remote else None
        self._decoder = protocol.EventDecoder()
        self._stamp = self._elapsed = b""
        self._inside: tuple[str, int] | None = None

    def is_silent(self, now: float) -> bool:
        """Whether the sampler has said nothing for so long that it must be replaced."""
        timeout = SILENCE_TIMEOUT if self._greeted else START_TIMEOUT
        return self.link is not None and now - self.heard_at > timeout

    def take_row(self, kind: bytes, stamp: bytes, subject: bytes, rest: bytes, now: float) -> None:
        """Pass on a row of samples or of host use, without parsing its values."""
        if stamp != self._stamp:  # the rows of one tick share a stamp
            if not self._greeted or not self._buffer.started:
                return
            self._elapsed = b"%.3f" % self._buffer.elapsed(self._ours(float(stamp), now))
            self._stamp, self._has_samples, self.heard_at = stamp, True, now
        subject = self.identities.aliases.get(subject, subject)
        self._buffer.lines.append(b"%b,%b,%b,%b\n" % (kind, self._elapsed, subject, rest))

    def take_beat(self, stamp: float, now: float) -> None:
        """A sign of life, which also sets a remote node's clock."""
        self.heard_at = now
        if self._clock:
            self._clock.observe(stamp, now, in_use=self._has_samples)

    def take_trace(self, rest: bytes) -> None:
        """Note which guarded call the sampler is in, in case it crashes there."""
        earlier_calls, _, key = rest.decode().partition(",")
        self._inside = (key, int(earlier_calls)) if key else None

    def take_event(self, line: bytes, now: float) -> protocol.Event | None:
        """Pass on the event that this line completes, if any, and return it with its time on our clock."""
        event = self._decoder.decode(line)
        if event is None:
            return None
        if not self._has_samples:
            self.take_beat(event.time, now)
        if event.name == "hello":
            self._greet(event, now)
        if not self._greeted:
            return None
        at = self._ours(event.time, now)
        for name, fields in self.identities.translate(event.name, event.fields):
            self._buffer.event(at, self.name, name, fields)
            if name == "device":
                self._devices.add(fields["device"])
            elif name == "gone":
                self._devices.discard(fields["device"])
        if event.name == "ready":
            self.ready_at, self.settled = at, True
            self.notify(None)
        return event._replace(time=at)

    def _greet(self, hello: protocol.Event, now: float) -> None:
        theirs = hello.fields.get("protocol")
        if theirs == protocol.VERSION and hello.fields.get("columns") == list(protocol.COLUMNS):
            self._greeted, self._told = True, None  # a hello withdraws the node's notices and devices
            self._devices.clear()
            return
        difference = (
            "other metrics" if theirs == protocol.VERSION else f"protocol {theirs}, not {protocol.VERSION}"
        )
        message = f"Its gpuwidget is another version ({difference}); install the same one on every node."
        self.lose(SamplerExit(message, lasting=True), now)

    def _ours(self, stamp: float, now: float) -> float:
        return self._clock.ours(stamp, now) if self._clock else stamp

    def lose(self, trouble: SamplerExit, now: float) -> None:
        """Stop listening to this sampler, and plan the next one."""
        if self.link:
            self.link.tell(protocol.LEAVE + self.name.encode())
        if now - self._started_at > LONGEST_BACKOFF:
            self._backoff = FIRST_BACKOFF
        self.start_at = math.inf if trouble.lasting else now + self._backoff
        self._backoff = min(LONGEST_BACKOFF, self._backoff * 2)
        if trouble.crash:
            self._blame()
        self.unreported, self.lost_at = trouble, now
        self.attach(None, now)

    def _blame(self) -> None:
        self._crashes += 1
        if self._inside:
            key, earlier_calls = self._inside
            before = self._culprits.get(key)
            seconds = min(LONGEST_AVOIDANCE, before.seconds * 3) if before else FIRST_AVOIDANCE
            # A source's first call finds out what the device is, so it stays allowed unless it was the one to crash.
            self._culprits[key] = _Culprit(min(1, earlier_calls), seconds, self.start_at + seconds)

    def suspects(self, now: float) -> dict[str, tuple[int, float]] | None:
        """For the next sampler's watchdog: the calls to avoid and for how long. None if nothing has crashed."""
        if not self._crashes:
            return None
        return {key: (c.safe_calls, c.until - now) for key, c in self._culprits.items() if c.until > now}

    def report(self, obstacle: str | None) -> None:
        """Tell the journal of the lost sampler: one notice, and a mark on each of its devices."""
        assert self.unreported
        trouble, self.unreported = self.unreported, None
        message = trouble.message if trouble.lasting else f"{trouble.message} It is being restarted."
        if obstacle:
            message, self.start_at = obstacle, math.inf
        self.settled |= not trouble.crash or self._crashes > CRASHES_TO_BLAME
        self.notify(message)
        while self._devices:
            device = self._devices.pop()
            self._buffer.say("problem", self.name, device=device, message=message, code="no_sampler")
            self._buffer.say("processes", self.name, device=device, list=None)

    def notify(self, message: str | None) -> None:
        """Set or withdraw the node's standing message about its sampler."""
        if message != self._told:
            self._told = message
            self._buffer.say("notice", self.name, key="sampler", message=message)


class NodeClock:
    """Maps a remote node's monotonic clock, which starts at its own boot, onto ours.

    A line arrives after it was stamped, so the smallest recent difference is the closest to the truth. Its error
    is the fastest trip over the link. Old differences are forgotten, because clocks drift.
    """

    def __init__(self) -> None:
        self._differences: deque[float] = deque(maxlen=CLOCK_WINDOW)
        self._offset = 0.0

    def observe(self, stamp: float, arrival: float, *, in_use: bool) -> None:
        """Once samples have been placed (`in_use`), the offset moves seldom, and backwards only gently."""
        self._differences.append(arrival - stamp)
        error = min(self._differences) - self._offset
        if not in_use:
            self._offset += error
        elif abs(error) > CLOCK_TOLERANCE:
            self._offset += max(error, -LONGEST_STEP_BACK)

    def ours(self, stamp: float, arrival: float) -> float:
        """The node's stamp on our clock, and never later than its arrival."""
        return min(stamp + self._offset, arrival)
