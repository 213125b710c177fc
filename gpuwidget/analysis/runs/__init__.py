"""`runs`: a row for each run in a folder, and the waste added up by user or by tag."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from gpuwidget.analysis.naming import listed
from gpuwidget.analysis.plain_frame import PlainFrame
from gpuwidget.analysis.runs.row import run_row
from gpuwidget.analysis.runs.row_cache import Row, RowCache
from gpuwidget.analysis.runs.search import find_runs
from gpuwidget.analysis.thresholds import Thresholds, default_thresholds
from gpuwidget.errors import Error, cause_of
from gpuwidget.loading import PathLike, find_journal, load
from gpuwidget.offers import current_site, using_site
from gpuwidget.progress import with_progress
from gpuwidget.text import is_url, valid_text

COLUMNS = (
    *("path", "label", "started", "user", "hardware", "state", "duration", "gpu_hours", "busy"),
    *("peak_memory", "speed", "finding", "advice", "saving"),
    *("unit", "account", "partition", "job", "simulated"),
)
_NUMBERS = ("duration", "gpu_hours", "busy", "peak_memory", "speed", "saving")


def runs(source: PathLike | Iterable[PathLike] = ".", by: str | None = None) -> pd.DataFrame:
    """A row for each run, with its main `finding`, the `advice`, and the GPU-hours that it would save (`saving`).

    `source` is a folder, a glob, a file, or a list of them. A folder means its recordings and journals,
    subfolders included; give other tools' logs by glob or list. A file that cannot be read is a row whose `state`
    is "unreadable", with the reason as its `finding`. The columns are:

    - `path`, `label`, `started`, `hardware`: The file, its label, its start in UTC, and its devices.
    - `user`, `account`, `partition`, `job`: Whose run it was.
    - `state`: How it ended, or `unreadable`.
    - `duration`, `gpu_hours`: Seconds; and hours × the share of a GPU, without suspended time.
    - `busy`, `peak_memory`: The mean percentage, and bytes.
    - `speed`, `unit`: Work per second, if the run counted any.
    - `finding`: Its first finding, or why it failed or cannot be read.
    - `advice`, `saving`: What to do, and the GPU-hours that it would save.
    - `simulated`: The data is not from a real GPU.
    - The tags: A column each, with `tag_` before a name that is taken.

    `by` ("user", "account", a tag or any other column) adds the rows up instead, the largest saving first. Each
    value then has `runs`, `gpu_hours`, `busy`, `saving`, and `unjudged`, the number of runs whose saving is unknown.

    Example:
        gw.runs("sweep").sort_values("saving", ascending=False)
        gw.runs("/shared/gpu-jobs", by="user")
    """
    paths, site, thresholds = _paths(source), current_site(), default_thresholds()
    cache = RowCache(repr((site.offers, site.currency, thresholds)))
    with using_site(site):  # Otherwise each run's forecast would read the site file again.
        rows = [_row(path, cache, thresholds) for path in with_progress(paths, "Reading runs")]
    tags = dict.fromkeys(name for row in rows for name in row if name not in COLUMNS)
    table = pd.DataFrame(rows, columns=[*COLUMNS, *tags], dtype=object).astype(dict.fromkeys(_NUMBERS, float))
    table = table.assign(
        started=pd.to_datetime(table["started"], utc=True), simulated=table["simulated"].eq(True)
    )
    table = PlainFrame(table.infer_objects())
    return table if by is None else waste(table, by)


def waste(table: pd.DataFrame, by: str) -> pd.DataFrame:
    """`runs`, `gpu_hours`, `busy`, `saving` and `unjudged` for each value of a column of `runs()`."""
    if not isinstance(by, str) or (by not in table and len(table)):
        choices = listed(map(repr, ["user", "account", "partition", *table.columns[len(COLUMNS) :]]), 12)
        raise Error(f"No run has the tag {by!r}; add them up by one of {choices}.")
    names = [as_text(value) or "unknown" for value in table.get(by, ())]
    measured = table["gpu_hours"].where(table["busy"].notna())
    parts = pd.DataFrame(
        {
            "runs": 1,
            "gpu_hours": table["gpu_hours"],
            "busy": table["busy"] * measured,
            "saving": table["saving"],
            "unjudged": table["saving"].isna().astype(int),
            "measured": measured,
        }
    )
    sums = parts.groupby(pd.Index(names, name=by, dtype=object)).sum(min_count=1)
    sums["busy"] /= sums.pop("measured")
    return PlainFrame(sums.sort_values(["saving", "gpu_hours"], ascending=False, kind="stable"))


def as_text(value: Any) -> str:
    """A cell of the list; "" if unknown. The tag 32 is "32" from the command line, and 32.0 beside a gap."""
    if pd.isna(value) is True:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _paths(source: PathLike | Iterable[PathLike]) -> list[Path]:
    given = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    found = []
    for one in given:
        if not isinstance(one, str | os.PathLike):
            raise Error(f"Give a folder, a glob or a list of paths; got {one!r:.80}.")
        if is_url(one):  # The address is not quoted, since it may hold a password.
            raise Error(
                "runs lists files, and takes no address. Open a server's series with load or summary."
            )
        path = Path(one).expanduser()
        files = find_runs(one)
        if one is source and files is None and not (os.path.lexists(path) or find_journal(path)):
            raise Error(f"There is no folder or file {path}.")
        found += [path] if files is None else files
    return list({path.absolute(): path for path in found}.values())


def _row(path: Path, cache: RowCache, thresholds: Thresholds) -> Row:
    try:
        file = (find_journal(path) or path).absolute()
        row = cache.row(file, lambda file: run_row(load(file, lazy=True), thresholds))
    except Exception as error:  # whatever is wrong with one file must not end the listing
        reason = str(error) if isinstance(error, Error) else f"Cannot read {path}: {cause_of(error)}."
        row = {
            "label": valid_text(path.stem),
            "state": "unreadable",
            "finding": valid_text(reason),
            "tags": {},
        }
    tags = {f"tag_{name}" if name in COLUMNS else name: value for name, value in row.pop("tags").items()}
    return {"path": valid_text(str(path)), **row, **tags}
