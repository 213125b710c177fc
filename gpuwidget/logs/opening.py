"""Opens one log, several, a folder of them, or a Prometheus server's series, as one recording."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuwidget.errors import Error
from gpuwidget.logs import hardware, prometheus, series
from gpuwidget.logs.formats import read_log
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.log import Log
from gpuwidget.logs.time_axis import TimeAxis, cumulative_energy, place
from gpuwidget.logs.timestamps import is_dated
from gpuwidget.recording.model import Recording

_UNNAMED_NODE = "log"


def open_logs(paths: Sequence[Path], hints: Hints) -> Recording:
    """Open log files as one recording. Each file is a node, and a folder stands for its files."""
    if hints.start is not None or hints.end is not None:
        raise Error(f"start= and end= are for the address of a Prometheus server, and {paths[0]} is a file.")
    logs, left_out = _read_all(paths, hints)
    if hints.labels and (other := [path for path, log in logs.items() if log.tool != series.TOOL]):
        raise Error(f"labels= chooses among dcgm-exporter's series, and {other[0]} has none; use devices=.")
    return _recording(logs, _label(paths), left_out, hints)


def open_prometheus(url: str, hints: Hints) -> Recording:
    """Fetch dcgm-exporter's series from a Prometheus server. The recording keeps no part of the address."""
    logs = {Path(): prometheus.fetch_log(url, hints)}
    return _recording(logs, " ".join(hints.label_values.values()).lstrip("~") or "prometheus", [], hints)


def _recording(logs: dict[Path, Log], label: str, notes: list[str], hints: Hints) -> Recording:
    """Join the logs. Their rows move into the recording, so that they are not in memory twice."""
    pa.default_memory_pool().release_unused()  # Arrow would keep what parsing the text has used.
    axes = [place(log, hints) for log in logs.values()]
    for log in logs.values():
        hardware.name_hardware(log, hints)
    devices = [device for log in logs.values() for device in log.devices]
    if repeated := [id_ for id_, count in Counter(device.id for device in devices).items() if count > 1]:
        raise Error(f"The device {repeated[0]} is in the logs twice; load one log for each node.")

    parts, processes, first_code = [], [], 0
    for log, axis, delay in zip(logs.values(), axes, _delays(axes), strict=True):
        rows, log.rows = log.rows, pd.DataFrame()
        for name in {"line", "mig_mode"} & {*rows}:
            del rows[name]
        rows["elapsed"], rows["dt"] = axis.elapsed + delay, axis.dt
        if axis.start is not None:
            rows["time"] = axis.start + axis.elapsed
        if log.processes:
            moments = rows[[name for name in ("time", "elapsed") if name in rows]]
            processes.append(pd.DataFrame(log.processes).join(moments, on="row"))
        rows = _in_order(hardware.move_board_metrics(rows, log.devices))
        if "power" in rows or "energy" in rows:
            rows["energy"] = cumulative_energy(rows)
        rows["device"] = rows["device"].astype(np.int32) + first_code
        parts.append(rows)
        first_code += len(log.devices)
    estimated, interval = any(axis.estimated for axis in axes), max(axis.interval for axis in axes)
    del axes, axis
    samples = _with_datetimes(parts[0] if len(parts) == 1 else _in_order(pd.concat(parts, ignore_index=True)))
    samples["device"] = pd.Categorical.from_codes(samples["device"], pd.Index([d.id for d in devices]))
    origin = ", ".join(dict.fromkeys(log.tool for log in logs.values()))
    kubernetes = {"kubernetes": True} if any(log.from_kubernetes for log in logs.values()) else {}

    return Recording.build(
        samples,
        devices,
        metrics=[
            {"device": device, "metric": metric, "reason": reason}
            for log in logs.values()
            for (device, metric), reason in log.reasons.items()
        ],
        processes=_with_datetimes(_in_order(pd.concat(processes, ignore_index=True))) if processes else None,
        label=label,
        duration=round(float(samples["elapsed"].max()), 6),
        time_estimated=estimated,
        notes=(*_notes(logs), *notes),
        info={"origin": origin, "interval": interval, **kubernetes},
    )


def _read_all(paths: Sequence[Path], hints: Hints) -> tuple[dict[Path, Log], list[str]]:
    """A file that was named must be a log. A folder may hold other things too, and the notes say which."""
    found = {
        file: path.is_dir()
        for path in paths
        for file in (sorted(f for f in path.glob("[!.]*") if f.is_file()) if path.is_dir() else [path])
    }
    logs, refusals = {}, {}
    for (file, in_folder), node in zip(found.items(), _node_names(list(found)), strict=True):
        try:
            logs[file] = read_log(file, node, hints)
        except Error as error:
            if not in_folder:
                raise
            refusals[file] = str(error)
    if not logs:
        raise Error(f"{paths[0]} holds no GPU log. {next(iter(refusals.values()), 'It has no files.')}")
    if not refusals:
        return logs, []
    names = ", ".join(file.name for file in list(refusals)[:5]) + ", …" * (len(refusals) > 5)
    return logs, [f"{len(refusals)} file(s) could not be read as GPU logs and were left out: {names}."]


def _stem(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).stem


def _node_names(files: list[Path]) -> list[str]:
    """Name each file's node by the host in a name like gpu_7_node_nid005.csv, or else by what differs in the paths."""
    hosts = [re.search(r"_node_(.+)", _stem(file)) for file in files]
    choices = (
        [
            host[1] if host else _stem(file) if len(files) > 1 else _UNNAMED_NODE
            for host, file in zip(hosts, files, strict=True)
        ],
        [file.absolute().parent.name for file in files],
        [file.name for file in files],
        [str(file) for file in files],
    )
    return [
        name.replace(":", "_") for name in next(names for names in choices if len(set(names)) == len(files))
    ]


def _label(paths: Sequence[Path]) -> str:
    """The run's name: the start that the files' names share, up to a whole word, or else their folder's name."""
    names = [path.resolve().name if path.is_dir() else _stem(path) for path in paths]
    if len(names) == 1:
        return names[0]
    shared = f"{names[0]}_"
    while not all(f"{name}_".startswith(shared) for name in names):
        shared = shared[:-1]
    return re.sub(r"([-_. ]node)?[-_. ]*[^-_. ]*$", "", shared) or paths[0].resolve().parent.name


def _delays(axes: list[TimeAxis]) -> list[float]:
    """How long after the first each log began. Clocks with and without a date cannot be compared."""
    starts = [axis.start for axis in axes if axis.start is not None]
    earliest = {dated: min((s for s in starts if is_dated(s) == dated), default=0) for dated in (True, False)}
    return [0.0 if t.start is None else round(t.start - earliest[is_dated(t.start)], 6) for t in axes]


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    if rows["elapsed"].is_monotonic_increasing:
        return rows
    return rows.sort_values("elapsed", kind="stable", ignore_index=True)


def _with_datetimes(rows: pd.DataFrame) -> pd.DataFrame:
    if "time" in rows:
        milliseconds = np.round(rows["time"].to_numpy() * 1000).astype("datetime64[ms]")
        rows["time"] = pd.Series(milliseconds, index=rows.index).dt.tz_localize("UTC")
    return rows


def _notes(logs: dict[Path, Log]) -> list[str]:
    """All the logs' notes, each once. A note that holds for only some of the files names them."""
    files: dict[str, list[str]] = {}
    for path, log in logs.items():
        for note in dict.fromkeys(log.notes):
            files.setdefault(note, []).append(path.name)
    return [
        note
        if len(names) == len(logs)
        else f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {note}"
        for note, names in files.items()
    ]
