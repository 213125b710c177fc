"""What Slurm says of a site: its GRES types as offers, priced by TRESBillingWeights, and its partitions' limits."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from gpuwidget.offers.model import Offer, Site
from gpuwidget.offers.partitions import Partition, User, current_user, parse_partitions
from gpuwidget.system.slurm import NoAnswerError, SlurmError, ask

ANSWER_SECONDS = 5.0
CURRENCY = "billing units"

_PROFILE = re.compile(r"(?<![a-z\d])((?:\dc\.)?\dg)[._](\d+gb(?:\+\w+)?)")
_PART_OF_A_GPU = re.compile("mig|slice|shard|mps")
_UNTYPED = ""


class _Nodes(NamedTuple):
    """One line of sinfo: nodes of one partition that have the same GPUs."""

    partition: str
    types: list[str]
    """Their GRES types, with `_UNTYPED` for a plain `gpu:4`."""
    names: str


def slurm_site() -> Site:
    """The offers that Slurm's GRES types stand for. There are none without Slurm, or if no type names a profile."""
    sinfo = shutil.which("sinfo")
    return _site(sinfo, os.environ.get("SLURM_CONF")) if sinfo else Site()


def with_partitions(site: Site) -> Site:
    """A site file's offers, checked against the partitions. They stand as they are if Slurm does not answer."""
    scontrol = shutil.which("scontrol")
    if not (scontrol and any(offer.sbatch for offer in site.offers)):
        return site
    partitions, user = _partitions_if_known(scontrol, os.environ.get("SLURM_CONF"))
    return replace(site, partitions=partitions, user=user).for_job()


# Slurm is asked once in a process. The arguments keep the answers of different clusters apart in the caches.


@cache
def _site(sinfo: str, _configuration: str | None) -> Site:
    try:
        listed = _ask(sinfo, "--noheader", "--exact", "--format=%P|%a|%G|%N")
        if not _PROFILE.search(listed.lower()):
            return Site()
        partitions, user = _partitions()
        offers = parse_offers(listed, partitions, cache(lambda: _ask("scontrol", "show", "config")))
    except NoAnswerError:
        return Site(problem=f"Slurm did not list its GPUs within {ANSWER_SECONDS:g} s.")
    except SlurmError:
        return Site(problem="Slurm could not be asked for its GPUs; check that `sinfo` works.")
    site = Site(offers=offers, currency=CURRENCY, origin="slurm", partitions=partitions, user=user)
    return site.for_job() if offers else Site()


@cache
def _partitions_if_known(_scontrol: str, _configuration: str | None) -> tuple[dict[str, Partition], User]:
    with suppress(SlurmError):
        return _partitions()
    return {}, User()


def _partitions() -> tuple[dict[str, Partition], User]:
    partitions = parse_partitions(_ask("scontrol", "--all", "--oneliner", "show", "partition"))
    return partitions, current_user(partitions, _ask_if_possible)


def _ask(*command: str) -> str:
    return ask(*command, seconds=ANSWER_SECONDS)


def _ask_if_possible(*command: str) -> str:
    with suppress(SlurmError):
        return _ask(*command)
    return ""


def parse_offers(
    sinfo: str, partitions: Mapping[str, Partition], configuration: Callable[[], str]
) -> tuple[Offer, ...]:
    """An offer for each GRES type in each partition, those of the default partition first.

    `configuration` runs `scontrol show config`, which only some prices need.
    """
    rows = [row for line in sinfo.splitlines() if len(row := line.split("|")) == 4 and row[1] == "up"]
    groups = [
        _Nodes(
            partition.removesuffix("*"), re.findall(r"(?:^|,)gpu:(?:([\w.+-]+):)?\d+(?![\w.:])", gres), names
        )
        for partition, _, gres, names in sorted(rows, key=lambda row: not row[0].endswith("*"))
    ]

    def priced(offer: Offer, kind: str, partition: str) -> Offer:
        weights = partitions.get(partition, Partition()).weights
        return replace(offer, price=_price(kind, weights, configuration))

    typed = Site(offers=tuple(dict.fromkeys(priced(*found) for found in _typed_offers(groups))))
    sliced = {offer.gpu for offer in typed.offers if offer.profile}
    wholes = any(not offer.profile for offer in typed.offers)
    # Nothing says what model an untyped GPU is, so it is offered only where slices would lack a whole GPU.
    lacks_whole = any(not (typed.offer(gpu, None) if gpu else wholes) for gpu in sliced)
    untyped = [priced(*found) for found in _untyped_offers(groups)] if lacks_whole else []
    return (*typed.offers, *untyped) if sliced else ()


def _typed_offers(groups: Sequence[_Nodes]) -> Iterator[tuple[Offer, str, str]]:
    """Each offer with its GRES type and its partition. A part of a GPU whose profile is not named is left out."""
    for group in groups:
        for kind in filter(None, group.types):
            named = _PROFILE.search(kind.lower())
            if named or not _PART_OF_A_GPU.search(kind.lower()):
                model = _PART_OF_A_GPU.sub("", (kind[: named.start()] if named else kind).lower())
                offer = Offer(
                    gpu=model.replace("_", " ").strip(" -.").upper() or None,
                    profile=f"{named[1]}.{named[2]}" if named else None,
                    sbatch=f"--partition={group.partition} --gres=gpu:{kind}:1",
                )
                yield offer, kind, group.partition


def _untyped_offers(groups: Sequence[_Nodes]) -> Iterator[tuple[Offer, str, str]]:
    """Slurm may answer `--gres=gpu:1` with a slice, so these offers exclude the nodes that have typed GPUs."""
    for partition in dict.fromkeys(group.partition for group in groups if set(group.types) == {_UNTYPED}):
        typed = ",".join(group.names for group in groups if group.partition == partition and any(group.types))
        options = f"--partition={partition} --gres=gpu:1" + (f" --exclude={typed}" if typed else "")
        yield Offer(sbatch=options), _UNTYPED, partition


def _price(kind: str, weights: str, configuration: Callable[[], str]) -> float | None:
    """A GPU counts under its type and under plain `gpu`. Slurm adds the two, or with MAX_TRES takes the larger."""
    pattern = rf"(?:^|,)gres/gpu(?::{re.escape(kind)})?=(\d*\.?\d+)(?=,|$)"
    parts = [float(weight) for weight in re.findall(pattern, weights, re.IGNORECASE)]
    if len(parts) > 1 and re.search(r"^PriorityFlags .*MAX_TRES", configuration(), re.MULTILINE):
        return max(parts)
    return sum(parts) if parts else None
