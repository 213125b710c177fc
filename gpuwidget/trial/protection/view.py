"""Builds a run's private view of the files. This module runs as a process of its own, in a new mount namespace.

Each folder that the user can write to gets an overlay, whose changes go to the store. Then every other mount is
made read-only, so a folder that was missed, or that takes no overlay, is safe too.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path

from gpuwidget.trial.protection.mounts import (
    SHARED_MEMORY,
    is_kernels,
    make_read_only,
    mount,
    mount_number,
    mount_of,
    mounts,
    pinned,
)
from gpuwidget.trial.protection.places import TEMPORARY, Places
from gpuwidget.trial.protection.store import Copier, copy_status, newest_first

_MOST_ENTRIES = 500
"""A folder with more gets no imitation, because each of its entries would take a mount."""
_MOST_COPIES, _MOST_COPIED_BYTES = 200, 1 << 30


def main(given: str) -> None:
    """Build the view, print how to enter it as a line of JSON, and keep it until stdin is closed.

    `given` is the JSON that `levels` passes. The folders to search come as a line of JSON on stdin.
    """
    settings = json.loads(given)
    named, customary = ([Path(name) for name in names] for names in json.loads(sys.stdin.readline()))
    working_folder = Path.cwd()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    try:
        places = Places(named, customary, as_root=not settings["ids"])
        view = _View(Path(settings["store"]), places)
        view.build([Path(name) for name in settings["writable"]])
        os.chdir(working_folder)  # Until now, "." was still the real folder beneath the overlay.
        with _holder(settings["ids"]) as holder:
            read_only = [str(folder) for folder in view.read_only]
            answer = {"pid": holder.pid, "read_only": read_only, "private": list(map(str, view.private))}
            print(json.dumps(answer), flush=True)  # noqa: T201
            sys.stdin.read()
    except OSError as error:
        sys.exit(str(error))


def _holder(ids: Sequence[int] | None) -> "subprocess.Popen[bytes]":
    """A process in the finished view, in which the user has their own `ids` again, and is no longer root.

    The maps are written here because `unshare --map-user` is newer than the util-linux of RHEL 8.
    """
    command = ["unshare", "--user", "--mount", "cat"] if ids else ["cat"]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    assert holder.stdin
    assert holder.stdout
    holder.stdin.write(b".")
    if not holder.stdout.read(1):
        raise OSError("a second user namespace is not allowed")
    for name, number in zip(("uid_map", "gid_map"), ids or (), strict=False):
        Path(f"/proc/{holder.pid}/{name}").write_text(f"{number} 0 1")
    return holder


class _View:
    def __init__(self, store: Path, places: Places) -> None:
        self.private: list[Path] = []
        """The folders whose changes go to the store."""
        self.read_only: list[Path] = []
        """The folders that the user can write to, but the run cannot."""
        self._places = places

        self._writable: set[int | None] = set()
        self._settled: set[Path] = set()
        """The folders whose treatment holds for everything below them."""
        self._names = map(str, count())
        self._copier = Copier(size=min(_MOST_COPIED_BYTES, shutil.disk_usage(store).free // 4))
        self._copies = newest_first(places.foreign_files)[:_MOST_COPIES]
        self._mounts_above = {above for one in mounts() for above in one.point.parents}
        for name in ("disk", "memory"):
            (store / name).mkdir(exist_ok=True)
        # Data loaders pass their batches through /dev/shm, which must not become as slow as a disk.
        mount("-t", "tmpfs", "tmpfs", store / "memory")
        self._disk, self._memory = pinned(store / "disk"), pinned(store / "memory")

    def build(self, really_writable: Sequence[Path]) -> None:
        """Writes to the folders in `really_writable` reach the real ones."""
        real = {folder: pinned(folder) for folder in really_writable}
        sockets = _sockets()
        self._settled.update(real)
        for folder in sorted(self._places.folders):
            self._cover(folder)
        for (
            path,
            source,
        ) in sockets.items():  # A socket, such as that of MPS, does not answer through an overlay.
            if self._settled.intersection(path.parents):
                with suppress(OSError):
                    mount("--bind", source, path)
        for folder, source in real.items():
            mount("--rbind", source, folder)
            self._writable.add(mount_number(folder))
        make_read_only(spared=self._writable)

    def _cover(self, folder: Path) -> None:
        if folder in self.private or folder in self.read_only or self._settled & {folder, *folder.parents}:
            return
        holder = mount_of(folder, mounts())
        # The kernel refuses a user an overlay on a folder that has a mount anywhere below it.
        has_mounts = folder in self._mounts_above
        suitable = bool(holder and holder.takes_overlay)
        if not has_mounts and suitable and self._overlay(folder):
            self._note_private(folder)
            self._settled.add(folder)
        elif (has_mounts and suitable) or folder in TEMPORARY:
            self._cover_in_parts(folder)
        else:
            self.read_only.append(folder)
            if not has_mounts:
                self._settled.add(folder)

    def _cover_in_parts(self, folder: Path) -> None:
        entries = []
        with suppress(OSError):
            entries = list(islice(folder.iterdir(), _MOST_ENTRIES + 1))
        if folder != folder.parent and len(entries) <= _MOST_ENTRIES and os.access(folder, os.R_OK):
            self._imitate(folder, entries)
            self._note_private(folder)
        elif folder == SHARED_MEMORY:
            mount("-t", "tmpfs", "tmpfs", folder)
            self._note_private(folder)
        else:
            self.read_only.append(folder)
        for entry in entries:
            if os.access(f"{entry}/.", os.W_OK) and not entry.is_symlink() and not is_kernels(entry):
                self._cover(entry)

    def _note_private(self, folder: Path) -> None:
        self.private.append(folder)
        self._writable.add(mount_number(folder))

    def _new_folder(self, like: Path) -> Path:
        folder = (self._memory if like.is_relative_to(SHARED_MEMORY) else self._disk) / next(self._names)
        folder.mkdir()
        return folder

    def _overlay(self, folder: Path) -> bool:
        try:
            lower, upper, work = pinned(folder), self._new_folder(folder), self._new_folder(folder)
            self._copy_foreign(folder, upper)
            options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr"
            mount("-t", "overlay", "-o", options, "overlay", folder)
        except OSError:
            return False
        return os.access(folder, os.W_OK)  # An overlay that cannot use its upper folder comes up read-only.

    def _copy_foreign(self, folder: Path, upper: Path) -> None:
        """Put into the overlay's upper folder what the kernel would refuse to copy there; see `Places`."""
        files = [path.relative_to(folder) for path in self._copies if path.is_relative_to(folder)]
        inner = [path.relative_to(folder) for path in self._places.folders if path.is_relative_to(folder)]
        needed = {Path(), *inner, *(above for path in (*inner, *files) for above in path.parents)}
        for path in sorted(needed):
            (upper / path).mkdir(exist_ok=True)
        for path in files:
            self._copier.copy(folder / path, upper / path)
        for path in needed:
            with suppress(FileNotFoundError):
                copy_status(folder / path, upper / path)

    def _imitate(self, folder: Path, entries: Sequence[Path]) -> None:
        """Replace `folder` by one in the store, with copies of its files, and its subfolders mounted inside."""
        imitation = self._new_folder(folder)
        for entry in newest_first(entries):
            twin = imitation / entry.name
            if entry.is_symlink():
                twin.symlink_to(entry.readlink())
            elif not self._copier.copy(entry, twin):
                (twin.mkdir if entry.is_dir() else twin.touch)()
                try:
                    mount("--rbind", entry, twin)
                except OSError:
                    if entry.exists():  # Other programs' temporary files come and go.
                        raise
        copy_status(folder, imitation)
        mount("--rbind", imitation, folder)


def _sockets() -> dict[Path, Path]:
    """The paths at which servers listen, each with its pinned name."""
    found = {}
    for line in Path("/proc/net/unix").read_bytes().splitlines():
        _, slash, rest = line.partition(b" /")
        with suppress(OSError):
            if slash and (path := Path("/", os.fsdecode(rest)).resolve()).is_socket() and path not in found:
                found[path] = pinned(path)
    return found
