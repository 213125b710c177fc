"""Finds DRM cards and names them. Nothing here wakes a sleeping one."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpuwidget.sources.drm import sysfs
from gpuwidget.sources.reasons import Reason

ASLEEP = Reason(
    "asleep", "The GPU is asleep, so nothing is running on it. Reading its sensors would wake it."
)
_PCI_IDS = ("/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids", "/usr/share/pci.ids")


class Card(NamedTuple):
    """A PCI device that has a DRM driver."""

    bus: str
    driver: str
    pci_id: str
    """Vendor and device, as in "1002:740c"."""
    device: str
    """The PCI device's folder."""

    @property
    def asleep(self) -> bool:
        """Whether runtime power management has turned it off."""
        return sysfs.text(f"{self.device}/power/runtime_status") in ("suspended", "suspending")

    def sensors(self) -> str:
        """The hwmon folder of the whole card; i915 has further ones for single tiles."""
        folders = [f"{self.device}/hwmon/{name}" for name in sysfs.names(f"{self.device}/hwmon", r"hwmon\d+")]
        whole = (folder for folder in folders if sysfs.text(f"{folder}/name") in (self.driver, None))
        return next(whole, f"{self.device}/hwmon")


def find_cards(drivers: Collection[str]) -> list[Card]:
    """The cards of these drivers in bus order. Card numbers mean nothing: card0 is often a server's console chip."""
    folder = sysfs.rooted("/sys/class/drm")
    cards = {}
    for name in sysfs.names(folder, r"card\d+"):
        device = f"{folder}/{name}/device"
        facts = sysfs.pairs(sysfs.text(f"{device}/uevent") or "", "=")
        # An MI300's partitions add cards that have no PCI slot and no sensors.
        if facts.get("DRIVER") in drivers and (bus := facts.get("PCI_SLOT_NAME")):
            cards[bus] = Card(bus, facts["DRIVER"], facts.get("PCI_ID", "").lower(), device)
    return sorted(cards.values())


@cache
def model_name(brand: str, pci_id: str) -> str:
    """The name in the system's PCI database, else the bare id."""
    vendor, _, device = (re.escape(part.encode()) for part in pci_id.partition(":"))
    entry = re.compile(rb"\n%b  .*\n(?:[\t#].*\n)*?\t%b  (.+)" % (vendor, device))
    for path in _PCI_IDS:
        with suppress(OSError):
            if found := entry.search(Path(sysfs.rooted(path)).read_bytes()):
                # In "DG2 [Arc A380]", the product is in brackets.
                product = found[1].decode(errors="replace").rpartition("[")[2].removesuffix("]")
                return product if product.startswith(brand) else f"{brand} {product}"
    return f"{brand} GPU {pci_id}".strip()
