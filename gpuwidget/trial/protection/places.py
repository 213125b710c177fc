"""Finds the folders that a run may want to write to.

Safety does not rest on this search: a folder that it misses is read-only to the run.
"""

import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gpuwidget.trial.protection.mounts import SHARED_MEMORY, is_kernels, mount_of, mounts

TEMPORARY = (Path("/tmp"), Path("/var/tmp"), SHARED_MEMORY)
_PATH_IN_TEXT = re.compile(r"(?<![\w/.:}])~?(?:/[\w.+@-]+)+")
_DATA_FILE = re.compile(r"(?!sem\.).+\.([a-z][a-z\d]{1,4}|safetensors|parquet|pickle)")
_SCRIPT_BYTES = 1 << 18
_MOST_NAMES = 500
_ENTRIES_PER_WALK, _SECONDS_PER_WALK, _SECONDS_IN_ALL = 10_000, 2.0, 10.0


def named_folders(command: Sequence[str]) -> list[Path]:
    """The working folder, and the folders that its links, the command and the command's scripts name.

    For `["python", "train.py", "--out=/data/run/new"]` they include /data/run, if `new` does not exist yet.
    """
    words = [part for word in command for part in (word, *re.split(r"[\s=,'\"]+", word)) if part]
    names = [".", *words]
    for word in dict.fromkeys(words):
        with suppress(OSError):
            if Path(word).is_file() and Path(word).stat().st_size < _SCRIPT_BYTES:
                names += _PATH_IN_TEXT.findall(Path(word).read_text(errors="replace"))[:_MOST_NAMES]
    return _folders([*names, *_links_in(Path())])


def customary_folders() -> list[Path]:
    """The home folder and its links, the temporary folders, and those in variables such as $SCRATCH."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111  Path.home() raises for a user without a name
    values = [part for value in os.environ.values() for part in value.split(":") if part.startswith("/")]
    return _folders([str(home), *_links_in(home), *map(str, TEMPORARY), *values])


def data_in_shared_memory() -> list[Path]:
    """The user's folders in /dev/shm, and their files such as train.npy. What libraries keep there has no suffix."""
    found = []
    for path in SHARED_MEMORY.glob("*"):
        with suppress(OSError):
            is_data = any(path.iterdir()) if path.is_dir() else _DATA_FILE.fullmatch(path.name)
            if is_data and path.stat().st_uid == os.getuid():
                found.append(path)
    return found


def _links_in(folder: Path) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in islice(entries, _MOST_NAMES) if entry.is_symlink()]
    return []


def _folders(names: Iterable[str]) -> list[Path]:
    """The nearest existing folder of each name. Looking inside it also makes an automounter mount it."""
    found: dict[Path, None] = {}
    for name in dict.fromkeys(names):
        with suppress(OSError, ValueError, StopIteration):
            path = Path(os.path.realpath(os.path.expanduser(name)))  # noqa: PTH111
            found[next(one for one in (path, *path.parents) if os.path.isdir(f"{one}/."))] = None  # noqa: PTH112
    return [folder for folder in found if not is_kernels(folder)]


class Places:
    """Where the user can write, as in `Places(named_folders(command), customary_folders(), as_root=False)`.

    An overlay copies a file or folder, with all the folders above it, before the first change to it. In a user
    namespace the kernel refuses to copy one that is *foreign*: of another user, or of any but the user's main
    group. So the search notes what is foreign and writable, for the view to copy in advance.
    """

    def __init__(self, named: Sequence[Path], customary: Sequence[Path], *, as_root: bool) -> None:
        self.folders: set[Path] = set()
        """Writable folders. Those inside another are listed only if something foreign may lie between."""
        self.foreign_files: set[Path] = set()
        """The writable foreign files in and below the named folders."""
        self._as_root = as_root
        self._mounts = mounts()
        self._points = {one.point for one in self._mounts}
        self._deadline = time.monotonic() + _SECONDS_IN_ALL
        roots = [one.point for one in self._mounts if one.takes_overlay and self._searchable(one.point)]
        for folder in {above for start in (*named, *customary, *roots) for above in (start, *start.parents)}:
            self._note(folder)
        for start in filter(self._searchable, named):
            self._walk(start, thorough=True)
        for start in dict.fromkeys(roots):
            self._walk(start, thorough=False)

    def _searchable(self, folder: Path) -> bool:
        holder = mount_of(folder, self._mounts)
        return bool(holder and holder.takes_overlay)

    def _note(self, folder: Path) -> None:
        if os.access(f"{folder}/.", os.W_OK) and not is_kernels(folder):
            self.folders.add(folder)

    def _is_foreign(self, status: os.stat_result) -> bool:
        return not self._as_root and (status.st_uid, status.st_gid) != (os.getuid(), os.getgid())

    def _walk(self, start: Path, *, thorough: bool) -> None:
        """Breadth first, within one mount. Only a `thorough` walk looks at files and enters the user's own folders."""
        if self._as_root:
            return
        deadline = min(self._deadline, time.monotonic() + _SECONDS_PER_WALK)
        waiting = deque([(start, True)])
        for entry, below_foreign in islice(_entries(waiting), _ENTRIES_PER_WALK):
            if time.monotonic() > deadline:
                return
            with suppress(OSError):
                if not (thorough or entry.is_dir(follow_symlinks=False)) or Path(entry) in self._points:
                    continue
                status = entry.stat(follow_symlinks=False)
                foreign = self._is_foreign(status)
                if stat.S_ISDIR(status.st_mode):
                    if foreign or below_foreign:
                        self._note(Path(entry))
                    if foreign or thorough:
                        waiting.append((Path(entry), foreign))
                elif foreign and stat.S_ISREG(status.st_mode) and os.access(entry, os.W_OK):
                    self.foreign_files.add(Path(entry))


def _entries(waiting: deque[tuple[Path, bool]]) -> Iterator[tuple[os.DirEntry[str], bool]]:
    """No folder gives more than a fifth of a walk's entries, so that one data set cannot use them all up."""
    while waiting:
        folder, foreign = waiting.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, _ENTRIES_PER_WALK // 5):
                yield entry, foreign
