"""Reads one Intel card: my own processes' use of it, and its sensors."""

import time

from gpuwidget.devices import SHARED_MEMORY, Device
from gpuwidget.metrics import METRICS
from gpuwidget.pacing import Every
from gpuwidget.sources.base import Reading, SourceContext
from gpuwidget.sources.drm import sysfs
from gpuwidget.sources.drm.cards import ASLEEP, Card, model_name
from gpuwidget.sources.intel.clients import BusyTime, Fdinfo, has_counters, resident_memory
from gpuwidget.sources.intel.handles import Handle, Handles
from gpuwidget.sources.intel.sensors import SENSED, CardSensors, is_integrated
from gpuwidget.sources.reasons import WARMING_UP, Reason

_OWN = ("gpu_util", "mem_used")
_NEVER = Reason("unsupported", "Intel's driver does not publish it to ordinary users.")
_SEARCHING = Reason("searching", "Still searching this node's many processes for yours.")
_OLD_KERNEL = Reason(
    "too_old", "This kernel does not report it for each process.", "Ask for a newer Linux kernel."
)


class IntelMeter:
    """Keeps `reading` current for one card."""

    def __init__(self, card: Card, handles: Handles, context: SourceContext) -> None:
        self.card = card
        self.sensors = CardSensors(card)
        self._nodes = sysfs.names(f"{card.device}/drm", r"(card|renderD)\d+")
        self._handles = handles
        self._tree = context.tree
        self._busy = BusyTime()
        self._client_of: dict[Handle, str] = {}
        self._process_pace = Every(2.0)
        name = model_name("Intel", card.pci_id) + (SHARED_MEMORY if is_integrated(card) else "")
        self.reading = Reading(Device(name=name, pci_bus=card.bus, vendor="intel", node=context.node))
        self.reading.miss(METRICS, _NEVER, card.driver)

    @property
    def usable(self) -> bool:
        """Whether we may open its render node."""
        render = [node for node in self._nodes if node.startswith("renderD")]
        return not render or sysfs.may_open(render[0])

    def read(self, now: float) -> None:
        """Update what is due, without waking the card."""
        reading = self.reading
        if self.card.asleep:  # on xe, even reading fdinfo would wake it
            reading.problem, reading.processes = ASLEEP, None
            reading.miss(SENSED, ASLEEP, self.card.driver)
            self._miss(_OWN, ASLEEP)
            self._busy = BusyTime()
            self.sensors.reset()
            self._process_pace.reset()
            return
        reading.problem = None
        self._handles.search(now)
        self._read_own_use(now)
        self.sensors.read(now, reading)

    def _read_own_use(self, now: float) -> None:
        relist = self._process_pace.due(now)
        if relist:  # a descriptor's number may have been reused for another client
            self._client_of.clear()
        clients, owners = self._clients()
        busy = self._busy.measure(clients, time.monotonic())
        if not clients and not self._handles.completed:
            self._miss(_OWN, _SEARCHING)
            return
        if busy is not None or not clients:  # without a descriptor on the card, nothing of mine runs there
            self.reading.set("gpu_util", busy or 0.0, "fdinfo", "process")
        else:
            self._miss(("gpu_util",), WARMING_UP if any(map(has_counters, clients.values())) else _OLD_KERNEL)
        held: dict[int, int | None] = {}
        for client, fdinfo in clients.items():
            size, before = resident_memory(fdinfo), held.get(owners[client], 0)
            held[owners[client]] = None if size is None or before is None else before + size
        if None in held.values():
            self._miss(("mem_used",), _OLD_KERNEL)
        else:
            self.reading.set("mem_used", sum(filter(None, held.values())), "fdinfo", "process")
        if relist or self.reading.processes is None:
            self.reading.processes = [self._tree.describe(*use) for use in held.items()]

    def _clients(self) -> tuple[dict[str, Fdinfo], dict[str, int]]:
        """Each client's fdinfo and pid. Duplicated and inherited descriptors are one client, read once."""
        clients: dict[str, Fdinfo] = {}
        owners = {}
        for handle, node in sorted(self._handles.nodes.items()):
            if (self._nodes and node not in self._nodes) or self._client_of.get(handle) in clients:
                continue
            fdinfo = self._handles.fdinfo(handle)
            if fdinfo is not None and fdinfo.get("drm-pdev", self.card.bus) == self.card.bus:
                client = self._client_of[handle] = fdinfo.get("drm-client-id", str(handle))
                if client not in clients:
                    clients[client], owners[client] = fdinfo, handle.pid
        return clients, owners

    def _miss(self, metrics: tuple[str, ...], reason: Reason) -> None:
        self.reading.miss(metrics, reason, "fdinfo", "process")
