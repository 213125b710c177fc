"""Which cards Level Zero would give the watched program, and under which numbers."""

from collections.abc import Mapping, Sequence

from gpuwidget.sources.drm.source import Claim

_MASK = "ZE_AFFINITY_MASK"


def claims(tiles: Sequence[int], environment: Mapping[str, str]) -> list[Claim]:
    """A claim for each card that may be opened; `tiles` counts their tiles, in Level Zero's order.

    Unlike CUDA's mask, this one only filters: it keeps the cards' order and skips what it cannot use.
    """
    hierarchy = environment.get("ZE_FLAT_DEVICE_HIERARCHY")
    flat = hierarchy in ("FLAT", "COMBINED") or (hierarchy != "COMPOSITE" and max(tiles, default=1) > 1)
    every = [(card, tile) for card, count in enumerate(tiles) for tile in range(count)]
    mask = environment.get(_MASK, "")
    masked = mask not in ("", "default")
    allowed = _allowed(mask, every, flat=flat) if masked else set(every)
    found, numbered = [], 0
    for card, count in enumerate(tiles):
        held = sum(owner == card for owner, _ in allowed)
        ordinals = range(numbered, numbered + (held if flat else min(held, 1)))
        numbered += len(ordinals)
        why = f"{'named' if held else 'left out'} by {_MASK}" if masked else f"{_MASK} is not set"
        if 0 < held < count:
            found.append(Claim(ordinals, f"{held} of its {count} tiles: {why}", held / count))
        else:
            found.append(Claim(ordinals, why))
    return found


def _allowed(mask: str, every: Sequence[tuple[int, int]], *, flat: bool) -> set[tuple[int, int]]:
    """In the flat hierarchy a number means a tile. Otherwise it means a card, and `card.tile` a tile."""
    entries = {entry.strip() for entry in mask.split(",")}
    if flat:
        return {place for index, place in enumerate(every) if str(index) in entries}
    return {(card, tile) for card, tile in every if entries & {str(card), f"{card}.{tile}"}}
