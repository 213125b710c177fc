"""Reads one amdgpu card."""

import errno
from collections.abc import Sequence
from dataclasses import replace

from gpuwidget.devices import SHARED_MEMORY, Device
from gpuwidget.metrics import METRICS
from gpuwidget.pacing import Every
from gpuwidget.sources.amd.kfd import KfdNode, memory_by_process
from gpuwidget.sources.base import Reading, SourceContext
from gpuwidget.sources.drm import sysfs
from gpuwidget.sources.drm.cards import ASLEEP, Card, model_name
from gpuwidget.sources.reasons import NOT_REPORTED, Reason
from gpuwidget.units import GIB

_SOURCE = "amdgpu"
_SENSED = ("gpu_util", "mem_util", "power", "energy", "temperature", "sm_clock")
_TWO_DIES = ("1002:7408", "1002:740c")  # MI250X and MI250
_NEVER = Reason("unsupported", "The amdgpu driver does not publish it.")
_REFUSED = Reason("asleep", "The driver refuses to answer: the GPU is asleep or being reset.")
_SECOND_DIE = Reason("second_die", "Measured once for the module's two dies, and shown on the first.")
_SMALLEST_CARD = GIB  # less VRAM than this is an APU's carve-out


class AmdMeter:
    """Keeps `reading` current for one card and its KFD nodes."""

    def __init__(
        self, card: Card, nodes: Sequence[KfdNode], uuid: str | None, context: SourceContext
    ) -> None:
        self.card = card
        self.nodes = nodes
        self.two_dies = card.pci_id in _TWO_DIES
        self.partition_mode = sysfs.text(f"{card.device}/current_compute_partition")
        self._tree = context.tree
        self._sensors = card.sensors()
        self._cap: int | None = None
        self._sensor_pace = Every(1.0)
        self._process_pace = Every(2.0)
        self._pool, total = self._memory_pool()
        name = sysfs.text(f"{card.device}/product_name") or model_name("AMD", card.pci_id)
        self.reading = Reading(
            Device(
                name=name + SHARED_MEMORY if self._is_integrated(total) else name,
                uuid=uuid,
                pci_bus=card.bus,
                vendor="amd",
                node=context.node,
                sm_count=nodes[0].compute_units if nodes and not self.partitioned else None,
                mem_total=total,
            )
        )
        self.reading.miss(METRICS, _NEVER, _SOURCE)

    @property
    def partitioned(self) -> bool:
        """Whether programs see the card as several devices."""
        return len(self.nodes) > 1 or self.partition_mode not in (None, "SPX", "UNKNOWN")

    def _memory_pool(self) -> tuple[str, int | None]:
        """An APU's VRAM is a small carve-out, or nothing: its programs use system memory, through the GTT."""
        vram = sysfs.number(f"{self.card.device}/mem_info_vram_total")
        gtt = sysfs.number(f"{self.card.device}/mem_info_gtt_total")
        if gtt and not vram:
            # An MI300A. Its GTT is the whole node's, and KFD gives each APU's or partition's part of it.
            own = self.nodes[0].memory if self.nodes and not self.partitioned else None
            return "gtt", own and min(own, gtt)
        shared = gtt and any(node.memory == gtt != vram for node in self.nodes)
        return ("gtt", gtt) if shared else ("vram", vram or None)

    def _is_integrated(self, total: int | None) -> bool:
        """Before Linux 6.10 an APU's programs do use the carve-out. Only APUs have a northbridge voltage."""
        northbridge = sysfs.text(f"{self._sensors}/in1_label") == "vddnb"
        return self._pool == "gtt" or northbridge or 0 < (total or 0) < _SMALLEST_CARD

    def read(self, now: float) -> None:
        """Update what is due, without waking the card."""
        reading = self.reading
        self._measure("mem_used", 1, f"{self.card.device}/mem_info_{self._pool}_used")  # wakes nothing
        if self._process_pace.due(now):
            held = memory_by_process(self.nodes)
            reading.processes = None if held is None else [self._tree.describe(*use) for use in held.items()]
        reading.problem = ASLEEP if self.card.asleep else self._read_busy()
        if reading.problem:
            reading.miss(_SENSED, reading.problem, _SOURCE)
            self._sensor_pace.reset()
            return
        self._measure("mem_util", 1, f"{self.card.device}/mem_busy_percent")
        if self._sensor_pace.due(now):
            self._read_cap()
            # The edge sensor, else the junction's: an MI300 has only that.
            self._measure("temperature", 1e-3, f"{self._sensors}/temp1_input", f"{self._sensors}/temp2_input")
            self._measure("sm_clock", 1e-6, f"{self._sensors}/freq1_input")
        self._read_power()

    def _read_busy(self) -> Reason | None:
        """Gives the card's problem, if it has one: newer kernels refuse here rather than wake it."""
        try:
            self.reading.set("gpu_util", int(sysfs.read(f"{self.card.device}/gpu_busy_percent")), _SOURCE)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in (errno.EBUSY, errno.EPERM):
                return _REFUSED
            self.reading.miss("gpu_util", NOT_REPORTED, _SOURCE)
        return None

    def _read_cap(self) -> None:
        """Read the power limit. The device's first description leaves it out, since reading it wakes the card."""
        if self._cap is None:
            self._cap = sysfs.number(f"{self._sensors}/power1_cap")
            if self._cap:
                self.reading.describe(replace(self.reading.device, power_limit=self._cap / 1e6))

    def _read_power(self) -> None:
        microwatts = sysfs.number(f"{self._sensors}/power1_average", f"{self._sensors}/power1_input")
        if self.two_dies and (self._cap == 0 or not (self._cap or microwatts)):
            self.reading.miss(("power", "energy"), _SECOND_DIE, _SOURCE)
        elif microwatts:  # no running GPU draws nothing, so 0 is a sensor that does not work
            self.reading.set("power", microwatts / 1e6, f"{_SOURCE}-module" if self.two_dies else _SOURCE)
        else:
            self.reading.miss(("power", "energy"), NOT_REPORTED, _SOURCE)

    def _measure(self, metric: str, scale: float, *paths: str) -> None:
        value = sysfs.number(*paths)
        if value is None:
            self.reading.miss(metric, NOT_REPORTED, _SOURCE)
        else:
            self.reading.set(metric, value * scale, _SOURCE)
