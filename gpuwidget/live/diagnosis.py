"""The findings atop the panel, the bar of where the time goes, and the forecast below them.

They are of the present stretch: the running cell, or else the time since the last one. No window reaches back
beyond that, so the pauses between cells are never taken for stalls.

A headline about a device's level must agree with the gauge beside it, so it rests on the last few seconds. To keep
a passing dip from raising one, it must have held in the same few seconds before those too. What the GPU waits for
rests on a longer window, since Python's stack is sampled only about once a second.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.totals import COLUMN, Totals
from gpuwidget.analysis.findings import Finding, find, in_order, merge_alike
from gpuwidget.analysis.findings.waits import TOO_LITTLE_WORK, WAITS_FOR
from gpuwidget.analysis.forecast import recommendation
from gpuwidget.analysis.outcome import OUT_OF_MEMORY
from gpuwidget.analysis.thresholds import Thresholds, default_thresholds
from gpuwidget.analysis.timeline.devices import SampledDevice
from gpuwidget.live.breakdowns import SHORTEST_SECONDS, Parts, describe_breakdown
from gpuwidget.live.entries import Entry
from gpuwidget.live.journal_run import JournalRun
from gpuwidget.live.rows import add_to
from gpuwidget.metrics import ACTIVITY
from gpuwidget.recording.clock import Floats
from gpuwidget.recording.excerpt import excerpt_between
from gpuwidget.recording.model import Recording
from gpuwidget.units import quantity

WINDOW_SECONDS = 8.0
WAIT_WINDOW = 60.0
STALL_WINDOWS = (18.0, 120.0)
"""Stalls take several dips to show. The short window finds frequent ones soon, and the long one rare ones."""
LONGEST_WINDOW = 300.0
SHORTEST_CELL = 10.0
LONGEST_START = 60.0
"""Until a cell or a job has used a GPU or counted a step, this much of it is taken for its start-up."""
_LOADING_SECONDS = 5.0
"""A GPU may be active for this long during a start-up, as when the model is copied to it."""
_LEVELS = ("idle", "low-utilization", "straggler")
"""A few seconds inside a dip look like these."""
_LEVEL_SLACK = 5.0
"""Points by which a level may drift before the findings are made anew."""
_STAYING = 0.6
"""A wait that is on show stays until it falls under this fraction of the share that raised it."""
_FEWEST_SAMPLES = 6
_FORECAST_SECONDS = 20.0
_FLAGS = ("throttled", "idle", "straggler")
"""The codes that mark a device's row. The last that a device has is shown."""


class _Verdict(NamedTuple):
    """What was found in some stretch of time."""

    subject: str = ""
    findings: Sequence[Finding] = ()
    breakdown: Parts | None = None


def diagnose_whole(figures: Figures) -> dict[str, Any]:
    """The findings, the breakdown and the forecast of a finished run."""
    verdict = _Verdict("Whole run", find(figures), describe_breakdown(figures))
    return _describe(verdict, verdict, recommendation(figures, verdict.findings))


def _describe(judged: _Verdict, timed: _Verdict, forecast: str | None) -> dict[str, Any]:
    """The stream's `Diagnosis`, with the findings of `judged` and the breakdown of `timed`."""
    findings = [one for one in judged.findings if one.code != "not-measurable"]  # The device's view says it.
    return {
        "subject": judged.subject,
        "findings": [
            {name: getattr(one, name) for name in ("headline", "evidence", "advice", "where", "text", "gain")}
            for one in merge_alike(in_order(findings))
        ],
        "flagged": {
            one.device: "awaited" if code == "straggler" and one.rank is not None else code
            for code in _FLAGS
            for one in findings
            if one.device and one.code == code
        },
        "time": timed.breakdown and {"subject": timed.subject, "parts": timed.breakdown},
        "forecast": forecast,
    }


def _is_wait(finding: Finding) -> bool:
    """Whether it was read off the timeline, and not off a device's level."""
    return finding.rank is not None or (finding.cause in WAITS_FOR and finding.code != "idle")


def _is_starting(figures: Figures, limits: Thresholds) -> bool:
    """Whether a cell or a job has done nothing so far but prepare its work. A bar counts preparations too."""
    speed = figures.main_speed
    activity = (device.series(name) for device in figures.timeline.devices for name in ("busy", "sm_active"))
    return (
        figures.recording.duration < LONGEST_START
        and all(series.dt[series.values > limits.idle].sum() <= _LOADING_SECONDS for series in activity)
        and (speed is None or speed.source == "tqdm")
    )


class LiveDiagnosis:
    """Judges a growing run. Findings are costly, so each kind is made anew only when its situation has changed."""

    def __init__(self, run: JournalRun, *, of_this_kernel: bool) -> None:
        """`of_this_kernel` means that the run's cells are what uses its GPUs."""
        self._run, self._of_this_kernel = run, of_this_kernel
        self._limits = replace(default_thresholds(), min_samples=_FEWEST_SAMPLES, stall_count=3)
        self._shown = self._earlier = self._waits = _Verdict()
        self._starting = self._in_step = False
        self._level_findings: list[Finding] = []
        self._level_seconds = 0.0
        self._judged_levels: Floats = np.empty(0)
        self._stretch: Recording
        self._forecast: str | None = None
        self._situations: dict[str, object] = {}

    def update(self) -> dict[str, Any]:
        """The `Diagnosis` of js/src/panel/protocol.ts."""
        run = self._run
        if not run.working:
            return _describe(_Verdict(), _Verdict(), None)
        cells = run.entries.cells() if self._of_this_kernel else []
        running = cells[-1] if cells and cells[-1].running else None
        long_cells = [cell for cell in cells if self._length(cell) >= SHORTEST_CELL]
        start = running.start if running else cells[-1].end_by(run.now) if cells else 0.0
        age = run.now - start
        # A GPU at rest between cells is no fault. The first samples after a cell still show its work.
        expected = bool(running) or not self._of_this_kernel
        at_work = not run.over and (
            expected
            or (
                age >= SHORTEST_CELL
                and (self._levels(run.now - self._width, run.now) > self._limits.idle).any()
            )
        )
        timed = self._update_waits(start, running) if at_work and age >= SHORTEST_SECONDS else None
        if at_work and age >= SHORTEST_CELL:
            self._shown = self._of_present(start, running, expected=expected)
        else:
            self._shown = self._of_earlier(
                next((cell for cell in reversed(long_cells) if not cell.running), None)
            )
        self._update_forecast(long_cells[-1] if long_cells else None)
        return _describe(self._shown, timed or self._shown, self._forecast)

    @property
    def _width(self) -> float:
        return max(WINDOW_SECONDS, (_FEWEST_SAMPLES + 1) * self._run.interval)

    def _changed(self, kind: str, *situation: object) -> bool:
        """Whether the situation differs from the last one that was given for this kind of finding."""
        before, self._situations[kind] = self._situations.get(kind), situation
        return before != situation

    def _length(self, cell: Entry) -> float:
        return cell.end_by(self._run.now) - cell.start

    def _levels(self, start: float, end: float) -> Floats:
        """A row for each working device, with the mean of each measure of activity."""
        totals = Totals(len(self._run.numbers))
        for rows in self._run.rows_between(max(start, self._run.history.merged_until), end):
            add_to(totals, rows)
        return totals.by_device(self._run.working, end - start)[0][:, [COLUMN[name] for name in ACTIVITY]]

    def _recent(self, start: float) -> Recording:
        """As much of the present stretch as any window needs. Building it costs more than judging it."""
        run = self._run
        if self._changed("recent", start, run.now):
            self._stretch = run.recent(max(start, run.now - max(2 * self._width, STALL_WINDOWS[-1])))
        return self._stretch

    def _since(self, start: float, seconds: float) -> Figures:
        """The figures of the present stretch's last seconds."""
        run = self._run
        first = max(start, run.now - seconds, run.history.merged_until)
        return Figures(excerpt_between(self._recent(start), first, run.now))

    def _of_earlier(self, cell: Entry | None) -> _Verdict:
        """The verdict on a finished cell, which is judged once more when its last samples are in."""
        if cell is None:
            return _Verdict()
        run, end = self._run, cell.end_by(self._run.now)
        if self._changed("earlier", cell, run.over or run.now - end > run.interval + 1):
            start, self._earlier = max(cell.start, end - LONGEST_WINDOW, run.history.merged_until), _Verdict()
            if end - start >= SHORTEST_CELL:
                figures = Figures(run.window(start, end))
                found = find(figures)
                if _is_starting(figures, self._limits):
                    found = [one for one in found if one.code not in _LEVELS or _is_wait(one)]
                part = f", its last {quantity(end - start, 's')}" if start > cell.start else ""
                self._earlier = _Verdict(
                    f"Earlier, in cell [{cell.latest.execution_count}]{part}",
                    found,
                    describe_breakdown(figures),
                )
        return self._earlier

    def _update_waits(self, start: float, cell: Entry | None) -> _Verdict:
        """What the GPUs have waited for of late, and where the time went."""
        run = self._run
        age, window = run.now - start, max(WAIT_WINDOW, 2 * self._width)
        if not self._changed("waits", start, run.now // (2 if age < 2 * self._width else self._width)):
            return self._waits
        self._waits, self._starting, self._in_step = _Verdict(), False, False
        young = age < LONGEST_START and (cell is not None or not self._of_this_kernel)
        if run.has_reports or young:
            figures, limits = self._since(start, window), self._limits
            found = find(figures, limits) if run.has_reports else []
            if lost := {one.cause for one in self._shown.findings if _is_wait(one)} - {
                one.cause for one in found
            }:
                lenient = replace(limits, stall_time=_STAYING * limits.stall_time)
                found += [one for one in find(figures, lenient) if one.cause in lost]
            subject = _subject(cell, min(age, window))
            self._waits = _Verdict(subject, list(filter(_is_wait, found)), describe_breakdown(figures))
            self._starting = young and _is_starting(figures, limits)
            self._in_step = figures.timeline.ranks_in_step
        return self._waits

    def _of_present(self, start: float, cell: Entry | None, *, expected: bool) -> _Verdict:
        """The waits, and those findings about levels that they do not explain."""
        run, width, waits = self._run, self._width, self._waits.findings
        windows = [self._levels(end - width, end) for end in (run.now, run.now - width)]
        levels = np.nan_to_num(windows, nan=-2 * _LEVEL_SLACK)
        if (
            self._changed("levels", start, levels.shape, run.now // width)
            or (abs(levels - self._judged_levels) >= _LEVEL_SLACK).any()
        ):
            self._judged_levels = levels
            self._level_findings, self._level_seconds = self._of_last_seconds(start)
        waiting = {one.device for one in waits}

        def is_explained(one: Finding) -> bool:
            if self._starting and one.code in _LEVELS:
                return True
            if one.code == "idle":
                return not expected or one.device in waiting
            if self._in_step and (one.code == "straggler" or waits):
                return one.code in (*TOO_LITTLE_WORK, "busy-but-empty")
            return one.device in waiting and one.code in (*TOO_LITTLE_WORK, "busy-but-empty")

        found = [*waits, *(one for one in self._level_findings if not is_explained(one))]
        # A device in trouble has a notice, and no present values to judge.
        found = [one for one in found if not (one.device and run.state.devices[one.device].problem)]
        return _Verdict(self._waits.subject if waits else _subject(cell, self._level_seconds), found)

    def _of_last_seconds(self, start: float) -> tuple[list[Finding], float]:
        """What the devices show by themselves, and the seconds that this rests on."""
        now, width = self._run.now, self._width
        recent = self._recent(start)
        # Without these the rules give each device's own symptom, which is cheaper and steadier.
        recent = replace(recent, stacks=recent.stacks[:0], work=recent.work[:0])

        def between(first: float, last: float) -> list[Finding]:
            return find(Figures(excerpt_between(recent, max(start, first), max(start, last))), self._limits)

        left_out = ("stalls", "memory-growth", "not-measurable")
        found, seconds = [one for one in between(now - width, now) if one.code not in left_out], width
        held = {(one.code, one.device) for one in self._shown.findings}
        if any((one.code, one.device) not in held for one in found):
            held |= {(one.code, one.device) for one in between(now - 2 * width, now - width)}
            found = [one for one in found if (one.code, one.device) in held]
        whole = Figures(recent)
        if any(memory.growth for memory in whole.memory.values()):
            found += [one for one in find(whole, self._limits) if one.code == "memory-growth"]
        if dipping := {one.id for one in whole.timeline.devices if self._still_dips(one, now)}:
            for length in sorted({min(length, now - start) for length in STALL_WINDOWS}, reverse=True):
                if stalls := [
                    one
                    for one in between(now - length, now)
                    if one.code == "stalls" and one.device in dipping
                ]:
                    found = [one for one in found if not (one.device in dipping and one.code in _LEVELS)]
                    return found + stalls, length
        return found, seconds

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
        """Forecast anew if that is due. Memory must fit at its peak, however long ago, and never once it ran out."""
        run = self._run
        since = [entry for entry in run.entries.values() if cell is None or entry.start >= cell.start]
        errors = [entry.latest.error for entry in since if entry.latest.error]
        growing = cell is None or cell.running
        peak = run.peak_memory(since if cell else None)
        size, waits = peak and round(math.log(peak, 1.05)), any(map(_is_wait, self._shown.findings))
        if not self._changed("forecast", cell, errors, size, waits, growing and run.now // _FORECAST_SECONDS):
            return
        self._forecast = None
        start, end = (cell.start, cell.start + self._length(cell)) if cell else (0, run.now)
        start = max(start, end - LONGEST_WINDOW, run.history.merged_until)
        if (
            (cell or not self._of_this_kernel)
            and end - start >= SHORTEST_CELL
            and not set(errors) & set(OUT_OF_MEMORY)
        ):
            figures = Figures(run.window(start, end))
            # The forecast must not advise a slice under a banner that says what to mend first.
            findings = [*filter(_is_wait, self._shown.findings), *find(figures)]
            self._forecast = recommendation(figures, findings, peak_memory=peak)


def _subject(cell: Entry | None, seconds: float) -> str:
    last = f"last {seconds:.0f} s"
    return f"Cell [{cell.latest.execution_count}], {last}" if cell else last.capitalize()
