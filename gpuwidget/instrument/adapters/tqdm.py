"""Hands each tqdm bar to `bars`, and counts for those that `disable=None` has turned off, as in a batch job."""

import functools
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any
from weakref import finalize

from gpuwidget.instrument.adapters.patching import FAILED, Patches
from gpuwidget.instrument.compiling import is_traced
from gpuwidget.instrument.identity import identity
from gpuwidget.instrument.work.bars import FollowedBar, HiddenCount, bars
from gpuwidget.instrument.work.enclosing_loops import current_position

_hidden: dict[int, HiddenCount] = {}
"""The counts by the id of their bar. Bars compare by their position on the screen, so they cannot be keys."""
_followed: dict[int, FollowedBar] = {}
"""Likewise by the id of the bar."""


def attach(std: Any, patches: Patches) -> None:
    """`update` and `__iter__` run in tight loops, so they do next to nothing for each item."""
    tqdm = std.tqdm
    plain_update, plain_iter = tqdm.update, tqdm.__iter__

    @functools.wraps(plain_update)
    def update(self: Any, n: Any = 1) -> Any:
        if self.disable and not is_traced() and (count := _hidden.get(id(self))) and type(n) in (int, float):
            count.n += n
            count.counted_at = monotonic()
        return plain_update(self, n)

    @functools.wraps(plain_iter)
    def iterate(self: Any) -> Any:
        if is_traced() or (followed := _followed.get(id(self))) is None:
            return plain_iter(self)
        count = _hidden.get(id(self))
        return _located(_counted(plain_iter(self), count) if count else plain_iter(self), followed)

    for bar in sorted(tqdm._instances.copy(), key=lambda bar: getattr(bar, "start_t", 0)):
        if hasattr(bar, "start_t"):  # Otherwise another thread is still making it.
            bars.add(bar, bar.unit, bar.unit_scale, new=False)
    patches.observe(tqdm, "__init__", _making)
    patches.replace(tqdm, "update", update)
    patches.replace(tqdm, "__iter__", iterate)


def _making(bar: Any, /, *_: Any, **options: Any) -> Callable[[Any], None]:
    def made(result: Any) -> None:
        if result is FAILED or identity.feeds:
            return
        if not bar.disable:
            _followed[id(bar)] = bars.add(bar, bar.unit, bar.unit_scale)
        elif options.get("disable", False) is None:
            count = _hidden[id(bar)] = HiddenCount()
            finalize(bar, _hidden.pop, id(bar), None).atexit = False
            _followed[id(bar)] = bars.add(bar, options.get("unit", "it"), options.get("unit_scale"), count)
        finalize(bar, _followed.pop, id(bar), None).atexit = False

    return made


def _located(items: Iterator[Any], followed: FollowedBar) -> Iterator[Any]:
    """Note where the program asks for the first item, which may be far from where it made the bar."""
    followed.position = current_position()
    yield from items


def _counted(items: Iterator[Any], count: HiddenCount) -> Iterator[Any]:
    try:
        for item in items:
            yield item
            count.n += 1
            count.counted_at = monotonic()
    finally:
        count.closed = True
