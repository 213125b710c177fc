"""The NVIDIA source: finds the boards, decides which devices are mine, and reads each under a guard."""

import os
import re
from contextlib import suppress
from dataclasses import replace

from gpuwidget.devices import Device
from gpuwidget.pacing import Every
from gpuwidget.sources.base import Reading, SourceContext, StuckError, UnavailableError
from gpuwidget.sources.dcgm.merge import Dcgm
from gpuwidget.sources.dcgm.parsing import DeviceAddress
from gpuwidget.sources.nvml.board import Board
from gpuwidget.sources.nvml.calls import CallError, LostError, call, initialise, optional
from gpuwidget.sources.nvml.discovery import BoardLayout
from gpuwidget.sources.nvml.visibility import numbered_devices, visible_devices, with_seen_devices

RESCAN_SECONDS = 3.0
FULL_RESCAN_SECONDS = 30.0
INIT_TIMEOUT = 20.0  # without persistence mode, waking eight GPUs takes many seconds
_GUESSED_ORDER = (
    "This node has GPUs of several models, so CUDA's numbers are a guess until your program is seen on a GPU. "
    "Set CUDA_DEVICE_ORDER=PCI_BUS_ID to be sure from the start."
)
_UNCERTAIN_ORDER = (
    "This node has GPUs of several models, so it is uncertain which ones CUDA's numbers mean. "
    "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name them by UUID."
)


class NvmlSource:
    """A `DeviceSource` for NVIDIA's GPUs and their slices."""

    name = "nvml"

    def __init__(self, context: SourceContext) -> None:
        self.driver: str | None = None
        self._context = context
        self._initialised = False
        self._boards: list[Board] = []
        self._revisions: list[int] = []
        self._readings: list[Reading] = []
        self._seen: set[str] = set()
        """The ids of the devices on which the driver has listed a process of mine."""
        self._assigned_seen = 0
        self._guessing = False
        """Whether some number in the mask may still mean another GPU than the one that it is taken for."""
        self._rescan = Every(RESCAN_SECONDS)
        self._full_rescan = Every(FULL_RESCAN_SECONDS)
        self._dcgm = Dcgm(context) if context.options.dcgm else None

    def read(self, now: float) -> list[Reading]:
        """As `DeviceSource.read`."""
        if not self._boards:
            self._start()
        if rescanning := self._rescan.due(now) or not self._revisions:
            everything = self._full_rescan.due(now)
            for board in self._boards:
                if everything or not board.is_whole_and_well:
                    with suppress(StuckError), self._context.guard(board.guard):
                        board.discover()
                        # A program can set a mask of its own, which takes it to a GPU that is not sampled.
                        if not self._seen and self._revisions and board.finds_mine(thorough=everything):
                            self._seen.add(board.card.board.id)
        if rescanning or self._guessing:
            self._seen.update(r.device.id for r in self._readings if any(p.mine for p in r.processes or ()))
        self._assign()  # also between scans, since a call that hung may have returned
        for board in self._boards:
            if board.readings:
                try:
                    with self._context.guard(board.guard):
                        board.read(now)
                except StuckError as error:
                    board.fail(error.reason)
        if self._dcgm:
            unserved = [
                (DeviceAddress(board.card.board.uuid or "", reading.device.gpu_instance), reading)
                for board in self._boards
                for reading in board.without_gpm
            ]
            self._dcgm.merge(now, unserved)
        return self._readings

    def _start(self) -> None:
        try:
            with self._context.guard("nvml init", INIT_TIMEOUT):
                if not self._initialised:
                    initialise()
                    self._initialised = True
                self.driver = optional("nvmlSystemGetDriverVersion")
                self._boards = [Board(index, self._context) for index in range(call("nvmlDeviceGetCount"))]
        except (CallError, LostError):
            raise UnavailableError("The NVIDIA driver could not list its GPUs.") from None
        if not self._boards:
            raise UnavailableError("The NVIDIA driver is loaded but shows no GPU.", absent=True)

    def _assign(self) -> None:
        revisions = [board.revision for board in self._boards]
        if revisions == self._revisions and len(self._seen) == self._assigned_seen:
            return
        found = [(board, board.card) for board in self._boards]
        cards = [card for board, card in found if not board.denied]
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        mine = visible_devices(mask, cards)
        mixed = _numbers_are_uncertain(cards)
        guessed = mixed and (mask or "").strip()[:1].isdigit()
        mine = with_seen_devices(mine, cards, self._seen) if guessed else mine
        self._guessing = guessed and any(device.id not in self._seen for device in mine)
        ordinals = {device.id: n for n, device in enumerate(numbered_devices(mine, self.driver))}
        allocated = os.environ.get("NVIDIA_VISIBLE_DEVICES", "all") != "all"  # to a container
        assumed = self._context.assumes("CUDA_VISIBLE_DEVICES") and not allocated
        known = {reading.device.id: reading for reading in self._readings}
        readings = []
        for card in cards:
            for unit in card.devices():
                why = _why(mask, unit, unit in mine, unit is card.board and card.slices is not None)
                if seen := unit.id in self._seen and (guessed or unit not in mine):
                    why = "the driver lists a process of the program on it"
                device = replace(
                    unit, mine=seen or unit in mine, ordinal=ordinals.get(unit.id), why=why, assumed=assumed
                )
                reading = known.get(device.id) or Reading(device)
                if device != reading.device:
                    reading.describe(device)
                readings.append(reading)
        # Whichever GPU a guessed number turns out to mean, the recording then has it from the start.
        self._readings = self._context.choose(readings, sample_all=self._guessing)
        for board, card in found:
            board.adopt(card, (r for r in self._readings if card.board.id in (r.device.id, r.device.parent)))
        self._revisions, self._assigned_seen = revisions, len(self._seen)
        unsettled = mixed and not guessed and self._context.options.devices[0].isdigit()
        self._context.notify(
            "cuda order", _GUESSED_ORDER if self._guessing else _UNCERTAIN_ORDER if unsettled else None
        )
        self._warn_of_split_instances()

    def _warn_of_split_instances(self) -> None:
        profiles = (reading.device.profile or "" for reading in self._readings if reading.chosen)
        split = next(filter(None, (re.match(r"(\d+)c\.(\d+)g\S*", profile) for profile in profiles)), None)
        self._context.notify(
            "compute instance",
            split
            and f"Slice {split[0]} is {split[1]}/{split[2]} of a GPU instance. Activity and memory are measured "
            f"for the whole instance, so alone it reaches at most {int(split[1]) / int(split[2]):.0%} SM activity.",
        )

    def close(self) -> None:
        """An attached NVML client blocks GPU resets and MIG changes, so let go."""
        if self._dcgm:
            self._dcgm.close()
        with suppress(LostError):
            for board in self._boards:
                board.close()
        if self._initialised:
            self._initialised = False
            optional("nvmlShutdown")


def _numbers_are_uncertain(cards: list[BoardLayout]) -> bool:
    """CUDA numbers the fastest GPUs first unless it is told otherwise, while the driver goes by the bus."""
    mixed = len({card.board.name for card in cards if card.board.uuid}) > 1
    return mixed and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"


def _why(mask: str | None, device: Device, mine: bool, sliced: bool) -> str:
    if sliced:
        return "a sliced board: programs run on its slices"
    if mask is None:
        return "CUDA_VISIBLE_DEVICES is not set"
    if device.unidentified and mask.lstrip().startswith(("GPU-", "MIG-")):
        return (
            f"it does not answer, and is probably {'' if mine else 'not '}the one that the program was given"
        )
    return f"{'named' if mine else 'left out'} by CUDA_VISIBLE_DEVICES"
