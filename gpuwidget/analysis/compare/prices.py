"""What each label's hardware costs for an hour, and how to ask for it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from gpuwidget.analysis.compare.groups import Groups
from gpuwidget.analysis.description import charged_facts, model_name, working_facts
from gpuwidget.analysis.naming import listed
from gpuwidget.errors import Error
from gpuwidget.offers import Site, current_site, site_file
from gpuwidget.profiles import kubernetes_resource
from gpuwidget.recording.model import Recording


@dataclass(frozen=True)
class Prices:
    """The prices of a comparison's labels, and where they are from."""

    source: Literal["rates", "site", "shares"]
    rates: dict[str, float]
    """For an hour of each label's devices; NaN if unknown."""
    unoffered: tuple[str, ...]
    """The labels whose profile the site does not offer, though it has their GPU model."""
    lines: dict[str, str | None]
    """The #SBATCH line of each label that ran on one offered device."""
    site: Site
    """The site, whose `money` writes an amount in its currency."""
    unmatched: bool = False
    """The site file has offers, but none for any of the runs' hardware."""


def prices(groups: Groups, rates: Mapping[str, float] | None) -> Prices:
    """Take the prices from `rates` if it is given, or else from the site. If neither has any, shares decide."""
    seconds = {label: max(run.duration for run in runs) for label, runs in groups.items()}
    site = current_site().for_job_of_at_least(max(seconds.values(), default=0))
    offered, unoffered, lines, matched = {}, [], {}, False
    for label, runs in groups.items():
        devices = [
            (model_name(facts), _profile(facts)) for facts in charged_facts(runs[0], working_facts(runs[0]))
        ]
        offers = [site.offer(model, None if profile == "whole" else profile) for model, profile in devices]
        if any(
            not offer and site.offers_for(model) for offer, (model, _) in zip(offers, devices, strict=True)
        ):
            unoffered.append(label)
        matched |= any(site.offers_for(model) for model, _ in devices)
        each = [math.nan if not offer or offer.price is None else offer.price for offer in offers]
        offered[label] = sum(each or [math.nan])
        lines[label] = offers[0].line_for(seconds[label]) if len(offers) == 1 and offers[0] else None
    if rates is not None:
        return Prices("rates", _given(rates, groups), (), lines, site_file())
    # A price and a share do not compare, so once there is any price, a label without one has no cost.
    if any(price > 0 for price in offered.values()):
        return Prices("site", offered, tuple(unoffered), lines, site)
    unmatched = site.origin == "file" and bool(site.offers) and not matched
    return Prices("shares", dict.fromkeys(groups, math.nan), tuple(unoffered), lines, site, unmatched)


def kubernetes_request(run: Recording) -> str | None:
    """The sentence that says how a pod asks for this run's devices, if the run came from Kubernetes."""
    profiles = _profiles(run)
    if not run.info.get("kubernetes") or len(set(profiles)) != 1 or profiles[0] == "slice":
        return None
    return f"On Kubernetes, ask for {kubernetes_resource(profiles[0])}: {len(profiles)}."


def _profile(facts: Mapping[str, str]) -> str:
    return "whole" if facts["kind"] != "slice" else facts["profile"] or "slice"


def _given(rates: Mapping[str, float], groups: Groups) -> dict[str, float]:
    """Each label's price from the user's rates: its own, or else the sum of its devices' profiles."""
    if not isinstance(rates, Mapping):
        example = {next(iter(groups)): 20}
        raise Error(f"rates maps each label or profile to its price, as in {example}; got {rates!r}.")
    keys = {label: [label] if label in rates else _profiles(runs[0]) for label, runs in groups.items()}
    if missing := [label for label, names in keys.items() if not names or not set(names) <= set(rates)]:
        profiles = listed(repr(name) for label in missing for name in keys[label] if name not in rates)
        raise Error(
            f"There is no rate for {listed(map(repr, missing))}. Give one for every label"
            + (f", or for the profile {profiles}." if profiles else ", or for none.")
        )
    for name in (name for names in keys.values() for name in names):
        if not isinstance(rates[name], Real) or not 0 < rates[name] < math.inf:
            raise Error(f"The rate for {name!r} must be a number above 0; got {rates[name]!r}.")
    return {label: float(sum(rates[name] for name in names)) for label, names in keys.items()}


def _profiles(run: Recording) -> list[str]:
    return [_profile(facts) for facts in charged_facts(run, working_facts(run))]
