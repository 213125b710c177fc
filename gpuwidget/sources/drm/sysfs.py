"""Reads the kernel's small files. Any of them may be absent, empty or refuse: that gives None, never 0.

Paths are plain text, since building `Path` objects would cost more than the reads.
"""

import os
import re

ROOT_VARIABLE = "GPUWIDGET_SYSROOT"


def rooted(path: str) -> str:
    """A path under /sys, /dev, /proc or /usr, moved into the tree that the variable names, if it is set."""
    return os.environ.get(ROOT_VARIABLE, "").rstrip("/") + path


def read(path: str) -> str:
    """A file's content. It raises OSError, for callers to whom the kind of failure matters."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 16384).decode(errors="replace").strip()
    finally:
        os.close(descriptor)


def text(path: str) -> str | None:
    """The file's content; None if it is empty or cannot be read."""
    try:
        return read(path) or None
    except OSError:
        return None


def number(*paths: str) -> int | None:
    """The value of the first file that holds one."""
    for path in paths:
        if (content := text(path)) and content.removeprefix("-").isdecimal():
            return int(content)
    return None


def pairs(content: str, separator: str) -> dict[str, str]:
    """Lines of `key<separator>value`, split at the first separator."""
    parts = (line.partition(separator) for line in content.splitlines())
    return {key: value.strip() for key, _, value in parts}


def names(folder: str, pattern: str) -> list[str]:
    """The entries that fully match, with `node2` before `node10`."""
    try:
        entries = os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []
    return sorted(filter(re.compile(pattern).fullmatch, entries), key=lambda name: (len(name), name))


def may_open(node: str) -> bool:
    """Whether file modes and the device cgroup allow /dev/dri/`node`. Opening it would wake the card."""
    return os.access(rooted(f"/dev/dri/{node}"), os.R_OK | os.W_OK)
