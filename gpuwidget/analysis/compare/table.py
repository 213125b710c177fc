"""A comparison's tables: a row for each label, and the percentiles of repeated spans."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from gpuwidget.analysis.compare.basis import REPEATED, Basis
from gpuwidget.analysis.compare.groups import Groups
from gpuwidget.analysis.compare.prices import Prices
from gpuwidget.analysis.description import hardware
from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.tables import timings
from gpuwidget.analysis.plain_frame import PlainFrame
from gpuwidget.progress import with_progress
from gpuwidget.recording.model import Recording

_LEADING = (
    "hardware runs duration duration_min duration_max slowdown gpu_share gpu_seconds rate cost throughput "
    "busy sm_active tensor_active dram_active sm_count active_sms peak_memory energy slices idle_devices "
    "work unit speed price state reason"
)


def counted(runs: Sequence[Recording], basis: Basis) -> Sequence[Recording]:
    """The repeats that a label's figures rest on: those that can be ranked, or all if none can."""
    return [run for run in runs if not basis.exclusion(run)] or runs


def comparison_table(groups: Groups, basis: Basis, prices: Prices, *, ordered: bool) -> pd.DataFrame:
    """A row for each label. The first row that is ranked is the baseline.

    `ordered` means that the user chose the order. Otherwise the best run on the first hardware is moved to the top.
    """
    rows = [_row(runs, basis) for runs in with_progress(list(groups.values()), "Comparing")]
    table = pd.DataFrame(rows, index=pd.Index(list(groups), name="label"))
    table = table if ordered else _fair_baseline_first(table)
    time, fewest, most = (table.pop(name) for name in ("time", "time_min", "time_max"))
    rate = pd.Series(prices.rates, dtype=float).reindex(table.index)
    table = table.assign(
        slowdown=time / _first(time),
        slowdown_min=fewest / _first(time),
        slowdown_max=most / _first(time),
        gpu_seconds=table["duration"] * table["gpu_share"],
        rate=rate,
        cost=_relative(time * (table["gpu_share"] if prices.source == "shares" else rate)),
        throughput=_relative(table.pop("runs_per_board") / time),
        price=rate * table["duration"] / 3600,
        offered=~table.index.isin(prices.unoffered),
    )
    table["unbeaten"] = _unbeaten(table)
    leading = _LEADING.split()
    return PlainFrame(table[[*leading, *table.columns.drop(leading)]])


def without_times(table: pd.DataFrame, costs: "pd.Series[float] | float" = math.nan) -> pd.DataFrame:
    """The table of runs whose times do not compare. Its ratios are unknown, except for any `costs` given."""
    unknown = dict.fromkeys(("slowdown", "slowdown_min", "slowdown_max", "throughput"), math.nan)
    return PlainFrame(table.assign(**unknown, cost=costs, unbeaten=False))


def hourly_costs(table: pd.DataFrame) -> "pd.Series[float]":
    """What an hour of each ranked label's hardware costs, relative to the baseline's."""
    return _relative(table["cost"] / table["slowdown"])


def _fair_baseline_first(table: pd.DataFrame) -> pd.DataFrame:
    """Move the fastest run on the first hardware to the top, so that a slice is measured against the GPU's best."""
    alike = table["hardware"] == table["hardware"].iloc[0]
    times = table["time"][alike].dropna()
    if alike.all() or times.empty:
        return table
    fastest = times.idxmin()
    return table.reindex(sorted(table.index, key=lambda label: label != fastest))


def choices(table: pd.DataFrame) -> pd.DataFrame:
    """The rows to choose from: those that ended well and that the site offers, unless it offers none of them."""
    ranked = table[table["reason"].isna()]
    return ranked[ranked["offered"]] if ranked["offered"].any() else ranked


def _row(repeats: Sequence[Recording], basis: Basis) -> dict[str, Any]:
    runs = counted(repeats, basis)
    reason, ended = basis.exclusion(runs[0]), basis.figures[runs[0]].outcome
    each = pd.DataFrame([_figures_of(basis.figures[run]) for run in runs], dtype=float)
    work = pd.DataFrame([basis.work[run] for run in runs])
    pace = 1 / work["rate"]
    time = pd.Series(map(basis.time, runs), dtype=float)
    return {
        **{str(name): mean for name, mean in each.mean().items()},
        "hardware": hardware(runs[0]),
        "runs": len(runs),
        "left_out": len(repeats) - len(runs),
        "duration_min": each["duration"].min(),
        "duration_max": each["duration"].max(),
        "startup_min": each["startup"].min(),
        "startup_max": each["startup"].max(),
        **{name: each[name].max() for name in ("peak_memory", "total_memory", "memory_needed")},
        "energy_each": work["joules_each"].mean(),
        "work": work["amount"].mean(),
        "unit": basis.unit,
        "speed": math.nan if reason else 1 / pace.mean(),
        "state": ended.state,
        "reason": reason,
        "too_small": ended.state == "failed" and basis.figures[runs[0]].ran_out_of_memory,
        "time": time.mean(),
        "time_min": time.min(),
        "time_max": time.max(),
        "scatter": time.std() / time.mean(),
        "unsteadiness": work["unsteadiness"].mean() if basis.by_speed and len(runs) == 1 else 0.0,
        "spread": (time.max() - time.min()) / time.mean(),
    }


def _figures_of(figures: Figures) -> dict[str, float]:
    """One run's part of a row. A total over several devices is unknown if any device's part is."""
    devices = figures.recording.working_devices
    means = figures.by_device.loc[devices.index]
    idle = means["busy_mean"] <= figures.thresholds.idle
    return {
        "duration": figures.seconds,
        "startup": figures.margins.startup,
        "wind_down": figures.margins.wind_down,
        "suspended": figures.timeline.suspended.total,
        "gpu_share": figures.gpu_share,
        "runs_per_board": _runs_per_board(
            pd.Series([facts["gpu_share"] for facts in figures.charged], dtype=float)
        ),
        **{name: figures.mean(name) for name in ("busy", "sm_active", "tensor_active", "dram_active")},
        "sm_count": devices["sm_count"].sum(skipna=False, min_count=1),
        "active_sms": (means["sm_active_mean"] / 100 * devices["sm_count"]).sum(skipna=False, min_count=1),
        "peak_memory": figures.peak_memory,
        "total_memory": means["mem_used_max"].sum(min_count=1),
        "memory_needed": pd.Series([memory.needed for memory in figures.memory.values()], dtype=float).max(),
        "energy": figures.energy,
        "slices": (devices["kind"] == "slice").sum(),
        "idle_devices": idle.sum(),
        "idle_share": devices["gpu_share"][idle].sum(),
    }


def _runs_per_board(shares: "pd.Series[float]") -> float:
    """How many such runs one board holds. Only whole slices fit: two of 1/2, three of 2/7, and one of 4/7."""
    if shares.empty or not (shares > 0).all():
        return math.nan
    return 1 / float((1 / ((1 / shares + 0.01) // 1)).clip(lower=shares).sum())


def _first(values: "pd.Series[float]") -> float:
    """The value that the others are relative to: the first one that is known and above 0."""
    return float(next(iter(values[values > 0]), math.nan))


def _relative(values: "pd.Series[float]") -> "pd.Series[float]":
    return values / _first(values)


def _unbeaten(table: pd.DataFrame) -> "pd.Series[bool]":
    """Mark the rows that no other choice matches in both time and cost while beating them in one."""
    points = choices(table)[["slowdown", "cost"]].dropna()
    values = points.to_numpy()
    front = [not ((values <= one).all(axis=1) & (values < one).any(axis=1)).any() for one in values]
    return pd.Series(table.index.isin(points.index[front]), table.index)


def latencies(groups: Groups, basis: Basis) -> pd.DataFrame:
    """The count, mean and percentiles of each repeated span, by span and label, with a label's repeats pooled."""
    tables = {}
    for label, repeats in groups.items():
        if runs := [run for run in repeats if not basis.exclusion(run)]:
            found = timings(pd.concat([run.spans for run in runs], ignore_index=True))
            tables[label] = found[found["count"] >= REPEATED * len(runs)].drop(columns="total")
    if not tables:
        return PlainFrame(columns=["count", "mean", "p50", "p95", "p99"])
    table = pd.concat(tables, names=["label", "span"]).swaplevel()
    order = pd.factorize(table.index.get_level_values("span"))[0].argsort(kind="stable")
    return PlainFrame(table.iloc[order])
