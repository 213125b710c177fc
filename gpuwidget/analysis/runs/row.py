"""One run as a row of a list: what it used, what held it back, and what a better choice would save."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuwidget.analysis.description import hardware_of, started
from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.findings import Finding, find, to_mend_first, why_unjudged
from gpuwidget.analysis.forecast import forecast
from gpuwidget.analysis.thresholds import Thresholds
from gpuwidget.errors import Error
from gpuwidget.recording.model import Recording


def run_row(recording: Recording, thresholds: Thresholds) -> dict[str, Any]:
    """A run's row, as plain values that JSON can hold. `gpuwidget.runs` defines them."""
    figures, start = Figures(recording, thresholds), started(recording)
    findings, main_work, hours = find(figures), figures.main_speed, figures.seconds / 3600
    share, advice = _better_choice(figures, findings)
    return {
        **{name: recording.info.get(name) for name in ("user", "account", "partition", "job")},
        "label": recording.label,
        "started": start and start.isoformat(),
        "hardware": hardware_of(figures.charged),
        "state": figures.outcome.state,
        "duration": recording.duration,
        "gpu_hours": figures.gpu_hours,
        "busy": figures.mean("busy"),
        "peak_memory": figures.peak_memory,
        "speed": main_work and main_work.rate,
        "unit": main_work and main_work.unit,
        "finding": _main_finding(figures, findings),
        "advice": advice,
        "saving": hours * share,
        "simulated": recording.simulated,
        "tags": recording.tags,
    }


def _main_finding(figures: Figures, findings: Sequence[Finding]) -> str | None:
    if figures.outcome.state == "failed":
        return f"It {figures.outcome.trouble}."
    if not findings:
        return why_unjudged(figures)
    first = findings[0]
    others = len({one.place for one in findings if one.gist == first.gist}) - 1
    return first.headline + (f" (likewise {others} more)." if others else ".")


def _better_choice(figures: Figures, findings: Sequence[Finding]) -> tuple[float, str | None]:
    """The share of a GPU that could be saved, NaN if that cannot be told, and how."""
    devices, found_idle = figures.timeline.devices, {one.device for one in findings if one.code == "idle"}
    shares = np.array([device.facts["gpu_share"] for device in devices], dtype=float)
    idle = np.array([device.id in found_idle for device in devices], dtype=bool)
    unused = float(shares[idle].sum())
    remedy = findings[0].advice if findings else None
    if idle.any() and idle.all():
        return unused, remedy
    fewer = f"Ask for {(~idle).sum()} of these {len(idle)} devices. " * bool(idle.any())
    in_use = float(shares[~idle].sum())
    if wait := to_mend_first(findings):
        return unused + in_use * (1 - 1 / (wait.gain or math.nan)), f"{fewer}{wait.advice}"
    saved, move = _on_a_slice(figures, findings, in_use)
    if saved > 0:
        return unused + saved, f"{fewer}{move}"
    return (unused, fewer.strip()) if fewer else (saved, remedy or move)


def _on_a_slice(figures: Figures, findings: Sequence[Finding], share: float) -> tuple[float, str | None]:
    """The share of a GPU that a slice would save, and the advice. It counts only if the memory is known to fit."""
    try:
        table = forecast(figures, findings)
    except Error:
        return math.nan, None
    if table.attrs["doubtful"]:
        return math.nan, None
    advice, choice = table.attrs["recommendation"], table.attrs["choice"]
    if (name := choice or table.attrs["measure_next"]) is None:
        return 0.0, advice
    # Of a range that is too wide to choose by, the slow end counts.
    row = table.loc[name].to_dict()
    saved = share - float(row["slowdown" if choice else "high"] * row["gpu_share"])
    return saved if saved > 0 and row["memory"] == "fits" else math.nan, advice
