"""Offers from Slurm: its GRES types, priced by each partition's TRESBillingWeights."""

import os
import re
import shutil
from collections.abc import Callable
from functools import cache

from gpuwidget.offers.model import Offer, Site
from gpuwidget.system.slurm import NoAnswerError, SlurmError, ask

ANSWER_SECONDS = 5.0
CURRENCY = "billing units"

_PROFILE = re.compile(r"(?<![a-z\d])((?:\dc\.)?\dg)[._](\d+gb(?:\+\w+)?)")
_PART_OF_A_GPU = re.compile("mig|slice|shard|mps")


def slurm_site() -> Site:
    """No offers where there is no Slurm, or where no GRES type names a MIG profile."""
    sinfo = shutil.which("sinfo")
    return _ask_once(sinfo, os.environ.get("SLURM_CONF")) if sinfo else Site()


@cache
def _ask_once(sinfo: str, _configuration: str | None) -> Site:
    """`_configuration` only keeps the answers of different clusters apart in the cache."""
    try:
        offers = parse_offers(
            ask(sinfo, "--noheader", "--exact", "--format=%P|%a|%G", seconds=ANSWER_SECONDS),
            cache(lambda what: ask("scontrol", "--oneliner", "show", what, seconds=ANSWER_SECONDS)),
        )
    except NoAnswerError:
        return Site(problem=f"Slurm did not list its GPUs within {ANSWER_SECONDS:g} s.")
    except SlurmError:
        return Site(problem="Slurm could not be asked for its GPUs; check that `sinfo` works.")
    return Site(offers=offers, currency=CURRENCY, origin="slurm") if offers else Site()


def parse_offers(sinfo: str, show: Callable[[str], str]) -> tuple[Offer, ...]:
    """One offer for each GRES type, in the default partition if that has it. `show` runs `scontrol show`."""
    rows = [row for line in sinfo.splitlines() if len(row := line.split("|")) == 3 and row[1] == "up"]
    partitions: dict[str, str] = {}
    for partition, _, gres in sorted(rows, key=lambda row: not row[0].endswith("*")):
        for kind in re.findall(r"(?:^|,)gpu:([\w.+-]+):\d", gres):
            partitions.setdefault(kind, partition.removesuffix("*"))
    if not any(_PROFILE.search(kind.lower()) for kind in partitions):
        return ()
    weights = dict(
        re.findall(r"^PartitionName=(\S+) .*\bTRESBillingWeights=(\S+)", show("partition"), re.MULTILINE)
    )
    offers = []
    for kind, partition in partitions.items():
        named = _PROFILE.search(kind.lower())
        if named or not _PART_OF_A_GPU.search(kind.lower()):
            gpu = kind[: named.start()] if named else kind
            offers.append(
                Offer(
                    gpu=_PART_OF_A_GPU.sub("", gpu.lower()).replace("_", " ").strip(" -.").upper() or None,
                    profile=f"{named[1]}.{named[2]}" if named else None,
                    price=_price(kind, weights.get(partition, ""), show),
                    sbatch=f"--partition={partition} --gres=gpu:{kind}:1",
                )
            )
    return tuple(offers)


def _price(kind: str, weights: str, show: Callable[[str], str]) -> float | None:
    """A GPU counts under its type and under plain `gpu`. Slurm adds the two, or with MAX_TRES takes the larger."""
    pattern = rf"(?:^|,)gres/gpu(?::{re.escape(kind)})?=(\d*\.?\d+)(?=,|$)"
    parts = [float(weight) for weight in re.findall(pattern, weights, re.IGNORECASE)]
    if len(parts) > 1 and re.search(r"^PriorityFlags .*MAX_TRES", show("config"), re.MULTILINE):
        return max(parts)
    return sum(parts) if parts else None
