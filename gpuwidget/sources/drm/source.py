"""The part of a DRM source that no vendor changes: look for cards now and then, and read each under a guard."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, Protocol, TypeVar

from gpuwidget.pacing import Every
from gpuwidget.sources.base import Reading, SourceContext, StuckError, UnavailableError

RESCAN_SECONDS = 30.0


class Meter(Protocol):
    """Reads one card."""

    reading: Reading

    def read(self, now: float) -> None:
        """Update `reading` with what is due."""


class Claim(NamedTuple):
    """What the watched program has of one card."""

    ordinals: Sequence[int]
    """One for each partition or tile that it may use; none if the card is not mine."""
    why: str
    share: float | None = 1.0


_Meter = TypeVar("_Meter", bound=Meter)


class DrmSource(ABC, Generic[_Meter]):
    """A `DeviceSource` for one vendor's cards."""

    name: str
    brand: str
    masks: tuple[str, ...]
    """The variables that say which of this vendor's devices a program may use."""

    def __init__(self, context: SourceContext) -> None:
        self.driver: str | None = None
        self._context = context
        self._meters: list[_Meter] = []
        self._found = False
        self._rescan = Every(RESCAN_SECONDS)

    @abstractmethod
    def _discover(self) -> Sequence[tuple[_Meter, Claim]]:
        """Every card of this vendor. A card that was there before keeps its meter."""

    @abstractmethod
    def _explain(self, chosen: Sequence[_Meter]) -> None:
        """Say where the figures of these cards cover more than a reader would think."""

    def read(self, now: float) -> list[Reading]:
        """As `DeviceSource.read`."""
        if self._rescan.due(now) or not self._found:
            self._assign(self._discover())
        for meter in self._meters:
            try:
                with self._context.guard(f"{self.name} {meter.reading.device.pci_bus}"):
                    meter.read(now)
            except StuckError as error:
                meter.reading.fail(error.reason, self.name)
        return [meter.reading for meter in self._meters]

    def _assign(self, found: Sequence[tuple[_Meter, Claim]]) -> None:
        self._found = bool(found)
        if not found:
            raise UnavailableError(f"No {self.brand} GPU was found.", absent=True)
        # Devices are called by their index, so a second vendor's must not be "GPU 0" again.
        prefix = "" if self._context.first_vendor in (None, self.name) else self.name
        for index, (meter, claim) in enumerate(found):
            device = replace(
                meter.reading.device,
                index=f"{prefix}{index}",
                mine=bool(claim.ordinals),
                ordinal=claim.ordinals[0] if claim.ordinals else None,
                further_ordinals=tuple(claim.ordinals[1:]),
                gpu_share=claim.share,
                why=claim.why,
                assumed=self._context.assumes(*self.masks),
            )
            if device != meter.reading.device:
                meter.reading.describe(device)
        sampled = self._context.choose([meter.reading for meter, _ in found])
        self._meters = [meter for meter, _ in found if meter.reading in sampled]
        self._explain([meter for meter in self._meters if meter.reading.chosen])

    def close(self) -> None:
        """Forget the cards."""
        self._meters = []
