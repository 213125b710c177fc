"""The Intel source: finds the cards of i915 and xe, and decides which are mine."""

import os
from collections.abc import Sequence

from gpuwidget.sources.base import SourceContext
from gpuwidget.sources.drm.cards import Card, find_cards
from gpuwidget.sources.drm.source import Claim, DrmSource
from gpuwidget.sources.intel.handles import Handles
from gpuwidget.sources.intel.meter import IntelMeter
from gpuwidget.sources.intel.sensors import is_integrated
from gpuwidget.sources.intel.visibility import claims

_DENIED = Claim([], "this job or user may not open it")
_TILES = "You have only some tiles of this Intel GPU. Its figures cover all of them."


class IntelSource(DrmSource[IntelMeter]):
    """The cards of the i915 and xe drivers."""

    name = "intel"
    brand = "Intel"
    masks = ("ZE_AFFINITY_MASK",)

    def __init__(self, context: SourceContext) -> None:
        super().__init__(context)
        self._handles = Handles(context.tree)
        self._known: dict[Card, IntelMeter] = {}

    def _discover(self) -> list[tuple[IntelMeter, Claim]]:
        cards = find_cards(["i915", "xe"])
        if os.environ.get("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "0") == "0":
            cards.sort(key=is_integrated)  # Level Zero puts discrete cards first
        self._known = {
            card: self._known.get(card) or IntelMeter(card, self._handles, self._context) for card in cards
        }
        self.driver = ", ".join(sorted({card.driver for card in cards})) or None
        usable = [meter for meter in self._known.values() if meter.usable]
        tiles = [meter.sensors.tile_count for meter in usable]
        claimed = dict(zip(usable, claims(tiles, os.environ), strict=True))
        return [(meter, claimed.get(meter, _DENIED)) for meter in self._known.values()]

    def _explain(self, chosen: Sequence[IntelMeter]) -> None:
        partial = any(meter.reading.device.gpu_share != 1 for meter in chosen)
        self._context.notify("intel tiles", _TILES if partial else None)
