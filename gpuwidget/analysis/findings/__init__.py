"""What holds a run back: the rules applied to every device and rank, with the most to be gained first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.findings.device_rules import device_symptoms, lagging_devices
from gpuwidget.analysis.findings.evidence import RunEvidence, Symptom
from gpuwidget.analysis.findings.memory_rules import memory_symptoms
from gpuwidget.analysis.findings.sharing_rules import sharing_symptoms
from gpuwidget.analysis.findings.waits import (
    TOO_LITTLE_WORK,
    wait_symptoms,
    with_what_python_did,
)
from gpuwidget.analysis.naming import device_names, listed
from gpuwidget.analysis.thresholds import Thresholds
from gpuwidget.analysis.timeline.parts import Lane
from gpuwidget.errors import Error
from gpuwidget.text import printable

CODES = (
    "shared",
    "idle",
    "memory-growth",
    "straggler",
    "busy-but-empty",
    "stalls",
    "throttled",
    "low-utilization",
    "memory-tight",
    "no-tensor",
    "not-measurable",
)
"""The order of importance among findings that have no gain."""

_RULES = (sharing_symptoms, device_symptoms, memory_symptoms)
_UNDERUSED = (*TOO_LITTLE_WORK, "busy-but-empty")
_MENDABLE = ("data", "checkpoint", "python", "io")


@dataclass(frozen=True)
class Finding:
    """One thing that holds a run back, with its evidence and a next step. docs/findings.md has the rules.

    Example:
        >>> finding = gw.load("run.parquet").findings()[0]
        >>> finding.cause, finding.where, round(finding.gain, 1)
        ('data', 'train.py:21', 1.7)
    """

    code: str
    """The kind, such as "stalls"."""
    device: str | None
    """The device's id, as in `Recording.devices`. It is None for a rank whose device is unknown."""
    place: str
    """The subject of the headline: "GPU 5", "Rank 1", or a node if all its devices have this finding."""
    headline: str
    """What is wrong, in one line."""
    evidence: str
    """The figures that show it."""
    advice: str
    """What to try next."""
    cause: str | None = None
    """What the GPU waited for: "data", "checkpoint", "startup", "python", "io" or "gpu_call". The healthy
    "gpu_wait" means that Python waited for the GPU instead."""
    where: str | None = None
    """The line of your code that the GPU waited for, such as "train.py:4"."""
    text: str | None = None
    """That line's source, without its strings and comments."""
    gain: float | None = None
    """The run's duration divided by what it would be without this cause; None if that is unknown."""
    rank: int | None = None
    """The rank of a distributed run that this is about."""

    @property
    def message(self) -> str:
        """The headline, the evidence and the advice, as one paragraph.

        Example:
            >>> print(run.findings()[0].message)
        """
        return f"{self.headline}. {self.evidence} {self.advice}"

    @property
    def gist(self) -> tuple[str, str | None, str | None]:
        """The code, the cause and the line. Two findings that share these say the same thing."""
        return self.code, self.cause, self.where

    def __repr__(self) -> str:
        return printable(f"<{self.code}: {self.message}>")


def find(figures: Figures, thresholds: Thresholds | None = None) -> list[Finding]:
    """The findings of each device and rank. Those with a gain come first, the largest at the top."""
    if not isinstance(thresholds, Thresholds | None):
        raise Error(f"thresholds takes a gpuwidget.Thresholds(busy=60, ...); got {thresholds!r}.")
    run = RunEvidence(figures, thresholds or figures.thresholds)
    seen = list(_symptoms(run))
    facts = {id_: device.facts for id_, device in run.devices.items()}
    names = device_names(list(facts.values()))
    sizes = Counter(one["node"] for one in facts.values())
    affected = Counter((facts[id_]["node"], one.code, one.cause) for id_, one in seen if id_)
    findings = []
    for id_, symptom in seen:
        code, node = symptom.code, facts[id_]["node"] if id_ else None
        if symptom.rank is not None:
            place = f"Rank {symptom.rank}"
        elif len(sizes) > 1 and affected[node, code, symptom.cause] == sizes[node] > 1:
            place = f"Node {node} (all {sizes[node]} GPUs)"
        else:
            place = names[id_ or ""]
        findings.append(Finding(code, id_, place, f"{place} {symptom.predicate}", *symptom[2:]))
    return in_order(findings)


def in_order(findings: Sequence[Finding]) -> list[Finding]:
    """The findings sorted by their gain, and then by the importance of their code."""
    return sorted(findings, key=lambda finding: (-(finding.gain or 0), CODES.index(finding.code)))


def _symptoms(run: RunEvidence) -> Iterator[tuple[str | None, Symptom]]:
    """Each symptom with its device's id. A wait on the timeline replaces the device's symptoms that it explains."""
    seen = {
        id_: {one.code: one for rules in _RULES for one in rules(device)}
        for id_, device in run.devices.items()
    }
    # Ranks that wait for each other blur their devices' activity, so there the timeline names the slow one.
    for id_, symptom in () if run.timeline.ranks_in_step else lagging_devices(run):
        seen[id_].pop("low-utilization", None)
        seen[id_][symptom.code] = symptom
    shown = {id_: dict(symptoms) for id_, symptoms in seen.items()}
    for lane in run.timeline.lanes if run.timeline.has_reports else ():
        device = lane.device.id if lane.device else None
        waits = wait_symptoms(run, lane, seen.get(device or "", {}))
        yield from ((device, symptom) for symptom in waits)
        # A rank whose device is unknown may be on any of them.
        for id_ in [device] if device else seen:
            shown[id_] = _left_to_say(run, lane, shown[id_], waits)
    yield from ((id_, symptom) for id_, symptoms in shown.items() for symptom in symptoms.values())


def _left_to_say(
    run: RunEvidence, lane: Lane, seen: dict[str, Symptom], waits: list[Symptom]
) -> dict[str, Symptom]:
    """A device's own symptoms that are explained neither by its waits nor by its peers."""
    waits_for_peers = 100 * lane.seconds["peers"] >= run.limits.stall_time * lane.working > 0
    explained = waits_for_peers or any(one.cause != "startup" for one in waits)
    left = {}
    for code, symptom in seen.items():
        if code in _UNDERUSED and (explained or (waits and symptom.cause == "startup")):
            continue
        telling = lane.device and code in (*TOO_LITTLE_WORK, "idle")
        left[code] = with_what_python_did(symptom, run, lane) if telling else symptom
    return left


def why_unjudged(figures: Figures) -> str | None:
    """Why an empty list of findings does not mean that the run is healthy; None if it does."""
    run = RunEvidence(figures, figures.thresholds)
    devices, least = run.devices.values(), run.limits.min_samples
    if not devices:
        return "There is no GPU to judge."
    if any(device.idle or device.at_work(device.activity) for device in devices):
        return None
    if (most := max(device.samples.count for device in devices)) < least:
        return f"Too few samples to judge: {most} of {least:g}."
    if working := [len(one.activity.between(*one.window).dt) for one in devices if one.activity]:
        return f"Too few samples of work to judge: {max(working)} of {least:g}."
    return "Too few samples have the GPU's activity to judge it."


def to_mend_first(findings: Sequence[Finding]) -> Finding | None:
    """A wait that the user could remove. While it is there, the run says little about the GPU that it needs."""
    return next((one for one in findings if one.cause in _MENDABLE and one.code != "idle"), None)


def merge_alike(findings: Sequence[Finding]) -> list[Finding]:
    """Of the findings that say the same thing, keep the first, and let it name the places of the others."""
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.gist].append(finding)
    merged = []
    for first, *rest in alike.values():
        if others := [finding.place for finding in rest if finding.place != first.place]:
            also = f"Likewise {listed(others)}: {len(rest) + 1} {'devices' if first.rank is None else 'ranks'} in all."
            first = replace(first, evidence=f"{first.evidence} {also}")
        merged.append(first)
    return merged
