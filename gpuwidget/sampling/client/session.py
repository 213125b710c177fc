"""A handle on a supervisor: starts or joins it, sends it events, and stops it."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import psutil

from gpuwidget.cache import open_log
from gpuwidget.errors import Error
from gpuwidget.journal import protocol
from gpuwidget.journal.follower import JournalFollower
from gpuwidget.journal.state import JournalState
from gpuwidget.options import Options
from gpuwidget.sampling import channel
from gpuwidget.sampling.children import child_environment, python_command
from gpuwidget.system.processes import send_signals, start_detached
from gpuwidget.threads import start_thread

START_TIMEOUT = 40.0
STOP_TIMEOUT = 3.5


class Session:
    """One process's connection to a supervisor."""

    def __init__(self, name: str, process: psutil.Process | None = None) -> None:
        """Joins the supervisor whose channel has this name. Raises OSError if there is none."""
        self.name = name
        self.unwritable: str | None = None
        """Why the journal has stopped growing."""
        self.on_change: Callable[[], None] = lambda: None
        """Called in a thread when the journal becomes unwritable, and when the supervisor has ended."""
        self._connection = channel.Connection(name)
        self._process = process
        self._said_goodbye = False
        self._ended = threading.Event()
        self._listener = start_thread(self._listen)

    @classmethod
    def start(
        cls,
        options: Options,
        journal: int,
        *,
        for_panel: bool = False,
        text: bool = True,
        root: int | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> "Session":
        """Start a supervisor that appends to the descriptor `journal`.

        It watches the process `root`, by default this one, and ends with it. Without `text`, it leaves a watched
        job's user, account and partition out of the journal.
        """
        if sys.platform == "win32":
            raise Error("Live sampling needs Linux; on Windows, run the kernel under WSL2.")
        listener, name = channel.listen()
        settings = {
            "options": asdict(options),
            "root": root or os.getpid(),
            "journal": journal,
            "listener": listener.fileno(),
            "channel": name,
            "for_panel": for_panel,
            "text": text,
            "asked_at": time.monotonic(),
        }
        with listener, os.fdopen(open_log(), "ab") as log:
            process = start_detached(
                python_command("sampling.supervisor", settings),
                child_environment(environment),
                log=log.fileno(),
                descriptors=[journal, listener.fileno()],
            )
            try:
                session = cls(name, process)
            except BaseException:  # out of threads or descriptors: nobody could ever stop it
                send_signals(process, signal.SIGKILL)
                raise
        if root is None:
            session.send("own")
        return session

    def take_over(self, options: Options) -> None:
        """Make a session that was started on this process's behalf its own, with these options."""
        self.send("own")
        self.send("options", options=asdict(options), environment=dict(os.environ))

    @property
    def owned(self) -> bool:
        """False in a forked worker, which must leave its parent's session alone."""
        return self._connection.owned

    @property
    def running(self) -> bool:
        """Whether the supervisor is still there."""
        return not self._ended.is_set()

    @property
    def crashed(self) -> bool:
        """Whether the supervisor has ended without writing the end of the journal."""
        return not self.running and not self._said_goodbye

    def _listen(self) -> None:
        self._connection.receive(self._hear)
        self._ended.set()
        self.on_change()

    def _hear(self, event: protocol.Event) -> None:
        if event.name == "unwritable":
            self.unwritable = event.fields["reason"]
            self.on_change()
        self._said_goodbye |= event.name == "goodbye"

    def wait_until_settled(self, journal: int, timeout: float = START_TIMEOUT) -> JournalState:
        """Wait until sampling runs or has failed to start, and return what the journal says by then."""
        follower = JournalFollower()
        deadline = time.monotonic() + timeout
        while True:
            last_look = not self.running or self.unwritable or time.monotonic() > deadline
            follower.catch_up(journal)
            if last_look or follower.state.sampling or follower.state.stalled:
                return follower.state
            time.sleep(0.01)

    def send(self, event: str, /, at: float | None = None, **fields: Any) -> None:
        """Send an event without waiting. `at` is its time on the monotonic clock, by default now."""
        self._connection.send(event, at, **fields)

    def stop(self, *, interrupted: bool = False) -> None:
        """End the supervisor, and kill it if it takes more than a few seconds."""
        if not self.owned or not self.running:
            return
        self.send("stop", interrupted=interrupted)
        if self._listener is not threading.current_thread() and not self._ended.wait(STOP_TIMEOUT):
            send_signals(self._process, signal.SIGKILL)
            self._connection.close()
