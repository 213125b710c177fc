"""Describes a board and its MIG slices."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pynvml

from gpuwidget.devices import Device
from gpuwidget.profiles import PROFILE, Profile, encode_profiles, find_model, gpu_share
from gpuwidget.sources.nvml.calls import CallError, call, optional
from gpuwidget.units import MIB


class Slice(NamedTuple):
    """A MIG device, with NVML's handle for it."""

    handle: Any
    device: Device
    compute_instance: int | None


class BoardLayout(NamedTuple):
    """A board and its slices, as they were found."""

    board: Device
    slices: tuple[Slice, ...] | None
    """None when MIG is off."""

    def devices(self) -> list[Device]:
        """The board, then its slices."""
        return [self.board, *(found.device for found in self.slices or ())]


def read_memory(handle: Any) -> tuple[Any, str]:
    """The memory figures and their source's name. Version 1, the fallback, counts the driver's reserve as used."""
    try:
        return call("nvmlDeviceGetMemoryInfo", handle, pynvml.nvmlMemory_v2), "nvml"
    except CallError:
        return call("nvmlDeviceGetMemoryInfo", handle), "nvml-v1"


def unidentified_board(index: int, node: str) -> Device:
    """All that is known of a board before it answers."""
    return Device(name="NVIDIA GPU", vendor="nvidia", node=node, index=str(index), key=str(index))


def describe_board(handle: Any, known: Device) -> Device:
    """Ask the board what it is. Where a call fails, the value in `known` stays."""
    name = optional("nvmlDeviceGetName", handle) or known.name
    pci = optional("nvmlDeviceGetPciInfo", handle)
    limit = optional("nvmlDeviceGetEnforcedPowerLimit", handle)
    total = _memory_total(handle) or known.mem_total
    uuid = optional("nvmlDeviceGetUUID", handle) or known.uuid
    model = find_model(name, total)
    return replace(
        known,
        name=name,
        uuid=uuid,
        key=None if uuid else known.key,
        pci_bus=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else known.pci_bus,
        sm_count=_sm_count(handle) or known.sm_count or (model.sm_count if model else None),
        mem_total=total,
        power_limit=limit / 1000 if limit else known.power_limit,
    )


def list_profiles(handle: Any) -> str | None:
    """The board's profiles, for `Device.profiles`. Variants such as +me are the same size as a plain one."""
    profiles = []
    for kind in range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT):
        info = optional("nvmlDeviceGetGpuInstanceProfileInfo", handle, kind)
        if info and (plain := re.fullmatch(r"MIG (\dg\.\d+gb)", info.name)):
            profiles.append(Profile(plain[1], info.multiprocessorCount, info.memorySizeMB * MIB))
    return encode_profiles(profiles)


def find_slices(handle: Any, board: Device, known: Sequence[Slice]) -> tuple[Slice, ...]:
    """The board's slices. A `known` one is gone only when its slot is empty, not when a call fails."""
    described = {old.device.index: old for old in known}
    slots = optional("nvmlDeviceGetMaxMigDeviceCount", handle)
    if slots is None:
        return tuple(known)
    slices = []
    for slot in range(slots):
        index = f"{board.index}/{slot}"
        old = described.get(index)
        try:
            mig = call("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot)
        except CallError as error:
            if old and error.code == pynvml.NVML_ERROR_UNKNOWN:
                slices.append(old)
            continue  # slots have holes
        uuid = optional("nvmlDeviceGetUUID", mig)
        instance = optional("nvmlDeviceGetGpuInstanceId", mig)
        if old and uuid in (None, old.device.uuid) and instance in (None, old.device.gpu_instance):
            slices.append(old._replace(handle=mig))
        else:
            device = _describe_slice(mig, uuid, instance, index, board)
            slices.append(Slice(mig, device, optional("nvmlDeviceGetComputeInstanceId", mig)))
    return tuple(slices)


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
        gpu_share=gpu_share(profile, board.name, board.mem_total, board.profiles) if profile else None,
        sm_count=attributes.multiprocessorCount if attributes else None,
        mem_total=_memory_total(mig) or (attributes.memorySizeMB * MIB if attributes else None),
        index=index,
        key=None if uuid else index,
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
