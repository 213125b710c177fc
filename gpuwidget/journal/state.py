"""What the events so far add up to: the devices, their state, and the standing messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from gpuwidget.devices import Device, Note, Process, matches, node_of
from gpuwidget.journal.protocol import Event

NO_GPU_ADVICE = (
    "From a login node, name your job (job=, --job); in a container, pass the GPUs in; "
    "to try it without a GPU, use simulate=True or --simulate."
)
EXCEPTION_SECONDS = 60.0
"""An exception is taken to have caused what follows within this time: other ranks' exceptions, and the end."""
_DEVICE_FIELDS = {entry.name for entry in fields(Device)}


@dataclass
class DeviceState:
    """The latest that the journal has said of one device."""

    device: Device
    chosen: bool = True
    gone: bool = False
    problem: str | None = None
    trouble: str | None = None
    """The code of `problem`."""
    notes: dict[str, Note] = field(default_factory=dict)
    processes: list[Process] | None = None


def from_nodes(nodes: Sequence[str], message: str) -> str:
    """One message for all the nodes that have it."""
    names = sorted(set(nodes))
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return f"{', '.join(names[:3])}{more}: {message}" if names else message


class JournalState:
    """The sum of a journal's events. Unknown events and fields are ignored, so that later releases can add some."""

    def __init__(self) -> None:
        self.devices: dict[str, DeviceState] = {}
        self.info: dict[str, Any] = {}
        self.drivers: dict[str, str] = {}
        self.writer: dict[str, Any] = {}
        """The supervisor's host and channel."""
        self.columns: list[str] = []
        """The metrics of a sample line, in order."""
        self.sampling = False
        self.stalled = False
        """Whether no sampler could start at first. They are tried again, so `sampling` may still follow."""
        self.end: Event | None = None
        self._exception: Event | None = None
        self._notices: dict[tuple[str, str], tuple[str, bool]] = {}
        self._unmatched: dict[str, bool] = {}

    @property
    def interval(self) -> float:
        """The seconds from one sample to the next."""
        return float(self.info.get("interval") or 1)

    @property
    def cut_short(self) -> bool:
        """Whether the journal has no proper end: it has none yet, or its program was killed."""
        return self.end is None or bool(self.end.fields.get("interrupted"))

    def _exception_before(self, event: Event) -> Event | None:
        earlier = self._exception
        return earlier if earlier and event.time - earlier.time < EXCEPTION_SECONDS else None

    def apply(self, event: Event) -> None:
        """Take in the next event."""
        given = event.fields
        state = self.devices.get(given.get("device", ""))
        match event.name:
            case "journal":
                self.columns = list(given["columns"])
            case "stalled":
                self.stalled = True
            case "info":
                self.info |= given
            case "hello":  # a new sampler announces again what still exists
                for known in self.devices.values():
                    known.gone |= known.device.node == event.node
                self._notices = {key: notice for key, notice in self._notices.items() if key[0] != event.node}
            case "options":  # the samplers start again, and may choose other devices
                self._unmatched.clear()
                for known in self.devices.values():
                    known.chosen = False
            case "ready":
                self.drivers |= given["drivers"]
            case "writer":
                self.writer = given
            case "sampling":
                self.sampling = True
            case "end":
                self.end = event
                if cause := self._exception_before(event):
                    self.info["exception"] = cause.fields["type"]
            case "exception":
                self._exception = self._exception_before(event) or event
            case "unmatched":
                self._unmatched[given["entry"]] = given["found"]
            case "notice" if given["message"]:
                self._notices[event.node, given["key"]] = given["message"], given.get("absent", False)
            case "notice":
                self._notices.pop((event.node, given["key"]), None)
            case "device":
                device = Device(**{name: given[name] for name in _DEVICE_FIELDS & given.keys()})
                self.devices[given["device"]] = DeviceState(device, given["chosen"])
            case "gone" if state:
                state.gone, state.processes = True, []
            case "problem" if state:
                state.problem = given["message"]
                state.trouble = state.problem and given.get("code", "failing")
            case "metrics" if state:
                state.notes |= dict.fromkeys(
                    given["names"],
                    Note(
                        given["scope"],
                        given["source"],
                        given["reason"],
                        given.get("code"),
                        given.get("remedy"),
                    ),
                )
            case "processes" if state:
                listed = given["list"]
                state.processes = None if listed is None else [Process(*entry[:5]) for entry in listed]

    def notices_by_key(self) -> dict[str, tuple[str, bool]]:
        """Each standing message, and whether it only says that a vendor is absent. A source's key is its name."""
        return {key: notice for (_, key), notice in self._notices.items()}

    def notices(self) -> list[str]:
        """The standing messages, each once however many nodes gave it.

        A message that a vendor's driver is absent is shown only for a node with no device and no other message.
        """
        equipped = {node_of(device) for device in self.devices}
        if any(self._unmatched.values()):
            equipped |= {node for node, _ in self._notices}
        several = "nodes" in self.info or len({node for node, _ in self._notices if node} | equipped) > 1
        equipped |= {node for (node, _), (_, absent) in self._notices.items() if not absent}
        senders: dict[str, list[str]] = {}
        for (node, _), (message, absent) in self._notices.items():
            if not (absent and node in equipped):
                senders.setdefault(message, []).extend([node] if node and several else [])
        if senders and not equipped and not several and all(absent for _, absent in self._notices.values()):
            senders[NO_GPU_ADVICE] = []
        if self.end and self.end.fields.get("reason"):
            senders.setdefault(self.end.fields["reason"], [])
        return [*(from_nodes(nodes, message) for message, nodes in senders.items()), *self.unmatched()]

    def unmatched(self) -> list[str]:
        """A message for each entry of the `devices` option that names no device."""
        chosen = [state.device for state in self.devices.values() if state.chosen]
        return [
            'No GPU here is visible to this program; check CUDA_VISIBLE_DEVICES or its like, or pass devices="all".'
            if entry in ("mine", "all")
            else f"No device matches {entry!r}; `gpuwidget devices` lists the ordinals and UUIDs."
            for entry, found in self._unmatched.items()
            if found and not any(matches(device, entry) for device in chosen)
        ]
