"""How a program would do on each MIG profile: from one run's counters, or from the times of two runs or more."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.memory import MemoryUse
from gpuwidget.analysis.findings import Finding, find, to_mend_first
from gpuwidget.analysis.forecast import scaling
from gpuwidget.analysis.forecast.advice import Option, advised
from gpuwidget.analysis.forecast.inputs import load_of, model_of, profile_of, the_device
from gpuwidget.analysis.forecast.scaling import Estimate, Load
from gpuwidget.analysis.naming import listed
from gpuwidget.analysis.thresholds import Thresholds
from gpuwidget.analysis.timeline.devices import SampledDevice
from gpuwidget.errors import Error
from gpuwidget.offers import Site, current_site
from gpuwidget.profiles import Model, Profile
from gpuwidget.recording.blocks import has_values

_SIMULATED = "Simulated data, not a real GPU."
_ESTIMATED = "The sizes of this GPU's slices are scaled from a sibling's."
_CONFIRM = "Run it on the slice and compare to be sure."
_SATURATED = 0.9
"""Every timed run that kept a slice this busy was much faster on the whole GPU."""
_SAME_WORK = 1.25
"""Runs on one kind of device whose times differ by more than this factor are no repeats."""


def forecast(
    figures: Figures,
    findings: Sequence[Finding] | None = None,
    *,
    peak_memory: float | None = None,
    site: Site | None = None,
) -> pd.DataFrame:
    """A row for each profile of the run's GPU; from a slice, for it and the smaller ones.

    A caller that has the run's `findings` already can hand them in. `peak_memory` is a higher peak outside the
    recording, and `site` has other offers than this machine's. `Recording.forecast` lists the columns.
    """
    recording, device = figures.recording, the_device(figures)
    model = model_of(recording, device)
    own = profile_of(device, model)
    load, limits = load_of(figures, device), figures.thresholds
    memory = figures.memory[device.id]
    # A peak from outside the recording is the whole device's, with any neighbour's memory in it.
    peak_memory = None if device.sharing else peak_memory
    if peak_memory is not None and not math.isnan(peak_memory) and not peak_memory <= memory.held:
        memory = MemoryUse(peak_memory, peak_memory, grabbed=memory.grabbed, growth=memory.growth)
    out_of_memory = figures.ran_out_of_memory
    full = 100 * memory.held >= limits.memory_full * device.facts["mem_total"]
    # JAX's error does not say that memory ran out, but a full device does.
    failed = bool(recording.failure) or (full and has_values(recording, "spans", "error"))
    extrapolated = model.name != scaling.CALIBRATED_ON
    other_limit = not math.isnan(load.power) and device.facts["power_limit"] != scaling.CALIBRATED_LIMIT

    rows = {}
    for profile in _no_larger(model, own):
        target = _stretch(model, profile) / _stretch(model, own)
        estimate = scaling.from_load(
            load, target, on_slice=own is not None, extrapolated=extrapolated or other_limit
        )
        if profile == own:
            estimate = Estimate(1.0, 1.0, 1.0)
        elif profile is model.profiles[-1]:  # It stood in for the whole GPU, yet may have fewer SMs.
            estimate = estimate._replace(high=1 + load.working * (model.sm_count / profile.sm_count - 1))
        fit = (
            "unlikely"
            if out_of_memory
            else "fits"
            if profile == own and not memory.growth
            else _fit(memory, profile, full)
        )
        rows[profile.name] = Option(*estimate, fit, model.share(profile.name) or math.nan)

    doubt = _doubt(device, failed or out_of_memory, limits)
    notes = [
        _SIMULATED if recording.simulated else None,
        *(_slice_notes(own, load, limits) if own else _whole_notes(model, load, other_limit)),
        _waiting_note(load),
        _memory_note(memory),
        doubt,
    ]
    facts = {
        "doubtful": bool(doubt),
        "shared": device.contended,
        "kubernetes": bool(recording.info.get("kubernetes")),
        "extrapolated": extrapolated,
        "saturated": _is_saturated(load, limits) if own else None,
        "failed": bool(failed),
        "grabbed": memory.grabbed,
        "out_of_memory": out_of_memory,
        "growing": bool(memory.growth),
        "mend_first": (wait := to_mend_first(find(figures) if findings is None else findings)) and wait.cause,
    }
    return advised(
        rows, _attrs(model, own, notes, facts), model, site or current_site(), memory.held, figures.seconds
    )


def forecast_from_runs(
    runs: Mapping[str, Sequence[Figures]], times: Mapping[str, float], *, site: Site | None = None
) -> pd.DataFrame:
    """As `forecast`, with `measured`, from each label's repeats and its time for equal work (NaN if it failed).

    It needs two sizes of one GPU model. The figures are relative to the largest, and cover none larger.
    """
    devices = {label: the_device(repeats[0]) for label, repeats in runs.items()}
    model = _one_model(runs, devices)
    profiles = {label: profile_of(device, model) for label, device in devices.items()}
    measured = _times_by_profile(profiles, times)
    sizes = {_stretch(model, profile): time for profile, time in reversed(measured.items())}
    if len(sizes) < 2:
        raise Error(
            "A forecast from a comparison needs finished runs on two sizes of one GPU, best the whole GPU and the "
            "smallest slice that holds the program. For one run, use its own forecast()."
        )
    own = min(measured, key=lambda profile: (_stretch(model, profile), profile is not None))
    each = [(profiles[label], run) for label, repeats in runs.items() for run in repeats]
    too_small = max(((p or model).mem_total for p, run in each if run.ran_out_of_memory), default=0)
    large_enough = min((profile or model).mem_total for profile in measured)
    memory = _least_memory([runs[label] for label in runs if times[label] > 0])
    extrapolated = not model.name.startswith("A100")

    rows = {}
    for profile in dict.fromkeys([*_no_larger(model, own), *filter(None, measured)]):
        known = scaling.from_times(sizes, _stretch(model, profile), extrapolated=extrapolated)
        known = Estimate(*[measured[profile]] * 3) if profile in measured else known
        fit = "fits" if profile.mem_total >= large_enough and not memory.growth else _fit(memory, profile)
        rows[profile.name] = Option(
            *Estimate(*(time / measured[own] for time in known)),
            "unlikely" if profile.mem_total <= too_small else fit,
            model.share(profile.name) or math.nan,
            measured=profile in measured,
        )

    names = {profile: profile.name if profile else "the whole GPU" for profile in measured}
    sluggish = [
        names[profile]
        for profile, time in measured.items()
        if time / measured[own] > 1.2 * _stretch(model, profile) / _stretch(model, own)
    ]
    untimed = any(run.recording.time_estimated for _, run in each)
    notes = [
        _SIMULATED if any(run.recording.simulated for _, run in each) else None,
        untimed and "A log has no timestamps, so its time is a guess from the number of its rows.",
        f"A curve through the times on {listed(names.values())}; its shape is from timings of A100s.",
        extrapolated and f"For the {model.name} it is an extrapolation, so the range is wider.",
        sluggish
        and f"The run on {listed(sluggish)} was slower than the slice's size explains. Check that it had as many "
        "CPU cores, and enough memory.",
        _memory_note(memory),
    ]
    facts = {"extrapolated": extrapolated, "grabbed": memory.grabbed, "growing": bool(memory.growth)}
    shared = any(the_device(run).contended for _, run in each)
    facts |= {"untimed": untimed, "shared": shared, "doubtful": untimed or shared}
    facts["kubernetes"] = any(run.recording.info.get("kubernetes") for _, run in each)
    seconds = max(run.seconds for profile, run in each if profile == own)
    return advised(
        rows, _attrs(model, own, notes, facts), model, site or current_site(), memory.held, seconds
    )


def recommend(table: pd.DataFrame) -> str:
    """A forecast's advice in a sentence or two; then, if the site has one, the `#SBATCH` line."""
    return str(table.attrs["recommendation"])


def recommendation(
    figures: Figures,
    findings: Sequence[Finding] | None = None,
    *,
    peak_memory: float | None = None,
    site: Site | None = None,
) -> str | None:
    """The advice of `forecast`, or None if there is none that can stand without its caveats."""
    try:
        table = forecast(figures, findings, peak_memory=peak_memory, site=site)
    except Error:
        return None
    return None if table.attrs["doubtful"] else recommend(table)


def _attrs(
    model: Model, own: Profile | None, notes: Sequence[Any], facts: Mapping[str, Any]
) -> dict[str, Any]:
    return {
        **dict.fromkeys(("doubtful", "failed", "grabbed", "growing", "out_of_memory", "untimed"), False),
        "shared": False,
        "kubernetes": False,
        "saturated": None,
        "mend_first": None,
        **facts,
        "baseline": own.name if own else "whole",
        "notes": [*filter(None, notes), *[_ESTIMATED] * model.estimated, _CONFIRM],
    }


def _stretch(model: Model, profile: Profile | None) -> float:
    return scaling.stretch(model, profile) if profile else 1.0


def _no_larger(model: Model, own: Profile | None) -> list[Profile]:
    return [
        profile
        for profile in model.profiles
        if own is None or (profile.sm_count <= own.sm_count and profile.mem_total <= own.mem_total)
        if _stretch(model, profile) >= _stretch(model, own)
    ]


def _fit(memory: MemoryUse, profile: Profile, full: bool = False) -> str:
    """Whether the memory fits a profile. A run that filled its device is taken to need all of its peak."""
    if memory.growth:
        return "unlikely"
    return scaling.memory_fit(memory.needed, profile.mem_total, needed=full or bool(memory.framework))


def _is_saturated(load: Load, limits: Thresholds) -> bool | None:
    """Whether the device was nearly always busy, with kernels that use many of its SMs. None if unknown."""
    if math.isnan(load.busy):
        return None
    return load.working * load.busy >= _SATURATED and not 100 * load.sm_active < limits.sm_active


def _whole_notes(model: Model, load: Load, other_limit: bool) -> list[str]:
    notes = ["An estimate, calibrated on six training workloads on one A100 40GB."]
    alone = "busy" in scaling.signals(load)
    if model.name != scaling.CALIBRATED_ON:
        notes.append(
            f"For the {model.name} it is an extrapolation{'' if alone else ', so the range is wider'}."
        )
    elif other_limit:
        notes.append(
            f"That card's power limit was about {scaling.CALIBRATED_LIMIT:.0f} W, so the range is wider here."
        )
    if math.isnan(load.power):
        notes.append("Power or its limit is unknown, so it rests on utilization alone.")
    return notes


def _slice_notes(own: Profile, load: Load, limits: Thresholds) -> list[str]:
    if math.isnan(load.busy):
        return [
            f"Relative to {own.name}, whose activity is unknown, so the ranges run from no slowdown to the most "
            "that its size allows. On an A100 or A30, record with dcgm=True (--dcgm) to narrow them."
        ]
    larger = "A larger one would be faster." if _is_saturated(load, limits) else "Part of it went unused."
    return [
        f"A rough estimate, relative to {own.name}, which was {100 * load.working * load.busy:.0f} % busy.",
        larger,
    ]


def _waiting_note(load: Load) -> str | None:
    if not load.waiting >= 0.05:
        return None
    return (
        f"The loop waited for data {100 * load.waiting:.0f} % of the time, which a slice does not lengthen."
    )


def _memory_note(memory: MemoryUse) -> str | None:
    if memory.grabbed:
        return (
            "The memory held looks like JAX's default grab of 75 %, so it may need far less. "
            "Set XLA_PYTHON_CLIENT_PREALLOCATE=false to see it."
        )
    return memory.framework and f"Memory is what {memory.framework} needed, not what it held."


def _doubt(device: SampledDevice, failed: bool, limits: Thresholds) -> str | None:
    if failed:
        return "The program failed, perhaps before it reached its usual load and memory."
    if device.contended:
        return (
            "Other processes worked on the GPU too, so it rests on your processes' share of the time alone."
        )
    if device.count < limits.min_samples:
        return f"It rests on only {device.count} sample(s), which may miss the usual load and the peak of memory."
    return None


def _one_model(runs: Mapping[str, Sequence[Figures]], devices: Mapping[str, SampledDevice]) -> Model:
    """A log that names no GPU is taken to be of the others'."""
    named = [label for label, device in devices.items() if device.facts["name"]] or list(devices)
    found = [model_of(runs[label][0].recording, devices[label]) for label in named]
    if len({model.name for model in found}) > 1:
        names = listed(model.name for model in found)
        raise Error(
            f"A forecast needs runs on one GPU model, and these are on {names}. Compare those of one."
        )
    return max(found, key=lambda model: len(model.profiles))


def _times_by_profile(
    profiles: Mapping[str, Profile | None], times: Mapping[str, float]
) -> dict[Profile | None, float]:
    """The mean time on each profile. The whole GPU, whose key is None, comes first."""
    labels = defaultdict(list)
    for label in sorted(profiles, key=lambda label: profiles[label] is not None):
        if times[label] > 0:
            labels[profiles[label]].append(label)
    for alike in labels.values():
        if max(times[label] for label in alike) > _SAME_WORK * min(times[label] for label in alike):
            raise Error(
                f"A forecast needs runs of one program, and {listed(map(repr, alike))} differ much in time on "
                "the same hardware. Compare only the runs of one configuration."
            )
    return {profile: float(np.mean([times[label] for label in alike])) for profile, alike in labels.items()}


def _least_memory(groups: Sequence[Sequence[Figures]]) -> MemoryUse:
    """The memory of the label that needed least. A program takes less on a smaller device, so that tells most."""
    peaks = [
        max(
            (run.memory[the_device(run).id] for run in repeats),
            key=lambda one: one.needed,
        )
        for repeats in groups
    ]
    known = [peak for peak in peaks if not math.isnan(peak.needed)]
    return min(known, key=lambda one: (one.grabbed, one.needed), default=peaks[0])
