"""What a device and a process on it are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpuwidget.metrics import Scope

SMALLEST_CONTEXT = 64 << 20
"""A process that holds fewer bytes on a GPU than this, as a server's X does, is not computing."""

SHARED_MEMORY = " (shared memory)"
"""Ends the name of a GPU that is integrated with the CPU."""


@dataclass(frozen=True, kw_only=True)
class Device:
    """A whole GPU, a sliced board, or a slice. None means unknown."""

    kind: Literal["gpu", "slice"] = "gpu"
    name: str | None = None
    uuid: str | None = None
    pci_bus: str | None = None
    vendor: str | None = None
    """"nvidia", "amd" or "intel"."""
    node: str
    parent: str | None = None
    """The id of a slice's board."""
    profile: str | None = None
    gpu_instance: int | None = None
    gpu_share: float | None = 1.0
    sm_count: int | None = None
    mem_total: float | None = None
    power_limit: float | None = None
    mine: bool = False
    """The watched program may compute on it. A sliced board is nobody's: its slices are."""
    simulated: bool = False
    index: str | None = None
    """The vendor tool's number for it: "3", or "3/1" for a slice of that board."""
    ordinal: int | None = None
    """Its number in the watched program, as in `cuda:0`."""
    further_ordinals: Sequence[int] = ()
    """Its other numbers, where the program sees each AMD partition or Intel tile as a device."""
    why: str | None = None
    """Why it is or is not mine."""
    assumed: bool = False
    """No mask, `devices=` or allocation says which devices are mine, so the program may never use this one."""
    profiles: str | None = None
    """The MIG profiles that a board's driver lists, each as name:SMs:MiB. `profiles.find_model` reads them."""
    key: str | None = None
    """Set for a GPU that gave no UUID when it was first seen, so that its id stays the same once it does."""

    @property
    def id(self) -> str:
        """The node, and the first known of key, UUID, bus and index. It holds no comma or white space."""
        return re.sub(r"[,\s]", "_", f"{self.node}:{self.key or self.uuid or self.pci_bus or self.index}")

    @property
    def unidentified(self) -> bool:
        """The driver counts it, but it is lost, hung or failing, and has not said what it is."""
        return self.key is not None and self.uuid is None


class Process(NamedTuple):
    """A process on a device, and the bytes that it holds there."""

    pid: int
    name: str | None
    memory: int | None
    mine: bool | None
    """None when it cannot be known, as in a container that is given the host's pids."""
    busy: float | None = None
    """The percentage of the time that its kernels ran. It is read only while several programs are on a GPU."""


def is_context(memory: float | None) -> bool:
    """Whether a process that holds so many bytes on a GPU may be computing there. None is unknown."""
    return memory is None or memory >= SMALLEST_CONTEXT


def is_integrated(name: str | None) -> bool:
    """Whether a device of this name is part of the CPU and uses the system's memory."""
    return (name or "").endswith(SHARED_MEMORY)


def node_of(device_id: str) -> str:
    """The node in a `Device.id`."""
    return device_id.partition(":")[0]


def short_name(name: str | None) -> str:
    """ "NVIDIA H100 80GB HBM3 MIG 3g.40gb" becomes "H100 80GB"."""
    return re.sub(r"^(NVIDIA|Tesla) | HBM\w+| MIG .*", "", name or "") or "GPU"


class Note(NamedTuple):
    """Where a metric comes from on one device, and why it is missing if it is."""

    scope: Scope
    source: str
    reason: str | None
    code: str | None = None
    """What kind of reason it is. `gpuwidget devices --json` and the journal give one of these:

    - `warming_up`, `searching`: A rate needs a second reading, or your processes on an Intel GPU have not been
      found yet.
    - `unsupported`, `too_old`, `no_permission`, `gpm_off`: The GPU, the driver, your rights or `gpm=False` do not
      allow it.
    - `error`, `impossible`: The call failed, or its reading was discarded.
    - `of_the_board`, `see_slices`, `not_under_mig`: Under MIG it exists only for the board, only for the slices, or
      not at all.
    - `counted_once`, `second_die`: It is shown on another slice of the GPU instance, or on the module's first die.
    - `needs_dcgm`, `dcgm_fails`, `too_fast`, `not_chosen`: Only DCGM gives it, and that is off, fails, is read too
      often, or does not watch this device.
    - `lost`, `hung`, `crashing`, `failing`, `asleep`, `no_sampler`: The whole device cannot be read.
    """
    remedy: str | None = None
    """The end of `reason`, if that says what to do."""


def matches(device: Device, entry: str) -> bool:
    """Whether one entry of the `devices` option names this device.

    A device that has not told its UUID matches any UUID.
    """
    if entry in ("mine", "all"):
        return device.mine or entry == "all"
    if entry.isdecimal():
        return int(entry) in (device.ordinal, *device.further_ordinals)
    return device.unidentified or (device.uuid or "").lower().startswith(entry.lower())
