"""The findings atop the panel, and the forecast below it.

A headline must agree with the gauge beside it, so it rests on the last few seconds. To keep a passing dip from
raising one, it must have held in the same few seconds before those too.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.totals import COLUMN, Totals
from gpuwidget.analysis.findings import Finding, find, in_order, merge_alike
from gpuwidget.analysis.forecast import recommendation
from gpuwidget.analysis.outcome import OUT_OF_MEMORY
from gpuwidget.analysis.thresholds import default_thresholds
from gpuwidget.analysis.timeline.devices import SampledDevice
from gpuwidget.live.entries import Entry
from gpuwidget.live.journal_run import JournalRun
from gpuwidget.live.rows import add_to
from gpuwidget.metrics import ACTIVITY
from gpuwidget.recording.clock import Floats
from gpuwidget.recording.excerpt import excerpt_between
from gpuwidget.units import quantity

WINDOW_SECONDS = 8.0
STALL_WINDOWS = (18.0, 120.0)
"""Stalls take several dips to show. The short window finds frequent ones soon, and the long one rare ones."""
LONGEST_WINDOW = 300.0
SHORTEST_CELL = 10.0
_LEVELS = ("idle", "low-utilization", "straggler")
"""A few seconds inside a dip look like these."""
_LEVEL_SLACK = 5.0
"""Points by which a level may drift before the findings are made anew."""
_FEWEST_SAMPLES = 6
_FORECAST_SECONDS = 20.0


def diagnose_whole(figures: Figures) -> dict[str, Any]:
    """The findings and the forecast of a finished run."""
    findings = find(figures)
    return _describe("Whole run", findings) | {"forecast": recommendation(figures, findings)}


def _describe(subject: str, found: Sequence[Finding]) -> dict[str, Any]:
    findings = [finding for finding in found if finding.code != "not-measurable"]  # the device's view says it
    return {
        "subject": subject,
        "findings": [
            {"headline": finding.headline, "evidence": finding.evidence, "advice": finding.advice}
            for finding in merge_alike(in_order(findings))
        ],
        "flagged": {
            one.device: one.code for one in findings if one.device and one.code in ("straggler", "idle")
        },
    }


class LiveDiagnosis:
    def __init__(self, run: JournalRun, *, of_this_kernel: bool) -> None:
        self._run, self._of_this_kernel = run, of_this_kernel
        self._limits = replace(default_thresholds(), min_samples=_FEWEST_SAMPLES, stall_count=3)
        self._findings: dict[str, Any] = _describe("", [])
        self._forecast: str | None = None
        self._judged: object = None
        self._judged_levels: Floats = np.empty(0)
        self._forecast_of: object = None

    def update(self) -> dict[str, Any]:
        run = self._run
        if not run.working:
            return _describe("", []) | {"forecast": None}
        cells = run.entries.cells() if self._of_this_kernel else []
        running = cells[-1] if cells and cells[-1].running else None
        long_cell = next((cell for cell in reversed(cells) if self._length(cell) >= SHORTEST_CELL), None)
        width = max(WINDOW_SECONDS, (_FEWEST_SAMPLES + 1) * run.interval)
        levels = self._levels(run.now - width, run.now)
        # A GPU at rest between cells is no fault.
        expected = not self._of_this_kernel or (running is not None and self._length(running) >= 2 * width)
        at_rest = not expected and not (levels > self._limits.idle).any()
        if at_rest or run.state.end:
            ended = long_cell if long_cell and not long_cell.running else None
            if self._judged != (situation := ("ended", ended)):
                self._findings = self._of_cell(ended) if ended else _describe("", [])
        else:
            # Findings are costly, and seldom change while the levels stay.
            before = self._levels(run.now - 2 * width, run.now - width)
            both = np.nan_to_num([levels, before], nan=-2 * _LEVEL_SLACK)
            troubled = [id_ for id_, state in run.state.devices.items() if state.problem]
            situation = running, expected, troubled, both.shape, run.now // width  # type: ignore[assignment]
            if self._judged != situation or (abs(both - self._judged_levels) >= _LEVEL_SLACK).any():
                self._findings = self._of_last_seconds(width, running, expected=expected)
                self._judged_levels = both
        self._judged = situation
        self._update_forecast(long_cell)
        return self._findings | {"forecast": self._forecast}

    def _length(self, cell: Entry) -> float:
        return (self._run.now if cell.latest.end is None else cell.latest.end) - cell.start

    def _levels(self, start: float, end: float) -> Floats:
        """A row for each working device, with the mean of each measure of activity."""
        totals = Totals(len(self._run.numbers))
        for rows in self._run.rows_between(max(start, self._run.history.merged_until), end):
            add_to(totals, rows)
        return totals.by_device(self._run.working, end - start)[0][:, [COLUMN[name] for name in ACTIVITY]]

    def _of_cell(self, cell: Entry) -> dict[str, Any]:
        end = cell.start + self._length(cell)
        start = max(cell.start, end - LONGEST_WINDOW, self._run.history.merged_until)
        if end - start < SHORTEST_CELL:
            return _describe("", [])
        part = f", its last {quantity(end - start, 's')}" if start > cell.start else ""
        return _describe(
            f"Earlier, in cell [{cell.latest.execution_count}]{part}",
            find(Figures(self._run.window(start, end))),
        )

    def _of_last_seconds(self, width: float, cell: Entry | None, *, expected: bool) -> dict[str, Any]:
        now = self._run.now
        recent = self._run.recent(now - max(2 * width, STALL_WINDOWS[-1]))

        def between(start: float, end: float) -> list[Finding]:
            found = find(Figures(excerpt_between(recent, max(0, start), max(0, end))), self._limits)
            # Whatever a window happens to begin with would pass for its start-up.
            return [one for one in found if one.cause != "startup" or not one.gain]

        left_out = ("stalls", "memory-growth", "not-measurable", *(() if expected else ("idle",)))
        found, seconds = [one for one in between(now - width, now) if one.code not in left_out], width
        if found:
            held = {(one.code, one.device) for one in between(now - 2 * width, now - width)}
            found = [one for one in found if (one.code, one.device) in held]
        whole = Figures(recent)
        if any(memory.growth for memory in whole.memory.values()):
            found += [one for one in find(whole, self._limits) if one.code == "memory-growth"]
        if dipping := {one.id for one in whole.timeline.devices if self._still_dips(one, now)}:
            for length in reversed(STALL_WINDOWS):
                length = min(length, self._length(cell) if cell else now)
                if stalls := [
                    one
                    for one in between(now - length, now)
                    if one.code == "stalls" and one.device in dipping
                ]:
                    found = [one for one in found if not (one.device in dipping and one.code in _LEVELS)]
                    found, seconds = found + stalls, length
                    break
        # A device in trouble has a notice, and no present values to judge.
        found = [one for one in found if not (one.device and self._run.state.devices[one.device].problem)]
        last = f"last {seconds:.0f} s"
        if cell and self._length(cell) >= seconds:  # else the cell before it may be the cause
            return _describe(f"Cell [{cell.latest.execution_count}], {last}", found)
        return _describe(last.capitalize(), found)

    def _still_dips(self, device: SampledDevice, now: float) -> bool:
        """Whether its activity has gone up or down about as recently as its rhythm would have it."""
        for series in (device.series("busy"), device.series("sm_active")):
            if len(series.dt):
                low = series.values < series.quantile(0.95) * self._limits.dip_level / 100
                turns = series.elapsed[1:][low[1:] != low[:-1]]
                gaps = np.diff(turns)[-8:]
                # A turn after a stretch far longer than its like starts something new, and revives no old dips.
                in_step = len(gaps) >= 3 and gaps[-1] <= max(6.0, 2 * gaps[-3::-2].max())
                if in_step and now - turns[-1] <= max(6.0, 1.2 * np.quantile(gaps, 0.8)):
                    return True
        return False

    def _update_forecast(self, cell: Entry | None) -> None:
        """Memory must fit at its peak, however long ago that was, and never fits after it has run out."""
        run = self._run
        since = [entry for entry in run.entries.values() if cell is None or entry.start >= cell.start]
        errors = [entry.latest.error for entry in since if entry.latest.error]
        growing = cell is None or cell.running
        peak = run.peak_memory(since if cell else None)
        situation = (
            cell,
            errors,
            peak and round(math.log(peak, 1.05)),
            growing and run.now // _FORECAST_SECONDS,
        )
        if situation == self._forecast_of:
            return
        self._forecast_of, self._forecast = situation, None
        start, end = (cell.start, cell.start + self._length(cell)) if cell else (0, run.now)
        start = max(start, end - LONGEST_WINDOW, run.history.merged_until)
        if (
            (cell or not self._of_this_kernel)
            and end - start >= SHORTEST_CELL
            and not set(errors) & set(OUT_OF_MEMORY)
        ):
            self._forecast = recommendation(Figures(run.window(start, end)), peak_memory=peak)
