"""Keeps the trait `latest` of a panel or a recorder up to date with its journal's newest samples and speed."""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

import traitlets

from gpuwidget.journal.follower import NewestSamples
from gpuwidget.journal.protocol import DAMAGE, Event
from gpuwidget.metrics import BUSY
from gpuwidget.threads import signals_blocked, start_thread

if TYPE_CHECKING:
    from gpuwidget.recording.model import Recording

Latest = dict[str, dict[str, float]]

SPEED_SECONDS = 30.0
"""The speed is that of this much of the latest work."""
_STALE_SECONDS = 5.0

_log = logging.getLogger(__name__)
logging.getLogger("gpuwidget").addHandler(logging.NullHandler())  # nothing may print into the user's work


class Poller(traitlets.HasTraits):
    """The base of `Panel` and `Recorder`. It reads nothing until `latest` is first used or observed."""

    latest = traitlets.Dict(
        read_only=True,
        help="The newest values by device id, with `elapsed`, `busy` and `speed`. Observers run in a thread.",
    )

    def _open_journal(self) -> IO[bytes] | None:
        """A file of the poller's own, or None when there is no journal any more."""
        raise NotImplementedError

    def _is_growing(self) -> bool:
        raise NotImplementedError

    def _final_values(self) -> Latest:
        raise NotImplementedError

    @traitlets.default("latest")
    def _start_polling(self) -> Latest:
        journal = self._open_journal()
        if journal is None:
            return self._final_values()
        follower = _LatestFollower()
        first = follower.read(journal)
        start_thread(self._poll, journal, follower)
        return first

    def observe(self, handler: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        """Call `handler(change)` whenever `latest` changes, as `traitlets.HasTraits.observe` does.

        Example:
            recorder.observe(lambda change: print(change.new), "latest")
        """
        super().observe(handler, *arguments, **keywords)
        self.latest  # noqa: B018  starts the polling

    def _poll(self, journal: IO[bytes], follower: "_LatestFollower") -> None:
        with journal:
            growing = True
            while growing:
                time.sleep(min(1.0, follower.state.interval) / 2)
                growing = self._is_growing()
                try:
                    self.set_trait("latest", follower.read(journal))
                except Exception:  # a thread's traceback would land in whichever cell is running
                    _log.exception("An observer of `latest` failed")


class _LatestFollower(NewestSamples):
    """Follows a journal's newest samples and its work."""

    def __init__(self) -> None:
        super().__init__()
        self._speed = _PresentSpeed()

    def read(self, journal: IO[bytes]) -> Latest:
        """The values as they are now."""
        for _ in self.follow(journal.fileno(), self._take_work):
            pass
        newest = {
            device: {"elapsed": values["elapsed"]} if state.problem else values
            for device, values in self.values.items()
            if (state := self.state.devices.get(device)) and state.chosen and not state.gone
        }
        return _completed(newest, self._speed, self.state.info.get("suspended"))

    def _take_work(self, event: Event) -> None:
        if event.name == "work":
            self._speed.add({"node": event.node, **event.fields, "elapsed": event.time})


class _PresentSpeed:
    """`Recording.speed` of the last seconds of work, whose cost does not grow with the run.

    It loads numpy only once some work has been counted, and never pandas.
    """

    def __init__(self) -> None:
        self._reports: deque[Mapping[str, Any]] = deque()
        self._in_use: deque[tuple[float, float]] = deque(maxlen=1000)
        self._looked_at = 0.0
        self._rate: float | None = None

    def add(self, report: Mapping[str, Any]) -> None:
        """Take in a row of `Recording.work`."""
        self._reports.append(report)
        while self._reports[0]["elapsed"] < report["elapsed"] - SPEED_SECONDS:
            self._reports.popleft()
        self._rate = None

    def at(self, now: float, devices: Latest, suspended: Any) -> float:
        """The rate in the main unit, given the devices' newest values. It is NaN once no more work is reported."""
        since, self._looked_at = self._looked_at, now
        if not self._reports:
            return math.nan
        with signals_blocked():  # numpy starts threads as it loads, which must not take the program's signals
            import numpy as np

            from gpuwidget.recording import speed
            from gpuwidget.recording.clock import SpanClock

        levels = [
            [values.get(name, math.nan) for values in devices.values()] for name in ("busy", "mem_used")
        ]
        if now > since and speed.in_use(*map(np.array, levels)).any():
            self._in_use.append((since, now))
        if self._rate is None:
            self._rate, rows = math.nan, defaultdict(list)
            for report in self._reports:
                rows[report["unit"]].append(speed.row_of_report(report))
            work = {unit: np.array(own, speed.WORK_ROW) for unit, own in rows.items()}
            clocks = (SpanClock(np.array(spans or []).reshape(-1, 2)) for spans in (suspended, self._in_use))
            self._rate = speed.speeds(work, *clocks)[0].rate
        last = self._reports[-1]
        return self._rate if now - last["elapsed"] <= max(_STALE_SECONDS, 2 * last["dt"]) else math.nan


def _completed(newest: Latest, speed: _PresentSpeed, suspended: Any) -> Latest:
    """Add `busy` and `speed`. Energy is left out, since that of one sample says nothing that its power does not."""
    latest: Latest = {}
    for device, values in newest.items():
        busy = [("busy", values[name]) for name in BUSY if name in values][:1]
        latest[device] = {name: value for name, value in (*values.items(), *busy) if name != "energy"}
    now = max((values["elapsed"] for values in latest.values()), default=0.0)
    with suppress(*DAMAGE):  # A damaged report costs only the speed.
        if (rate := speed.at(now, latest, suspended)) > 0:
            return {device: values | {"speed": rate} for device, values in latest.items()}
    return latest


def latest_of(recording: "Recording") -> Latest:
    """The value of `latest` at the end of a recording."""
    from gpuwidget.recording.schema import records

    last = recording.samples.drop_duplicates("device", keep="last").set_index("device")
    newest: Any = {
        device: row.dropna().to_dict() for device, row in last.drop(columns=["time", "dt"]).iterrows()
    }
    speed, work = _PresentSpeed(), recording.work
    for report in records(work[work["elapsed"] >= work["elapsed"].max() - SPEED_SECONDS]):
        speed.add(report)
    return _completed(newest, speed, recording.info.get("suspended"))
