"""An offer, and a site with its offers and the choice of a partition for each."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gpuwidget.offers.partitions import Access, Partition, User
from gpuwidget.profiles import find_model
from gpuwidget.system.slurm import joined_options, option_value
from gpuwidget.units import DASH

MARGIN = 1.25
"""A job asks for this many times the time that it is expected to take."""
DAY = 24 * 3600
"""The seconds that a job of unknown length is taken to need, so that a short `debug` partition is not advised."""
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
    max_seconds: float | None = None
    """The MaxTime of its partition. None if there is none, or it is unknown."""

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

    @property
    def partition(self) -> str | None:
        """The partition that its options name, or several with commas between them."""
        return option_value(shlex.split(self.sbatch or ""), "partition")

    def allows(self, seconds: float) -> bool:
        """Whether its partition lets a job run for this long."""
        return self.max_seconds is None or seconds <= self.max_seconds

    def line_for(self, seconds: float) -> str | None:
        """The `line`, unless a job of this length could never finish with it."""
        return self.line if self.allows(seconds) else None


@dataclass(frozen=True, kw_only=True)
class Site:
    """What a cluster offers. With no offers, every profile is taken to be available, at its share of a GPU."""

    offers: tuple[Offer, ...] = ()
    """After `for_job`, there is one for each model and profile that the user may ask for."""
    currency: str | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)
    origin: Literal["file", "slurm"] | None = None
    """Where the offers are from."""
    path: Path | None = None
    """The site file, if there is one."""
    problem: str | None = None
    """Why Slurm gave no offers, if it failed."""
    partitions: Mapping[str, Partition] = field(default_factory=dict)
    user: User = field(default_factory=User)
    listed: tuple[Offer, ...] = ()
    """The offers in every partition, from which `for_job` chose."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """By title, why `for_job` found no way to ask for an offer."""

    def for_job(self, seconds: float | None = None, options: Sequence[str] = ()) -> "Site":
        """The site with each offer in the partition that suits a job of this length, at that partition's price.

        That is the first which is open to the user and allows the time, or else the one that allows the most.
        `options` are the user's own for sbatch. A partition or an account among them is kept.

            site.for_job(4 * 3600, ["--account=lab"]).offer("A100 80GB", "3g.40gb").line
        """
        listed, wanted = self.listed or self.offers, option_value(options, "partition")
        account = option_value(options, "account")
        user = self.user._replace(accounts=(account.lower(),)) if account else self.user
        ways: dict[str, list[tuple[tuple[float, ...], Offer]]] = {}
        refusals = {}
        for offer in listed:
            own = option_value(shlex.split(offer.sbatch or ""), "account")
            asking = user._replace(accounts=(own.lower(),)) if own and not account else user
            partition, access = self._partition(wanted or offer.partition, asking)
            elsewhere = bool(wanted) and offer.partition not in (wanted or "").split(",")
            if (
                elsewhere
                and self.origin == "slurm"
                and partition.name in self.partitions
                and not partition.hidden
            ):
                refusals[offer.title] = f"the partition {wanted} does not have it"
            elif (
                access.refusal and offer.sbatch and not wanted
            ):  # Slurm itself judges a partition that the user names.
                refusals.setdefault(offer.title, access.refusal)
            else:
                lacking = max(0.0, (seconds or DAY) - partition.max_seconds)
                rank = (
                    not offer.sbatch,
                    elsewhere,
                    access.doubtful,
                    lacking,
                    partition.preempts,
                    bool(access.account),
                )
                ways.setdefault(offer.title, []).append((rank, _placed(offer, wanted, partition, access)))
        return replace(
            self,
            offers=tuple(min(each, key=lambda way: way[0])[1] for each in ways.values()),
            listed=listed,
            left_out={title: why for title, why in refusals.items() if title not in ways},
        )

    def for_job_of_at_least(self, seconds: float, options: Sequence[str] = ()) -> "Site":
        """As `for_job`, when the time that was measured may be only a sample of the real job's."""
        return self.for_job(max(DAY, MARGIN * seconds), options)

    def _partition(self, names: str | None, user: User) -> tuple[Partition, Access]:
        """The partition of this name, or the default one. Of a list, it is the open one that allows the most time."""
        default = [one for one in self.partitions.values() if one.default]
        named = (
            [self.partitions.get(name, Partition(name)) for name in names.split(",")] if names else default
        )
        best = min(named or [Partition()], key=lambda one: (bool(one.access(user).refusal), -one.max_seconds))
        return best, best.access(user)

    def offers_for(self, gpu: str | None) -> list[Offer]:
        """The offers of this GPU model, one for each profile. Of two, the closer name wins, then the first."""
        best: dict[str, Offer] = {}
        suited = [offer for offer in self.offers if gpu and _suits(offer.gpu, gpu)]
        for offer in sorted(suited, key=lambda one: -len(_words(one.gpu) & _words(gpu))):
            best.setdefault(offer.name, offer)
        return [_respelled(offer, gpu) for offer in suited if best[offer.name] is offer]

    def offer(self, gpu: str | None, profile: str | None) -> Offer | None:
        """The offer of this profile of this model; of the whole GPU if `profile` is None."""
        profile = _respelled(Offer(profile=profile), gpu).profile
        return next((offer for offer in self.offers_for(gpu) if offer.profile == profile), None)

    def money(self, amount: float | None) -> str:
        """ "12 SU", "0.034 SU" or "1,250 SU"."""
        if amount is None or math.isnan(amount):
            return DASH
        decimals = max(0, 2 - math.floor(math.log10(amount))) if amount > 0 else 0
        number = f"{amount:,.{decimals}f}"
        return f"{number.rstrip('0').rstrip('.') if decimals else number} {self.currency or ''}".rstrip()


def _placed(offer: Offer, wanted: str | None, partition: Partition, access: Access) -> Offer:
    """The offer with its partition's time limit, the `wanted` partition, and the account that it needs."""
    if not offer.sbatch:
        return offer
    sbatch = offer.sbatch
    if wanted:
        others = [one for one in joined_options(shlex.split(sbatch)) if not one.startswith("--partition=")]
        sbatch = as_words([f"--partition={wanted}", *others])
    if access.account and not option_value(shlex.split(sbatch), "account"):
        sbatch += f" {as_words([f'--account={access.account}'])}"
    limit = partition.max_seconds if partition.max_seconds < math.inf else None
    return replace(offer, sbatch=sbatch, max_seconds=limit)


def as_words(options: Sequence[str]) -> str:
    """Options as the text of an #SBATCH line. A list of nodes such as n[1-3] needs no quotes there."""
    return " ".join(one if re.fullmatch(r"[\w@%+=:,./\[\]-]+", one) else shlex.quote(one) for one in options)


def _respelled(offer: Offer, gpu: str | None) -> Offer:
    """The offer under its profile's usual name. Slurm, like DCGM, can call a 3g.40gb a 3g.39gb."""
    model = find_model(gpu)
    return replace(offer, profile=model.spelling(offer.profile)) if model and offer.profile else offer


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
