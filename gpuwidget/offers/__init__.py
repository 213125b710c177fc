"""The GPUs and slices that the site offers, their prices, and how to ask for each. It needs no numpy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from gpuwidget.errors import Error
from gpuwidget.offers.model import Offer, Site
from gpuwidget.offers.site_file import find_site_file, site_file
from gpuwidget.offers.slurm import slurm_site, with_partitions
from gpuwidget.system.slurm import as_time_limit

__all__ = ["Offer", "Site", "current_site", "site_file", "site_lines", "site_report", "using_site"]

_in_use: ContextVar[Site | None] = ContextVar("site", default=None)


def current_site() -> Site:
    """The site file's offers, else Slurm's, else none. A bad file raises an Error that names it and the key.

    Slurm is asked once in a process, for a few seconds at most, and not at all if the file says `offer = []`.
    Each offer is in a partition that is open to the user; `Site.for_job` fits them to a job's length.
    """
    if given := _in_use.get():
        return given
    site = site_file()
    if site.origin:
        return with_partitions(site)
    slurm = slurm_site()
    return replace(
        slurm, currency=site.currency or slurm.currency, thresholds=site.thresholds, path=site.path
    )


@contextmanager
def using_site(site: Site) -> Iterator[None]:
    """Have all prices and advice inside the block come from this site, as a trial does for the user's partition."""
    token = _in_use.set(site)
    try:
        yield
    finally:
        _in_use.reset(token)


def site_report(check: Callable[[], object] = site_file) -> dict[str, Any]:
    """The offers as plain data for `doctor`. It names no path, and a bad file is its `problem`.

    `check` may raise an Error about the file too, as `default_thresholds` does for a name that it does not know.
    """
    found = find_site_file()
    try:
        check()
        site = current_site()
    except Error as error:
        site = Site(problem=str(error).replace(str(found.path), found.place) if found else str(error))
    return {
        "file": found and found.place,
        "origin": site.origin,
        "problem": site.problem,
        "currency": site.currency,
        "offers": [vars(offer) for offer in site.offers],
        "left_out": dict(site.left_out),
        "thresholds": dict(site.thresholds),
    }


def site_lines(report: dict[str, Any]) -> list[str]:
    """`site_report` in sentences."""
    site = Site(currency=report["currency"])
    lines = [report["problem"]] if report["problem"] else []
    if report["origin"] == "slurm":
        lines.append("From Slurm's GRES types and billing weights; CPUs and memory are not in the prices.")
    elif report["offers"] or report["left_out"]:
        lines.append(f"From {report['file']}.")
    elif not lines:
        lines.append("None are known, so advice covers every MIG profile. docs/administrators.md adds them.")
    for offer in (Offer(**facts) for facts in report["offers"]):
        price = "no price" if offer.price is None else f"{site.money(offer.price)} an hour"
        limit = f"for at most {as_time_limit(offer.max_seconds)}" if offer.max_seconds else None
        lines.append(f"{offer.title}: {', '.join(filter(None, [price, offer.sbatch, limit]))}")
    lines += [f"{title} is left out: {why}." for title, why in report["left_out"].items()]
    if limits := ", ".join(f"{name} = {value:g}" for name, value in report["thresholds"].items()):
        lines.append(f"Thresholds from {report['file']}: {limits}.")
    return lines
