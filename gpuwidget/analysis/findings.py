"""What holds a run back: the rules applied to every working device, and to devices against their peers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from gpuwidget.analysis.context import Context
from gpuwidget.analysis.naming import device_names, listed
from gpuwidget.analysis.observation import Observation, explained, percent
from gpuwidget.analysis.rules import Subject, observe
from gpuwidget.analysis.thresholds import Thresholds, default_thresholds
from gpuwidget.analysis.tracks import tracks
from gpuwidget.errors import Error
from gpuwidget.recording.model import Recording
from gpuwidget.text import printable

__all__ = ["CODES", "Finding", "Thresholds", "digest", "find", "why_unjudged"]

CODES = (
    "idle",
    "straggler",
    "busy-but-empty",
    "stalls",
    "throttled",
    "low-utilization",
    "memory-tight",
    "no-tensor",
    "not-measurable",
)
"""Most important first."""

_LEAST_LAG = 10
"""Percentage points. Between barely active devices, a large ratio is noise."""


@dataclass(frozen=True)
class Finding:
    """One thing that holds a device back, with its evidence and a next step. docs/findings.md has the rules."""

    code: str
    """The kind, such as "stalls"."""
    device: str
    """The device's id, as in `Recording.devices`."""
    place: str
    """What the headline calls the device: "GPU 5", or its node if all the node's devices have this finding."""
    headline: str
    evidence: str
    advice: str
    cause: str | None = None
    """What Python was doing, if known: "data", "io", "python", "gpu_call", or the healthy "gpu_wait"."""
    where: str | None = None
    """The line of your code that the GPU waited for, such as "train.py:4"."""

    @property
    def message(self) -> str:
        """The headline, the evidence and the advice."""
        return f"{self.headline}. {self.evidence} {self.advice}"

    def __repr__(self) -> str:
        return printable(f"<{self.code}: {self.message}>")


def find(recording: Recording, thresholds: Thresholds | None = None) -> list[Finding]:
    """A finding for each device and code, most important first."""
    if not isinstance(thresholds, Thresholds | None):
        raise Error(f"thresholds takes a gpuwidget.Thresholds(busy=60, ...); got {thresholds!r}.")
    limits, context = thresholds or default_thresholds(), Context(recording)
    subjects = [Subject(track, limits, context) for track in tracks(recording)]
    lagging = dict(_stragglers(subjects, limits))
    seen = [*lagging.items()] + [
        (subject, observation)
        for subject in subjects
        for observation in observe(subject)
        if not (observation.code == "low-utilization" and subject in lagging)
    ]
    names = device_names([subject.facts for subject in subjects])
    sizes = Counter(subject.facts["node"] for subject in subjects)
    affected = Counter((subject.facts["node"], observation.code) for subject, observation in seen)
    findings = []
    for subject, (code, predicate, evidence, advice, cause, where) in seen:
        device, node = subject.facts["device"], subject.facts["node"]
        whole_node = len(sizes) > 1 and affected[node, code] == sizes[node] > 1
        place = f"Node {node} (all {sizes[node]} GPUs)" if whole_node else names[device]
        findings.append(Finding(code, device, place, f"{place} {predicate}", evidence, advice, cause, where))
    return sorted(findings, key=lambda finding: CODES.index(finding.code))


def why_unjudged(recording: Recording, thresholds: Thresholds | None = None) -> str | None:
    """Why an empty list of findings does not mean that the run is healthy; None if it does."""
    limits, context = thresholds or default_thresholds(), Context(recording)
    subjects = [Subject(track, limits, context) for track in tracks(recording)]
    if not subjects:
        return "There is no GPU to judge."
    if any(subject.idle or subject.at_work(subject.presence) for subject in subjects):
        return None
    if (most := max(subject.track.size for subject in subjects)) < limits.min_samples:
        return f"Too few samples to judge: {most} of {limits.min_samples:g}."
    if working := [len(one.presence.between(*one.window).dt) for one in subjects if one.presence]:
        return f"Too few samples of work to judge: {max(working)} of {limits.min_samples:g}."
    return "Too few samples have the GPU's activity to judge it."


def digest(findings: Sequence[Finding]) -> list[Finding]:
    """One finding for each code: the first of `find`'s, which then names the other places too."""
    merged = []
    for _, group in groupby(findings, lambda finding: finding.code):
        first, *rest = group
        if others := [finding.place for finding in rest if finding.place != first.place]:
            also = f"Likewise {listed(others)}: {len(rest) + 1} devices in all."
            first = replace(first, evidence=f"{first.evidence} {also}")
        merged.append(first)
    return merged


def _stragglers(subjects: Sequence[Subject], limits: Thresholds) -> Iterator[tuple[Subject, Observation]]:
    """Only devices of one kind are peers, and only on one metric: other percentages do not compare."""
    peers = defaultdict(list)
    for subject in subjects:
        if (series := subject.sm_active or subject.busy) and not subject.idle:
            label = "SM" if subject.sm_active else "busy"
            peers[subject.facts["name"], subject.facts["profile"], label].append(
                (series.mean, series, subject)
            )
    for (_, _, label), group in peers.items():
        group.sort(key=lambda entry: entry[0])
        usual, _, typical = group[len(group) // 2]
        bar = usual * limits.straggler / 100
        for level, series, subject in group:
            # A device that starts a moment after the others does not lag.
            behind = (series.between(*typical.window).values < bar).sum()
            if level < bar and usual - level >= _LEAST_LAG and behind >= limits.min_samples:
                observation = Observation(
                    "straggler",
                    f"lags: {label} {percent(level)}, the others {percent(usual)}",
                    f"Its mean activity is {percent(100 * level / usual)} of the median of {len(group)} like devices.",
                    "Check that the work is split evenly, then this device's input, CPU binding and links.",
                )
                yield subject, explained(observation, subject.blame())
