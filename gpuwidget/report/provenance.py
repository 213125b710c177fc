"""The sentences that say what ran, when and where."""

from collections.abc import Sequence
from itertools import takewhile

import pandas as pd

from gpuwidget.analysis.description import hardware, nodes, program, started
from gpuwidget.analysis.naming import listed
from gpuwidget.recording.model import Recording
from gpuwidget.report.document import Code, Text, shortened
from gpuwidget.units import DASH, quantity


def moment(time: pd.Timestamp | None) -> str:
    """A time to the minute, or a dash if it is unknown."""
    return DASH if pd.isna(time) else f"{time:%Y-%m-%d %H:%M}"


def heading(recording: Recording) -> str:
    """The run's label, length and hardware."""
    duration = ("about " if recording.time_estimated else "") + quantity(recording.duration, "s")
    part = f" (only {recording.info['excerpt']})" if "excerpt" in recording.info else ""
    return f"{recording.label}{part}: {duration} on {hardware(recording)}"


def what_ran(recording: Recording) -> list[str]:
    """The command of one run, and when, where and by whom it was recorded."""
    info, start, where, command = recording.info, started(recording), nodes(recording), program(recording)
    place = [
        f"from {start:%Y-%m-%d %H:%M} UTC" if start else None,
        info.get("user") and f"by {info['user']}",
        where and f"on {where}",
        info.get("job") and f"in job {info['job']}",
    ]
    lines = [
        command and f"{'Command' if info.get('command') else 'Notebook'}: {command}",
        f"Recorded {' '.join(filter(None, place))}." if any(place) else None,
    ]
    return list(filter(None, lines))


def what_all_ran(recordings: Sequence[Recording]) -> Text:
    """One sentence for several runs, such as "9 runs of `python train.py` by ana on n1, each shown whole"."""
    many = len(recordings) > 1
    opening = [f"{len(recordings)} runs" if many else "A run", *_of_programs(recordings)]
    said = ""
    if users := listed((str(run.info["user"]) for run in recordings if run.info.get("user")), 3):
        said += f" by {users}"
    if places := listed(filter(None, map(nodes, recordings)), 3):
        said += f" on {places}"
    if times := sorted(moment(time) for run in recordings if (time := started(run))):
        first, last = times[0], times[-1].removeprefix(times[0][:11])
        said += f", started {first}{'' if first.endswith(last) else f' to {last}'} UTC"
    if parts := listed(repr(str(run.info["excerpt"])) for run in recordings if "excerpt" in run.info):
        return [*opening, f"{said}. This is an excerpt: only {parts}."]
    return [*opening, f"{said}, {'each ' * many}shown whole."]


def _of_programs(recordings: Sequence[Recording]) -> list[str | Code]:
    """The words after "9 runs". They name only as much of a command as every run had."""
    known = [program(run) or "" for run in recordings]
    programs = set(known)
    if "" in programs:
        return []
    if len(programs) == 1:
        return [" of ", Code(shortened(known[0], 70))]
    columns = zip(*(one.split(" ") for one in programs), strict=False)
    shared = [words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns)]
    while shared and shared[-1].startswith("-"):  # An option means nothing without its value.
        shared.pop()
    if len(shared) < 2:
        return [f" of {len(programs)} different programs"]
    return [" of ", Code(shortened(" ".join(shared), 70)), " with different arguments"]
