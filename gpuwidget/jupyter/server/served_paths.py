"""Turns a path that the browser names into a file's, if the contents manager would serve it."""

import asyncio
import posixpath
from pathlib import Path
from typing import Any

from jupyter_core.utils import ensure_async
from tornado.web import HTTPError

from gpuwidget.errors import Error


async def served(contents: Any, path: str) -> Path:
    """`path` is relative to the server's root, and must exist. Raises HTTPError as the contents API would."""
    if "\0" in path or not hasattr(contents, "_get_os_path"):  # then its files are not on this disk
        raise HTTPError(404, "No such file or folder.")
    await ensure_async(contents.get(path, content=False))
    return Path(contents._get_os_path(path.strip("/")))


async def served_file(contents: Any, path: str) -> Path:
    """As `served`, but refuses a folder, which would be read whole with whatever is hidden in it."""
    found = await served(contents, path)
    if not await asyncio.to_thread(found.is_file):
        raise HTTPError(404, "No such file.")
    return found


async def served_run(contents: Any, path: str) -> Path:
    """The file that holds a run now: its journal while a job writes it, and else the recording or log itself."""
    path = path.removesuffix(".journal")
    try:
        return await served_file(contents, f"{path}.journal")
    except HTTPError:
        return await served_file(contents, path)


async def save_target(contents: Any, folder: str, typed: str) -> Path:
    """A name typed after Save, which starts from the notebook's folder unless it is absolute. Raises Error."""
    try:
        root = await served(contents, "")
        named = await asyncio.to_thread(Path(typed).expanduser)
        relative = posixpath.relpath(named, root) if named.is_absolute() else posixpath.join(folder, typed)
        parent, name = posixpath.split(posixpath.normpath(relative))
        if "\0" in name or (name.startswith(".") and not contents.allow_hidden) or name in ("", ".", ".."):
            raise Error(f"{typed!r} cannot be the name of a recording here; give one such as run.parquet.")
        return await served(contents, parent) / name
    except (HTTPError, RuntimeError, ValueError):
        raise Error(
            f"Jupyter does not serve the folder of {typed}. Choose one that the file browser shows, "
            "or call panel.save() or gw.last().save() in a cell."
        ) from None
