"""Sorts runs into repeats, and says where repeats do not look alike."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from gpuwidget.analysis.description import hardware, started
from gpuwidget.analysis.naming import listed, quoted
from gpuwidget.analysis.runs.search import natural
from gpuwidget.errors import Error
from gpuwidget.recording.blocks import changed
from gpuwidget.recording.model import Recording

Groups = Mapping[str, Sequence[Recording]]
"""The repeats of each label."""

_COUNTER = re.compile(r"(?:^|[._-]|[._-]?(?:repeat|rep|run|seed|try)[._-]?|[._-]r)\d+$", re.IGNORECASE)
REPEAT_TAGS = ("repeat", "rep", "seed")
"""Tags whose values may differ between repeats."""


def group(recordings: Sequence[Recording], by: str | None, *, ordered: bool) -> dict[str, list[Recording]]:
    """Runs of one label are repeats, unless their hardware or their value of the tag `by` differs."""
    if by is not None and not (isinstance(by, str) and any(by in run.tags for run in recordings)):
        tags = listed(repr(tag) for run in recordings for tag in run.tags)
        raise Error(f"No run has the tag {by!r}; {f'they have {tags}' if tags else 'they have no tags'}.")
    kinds = [hardware(run) for run in recordings]
    if by:  # The labels of a sweep also hold the tag, so the hardware is kept short.
        kinds = list(map(short_hardware(kinds).__getitem__, kinds))
    marks = [
        (kind, f"{by}={tag_value(run, by)}" if by else "")
        for kind, run in zip(kinds, recordings, strict=True)
    ]
    seen = defaultdict(set)
    for run, mark in zip(recordings, marks, strict=True):
        seen[run.label].add(mark)
    groups = defaultdict(list)
    for run, mark in zip(recordings, marks, strict=True):
        telling = [part for at, part in enumerate(mark) if len({one[at] for one in seen[run.label]}) > 1]
        label = f"{run.label} ({', '.join(telling)})" if telling else run.label
        groups[label].append(changed(run, label=label))
    return dict(groups if ordered else sorted(groups.items(), key=lambda item: _place(item[1][0], by)))


def split_versions(groups: Groups, *, ordered: bool) -> dict[str, list[Recording]] | None:
    """Give new labels to runs that all share one, as a before and an after recorded to one path do.

    Nobody compares a run with only its own repeats, so the runs are taken for versions. The result is None if
    there are other labels, or if tags or numbered files show that the runs really are repeats.
    """
    (label, runs), *others = groups.items()
    if others or any(run.tags != runs[0].tags for run in runs):
        return None
    times = [started(run) for run in runs]
    # Where the times do not tell, the names do: an older file is moved aside to a numbered name.
    by_age = sorted(
        runs, key=lambda run: (run.path is None or run.path.stem == label, natural(str(run.path)))
    )
    if all(times):
        by_age.sort(key=lambda run: times[runs.index(run)] or 0)
    names = _file_names(runs)
    if len(names) == len(runs):
        names = [name.removesuffix(".journal").removesuffix(".parquet") for name in names]
        stems = [_stem(f"{name}.parquet") for name in names]
        if len(set(stems)) > 1 and all(stems):
            names = stems
        elif label not in names and not (ordered and len(runs) == 2):
            return None
        elif label in names and len(runs) == 2:
            names = [f"{label} ({('before', 'after')[by_age.index(run)]})" for run in runs]
    elif len(runs) == 2 and (times[0] != times[1] or runs[0].duration != runs[1].duration):
        names = [f"{label} ({('before', 'after')[by_age.index(run)]})" for run in runs]
    else:
        return None
    split = defaultdict(list)
    for run in runs if ordered else by_age:
        split[names[runs.index(run)]].append(changed(run, label=names[runs.index(run)]))
    return dict(split)


def short_hardware(kinds: Collection[str]) -> dict[str, str]:
    """A shorter name for each kind of hardware. Slices drop the GPU model if that whole GPU is among the kinds."""
    models = {kind.rpartition(" of ")[2].rpartition(" × ")[2] for kind in kinds}
    short = len(models) == 1 and models <= set(kinds)
    return {kind: kind.partition(" of ")[0] if short else kind for kind in kinds}


def tag_value(run: Recording, tag: str) -> str:
    """A run's tag as text, so that 32 from Python equals "32" from the command line."""
    return str(run.tags.get(tag, "none"))


def _place(run: Recording, by: str | None) -> tuple[object, ...]:
    """A key that sorts one whole GPU first, then slices from the largest, then runs on several GPUs."""
    devices = run.working_devices
    share = devices["gpu_share"].sum()
    whole = devices["kind"].tolist() == ["gpu"]
    return (not whole, max(share, 1), -share, natural(tag_value(run, by) if by else ""), natural(run.label))


def unlike_repeats(groups: Groups) -> Iterator[tuple[bool, str]]:
    """A sentence for each way in which repeats differ, and whether it is likely to matter."""
    by_tag = defaultdict(list)
    by_name: dict[bool, dict[str, list[str]]] = defaultdict(dict)
    for label, runs in groups.items():
        tags = [
            tag
            for tag in dict.fromkeys(tag for run in runs for tag in run.tags)
            if len({tag_value(run, tag) for run in runs}) > 1
        ]
        for tag in tags:
            by_tag[tag].append(label)
        names = _file_names(runs)
        stems = {_stem(name) for name in names} - {""}
        if len(names) > 1 and not tags and (len(stems) > 1 or not all(map(label.startswith, stems))):
            by_name[len(stems) > 1][label] = names
    for tag, labels in by_tag.items():
        values = sorted({tag_value(run, tag) for label in labels for run in groups[label]}, key=natural)
        yield (
            tag not in REPEAT_TAGS,
            f"The repeats of {quoted(labels)} differ in the tag {tag} ({listed(values)}). "
            f"To split them, give by={tag!r} (--by {tag}).",
        )
    for matters, found in by_name.items():
        yield (
            matters,
            f"The repeats of {quoted(found)} are files of different names, such as "
            f"{listed(next(iter(found.values()))[:2])}; a label stays when its file is renamed. "
            "To split them, pass a dict of labels and files (--label for each).",
        )


def _file_names(runs: Sequence[Recording]) -> list[str]:
    """The runs' distinct paths, without the folder that they share."""
    paths = list(dict.fromkeys(run.path.absolute() for run in runs if run.path))
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return [str(path.relative_to(root)) for path in paths]


def _stem(name: str) -> str:
    """A file's name without the numbers of repeats: full.2.parquet and rep2/full.parquet both give "full"."""
    parts = Path(name.removesuffix(".journal")).with_suffix("").parts
    return "/".join(filter(None, (_COUNTER.sub("", part) for part in parts)))
