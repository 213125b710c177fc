"""How one run of a trial went, read from its recording and from the log of its output."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from gpuwidget.analysis.figures import Figures
from gpuwidget.errors import Error
from gpuwidget.loading import load
from gpuwidget.out_of_memory import says_gpu_is_full
from gpuwidget.recording.files import journal_path
from gpuwidget.trial.plan import log_of
from gpuwidget.trial.protection.levels import HEADING, UNPROTECTED, tell_once
from gpuwidget.units import quantity, speed

_TAIL_BYTES = 1 << 16
_LAST_LINES = 10
_TRACEBACK = "Traceback (most recent call last)"
_LAUNCHERS = re.compile(r"ChildFailedError|CalledProcessError|ProcessExitedException")
_CHAINED = re.compile(
    rf"(another exception occurred|of the following exception):\s+(\[\w+\]: )?{re.escape(_TRACEBACK)}"
)
_REFUSED_WRITE = re.compile(
    r"Read-only file system|Permission denied|Invalid cross-device link|Value too large for defined data type"
    r"|Device or resource busy|File .* cannot be opened|readonly database"
)
_QUOTED_PATH = re.compile(
    r"""['\u2018"]([^'\u2019"]+)['\u2019"]|File (.+) cannot be opened|(?:create|:) ([^\s:]+): [A-Z]"""
)


class RunStatus(NamedTuple):
    """How a run went: a code for the program, and the words that follow the run's name in a message."""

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


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def last_line(log: Path) -> str:
    """The last line that is neither blank nor the `protection_line`, cut short; empty if there is none."""
    return "".join(
        [line for line in _tail(log).splitlines() if line.strip() and HEADING not in line][-1:]
    ).strip()[:400]


def blames_gpu_memory(log: Path) -> bool:
    """Whether the last error is a lack of GPU memory."""
    return says_gpu_is_full(_last_error(log))


def protection_line(log: Path) -> str:
    """The line in which the run said how the user's files were protected; empty if it did not get so far."""
    with suppress(OSError), log.open("rb") as file:
        if found := re.search(
            f"^gpuwidget: ({HEADING}.*)", file.read(_TAIL_BYTES).decode(errors="replace"), re.MULTILINE
        ):
            return found[1]
    return ""


def tell_protection(log: Path) -> None:
    """Pass the run's `protection_line` on to the user, unless they have seen the same one."""
    if line := protection_line(log):
        tell_once(line)


def refused_write(log: Path) -> str:
    """If the last error may be the protection's doing, sentences that name the path and the way out; else empty."""
    lines = [line for line in _last_error(log).splitlines() if _REFUSED_WRITE.search(line)]
    if not lines or UNPROTECTED in protection_line(log):
        return ""
    found = _QUOTED_PATH.search(lines[-1])
    path = next(filter(None, found.groups()))[:300] if found else "a file"
    return (
        f"It could not change {path}, which the protection of your files may have prevented. Have it write to "
        "$GPUWIDGET_SCRATCH, or let it change real files with --writable FOLDER or --unprotected."
    )


def _last_error(log: Path) -> str:
    """The last error with those that led to it. One that the program got over earlier does not count.

    An exit status does not tell the cause, and the program may be in any language, so its output is all there is.
    """
    before, *tracebacks = _CHAINED.sub("", _tail(log)).split(_TRACEBACK)
    own = [text for text in tracebacks if not _LAUNCHERS.search(text)]  # torchrun adds one after its rank's
    return own[-1] if own else "\n".join(before.splitlines()[-_LAST_LINES:])
