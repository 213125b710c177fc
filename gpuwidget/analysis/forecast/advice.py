"""Prices a forecast with the site's offers, and turns it into advice."""

import math
from typing import Any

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
_OPENINGS = {"fits": "Fits", "may fit": "May fit", "unknown": "If it fits"}


def advised(table: pd.DataFrame, model: Model, site: Site, held: float, seconds: float) -> pd.DataFrame:
    """The table with `cost`, `offered` and `rate`, and with the advice in its `attrs`.

    The baseline's run `held` so many bytes and took so many `seconds`, which the advised partition must allow.
    """
    site = site.for_job_of_at_least(seconds * table["slowdown"].fillna(1).max())
    offers = {offer.name: offer for offer in site.offers_for(model.name)}
    baseline = table.attrs["baseline"]
    prices = {name: offer.price for name, offer in offers.items() if offer.price is not None}
    offered = pd.Series(table.index.isin(list(offers)) if offers else True, table.index)
    rate = pd.Series(prices, dtype=float).reindex(table.index)
    paid = prices.get(baseline)
    relative = _relative_prices(rate, paid, table["gpu_share"] / (model.share(baseline) or 1.0))
    table.insert(3, "cost", table["slowdown"] * relative)
    table.insert(6, "offered", offered)
    table.insert(7, "rate", rate)

    others = table.assign(worst=table["high"] * relative)[offered & (table.index != baseline)]
    unpriced = list(others.index[others["rate"].isna()]) if any(prices.values()) else []
    facts = table.attrs | {"held": held, "unpriced": unpriced}
    choice, measure_next, sentence = _decide(others, facts)
    sound = not any(table.attrs[fault] for fault in ("failed", "out_of_memory", "untimed", "shared"))
    offer = offers.get(choice or measure_next or baseline, Offer()) if sound else Offer()
    if choice and paid:
        cost = site.money(paid * table["cost"][choice])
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
    line = offer.line_for(seconds * table["slowdown"].fillna(1).get(offer.name, 1))
    advice = "\n".join(filter(None, (sentence, None if facts["kubernetes"] else line)))
    table.attrs |= {"choice": choice, "measure_next": measure_next, "recommendation": advice}
    return table


def _relative_prices(
    rate: "pd.Series[float]", paid: float | None, shares: "pd.Series[float]"
) -> "pd.Series[float]":
    """Each profile's price over the price `paid` for the device that ran. It is NaN for a profile without one.

    The shares of a GPU stand in only if the site charges for nothing. If just the device that ran has no price,
    it is valued like the largest slice that has one, so that the prices still decide among the slices.
    """
    if paid:
        return rate / paid
    if not (rate > 0).any():
        return shares
    if paid == 0:  # Nothing costs less than a free device.
        return rate * math.nan
    largest = str(shares[rate > 0].idxmax())
    return rate / rate[largest] * shares[largest]


def _decide(options: pd.DataFrame, facts: dict[Any, Any]) -> tuple[str | None, str | None, str]:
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
    if options.empty:
        return None, None, f"{lead}{keep}: there is no {'' if whole else 'smaller '}slice on offer."

    wide = (options["high"] > _WIDEST * options["low"]) | options["slowdown"].isna()
    saving = options["cost"] <= WORTHWHILE_COST
    # A wide range hides a saving only if its low end would make one.
    hopeful = saving | (wide & (options["worst"] * options["low"] / options["high"] <= WORTHWHILE_COST))
    for fit, opening in _OPENINGS.items():
        fitting = options[hopeful & (options["memory"] == fit)]
        if fitting.empty:
            continue
        # Of those that cost about the least, the fastest.
        near = fitting[saving[fitting.index] & (fitting["cost"] <= _NEARLY_AS_CHEAP * fitting["cost"].min())]
        name = str(near.sort_values(["slowdown", "cost"]).index[0]) if len(near) else None
        if name and not wide[name] and options["worst"][name] <= 1:
            return name, None, lead + _move(f"{opening} {name}", options.loc[name], facts)
        # Once two runs are known, the doubt is best settled where it lies. Before that, the smallest tells most.
        name = name if name and "measured" in options else str(fitting.index[0])
        low, high = options["low"][name], options["high"][name]
        doubt = f"{name} may take {low:.1f}–{high:.1f}× the time"
        step = _why_it_may_fit(fit, facts)
        step += f"Measure {name} next{'' if fit == 'fits' else ', if it fits'}, and compare."
        if len(proven := options["cost"][saving & options.get("measured", False)]):
            best = str(proven.idxmin())
            move = _move(f"Fits {best}", options.loc[best], facts)
            return best, name, f"{move} Another slice may cost less still: {doubt}. {step}"
        return None, name, f"{lead}The forecast cannot tell whether a slice pays: {doubt}. {step}"
    if unpriced := [name for name in facts["unpriced"] if options["memory"][name] != "unlikely"]:
        doubt = f"the site has no price for {listed(unpriced)}"
        return None, None, f"{lead}The forecast cannot tell whether a slice pays: {doubt}."
    if hopeful.any():
        cause = "the slices that would cost less are unlikely to hold its memory"
    else:
        cause = f"no {'' if whole else 'smaller '}slice is forecast to cost much less"
    check = "" if "measured" in options else " To be sure, run it on a slice and compare."
    return None, None, f"{lead}{keep}: {cause}.{check if whole else ''}"


def _move(opening: str, row: Any, facts: dict[Any, Any]) -> str:
    cost = f"{100 * row['cost']:.0f} % of the cost"
    if row.get("measured"):
        return f"{opening}: measured {row['slowdown']:.1f}× the time at {cost}."
    return (
        f"{opening}: forecast {row['low']:.1f}–{row['high']:.1f}× the time at about {cost}"
        f"{' (extrapolated)' if facts['extrapolated'] else ''}. "
        f"{_why_it_may_fit(row['memory'], facts)}Run it there and compare."
    )


def _why_it_may_fit(fit: str, facts: dict[Any, Any]) -> str:
    held = f"It held {quantity(facts['held'], 'B')}"
    if facts["grabbed"]:
        return f"{held}, which looks like JAX's default grab, so it may need far less. "
    if fit == "may fit":
        return f"{held}, more than the slice has, but a framework's cache shrinks on a smaller device. "
    return ""
