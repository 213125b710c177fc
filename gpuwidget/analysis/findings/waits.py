"""The findings that are read off the timeline: what a GPU waited for, at which line, and what mending it would gain."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from gpuwidget.analysis.figures.tables import HOST_PARTS
from gpuwidget.analysis.findings import advice
from gpuwidget.analysis.findings.device_rules import cpu_saturation
from gpuwidget.analysis.findings.evidence import DeviceEvidence, RunEvidence, Symptom
from gpuwidget.analysis.naming import percent
from gpuwidget.analysis.timeline.devices import Series
from gpuwidget.analysis.timeline.parts import Lane
from gpuwidget.analysis.timeline.stacks import ACTIVITIES, Lines, Place, main_line, merged
from gpuwidget.units import quantity

TOO_LITTLE_WORK = ("straggler", "stalls", "low-utilization")
"""The symptoms of a device that a wait explains, and then replaces. The first that a device has gives the code."""

WAITS_FOR = {
    "data": "data",
    "checkpoint": "checkpoints",
    "python": "Python",
    "io": "I/O",
    "gpu_call": "the next kernel",
}
_MEANWHILE = {
    "data": "your loop waited for data",
    "checkpoint": "a checkpoint was saved",
    "python": "Python worked on the CPU",
    "io": "Python waited for a file, the network, a lock or a sleep",
    "gpu_call": "Python was in the framework's calls",
}
_MAYBE_QUEUED = "The device does not report its activity, so it may have worked through its queue meanwhile."
_OTHERS_TURNS = "Others worked on the GPU too, so what mending it would gain cannot be told."
_LEAST_WAIT = {
    "checkpoint": 1,
    "data": 1.5,
    "startup": 1.5,
    "python": 2,
    "io": 2,
    "peers": 2,
    "gpu_call": math.inf,
}
"""The share of the time from which a part is a finding by itself, in multiples of the threshold `stall_time`.

What is easy to mend is named sooner. Some time in the framework's calls is part of every step.
"""
_LEAST_SHARE = 0.05
"""A smaller fraction of the time is within the noise of stack samples."""
_LEAST_EXPLAINED = 1 / 3
"""To be the cause of a device's symptom, a part must account for this much of the time that the device lost."""
_SHORTEST_START = 4.0
"""Seconds. Every program needs about this long to build its model."""


def wait_symptoms(run: RunEvidence, lane: Lane, seen: Mapping[str, Symptom]) -> list[Symptom]:
    """What a lane's GPU waited for. `seen` has the symptoms that its device shows by itself, by code."""
    device = run.devices[lane.device.id] if lane.device else None
    if not _can_judge(run, device, lane):
        return []
    causes = list(_causes(run, device, lane, seen))
    if device and device.samples.in_doubt:
        # The program may not be on this device at all, so only a wait that its loop timed is beyond doubt.
        timed = "data" in causes and np.nansum(lane.work_rows["waiting"]) >= lane.seconds["data"] / 2
        return [_wait(run, device, lane, "data", seen)] if timed else []
    waits = [_wait(run, device, lane, part, seen) for part in causes]
    return waits + list(filter(None, [_slow_start(run, lane), _slow_gpu(run, lane)]))


def _can_judge(run: RunEvidence, device: DeviceEvidence | None, lane: Lane) -> bool:
    if not (len(lane.stack_rows) or len(lane.work_rows)) or not lane.working > 0:
        return False
    if device and lane.metered:
        return not device.idle and device.at_work(device.busy) is not None
    # Without the device's activity, only counted work shows that a GPU is being fed at all.
    interval = run.recording.info.get("interval") or 1
    return bool(run.devices and len(lane.work_rows) and lane.working >= run.limits.min_samples * interval)


def _causes(
    run: RunEvidence, device: DeviceEvidence | None, lane: Lane, seen: Mapping[str, Symptom]
) -> Iterator[str]:
    """The parts that take too much of the time, and the one that explains why the device has too little to do."""
    shares = {part: lane.seconds[part] / lane.working for part in HOST_PARTS}
    busy = device.at_work(device.busy) if device else None
    # Low SM activity on a device that is busy enough is a matter of kernels, which no wait explains.
    starved = busy and (
        "stalls" in seen or (busy.mean < run.limits.busy and seen.keys() & {*TOO_LITTLE_WORK})
    )
    for part, share in shares.items():
        factor = _LEAST_WAIT[part] if lane.metered else max(2, _LEAST_WAIT[part])
        if 100 * share >= factor * run.limits.stall_time or (
            busy
            and starved
            and share == max(shares.values())
            and share >= max(_LEAST_SHARE, _LEAST_EXPLAINED * (1 - busy.mean / 100))
        ):
            yield part


def _wait(
    run: RunEvidence, device: DeviceEvidence | None, lane: Lane, part: str, seen: Mapping[str, Symptom]
) -> Symptom:
    lost, lines = lane.seconds[part], lane.lines.get(part, {})
    place = _place_to_name(lines, lost)
    predicate = f"waits for {WAITS_FOR[part]} {percent(100 * lost / lane.working)} of the time"
    predicate += f" at {place.where}" if place.where else ""
    code = (
        "stalls"
        if part == "checkpoint"
        else next(filter(seen.__contains__, TOO_LITTLE_WORK), "low-utilization")
    )

    # The run gains no more than the rank that loses least to this cause and to waiting for its peers.
    others = _peers(run, lane)
    saved = min([lost, *(other.seconds[part] + other.seconds["peers"] for other in others)])
    if waiting := sum(other.seconds["peers"] - lane.seconds["peers"] >= lost / 2 for other in others):
        code = "straggler"
        predicate += f", and {_the_others(waiting, len(others))} for it"

    who = "The GPU lost" if lane.metered else "It took"
    after = " after start-up" * (lane.before_work >= 1)
    share = f"{quantity(lost, 's')} of {quantity(lane.working, 's')}{after}"
    sentences = [f"{who} {share} while {_MEANWHILE[part]}{_at_which_line(lines, lost)}."]
    step = advice.FOR_CAUSE[part]
    cpu = run.cpu_during(device.facts["node"], _while_working(device)) if device else None
    if part == "data":
        sentences.append(cpu_saturation(cpu, run.limits))
        step = advice.for_slow_loader(run, lane, lost, cpu)
    elif cpu and cpu.cores < 1 and (throttled := cpu_saturation(cpu, run.limits)):
        sentences.append(throttled)  # Under a quota of less than a core, any line is slow.
        step = advice.MORE_CPU
    elif part == "gpu_call" and device and (device.memory_is_tight or run.figures.ran_out_of_memory):
        step = advice.fill_or_shrink(device, "torch.compile or CUDA graphs")
    # Python sees a GPU's queue empty only where it waits for results, so only then is its own wait the GPU's too.
    certain = lane.metered or lane.gpu_wait >= lane.seconds["compute"] / 2 > 0
    doubt = _OTHERS_TURNS if device and device.samples.contended else None if certain else _MAYBE_QUEUED
    sentences.append(doubt or _without_that(run, saved))
    gain, evidence = None if doubt else _gain(run, saved), " ".join(filter(None, sentences))
    return Symptom(code, predicate, evidence, step, part, place.where, place.text, gain, lane.rank)


def _slow_start(run: RunEvidence, lane: Lane) -> Symptom | None:
    """A long start-up, counting only what was seen at a line other than an import. Only a finished run is judged."""
    if run.recording.info.get("stopped_early") or run.figures.outcome.state != "finished":
        return None
    seconds, rows = run.figures.seconds, lane.stack_rows
    lines = {
        place: spent for place, spent in lane.lines.get("startup", {}).items() if place.inside != "import"
    }
    lost = sum(lines.values())
    if lost < max(_SHORTEST_START, _LEAST_WAIT["startup"] * run.limits.stall_time / 100 * seconds):
        return None
    compiling = rows["seconds"][rows["activity"] == ACTIVITIES.index("compile")].sum() >= lost / 2
    place, what = _place_to_name(lines, lost), "compiling" if compiling else "start-up"
    return Symptom(
        "low-utilization",
        f"waits {quantity(lost, 's')} for {what}" + (f" at {place.where}" if place.where else ""),
        f"Beyond the imports, {percent(100 * lost / seconds)} of the run went to {what}"
        f"{_at_which_line(lines, lost)}. {_without_that(run, lost)}",
        advice.FOR_CAUSE["compile" if compiling else "startup"],
        "startup",
        place.where,
        place.text,
        _gain(run, lost),
        lane.rank,
    )


def _slow_gpu(run: RunEvidence, lane: Lane) -> Symptom | None:
    """The rank that all others wait for although its GPU never waits: the GPU is slower, or has more to do."""
    others = _peers(run, lane)
    if not others or not lane.metered:
        return None
    saved = min(other.seconds["peers"] for other in others) - lane.seconds["peers"]
    own_waits = sum(lane.seconds[part] for part in (*HOST_PARTS, "evaluate"))
    own_waits += lane.seconds["startup"] - min(other.seconds["startup"] for other in others)
    if 100 * saved < _LEAST_WAIT["peers"] * run.limits.stall_time * lane.working or own_waits >= saved / 2:
        return None
    return Symptom(
        "straggler",
        f"is slower than its peers, and {_the_others(len(others), len(others))} for it",
        f"Its GPU works throughout, while they wait {percent(100 * saved / lane.working)} of the time or more. "
        + _without_that(run, saved),
        "Check that the work is split evenly, and whether this GPU is throttled or shared.",
        gain=_gain(run, saved),
        rank=lane.rank,
    )


def with_what_python_did(symptom: Symptom, run: RunEvidence, lane: Lane) -> Symptom:
    """Add to a symptom that no wait explains what Python did meanwhile: it was elsewhere, or waited for the GPU."""
    if symptom.code != "idle" and symptom.cause != "startup":
        if not lane.gpu_wait >= lane.working / 2 > 0:
            return symptom
        share = percent(100 * lane.gpu_wait / lane.working)
        healthy = f"Python waits for the GPU {share} of the time, which is healthy."
        return symptom._replace(evidence=f"{symptom.evidence} {healthy}", cause="gpu_wait")
    lines = {part: lane.lines.get(part, {}) for part in ("startup", *HOST_PARTS)}
    part = max(lines, key=lambda part: sum(lines[part].values()))
    if sum(lines[part].values()) <= _LEAST_EXPLAINED * run.figures.seconds:
        return symptom
    place, spent = main_line(merged(lines.values()))
    meanwhile = f" For {quantity(spent, 's')} Python was {_at(place)}." if _at(place) else ""
    # Where the GPU is never used, the line says what ran instead, but a faster one would be no cure.
    starved = part in ("data", "io") and lane.device and run.reached(lane.device.id) is not False
    return symptom._replace(
        evidence=symptom.evidence + meanwhile,
        advice=advice.FOR_CAUSE[part] if starved and symptom.code == "idle" else symptom.advice,
        cause=part,
        where=place.where,
        text=place.text,
    )


def _peers(run: RunEvidence, lane: Lane) -> list[Lane]:
    return [other for other in run.timeline.lanes if other is not lane and run.timeline.ranks_in_step]


def _while_working(device: DeviceEvidence) -> Series:
    """Some metric's samples from the first work to the last. A slice without activity still has its memory."""
    return device.at_work(device.busy) or device.samples.series("mem_used")


def _gain(run: RunEvidence, saved: float) -> float:
    return run.figures.seconds / max(run.figures.seconds - saved, 0.01 * run.figures.seconds)


def _without_that(run: RunEvidence, saved: float) -> str:
    info, seconds, gain = run.recording.info, run.figures.seconds, _gain(run, saved)
    if gain < 1.02 and run.timeline.ranks_in_step:
        return "Mending that alone would gain nothing, because another rank is as slow."
    # The length of a part of a run, or of one that was cut short, means nothing to the user.
    if "excerpt" in info or info.get("stopped_early") or run.figures.outcome.state != "finished":
        return f"Without that, it would go {gain:.1f} times as fast."
    return f"Without that, the run would take {quantity(seconds / gain, 's')} instead of {quantity(seconds, 's')}."


def _the_others(waiting: int, others: int) -> str:
    if waiting < others:
        return f"{waiting} of the other ranks {'waits' if waiting == 1 else 'wait'}"
    return "the other rank waits" if others == 1 else f"the other {others} ranks wait"


def _place_to_name(lines: Lines, seconds: float) -> Place:
    """The line that had a quarter of the seconds or more. Where time is spread more thinly, no line is named."""
    place, spent = main_line(lines)
    return place if spent >= seconds / 4 else Place()


def _at(place: Place) -> str:
    parts = [place.where and f"at {place.where}", place.inside and f"in {place.inside}"]
    return " ".join(filter(None, parts))


def _at_which_line(lines: Lines, seconds: float) -> str:
    """The end of a sentence about so many seconds: the line that took them all, or how many its main line took."""
    place, spent = main_line(lines)
    if not _at(place):
        return ""
    return f" {_at(place)}" if spent >= 0.95 * seconds else f"; {quantity(spent, 's')} was {_at(place)}"
