"""One look at the devices, through the same child processes as a recording: no driver is loaded here."""

import tempfile
import time

from gpuwidget.devices import Device
from gpuwidget.journal.follower import NewestSamples
from gpuwidget.journal.state import DeviceState
from gpuwidget.options import Options
from gpuwidget.sampling.client.session import Session
from gpuwidget.sources.reasons import WARMING_UP

READING_TIMEOUT = 3.0  # for the rates that need a second reading


class Survey:
    """Starts the samplers, waits for one full reading of each device, and stops them."""

    def __init__(self, options: Options) -> None:
        follower = NewestSamples()
        self.journal_state = follower.state
        self._newest = follower.values
        with tempfile.TemporaryFile() as journal:
            session = Session.start(options, journal.fileno())
            try:
                session.wait_until_settled(journal.fileno())
                deadline = time.monotonic() + READING_TIMEOUT
                while True:
                    last_look = not session.running or time.monotonic() > deadline
                    follower.catch_up(journal.fileno())
                    if last_look or (self.journal_state.sampling and all(map(self._is_read, self.devices))):
                        break
                    time.sleep(0.02)
            finally:
                session.stop()
        self.values = {
            device: {name: value for name, value in values.items() if name != "elapsed"}
            for device, values in follower.values.items()
        }
        """The latest sample of each device."""
        self.notices = self.journal_state.notices_by_key()

    @property
    def devices(self) -> list[DeviceState]:
        """The devices that were present at the last reading."""
        return [state for state in self.journal_state.devices.values() if not state.gone]

    def _is_read(self, state: DeviceState) -> bool:
        return state.device.id in self._newest and all(
            n.code != WARMING_UP.code for n in state.notes.values()
        )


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
