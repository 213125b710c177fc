"""KFD's view: the compute devices in ROCm's order, and the processes on them."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpuwidget.sources.drm import sysfs

_KFD = "/sys/class/kfd/kfd"


class KfdNode(NamedTuple):
    """A GPU, one die of an MI250, or one partition of an MI300."""

    number: int
    bus: str
    pci_id: str
    uuid: str | None
    gpu_id: int | None
    compute_units: int | None
    memory: int | None
    usable: bool


class Topology(NamedTuple):
    """KFD's GPU nodes, as far as we may read them."""

    nodes: list[KfdNode]
    """In KFD's order, which is not bus order."""
    denied: int
    """How many more nodes the device cgroup keeps us from reading: other jobs' GPUs."""


def read_topology(buses: Collection[str]) -> Topology:
    """Read KFD's nodes. `buses` are the PCI addresses of the cards that the nodes may belong to."""
    folder = sysfs.rooted(f"{_KFD}/topology/nodes")
    nodes, denied = [], 0
    for name in sysfs.names(folder, r"\d+"):
        try:
            facts = _numbers(sysfs.read(f"{folder}/{name}/properties"))
        except OSError:
            denied += 1
            continue
        if facts.get("simd_count"):  # the others are CPUs
            nodes.append(_describe(int(name), f"{folder}/{name}", facts, buses))
    return Topology(nodes, denied)


def _numbers(content: str) -> dict[str, int]:
    return {key: int(value) for key, value in sysfs.pairs(content, " ").items() if value.isdecimal()}


def _describe(number: int, folder: str, facts: dict[str, int], buses: Collection[str]) -> KfdNode:
    location = facts.get("location_id", 0)
    slot = f"{facts.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 31:02x}"
    exact = f"{slot}.{location & 7}"
    return KfdNode(
        number=number,
        bus=exact if exact in buses else f"{slot}.0",  # a partition has its number in the function bits
        pci_id=f"{facts.get('vendor_id', 0):04x}:{facts.get('device_id', 0):04x}",
        uuid=f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else None,
        gpu_id=sysfs.number(f"{folder}/gpu_id"),
        compute_units=facts["simd_count"] // facts["simd_per_cu"] if facts.get("simd_per_cu") else None,
        memory=_numbers(sysfs.text(f"{folder}/mem_banks/0/properties") or "").get("size_in_bytes"),
        usable=sysfs.may_open(f"renderD{facts.get('drm_render_minor')}"),
    )


def memory_by_process(nodes: Sequence[KfdNode]) -> dict[int, int] | None:
    """The bytes that each host pid holds on these nodes; None if that cannot be known."""
    folder = sysfs.rooted(f"{_KFD}/proc")
    ids = [node.gpu_id for node in nodes if node.gpu_id]
    if not ids or not os.access(folder, os.R_OK):
        return None
    held = {
        int(pid): sum(sysfs.number(f"{folder}/{pid}/vram_{gpu_id}") or 0 for gpu_id in ids)
        for pid in sysfs.names(folder, r"\d+")
    }
    # A process has a file for every GPU that it could use, so only memory shows that it does.
    return {pid: size for pid, size in held.items() if size}
