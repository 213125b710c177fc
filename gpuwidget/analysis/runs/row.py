"""One run as a row of a list: what it used, what held it back, and what a better choice would save."""

import math
from collections.abc import Sequence
from typing import Any

from gpuwidget.analysis.findings import Finding, find, why_unjudged
from gpuwidget.analysis.forecast import forecast
from gpuwidget.analysis.naming import hardware
from gpuwidget.analysis.run_facts import started, state, trouble
from gpuwidget.analysis.run_figures import run_figures
from gpuwidget.analysis.speed import speeds
from gpuwidget.errors import Error
from gpuwidget.recording.model import Recording


def run_row(recording: Recording) -> dict[str, Any]:
    """Plain values, which JSON can hold. docs/runs.md defines them."""
    figures, findings, start = run_figures(recording), find(recording), started(recording)
    hours = figures["duration"] / 3600
    share, advice = _better_choice(recording, findings)
    main_work = next(iter(speeds(recording)), None)
    return {
        **{name: recording.info.get(name) for name in ("user", "account", "partition", "job")},
        "label": recording.label,
        "started": start and start.isoformat(),
        "hardware": hardware(recording),
        "state": state(recording),
        "duration": recording.duration,
        "gpu_hours": hours * figures["gpu_share"],
        "busy": figures["busy"],
        "peak_memory": float(figures["peak_memory"]),
        "speed": main_work and main_work.rate,
        "unit": main_work and main_work.unit,
        "finding": _main_finding(recording, findings),
        "advice": advice,
        "saving": hours * share,
        "simulated": recording.simulated,
        "tags": recording.tags,
    }


def _main_finding(recording: Recording, findings: Sequence[Finding]) -> str | None:
    if state(recording) == "failed":
        return f"It {trouble(recording)}."
    if not findings:
        return why_unjudged(recording)
    first = findings[0]
    others = len({one.place for one in findings if one.code == first.code}) - 1
    return first.headline + (f" (likewise {others} more)." if others else ".")


def _better_choice(recording: Recording, findings: Sequence[Finding]) -> tuple[float, str | None]:
    """The share of a GPU that could be saved, NaN if that cannot be told, and how."""
    shares = recording.working_devices["gpu_share"]
    idle = shares.index.isin([one.device for one in findings if one.code == "idle"])
    unused = float(shares[idle].sum(skipna=False))
    remedy = findings[0].advice if findings else None
    if idle.any() and idle.all():
        return unused, remedy
    fewer = f"Ask for {(~idle).sum()} of these {len(idle)} devices. " * bool(idle.any())
    saved, move = _on_a_slice(recording, float(shares[~idle].sum(skipna=False)))
    if saved > 0:
        return unused + saved, f"{fewer}{move}"
    return (unused, fewer.strip()) if fewer else (saved, remedy or move)


def _on_a_slice(recording: Recording, share: float) -> tuple[float, str | None]:
    """A slice counts only if the memory is known to fit; and of a range too wide to choose by, the slow end."""
    try:
        table = forecast(recording)
    except Error:
        return math.nan, None
    if table.attrs["doubtful"]:
        return math.nan, None
    advice, choice = table.attrs["recommendation"], table.attrs["choice"]
    if (name := choice or table.attrs["measure_next"]) is None:
        return 0.0, advice
    saved = share - float(table["slowdown" if choice else "high"][name] * table["gpu_share"][name])
    return saved if saved > 0 and table["memory"][name] == "fits" else math.nan, advice
