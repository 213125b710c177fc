"""The recordings and panels that this process reports to, and how the processes that it starts find them."""

import json
import os
import time
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from gpuwidget.sampling.channel import Connection
from gpuwidget.sampling.children import CHANNELS

RECONNECT_TIMEOUT = 90.0
HELD_EVENTS = 10_000
STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")  # noqa: PTH100, PTH118, PTH120
"""The folder of the start-up hook."""
_WISHES = ("text", "stacks", "instrument")


class Sender(Protocol):
    """The way to a supervisor: a session of our own, or an inherited channel."""

    name: str

    @property
    def running(self) -> bool:
        """False once nothing more can be delivered."""

    def send(self, event: str, /, at: float | None = None, **fields: Any) -> None:
        """Never waits. `at` is a reading of the monotonic clock."""


class Recipient(NamedTuple):
    """A recording or a panel, and what it wants to be told."""

    sender: Sender
    text: bool
    """Whether it may store paths and source."""
    stacks: bool
    instrument: bool
    """Whether it wants the work that the adapters count."""


current: dict[str, Recipient] = {}
"""The recipients that listen now, by the names of their channels."""


def send(event: str, at: float, /, **fields: Any) -> None:
    """Send an event to every recipient."""
    for recipient in list(current.values()):
        recipient.sender.send(event, at, **fields)


def advertised() -> dict[str, dict[str, bool]]:
    """The channels that the environment names, each with its `text`, `stacks` and `instrument`."""
    try:
        given = json.loads(os.environ.get(CHANNELS, "{}"))
        return {name: {key: bool(flags.get(key)) for key in _WISHES} for name, flags in given.items()}
    except (ValueError, AttributeError):
        return {}


def advertise(recipient: Recipient) -> None:
    """Name a recipient to the processes that are started from now on."""
    _advertise(advertised() | {recipient.sender.name: {key: getattr(recipient, key) for key in _WISHES}})


def withdraw(name: str) -> None:
    """Undo `advertise`."""
    _advertise({other: flags for other, flags in advertised().items() if other != name})


def _advertise(channels: dict[str, dict[str, bool]]) -> None:
    """The start-up hook is on PYTHONPATH for as long as any of the channels wants programs instrumented."""
    _set_variable(CHANNELS, json.dumps(channels) if channels else "")
    path = os.environ.get("PYTHONPATH", "")
    folders = [folder for folder in path.split(os.pathsep) if path and folder != STARTUP]
    hooked = any(flags["instrument"] for flags in channels.values())
    _set_variable("PYTHONPATH", os.pathsep.join([STARTUP, *folders] if hooked else folders))


def _set_variable(name: str, value: str) -> None:
    if value:
        os.environ[name] = value
    elif os.environ.get(name):
        del os.environ[name]


def connect_to_advertised() -> None:
    """Add a recipient for each advertised channel that can be reached."""
    for name, flags in advertised().items():
        if name not in current and (sender := InheritedChannel(name)).running:
            current[name] = Recipient(sender, **flags)


def drain() -> None:
    """Deliver what is left before this process ends. A session of its own does that when it is stopped."""
    for recipient in list(current.values()):
        if isinstance(recipient.sender, InheritedChannel):
            recipient.sender.drain()


class InheritedChannel:
    """The way to another process's recording.

    In a Slurm step it may lead through the node's sampler, which can start late or again, so events are held for it.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._timeout = RECONNECT_TIMEOUT if "SLURM_STEP_ID" in os.environ else 0.0
        self._held: deque[tuple[str, float, dict[str, Any]]] = deque(maxlen=HELD_EVENTS)
        self._connection: Connection | None = None
        self._reached_at = time.monotonic()

    @property
    def running(self) -> bool:
        """Whether it is connected, or may yet be."""
        return self._reach() is not None or time.monotonic() - self._reached_at < self._timeout

    def _reach(self) -> Connection | None:
        if self._connection is None or self._connection.broken:
            self._connection = None
            with suppress(OSError, ValueError):
                self._connection = Connection(self.name)
        if connection := self._connection:
            self._reached_at = time.monotonic()
            with suppress(IndexError):
                while self._held:
                    event, at, fields = self._held.popleft()
                    connection.send(event, at, **fields)
        return connection

    def send(self, event: str, /, at: float | None = None, **fields: Any) -> None:
        """Send the event, or hold it until there is a connection."""
        self._held.append((event, at or time.monotonic(), fields))
        self._reach()

    def drain(self) -> None:
        """Wait briefly for what is left to be taken."""
        if connection := self._reach():
            connection.drain()
