"""What a forecast reads from a recording: its one device, that device's model, and its load."""

import math

import numpy as np

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.forecast.scaling import Load
from gpuwidget.analysis.naming import listed
from gpuwidget.analysis.timeline.devices import SampledDevice
from gpuwidget.errors import Error
from gpuwidget.profiles import MODELS, PROFILE, Model, Profile, family_models, find_model
from gpuwidget.recording.model import Recording
from gpuwidget.recording.speed import undisturbed
from gpuwidget.units import quantity


def the_device(figures: Figures) -> SampledDevice:
    """The one GPU or slice that worked. Idle ones beside it, as in a log of a whole node, are no obstacle."""
    candidates = figures.timeline.devices
    if len(candidates) > 1:
        working = [
            device for device in candidates if not device.series("busy").mean <= figures.thresholds.idle
        ]
        candidates = working or candidates[:1]
    if not candidates:
        raise Error("There is no forecast, because the recording has no GPU.")
    if len(candidates) > 1:
        raise Error(
            f"A forecast starts from one GPU or slice, and this run used {len(candidates)}. Record it on one."
        )
    return candidates[0]


def model_of(recording: Recording, device: SampledDevice) -> Model:
    """The device's model, with the profiles that its driver listed, or else those of the table."""
    name, parent = device.facts["name"], device.facts["parent"]
    board = recording.devices.loc[parent].to_dict() if parent in recording.devices.index else device.facts
    sized = board["kind"] != "slice" and board["mem_total"] > 0
    if sized or isinstance(board.get("profiles"), str):
        model = find_model(
            board["name"] or name, board["mem_total"], board.get("profiles"), board["sm_count"]
        )
    else:
        model = find_model(name or board["name"])
    if model:
        return model
    if not name:
        raise Error(
            'A forecast needs the GPU\'s model, which is not in this log. Pass it, as in gpu="A100 40GB".'
        )
    size = f" with {quantity(board['mem_total'], 'B')}" if sized and family_models(name) else ""
    known = listed((model.name for model in MODELS), limit=len(MODELS))
    raise Error(f"No MIG profiles are known for {name}{size}; forecasts cover {known}.")


def profile_of(device: SampledDevice, model: Model) -> Profile | None:
    """The slice's profile, or None for a whole GPU. A suffix such as +me does not change its size."""
    if device.facts["kind"] != "slice" and device.facts["gpu_share"] == 1:  # A log in MIG mode has no share.
        return None
    parts = PROFILE.fullmatch(device.facts["profile"] or "")
    if not parts:
        raise Error('A forecast needs the slice\'s profile. For a log, pass it, as in profile="3g.20gb".')
    name = f"{parts['gi']}g.{parts['gb']}gb"
    found = next((profile for profile in model.profiles if profile.name == name), None)
    if found is None or parts["ci"] not in (None, parts["gi"]):
        names = listed((profile.name for profile in model.profiles), limit=len(model.profiles))
        raise Error(f"There is no forecast from {parts[0]}; those of the {model.name} cover {names}.")
    return found


def load_of(figures: Figures, device: SampledDevice) -> Load:
    """The signals while the device worked. Idle stretches take as long on any device, so they are set apart."""
    busy = device.series("busy")
    if not len(busy.dt):
        if device.contended:
            raise Error(
                "There is no forecast, because the device's activity is not known to be your program's. "
                "Record it on a GPU of its own."
            )
        if device.facts["kind"] == "slice":  # That is the usual case on an A100.
            return Load(math.nan)
        raise Error("A forecast needs the GPU's utilization, and this recording has none.")
    # Suspensions and the pauses between cells are no part of the run, and would make a slice look less slow.
    busy = busy.where(figures.timeline.counted.share(busy.elapsed, busy.dt) > 0.5)
    active = busy.values > figures.thresholds.idle
    if not active.any():
        raise Error("There is no forecast, because the GPU was idle. Record it while it works.")
    moments = busy.elapsed[active]

    def level(metric: str, top: float = 100) -> float:
        series = device.series(metric)
        return series.where(np.isin(series.elapsed, moments)).mean / top if top > 0 else math.nan

    return Load(
        busy=level("busy"),
        mem_util=level("mem_util"),
        power=math.nan if device.contended else level("power", device.facts["power_limit"]),
        sm_active=level("sm_active"),
        working=busy.share(active),
        waiting=_waiting_share(figures),
    )


def _waiting_share(figures: Figures) -> float:
    """The fraction of the run that its loop waited for data; NaN if nothing timed that."""
    speed = figures.main_speed
    if not speed or math.isnan(speed.waiting):
        return math.nan
    waited = np.nansum(undisturbed(speed.rows, figures.timeline.suspended)["waiting"])
    return min(1.0, float(waited / speed.processes / figures.seconds))
