"""Fits the forecast's constants to two sets of timings, and scores it on each model with that model left out.

    python benchmarks/forecast/fit.py

It prints the constants of gpuwidget/analysis/forecast/scaling.py and the scores in README.md.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.forecast import scaling
from gpuwidget.analysis.forecast.scaling import Calibration, Estimate, Line, Load
from gpuwidget.profiles import MODELS
from gpuwidget.units import MIB

MISO = Path(__file__).with_name("mig-runtimes.csv")
MIGPERF = Path(__file__).with_name("mig-latencies.csv")
MODEL = next(model for model in MODELS if model.name == scaling.CALIBRATED_ON)
# By compute slices, the plain profile. Both A100s divide their SMs and memory alike.
PROFILES = {int(profile.name[0]): profile for profile in reversed(MODEL.profiles)}
WHOLE = 7
SIGNAL_SETS = (("power", "utilization"), ("utilization",), ("power",))
COVERAGE = 0.93
"""Of the errors that size a range. A little over nine in ten, since so few models understate the variety."""
# Networks that are timed alike, or are in both data sets, are left out together.
FAMILIES = {"bert-base": "bert", "mpnet": "bert", "distiluse-v1": "distiluse", "distiluse-v2": "distiluse"}
FAMILIES |= {"resnet50": "resnet"}


class Run(NamedTuple):
    """One model at one batch size. The keys are compute slices."""

    data: str
    task: str
    family: str
    times: dict[int, float]
    loads: dict[int, Load]
    memory: float


Case = Callable[[Run, Calibration], Iterator[tuple[Estimate, float]]]
"""Yields each forecast that it makes of a run, with the slowdown that was timed."""


def read_runs() -> list[Run]:
    """Both data sets, with times relative to the whole GPU's."""

    def relative(times: dict[int, float]) -> dict[int, float]:
        return {size: time / times[WHOLE] for size, time in times.items() if not math.isnan(time)}

    runs = []
    for row in pd.read_csv(MISO).to_dict("records"):
        times = relative({size: row[profile.name] for size, profile in PROFILES.items()})
        load = Load(row["gpu_util"] / 100, row["mem_util"] / 100, row["power"] / scaling.CALIBRATED_LIMIT)
        runs.append(Run("MISO", "training", row["workload"], times, {WHOLE: load}, row["mem_used_mib"] * MIB))
    for row in pd.read_csv(MIGPERF).to_dict("records"):
        times = relative({size: row[f"ms_{size}g"] for size in (1, 2, 3, WHOLE)})
        loads = {size: Load(row[f"active_{size}g"] / 100) for size in times}
        family = FAMILIES[row["model"]]
        runs.append(Run("MIGPerf", row["task"], family, times, loads, row["mem_used_mib"] * MIB))
    return runs


def stretch(size: int, calibration: Calibration) -> float:
    """That of the A100's slice with so many compute slices."""
    return scaling.stretch(MODEL, PROFILES[size], calibration)


def two_runs(measured: int | None) -> Case:
    """From the whole GPU and this slice, or the smallest that ran."""

    def case(run: Run, calibration: Calibration) -> Iterator[tuple[Estimate, float]]:
        given = (WHOLE, measured or min(run.times))
        if given[1] in run.times:
            times = {stretch(size, calibration): run.times[size] for size in given}
            for size in run.times.keys() - given:
                target = stretch(size, calibration)
                yield scaling.from_times(times, target, calibration=calibration), run.times[size]

    return case


def one_run(*known: str) -> Case:
    """From busy on the whole GPU, and these other fields of its load."""

    def case(run: Run, calibration: Calibration) -> Iterator[tuple[Estimate, float]]:
        fields = {name: getattr(run.loads[WHOLE], name) for name in ("busy", *known)}
        if not any(map(math.isnan, fields.values())):
            load = Load(**fields)
            for size in run.times.keys() - {WHOLE}:
                target = stretch(size, calibration)
                yield scaling.from_load(load, target, calibration=calibration), run.times[size]

    return case


def from_slice(run: Run, calibration: Calibration) -> Iterator[tuple[Estimate, float]]:
    """From busy on one slice, each smaller one."""
    for small, large in combinations(sorted(run.loads.keys() - {WHOLE}), 2):
        target = stretch(small, calibration) / stretch(large, calibration)
        estimate = scaling.from_load(run.loads[large], target, on_slice=True, calibration=calibration)
        yield estimate, run.times[small] / run.times[large]


ONE_RUN = dict(
    zip(SIGNAL_SETS, (one_run("power", "mem_util"), one_run("mem_util"), one_run("power")), strict=True)
)
CASES: dict[str, Case] = {
    "whole and smallest slice": two_runs(None),
    **{f"whole and {size}g": two_runs(size) for size in (1, 2, 3, 4)},
    **{f"whole: {' and '.join(names)}": case for names, case in ONE_RUN.items()},
    "whole: busy": one_run(),
    "slice: busy": from_slice,
}


def predict(runs: Sequence[Run], case: Case, calibration: Calibration) -> pd.DataFrame:
    """A row for each forecast, with its error and whether its range held."""
    rows = [(*run[:3], *estimate, actual) for run in runs for estimate, actual in case(run, calibration)]
    table = pd.DataFrame(rows, columns=[*Run._fields[:3], *Estimate._fields, "actual"])
    inside = table["actual"].between(table["low"], table["high"])
    return table.assign(error=(table["slowdown"] / table["actual"] - 1).abs(), inside=inside)


def folds(runs: Sequence[Run]) -> Iterator[tuple[list[Run], list[Run]]]:
    """Each family's runs, and all the others."""
    for family in dict.fromkeys(run.family for run in runs):
        yield [run for run in runs if run.family == family], [run for run in runs if run.family != family]


def cells(runs: Sequence[Run], calibration: Calibration) -> pd.DataFrame:
    """A row for each timing on a slice, with the signals of the whole GPU."""
    return pd.DataFrame(
        {"data": run.data, "stretch": stretch(size, calibration), "actual": time}
        | {"busy": run.loads[WHOLE].busy, **scaling.signals(run.loads[WHOLE])}
        for run in runs
        for size, time in run.times.items()
        if size != WHOLE
    )


def fit_curve(runs: Sequence[Run]) -> Calibration:
    """The two constants of the forecast from measured runs. Each data set has the same weight."""

    def mean(column: str, calibration: Calibration) -> float:
        return float(predict(runs, two_runs(None), calibration).groupby("data")[column].mean().mean())

    blank = Calibration(1, 1, {}, {}, (Line(0, 0), Line(1, 0)))
    bonuses = [blank._replace(memory_bonus=percent / 100) for percent in range(104, 118, 2)]
    best = min(bonuses, key=lambda one: mean("error", one))
    margins = (best._replace(margin=1 + step / 200) for step in range(6, 60))
    return next(one for one in margins if mean("inside", one) >= 0.9)


def fit_lines(timed: pd.DataFrame) -> dict[str, Line]:
    """Least squares on the relative error of the slowdown, which is linear in a line's two terms."""
    weight = (timed["stretch"] - 1) / timed["actual"]
    lines = {}
    for signal in ("power", "utilization", "busy"):
        terms = np.column_stack([weight, weight * timed[signal]])
        lines[signal] = Line(
            *np.linalg.lstsq(terms, 1 - 1 / timed["actual"], rcond=None)[0].round(3).tolist()
        )
    return lines


def fit_band(timed: pd.DataFrame) -> tuple[Line, Line]:
    """Quantile regression of demand on busy, among the ramps that start and end at a multiple of 5 %."""
    ramps = [
        Line(round(-start / (end - start), 3), round(20 / (end - start), 3))
        for start, end in combinations(range(31), 2)
    ]
    intercepts, slopes = np.array(ramps).T[:, :, None]
    demand = (intercepts + slopes * timed["busy"].to_numpy()).clip(0, 1)
    over = np.log(timed["actual"].to_numpy() / (1 + demand * (timed["stretch"].to_numpy() - 1)))
    weight = 1 / timed.groupby("data")["actual"].transform("size").to_numpy()
    low, high = (ramps[(np.maximum(q * over, (q - 1) * over) @ weight).argmin()] for q in (0.03, 0.97))
    return low, high


def calibrate(runs: Sequence[Run]) -> Calibration:
    """The lines are MISO's alone, since MIGPerf's steps leave out time that its activity covers."""
    curve = fit_curve(runs)
    miso = [run for run in runs if run.data == "MISO"]
    no_range = curve._replace(spreads=dict.fromkeys(SIGNAL_SETS, 0.0))
    unseen = [(held, no_range._replace(lines=fit_lines(cells(rest, curve)))) for held, rest in folds(miso)]
    spreads = {}
    for names, case in ONE_RUN.items():
        errors = [
            abs(math.log(estimate.slowdown / actual)) / math.log(stretch(size, curve))
            for held, calibration in unseen
            for run in held
            for size, (estimate, actual) in zip(
                run.times.keys() - {WHOLE}, case(run, calibration), strict=True
            )
        ]
        spreads[names] = round(float(np.quantile(errors, COVERAGE)), 3)
    return curve._replace(
        lines=fit_lines(cells(miso, curve)), spreads=spreads, band=fit_band(cells(runs, curve))
    )


def left_out(runs: Sequence[Run]) -> pd.DataFrame:
    """Every forecast of every case, by constants that have not seen its family in either data set."""
    fitted = [(held, calibrate(rest)) for held, rest in folds(runs)]
    tables = (
        predict(held, case, calibration).assign(case=name)
        for name, case in CASES.items()
        for held, calibration in fitted
    )
    return pd.concat([table for table in tables if len(table)], ignore_index=True)


def score(forecasts: pd.DataFrame, by: Sequence[str] = ("case", "data")) -> pd.DataFrame:
    """The figures of the manual's table."""
    groups = forecasts.assign(width=forecasts["high"] / forecasts["low"]).groupby(list(by), sort=False)
    scores = groups.agg(
        timings=("error", "size"),
        error=("error", "mean"),
        inside=("inside", "mean"),
        width=("width", "median"),
    )
    worst = forecasts.groupby([*by, "family"])["error"].mean().groupby(list(by)).max()
    return scores.assign(worst_family=worst)


def main() -> None:
    """Print the constants and the scores."""
    runs = read_runs()
    print(calibrate(runs), end="\n\n")
    forecasts = left_out(runs)
    print(score(forecasts).round(3).to_string(), end="\n\n")
    from_busy = forecasts[(forecasts["case"] == "whole: busy") & (forecasts["data"] == "MIGPerf")]
    print(score(from_busy, ("case", "task")).round(3).to_string(), end="\n\n")
    fits = pd.DataFrame(
        {"memory": scaling.memory_fit(run.memory, profile.mem_total), "ran": size in run.times}
        for run in runs
        for size, profile in PROFILES.items()
        if run.data == "MISO" and size != WHOLE
    )
    print(fits.groupby("memory")["ran"].agg(cases="size", ran="sum").to_string())


if __name__ == "__main__":
    main()
