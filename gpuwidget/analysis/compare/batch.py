"""Estimates the largest batch that each slice should hold, from runs at two or more batch sizes."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.forecast.inputs import model_of, the_device
from gpuwidget.analysis.naming import listed
from gpuwidget.analysis.plain_frame import PlainFrame
from gpuwidget.errors import Error
from gpuwidget.offers import Site
from gpuwidget.units import MIB, quantity

_BATCH_TAG = re.compile(r"bsz?|(?:\w+_)?batch(?:[_-]?size)?", re.IGNORECASE)
_LEAST_GROWTH = 128 * MIB
"""Memory that differs by less than this between two batch sizes shows no slope."""
_SAME_MEMORY = 1.25
"""Runs of one batch size whose needs differ by more than this factor are of different programs."""


class _Point(NamedTuple):
    """One run: its batch size, the bytes that it needed, and the bytes of its device."""

    batch: float
    needed: float
    capacity: float


def largest_batches(runs: Iterable[Figures], site: Site) -> pd.DataFrame:
    """A row for the whole GPU and each offered profile: its `memory`, and the `largest_batch` that should fit.

    Raises an Error that says why if the runs allow no estimate.
    """
    runs = list(runs)
    tagged = any(_tagged_batch(run) > 0 for run in runs)
    sizes = {run: (_tagged_batch if tagged else _counted_batch)(run) for run in runs}
    finished = [
        run for run in runs if sizes[run] > 0 and not run.outcome.trouble and not run.ran_out_of_memory
    ]
    if len({sizes[run] for run in finished}) < 2:
        raise Error(
            "An estimate of the largest batch needs finished runs at two batch sizes or more. "
            "If their samples and steps were not counted, tag each, as in --tag batch=32."
        )
    models = {model_of(run.recording, the_device(run)) for run in finished}
    if len({model.name for model in models}) > 1:
        raise Error("An estimate of the largest batch needs runs on one GPU model.")
    model = max(models, key=lambda one: len(one.profiles))
    if all(run.memory[the_device(run).id].grabbed for run in finished):
        raise Error(
            "There is no estimate of the largest batch: the runs' memory looks like JAX's default grab."
        )
    fitted = [_point(run, sizes[run]) for run in finished]
    failed = [
        _Point(sizes[run], math.nan, the_device(run).facts["mem_total"])
        for run in runs
        if run.ran_out_of_memory and sizes[run] > 0
    ]
    needs, full = _needs(fitted), finished[0].thresholds.memory_full
    capacities = {"whole": model.mem_total} | {one.name: one.mem_total for one in reversed(model.profiles)}
    offered = {offer.name for offer in site.offers_for(model.name)} or capacities
    rows = {
        name: (capacity, _largest(capacity, capacity * full / 100, needs, fitted, failed))
        for name, capacity in capacities.items()
        if name in offered
    }
    table = PlainFrame(
        list(rows.values()), index=pd.Index(list(rows), name="profile"), columns=["memory", "largest_batch"]
    )
    sizes_tried = listed(f"{size:,.0f}" for size in needs.index)
    notes = [
        f"An estimate from the memory with batches of {sizes_tried} {'' if tagged else 'samples a step '}"
        f"({quantity(needs.iloc[0], 'B')} to {quantity(needs.iloc[-1], 'B')}), with "
        f"{100 - full:.0f} % of the device spare. Above {needs.index[-1]:,.0f} it is extrapolated."
    ]
    if not all(run.memory[the_device(run).id].framework for run in finished):
        notes.append("It rests on the memory that was held, which can be more than was needed.")
    table.attrs["notes"] = notes
    return table


def _tagged_batch(run: Figures) -> float:
    values = [str(value) for tag, value in run.recording.tags.items() if _BATCH_TAG.fullmatch(tag)]
    return float(values[0]) if len(values) == 1 and values[0].isdecimal() else math.nan


def _counted_batch(run: Figures) -> float:
    amounts = {speed.unit: speed.amount for speed in run.timeline.speeds}
    return (
        round(amounts["samples"] / amounts["steps"])
        if "samples" in amounts and amounts.get("steps")
        else math.nan
    )


def _point(run: Figures, batch: float) -> _Point:
    device = the_device(run)
    memory = run.memory[device.id]
    if memory.growth or math.isnan(memory.needed):
        cause = "kept growing" if memory.growth else "is unknown"
        raise Error(
            f"There is no estimate of the largest batch: the memory of “{run.recording.label}” {cause}."
        )
    return _Point(batch, memory.needed, device.facts["mem_total"])


def _needs(points: list[_Point]) -> "pd.Series[float]":
    """The most bytes that a run of each batch size needed, from the smallest size up."""
    by_size = pd.DataFrame(points).groupby("batch")["needed"]
    if (by_size.max() > _SAME_MEMORY * by_size.min()).any():
        raise Error(
            "There is no estimate of the largest batch: runs of one batch size differ much in memory."
        )
    needs = by_size.max()
    if needs.iloc[-1] - needs.iloc[0] < _LEAST_GROWTH or (needs.cummax() - needs > _LEAST_GROWTH).any():
        raise Error(
            "There is no estimate of the largest batch: the runs' memory does not rise with the batch."
        )
    return needs.cummax()


def _largest(
    capacity: float, room: float, needs: "pd.Series[float]", fitted: list[_Point], failed: list[_Point]
) -> int:
    """Follow the measured sizes, and a straight line beyond them. What was seen to fit, or not to, overrules that.

    `room` is the part of the device's `capacity` that a batch may fill.
    """
    sizes, used = needs.index.to_numpy(float), needs.to_numpy()
    # The steepest slope up to the largest size errs on the small side where memory curves upwards.
    slope = ((used[-1] - used[:-1]) / (sizes[-1] - sizes[:-1])).max()
    if room >= used[-1]:
        estimate = sizes[-1] + (room - used[-1]) / slope
    elif room >= used[0]:
        estimate = np.interp(room, used, sizes)
    else:
        estimate = sizes[0] - (used[0] - room) * (sizes[-1] - sizes[0]) / (used[-1] - used[0])
    # Drivers report one size of device a little differently, so sizes within 2 % count as the same.
    proven = max((point.batch for point in fitted if point.capacity <= 1.02 * capacity), default=0)
    too_large = min((point.batch for point in failed if 1.02 * point.capacity >= capacity), default=math.inf)
    if estimate >= too_large:  # The line is wrong here, so go back to a size that was measured.
        estimate = sizes[sizes < too_large].max(initial=0) if not proven else 0
    return int(max(estimate, proven if proven < too_large else 0))
