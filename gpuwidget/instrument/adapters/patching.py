"""How an adapter watches a library: it changes no argument and no result, and its failure is never the program's."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpuwidget.errors import cause_of, tell
from gpuwidget.instrument.compiling import is_traced, never_compile
from gpuwidget.instrument.reporter import reporter

FAILED = object()
"""Stands for the result of a call that raised."""
Observer = Callable[..., Callable[[Any], Any] | None]


class Patches:
    """The changes that one adapter has made to one module."""

    def __init__(self, subject: str) -> None:
        """`subject` names what the adapter follows, for the message that it has failed."""
        self._subject = subject
        self._undo: list[Callable[[], None]] = []
        self.active = self.failed = False

    def guarded(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Call a function of the adapter's. If that fails, the adapter drops out."""
        try:
            reporter.listening()  # A forked rank connects now, when it first has something to say.
            return function(*arguments, **keywords)
        except Exception as error:
            if not self.failed:
                self.active, self.failed = False, True
                tell(f"No longer following {self._subject} ({cause_of(error)}). Your program goes on.")
            return None

    def observe(self, owner: Any, name: str, observer: Observer) -> None:
        """Call `observer` with the arguments before each call of `owner.name`.

        It may return a function, which is then called with the result, or with `FAILED`.
        """
        original = getattr(owner, name)

        def observed(*arguments: Any, **keywords: Any) -> Any:
            after = None if is_traced() or not self.active else self.guarded(observer, *arguments, **keywords)
            if after is None:
                return original(*arguments, **keywords)
            result = FAILED
            try:
                result = original(*arguments, **keywords)
                return result
            finally:
                self.guarded(after, result)

        self.replace(owner, name, functools.wraps(original)(observed))

    def replace(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        """Put a function in place of `owner.name`. It must do just what that did whenever we are not active."""
        before = vars(owner)[name]
        never_compile(replacement, nor_its_calls=False)
        never_compile(Patches.guarded, nor_its_calls=True)
        never_compile(is_traced, nor_its_calls=True)
        setattr(owner, name, replacement)

        def put_back() -> None:
            if vars(owner).get(name) is replacement:  # Otherwise another tool has wrapped ours, and needs it.
                setattr(owner, name, before)

        self.on_undo(put_back)

    def on_undo(self, undo: Callable[[], None]) -> None:
        """Have `undo` called when the adapter detaches."""
        self._undo.append(undo)

    def undo(self) -> None:
        """Leave the library as it was found."""
        self.active = False
        while self._undo:
            with suppress(Exception):
                self._undo.pop()()
