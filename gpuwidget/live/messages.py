"""Describes a run in the stream's terms. js/src/panel/protocol.ts has the same shapes."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from gpuwidget.devices import short_name
from gpuwidget.journal.state import DeviceState, from_nodes
from gpuwidget.live.entries import Entry
from gpuwidget.live.history import encode_buckets
from gpuwidget.live.rows import encode, totals_within
from gpuwidget.live.run import PanelRun
from gpuwidget.live.work import CHART_DELAY
from gpuwidget.masking import mask_code
from gpuwidget.metrics import ACTIVITY, BUSY, METRICS, THROTTLE_REASONS
from gpuwidget.recording.clock import SpanClock
from gpuwidget.recording.speed import Speed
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
_CUT_SHORT = {"kernel_died": "Kernel died", "kernel_stopped": "Kernel stopped"}


def snapshot(run: PanelRun) -> Message:
    """An update with all that a page shows, which replaces what the page had."""
    blocks = {
        "merged": encode_buckets(run.history.buckets),
        "raw": encode(run.history.raw),
        "mergedSpeed": encode_buckets(run.work.history.buckets),
        "speed": encode(run.work.history.raw),
    }
    content, buffers = _update(run, run.numbers, run.entries, -math.inf, blocks)
    return content | {"snapshot": True, "setup": _SETUP}, buffers


def take_delta(run: PanelRun, since: float) -> Message | None:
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
    run: PanelRun, devices: Iterable[str], entries: Iterable[str], since: float, blocks: dict[str, bytes]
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
    """Why a device reports no activity. The page shows this only if the device has never had such a value."""
    note = state.notes.get("sm_active" if state.device.kind == "slice" else "gpu_util")
    if state.problem or not note or not note.reason or note.code == "warming_up":
        return None
    return note.reason


def _entry(run: PanelRun, key: str, entry: Entry, since: float) -> dict[str, Any]:
    span = entry.latest
    seconds, totals = entry.figures(run.entries.recent, run.now)
    working = run.working_in(entry)
    unfinished = run.over and entry.end_by(run.now) >= run.now - 0.001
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
        "error": span.error or (_CUT_SHORT.get(run.state.info.get("ended", "")) if unfinished else None),
        "cutOff": span.kind == "cell" and (entry.start <= 0 or unfinished),
        "start": entry.start,
        "end": None if entry.running else max(band.end or 0 for band in bands),
        "seconds": seconds,
        "bands": [(band.start, band.end) for band in bands[first:]],
        "devices": working,
        "figures": entry.own_figures or totals.overall(working, seconds),
        "breakdown": entry.breakdown,
        "speed": _entry_speed(run, entry),
    }


def _entry_speed(run: PanelRun, entry: Entry) -> dict[str, Any] | None:
    clock = entry.clock(run.now)
    if not clock or not (speed := run.work.speed(clock)):
        return None
    if entry.own_figures and entry.own_figures["energy"] is None:
        return describe_speed(speed, math.nan)
    # It reads all the samples of that time, so an entry that still grows is added up ever more rarely.
    extent = round(math.log(speed.clock.total + 1, 1.05)) if entry.unsettled else (speed.start, speed.end)
    working = run.working_in(entry)
    if entry.joules_each[0] != (extent, working):
        entry.joules_each = (extent, working), joules_each(run, working, clock, speed)()
    return describe_speed(speed, entry.joules_each[1])


def joules_each(run: PanelRun, working: list[int], clock: SpanClock, speed: Speed) -> Callable[[], float]:
    """A function that reads the energy of one unit of work. It may be called later, in any thread.

    `speed` is that inside the spans of `clock`.
    """
    steady = clock.parts(speed.clock)
    blocks = run.rows_between(steady.start, steady.end)
    return lambda: totals_within(blocks, steady).joules_per_unit(working, steady.total, speed.rate)


def describe_speed(speed: Speed, joules: float) -> dict[str, Any]:
    """`joules` is the energy of one unit of work."""
    return {"rate": speed.rate, "unit": speed.unit, "joules": None if math.isnan(joules) else joules}


def speed_lasts(run: PanelRun) -> float:
    """For how many seconds the last speed is the present one. No step is under way once its cell has ended."""
    ended = (cell.latest.end for cell in run.entries.cells()[-2:])
    return CHART_DELAY if any(end and end >= run.work.newest - 0.1 for end in ended) else run.work.rate_lasts


def troubles(run: PanelRun) -> list[str]:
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
