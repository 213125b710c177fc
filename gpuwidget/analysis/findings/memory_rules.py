"""The findings about a device's memory."""

from gpuwidget.analysis.findings.evidence import DeviceEvidence, Symptom
from gpuwidget.analysis.naming import percent
from gpuwidget.recording.speed import STEP_UNITS
from gpuwidget.units import quantity


def memory_symptoms(device: DeviceEvidence) -> list[Symptom]:
    """Whether the device's memory is full, and whether it will be."""
    return [symptom for symptom in (_growing(device), _tight(device)) if symptom]


def _growing(device: DeviceEvidence) -> Symptom | None:
    growth = device.memory.growth
    if not growth or not device.known("mem_used"):
        return None
    total = device.facts["mem_total"]
    room = total - device.others_memory - growth.level
    steps = next((one for one in device.run.timeline.speeds if one.unit in STEP_UNITS and one.rate > 0), None)
    per_step = f", which is {quantity(growth.rate / steps.rate, 'B')} a step" if steps else ""
    per_step = per_step if steps and growth.rate / steps.rate >= 1 << 20 else ""
    evidence = f"It rose steadily to {quantity(growth.level, 'B')}{per_step}."
    if room > 0 and not device.run.figures.ran_out_of_memory:
        left = room / growth.rate
        when = quantity(growth.end + left, "s")
        evidence += f" At this rate the device's {quantity(total, 'B')} will be full {when} into the run"
        if steps:
            done = steps.rows["amount"][steps.rows["elapsed"] <= growth.end].sum()
            evidence += f", at about step {float(f'{done + left * steps.rate:.2g}'):,.0f}"
        evidence += "."
    return Symptom(
        "memory-growth",
        f"fills up: its memory grows by {quantity(60 * growth.rate, 'B')} a minute",
        evidence,
        "Look for tensors that outlive their step, such as a list of losses or outputs, and keep .item() or "
        ".detach().cpu() of them instead.",
    )


def _tight(device: DeviceEvidence) -> Symptom | None:
    total, memory = device.facts["mem_total"], device.memory
    remedy = "smaller batches, mixed precision or activation checkpointing."
    # One allocation can be too large for a nearly empty device, but among several only a full one is suspect.
    suspect = len(device.run.devices) == 1 or device.is_full(memory.held + device.others_memory)
    if suspect and device.run.figures.ran_out_of_memory:
        peak = f" The peak was {quantity(memory.held, 'B')} of {quantity(total, 'B')}."
        evidence = "An allocation failed." + (peak if memory.held > 0 and total > 0 else "")
        if device.others_memory > memory.held / 10:
            evidence += f" Other processes held {quantity(device.others_memory, 'B')}."
            remedy = f"a GPU of your own, or else {remedy}"
        return Symptom("memory-tight", "ran out of memory", evidence, f"Use {remedy}")
    if not (device.memory_is_tight and device.known("mem_used")):
        return None
    basis = (
        f"by {memory.framework}'s own count and with the context"
        if memory.framework
        else "with what frameworks hold in reserve"
    )
    return Symptom(
        "memory-tight",
        f"is nearly out of memory: {percent(100 * memory.needed / total)} full",
        f"The peak was {quantity(memory.needed, 'B')} of {quantity(total, 'B')}, {basis}.",
        f"If allocations fail, use {remedy}",
    )
