"""Turns what `compare` was given into recordings, each cut to its span."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from gpuwidget.analysis.compare.notebooks import match_cells
from gpuwidget.analysis.naming import listed
from gpuwidget.analysis.outcome import outcome
from gpuwidget.analysis.runs.search import find_runs
from gpuwidget.errors import Error
from gpuwidget.loading import load
from gpuwidget.progress import with_progress
from gpuwidget.recording.blocks import changed
from gpuwidget.recording.excerpt import matching_spans
from gpuwidget.recording.model import Recording, SpanChoice


@dataclass(frozen=True)
class Given:
    """A recording, a file, a folder or a glob, with the keywords to load it with."""

    source: Any
    keywords: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Inputs:
    """The runs to compare, and what was learnt while reading them."""

    recordings: list[Recording] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Why each file of a folder was left out."""
    ordered: bool = True
    """Whether the user chose which run is first."""
    excerpt: str | None = None
    """What the runs were cut to, in words."""
    notes: list[str] = field(default_factory=list)
    labelled: bool = False
    """Whether the user gave labels for this comparison."""
    cells_compared: str | None = None
    """The sentence that says which cells of notebooks were matched, if any were."""
    mismatch: str | None = None
    """Why the runs' durations do not compare, if they are of notebooks that could not be matched."""


def gather(runs: Sequence[Any], span: SpanChoice | Sequence[SpanChoice]) -> Inputs:
    """Read the runs, and cut each to its span. Without a span, notebooks are cut to the cells that they share.

    A file that cannot be read is an Error if the user named it, and only a note if it was found in a folder.
    """
    given = [one if isinstance(one, Given) else Given(one) for one in _unpacked(runs)]
    spans = [span] * len(given) if isinstance(span, str) or not isinstance(span, Sequence) else span
    if len(spans) != len(given):
        raise Error(f"Give one span for all runs or one for each; got {len(spans)} for {len(given)} runs.")
    found = [_files(one.source) for one in given]
    inputs = Inputs(
        ordered=not found or found[0] is None, labelled=any(one.keywords.get("label") for one in given)
    )
    jobs = [
        (replace(one, source=source), choice, files is not None)
        for one, choice, files in zip(given, spans, found, strict=True)
        for source in files or [one.source]
    ]
    chosen = []
    for one, choice, among_many in with_progress(jobs, "Reading runs"):
        try:
            whole = _recording(one)
            if not whole.duration > 0 and outcome(whole).state == "finished":
                raise Error(f"The run {whole.label!r} has no duration to compare. For a log, pass duration=.")
        except Error as error:
            if not among_many:
                raise
            inputs.unreadable.append(str(error))
            continue
        if choice is not None and _reached(whole, choice):
            chosen.append(matching_spans(whole, choice)[["name", "source_hash"]])
            whole = whole.during(choice)
            if not whole.duration > 0 and outcome(whole).state == "finished":
                raise Error(f"The span {choice!r} of the run {whole.label!r} has no duration to compare.")
        inputs.recordings.append(whole)
    if len(inputs.recordings) < 2:
        count = f"A comparison needs two runs or more; got {len(inputs.recordings)}."
        raise Error(" ".join([count, *inputs.unreadable[:1]]))
    if chosen:
        inputs.excerpt = listed(repr(name) for rows in chosen for name in rows["name"].unique())
        inputs.notes = [f"Compared within {inputs.excerpt}.", *_span_notes(chosen)]
    else:
        inputs.recordings, inputs.excerpt, inputs.cells_compared, inputs.mismatch = match_cells(
            inputs.recordings
        )
    return inputs


def _unpacked(runs: Sequence[Any]) -> Sequence[Any]:
    """A single argument may hold all the runs: a list, a dict by label, or rows of `gw.runs`."""
    if len(runs) != 1:
        return runs
    if isinstance(runs[0], pd.DataFrame) and "path" in runs[0] and "state" in runs[0]:  # from `runs`
        return list(runs[0]["path"][runs[0]["state"] != "unreadable"])
    if isinstance(runs[0], Mapping):
        return [Given(run, {"label": str(label)}) for label, given in runs[0].items() for run in _each(given)]
    return _each(runs[0])


def _each(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _files(source: Any) -> list[Path] | None:
    """The recordings in a folder or a glob, or None if the source is a single run, as a folder of logs is."""
    if not isinstance(source, str | os.PathLike):
        return None
    return find_runs(source) or None


def _recording(given: Given) -> Recording:
    if isinstance(given.source, str | os.PathLike):
        return load(given.source, lazy=True, **given.keywords)
    recording = getattr(given.source, "recording", given.source)  # a recorder or a panel
    if not isinstance(recording, Recording):
        raise Error(f"compare takes recordings or paths; got {type(given.source).__name__}.")
    return changed(recording, **given.keywords)


def _reached(recording: Recording, choice: str | int) -> bool:
    """Whether the run got as far as the span. If it finished without one, the name is wrong, which is an Error."""
    try:
        matching_spans(recording, choice)
    except Error:
        if outcome(recording).state == "finished":
            raise
        return False
    return True


def _span_notes(chosen: Sequence[Any]) -> list[str]:
    said = []
    if len(counts := sorted({len(rows) for rows in chosen})) > 1:
        said.append(
            f"It did not occur equally often in the runs ({listed(map(str, counts))} times), and its times add up."
        )
    sources = [frozenset(rows["source_hash"].dropna()) for rows in chosen]
    if all(sources):
        said.append(
            "The cells have the same source." if len(set(sources)) == 1 else "The cells' source differs."
        )
    return said
