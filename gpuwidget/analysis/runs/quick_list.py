"""The sidebar's list of a folder's recordings, which is quick because it reads no samples."""

from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from gpuwidget.analysis.description import hardware
from gpuwidget.analysis.outcome import outcome, outcome_from
from gpuwidget.analysis.runs.search import recordings_in
from gpuwidget.errors import Error
from gpuwidget.journal.follower import state_at_both_ends
from gpuwidget.loading import load
from gpuwidget.recording import schema, storage
from gpuwidget.recording.info import RunInfo
from gpuwidget.sampling.client.liveness import is_being_written

MOST_PARTS = 300


def list_folder(folder: Path) -> list[dict[str, Any]]:
    """Each run's `name`, `label`, `hardware`, `duration`, `modified`, `state` and `reason`, the newest first."""
    entries = []
    for path in recordings_in(folder, depth=0):
        with suppress(OSError):  # it was sealed or removed just now
            if not path.is_dir():  # else the folder itself cannot be listed
                known = {"name": path.name, "modified": path.stat().st_mtime}
                unknown = dict.fromkeys(("label", "hardware", "duration", "reason"))
                entries.append(unknown | known | _described(path))
    return sorted(entries, key=lambda entry: -entry["modified"])


def list_parts(path: Path) -> list[dict[str, str]]:
    """The cells and named spans that a comparison of this run can be narrowed to, in the order of their start.

    `name` is what `compare` takes as its `span`, and `identity` is equal for the same code in another run.
    """
    if path.suffix not in (".parquet", ".journal"):  # another tool's log has none
        return []
    spans = (load(path) if path.suffix == ".journal" else storage.read_parquet(path, wanted=["spans"])).spans
    parts = []
    for span in schema.records(spans.sort_values("start").drop_duplicates("name").tail(MOST_PARTS)):
        is_cell = span["kind"] == "cell" and span["execution_count"] is not None
        title = f"[{span['execution_count']:.0f}] {span['text'] or ''}" if is_cell else span["name"]
        identity = (is_cell and span["source_hash"]) or span["name"]
        parts.append({"name": span["name"], "title": title.strip(), "identity": identity})
    return parts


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
    ended = outcome_from(
        cast(RunInfo, known.info), cut_short=known.cut_short, running=is_being_written(path, known)
    )
    return {"label": known.info.get("label"), "state": ended.state, "reason": ended.cause}
