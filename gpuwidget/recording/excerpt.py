"""Cuts a recording down to a named span or a cell."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuwidget.errors import Error
from gpuwidget.recording.model import Recording

INSIDE = 0.9
"""A sample counts for a span if this much of it lies inside, so a short span never gets its neighbour's figures."""
UNWINDING_SECONDS = 1.0
"""A span that ended longer than this before the run did is untouched by how the run ended."""


def matching_spans(recording: Recording, choice: str | int) -> pd.DataFrame:
    """Spans by name; else cells by execution count, source hash or first line."""
    spans = recording.spans
    number = str(choice).strip("[]")
    candidates = [
        spans["name"] == choice,
        spans["execution_count"] == (int(number) if number.isdecimal() else -1),
        spans["source_hash"] == choice,
        spans["text"] == choice,
    ]
    for found in candidates:
        if found.any():
            return spans[found]
    names = [repr(name) for name in spans["name"].unique()]
    offer = (
        f"it has {', '.join(names[:12])}{', …' if len(names) > 12 else ''}" if names else "it has no spans"
    )
    raise Error(f"The recording {recording.label!r} has no span or cell {choice!r}; {offer}.")


class SpanClock:
    """Maps elapsed time to the time spent inside some spans, counting their overlaps once."""

    def __init__(self, spans: NDArray[np.float64]) -> None:
        """`spans` has a row of start and end for each."""
        ordered = spans[np.argsort(spans[:, 0])]
        ends = np.maximum.accumulate(ordered[:, 1])
        starts = np.maximum(ordered[:, 0], np.concatenate([[-np.inf], ends[:-1]]))
        spent = np.cumsum(ends - starts)
        self.total = float(spent[-1])
        self._edges = np.column_stack([starts, ends]).ravel()
        self._spent = np.column_stack([np.concatenate([[0], spent[:-1]]), spent]).ravel()

    def __call__(self, elapsed: "pd.Series[float] | NDArray[np.float64]") -> NDArray[np.float64]:
        return np.asarray(np.interp(elapsed, self._edges, self._spent))

    def overlap(self, rows: pd.DataFrame) -> "pd.Series[float]":
        return pd.Series(self(rows["elapsed"]) - self(rows["elapsed"] - rows["dt"]), index=rows.index)

    def cut(self, rows: pd.DataFrame) -> pd.DataFrame:
        overlap = self.overlap(rows)
        inside = overlap >= INSIDE * rows["dt"]
        return rows.assign(elapsed=self(rows["elapsed"]), dt=overlap)[inside].reset_index(drop=True)


def excerpt(recording: Recording, choice: str | int) -> Recording:
    chosen = matching_spans(recording, choice)
    clock = SpanClock(chosen[["start", "end"]].to_numpy())
    samples = recording.samples
    device = samples["device"]
    # Energy is a total, so samples that are partly inside count in proportion; the last row takes the rest.
    before = samples["energy"].groupby(device, observed=True).ffill().groupby(device, observed=True).shift()
    steps = (samples["energy"] - before.fillna(0)) * clock.overlap(samples) / samples["dt"]
    kept = clock.cut(samples.assign(energy=steps.groupby(device, observed=True).cumsum()))
    last = kept[kept["energy"].notna()].drop_duplicates("device", keep="last")
    totals = steps.groupby(device, observed=True).sum()
    kept.loc[last.index, "energy"] = totals.reindex(last["device"]).to_numpy()

    spans = recording.spans.assign(start=clock(recording.spans["start"]), end=clock(recording.spans["end"]))
    processes = recording.processes[recording.processes["elapsed"] <= chosen["end"].max()]
    events = recording.events[recording.events["elapsed"].between(chosen["start"].min(), chosen["end"].max())]
    ended_before = chosen["end"].max() < recording.duration - UNWINDING_SECONDS
    return replace(
        recording,
        interrupted=recording.interrupted and not ended_before,
        info={key: fact for key, fact in recording.info.items() if not (key == "failure" and ended_before)},
        samples=kept,
        host=clock.cut(recording.host),
        spans=spans[spans["end"] > spans["start"]].reset_index(drop=True),
        processes=processes.assign(elapsed=clock(processes["elapsed"])),
        events=events.assign(elapsed=clock(events["elapsed"])),
        duration=clock.total,
    )
