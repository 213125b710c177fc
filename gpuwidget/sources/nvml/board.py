"""Reads one board and its slices."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pynvml

from gpuwidget.metrics import BOARD_METRICS
from gpuwidget.sources.base import Reading, SourceContext
from gpuwidget.sources.dcgm.advice import how_to_turn_on
from gpuwidget.sources.nvml.calls import FAILING, CallError, LostError, call, optional
from gpuwidget.sources.nvml.discovery import (
    BoardLayout,
    describe_board,
    find_slices,
    list_profiles,
    unidentified_board,
)
from gpuwidget.sources.nvml.gpm import GPM_ACTIVITY, GPM_METRICS, Gpm, supports_gpm
from gpuwidget.sources.nvml.memory import MemoryReader
from gpuwidget.sources.nvml.process_activity import ProcessActivity
from gpuwidget.sources.nvml.sensors import UTILIZATION, BoardSensors
from gpuwidget.sources.nvml.traffic import Traffic
from gpuwidget.sources.reasons import NOT_UNDER_MIG, OF_THE_BOARD, SEE_SLICES, Reason

_GPM_OFF = Reason("gpm_off", "GPM counters are switched off (gpm=False).")
_NEEDS_DCGM = "This GPU has no GPM counters; on data-centre GPUs, DCGM can measure it."
_SLICE_NEEDS_DCGM = (
    "Activity is not measurable here: slices of this GPU report it only through DCGM. "
    "This does not mean idle."
)
_JETSON = Reason("unsupported", "A Jetson's driver does not report it through NVML.", "Use tegrastats.")
_SIGNS_OF_LIFE = ("mem_used", "gpu_util", "power", "engine_active")


class Board:
    """One physical GPU.

    `discover` may hang, and later finish in an abandoned thread. So `read` does not use what that found, but the
    layout last given to `adopt`.
    """

    def __init__(self, index: int, context: SourceContext) -> None:
        self.guard = f"nvml {index}"
        self.card = self._adopted = BoardLayout(unidentified_board(index, context.node), None)
        self.denied = False
        """The driver counts this GPU but does not let us open it, and neither would CUDA."""
        self.revision = 0
        """Rises when the card's devices or `denied` change."""
        self.readings: dict[str, Reading] = {}
        self.without_gpm: list[Reading] = []
        """The whole GPU or the slices whose activity GPM did not give at the last reading."""
        self._index = index
        self._context = context
        self._handle: Any = None
        self._problem = FAILING
        self._has_gpm = False
        self._gpm: dict[int | None, Gpm] = {}
        self._links: Traffic | None = None
        self._own: Reading | None = None
        self._units: list[tuple[Any, Reading]] = []
        self._instances: dict[int | None, list[Reading]] = {}
        self._sensors = BoardSensors()
        self._memory = MemoryReader(context)
        self._process_activity = ProcessActivity()

    @property
    def is_whole_and_well(self) -> bool:
        """Whether it reports utilization. Turning MIG on would end that, so `discover` has nothing new to find."""
        return self._own is not None and "gpu_util" in self._own.values

    def discover(self) -> None:
        """Open the board if it is not open, and look for its slices."""
        card, denied = self.card, False
        try:
            handle = self._handle
            if handle is None:
                self.close()
                handle = call("nvmlDeviceGetHandleByIndex", self._index)
                card = card._replace(board=describe_board(handle, card.board))
                self._has_gpm = supports_gpm(handle)
            card = _with_slices(handle, card)
        except CallError as error:
            handle, self._problem = None, FAILING
            denied = error.code == pynvml.NVML_ERROR_NO_PERMISSION
        except LostError as error:
            handle, self._problem = None, error.reason
        reopened = self._handle is None and handle is not None
        changed = (_layout(card), denied) != (_layout(self.card), self.denied)
        self.card, self.denied, self._handle = card, denied, handle
        if changed or reopened:
            self.revision += 1

    def finds_mine(self, *, thorough: bool) -> bool:
        """Whether this is a whole GPU that is not sampled, although the driver lists a process of mine on it."""
        if self.readings or self._handle is None or self.card.slices is not None:
            return False
        try:
            return self._memory.finds_mine(self._handle, thorough=thorough)
        except LostError as error:
            self._handle, self._problem = None, error.reason
            return False

    def adopt(self, card: BoardLayout, readings: Iterable[Reading]) -> None:
        """Take the readings to fill from now on, and say once what can never be read on them."""
        adopted = {reading.device.id: reading for reading in readings}
        if adopted.keys() != self.readings.keys():
            self.close()  # instance ids are reused, so counters start over
        self._adopted, self.readings, self.without_gpm = card, adopted, []
        self._own = adopted.get(card.board.id)
        slices = [(s.handle, adopted[s.device.id]) for s in card.slices or () if s.device.id in adopted]
        self._units = sorted(slices, key=lambda pair: not pair[1].chosen)
        self._instances = {None: [self._own]} if self._own and card.slices is None else {}
        for _, reading in self._units:
            self._instances.setdefault(reading.device.gpu_instance, []).append(reading)
        if not card.board.unidentified or self._handle is not None:
            for reading in adopted.values():
                self._explain_absences(reading)

    def _explain_absences(self, reading: Reading) -> None:
        sliced, counters = self._adopted.slices is not None, self._has_gpm and self._context.options.gpm
        if reading.device.kind == "slice":
            reading.miss(BOARD_METRICS, OF_THE_BOARD, "nvml", "board")
            if not counters:
                reading.miss(GPM_METRICS, OF_THE_BOARD, "nvml")
                reading.miss(GPM_ACTIVITY, self._why_no_counters(_SLICE_NEEDS_DCGM), "nvml")
        elif sliced:
            reading.miss(GPM_ACTIVITY, SEE_SLICES, "nvml")
        elif not counters:
            reading.miss(GPM_ACTIVITY, self._why_no_counters(_NEEDS_DCGM), "nvml")
        if sliced:
            reading.miss(UTILIZATION, NOT_UNDER_MIG, "nvml")

    def _why_no_counters(self, needs_dcgm: str) -> Reason:
        if self._has_gpm:
            return _GPM_OFF
        if "(nvgpu)" in (self._adopted.board.name or ""):
            return _JETSON
        return Reason("needs_dcgm", needs_dcgm, how_to_turn_on())

    def read(self, now: float) -> None:
        """Update the adopted readings, or mark them all with the board's problem."""
        try:
            if self._handle is not None and self._own:
                self._read(now, self._own)
                return
        except LostError as error:
            self._handle, self._problem = None, error.reason
        self.fail(self._problem)

    def fail(self, problem: Reason) -> None:
        """Mark the board and its slices unreadable. One that is not open keeps the problem until `discover`."""
        self._problem = problem
        for reading in self.readings.values():
            reading.fail(problem, "nvml")
        self.without_gpm = []
        self._sensors = BoardSensors()
        self._memory = MemoryReader(self._context)

    def _read(self, now: float, board: Reading) -> None:
        handle, whole = self._handle, self._adopted.slices is None
        if whole:
            self._sensors.read_utilization(handle, board)
        # Memory comes before GPM, which is reported to disturb it on driver 535.
        self._memory.read(now, (handle, board), None if whole else self._units)
        if whole:
            self._process_activity.read(now, handle, board)
        self._sensors.read(now, handle, board)
        self._read_counters(now, board)
        if _is_failing(board):
            raise LostError(FAILING)
        board.problem = None
        for _, reading in self._units:
            reading.problem = FAILING if _is_failing(reading) else None

    def _read_counters(self, now: float, board: Reading) -> None:
        unserved: list[Reading] = []
        counters = self._has_gpm and self._context.options.gpm
        for instance, readings in self._instances.items():
            if counters:
                gpm = self._gpm.get(instance) or self._gpm.setdefault(instance, Gpm(instance))
                gpm.read(self._handle, now, readings)
            if not counters or gpm.failed:
                unserved += readings
        self.without_gpm = unserved
        if unserved or self._adopted.slices is not None:
            self._links = self._links or Traffic(self._handle, self._context.options.interval)
            self._links.read(now, board)
        elif self._links:
            self._links.close()
            self._links = None

    def close(self) -> None:
        """Free the counters. The next reading starts them again."""
        while self._gpm:
            self._gpm.popitem()[1].close()
        if self._links:
            self._links.close()
            self._links = None


def _with_slices(handle: Any, card: BoardLayout) -> BoardLayout:
    mode = optional("nvmlDeviceGetMigMode", handle)
    if mode is None:
        return card
    if not mode[0]:
        return BoardLayout(card.board, None)
    board = card.board if card.slices is not None else replace(card.board, profiles=list_profiles(handle))
    known = [found for found in card.slices or () if found.device.parent == board.id]
    return BoardLayout(board, find_slices(handle, board, known))


def _layout(card: BoardLayout) -> object:
    return card.devices(), card.slices is None


def _is_failing(reading: Reading) -> bool:
    """Whether no call on the device answers, for a reason other than being unsupported or forbidden."""
    return reading.values.keys().isdisjoint(_SIGNS_OF_LIFE) and reading.notes["mem_used"].code == "error"
