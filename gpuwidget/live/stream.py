"""The stream of one panel: updates for every page that shows it, and answers to their requests."""

import logging
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gpuwidget.errors import Error
from gpuwidget.live import messages, questions
from gpuwidget.live.feed import Feed, FeedOpener
from gpuwidget.live.messages import Message
from gpuwidget.live.run import PanelRun
from gpuwidget.recording import files

Send = Callable[[dict[str, Any], list[bytes]], None]

HEARTBEAT_SECONDS = 4.0
UNWATCHED_SECONDS = 2.0
"""How often it catches up while no page is looking, so that one that comes back need not wait."""

_log = logging.getLogger(__name__)


class Stream:
    """Keeps a panel's pages up to date. Any thread may call its methods."""

    def __init__(
        self,
        opener: FeedOpener,
        idle_timeout: float,
        notice: Callable[[], str | None] = lambda: None,
    ) -> None:
        """`notice` gives a standing message from whoever owns the sampler."""
        self._notice = notice
        self._opener, self.idle_timeout, self._clock = opener, idle_timeout, opener.clock
        self._feed: Feed | None = None
        self._pages: dict[Send, bool] = {}
        """Each page, and whether it holds all that was sent so far."""
        self._lock = threading.RLock()
        self._saving = threading.Lock()
        self._closed, self._woken = False, threading.Event()
        self._status: dict[str, Any] = {}
        self._used_at = self._sent_at = self._clock()
        self._told_until = 0.0

    def subscribe(self, send: Send, *, touch: bool = True) -> None:
        """Send a snapshot now, and updates from then on. A page that is subscribed already starts over."""
        with self._lock:
            self._pages[send] = False
            self._used_at = self._clock() if touch else self._used_at
            self.turn()
        self._woken.set()

    def unsubscribe(self, send: Send) -> None:
        """Send nothing more to this page."""
        self._pages.pop(send, None)

    def run(self) -> None:
        """Send updates until `close` is called. It needs a thread of its own, and only a run that grows needs it."""
        while True:
            # What many nodes send meanwhile goes into one message.
            devices = len(self._feed.run.numbers) if self._feed else 0
            self._woken.wait(min(0.9, 0.2 + devices / 1000) if self._pages else UNWATCHED_SECONDS)
            self._woken.clear()
            if self._closed:
                return
            self.turn()

    def close(self) -> None:
        """End `run`, and drop all the pages."""
        self._closed = True
        self._woken.set()
        self._pages.clear()

    def turn(self) -> None:
        """Catch up with the run, and tell the pages. A failure is a banner until a turn succeeds."""
        with self._lock:
            try:
                self._turn()
            except Exception as error:
                self._fail(sentence(error))

    def _turn(self) -> None:
        feed = self._opener.feed()
        replaced, self._feed = feed is not self._feed, feed
        was_running, grown = feed.cell_running, feed.advance()
        cells = feed.run.entries.cells() if feed.mode != "follow" else []
        if was_running or feed.cell_running or (cells and cells[-1].start > self._told_until):
            self._used_at = self._clock()
        since, self._told_until = self._told_until, feed.run.now
        status = self._describe(feed) if self._pages else {}
        # Every message counts as activity to a server or a hub, so a panel that nobody uses must fall silent.
        silent = status.get("state") == self._status.get("state") == "resting"
        due = (
            status.get("state") in ("starting", "waiting", "live")
            and self._clock() - self._sent_at > HEARTBEAT_SECONDS
        )
        if not (
            grown
            or replaced
            or due
            or status != self._status
            or (not silent and not all(self._pages.values()))
        ):
            return
        delta = messages.take_delta(feed.run, since)
        if silent or replaced or delta is None:
            self._pages = dict.fromkeys(self._pages, False)
        if not silent:
            self._publish(feed.run, delta, status, feed.sample_age)

    def _publish(
        self, run: PanelRun, delta: Message | None, status: dict[str, Any], age: float | None
    ) -> None:
        snapshot = None if all(self._pages.values()) else messages.snapshot(run)
        for send, current in list(self._pages.items()):
            content, buffers = (delta if current else snapshot) or ({}, [])
            send(
                content | {"age": age} | ({} if current and status == self._status else {"status": status}),
                buffers,
            )
            if send in self._pages:
                self._pages[send] = True
        self._status, self._sent_at = status, self._clock()

    def _describe(self, feed: Feed) -> dict[str, Any]:
        status = self._plain_status(feed.run, feed.mode) | feed.status()
        if (
            status["state"] in ("starting", "waiting", "live")
            and self._clock() - self._used_at > self.idle_timeout
        ):
            status["state"] = "resting"
        notices = [*status["notices"], *filter(None, [self._notice()])]
        return status | {"notices": notices, "cellRunning": feed.cell_running}

    def _plain_status(self, run: PanelRun, mode: str) -> dict[str, Any]:
        return {
            "mode": mode,
            "state": "waiting",
            "label": run.state.info.get("label"),
            "job": run.state.info.get("job"),
            "interval": run.interval,
            # Following adds the writer's flush and the file system's cache.
            "staleAfter": 2 * run.interval + (15 if mode == "follow" else 2),
            "idleTimeout": min(self.idle_timeout, 1e9),
            "cellRunning": False,
            "simulated": any(state.device.simulated for state in run.state.devices.values()),
            "ending": None,
            "diagnosis": None,
            "speedUnit": run.work.unit,
            "speedLasts": messages.speed_lasts(run),
            "lastAlive": None,
        }

    def _fail(self, reason: str) -> None:
        """The pages keep what they have, and get a snapshot once it works again."""
        empty = PanelRun()
        status = self._status or self._plain_status(empty, "saved") | {"state": "unreadable"}
        status = status | {"notices": [reason]}
        for send, current in list(self._pages.items()):
            if status != self._status or (self._feed is None and not current):
                content, buffers = messages.snapshot(empty)
                update = {
                    "snapshot": self._feed is None,
                    "now": self._told_until,
                    "age": None,
                    "status": status,
                }
                send(content | update, buffers)
        self._pages, self._status = dict.fromkeys(self._pages, self._feed is None), status

    def answer(self, request: Mapping[str, Any], send: Send) -> None:
        """Answer a page's request, and return when the reply is sent. The updates go on meanwhile."""
        self._used_at = self._clock()
        if request.get("type") == "touch":
            self.turn()
            return
        reply = {"type": "reply", "id": request.get("id")}
        try:
            result, buffers = self._prepare(request)()
        except Exception as error:
            send(reply | {"error": sentence(error)}, [])
        else:
            send(reply | {"result": result}, buffers)

    def _prepare(self, request: Mapping[str, Any]) -> questions.Answer:
        with self._lock:
            feed = self._feed or self._opener.feed()
            if request["type"] == "save":
                return lambda: self._save(feed, Path(request["path"]))
            return {"figures": questions.figures, "detail": questions.detail}[request["type"]](
                feed.run, request
            )

    def _save(self, feed: Feed, typed: Path) -> Message:
        with self._saving:
            path = _save_target(typed)
            aside = " The older recording of that name was moved aside." if path.exists() else ""
            feed.recording(path.stem).save(path)
        return {"text": f"Saved {path}.{aside}"}, []


def _save_target(typed: Path) -> Path:
    """The file that the Save button writes. This is stricter than `Recording.save`, since a slip is easier there.

    It adds `.parquet` where that is missing, and refuses the name of a run that is not sealed yet.
    """
    if not typed.name.removesuffix(".parquet").strip():
        raise Error("A recording needs a name, such as run.parquet.")
    named = files.parquet_target(typed)
    path = named if named.suffix == ".parquet" else files.parquet_target(f"{named}.parquet")
    if files.journal_path(path).exists():
        raise Error(f"A run is being recorded to {path.name}, or was cut short there. Choose another name.")
    return path


def sentence(error: Exception) -> str:
    """What to tell the user. An error that nobody expected is logged too."""
    if isinstance(error, Error):
        return str(error)
    _log.error("The panel's stream failed", exc_info=error)
    return f"The panel hit an error ({type(error).__name__}: {error})."
