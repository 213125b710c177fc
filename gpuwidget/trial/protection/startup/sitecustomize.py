"""Lets Python rename an existing folder inside a run's copy-on-write view.

A user's overlay answers such a rename with EXDEV, and so does a rename from one overlay to another. `mv` then
copies and deletes, but `os.rename` would fail where it works on the real files. The view puts this folder on
PYTHONPATH, so the file keeps to syntax that every Python reads, and runs the `sitecustomize` that it hides.
"""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN003, ANN204, PTH120, UP036

import errno
import os
import sys


class _Renamer:
    """An object and not a function, because the pathlib of Python 3.10 would bind a function as a method."""

    def __init__(self, rename):
        self.__wrapped__ = rename
        self.__name__ = rename.__name__

    def __call__(self, src, dst, **folders):
        try:
            self.__wrapped__(src, dst, **folders)
        except OSError as error:
            import subprocess

            if error.errno != errno.EXDEV or folders or subprocess.call(["mv", "-fT", "--", src, dst]):
                raise


if sys.version_info[0] > 2:
    os.rename, os.replace = _Renamer(os.rename), _Renamer(os.replace)

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)  # The import that runs this file looks it up afterwards.
