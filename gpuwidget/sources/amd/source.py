"""The AMD source: joins KFD's nodes to amdgpu's cards, and decides which are mine."""

import os
from collections.abc import Sequence

from gpuwidget.sources.amd.kfd import KfdNode, Topology, read_topology
from gpuwidget.sources.amd.meter import AmdMeter
from gpuwidget.sources.amd.visibility import DENIED, MASKS, Visibility, visible_nodes
from gpuwidget.sources.base import SourceContext
from gpuwidget.sources.drm import sysfs
from gpuwidget.sources.drm.cards import Card, find_cards
from gpuwidget.sources.drm.source import Claim, DrmSource

_PARTITIONS = {"DPX": 2, "TPX": 3, "QPX": 4}  # CPX gives one for each chiplet, and models differ
_MODULE_POWER = (
    "An MI250's power covers both dies of its module, whoever uses them, and is shown once, on the first."
)
_PARTITIONED = "This AMD GPU is partitioned. Its figures cover the whole GPU, not only your partitions."


class AmdSource(DrmSource[AmdMeter]):
    """The cards of the amdgpu driver."""

    name = "amd"
    brand = "AMD"
    masks = MASKS

    def __init__(self, context: SourceContext) -> None:
        super().__init__(context)
        self._known: dict[tuple[Card, tuple[KfdNode, ...]], AmdMeter] = {}

    def _discover(self) -> list[tuple[AmdMeter, Claim]]:
        cards = {card.bus: card for card in find_cards(["amdgpu"])}
        topology = read_topology(cards)
        for node in topology.nodes:  # a sandbox may show KFD but not the DRM class
            folder = sysfs.rooted(f"/sys/bus/pci/devices/{node.bus}")
            cards.setdefault(node.bus, Card(node.bus, "amdgpu", node.pci_id, folder))
        layout = [(cards[bus], tuple(n for n in topology.nodes if n.bus == bus)) for bus in sorted(cards)]
        uuids = [_uuid(*entry) for entry in layout]
        self._known = {
            # Cards that share a unique id would be one device in a recording, so they go by their bus.
            entry: self._known.get(entry)
            or AmdMeter(*entry, uuid if uuids.count(uuid) == 1 else None, self._context)
            for entry, uuid in zip(layout, uuids, strict=True)
        }
        meters = list(self._known.values())
        if meters:
            self.driver = sysfs.text(sysfs.rooted("/sys/module/amdgpu/version"))
        if not topology.nodes and not topology.denied:
            return [(meter, Claim([n], "without KFD, every card counts")) for n, meter in enumerate(meters)]
        visibility = visible_nodes(topology.nodes, os.environ)
        return [(meter, _claim(meter, topology, visibility)) for meter in meters]

    def _explain(self, chosen: Sequence[AmdMeter]) -> None:
        notify = self._context.notify
        notify("amd module", _MODULE_POWER if any(meter.two_dies for meter in chosen) else None)
        notify("amd partitions", _PARTITIONED if any(meter.partitioned for meter in chosen) else None)


def _uuid(card: Card, nodes: Sequence[KfdNode]) -> str | None:
    """The card's UUID, as ROCR_VISIBLE_DEVICES spells it."""
    if nodes and nodes[0].uuid:
        return nodes[0].uuid
    digits = sysfs.text(f"{card.device}/unique_id") or ""
    return f"GPU-{digits}" if digits.strip("0") else None


def _claim(meter: AmdMeter, topology: Topology, visibility: Visibility) -> Claim:
    if not meter.nodes:
        return Claim([], DENIED if topology.denied else "KFD does not list it, so ROCm cannot use it")
    ordinals = [ordinal for ordinal, node in enumerate(visibility.mine) if node in meter.nodes]
    if not ordinals:
        return Claim([], visibility.why[meter.nodes[0]])
    why = visibility.why[visibility.mine[ordinals[0]]]
    if not meter.partitioned:
        return Claim(ordinals, why)
    total = _PARTITIONS.get(meter.partition_mode or "", None if topology.denied else len(meter.nodes))
    held = f"{len(ordinals)} of its {f'{total} ' if total else ''}partitions"
    return Claim(ordinals, f"{held}: {why}", len(ordinals) / total if total else None)
