"""Which devices CUDA would give the watched program. NVML itself ignores CUDA_VISIBLE_DEVICES."""

import re
from collections.abc import Collection, Sequence

from gpuwidget.devices import Device
from gpuwidget.sources.nvml.discovery import BoardLayout

SEVERAL_SLICES_FROM = 570
MOST_SLICES = 64


def visible_devices(mask: str | None, cards: Sequence[BoardLayout]) -> list[Device]:
    """The devices that the mask leaves, in its order."""
    if mask is None:
        return [device for card in cards for device in card.devices()[card.slices is not None :]]
    found: list[Device] = []
    entries = [entry.strip() for entry in mask.split(",")]
    by_uuid = entries[0].startswith(("GPU-", "MIG-"))
    # A UUID that no device has is probably that of one which cannot tell its own.
    unidentified = (device for card in cards for device in card.devices() if device.unidentified)
    for entry in entries:
        device = _by_uuid(entry, cards) if by_uuid else _by_index(entry, cards)
        if device is None and by_uuid and entry.startswith(("GPU-", "MIG-")):
            device = next(unidentified, None)
        if device is None:
            break
        if device in found:
            return []
        found.append(device)
    return found


def with_seen_devices(
    guessed: Sequence[Device], cards: Sequence[BoardLayout], seen: Collection[str]
) -> list[Device]:
    """Correct a guess at what a mask's numbers mean by the ids that the program has been seen on.

    Each such device takes the place of a guessed one that the program was not seen on. The weakest gives way
    first, since CUDA puts the fastest GPUs first.
    """
    missed = [device for card in cards for device in card.devices() if device.id in seen]
    missed = [device for device in missed if device not in guessed]
    unseen = sorted((one for one in guessed if one.id not in seen), key=lambda one: one.sm_count or 0)
    replaced = {wrong.id: right for wrong, right in zip(unseen, missed, strict=False)}
    return [replaced.get(device.id, device) for device in guessed]


def numbered_devices(visible: Sequence[Device], driver: str | None) -> list[Device]:
    """The visible devices that CUDA numbers in one process (MIG user guide, "CUDA Device Enumeration").

    A child process with a mask of its own can still use the others.
    """
    instances: dict[tuple[str | None, int | None], Device] = {}
    for device in visible:
        if device.kind == "slice":
            instances.setdefault((device.parent, device.gpu_instance), device)
    slices = list(instances.values())
    release = re.match(r"\d+", driver or "")
    if slices and release and int(release[0]) < SEVERAL_SLICES_FROM:
        return slices[:1]
    return [device for device in visible if device.kind == "gpu" or device in slices[:MOST_SLICES]]


def _by_index(entry: str, cards: Sequence[BoardLayout]) -> Device | None:
    digits = re.match(r"\+?[0-9]{1,9}", entry)
    return _first_unit(cards[int(digits[0])]) if digits and int(digits[0]) < len(cards) else None


def _by_uuid(entry: str, cards: Sequence[BoardLayout]) -> Device | None:
    found: list[Device | None] = []
    if old_form := re.fullmatch(r"MIG-(GPU-[^/]+)/([0-9]+)/([0-9]+)", entry):
        place = (int(old_form[2]), int(old_form[3]))
        boards = [card for card in cards if _starts(card.board, old_form[1])]
        slices = [s for card in boards for s in card.slices or ()]
        found = [s.device for s in slices if (s.device.gpu_instance, s.compute_instance) == place]
    elif entry.startswith("MIG-"):
        found = [s.device for card in cards for s in card.slices or () if _starts(s.device, entry)]
    elif entry.startswith("GPU-"):
        found = [_first_unit(card) for card in cards if _starts(card.board, entry)]
    return found[0] if len(found) == 1 else None


def _first_unit(card: BoardLayout) -> Device | None:
    if card.slices is None:
        return card.board
    return card.slices[0].device if card.slices else None


def _starts(device: Device, prefix: str) -> bool:
    return (device.uuid or "").lower().startswith(prefix.lower())
