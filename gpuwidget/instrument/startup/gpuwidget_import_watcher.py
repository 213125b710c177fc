"""Calls back when the program imports one of some modules, and imports gpuwidget where it is not installed.

The start-up hook loads this file before gpuwidget, as a top-level module, so it imports nothing of ours. It avoids
`typing` too, which would add milliseconds to the start of every Python.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def import_gpuwidget() -> None:
    """An environment that lacks gpuwidget borrows the copy that this file is in, and nothing else beside it."""
    import importlib.util

    if "gpuwidget" in sys.modules:
        return
    spec = importlib.util.find_spec("gpuwidget")
    if spec and spec.origin:  # A folder of that name beside the script is found too, but has no origin.
        importlib.import_module("gpuwidget")
        return
    package = os.path.abspath(os.path.join(__file__, "..", "..", "..", "__init__.py"))  # noqa: PTH100, PTH118
    spec = importlib.util.spec_from_file_location("gpuwidget", package)
    assert spec
    assert spec.loader
    module = sys.modules["gpuwidget"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules["gpuwidget"]
        raise
    if not importlib.util.find_spec("wrapt"):
        # A script that uses gpuwidget only where it can be imported now finds it, and must still run.
        vars(module)["track"] = lambda iterable, *arguments, **keywords: iterable


class ImportWatcher:
    """A finder that leaves the finding to the others, and calls `callback(name)` around the module's code."""

    def __init__(self, names: "Container[str]", callback: "Callable[[str], None]", *, before: bool) -> None:
        """The callback must not raise. It runs `before` the module's code, or else after it."""
        self._names, self.callback, self.before = names, callback, before
        self._asking: set[str] = set()

    def start(self) -> None:
        """Watch from now on. The list is replaced, because an import may be going through the old one."""
        if self not in sys.meta_path:
            sys.meta_path = [self, *sys.meta_path]

    def stop(self) -> None:
        """Undo `start`."""
        if self in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        """What the other finders find, with a loader that calls back."""
        if name not in self._names or name in self._asking:  # Another watcher may ask us in turn.
            return None
        self._asking.add(name)
        try:
            for finder in sys.meta_path:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    # The callback has to wait: a finder runs under the global import lock, where importing
                    # can deadlock, and also for programs that only ask whether the module exists.
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._asking.discard(name)


class _Loader:
    """Stands in for a module's loader until the module runs, and then puts the real one back."""

    def __init__(self, loader: "Any", watcher: ImportWatcher) -> None:
        self._loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        name = module.__name__
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        if self._watcher.before:
            self._watcher.callback(name)
        self._loader.exec_module(module)
        if not self._watcher.before:
            self._watcher.callback(name)
