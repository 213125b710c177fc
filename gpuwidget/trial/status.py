"""How one run of a trial went, read from the files that it left."""

from pathlib import Path
from typing import Literal, NamedTuple

from gpuwidget.analysis.figures import Figures
from gpuwidget.errors import Error
from gpuwidget.loading import load
from gpuwidget.recording.files import journal_path
from gpuwidget.trial.output import last_line, refused_write
from gpuwidget.trial.plan import log_of
from gpuwidget.units import quantity, speed


class RunStatus(NamedTuple):
    """A code, and the words that follow the run's name."""

    code: Literal["measured", "too_small", "unranked", "failed", "interrupted", "missing"]
    words: str


def status_of(path: Path, *, cancelled: bool = False) -> RunStatus:
    """The status of the run that was to record to `path`. One that was `cancelled` may never have started."""
    log = log_of(path)
    quote = f" {log.name} ends: {line}" if (line := last_line(log)) else ""
    try:
        recording = load(path if path.exists() else journal_path(path))
    except Error:
        unwritten = (
            "" if log.exists() or cancelled else " It left no log either: can its node write to the folder?"
        )
        return RunStatus("missing", f"left no recording.{quote}{unwritten}")
    figures = Figures(recording)
    state, trouble = figures.outcome.state, figures.outcome.trouble
    if state == "failed" and figures.ran_out_of_memory:
        return RunStatus("too_small", "does not fit: it ran out of GPU memory.")
    if state == "failed":
        return RunStatus("failed", f"{trouble}. {refused_write(log)}".rstrip() + quote)
    if trouble:  # Its runner has ended, so it is not running, however lately it wrote.
        return RunStatus("interrupted", f"{trouble if state == 'interrupted' else 'was interrupted'}.")
    if reason := recording.info.get("unranked"):
        return RunStatus("unranked", f"is not ranked: {reason}.")
    ended = "was stopped" if recording.info.get("stopped_early") else "ended by itself"
    pace = "".join(f", at {speed(work.rate, work.unit)}" for work in figures.timeline.speeds[:1])
    return RunStatus("measured", f"{ended} after {quantity(recording.duration, 's')}{pace}.")
