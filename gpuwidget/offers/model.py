"""An offer, and a site with its offers."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpuwidget.units import DASH

_SIZE = re.compile(r"\d+gb|nvl")
_PACKAGING = re.compile(r"(sxm|hbm)\w*|nvidia|tesla|geforce|amd|instinct|intel|gpu")


@dataclass(frozen=True, kw_only=True)
class Offer:
    """One thing that a user can ask the scheduler for."""

    gpu: str | None = None
    """The model as the site spells it. None suits any model."""
    profile: str | None = None
    """The MIG profile, or None for the whole GPU."""
    price: float | None = None
    """The price of an hour, in the site's currency."""
    sbatch: str | None = None
    """The options that ask for it, as they are written on a command line."""

    @property
    def name(self) -> str:
        """Its profile, or "whole"."""
        return self.profile or "whole"

    @property
    def title(self) -> str:
        """ "3g.40gb of A100 80GB", or "whole A100 80GB"."""
        if self.profile:
            return f"{self.profile} of {self.gpu}" if self.gpu else self.profile
        return f"whole {self.gpu or 'GPU'}"

    @property
    def line(self) -> str | None:
        """The line to paste into a batch script."""
        return f"#SBATCH {self.sbatch}" if self.sbatch else None


@dataclass(frozen=True, kw_only=True)
class Site:
    """What a cluster offers. With no offers, every profile is taken to be available, at its share of a GPU."""

    offers: tuple[Offer, ...] = ()
    currency: str | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)
    origin: Literal["file", "slurm"] | None = None
    """Where the offers are from."""
    path: Path | None = None
    """The site file, if there is one."""
    problem: str | None = None
    """Why Slurm gave no offers, if it failed."""

    def offers_for(self, gpu: str | None) -> list[Offer]:
        """The offers of this GPU model, one for each profile. Of two, the closer name wins, then the first."""
        best: dict[str, Offer] = {}
        suited = [offer for offer in self.offers if gpu and _suits(offer.gpu, gpu)]
        for offer in sorted(suited, key=lambda one: -len(_words(one.gpu) & _words(gpu))):
            best.setdefault(offer.name, offer)
        return [offer for offer in suited if best[offer.name] is offer]

    def offer(self, gpu: str | None, profile: str | None) -> Offer | None:
        """The offer of this profile of this model; of the whole GPU if `profile` is None."""
        return next((offer for offer in self.offers_for(gpu) if offer.profile == profile), None)

    def money(self, amount: float | None) -> str:
        """ "12 SU", "0.034 SU" or "1,250 SU"."""
        if amount is None or math.isnan(amount):
            return DASH
        decimals = max(0, 2 - math.floor(math.log10(amount))) if amount > 0 else 0
        number = f"{amount:,.{decimals}f}"
        return f"{number.rstrip('0').rstrip('.') if decimals else number} {self.currency or ''}".rstrip()


def _words(name: str | None) -> set[str]:
    spelled = re.sub(r"(?<![a-z\d])(\d+) ?gi?b?\b", r"\1gb", (name or "").lower().replace("_", " "))
    return {word for word in re.findall(r"[a-z\d]+", spelled) if not _PACKAGING.fullmatch(word)}


def _suits(offered: str | None, gpu: str) -> bool:
    """Whether two spellings may mean one model: "a100" suits "A100 80GB", and "A100 40GB" does not."""
    ours, theirs = _words(offered), _words(gpu)
    our_sizes, their_sizes = ({word for word in words if _SIZE.fullmatch(word)} for words in (ours, theirs))
    if our_sizes and their_sizes and our_sizes.isdisjoint(their_sizes):
        return False
    return ours - our_sizes - {"pcie"} <= theirs
