"""Describes a board and its MIG slices."""

from typing import Any, NamedTuple

import pynvml

from gpuwidget.devices import Device
from gpuwidget.profiles import PROFILE, find_model, gpu_share
from gpuwidget.sources.nvml.gateway import CallError, call, optional
from gpuwidget.units import MIB


class Slice(NamedTuple):
    handle: Any
    device: Device
    compute_instance: int | None


def read_memory(handle: Any) -> tuple[Any, str]:
    """Memory, and the source's name. Version 1 counts the driver's reserve as used, so it comes second."""
    try:
        return call("nvmlDeviceGetMemoryInfo", handle, pynvml.nvmlMemory_v2), "nvml"
    except CallError:
        return call("nvmlDeviceGetMemoryInfo", handle), "nvml-v1"


def describe_board(handle: Any, index: int, node: str) -> Device:
    name = optional("nvmlDeviceGetName", handle) or "NVIDIA GPU"
    pci = optional("nvmlDeviceGetPciInfo", handle)
    limit = optional("nvmlDeviceGetEnforcedPowerLimit", handle)
    total = _memory_total(handle)
    model = find_model(name, total)
    return Device(
        name=name,
        uuid=optional("nvmlDeviceGetUUID", handle),
        pci_bus=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else None,
        vendor="nvidia",
        node=node,
        sm_count=_sm_count(handle) or (model.sm_count if model else None),
        mem_total=total,
        power_limit=limit / 1000 if limit else None,
        index=str(index),
    )


def find_slices(handle: Any, board: Device, known: list[Slice]) -> list[Slice]:
    described = {old.device.uuid: old for old in known}
    slices = []
    for slot in range(optional("nvmlDeviceGetMaxMigDeviceCount", handle) or 0):
        mig = optional("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot)
        if mig is None:
            continue  # slots have holes
        uuid = optional("nvmlDeviceGetUUID", mig)
        instance = optional("nvmlDeviceGetGpuInstanceId", mig)
        old = described.get(uuid) if uuid else None
        if old and old.device.gpu_instance == instance:
            slices.append(old._replace(handle=mig))
        else:
            device = _describe_slice(mig, uuid, instance, f"{board.index}/{slot}", board)
            slices.append(Slice(mig, device, optional("nvmlDeviceGetComputeInstanceId", mig)))
    return slices


def _describe_slice(mig: Any, uuid: str | None, instance: int | None, index: str, board: Device) -> Device:
    name = optional("nvmlDeviceGetName", mig) or f"{board.name} MIG"
    attributes = optional("nvmlDeviceGetAttributes", mig)
    named = PROFILE.search(name)
    profile = named[0] if named else _profile_from(attributes) if attributes else None
    return Device(
        kind="slice",
        name=name,
        uuid=uuid,
        vendor="nvidia",
        node=board.node,
        parent=board.id,
        profile=profile,
        gpu_instance=instance,
        gpu_share=gpu_share(profile, board.name, board.mem_total) if profile else None,
        sm_count=attributes.multiprocessorCount if attributes else None,
        mem_total=_memory_total(mig) or (attributes.memorySizeMB * MIB if attributes else None),
        index=index,
    )


def _profile_from(attributes: Any) -> str:
    gpu, compute = attributes.gpuInstanceSliceCount, attributes.computeInstanceSliceCount
    return f"{f'{compute}c.' if compute != gpu else ''}{gpu}g.{-(-attributes.memorySizeMB // 1024)}gb"


def _memory_total(handle: Any) -> int | None:
    try:
        return read_memory(handle)[0].total or None
    except CallError:
        return None


def _sm_count(handle: Any) -> int | None:
    cores = optional("nvmlDeviceGetNumGpuCores", handle)
    capability = optional("nvmlDeviceGetCudaComputeCapability", handle)
    if not cores or not capability:
        return None
    narrow = capability[0] == 7 or tuple(capability) in ((6, 0), (8, 0))
    return int(cores // (64 if narrow else 128))
