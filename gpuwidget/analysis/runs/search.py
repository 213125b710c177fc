"""The one way to find runs: the list, the comparison, the trial and the sidebar all ask here."""

import glob
import math
import os
import re
from pathlib import Path

from gpuwidget.errors import Error
from gpuwidget.recording import storage
from gpuwidget.text import is_url

_SUFFIXES = (".parquet", ".journal")


def find_runs(source: str | os.PathLike[str]) -> list[Path] | None:
    """The files that a folder or a glob stands for, in natural order. None if `source` is neither.

    Raises `Error` for a glob that matches nothing.
    """
    path = Path(source).expanduser()
    return recordings_in(path) if os.path.isdir(path) else matches(source)  # noqa: PTH112


def recordings_in(folder: Path, *, depth: float = math.inf) -> list[Path]:
    """The recordings and journals in a folder, and in its subfolders down to `depth` levels below it.

    Hidden names, pipes and the Parquet files of data sets are left out. A damaged file and a folder that cannot
    be listed are included, so that the reader can say what is wrong with them.
    """
    found: list[Path] = []
    unlistable: list[OSError] = []
    for place, folders, names in os.walk(folder, onerror=unlistable.append):
        go_deeper = len(Path(place).relative_to(folder).parts) < depth
        folders[:] = [name for name in folders if go_deeper and not name.startswith(".")]
        found += filter(_may_be_a_run, (Path(place, name) for name in names if name.endswith(_SUFFIXES)))
    return _each_run_once(found + [Path(error.filename) for error in unlistable])


def _may_be_a_run(path: Path) -> bool:
    # The functions of os.path answer False where pathlib's would raise for a lack of permission.
    is_special = os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113
    if path.name.startswith(".") or is_special:
        return False
    return path.suffix == ".journal" or not storage.is_other_parquet(path)


def matches(source: str | os.PathLike[str]) -> list[Path] | None:
    """The files of a glob, with the recordings of the folders that it matches. None if `source` is a plain path."""
    pattern = os.path.expanduser(source)  # noqa: PTH111
    if is_url(source) or not re.search(r"[*?\[]", pattern) or os.path.lexists(pattern):
        return None
    paths = [Path(name) for name in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    if not paths:
        raise Error(f"No file matches {source}.")
    return _each_run_once(
        [file for path in paths for file in (recordings_in(path) if path.is_dir() else [path])]
    )


def _each_run_once(paths: list[Path]) -> list[Path]:
    """The paths in natural order, without a journal that lies beside its sealed file, which is the same run."""
    known = set(paths)
    kept = (path for path in known if path.suffix != ".journal" or path.with_suffix("") not in known)
    return sorted(kept, key=lambda path: (natural(path), path))


def natural(text: object) -> list[int | str]:
    """A key that sorts run2 before run10."""
    parts = re.split(r"([0-9]+)", str(text).casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
