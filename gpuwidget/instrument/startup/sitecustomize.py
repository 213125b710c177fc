"""Lets a program report to the recording that it runs under, without importing gpuwidget itself.

Every Python that starts under a recording runs this file. It therefore keeps to syntax that every version reads,
loads nothing until a library of interest is imported, and runs the `sitecustomize` that it hides.
"""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN202, PTH100, PTH120

import os
import sys

_LIBRARIES = ("torch", "jax", "tensorflow", "cupy", "tqdm")
_HERE = os.path.dirname(os.path.abspath(__file__))


def _join(library):
    _watcher.stop()
    try:
        import_gpuwidget()
    except Exception as error:
        if sys.stderr:
            sys.stderr.write("gpuwidget: This program's work cannot be followed: " + repr(error) + "\n")


def _run_hidden_sitecustomize():
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault(
            "sitecustomize", ours
        )  # The import that runs this file looks it up afterwards.


if sys.version_info >= (3, 10) and os.environ.get("GPUWIDGET_CHANNELS"):
    from gpuwidget_import_watcher import ImportWatcher, import_gpuwidget

    del sys.modules["gpuwidget_import_watcher"]
    _watcher = ImportWatcher(_LIBRARIES, _join, before=True)
    _watcher.start()
_run_hidden_sitecustomize()
