"""Describes a run in the stream's terms. js/src/panel/protocol.ts has the same shapes."""

import math
from collections.abc import Iterable
from typing import Any

from gpuwidget.analysis.speed import Steady
from gpuwidget.devices import short_name
from gpuwidget.journal.state import DeviceState, from_nodes
from gpuwidget.live.entries import Entry
from gpuwidget.live.history import encode_buckets
from gpuwidget.live.rows import encode, mean_watts
from gpuwidget.live.run import Run
from gpuwidget.masking import mask_code
from gpuwidget.metrics import ACTIVITY, BUSY, METRICS, THROTTLE_REASONS
from gpuwidget.units import FORMATS

Message = tuple[dict[str, Any], list[bytes]]

_SETUP = {
    "metrics": [metric._asdict() for metric in METRICS.values()],
    "activity": ACTIVITY,
    "busy": BUSY,
    "throttleReasons": list(THROTTLE_REASONS.items()),
    "formats": FORMATS,
}
_DEVICE_FACTS = (
    *("kind", "node", "index", "parent", "profile", "gpu_share", "sm_count"),
    *("mem_total", "power_limit", "mine", "simulated"),
)


def snapshot(run: Run) -> Message:
    blocks = {
        "merged": encode_buckets(run.history.buckets),
        "raw": encode(run.history.raw),
        "mergedSpeed": encode_buckets(run.work.history.buckets),
        "speed": encode(run.work.history.raw),
    }
    content, buffers = _update(run, run.numbers, run.entries, -math.inf, blocks)
    return content | {"snapshot": True, "setup": _SETUP}, buffers


def take_delta(run: Run, since: float) -> Message | None:
    """What has changed since the last call, which was made when the run's time was `since`.

    Returns None if that cannot be said as an addition, so that pages need a snapshot.
    """
    rearranged = run.history.rearranged or run.work.history.rearranged
    new = {"raw": run.history.take_new(), "speed": run.work.history.take_new()}
    devices, run.changed_devices = run.changed_devices & run.numbers.keys(), set()
    # The sample and the batch of spans that cover a moment come a little after it.
    since -= 2 * run.interval + 1
    changed, dropped = run.entries.take_changes(since)
    if rearranged:
        return None
    blocks = {name: encode(rows) for name, rows in new.items() if len(rows)}
    content, buffers = _update(
        run, devices, run.entries if len(devices) == len(run.numbers) > 1 else changed, since, blocks
    )
    return content | {"dropped": dropped}, buffers


def _update(
    run: Run, devices: Iterable[str], entries: Iterable[str], since: float, blocks: dict[str, bytes]
) -> Message:
    working = set(run.working)
    content = {
        "type": "update",
        "snapshot": False,
        "now": run.now,
        "mergedUntil": run.history.merged_until,
        "devices": [_device(id_, run.numbers[id_], run.state.devices[id_], working) for id_ in devices],
        "entries": [_entry(run, key, run.entries[key], since) for key in entries],
        "dropped": [],
        "blocks": list(blocks),
    }
    return content, list(blocks.values())


def _device(id_: str, number: int, state: DeviceState, working: set[int]) -> dict[str, Any]:
    return {name: getattr(state.device, name) for name in _DEVICE_FACTS} | {
        "number": number,
        "id": id_,
        "model": short_name(state.device.name).removeprefix("Simulated "),
        "chosen": state.chosen,
        "working": number in working,
        "gone": state.gone,
        "trouble": state.trouble or ("gone" if state.gone else None),
        "problem": state.problem,
        "noActivity": _why_no_activity(state),
        "reasons": {name: note.reason for name, note in state.notes.items() if note.reason},
        "ownProcesses": [name for name, note in state.notes.items() if note.scope == "process"],
        "processes": None if state.processes is None else [process._asdict() for process in state.processes],
    }


def _why_no_activity(state: DeviceState) -> str | None:
    """The page says it only of a device that has had no value of activity at all."""
    note = state.notes.get("sm_active" if state.device.kind == "slice" else "gpu_util")
    if state.problem or not note or not note.reason or note.code == "warming_up":
        return None
    return note.reason


def _entry(run: Run, key: str, entry: Entry, since: float) -> dict[str, Any]:
    span = entry.latest
    seconds, totals = entry.figures(run.entries.recent, run.now)
    figures = totals.overall(run.working)
    bands = sorted(entry.bands, key=lambda band: band.start)
    first = next(
        (at for at, band in enumerate(bands) if band.end is None or band.end >= since), len(bands) - 1
    )
    return {
        "key": key,
        "kind": span.kind,
        "name": span.name,
        "count": span.execution_count,
        "text": span.text and mask_code(span.text),  # an older release's journal may be followed
        "error": span.error,
        "start": entry.start,
        "end": None if entry.running else max(band.end or 0 for band in bands),
        "seconds": seconds,
        "bands": [(band.start, band.end) for band in bands[first:]],
        "figures": figures,
        "speed": _entry_speed(run, entry, metered=figures["energy"] is not None),
    }


def _entry_speed(run: Run, entry: Entry, *, metered: bool) -> dict[str, Any] | None:
    clock = entry.clock(run.now)
    found = run.work.speed(clock)
    if not (clock and found and metered):
        return describe_speed(found)
    steady = clock.part(found[1].start, found[1].end)
    # It reads all the samples of that time, so an entry that still grows is added up ever more rarely.
    extent = round(math.log(steady.total + 1, 1.05)) if entry.unsettled else (steady.start, steady.end)
    if entry.steady_power[0] != (extent, run.working):
        watts = mean_watts(run.rows_between(steady.start, steady.end), steady, run.working)
        entry.steady_power = (extent, run.working), watts
    return describe_speed(found, entry.steady_power[1])


def describe_speed(found: tuple[str, Steady] | None, watts: float | None = None) -> dict[str, Any] | None:
    """`watts` is the mean power during the steady work."""
    if found is None:
        return None
    unit, (rate, _, _) = found
    return {"rate": rate, "unit": unit, "joules": watts and watts / rate}


def troubles(run: Run) -> list[str]:
    """A sentence for each thing that is wrong with the chosen devices, naming all that it affects."""
    states, affected = run.state.devices, dict[str, list[str]]()
    several_nodes = len({state.device.node for state in states.values()}) > 1
    for state in states.values():
        device, board = state.device, states.get(state.device.parent or "")
        problem = state.problem or ("It is no longer reported." if state.gone else None)
        # A lost sampler has a notice of its own, and a board speaks for its slices.
        if (
            not state.chosen
            or not problem
            or state.trouble == "no_sampler"
            or (board and board.problem == problem)
        ):
            continue
        name = f"{'Slice' if device.kind == 'slice' else 'GPU'} {device.index}"
        affected.setdefault(problem, []).append(f"{device.node} {name}" if several_nodes else name)
    return [from_nodes(names, problem) for problem, names in affected.items()]
