"""Completes a log's devices from the `gpu=` and `profile=` hints, and keeps a board's figures off its slices."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from gpuwidget.devices import Device
from gpuwidget.errors import Error
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.log import Log
from gpuwidget.metrics import BOARD_METRICS
from gpuwidget.profiles import Model, family_models, find_model, gpu_share

_UNDER_MIG = "nvidia-smi gives no utilization in MIG mode; log with dcgmi dmon, or record with gpuwidget."


def name_hardware(log: Log, hints: Hints) -> None:
    """Give the log's devices their models, sizes and shares. What the log says stands, and hints fill in the rest."""
    profile = hints.profile and hints.profile.lower()
    in_mig_mode = _in_mig_mode(log)
    if profile and not any(device.kind == "slice" for device in log.devices):
        if not in_mig_mode and (log.shows_slices or log.devices[0].vendor != "nvidia"):
            log.notes.append("profile= was not used: the log shows whole GPUs.")
            profile = None
        else:
            _put_rows_on_slices(log, in_mig_mode or range(len(log.devices)))
    elif unsized := [code for code in in_mig_mode if log.devices[code].mine]:
        log.devices = [replace(d, gpu_share=None) if n in unsized else d for n, d in enumerate(log.devices)]
        log.notes.append(
            f"{len(unsized)} GPU(s) seem to be in MIG mode, so the job's share of them and its cost are unknown. "
            "If it ran on a slice, give profile= (--profile), as in '3g.20gb'."
        )
    boards_in_mig = {log.devices[code].id for code in in_mig_mode}
    log.reasons |= {
        (device.id, name): _UNDER_MIG
        for device in log.devices
        for name in ("gpu_util", "mem_util")
        if {device.id, device.parent} & boards_in_mig
    }
    boards = {d.id: _board(d, hints.gpu, profile) for d in log.devices if d.kind == "gpu"}
    unlisted = _board(Device(node=""), hints.gpu, profile)
    log.devices = [
        boards[d.id] if d.kind == "gpu" else _slice(d, boards.get(d.parent or "", unlisted), profile)
        for d in log.devices
    ]
    log.reasons |= {
        (device.id, name): "Only the whole board has this; see its row."
        for device in log.devices
        for name in BOARD_METRICS
        if device.parent and name in log.rows
    }
    if any(device.kind == "slice" and device.profile is None for device in log.devices):
        log.notes.append(
            "The log does not give the slices' size, so their share of a GPU is unknown; give profile=."
        )


def move_board_metrics(rows: pd.DataFrame, devices: list[Device]) -> pd.DataFrame:
    """Take power and the other board metrics off the slices' rows, so that they count once.

    A board that has no rows of its own gets them from the slice that has the most rows.
    """
    shared = [name for name in BOARD_METRICS if name in rows]
    slices = [code for code, device in enumerate(devices) if device.kind == "slice"]
    if not shared or not slices:
        return rows
    codes = rows["device"].to_numpy()
    counts = np.bincount(codes, minlength=len(devices))
    added = []
    for code, board in enumerate(devices):
        own = [n for n in slices if devices[n].parent == board.id]
        if own and not counts[code]:
            fullest = max(own, key=lambda n: counts[n])
            columns = [name for name in ("time", "elapsed", "dt", *shared) if name in rows]
            added.append(rows.loc[codes == fullest, columns].assign(device=code))
    cleared = rows.assign(**{name: rows[name].mask(np.isin(codes, slices)) for name in shared})
    return pd.concat([*added, cleared], ignore_index=True)


def _in_mig_mode(log: Log) -> list[int]:
    """The boards that nvidia-smi says are sliced.

    If the log does not say, they are the boards that can be sliced and never have a utilization.
    """
    rows = log.rows
    if "mig_mode" in rows:
        return sorted(rows["device"][rows["mig_mode"]].unique())
    if "gpu_util" not in rows or not log.tool.startswith(("nvidia-smi", "gpustat")):
        return []
    measured = np.bincount(rows["device"], rows["gpu_util"].notna(), len(log.devices))
    sliced = {device.parent for device in log.devices}
    return [
        code
        for code, d in enumerate(log.devices)
        if d.kind == "gpu" and not measured[code] and (d.id in sliced or not d.name or family_models(d.name))
    ]


def _put_rows_on_slices(log: Log, codes: Iterable[int]) -> None:
    """Add a slice for each of these boards, since nvidia-smi prints the board's row in a job that holds a slice."""
    moved = np.arange(len(log.devices))
    for code in codes:
        board = log.devices[code] = replace(log.devices[code], mine=False)
        moved[code], index = len(log.devices), f"{board.index or code}/0"
        log.devices.append(
            Device(
                kind="slice", node=board.node, vendor=board.vendor, parent=board.id, index=index, mine=True
            )
        )
    log.rows = log.rows.assign(device=moved[log.rows["device"]])
    log.notes.append(
        f"{log.tool} reports on whole boards; its figures are taken as the slice's because of profile=."
    )


def _board(device: Device, gpu: str | None, profile: str | None) -> Device:
    name = gpu if gpu and (device.name is None or "..." in device.name) else device.name
    model, total = find_model(name, device.mem_total), device.mem_total
    if model is None:
        return replace(device, name=name)
    if total is None:  # A bare "A100" is either of two models, and most profiles tell which.
        meant = family_models(f"{name} MIG {profile}" if profile else name)
        if profile and len({one.share(profile) for one in meant if one.offers(profile)}) > 1:
            choices = " or ".join(repr(one.name) for one in meant)
            raise Error(f"The share of a {profile} depends on the model; give gpu={choices}.")
        total = meant[0].mem_total if profile or len(meant) == 1 else None
    return replace(device, name=name, mem_total=total, sm_count=model.sm_count)


def _slice(device: Device, board: Device, hinted: str | None) -> Device:
    model = find_model(board.name, board.mem_total)
    profile = device.profile or _profile_by_size(device, model) or hinted
    if profile is None:
        return replace(device, name=board.name, gpu_share=None)
    if model and not device.profile and not model.offers(profile):
        offered = ", ".join(known.name for known in model.profiles)
        raise Error(
            f"The {model.name} has no profile {profile}; correct gpu=, or give profile= one of {offered}."
        )
    profile = model.spelling(profile) if model else profile
    size = next((known for known in (model.profiles if model else ()) if known.name == profile), None)
    return replace(
        device,
        name=board.name and f"{board.name} MIG {profile}",
        profile=profile,
        gpu_share=gpu_share(profile, board.name, board.mem_total),
        sm_count=device.sm_count or (size.sm_count if size else None),
        mem_total=device.mem_total or (size.mem_total if size else None),
    )


def _profile_by_size(device: Device, model: Model | None) -> str | None:
    """Find a profile from what the boxed table gives: the SMs in use, and the memory, which varies a little."""
    if model is None or device.mem_total is None or device.sm_count is None:
        return None
    fitting = (
        known.name
        for known in model.profiles
        if known.sm_count >= device.sm_count and abs(device.mem_total / known.mem_total - 1) < 0.1
    )
    return next(fitting, None)
