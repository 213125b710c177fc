"""Which KFD nodes ROCm would give the watched program, and under which numbers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuwidget.sources.amd.kfd import KfdNode

DENIED = "this job or user may not open it"
_ROCR = "ROCR_VISIBLE_DEVICES"
_HIP = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
MASKS = (_ROCR, *_HIP)


class Visibility(NamedTuple):
    """The nodes that are mine, and the reason for each node."""

    mine: list[KfdNode]
    """In the program's order."""
    why: dict[KfdNode, str]


def visible_nodes(nodes: Sequence[KfdNode], environment: Mapping[str, str]) -> Visibility:
    """Each step numbers from 0 what the step before has left: the cgroup, then ROCR's mask, then HIP's."""
    mine = [node for node in nodes if node.usable]
    why = {node: "KFD allows it, and no mask is set" if node.usable else DENIED for node in nodes}
    hip = next((name for name in _HIP if name in environment), None)
    for name in (_ROCR, hip):
        if name is not None and name in environment:
            left = _apply(environment[name], mine, repeats_end_it=name == _ROCR)
            why |= {node: f"{'named' if node in left else 'left out'} by {name}" for node in mine}
            mine = left
    return Visibility(mine, why)


def _apply(mask: str, nodes: Sequence[KfdNode], *, repeats_end_it: bool) -> list[KfdNode]:
    left: list[KfdNode] = []
    for entry in mask.split(","):
        node = _named(entry.strip().upper(), nodes)
        if node is None or (node in left and repeats_end_it):
            break
        if node not in left:
            left.append(node)
    return left


def _named(entry: str, nodes: Sequence[KfdNode]) -> KfdNode | None:
    if entry.startswith("GPU-"):
        found = [node for node in nodes if (node.uuid or "").upper().startswith(entry)]
        return found[0] if len(found) == 1 else None
    return next((node for index, node in enumerate(nodes) if entry == str(index)), None)
