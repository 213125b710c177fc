"""Which device a row is about: by a column that names it, or else by its place in the round."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuwidget.devices import Device
from gpuwidget.errors import Error
from gpuwidget.logs.text import Floats, Integers
from gpuwidget.metrics import plausible_range
from gpuwidget.profiles import PROFILE

MAX_DEVICES = 4096

_NAMING = ("uuid", "pci_bus", "index", "serial")
_DESCRIBING = ("node", "name", "instance", "profile", "mem_total", "power_limit")
_LONGEST_NAME = 96  # This is NVML's limit.
_MOST_GPUS = 16  # No node has more, so more rows than this at one time are several rounds.


def named_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows that name no device where the others do, such as totals, and the rows with a torn name."""
    naming = [name for name in _NAMING if name in rows and rows[name].notna().any()]
    named = rows[naming].notna().any(axis=1) | (not naming)
    for name in {*(naming or ["name"])} & {*rows}:
        if torn := _torn(rows[name].value_counts(), name):
            named &= ~rows[name].isin(torn)
    return rows if named.all() else rows[named].reset_index(drop=True)


def _torn(counts: "pd.Series[int]", column: str) -> list[str]:
    """The rare names that are the start of a usual name joined to the end of one.

    Two programs that write to one file leave such names.
    """
    rare = (counts <= 1 + counts.max() / 50) & (counts < counts.max() / 3)
    usual = [name for name in counts.index[~rare][:_MOST_GPUS] if len(name) <= _LONGEST_NAME]
    starts = {name[:n] for name in usual for n in range(len(name) + 1)}
    ends = {name[n:] for name in usual for n in range(len(name) + 1)}
    # A true bus or serial number differs from its neighbours in a digit or two, so it could pass for such a join.
    sound = set(map(len, usual)) if column in ("pci_bus", "serial") else ()
    return [
        name
        for name in counts.index[rare][:MAX_DEVICES]
        if len(name) not in sound
        and any(name[:n] in starts and name[n:].lstrip() in ends for n in range(_LONGEST_NAME))
    ]


def later_parts(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Mark the rows that repeat a device's figures, in a log that has a row for each `part` of a device."""
    parts = rows["part"].cat.codes if "part" in rows else pd.Series(0, index=rows.index)
    devices = [rows[name].cat.codes for name in ("index", "instance") if name in rows]
    return parts != parts.groupby(devices or [parts * 0]).transform("first")


def identify(
    rows: pd.DataFrame, breaks: Integers, source: str, node: str, vendor: str, notes: list[str]
) -> tuple[Integers, list[Device]]:
    """Each row's position in the list of devices, and that list.

    `breaks` are the lines at which a round may start, and `node` serves for rows that name none.
    """
    naming = [
        rows[name].cat.codes.to_numpy() for name in _NAMING if name in rows and rows[name].notna().all()
    ]
    within = [rows[name].cat.codes.to_numpy() for name in ("node", "instance") if name in rows]
    # Virtual machines and anonymised logs give several GPUs one bus or UUID, so the most telling column counts.
    codes = max(naming, key=lambda codes: len(pd.unique(codes))) if naming else np.zeros(len(rows), np.int8)
    codes = _combined([codes, *within])
    if not naming and not ("instance" in rows and rows["instance"].notna().any()):
        codes = _combined([_places_in_round(rows, breaks, notes), *within])
    elif "time" in rows and (places := _interleaved(rows, codes)) is not None:
        notes.append(
            f"Each device of the log has {places.max() + 1} rows at one time, whose readings differ. They were "
            "taken for as many GPUs, and numbered in order; log each GPU's UUID to be sure."
        )
        codes = _combined([codes, places])
    if codes.max() >= MAX_DEVICES:
        raise Error(
            f"{source} names more than the limit of {MAX_DEVICES:,} devices; check that its header fits its rows."
        )
    described = [name for name in (*_NAMING, *_DESCRIBING) if name in rows]
    # What most of a device's first rows say describes it. Later ones only repeat that.
    count = int(codes.argmax()) + 100
    early = rows[:count][described].assign(code=codes[:count]).astype(object)
    facts = early.value_counts(dropna=False).reset_index().groupby("code")[described].first()
    facts = facts.reindex(columns=list(dict.fromkeys([*described, "node", "instance"]))).astype(object)
    facts = facts.where(facts.notna(), None).assign(node=facts["node"].where(facts["node"].notna(), node))
    for name in ("uuid", "pci_bus", "index"):
        if name in facts and facts.dropna(subset=name).duplicated(["node", "instance", name]).any():
            del facts[name]
    if "index" not in facts and "uuid" not in facts and "pci_bus" not in facts:
        facts["index"] = facts.groupby(["node", "instance"], dropna=False).cumcount().astype(str)
    devices = [_device(known, vendor) for known in facts.to_dict("records")]
    order = sorted(range(len(devices)), key=lambda n: _natural_order(devices[n]))
    return np.argsort(order).astype(np.int16)[codes], _with_boards([devices[n] for n in order])


def _combined(columns: list[Any]) -> Integers:
    """One code for each combination of these codes, counted from 0 in order of appearance."""
    keys = columns[0]
    for codes in columns[1:]:
        keys = (keys.astype(np.int64) + 1) * (int(codes.max()) + 2) + codes
    return np.asarray(pd.factorize(keys)[0])


def _interleaved(rows: pd.DataFrame, codes: Integers) -> Integers | None:
    """Each row's place among the rows of its device and time, if those places are different GPUs.

    They need not be: a fast logger with coarse timestamps also repeats times.
    """
    own = rows[:5000][codes[:5000] == 0]
    sizes = own.groupby("time").size().to_numpy()
    size = int(np.bincount(sizes).argmax())
    if not 1 < size <= _MOST_GPUS or len(sizes) < 4 or np.mean(sizes == size) < 0.7:
        return None
    if not _differ_by_place(own, size):
        return None
    return np.asarray(rows.groupby([codes, rows["time"].to_numpy()]).cumcount() % size)


def _differ_by_place(rows: pd.DataFrame, size: int) -> bool:
    """Whether some reading is much more like the one `size` rows before it than like the one just before it.

    That is so where `size` GPUs take turns, and not where one GPU is sampled quickly.
    """
    readings = rows[[name for name in ("gpu_util", "mem_used", "power", "temperature") if name in rows]]
    return bool((readings.diff(size).abs().mean() < readings.diff().abs().mean() / 4).any())


def _with_boards(devices: list[Device]) -> list[Device]:
    """Make a slice of each GPU instance. Its row names its board, which is added if it has no rows of its own."""
    boards = {(d.node, d.index or d.id): n for n, d in enumerate(devices) if d.gpu_instance is None}
    for code, device in enumerate(list(devices)):
        if device.gpu_instance is not None:
            at = boards.setdefault((device.node, device.index or device.id), len(devices))
            if at == len(devices):
                devices.append(replace(device, gpu_instance=None, profile=None, mem_total=None))
            number = devices[at].index or str(list(boards.values()).index(at))
            board = devices[at] = replace(devices[at], mine=False, index=number)
            index = f"{number}/{device.gpu_instance}"
            devices[code] = replace(
                device, kind="slice", parent=board.id, index=index, uuid=None, pci_bus=None, power_limit=None
            )
    return devices


def rounds(codes: Integers) -> Integers:
    """The number of each row's round. A device that appears again starts the next."""
    count = np.count_nonzero(np.bincount(codes))
    if np.array_equal(codes[count:], codes[:-count]):
        return np.arange(len(codes)) // count
    numbers, current, last_seen = [], 0, dict[int, int]()
    for code in codes.tolist():
        current += last_seen.get(code) == current
        last_seen[code] = current
        numbers.append(current)
    return np.array(numbers)


def _device(facts: dict[Any, Any], vendor: str) -> Device:
    index, bus, profile = facts.get("index"), facts.get("pci_bus"), (facts.get("profile") or "").lower()
    instance = re.fullmatch(r"(\d{1,4})([.,]0+)?(e\+00)?", (facts["instance"] or "").lower())

    def limit(name: str, metric: str) -> float | None:
        return facts[name] if 0 < (facts.get(name) or 0) <= plausible_range(metric)[1] else None

    return Device(
        node=facts["node"].replace(":", "_"),
        vendor=vendor,
        name=facts.get("name"),
        uuid=facts.get("uuid"),
        pci_bus=bus and re.sub(r"^0000(?=\w{4}:)", "", bus.lower()),  # as the live sources spell it
        index=index
        and re.sub(
            r"^(card|gpu|cuda|nvidia)[ _:-]?(?=\d{1,4}([.,]|$))|([.,]0+)?(e\+00)?$", "", index.lower()
        ),
        mem_total=limit("mem_total", "mem_used"),
        power_limit=limit("power_limit", "power"),
        gpu_instance=int(instance[1]) if instance else None,
        profile=profile if instance and PROFILE.fullmatch(profile) else None,
        mine=True,
    )


def _natural_order(device: Device) -> tuple[str, list[int], str, int]:
    """Devices sort by node and by number or bus, and slices follow their board."""
    numbers = [int(part) for part in re.findall(r"\d+", device.index or "")]
    if device.gpu_instance is None:
        return device.node, numbers, "" if numbers else device.pci_bus or "", -1
    return device.node, numbers, "" if numbers else device.pci_bus or device.id, device.gpu_instance


def _places_in_round(rows: pd.DataFrame, breaks: Integers, notes: list[str]) -> Integers:
    """Each row's place in its round, from the first sign of rounds that the log gives."""
    signs: list[Integers] = [np.searchsorted(breaks, rows["line"].to_numpy())]
    if "time" in rows:
        signs.insert(0, _bursts(rows["time"].to_numpy()))
    for groups in signs:
        sizes = np.unique(groups, return_counts=True)[1]
        usual = np.bincount(sizes[:-1]).argmax() if len(sizes) > 1 else 0
        if 0 < usual <= _MOST_GPUS and sizes.max() <= _MOST_GPUS and np.mean(sizes[:-1] == usual) > 0.5:
            if groups is not signs[-1] and (usual == 1 or _are_pauses(rows[:5000], int(usual))):
                break
            if uneven := np.count_nonzero(sizes[:-1] != usual):
                notes.append(
                    f"The log does not name its GPUs, and {uneven} round(s) do not list the usual {usual}: "
                    "their rows were assigned in order and may belong to another GPU."
                )
            return np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    models = _models(rows)
    period = _period(models)
    if period is None or (period == 1 and len(rows) > 1 and "time" not in rows):
        notes.append(
            "The log does not name its GPUs, so all of one model count as one; add index to the query."
        )
    return np.arange(len(rows)) % period if period else models


def _are_pauses(rows: pd.DataFrame, size: int) -> bool:
    """Whether bursts of `size` rows are one GPU's samples between pauses: they fill most of the time, and agree."""
    steps = np.abs(np.diff(rows["time"].to_numpy()))
    return bool(np.median(steps) > 0.7 * steps.mean()) and not _differ_by_place(rows, size)


def _bursts(times: Floats) -> Integers:
    """Number the rounds by time: the rows of one round are milliseconds apart, and the rounds much more."""
    steps = np.abs(np.diff(times, prepend=times[0]))
    pause = np.quantile(steps, 1 - 1 / (2 * _MOST_GPUS), method="higher")
    return np.cumsum(steps > min(pause / 3, 0.5))


def _models(rows: pd.DataFrame) -> Integers:
    telling = [name for name in ("name", "mem_total") if name in rows and rows[name].notna().all()]
    if not telling:
        return np.zeros(len(rows), dtype=np.int64)
    return np.asarray(rows.groupby(telling, observed=True, sort=False).ngroup())


def _period(models: Integers) -> int | None:
    """After how many rows the models repeat, in a node that has more than one."""
    for size in range(1, min(len(models) // 2, _MOST_GPUS) + 1):
        if np.array_equal(models[size:], models[:-size]):
            return size
    return len(models) if len(models) <= _MOST_GPUS else None
