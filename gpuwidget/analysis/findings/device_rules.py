"""The findings that a device's own samples show, whatever is known of the program."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gpuwidget.analysis.findings.advice import PREPROCESS, fill_or_shrink
from gpuwidget.analysis.findings.evidence import CpuUse, DeviceEvidence, RunEvidence, Symptom
from gpuwidget.analysis.naming import listed, percent
from gpuwidget.analysis.thresholds import Thresholds
from gpuwidget.analysis.timeline.devices import Series
from gpuwidget.metrics import POWER_CAP, THROTTLE_REASONS
from gpuwidget.units import quantity

_REAL_WORK = 30
"""Under this percentage, dips are noise and missing tensor activity is beside the point."""
_SEPARATE_JOBS = 600
"""Seconds. Bursts of work further apart than this are not one stalling loop."""
_FAR_BELOW = 0.8
"""A mean under this fraction of its threshold is low, whatever the median."""
_MOSTLY_UNUSED = 0.4
"""Work that spans less than this fraction of a run is more than start-up can excuse."""
_LONGEST_OVERHEAD = 60
"""Seconds. Imports and the exit may take this long on a cluster's file system, and the user cannot help that."""
_LIVE_WINDOW = 90
"""Seconds. An unfinished recording this short is a glimpse, which says nothing of start-up or the end."""
_LEAST_LAG = 10
"""Percentage points. Between barely active devices, a large ratio is noise."""


def device_symptoms(device: DeviceEvidence) -> list[Symptom]:
    """What each rule finds on one device."""
    if device.samples.contended:  # The others' turns would pass for dips and for too little work.
        rules = [_idle] if device.idle else [_throttled] if device.activity else []
    else:
        rules = [_idle] if device.idle else [_underused, _stalls, _no_tensor, _throttled]
        rules.append(_not_measurable)
    return [symptom for rule in rules if (symptom := rule(device))]


def lagging_devices(run: RunEvidence) -> Iterator[tuple[str, Symptom]]:
    """The devices that do less than their peers, by id. Only devices of one kind compare, and only on one metric."""
    peers = defaultdict(list)
    for device in run.devices.values():
        if (series := device.sm_active or device.busy) and not (device.idle or device.samples.contended):
            label = "SM" if device.sm_active else "busy"
            peers[device.facts["name"], device.facts["profile"], label].append((series.mean, device))
    for (_, _, label), group in peers.items():
        group.sort(key=lambda entry: entry[0])
        usual, typical = group[len(group) // 2]
        bar = usual * run.limits.straggler / 100
        for level, device in group:
            lags = level < bar and usual - level >= _LEAST_LAG
            series = (device.sm_active or device.busy) if lags else None
            # A device that starts a moment after the others does not lag.
            if series and (series.between(*typical.window).values < bar).sum() >= run.limits.min_samples:
                symptom = Symptom(
                    "straggler",
                    f"lags: {label} {percent(level)}, the others {percent(usual)}",
                    f"Its mean activity is {percent(100 * level / usual)} of the median of {len(group)} like devices.",
                    "Check that the work is split evenly, then this device's input, CPU binding and links.",
                )
                yield device.samples.id, symptom


def _idle(device: DeviceEvidence) -> Symptom | None:
    if not device.activity or (
        device.run.sampled_by_us and not device.facts["mine"]
    ):  # A log does not say whose a device is.
        return None
    memory = device.samples.series("mem_used").values
    held = f" ({quantity(memory.max(), 'B')} of memory in use)" if len(memory) else ""
    seen = f"Activity averaged {percent(device.activity.mean)} over {quantity(device.activity.seconds, 's')}."
    reached = device.run.reached(device.facts["device"])
    if reached:
        return Symptom(
            "idle",
            "is idle, though your code holds it",
            f"{seen} Your code reached the GPU{held} but ran next to nothing on it.",
            "Check that both the model and the batches are on this device, or release it.",
        )
    if reached is None:
        pick = " If this one was not yours, pick yours with devices= or --devices."
        whole_node = not (device.run.sampled_by_us or len(device.run.devices) == 1)
        return Symptom(
            "idle",
            "is idle",
            f"{seen} Whether your code reached the GPU cannot be told here{held}.",
            "Check that your code uses this device, or ask for fewer GPUs." + pick * whole_node,
        )
    return Symptom(
        "idle",
        "is idle: your code never reached it",
        f"{seen} No process of yours was seen on it.",
        "Check that your framework sees the GPU and that the model is moved to it, or ask for fewer GPUs.",
    )


def _underused(device: DeviceEvidence) -> Symptom | None:
    """Of the three ways to be underused, the first that applies is the most telling."""
    return _busy_but_empty(device) or _low_utilization(device) or _mostly_unused(device)


def _busy_but_empty(device: DeviceEvidence) -> Symptom | None:
    busy, sm_active = device.at_work(device.busy), device.at_work(device.sm_active)
    limits = device.limits
    if not (busy and sm_active and busy.mean >= limits.busy and sm_active.mean < limits.empty_sm_active):
        return None
    return Symptom(
        "busy-but-empty",
        f"is busy {percent(busy.mean)}, but SMs are active {percent(sm_active.mean)}",
        "A kernel is nearly always running, and it leaves most of the GPU unused: the kernels are too small.",
        fill_or_shrink(device, "fusing small operations"),
    )


def _stalls(device: DeviceEvidence) -> Symptom | None:
    # A device that waits inside a collective stays busy, and only its SM activity dips.
    signals = (device.at_work(series) for series in (device.busy, device.sm_active))
    return next(filter(None, (_dips(device, series) for series in signals if series)), None)


def _dips(device: DeviceEvidence, series: Series) -> Symptom | None:
    limits, top = device.limits, series.quantile(0.95)
    low = series.values < top * limits.dip_level / 100
    count = np.count_nonzero(low[1:] & ~low[:-1])
    if top < _REAL_WORK or count < max(1, limits.stall_count):
        return None
    period, lost = series.seconds / count, 100 * series.share(low)
    # A coarse log cannot show a short period, so dips that are few samples apart are frequent too.
    frequent = period <= limits.stall_period_seconds or len(low) / count <= 8
    if lost < limits.stall_time * (1 if frequent else 3) or period > _SEPARATE_JOBS:
        return None
    dips = series.where(low)
    evidence = (
        f"Activity drops from {percent(series.where(~low).mean)} to {percent(dips.mean)} "
        f"about every {quantity(period, 's')}, {count} times in all."
    )
    predicate = f"waits {percent(lost)} of the time"
    cpu = device.run.cpu_during(device.facts["node"], dips)
    if saturation := cpu_saturation(cpu, limits):
        evidence += f" {saturation}"
        advice = f"Data loading is the likely cause: ask for more cores, {PREPROCESS}"
    elif cpu and cpu.busiest >= limits.cpu_saturated:
        evidence += f" Meanwhile one process saturates a CPU core ({percent(cpu.busiest)})."
        advice = "Data loading is the likely cause: give the data loader more workers, and prefetch."
    else:
        evidence += " The host CPU is not saturated meanwhile." if cpu else ""
        advice = "Profile a few steps to see what it waits for: input, storage, the network or checkpoints."
        return Symptom("stalls", predicate, evidence, advice)
    return Symptom("stalls", f"{predicate}: check the data loader", evidence, advice)


def cpu_saturation(cpu: CpuUse | None, limits: Thresholds) -> str:
    """A sentence that says that all the program's cores were in use, or "" if they were not."""
    if not cpu or cpu.of_all_cores < limits.cpu_saturated:
        return ""
    return f"Meanwhile the host CPU is saturated: {percent(cpu.of_all_cores)} of {cpu.cores:.3g} core(s)."


def _low_utilization(device: DeviceEvidence) -> Symptom | None:
    limits = device.limits
    busy = device.at_work(device.busy)
    kept_busy = busy and busy.mean >= limits.busy
    for label, metric, whole, limit in (
        ("SM activity", "sm_active", device.sm_active, limits.sm_active),
        ("busy", "busy", device.busy, limits.busy),
    ):
        series = device.at_work(whole)
        # Pauses pull a healthy run's mean down a little, but not its median.
        if (
            series
            and series.mean < limit
            and (series.mean < _FAR_BELOW * limit or series.quantile(0.5) < limit)
        ):
            # The gauges show the mean of the whole time, so the headline must not seem to contradict them.
            level, overall = percent(series.mean), percent(device.samples.series(metric).mean)
            level += f" at work, {overall} overall" * (level != overall)
            return Symptom(
                "low-utilization",
                f"is underused: {label} {level}",
                f"That is the mean over {quantity(series.seconds, 's')} of work; {percent(limit)} or more is healthy.",
                fill_or_shrink(device, "fusing small operations" if kept_busy else "a faster input pipeline"),
            )
    return None


def _mostly_unused(device: DeviceEvidence) -> Symptom | None:
    whole = device.activity
    if not whole:
        return None
    if device.run.recording.interrupted and (
        device.window[1] == whole.elapsed[-1] or whole.seconds < _LIVE_WINDOW
    ):
        return None  # Work that is still under way may only just have begun.
    worked = whole.between(*device.window).seconds
    if worked >= _MOSTLY_UNUSED * whole.seconds or whole.mean >= device.limits.busy:
        return None
    if worked >= _MOSTLY_UNUSED * (whole.seconds - min(device.run.overhead, _LONGEST_OVERHEAD)):
        return None
    late = whole.between(0, device.window[0]).seconds > (whole.seconds - worked) / 2
    return Symptom(
        "low-utilization",
        f"worked for only {percent(100 * worked / whole.seconds)} of the time",
        f"All its work fell within {quantity(worked, 's')} of {quantity(whole.seconds, 's')}.",
        "Do what comes before and after in a job without a GPU, or look at the span that matters.",
        cause="startup" if late else None,
    )


def _no_tensor(device: DeviceEvidence) -> Symptom | None:
    tensor = device.at_work(device.known("tensor_active"))
    work = device.at_work(device.sm_active or device.busy)
    if not (tensor and work and work.mean >= _REAL_WORK and tensor.mean < device.limits.tensor_active):
        return None
    return Symptom(
        "no-tensor",
        "does not use its tensor cores",
        f"Tensor activity is {percent(tensor.mean)} while the GPU is {percent(work.mean)} active.",
        "This matters for deep learning only: there, try mixed precision (bf16) or TF32.",
    )


def _throttled(device: DeviceEvidence) -> Symptom | None:
    series = device.known("throttle")
    series = device.at_work(series) if device.activity else series
    if not series:
        return None
    bits = series.values.astype(np.int64)
    slowed = bits & sum(THROTTLE_REASONS) > 0
    held = 100 * series.share(slowed)
    if held < device.limits.throttled_time or slowed.sum() < max(1, device.limits.min_samples / 2):
        return None
    shares = {bit: series.share(bits & bit > 0) for bit in THROTTLE_REASONS}
    main = max(shares, key=shares.__getitem__)
    reasons = listed(
        f"{THROTTLE_REASONS[bit]} ({percent(100 * share)})" for bit, share in shares.items() if share
    )
    whose = "the shared board's" if device.facts["kind"] == "slice" else "the"
    return Symptom(
        "throttled",
        f"is throttled {percent(held)} of the time: {THROTTLE_REASONS[main]}",
        f"The driver held {whose} clock down for: {reasons}.",
        "Heavy work often reaches the power cap; if the limit is below the card's default, ask an administrator."
        if main == POWER_CAP
        else "Tell an administrator, since cooling or power supply may be at fault, and try another node.",
    )


def _not_measurable(device: DeviceEvidence) -> Symptom | None:
    # Counters need two readings, so the first rows of any recording may lack them.
    if device.samples.count < 3 or any(
        len(device.samples.series(metric).dt) for metric in ("busy", "sm_active")
    ):
        return None
    sliced = device.facts["kind"] == "slice"
    reason = device.run.why_missing(device.facts["device"], "sm_active" if sliced else "gpu_util") or ""
    # For a slice, our own sampler's reason already says what it would take.
    complete = sliced and device.run.sampled_by_us and bool(reason)
    how = "" if complete else "A slice needs GPM (Hopper and later) or DCGM (dcgm=True). "
    return Symptom(
        "not-measurable",
        "does not report its activity here",
        reason if complete else f"{reason} This does not mean idle.".strip(),
        f"{how}Time and memory are enough to compare runs."
        if sliced
        else "Run `gpuwidget doctor` on that machine, or include utilization in the log.",
    )
