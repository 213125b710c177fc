"""Turns a journal's successive lists of a device's processes into the rows of `Recording.processes`."""

from collections.abc import Sequence
from typing import Any

from gpuwidget.devices import Process


class ProcessLog:
    """Remembers each device's last list, so that only what changed becomes a row."""

    def __init__(self) -> None:
        self.running: dict[str, dict[int, Process]] = {}
        """By device and pid. A device whose processes could never be listed is missing."""

    def changes(self, elapsed: float, device: str, listed: Sequence[Process] | None) -> list[dict[str, Any]]:
        """A row for each process that came, changed or left. A list that is unknown changes nothing."""
        if listed is None:
            return []
        before, now = self.running.get(device, {}), {process.pid: process for process in listed}
        self.running[device] = now
        changed = [(process, True) for pid, process in now.items() if before.get(pid) != process]
        changed += [
            (one._replace(memory=None, busy=None), False) for pid, one in before.items() if pid not in now
        ]
        return [
            {"elapsed": elapsed, "device": device, **process._asdict(), "running": running}
            for process, running in changed
        ]


def still_telling(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The few of some old rows that say what ran after them, and since when each device has been in use."""
    first = {(row["device"], row["mine"]): row["pid"] for row in reversed(rows)}
    earliest = {(row["device"], row["pid"]): at for at, row in reversed(list(enumerate(rows)))}
    latest = {(row["device"], row["pid"]): at for at, row in enumerate(rows)}
    pioneers = [(device, pid) for (device, _), pid in first.items()]
    kept = {at for at in latest.values() if rows[at]["running"]}
    kept |= {places[process] for process in pioneers for places in (earliest, latest)}
    return [rows[at] for at in sorted(kept)]
