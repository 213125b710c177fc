"""The finding that a device is not the program's alone."""

import math

from gpuwidget.analysis.findings.evidence import DeviceEvidence, Symptom
from gpuwidget.analysis.naming import percent
from gpuwidget.analysis.timeline.sharing import Sharing
from gpuwidget.units import quantity


def sharing_symptoms(device: DeviceEvidence) -> list[Symptom]:
    """Whether other processes were on the device, or may have been."""
    sharing = device.samples.sharing
    if not sharing or not sharing.notable:
        return []
    if sharing.kind == "unmatched":
        return [_unmatched(device, sharing)]
    others, they = (
        ("another process", "It") if sharing.others == 1 else (f"{sharing.others} other processes", "They")
    )
    sizes = [f"{they} held {_memory(device, sharing)}"] * bool(sharing.others_memory)
    if sharing.kind == "absent":
        return [
            Symptom(
                "shared",
                f"is used by {others}, and none of yours was seen on it",
                ". ".join([*sizes, "The device's activity and memory are not your program's."]),
                "Check that your code reaches this GPU, or choose a free one. If that is your own work, started "
                "elsewhere, record it with `gpuwidget record -o FILE -- COMMAND`.",
            )
        ]
    mine = device.memory.held
    sizes += [f"{'yours' if sizes else 'Yours'} held {quantity(mine, 'B')}"] * (not math.isnan(mine))
    when = f" for {percent(100 * sharing.share)} of the time" * (sharing.share < 0.9)
    return [
        Symptom(
            "shared",
            f"is shared with {others}{when}",
            " ".join(filter(None, ["; ".join(sizes) + "." * bool(sizes), _activity(device, sharing)])),
            "Run on a GPU or slice of your own to learn your program's speed and what it needs."
            if sharing.competed
            else "If that is an old kernel or job of yours, end it to free the memory.",
        )
    ]


def _memory(device: DeviceEvidence, sharing: Sharing) -> str:
    total = device.facts["mem_total"]
    return quantity(sharing.others_memory, "B") + (f" of {quantity(total, 'B')}" if total > 0 else "")


def _activity(device: DeviceEvidence, sharing: Sharing) -> str:
    if not sharing.competed:
        return "Only your program worked on it."
    if not sharing.busy_known:
        return (
            "The driver does not say whose work the device's activity and energy are, so they are left out."
        )
    own = device.samples.series("busy").mean
    return f"Your processes kept it busy {percent(own)} of the time, in turns with others. Your energy is unknown."


def _unmatched(device: DeviceEvidence, sharing: Sharing) -> Symptom:
    held = f", which held {_memory(device, sharing)}," * bool(sharing.others_memory)
    return Symptom(
        "shared",
        "may be someone else's: pids cannot be matched here",
        f"The driver gives pids from outside this container, so whether its processes{held} are yours "
        "cannot be told. Nothing is concluded from its activity or memory.",
        "Name your GPU with --devices or devices=, or start the container with only that one."
        if device.facts["assumed"]
        else "It has more processes at work than your program is known to have. Start the container with "
        "--pid=host to tell them apart, or pick another GPU with --devices or devices=.",
    )
