"""`span`: a named stretch of the user's code."""

import functools
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import nullcontext
from contextvars import ContextVar
from time import monotonic
from types import TracebackType
from typing import Any, TypeVar, cast

from gpuwidget.errors import Error
from gpuwidget.instrument.cells import cells
from gpuwidget.instrument.compiling import is_traced
from gpuwidget.instrument.frameworks import wait_for_gpu
from gpuwidget.instrument.reporter import reporter
from gpuwidget.instrument.span_log import OpenSpan, span_log
from gpuwidget.instrument.stacks.log import stack_log
from gpuwidget.instrument.work.log import work_log
from gpuwidget.out_of_memory import failure_name

Function = TypeVar("Function", bound=Callable[..., Any])

_innermost: ContextVar[str | None] = ContextVar("gpuwidget span", default=None)


def span(name: str, *, sync: bool = False) -> "SpanMarker":
    """Mark a stretch of code in every running recording and panel, as a `with` block or a decorator.

    Spans nest, and those of one name add up. A decorated coroutine or generator is timed from its first step to
    its end. With `sync`, wait at both ends for the GPU work that torch, JAX or CuPy has queued; that never
    initialises a GPU. Outside any recording, and inside code that `torch.compile` compiles, a span does nothing.
    Raises `Error` if `name` is no text.

    Example:
        with gw.span("validate", sync=True):
            validate(model)

        @gw.span("augment")
        def augment(batch): ...

    `Recording.timings()` then has each name's count and percentiles, and `Recording.during(name)` its samples.
    """
    if not isinstance(name, str) or not name:
        raise Error(f'A span needs a name, as in span("train"); got {name!r}.')
    return cast(SpanMarker, nullcontext()) if is_traced() else SpanMarker(name, sync)


class SpanMarker:
    """What `span` returns: a context manager that is also a decorator."""

    __slots__ = ("_entered", "_name", "_sync")

    def __init__(self, name: str, sync: bool) -> None:
        self._name, self._sync = name, sync
        self._entered: list[tuple[OpenSpan, str | None]] = []

    def __enter__(self) -> None:
        name, outer, cell = self._name, _innermost.get(), cells.running
        listening = reporter.listening()
        if listening and self._sync:
            wait_for_gpu()
        opened = OpenSpan(name, outer or (cell.name if cell else None), monotonic())
        at_once = listening and span_log.deserves_events(name, opened.start)
        if at_once and outer is None:
            _begin_top_level(opened, in_cell=cell is not None)
        span_log.begin(opened, at_once=at_once)
        self._entered.append((opened, outer))
        _innermost.set(name)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        opened, outer = self._entered.pop()
        _innermost.set(outer)
        try:
            if self._sync and error is None and reporter.listening():
                wait_for_gpu()
        finally:
            now = monotonic()
            span_log.finish(opened, now, None if error is None else _failure(error))
            if opened.edge:
                reporter.flush_at_edge(now)
            if outer is None or not span_log.has_open_spans:  # After a fork, `outer` may be the parent's.
                reporter.flush_if_last_chance()

    def __call__(self, function: Function) -> Function:
        if inspect.isasyncgenfunction(function):
            wrapper = self._around_async_generator(function)
        elif inspect.isgeneratorfunction(function):
            wrapper = self._around_generator(function)
        elif inspect.iscoroutinefunction(function):
            wrapper = self._around_coroutine(function)
        else:
            wrapper = self._around_function(function)
        # torch.compile keeps its results by code object, and gives up on one that it has compiled too often.
        wrapper.__code__ = wrapper.__code__.replace()
        return cast(Function, functools.wraps(function)(wrapper))

    def _around_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if is_traced():
                return function(*arguments, **keywords)
            with SpanMarker(self._name, self._sync):
                return function(*arguments, **keywords)

        return wrapper

    def _around_coroutine(self, function: Callable[..., Any]) -> Callable[..., Any]:
        async def wrapper(*arguments: Any, **keywords: Any) -> Any:
            with SpanMarker(self._name, self._sync):
                return await function(*arguments, **keywords)

        return wrapper

    def _around_generator(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            if is_traced():
                return (yield from function(*arguments, **keywords))
            inner, turns = function(*arguments, **keywords), _Turns(SpanMarker(self._name, self._sync))
            resume, given = inner.send, None
            while True:
                with turns:
                    try:
                        item = resume(given)
                    except StopIteration as end:
                        turns.ended = True
                        return end.value
                try:
                    resume, given = inner.send, (yield item)
                except BaseException as error:
                    resume, given = inner.throw, error

        return wrapper

    def _around_async_generator(self, function: Callable[..., Any]) -> Callable[..., Any]:
        async def wrapper(*arguments: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
            inner, turns = function(*arguments, **keywords), _Turns(SpanMarker(self._name, self._sync))
            resume, given = inner.asend, None
            while True:
                with turns:
                    try:
                        item = await resume(given)
                    except StopAsyncIteration:
                        turns.ended = True
                        return
                try:
                    resume, given = inner.asend, (yield item)
                except BaseException as error:
                    resume, given = inner.athrow, error

        return wrapper


class _Turns:
    """Keeps one span open over a generator's turns, without its becoming the parent of the caller's spans."""

    def __init__(self, whole: SpanMarker) -> None:
        self._whole = whole
        self._own: str | None = None
        self.ended = False

    def __enter__(self) -> None:
        self._callers = _innermost.get()
        if self._own is None:
            self._whole.__enter__()
        else:
            _innermost.set(self._own)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._own = _innermost.get()
        if self.ended or error is not None:
            self._whole.__exit__(kind, error, traceback)
        _innermost.set(self._callers)


def _begin_top_level(opened: OpenSpan, *, in_cell: bool) -> None:
    reporter.flush_at_edge(opened.start)
    opened.start, opened.edge = monotonic(), True
    stack_log.worker = threading.get_ident()
    if span_log.is_new(opened.name):
        work_log.count_from(opened.start)
        if not in_cell:
            reporter.look_often(opened.start)


def _failure(error: BaseException) -> str | None:
    """The name to store for the exception that ended a span; None for one that is no failure."""
    return None if isinstance(error, StopIteration | StopAsyncIteration) else failure_name(error)
