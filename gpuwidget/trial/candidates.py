"""Which devices or offers a trial tries."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuwidget.devices import Device, is_context, matches, short_name
from gpuwidget.errors import Error
from gpuwidget.journal.state import DeviceState
from gpuwidget.metrics import BUSY
from gpuwidget.offers import Offer, Site
from gpuwidget.profiles import PROFILE, find_model, gpu_share
from gpuwidget.units import GIB, quantity

WHOLE = "whole"
_HIDDEN_BUSY, _HIDDEN_MEMORY = 10, GIB
"""A load above these (percent busy, bytes) shows a neighbour whose processes a container hides."""


@dataclass(frozen=True)
class Candidate:
    """One kind of device to try."""

    label: str
    offer: Offer
    """Its model, profile and price; on Slurm, also the options that ask for it."""
    device: Device | None = None
    """The one to use on this machine."""
    shared_with: str | None = None
    """Who is at work on a device that was named all the same."""
    named: bool = False
    """The user named it, so it is used whoever else is on it."""
    by_index: bool = False
    """Its index names it as surely as its UUID does."""

    @property
    def variables(self) -> dict[str, str]:
        """The variables that give a program this device. vLLM and DeepSpeed have crashed on a UUID there."""
        assert self.device
        if self.by_index:
            return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": str(self.device.index)}
        return {"CUDA_VISIBLE_DEVICES": str(self.device.uuid)}


class Seen(NamedTuple):
    """A device as it is now."""

    device: Device
    occupant: str | None
    """What is at work on it, or None if it is free."""
    by_index: bool = False
    """Its index names it as surely as its UUID does."""


Look = Callable[[], Sequence[Seen]]


def usable(states: Sequence[DeviceState], values: Mapping[str, Mapping[str, float]]) -> list[Seen]:
    """The devices that are mine and that CUDA_VISIBLE_DEVICES can name by UUID. `values` are their samples."""
    numbered = _surely_numbered(states)
    return [
        Seen(device, _occupant(state, values.get(device.id, {})), device.id in numbered)
        for state in states
        if (device := state.device).mine and device.vendor == "nvidia" and device.uuid and not state.problem
    ]


def _surely_numbered(states: Sequence[DeviceState]) -> set[str]:
    """The ids of the whole GPUs to which CUDA, when it counts in bus order, gives the driver's own index.

    CUDA skips a board that it cannot use, such as a lost one or one in MIG mode with no slice. That would shift the
    numbers after it, so only the boards before the first doubtful one are sure.
    """
    devices = [state for state in states if state.device.vendor == "nvidia"]
    boards = [state for state in devices if state.device.kind == "gpu"]
    sliced = {state.device.parent for state in devices}
    numbered = set()
    for number, state in enumerate(sorted(boards, key=lambda state: state.device.pci_bus or "")):
        board = state.device
        unsliced_mig = board.profiles and board.id not in sliced
        if not board.pci_bus or board.index != str(number) or state.problem or unsliced_mig:
            break
        numbered.add(board.id)
    return numbered


def _occupant(state: DeviceState, values: Mapping[str, float]) -> str | None:
    for process in state.processes or ():
        if is_context(process.memory):
            return f"process {process.pid}" + (f" ({process.name})" if process.name else "")
    busy = next((values[name] for name in BUSY if name in values), 0)
    if busy > _HIDDEN_BUSY:
        return f"something that keeps it {quantity(busy, '%')} busy"
    if (memory := values.get("mem_used", 0)) > _HIDDEN_MEMORY:
        return f"something that holds {quantity(memory, 'B')}"
    return None


def parse_names(given: Sequence[str]) -> list[str]:
    """The values of --on, which may also be separated by commas."""
    names = [name.strip() for entry in given for name in entry.split(",")]
    for name in names:
        if not (is_uuid(name) or name.lower() == WHOLE or PROFILE.fullmatch(name)):
            raise Error(
                f"--on takes whole, a profile such as 3g.40gb, or a UUID (GPU-…, MIG-…); got {name!r}."
            )
    return list(dict.fromkeys(name if is_uuid(name) else name.lower() for name in names))


def is_uuid(name: str) -> bool:
    """Whether a value of --on names one device, and not a kind."""
    return name.startswith(("GPU-", "MIG-"))


def from_offers(site: Site, names: Sequence[str]) -> tuple[list[Candidate], list[str]]:
    """The site's offers as candidates, or those that are named, and a sentence for each that is left out."""
    known = list(dict.fromkeys(offer.name for offer in site.offers))
    closed = [f"{title} is left out: {why}." for title, why in site.left_out.items()]
    if missing := [name for name in names if name not in known]:
        offered = (
            f"This site does not offer {', '.join(missing)}; it offers {', '.join(known) or 'you nothing'}."
        )
        raise Error(" ".join([offered, *closed]))
    offers: dict[str, Offer] = {}
    for offer in sorted(site.offers, key=lambda offer: not offer.sbatch):
        if not names or offer.name in names:
            offers.setdefault(offer.title, offer)
    chosen = [Candidate(offer.name, offer) for offer in offers.values() if offer.sbatch]
    left_out = [
        f"{title} is left out: the site file gives it no sbatch options."
        for title, offer in offers.items()
        if not offer.sbatch
    ] + ([] if names else closed)
    if not chosen:
        raise Error(f"There is no offer to try. {' '.join(left_out)}")
    return _labelled(chosen), left_out


def from_devices(seen: Sequence[Seen], site: Site, names: Sequence[str]) -> tuple[list[Candidate], list[str]]:
    """One free device of each kind, or those that are named; and a sentence for each kind that is left out."""
    kinds: dict[Offer, list[Seen]] = {}
    for one in sorted(seen, key=lambda one: bool(one.occupant)):
        kinds.setdefault(_kind(one.device), []).append(one)
    left_out = []
    if names:
        chosen = [one for name in names for one in _named(name, seen, kinds)]
    else:
        chosen = []
        for kind, (first, *_) in kinds.items():
            if site.offers_for(kind.gpu) and not site.offer(kind.gpu, kind.profile):
                left_out.append(f"{kind.title} is left out: the site does not offer it.")
            elif first.occupant:
                left_out.append(f"{kind.title} is left out: {_in_use(first)}")
            else:
                chosen.append(first)
    if not chosen:
        raise Error(f"There is no device to try. {' '.join(left_out)}")
    candidates = []
    for device, occupant, by_index in {one.device.id: one for one in chosen}.values():
        kind = _kind(device)
        priced = replace(kind, price=(site.offer(kind.gpu, kind.profile) or kind).price)
        candidates.append(
            Candidate(kind.name, priced, device, occupant, named=bool(names), by_index=by_index)
        )
    return _labelled(candidates), left_out


def _kind(device: Device) -> Offer:
    model = find_model(device.name, device.mem_total)
    profile = (device.profile or "slice") if device.kind == "slice" else None
    return Offer(gpu=model.name if model else short_name(device.name), profile=profile)


def _named(name: str, seen: Sequence[Seen], kinds: Mapping[Offer, Sequence[Seen]]) -> list[Seen]:
    if is_uuid(name):
        found = [one for one in seen if matches(one.device, name)]
        if len(found) != 1:
            count = "more than one device" if found else "no device that you may use here"
            raise Error(f"{name} names {count}; `gpuwidget devices` lists the UUIDs.")
        return found
    suited = [devices for kind, devices in kinds.items() if kind.name == name]
    if not suited:
        here = ", ".join(dict.fromkeys(kind.name for kind in kinds))
        raise Error(
            f"There is no {name} device that you may use here, only {here}. A trial creates no slice."
        )
    return [devices[0] for devices in suited]


def _in_use(one: Seen) -> str:
    return f"{place(one.device)} is in use by {one.occupant}. To share it, give --on {one.device.uuid}."


def place(device: Device) -> str:
    """A device's name in messages, such as "GPU 0" or "slice 1/2"."""
    return f"{'slice' if device.kind == 'slice' else 'GPU'} {device.index}"


def _labelled(candidates: list[Candidate]) -> list[Candidate]:
    """The candidates from the largest down, each under the shortest name that tells it from the others."""

    def names(one: Candidate) -> tuple[str, ...]:
        offer = one.offer
        return offer.name, offer.title, f"{offer.name} on {place(one.device)}" if one.device else offer.title

    def label(one: Candidate) -> str:
        taken = {name for other in candidates if other is not one for name in names(other)}
        return next(name for name in names(one) if name not in taken)

    ordered = sorted(candidates, key=lambda one: (bool(one.offer.profile), -share(one.offer)))
    return [replace(one, label=label(one)) for one in ordered]


def share(offer: Offer) -> float:
    """The offer's fraction of a GPU, or NaN if that is unknown."""
    return (gpu_share(offer.profile, offer.gpu) or math.nan) if offer.profile else 1.0
