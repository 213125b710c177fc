"""One look at the devices, through the same child processes as a recording: no driver is loaded here."""

import tempfile
import time
from contextlib import suppress

from gpuwidget.devices import Device
from gpuwidget.journal import protocol
from gpuwidget.journal.state import DeviceState, JournalState
from gpuwidget.journal.tail import Batch, JournalTail, parse_sample
from gpuwidget.options import Options
from gpuwidget.sampling.client.session import Session
from gpuwidget.sources.reasons import WARMING_UP

READING_TIMEOUT = 3.0  # for the rates that need a second reading


class Survey:
    """Starts the samplers, waits for one full reading of each device, and stops them."""

    def __init__(self, options: Options) -> None:
        self.journal_state = JournalState()
        self.values: dict[str, dict[str, float]] = {}
        """The latest sample of each device."""
        self.notices: dict[str, tuple[str, bool]] = {}
        """By key, which for a source that fails is its name: the message, and whether it is just absent."""
        with tempfile.TemporaryFile() as journal:
            session, tail = Session.start(options, journal.fileno()), JournalTail(journal.fileno())
            try:
                session.wait_until_settled(journal.fileno())
                deadline = time.monotonic() + READING_TIMEOUT
                while True:
                    last_look = not session.running or time.monotonic() > deadline
                    while batch := tail.read():
                        self._take(batch)
                    if last_look or (self.journal_state.sampling and all(map(self._is_read, self.devices))):
                        break
                    time.sleep(0.02)
            finally:
                session.stop()

    @property
    def devices(self) -> list[DeviceState]:
        """The devices that were present at the last reading."""
        return [state for state in self.journal_state.devices.values() if not state.gone]

    def _take(self, batch: Batch) -> None:
        for event in batch.events:
            self.journal_state.apply(event)
            if event.name == "notice" and event.fields["message"]:
                self.notices[event.fields["key"]] = event.fields["message"], event.fields.get("absent", False)
            elif event.name == "notice":
                self.notices.pop(event.fields["key"], None)
        for line in batch.samples:
            if line.startswith(protocol.SAMPLE):
                with suppress(ValueError):
                    device, values = parse_sample(line, list(protocol.COLUMNS))
                    del values["elapsed"]
                    self.values[device] = values

    def _is_read(self, state: DeviceState) -> bool:
        return state.device.id in self.values and all(n.code != WARMING_UP.code for n in state.notes.values())


def ordinals(device: Device) -> list[int]:
    """All the numbers that the watched program has for the device."""
    return [] if device.ordinal is None else [device.ordinal, *device.further_ordinals]


def program_name(device: Device) -> str | None:
    """What the watched program calls it, such as "cuda:0". PyTorch says cuda for AMD too."""
    numbers = ",".join(map(str, ordinals(device)))
    return f"{'xpu' if device.vendor == 'intel' else 'cuda'}:{numbers}" if numbers else None


def title(device: Device) -> str:
    """A device's number and name, as in "0 NVIDIA A30" or "0/1 1g.6gb"."""
    what = (device.profile or "slice") if device.kind == "slice" else device.name or "GPU"
    return f"{device.index} {what}"
