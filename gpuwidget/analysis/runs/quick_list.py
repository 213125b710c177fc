"""The sidebar's list of a folder's recordings, which is quick because it reads no samples."""

from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from gpuwidget.analysis.description import hardware
from gpuwidget.analysis.outcome import outcome, outcome_from
from gpuwidget.analysis.runs.search import recordings_in
from gpuwidget.errors import Error
from gpuwidget.journal.follower import state_at_both_ends
from gpuwidget.recording import storage
from gpuwidget.recording.info import RunInfo
from gpuwidget.sampling.client.liveness import is_being_written


def list_folder(folder: Path) -> list[dict[str, Any]]:
    """Newest first: `name`, `label`, `hardware`, `duration`, `modified`, `state` and `reason`; None if unknown.

    The names are relative to `folder`. It looks only one level down, since a notebook's folder may be a whole home.
    """
    entries = []
    for path in recordings_in(folder, depth=1):
        with suppress(OSError):  # it was sealed or removed just now
            if not path.is_dir():  # else it is a subfolder that cannot be listed
                known = {"name": path.relative_to(folder).as_posix(), "modified": path.stat().st_mtime}
                unknown = dict.fromkeys(("label", "hardware", "duration", "reason"))
                entries.append(unknown | known | _described(path))
    return sorted(entries, key=lambda entry: -entry["modified"])


def _described(path: Path) -> dict[str, Any]:
    try:
        if path.suffix == ".journal":
            return _of_journal(path)
        run = storage.read_parquet(path, wanted=["processes"])  # they tell which devices count
    except (Error, PermissionError) as error:
        return {"state": "unreadable", "reason": str(error)}
    facts = {"label": run.label, "hardware": hardware(run), "duration": run.duration}
    ended = outcome(run)
    return facts | {"state": ended.state, "reason": ended.cause}


def _of_journal(path: Path) -> dict[str, Any]:
    known = state_at_both_ends(path)
    cut_short = known.end is None or bool(known.end.fields.get("interrupted"))
    ended = outcome_from(
        cast(RunInfo, known.info), cut_short=cut_short, running=is_being_written(path, known)
    )
    return {"label": known.info.get("label"), "state": ended.state, "reason": ended.cause}
