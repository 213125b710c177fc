"""How a run on a whole GPU would do on each MIG profile of that GPU."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis import scaling
from gpuwidget.analysis.naming import listed
from gpuwidget.analysis.thresholds import Thresholds
from gpuwidget.analysis.tracks import Series, Track, tracks
from gpuwidget.errors import Error
from gpuwidget.profiles import MODELS, Model, find_model, gpu_share
from gpuwidget.recording.model import Recording

_WORTHWHILE_COST = 0.9
"""A saving under a tenth is well inside the forecast's error."""
_NEARLY_AS_CHEAP = 1.1


class _Load(NamedTuple):
    signals: dict[str, float]
    working: float
    """The fraction of the time in which the GPU was not idle."""
    ceiling: float


def forecast(recording: Recording) -> pd.DataFrame:
    """`slowdown`, `low`, `high`, `cost`, `memory` and `gpu_share` by profile. `attrs["notes"]` has the caveats."""
    track = _the_gpu(recording)
    model = _model(track)
    load = _load(track)
    other_limit = "power" in load.signals and track.facts["power_limit"] != scaling.CALIBRATED_LIMIT
    extrapolated = model.name != scaling.CALIBRATED_ON
    memory = track.series("mem_used").values
    rows = {}
    for profile in model.profiles:
        steady = scaling.estimate(
            load.signals,
            scaling.speed(model, profile),
            ceiling=load.ceiling,
            extrapolated=extrapolated or other_limit,
        )
        slowdown, low, high = (1 + load.working * (factor - 1) for factor in steady)
        if profile is model.profiles[-1]:  # it stood in for the whole GPU, yet may have fewer SMs
            high = 1 + load.working * (model.sm_count / profile.sm_count - 1)
        share = gpu_share(profile.name, model.name) or math.nan
        fit = scaling.memory_fit(memory.max() if len(memory) else math.nan, profile.mem_total)
        rows[profile.name] = (slowdown, low, high, slowdown * share, fit, share)
    table = pd.DataFrame.from_dict(
        rows, orient="index", columns=["slowdown", "low", "high", "cost", "memory", "gpu_share"]
    ).rename_axis("profile")

    notes = ["Simulated data, not a real GPU."] if recording.simulated else []
    notes.append("An estimate, calibrated on six training workloads on one A100 40GB.")
    if extrapolated:
        notes.append(f"For the {model.name} it is an extrapolation, so the range is wider.")
    elif other_limit:
        notes.append(
            f"That card's power limit was about {scaling.CALIBRATED_LIMIT:.0f} W, so the range is wider here."
        )
    if "power" not in load.signals:
        notes.append("Power or its limit is unknown, so it rests on utilization alone.")
    doubt = _doubt(recording, track)
    notes += [doubt] if doubt else []
    table.attrs = {
        "doubtful": bool(doubt),
        "extrapolated": extrapolated,
        "notes": [*notes, "Run it on the slice and compare to be sure."],
    }
    return table


def _doubt(recording: Recording, track: Track) -> str | None:
    if recording.failure:
        return "The program failed, perhaps before it reached its usual load and memory."
    if track.size < Thresholds.min_samples:
        return (
            f"It rests on only {track.size} sample(s), which may miss the usual load and the peak of memory."
        )
    return None


def recommendation(recording: Recording) -> str | None:
    """The forecast in a sentence or two, or None if there is none that can stand without its caveats."""
    try:
        table = forecast(recording)
    except Error:
        return None
    return None if table.attrs["doubtful"] else recommend(table)


def recommend(table: pd.DataFrame) -> str:
    saving = table[table["cost"] <= _WORTHWHILE_COST]
    for fit, opening in (("fits", "Fits {}"), ("may fit", "May fit {}"), ("unknown", "If it fits {}")):
        options = saving[saving["memory"] == fit]
        if len(options):
            # Of those that cost about the least, the fastest.
            near = options[options["cost"] <= _NEARLY_AS_CHEAP * options["cost"].min()]
            best = near.sort_values(["slowdown", "cost"]).iloc[0]
            return (
                f"{opening.format(best.name)}: forecast {best['low']:.1f}–{best['high']:.1f}× the time "
                f"at about {100 * best['cost']:.0f} % of the cost"
                f"{' (extrapolated)' if table.attrs['extrapolated'] else ''}. Run it there and compare."
            )
    cause = "the slices that would cost less are unlikely to hold its memory"
    return (
        f"Keep the whole GPU: {cause if len(saving) else 'no slice is forecast to cost much less'}. "
        "To be sure, run it on a slice and compare."
    )


def _the_gpu(recording: Recording) -> Track:
    """The one GPU that worked. Idle ones beside it, as in a log of a whole node, are no obstacle."""
    candidates = tracks(recording)
    if len(candidates) > 1:
        candidates = [track for track in candidates if not _is_idle(track.series("busy"))] or candidates[:1]
    if not candidates:
        raise Error("There is no forecast, because the recording has no GPU.")
    if any(track.facts["kind"] == "slice" for track in candidates):
        raise Error(
            "A forecast starts from a whole GPU, and this run was on a slice. Record it on a whole GPU."
        )
    if len(candidates) > 1:
        raise Error(f"A forecast starts from one GPU, and this run used {len(candidates)}. Record it on one.")
    return candidates[0]


def _is_idle(busy: Series) -> bool:
    return busy.mean <= Thresholds.idle


def _model(track: Track) -> Model:
    name = track.facts["name"]
    if model := find_model(name, track.facts["mem_total"]):
        return model
    if not name:
        raise Error(
            'A forecast needs the GPU\'s model, which is not in this log. Pass it, as in gpu="A100 40GB".'
        )
    known = listed((model.name for model in MODELS), limit=len(MODELS))
    raise Error(f"No MIG profiles are known for {name}; forecasts cover {known}.")


def _load(track: Track) -> _Load:
    """The signals while the GPU worked. Idle stretches take as long on any device, so they are set apart."""
    busy = track.series("busy")
    if not len(busy.dt):
        raise Error("A forecast needs the GPU's utilization, and this recording has none.")
    active = busy.values > Thresholds.idle
    if not active.any():
        raise Error("There is no forecast, because the GPU was idle. Record it while it works.")
    moments = busy.elapsed[active]

    def level(metric: str, top: float = 100) -> float:
        series = track.series(metric)
        return series.where(np.isin(series.elapsed, moments)).mean / top if top > 0 else math.nan

    known = scaling.signals(level("busy"), level("mem_util"), level("power", track.facts["power_limit"]))
    # Time in which an SM had nothing to do cannot grow when there are fewer SMs.
    return _Load(known, busy.share(active), float(np.fmin(1.0, level("sm_active"))))
