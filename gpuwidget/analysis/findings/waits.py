"""The findings that are read off the timeline: what a GPU waited for, at which line, and what mending it would gain."""

from collections.abc import Iterator, Mapping

from gpuwidget.analysis.figures.tables import HOST_PARTS
from gpuwidget.analysis.findings import advice
from gpuwidget.analysis.findings.device_rules import cpu_saturation
from gpuwidget.analysis.findings.evidence import DeviceEvidence, RunEvidence, Symptom
from gpuwidget.analysis.naming import percent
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
_LEAST_SHARE = 0.05
"""A smaller fraction of the time is within the noise of stack samples."""
_LEAST_EXPLAINED = 1 / 3
"""To be the cause of a device's symptom, a part must account for this much of the time that the device lost."""
_SHORTEST_START = 4.0
"""Seconds. Every program needs about this long to build its model."""


def wait_symptoms(run: RunEvidence, lane: Lane, seen: Mapping[str, Symptom]) -> list[Symptom]:
    """What a lane's GPU waited for. `seen` has the symptoms that its device shows by itself, by code."""
    device = run.devices[lane.device.id] if lane.device else None
    working = run.figures.seconds - lane.before_work
    if not (len(lane.stack_rows) or len(lane.work_rows)) or not _can_judge(run, device, lane, working):
        return []
    found = [_wait(run, device, lane, part, seen) for part in _causes(run, lane, working, seen)]
    return found + list(_slow_start(run, lane))


def _can_judge(run: RunEvidence, device: DeviceEvidence | None, lane: Lane, working: float) -> bool:
    if device and lane.metered:
        return not device.idle and device.at_work(device.busy) is not None
    # Without the device's activity, only a loop whose waits were timed shows that a GPU is being fed at all.
    interval = run.recording.info.get("interval") or 1
    return bool(run.devices and len(lane.work_rows) and working >= run.limits.min_samples * interval)


def _causes(run: RunEvidence, lane: Lane, working: float, seen: Mapping[str, Symptom]) -> Iterator[str]:
    """Data and checkpoints are easy to mend, so they are named sooner than Python's own work."""
    limits, shares = run.limits, {part: lane.seconds[part] / working for part in HOST_PARTS}
    lost = sum(shares.values()) + lane.seconds["unknown"] / working
    for part, share in shares.items():
        least = limits.stall_time / 100 * (1 if part in ("data", "checkpoint") and lane.metered else 2)
        # Low SM activity on a device that is busy enough is a matter of kernels, which no wait explains.
        explains = (
            any(code in seen for code in TOO_LITTLE_WORK)
            and ("stalls" in seen or 100 * (1 - lost) < limits.busy)
            and share == max(shares.values())
            and share >= max(_LEAST_SHARE, _LEAST_EXPLAINED * lost)
        )
        if explains or (share >= least and part != "gpu_call"):
            yield part


def _wait(
    run: RunEvidence, device: DeviceEvidence | None, lane: Lane, part: str, seen: Mapping[str, Symptom]
) -> Symptom:
    working, lost = run.figures.seconds - lane.before_work, lane.seconds[part]
    lines = lane.lines.get(part, {})
    place = _place_to_name(lines, lost)
    share = percent(100 * lost / working)
    predicate = f"waits for {WAITS_FOR[part]} {share} of the time" + (
        f" at {place.where}" if place.where else ""
    )
    code = next((code for code in TOO_LITTLE_WORK if code in seen), "low-utilization")
    code = "stalls" if part == "checkpoint" else code

    # The run gains no more than the rank that loses least to this cause and to waiting for its peers.
    others = [other for other in run.timeline.lanes if other is not lane and run.timeline.ranks_in_step]
    saved = min([lost, *(other.seconds[part] + other.seconds["peers"] for other in others)])
    if waiting := sum(other.seconds["peers"] - lane.seconds["peers"] >= lost / 2 for other in others):
        code = "straggler"
        predicate += f", and {_the_others(waiting, len(others))} for it"

    sentences = [seen["stalls"].evidence] if "stalls" in seen else []
    sentences.append(_lost_to(lane, part, lines))
    # Python sees a GPU's queue empty only where it waits for results, so only then is its own wait the GPU's too.
    certain = lane.metered or lane.gpu_wait >= lane.seconds["compute"] / 2 > 0
    if certain:
        sentences.append(_without_that(run, saved))
    else:
        sentences.append(
            "The device does not report its activity, so it may have worked through its queue meanwhile."
        )
    step = advice.FOR_CAUSE[part]
    if part == "data":
        moments = device and device.samples.series("busy" if lane.metered else "mem_used")
        cpu = run.cpu_during(device.facts["node"], moments) if device and moments else None
        sentences.insert(-1, cpu_saturation(cpu, run.limits))
        step = advice.for_slow_loader(run, lane, lost, cpu)
    elif part == "gpu_call" and device and (device.memory_is_tight or run.figures.ran_out_of_memory):
        step = advice.fill_or_shrink(device, "torch.compile or CUDA graphs")
    gain = _gain(run, saved) if certain else None
    evidence = " ".join(filter(None, sentences))
    return Symptom(code, predicate, evidence, step, part, place.where, place.text, gain, lane.rank)


def _the_others(waiting: int, others: int) -> str:
    if waiting < others:
        return f"{waiting} of the other ranks {'waits' if waiting == 1 else 'wait'}"
    return "the other rank waits" if others == 1 else f"the other {others} ranks wait"


def _place_to_name(lines: Lines, seconds: float) -> Place:
    """Where the time is spread over many lines, none of them belongs in a headline."""
    place, spent = main_line(lines)
    return place if spent >= seconds / 4 else Place()


def _at(place: Place) -> str:
    return " ".join(
        filter(None, [place.where and f"at {place.where}", place.inside and f"in {place.inside}"])
    )


def _lost_to(lane: Lane, part: str, lines: Lines) -> str:
    place, spent = main_line(lines)
    whole, own = quantity(lane.seconds[part], "s"), quantity(spent, "s")
    sentence = f"{'The GPU lost' if lane.metered else 'It took'} {whole} while {_MEANWHILE[part]}"
    if not _at(place):
        return f"{sentence}."
    return (
        f"{sentence} {_at(place)}."
        if spent >= 0.95 * lane.seconds[part]
        else f"{sentence}; {own} was {_at(place)}."
    )


def _gain(run: RunEvidence, saved: float) -> float:
    return run.figures.seconds / max(run.figures.seconds - saved, 0.01 * run.figures.seconds)


def _without_that(run: RunEvidence, saved: float) -> str:
    """The length of a part of a run, or of one that was cut short, means nothing to the user."""
    info, seconds = run.recording.info, run.figures.seconds
    if "excerpt" in info or info.get("stopped_early") or run.figures.outcome.state != "finished":
        return f"Without that, it would go {_gain(run, saved):.1f} times as fast."
    shorter = seconds / _gain(run, saved)
    return f"Without that, the run would take {quantity(shorter, 's')} instead of {quantity(seconds, 's')}."


def _slow_start(run: RunEvidence, lane: Lane) -> Iterator[Symptom]:
    """Only what was seen at a line can be mended, and imports cannot. A run that goes on may yet outgrow its start."""
    if run.recording.info.get("stopped_early") or run.figures.outcome.state != "finished":
        return
    lines = {
        place: spent for place, spent in lane.lines.get("startup", {}).items() if place.inside != "import"
    }
    rows = lane.stack_rows
    # A rank that waits for another to prepare the data is not the one to mend.
    lost = (
        sum(lines.values())
        - rows["seconds"][
            (rows["activity"] == ACTIVITIES.index("peers")) & (rows["elapsed"] <= lane.before_work)
        ].sum()
    )
    if lost < max(_SHORTEST_START, 1.5 * run.limits.stall_time / 100 * run.figures.seconds):
        return
    compiling = rows["seconds"][rows["activity"] == ACTIVITIES.index("compile")].sum() >= lost / 2
    place = _place_to_name(lines, lost)
    what = "compiling" if compiling else "start-up"
    line = f" {quantity(main_line(lines)[1], 's')} of that was {_at(place)}." if _at(place) else ""
    yield Symptom(
        "low-utilization",
        f"waits {quantity(lost, 's')} for {what}" + (f" at {place.where}" if place.where else ""),
        f"That is {percent(100 * lost / run.figures.seconds)} of the run, without the imports.{line} "
        + _without_that(run, lost),
        advice.FOR_CAUSE["compile" if compiling else "startup"],
        "startup",
        place.where,
        place.text,
        _gain(run, lost),
        lane.rank,
    )


def slow_gpu_symptom(run: RunEvidence, lane: Lane) -> Symptom | None:
    """The rank that all others wait for although its GPU never waits: the GPU is slower, or has more to do."""
    others = [other.seconds["peers"] for other in run.timeline.lanes if other is not lane]
    if not run.timeline.ranks_in_step or not others or not lane.metered:
        return None
    working, saved = run.figures.seconds - lane.before_work, min(others) - lane.seconds["peers"]
    own_waits = sum(lane.seconds[part] for part in (*HOST_PARTS, "evaluate"))
    if 100 * saved < 2 * run.limits.stall_time * working or own_waits >= saved / 2:
        return None
    return Symptom(
        "straggler",
        f"is slower than its peers, and {_the_others(len(others), len(others))} for it",
        f"Its GPU works throughout, while they wait {percent(100 * saved / working)} of the time or more. "
        + _without_that(run, saved),
        "Check that the work is split evenly, and whether this GPU is throttled or shared.",
        gain=_gain(run, saved),
        rank=lane.rank,
    )


def with_what_python_did(symptom: Symptom, run: RunEvidence, lane: Lane) -> Symptom:
    """Add to a symptom that no wait explains what Python did meanwhile: it was elsewhere, or waited for the GPU."""
    rows = lane.stack_rows
    if not len(rows):
        return symptom
    share = lane.gpu_wait / max(run.figures.seconds - lane.before_work, 1e-6)
    if symptom.code != "idle" and symptom.cause != "startup":
        if share < 0.5:
            return symptom
        healthy = f"Python waits for the GPU {percent(100 * share)} of the time, which is healthy."
        return symptom._replace(evidence=f"{symptom.evidence} {healthy}", cause="gpu_wait")
    lines = {part: lane.lines.get(part, {}) for part in ("startup", *HOST_PARTS)}
    part = max(lines, key=lambda part: sum(lines[part].values()))
    place, spent = main_line(merged(lines.values()))
    if (not _at(place) and part == "startup") or sum(
        lines[part].values()
    ) < _LEAST_EXPLAINED * run.figures.seconds:
        return symptom
    meanwhile = f"For {quantity(spent, 's')} Python was {_at(place)}." if _at(place) else ""
    # Where the GPU is never used, the line says what ran instead, but a faster one would be no cure.
    starved = part in ("data", "io") and lane.device and run.reached(lane.device.id) is not False
    return symptom._replace(
        evidence=f"{symptom.evidence} {meanwhile}".strip(),
        advice=advice.FOR_CAUSE[part] if starved and symptom.code == "idle" else symptom.advice,
        cause=part,
        where=place.where,
        text=place.text,
    )
