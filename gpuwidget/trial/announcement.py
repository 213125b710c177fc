"""What a user must know before a trial starts: what it does, and the most that it can cost."""

import math
import shlex
from collections.abc import Sequence

from gpuwidget.masking import mask_command
from gpuwidget.offers import Site
from gpuwidget.trial.candidates import Candidate, place, share
from gpuwidget.trial.plan import Method, Run
from gpuwidget.units import quantity


def announcement(method: Method, runs: Sequence[Run], site: Site, *, together: bool) -> list[str]:
    """Paragraphs; those that begin with a space are rows of a list. `together` says that runs may overlap."""
    candidates = list(dict.fromkeys(run.candidate.label for run in runs))
    rows = {run.candidate.label: _row(run.candidate, site) for run in runs}
    width = max(map(len, candidates))
    how = "side by side" if together else "one after another"
    times = f"{len(runs)} times, {how}," if len(runs) > 1 else "once"
    where = "on this machine" if runs[0].candidate.device else "through Slurm"
    return [
        f"This trial runs your real command {times} {where}, and stops it early:",
        f"  {shlex.join(mask_command(method.command))}",
        *(f"  on {label.ljust(width)}  {rows[label]}" for label in candidates),
        f"Each run is stopped after {method.seconds:g} s of steady work, or after {method.limit:g} s at the latest. "
        + _most_cost(method, runs, site),
        *[_UNPROTECTED_JOBS if method.unprotected else _PROTECTED_JOBS] * (not runs[0].candidate.device),
        *[_SIMULATED] * method.simulate,
    ]


_PROTECTED_JOBS = "Each job protects your files in the best way that its node allows, or else starts nothing."
_UNPROTECTED_JOBS = (
    "With --unprotected, the jobs can overwrite or delete your files, and resume from each other's."
)
_SIMULATED = "The devices are SIMULATED. A command of your own runs on the CPU, as fast on one as on another."


def _row(candidate: Candidate, site: Site) -> str:
    offer, device = candidate.offer, candidate.device
    facts = [
        f"{place(device)} ({offer.gpu})" if device else offer.sbatch,
        offer.price is not None and f"{site.money(offer.price)} an hour",
        candidate.shared_with and f"SHARED with {candidate.shared_with}, and each will slow the other",
    ]
    return ", ".join(fact for fact in facts if fact)


def _most_cost(method: Method, runs: Sequence[Run], site: Site) -> str:
    offers, hours = [run.candidate.offer for run in runs], method.minutes / 60
    gpu_hours = hours * sum(1 if math.isnan(share(offer)) else share(offer) for offer in offers)
    prices = [offer.price for offer in offers if offer.price is not None]
    money = f", or {site.money(hours * sum(prices))} at these prices" if len(prices) == len(offers) else ""
    return (
        f"At most, the trial costs {len(runs)} × {method.minutes} min of a device: "
        f"{quantity(gpu_hours, 'count')} GPU-hours{money}."
    )
