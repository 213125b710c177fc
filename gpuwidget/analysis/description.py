"""Says what ran, when, where and on which hardware."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from gpuwidget.analysis.naming import listed
from gpuwidget.devices import short_name
from gpuwidget.masking import MASK, shown_command
from gpuwidget.profiles import find_model
from gpuwidget.recording.blocks import blocks
from gpuwidget.recording.model import Recording


def started(recording: Recording) -> pd.Timestamp | None:
    """When the run began, in UTC. It is None for a log without dates."""
    first = next(blocks(recording, "samples", ["time", "elapsed"]), None)
    if (
        first is None
        or pd.isna(time := first["time"].array[0])
        or pd.isna(elapsed := first["elapsed"].array[0])
    ):
        return None
    start: pd.Timestamp = time - pd.Timedelta(seconds=elapsed)
    return start.round("s")


def program(recording: Recording) -> str | None:
    """The masked command that ran, or else the notebook's name."""
    command = shown_command(recording.info)
    # Quotes around the mask would only be in the way, since nobody can run the masked command.
    shown = (word if MASK in word and " " not in word else shlex.quote(word) for word in command or ())
    return " ".join(shown) or recording.info.get("notebook")


def nodes(recording: Recording) -> str | None:
    """The nodes that the run's devices were on, in words. It is None for another tool's log, which seldom says."""
    if not recording.info.get("host"):
        return None
    return listed(recording.working_devices["node"].dropna(), 3) or str(recording.info["host"])


def working_facts(recording: Recording) -> list[dict[str, Any]]:
    """Each working device's row of `Recording.devices`, with its id as `device`."""
    working = recording.working_devices
    names = ["device", *working.columns]
    return [
        dict(zip(names, (device, *row), strict=True))
        for device, row in zip(working.index, working.to_numpy(dtype=object).tolist(), strict=True)
    ]


def charged_facts(recording: Recording, working: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The devices that a run pays for: the `working` ones, and one like the last for each that no sampler saw."""
    return working + working[-1:] * int(recording.info.get("unseen_gpus", 0))


def model_name(facts: Mapping[str, Any]) -> str | None:
    """One spelling for a GPU model, whether a board, a slice of it or a hint gave the name."""
    if model := find_model(facts["name"], facts["mem_total"]):
        return model.name
    return short_name(facts["name"]) if facts["name"] else None


def hardware(recording: Recording) -> str:
    """The run's devices in a few words, such as "8 × H100 80GB" or "3g.20gb of A100 40GB"."""
    return hardware_of(charged_facts(recording, working_facts(recording)))


def hardware_of(devices: Iterable[Mapping[str, Any]]) -> str:
    """As `hardware`, from the facts of the devices that a run pays for."""
    counts = Counter(map(_kind, devices))
    return " + ".join(f"{n} × {kind}" if n > 1 else kind for kind, n in counts.items()) or "no GPU"


def _kind(facts: Mapping[str, Any]) -> str:
    model = model_name(facts)
    if facts["kind"] != "slice":
        return model or "GPU"
    return (facts["profile"] or "slice") + (f" of {model}" if model else "")
