"""The sidebar's list of a folder's recordings, which is quick because it reads no samples."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwidget.analysis.naming import hardware
from gpuwidget.analysis.run_facts import state, trouble
from gpuwidget.analysis.runs.search import recordings_in
from gpuwidget.errors import Error
from gpuwidget.journal.follower import state_at_both_ends
from gpuwidget.recording import storage
from gpuwidget.sampling.client.liveness import LONGEST_SILENCE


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
    return facts | {"state": state(run), "reason": trouble(run)}


def _of_journal(path: Path) -> dict[str, Any]:
    known = state_at_both_ends(path)
    if known.end is None:
        ending = "running" if is_being_written(path) else "interrupted"
    elif known.info.get("failure"):
        ending = "failed"
    else:
        ending = "interrupted" if known.end.fields.get("interrupted") else "finished"
    return {"label": known.info.get("label"), "state": ending}


def is_being_written(journal: Path) -> bool:
    """Whether it has no end, and grew lately. Its writer is not asked, since it may be another user's."""
    known = state_at_both_ends(journal)
    allowed = LONGEST_SILENCE + 2 * float(known.info.get("interval") or 1)
    return known.end is None and time.time() - journal.stat().st_mtime < allowed
