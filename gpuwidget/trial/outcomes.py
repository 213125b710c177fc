"""How one run of a trial went, read from the files that it left."""

from pathlib import Path
from typing import Literal, NamedTuple

from gpuwidget.analysis.memory import ran_out_of_memory
from gpuwidget.analysis.speed import speeds
from gpuwidget.errors import Error
from gpuwidget.loading import load
from gpuwidget.recording.files import journal_path
from gpuwidget.trial.output import last_line, refused_write
from gpuwidget.trial.plan import log_of
from gpuwidget.units import quantity, speed


class Outcome(NamedTuple):
    """A code, and the words that follow the run's name."""

    code: Literal["measured", "too_small", "unranked", "failed", "interrupted", "missing"]
    words: str


def outcome(path: Path, *, cancelled: bool = False) -> Outcome:
    """Of the run that was to record to `path`. One that was `cancelled` may never have started."""
    log = log_of(path)
    quote = f" {log.name} ends: {line}" if (line := last_line(log)) else ""
    try:
        recording = load(path if path.exists() else journal_path(path))
    except Error:
        unwritten = (
            "" if log.exists() or cancelled else " It left no log either: can its node write to the folder?"
        )
        return Outcome("missing", f"left no recording.{quote}{unwritten}")
    if recording.failure and ran_out_of_memory(recording):
        return Outcome("too_small", "does not fit: it ran out of GPU memory.")
    if recording.interrupted:
        return Outcome("interrupted", "was interrupted.")
    if recording.failure:
        return Outcome("failed", f"failed with {recording.failure}. {refused_write(log)}".rstrip() + quote)
    if reason := recording.info.get("unranked"):
        return Outcome("unranked", f"is not ranked: {reason}.")
    ended = "was stopped" if recording.info.get("stopped_early") else "ended by itself"
    pace = "".join(f", at {speed(work.rate, work.unit)}" for work in speeds(recording)[:1])
    return Outcome("measured", f"{ended} after {quantity(recording.duration, 's')}{pace}.")
