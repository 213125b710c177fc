"""`track`: a transparent proxy of the user's iterable, which counts its items and times the wait for each."""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from threading import get_ident
from time import monotonic
from typing import Any, TypeVar, cast

from wrapt import ObjectProxy

from gpuwidget.errors import Error
from gpuwidget.instrument.reporter import reporter
from gpuwidget.instrument.stacks.log import stack_log
from gpuwidget.instrument.work.counting import check_unit, checked_amount, short_repr
from gpuwidget.instrument.work.enclosing_loops import current_position
from gpuwidget.instrument.work.log import TrackedLoop, work_log

Items = TypeVar("Items", bound=Iterable[Any])
Size = float | Callable[[Any], float]

_OPTIONAL = frozenset(("__len__", "__getitem__", "__setitem__", "__contains__", "__enter__", "__exit__"))
"""Every proxy has these methods, and programs ask `hasattr` for them."""
_own = object.__getattribute__


def track(iterable: Items, unit: str = "steps", size: Size = 1) -> Items:
    """Count the items of a loop as work, and time the wait for each one apart from the loop's body.

    Use it for a unit of your own, or for a loop that gpuwidget cannot see. It takes the place of the steps and
    samples that are counted by themselves. `size` is how many units an item is: a number, or a function of the item.

    Example:
        for batch in gw.track(loader, unit="tokens", size=lambda batch: batch.numel()):
            train_step(batch)

    The result stands in for `iterable` in every way: its attributes, length, items and class are those of
    `iterable`, and it can be looped over as often. Outside any recording, nothing is reported. Raises `Error` if
    `iterable` cannot be looped over, or if a size is negative or no finite number.
    """
    check_unit(unit)
    if not hasattr(iterable, "__iter__") and not hasattr(iterable, "__getitem__"):
        raise Error(f"track needs something to loop over, such as a DataLoader; got {short_repr(iterable)}.")
    size = size if callable(size) else checked_amount(size, "size")
    return cast(Items, _proxy(_Tracked, iterable, _Pass(iterable, unit, size)))


class _Pass:
    """Counts one pass over the items. Threads that share it each have a loop of their own."""

    def __init__(self, iterable: Any, unit: str, size: Size) -> None:
        self.iterable, self.unit, self.size = iterable, unit, size
        self.items = iterable
        """The iterator. Until `iter` makes one, the iterable may be its own."""
        self.loops: dict[int, TrackedLoop] = {}
        self._log, self._reporter = work_log, reporter  # At exit, the module's names may go before we do.

    def open(self) -> TrackedLoop:
        """Start this thread's clock."""
        unit, size = self.unit, self.size
        total = None
        if reporter.listening():
            stack_log.worker = get_ident()
        if not callable(size):
            with suppress(Exception):  # A loader over a stream has the method, and no length.
                total = len(self.iterable) * size or None
        loop = self.loops[get_ident()] = TrackedLoop(unit, total)
        work_log.open(loop)
        return loop

    def close(self, loop: TrackedLoop) -> None:
        """Hand over what is left of a thread's loop."""
        self._log.close(loop)
        self._reporter.flush_if_last_chance()

    def __del__(self) -> None:
        for loop in self.loops.values():
            self.close(loop)


class _Tracked(ObjectProxy):  # type: ignore[type-arg]
    """What `track` returns. wrapt keeps the attributes that begin with `_self_` on the proxy itself."""

    _self_pass: _Pass

    def __getattribute__(self, name: str) -> Any:
        if name in _OPTIONAL:
            getattr(_own(self, "__wrapped__"), name)
        return super().__getattribute__(name)

    def __iter__(self) -> Any:
        new = _Pass(self.__wrapped__, self._self_pass.unit, self._self_pass.size)
        loop = new.open()
        # This happens at once, because a loader draws its seed and starts its workers here.
        new.items = iter(self.__wrapped__)
        loop.waiting += monotonic() - loop.began_at
        return _proxy(_TrackedIterator, new.items, new)

    def __enter__(self) -> Any:
        entered = self.__wrapped__.__enter__()
        return self if entered is self.__wrapped__ else entered

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return track, (self.__wrapped__, self._self_pass.unit, self._self_pass.size)

    def __copy__(self) -> Any:
        return track(copy.copy(self.__wrapped__), self._self_pass.unit, self._self_pass.size)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return track(copy.deepcopy(self.__wrapped__, memo), self._self_pass.unit, self._self_pass.size)


class _TrackedIterator(_Tracked):
    """What `iter` gives for a `_Tracked`. A loop that is left early drops it, and that ends the pass."""

    def __iter__(self) -> Any:
        return self


def _next(proxy: _Tracked) -> Any:
    """The `__next__` of a proxy. Asking for an item means that the one before it is done."""
    counted: _Pass = _own(proxy, "_self_pass")
    loop = counted.loops.get(get_ident()) or counted.open()
    asked = monotonic()
    if (finished := loop.in_hand) is not None:
        loop.in_hand, loop.finished_at = None, asked
        loop.done += finished
    else:  # This is the first item, which the program may ask for far from where it called `iter`.
        loop.position = current_position()
    try:
        item = next(counted.items)
    except StopIteration:
        counted.close(counted.loops.pop(get_ident()))
        raise
    loop.waiting += monotonic() - asked
    loop.in_hand = size if type(size := counted.size) is float else _measure(size, item)
    return item


@lru_cache(maxsize=256)
def _proxy_class(base: type[_Tracked], wrapped: type) -> Any:
    """Python looks for special methods on the class, so each kind of iterable gets a class with the right ones."""
    # Lightning rebuilds a loader by calling `type(loader)`, which must then make a loader.
    members: dict[str, Any] = {"__new__": lambda _, *arguments, **keywords: wrapped(*arguments, **keywords)}
    if hasattr(wrapped, "__next__"):
        members["__next__"] = _next
    if not hasattr(wrapped, "__len__"):
        members["__len__"] = None
    if any("__call__" in vars(ancestor) for ancestor in wrapped.__mro__):
        members["__call__"] = lambda self, *arguments, **keywords: self.__wrapped__(*arguments, **keywords)
    return type(wrapped.__name__, (base,), members)


def _proxy(base: type[_Tracked], wrapped: Any, counted: _Pass) -> _Tracked:
    proxy: _Tracked = base.__new__(_proxy_class(cast(Any, base), cast(Any, type(wrapped))), wrapped)
    base.__init__(proxy, wrapped)
    proxy._self_pass = counted
    return proxy


def _measure(size: Any, item: Any) -> float:
    try:
        amount = size(item)
    except Exception as error:
        raise Error(f"The size function given to track raised {type(error).__name__}: {error}") from error
    return checked_amount(amount, "The size function's result")
