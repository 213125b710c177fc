"""Cuts a recording down to some of its devices."""

from collections.abc import Iterable

import pandas as pd

from gpuwidget.errors import Error
from gpuwidget.options import DeviceChoice
from gpuwidget.recording.blocks import Blocks, changed, mapped
from gpuwidget.recording.model import Recording


def select_devices(recording: Recording, choice: DeviceChoice) -> Recording:
    """Only the chosen devices, which then count as the run's own. A slice keeps its board, for the power."""
    given = choice.split(",") if isinstance(choice, str) else choice
    entries = [str(entry).strip() for entry in (given if isinstance(given, Iterable) else [given])]
    devices = recording.devices
    if entries == ["mine"]:
        return recording
    if not entries:
        raise Error("devices is empty; give the numbers or UUIDs of the devices to keep.")
    chosen = pd.concat([_matching(recording, entry) for entry in entries], axis=1).any(axis=1)
    chosen |= devices["parent"].isin(devices.index[chosen])
    boards = devices.index.isin(devices.loc[chosen, "parent"].dropna())
    kept = devices.assign(mine=chosen & ~boards, assumed=False)[chosen | boards]

    def of_kept(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["device"].isin(kept.index) | rows["device"].isna()].reset_index(drop=True)

    def samples_of_kept(parts: Blocks) -> Blocks:
        for rows in map(of_kept, parts):
            yield rows.assign(device=rows["device"].cat.set_categories(list(kept.index)))

    dropped = recording.devices.drop(kept.index)
    allocator = recording.allocator
    elsewhere = pd.MultiIndex.from_frame(allocator[["node", "ordinal"]]).isin(
        list(zip(dropped["node"], dropped["ordinal"], strict=True))
    )
    info = recording.info.copy()
    if entries != ["all"]:
        info.pop("unseen_gpus", None)
    return changed(
        recording,
        devices=kept,
        info=info,
        samples=mapped(recording, "samples", samples_of_kept, ["device"]),
        metrics=of_kept(recording.metrics),
        processes=of_kept(recording.processes),
        events=of_kept(recording.events),
        allocator=allocator[~elsewhere].reset_index(drop=True),
    )


def _matching(recording: Recording, entry: str) -> "pd.Series[bool]":
    """A number is CUDA's, as in `record`; where the run has none of those, it is the vendor tool's."""
    devices = recording.devices
    numbers = devices["ordinal"].map(lambda ordinal: f"{ordinal:.0f}", na_action="ignore")
    numbers = numbers if numbers.notna().any() else devices["index"]
    wanted = entry.removeprefix("cuda:")
    found = (numbers == wanted) | (devices.index == wanted) | (wanted == "all")
    if "/" in wanted:
        found |= devices["index"] == wanted
    elif not wanted.isdecimal() and wanted:
        found |= devices["uuid"].map(lambda uuid: (uuid or "").lower().startswith(wanted.lower()))
    if not found.any():
        names = list(dict.fromkeys(numbers.where(numbers.notna(), devices.index.to_series())))
        offer = ", ".join(names[:16]) + ", …" * (len(names) > 16) or "none"
        raise Error(f"No device of {recording.label!r} matches {entry!r}; it has {offer}.")
    return found.astype(bool)
