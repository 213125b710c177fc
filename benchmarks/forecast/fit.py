"""Fits the forecast's model to mig-runtimes.csv, and scores it on each workload with that workload left out.

    python benchmarks/forecast/fit.py

It prints the constants of gpuwidget/analysis/scaling.py and the figures of docs/whole-or-slice.md.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from gpuwidget.analysis import scaling
from gpuwidget.profiles import MODELS
from gpuwidget.units import MIB

TABLE = Path(__file__).with_name("mig-runtimes.csv")
MODEL = next(model for model in MODELS if model.name == scaling.CALIBRATED_ON)
SIGNAL_SETS = (("power", "utilization"), ("utilization",), ("power",), ("busy",))
COVERAGE = 0.93
"""Of the left-out errors. A little over nine in ten, since six workloads understate the variety of others."""


def read_cells() -> pd.DataFrame:
    """A row for each workload, batch size and slice. `slowdown` is NaN where there is no timing."""
    runs = pd.read_csv(TABLE)
    whole = MODEL.profiles[-1]
    rows = [
        {
            "workload": run["workload"],
            "slowdown": run[profile.name] / run[whole.name],
            "speed": scaling.speed(MODEL, profile),
            "sm_ratio": whole.sm_count / profile.sm_count,
            "memory": scaling.memory_fit(run["mem_used_mib"] * MIB, profile.mem_total),
            "busy": run["gpu_util"] / 100,
            **scaling.signals(
                run["gpu_util"] / 100, run["mem_util"] / 100, run["power"] / scaling.CALIBRATED_LIMIT
            ),
        }
        for run in runs.to_dict("records")
        for profile in MODEL.profiles[:-1]
        if profile.name in run
    ]
    return pd.DataFrame(rows)


def fit_line(cells: pd.DataFrame, signal: str) -> scaling.Line:
    """Least squares on the relative error of the slowdown, which is linear in the line's two terms."""
    weight = (1 / cells["speed"] - 1) / cells["slowdown"]
    terms = np.column_stack([weight, weight * cells[signal]])
    return scaling.Line(*np.linalg.lstsq(terms, 1 - 1 / cells["slowdown"], rcond=None)[0].round(3).tolist())


def fit_lines(cells: pd.DataFrame) -> dict[str, scaling.Line]:
    return {signal: fit_line(cells, signal) for signal in ("power", "utilization", "busy")}


def predict(cells: pd.DataFrame, signals: tuple[str, ...], calibration: scaling.Calibration) -> pd.DataFrame:
    estimates = [
        scaling.estimate({name: cell[name] for name in signals}, cell["speed"], calibration=calibration)
        for cell in cells.to_dict("records")
    ]
    return pd.DataFrame(estimates, index=cells.index)


def calibrate(cells: pd.DataFrame) -> scaling.Calibration:
    """The lines come from all cells, and the ranges from the errors on workloads that a fit has not seen."""
    no_range = dict.fromkeys(SIGNAL_SETS, 0.0)
    folds = [
        (held, scaling.Calibration(fit_lines(cells.drop(held.index)), no_range))
        for _, held in cells.groupby("workload")
    ]
    spreads = {}
    for signals in SIGNAL_SETS:
        predicted = pd.concat(predict(held, signals, calibration) for held, calibration in folds)
        errors = np.log(predicted["slowdown"] / cells["slowdown"]).abs() / -np.log(cells["speed"])
        spreads[signals] = round(float(errors.quantile(COVERAGE)), 3)
    return scaling.Calibration(fit_lines(cells), spreads)


def score(cells: pd.DataFrame) -> pd.DataFrame:
    """Neither the lines nor the ranges have seen the workload that they are scored on."""
    folds = [(held, calibrate(cells.drop(held.index))) for _, held in cells.groupby("workload")]
    actual, rows = cells["slowdown"], {}
    for signals in SIGNAL_SETS:
        predicted = pd.concat(predict(held, signals, calibration) for held, calibration in folds).loc[
            cells.index
        ]
        errors = (predicted["slowdown"] / actual - 1).abs()
        rows[" + ".join(signals)] = {
            "error": errors.mean(),
            "worst workload": errors.groupby(cells["workload"]).mean().max(),
            "in range": actual.between(predicted["low"], predicted["high"]).mean(),
            "high/low": (predicted["high"] / predicted["low"]).median(),
        }
    proportional = (cells["sm_ratio"] / actual - 1).abs()
    rows["SM count"] = {"error": proportional.mean()}
    return pd.DataFrame(rows).T


def main() -> None:
    cells = read_cells()
    timed = cells.dropna(subset="slowdown")
    print(calibrate(timed), end="\n\n")
    print(f"{len(timed)} timings, each workload left out in turn:")
    print(score(timed).round(3).to_string(na_rep=""), end="\n\n")
    print(cells.groupby("memory")["slowdown"].agg(cases="size", ran="count").to_string())


if __name__ == "__main__":
    main()
