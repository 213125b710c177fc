"""Turns dcgm-exporter's time series, from a server or from a file, into a `Log` with a row for each device and time."""

import re
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuwidget.errors import Error
from gpuwidget.logs.columns import DEVICE_NUMBER, RATIOS, Column, Heading, meaning_of
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.identity import identify
from gpuwidget.logs.log import Log, unread_note, with_total_memory
from gpuwidget.logs.numbers import UNITS, is_ratio, parse_numbers
from gpuwidget.logs.text import Floats, Strings
from gpuwidget.metrics import METRICS

TOOL = "dcgm-exporter"
NAME = "__name__"
"""The label that holds a series' metric."""
OWNERS = ("pod", "namespace", "container", "job")
"""The labels that say whose work a series shows."""

_USUAL_INTERVAL = 30.0
_OTHER_SPELLINGS = {
    "pod": ["pod_name"],
    "namespace": ["pod_namespace"],
    "container": ["container_name"],
    "job": ["hpc_job"],
    "hostname": ["Hostname"],
    "Hostname": ["hostname"],
}
_IDENTITY = ("uuid", "pci_bus", "index", "node", "name", "instance", "profile")


class ExporterSeries(NamedTuple):
    """One metric of one device over time."""

    labels: dict[str, str]
    times: Floats
    """Seconds since 1970."""
    cells: Strings
    """The values as text. Grafana may have added a unit to each."""


def series_of_result(result: dict[str, Any]) -> ExporterSeries:
    """One entry of the `result` in an answer from Prometheus. Raises ValueError or TypeError for another shape."""
    points = result["values"] if "values" in result else [result["value"]]
    labels = {name: str(value) for name, value in result["metric"].items() if value is not None}
    times = np.array([float(time) for time, _ in points])
    return ExporterSeries(labels, times, pa.array([str(value) for _, value in points], pa.string()))


def spellings(label: str) -> list[str]:
    """The names under which a label may be stored, the likeliest first.

    Prometheus renames the exporter's `pod` to `exported_pod` when it adds the exporter's own pod as `pod`.
    """
    return [f"exported_{label}", label, *_OTHER_SPELLINGS.get(label, ())]


def column_of(name: str) -> Column | None:
    """What a series of this name measures, or None if it is nothing that we read."""
    column = meaning_of(Heading.parse(name))
    return column if column and (column.unit or column.target == "throttle") else None


def series_log(found: list[ExporterSeries], source: str, node: str, hints: Hints) -> Log:
    """Join the series that have the wanted labels. `source` names where they came from, for errors."""
    found = _named(_with_labels(found, source, hints), source, hints)
    known = [one for one in found if column_of(one.labels.get(NAME, "")) and np.isfinite(one.times).all()]
    notes = unread_note(
        sorted({one.labels.get(NAME, "unnamed") for one in found} - {one.labels[NAME] for one in known}),
        "metrics",
    )
    if not (known := [one for one in known if len(one.times)]):
        raise Error(" ".join([f"{source} has no samples of GPU use, such as DCGM_FI_DEV_GPU_UTIL.", *notes]))
    codes, devices = identify(_identities(known), np.zeros(0, np.int64), source, node, "nvidia", notes)
    points = pd.concat(
        [_points(one).assign(device=code) for one, code in zip(known, codes, strict=True)], ignore_index=True
    )
    for (target, from_dcgm), bare in points[points["bare"]].groupby(["target", "from_dcgm"]):
        if target in RATIOS and is_ratio(bare["value"].to_numpy(), from_dcgm=bool(from_dcgm)):
            points.loc[bare.index, "value"] *= 100
    if odd := int((~points["readable"]).sum()):
        notes.append(f"{odd} value(s) of the series are not numbers and count as unknown.")
    points = _without_repeats(points[points["value"].notna()], source, notes)
    rows = with_total_memory(
        pd.concat(_device_rows(own).assign(device=code) for code, own in points.groupby("device"))
    )
    if not METRICS.keys() & {*rows}:
        raise Error(f"{source} has no samples of GPU use, such as DCGM_FI_DEV_GPU_UTIL.")
    for fact in {"mem_total", "power_limit"} & {*rows}:
        usual = rows.groupby("device")[fact].median().dropna()
        for code, value in zip(usual.index, usual, strict=True):
            devices[code] = replace(devices[code], **{fact: value})
    rows = rows.sort_values(["time", "device"], ignore_index=True)
    return Log(
        tool=TOOL,
        devices=devices,
        rows=rows[[name for name in ("device", "time", *METRICS) if name in rows]],
        usual_interval=_USUAL_INTERVAL,
        shows_slices=all(device.uuid or device.parent for device in devices),
        from_kubernetes=any(one.labels.get(label) for one in known for label in spellings("pod")),
        notes=notes,
    )


def _with_labels(found: list[ExporterSeries], source: str, hints: Hints) -> list[ExporterSeries]:
    """Keep the series that `labels=` asks for. A value that starts with ~ is a regular expression."""
    for label, wanted in hints.label_values.items():
        try:
            pattern = re.compile(wanted[1:] if wanted.startswith("~") else re.escape(wanted))
        except re.error as error:
            raise Error(f"The pattern for the label {label} is not a regular expression: {error}.") from None
        for name in spellings(label):
            if chosen := [one for one in found if pattern.fullmatch(one.labels.get(name, ""))]:
                break
        else:
            raise no_such_label(source, label, wanted, [one.labels for one in found])
        found = chosen
    return found


def no_such_label(source: str, label: str, wanted: str, others: list[dict[str, str]]) -> Error:
    """The error for a label that no series has. It offers what the `others` have instead."""
    values = sorted({one[name] for one in others for name in spellings(label) if one.get(name)})
    choices = values or sorted({name for one in others for name in one} - {NAME})
    closest = sorted(
        choices, key=lambda choice: -SequenceMatcher(None, choice, wanted if values else label).ratio()
    )
    offer = ", ".join(closest[:12]) + ", …" * (len(choices) > 12)
    return Error(
        f"{source} has no GPU series whose {label} is {wanted!r}. Its {'values' if values else 'labels'} are: {offer}."
    )


def _named(found: list[ExporterSeries], source: str, hints: Hints) -> list[ExporterSeries]:
    """Take the metric from `columns=` for the series that do not name theirs, as after avg() or with a legend."""
    if isinstance(hints.columns, str) and column_of(hints.columns):
        name = {NAME: hints.columns}
        return [
            one
            if column_of(one.labels.get(NAME, "")) or "DCGM_FI" in one.labels.get(NAME, "")
            else one._replace(labels=one.labels | name)
            for one in found
        ]
    if not any(NAME in one.labels for one in found):
        raise Error(
            f"{source} does not say which metric its values are; give columns= (--columns) the metric, "
            "such as 'DCGM_FI_DEV_GPU_UTIL' or 'DCGM_FI_PROF_GR_ENGINE_ACTIVE'."
        )
    return found


def _identities(found: list[ExporterSeries]) -> pd.DataFrame:
    """A row for each series, with what its labels say about its device, in the columns that `identify` reads."""
    rows, hosts = [], dict[str, str]()
    for one in found:
        facts: dict[str, str] = {}
        # `device` is the number in /dev, which need not be the GPU's, and `name` may be a Kubernetes label.
        for label, value in sorted(one.labels.items(), key=lambda pair: pair[0] in ("device", "name")):
            column = None if label == NAME else meaning_of(Heading.parse(label))
            target = column.target.removeprefix("possible_") if column else ""
            if (
                value
                and target in _IDENTITY
                and (target != "index" or re.match(DEVICE_NUMBER, value.lower()))
            ):
                facts.setdefault(target, value)
        # `instance` is the exporter's address. Like the name of its pod, it may change while the GPU stays.
        if host := facts.get("node") or re.sub(r":\d+$", "", one.labels.get("instance", "")):
            facts["node"] = hosts.setdefault(facts["uuid"], host) if "uuid" in facts else host
        naming = [facts.get(name) for name in ("uuid", "pci_bus", "index")]
        if not any(naming) and "instance" not in facts:
            naming = [value for label, value in sorted(one.labels.items()) if label != NAME]
        rows.append(facts | {"serial": str(facts.get("uuid") or [*naming, one.labels.get("legend")])})
    return pd.DataFrame(rows, dtype=object).astype("category")


def _points(series: ExporterSeries) -> pd.DataFrame:
    """A series' values in the unit of its metric. `bare` marks those whose unit neither name nor cell gave."""
    heading = Heading.parse(series.labels[NAME])
    column = column_of(heading.written) or Column("", "")
    dimension, scale = UNITS.get(heading.unit or column.unit or "", ("bits", 1.0))
    numbers = parse_numbers(series.cells, dimension, "")
    bare = np.isnan(numbers.scales)
    return pd.DataFrame(
        {
            "time": series.times,
            "target": column.target,
            "value": numbers.values * np.where(bare, scale, numbers.scales),
            "readable": numbers.readable,
            "bare": bare & (heading.unit is None),
            "from_dcgm": heading.written.lower().startswith("dcgm_fi_"),
        }
    )


def _without_repeats(points: pd.DataFrame, source: str, notes: list[str]) -> pd.DataFrame:
    """The exporter repeats a device's value for each pod or job on it. Such a value must count once."""
    if points.empty:
        raise Error(f"{source} has no value that is a number.")
    key = ["device", "target", "time"]
    repeated = points.duplicated(key)
    if repeated.any():
        differing = int((repeated & ~points.duplicated([*key, "value"])).sum())
        if differing > len(points) / 10:
            raise Error(
                f"{source} has several values for one device, metric and time, and its labels do not tell them "
                "apart; export it with the labels UUID and GPU_I_ID, or choose one series with labels=."
            )
        notes.append(
            f"{repeated.sum()} value(s) repeat a device, a metric and a time, as when jobs share a GPU, and count once."
            + f" {differing} of them differ from the value that was kept." * bool(differing)
        )
    return points[~repeated]


def _device_rows(points: pd.DataFrame) -> pd.DataFrame:
    """One device's points, with a column for each metric.

    A script that asks for one metric after another gets slightly different times for each. Points are therefore
    moved to the nearest time of the fullest metric, if that is less than half an interval away.
    """
    grid = np.sort(
        points.loc[points["target"] == points["target"].value_counts().idxmax(), "time"].to_numpy()
    )
    interval = float(np.median(np.diff(grid))) if len(grid) > 1 else _USUAL_INTERVAL
    times = points["time"].to_numpy()
    nearest = grid[np.searchsorted((grid[:-1] + grid[1:]) / 2, times)]
    aligned = points.assign(time=np.where(np.abs(nearest - times) <= interval / 2, nearest, times))
    rows = (
        aligned.groupby(["time", "target"])["value"].mean().unstack().reset_index().rename_axis(columns=None)
    )
    # While a job's series pause, the board's counter goes on counting the energy of other jobs.
    if "power" in rows and "energy" in rows and (np.diff(grid) > 2.5 * interval).any():
        del rows["energy"]
    return rows
