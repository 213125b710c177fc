"""Sorts runs into repeats, and says where repeats do not look alike."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuwidget.analysis.description import hardware
from gpuwidget.analysis.naming import listed, quoted
from gpuwidget.analysis.runs.search import natural
from gpuwidget.errors import Error
from gpuwidget.recording.model import Recording

Groups = Mapping[str, Sequence[Recording]]

_COUNTER = re.compile(r"(?:^|[._-]|[._-]?(?:repeat|rep|run|seed|try)[._-]?|[._-]r)\d+$", re.IGNORECASE)
REPEAT_TAGS = ("repeat", "rep", "seed")


def group(recordings: Sequence[Recording], by: str | None, *, ordered: bool) -> dict[str, list[Recording]]:
    """Runs of one label are repeats, unless their hardware or their value of the tag `by` differs."""
    if by is not None and not (isinstance(by, str) and any(by in run.tags for run in recordings)):
        tags = listed(repr(tag) for run in recordings for tag in run.tags)
        raise Error(f"No run has the tag {by!r}; {f'they have {tags}' if tags else 'they have no tags'}.")
    kinds = [hardware(run) for run in recordings]
    if by:  # a sweep's labels are long enough as it is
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
        groups[label].append(replace(run, label=label))
    return dict(groups if ordered else sorted(groups.items(), key=lambda item: _place(item[1][0], by)))


def short_hardware(kinds: Collection[str]) -> dict[str, str]:
    """Beside its whole GPU, a slice needs no model's name."""
    models = {kind.rpartition(" of ")[2].rpartition(" × ")[2] for kind in kinds}
    short = len(models) == 1 and models <= set(kinds)
    return {kind: kind.partition(" of ")[0] if short else kind for kind in kinds}


def tag_value(run: Recording, tag: str) -> str:
    """As text, since the command line stores 32 as "32"."""
    return str(run.tags.get(tag, "none"))


def _place(run: Recording, by: str | None) -> tuple[object, ...]:
    """One whole GPU first, then slices from the largest, then several GPUs."""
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
    paths = list(dict.fromkeys(run.path.absolute() for run in runs if run.path))
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return [str(path.relative_to(root)) for path in paths]


def _stem(name: str) -> str:
    """Without what only counts repeats, as in full.2.parquet or rep2/full.parquet."""
    parts = Path(name.removesuffix(".journal")).with_suffix("").parts
    return "/".join(filter(None, (_COUNTER.sub("", part) for part in parts)))
