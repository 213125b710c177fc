"""Helps a Python program with the protection of files: it can rename folders, and a refused write names its path.

A protected run has this folder on PYTHONPATH. Every Python that it starts runs this file, which therefore keeps to
syntax that every version reads, and runs the `sitecustomize` that it hides.
"""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN003, ANN202, ANN204, PTH120, UP036

import atexit
import errno
import os
import sys


class _Renamer:
    """Stands for `os.rename`, and lets `mv` copy and delete where the kernel answers EXDEV.

    A user's overlay gives that answer for an existing folder, and for a move to another overlay. This is an object
    and not a function, because the pathlib of Python 3.10 would bind a function as a method.
    """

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


def _name_refused_file():
    """The errors of `torch.save` and safetensors leave the path out, but the failing call's frame has it."""
    error = getattr(sys, "last_value", None)
    refusals = [
        words
        for words in map(os.strerror, (errno.EACCES, errno.EROFS, errno.EOVERFLOW))
        if words in str(error)
    ]
    if not refusals or getattr(error, "filename", None):
        return
    step, paths = error.__traceback__, []
    while step:
        paths += [step.tb_frame.f_locals.get(name) for name in ("name", "path", "filename")]
        step = step.tb_next
    paths = [path for path in paths if isinstance(path, (str, os.PathLike))]
    if paths:
        sys.stderr.write(refusals[0] + ": " + repr(os.fspath(paths[-1])) + "\n")


if sys.version_info >= (3, 6):
    atexit.register(_name_refused_file)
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
