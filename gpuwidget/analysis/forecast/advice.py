"""Prices a forecast with the site's offers, and turns it into advice."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.findings.waits import WAITS_FOR
from gpuwidget.analysis.naming import listed
from gpuwidget.offers import Offer, Site
from gpuwidget.profiles import Model, kubernetes_resource
from gpuwidget.units import quantity

WORTHWHILE_COST = 0.9
"""A saving under a tenth is well inside the forecast's error."""
_NEARLY_AS_CHEAP = 1.1
_WIDEST = 2.1
"""A range whose ends are further apart than this factor is no advice."""
_COLUMNS = ("slowdown", "low", "high", "cost", "memory", "gpu_share", "offered", "rate")
_OPENINGS = {"fits": "Fits", "may fit": "May fit", "unknown": "If it fits"}


class Option(NamedTuple):
    """A profile as a row of the forecast. `Recording.forecast` explains the columns."""

    slowdown: float
    low: float
    high: float
    memory: str
    gpu_share: float
    measured: bool = False
    offered: bool = True
    rate: float = math.nan
    relative_price: float = math.nan

    @property
    def cost(self) -> float:
        """The cost of equal work, relative to the baseline's."""
        return self.slowdown * self.relative_price

    @property
    def wide(self) -> bool:
        """Whether the range is too wide to choose by."""
        return self.high > _WIDEST * self.low or math.isnan(self.slowdown)

    @property
    def saves(self) -> bool:
        """Whether it is forecast to cost notably less."""
        return self.cost <= WORTHWHILE_COST

    @property
    def may_save(self) -> bool:
        """A wide range hides a saving only if its low end would make one."""
        return self.saves or (self.wide and self.low * self.relative_price <= WORTHWHILE_COST)


def advised(
    options: dict[str, Option], attrs: dict[Any, Any], model: Model, site: Site, held: float, seconds: float
) -> pd.DataFrame:
    """The options as a table with their prices, and with the advice added to its `attrs`.

    The baseline's run `held` so many bytes and took so many `seconds`, which the advised partition must allow.
    """
    slowdowns = {name: 1 if math.isnan(one.slowdown) else one.slowdown for name, one in options.items()}
    site = site.for_job_of_at_least(seconds * max(slowdowns.values()))
    offers = {offer.name: offer for offer in site.offers_for(model.name)}
    baseline = attrs["baseline"]
    prices = {name: offer.price for name, offer in offers.items() if offer.price is not None}
    rates, paid = {name: float(prices.get(name, math.nan)) for name in options}, prices.get(baseline)
    shares = {name: one.gpu_share / (model.share(baseline) or 1.0) for name, one in options.items()}
    relative = _relative_prices(rates, paid, shares)
    options = {
        name: one._replace(
            offered=name in offers or not offers, rate=rates[name], relative_price=relative[name]
        )
        for name, one in options.items()
    }

    others = {name: one for name, one in options.items() if one.offered and name != baseline}
    unpriced = [name for name in others if name not in prices] if any(prices.values()) else []
    from_runs = any(one.measured for one in options.values())
    facts = attrs | {"held": held, "unpriced": unpriced, "from_runs": from_runs}
    choice, measure_next, sentence = _decide(others, facts)
    sound = not any(attrs[fault] for fault in ("failed", "out_of_memory", "untimed", "shared"))
    offer = offers.get(choice or measure_next or baseline, Offer()) if sound else Offer()
    if choice and paid:
        cost = site.money(paid * options[choice].cost)
        where = f"on {choice}" if measure_next else "there"
        sentence += f" An hour of this work would cost about {cost} {where}, not {site.money(paid)}."
    elif offer.price is not None:
        sentence += f" The price is {site.money(offer.price)} an hour."
    if unpriced and (choice or measure_next):
        sentence += f" The site has no price for {listed(unpriced)}, so that cost is unknown."
    if site.origin == "file" and site.offers and not offers:
        sentence += f" The site file has no offer for the {model.name}, so cost is the share of a GPU."
    if facts["kubernetes"] and (profile := choice or measure_next):
        sentence += f" On Kubernetes, ask for {kubernetes_resource(profile)}: 1."
    line = offer.line_for(seconds * slowdowns.get(offer.name, 1))
    advice = "\n".join(filter(None, (sentence, None if facts["kubernetes"] else line)))
    columns = [*_COLUMNS, *["measured"] * from_runs]
    table = pd.DataFrame(
        {column: np.array([getattr(one, column) for one in options.values()]) for column in columns},
        index=pd.Index(list(options), name="profile"),
    )
    table.attrs = attrs | {"choice": choice, "measure_next": measure_next, "recommendation": advice}
    return table


def _relative_prices(
    rates: dict[str, float], paid: float | None, shares: dict[str, float]
) -> dict[str, float]:
    """Each profile's price over the price `paid` for the device that ran. It is NaN for a profile without one.

    The shares of a GPU stand in only if the site charges for nothing. If just the device that ran has no price,
    it is valued like the largest slice that has one, so that the prices still decide among the slices.
    """
    if paid:
        return {name: rate / paid for name, rate in rates.items()}
    if not (priced := [name for name, rate in rates.items() if rate > 0]):
        return shares
    if paid == 0:  # Nothing costs less than a free device.
        return dict.fromkeys(rates, math.nan)
    largest = max(priced, key=shares.__getitem__)
    return {name: rate / rates[largest] * shares[largest] for name, rate in rates.items()}


def _decide(options: dict[str, Option], facts: dict[Any, Any]) -> tuple[str | None, str | None, str]:
    """The profile to move to, the profile to measure next, and the sentence. Either profile may be None."""
    whole = facts["baseline"] == "whole"
    keep = "Keep the whole GPU" if whole else f"Keep {facts['baseline']}"
    if facts["out_of_memory"]:
        return None, None, "It ran out of GPU memory here, so no smaller slice will hold it."
    if facts["failed"]:
        return None, None, "There is no advice from a run that failed. Record one that finishes."
    if facts["growing"]:
        return (
            None,
            None,
            "Its memory is still growing, so nothing smaller fits. Stop the growth, and record again.",
        )
    if facts["shared"]:
        return (
            None,
            None,
            "There is no advice from a GPU that others worked on too. Record on one of your own.",
        )
    if cause := facts["mend_first"]:
        step = f"Mend the wait for {WAITS_FOR[cause]} first, and record again"
        return None, None, f"{step}: until then the run does not show how much of a GPU it needs."
    lead = {True: "This slice is saturated. ", False: "This slice is not saturated. ", None: ""}[
        facts["saturated"]
    ]
    if facts["untimed"]:
        return (
            None,
            None,
            "There is no advice from times that are guessed. Give each log's duration= or interval=.",
        )
    if not options:
        return None, None, f"{lead}{keep}: there is no {'' if whole else 'smaller '}slice on offer."

    hopeful = {name: one for name, one in options.items() if one.may_save}
    for fit, opening in _OPENINGS.items():
        if not (fitting := [name for name, one in hopeful.items() if one.memory == fit]):
            continue
        name = _fastest_of_the_cheap({name: options[name] for name in fitting if options[name].saves})
        if name and not options[name].wide and options[name].high * options[name].relative_price <= 1:
            return name, None, lead + _move(f"{opening} {name}", options[name], facts)
        # Once two runs are known, the doubt is best settled where it lies. Before that, the smallest tells most.
        name = name if name and facts["from_runs"] else fitting[0]
        low, high = options[name].low, options[name].high
        doubt = f"{name} may take {low:.1f}–{high:.1f}× the time"
        step = _why_it_may_fit(fit, facts)
        step += f"Measure {name} next{'' if fit == 'fits' else ', if it fits'}, and compare."
        if proven := {name: one.cost for name, one in options.items() if one.saves and one.measured}:
            best = min(proven, key=proven.__getitem__)
            move = _move(f"Fits {best}", options[best], facts)
            return best, name, f"{move} Another slice may cost less still: {doubt}. {step}"
        return None, name, f"{lead}The forecast cannot tell whether a slice pays: {doubt}. {step}"
    if unpriced := [name for name in facts["unpriced"] if options[name].memory != "unlikely"]:
        doubt = f"the site has no price for {listed(unpriced)}"
        return None, None, f"{lead}The forecast cannot tell whether a slice pays: {doubt}."
    if hopeful:
        cause = "the slices that would cost less are unlikely to hold its memory"
    else:
        cause = f"no {'' if whole else 'smaller '}slice is forecast to cost much less"
    check = "" if facts["from_runs"] else " To be sure, run it on a slice and compare."
    return None, None, f"{lead}{keep}: {cause}.{check if whole else ''}"


def _fastest_of_the_cheap(options: dict[str, Option]) -> str | None:
    """Of the options that cost about the least, the fastest."""
    near = [
        name
        for name in options
        if all(options[name].cost <= _NEARLY_AS_CHEAP * one.cost for one in options.values())
    ]
    return min(near, key=lambda name: (options[name].slowdown, options[name].cost), default=None)


def _move(opening: str, row: Option, facts: dict[Any, Any]) -> str:
    cost = f"{100 * row.cost:.0f} % of the cost"
    if row.measured:
        return f"{opening}: measured {row.slowdown:.1f}× the time at {cost}."
    return (
        f"{opening}: forecast {row.low:.1f}–{row.high:.1f}× the time at about {cost}"
        f"{' (extrapolated)' if facts['extrapolated'] else ''}. "
        f"{_why_it_may_fit(row.memory, facts)}Run it there and compare."
    )


def _why_it_may_fit(fit: str, facts: dict[Any, Any]) -> str:
    held = f"It held {quantity(facts['held'], 'B')}"
    if facts["grabbed"]:
        return f"{held}, which looks like JAX's default grab, so it may need far less. "
    if fit == "may fit":
        return f"{held}, more than the slice has, but a framework's cache shrinks on a smaller device. "
    return ""
