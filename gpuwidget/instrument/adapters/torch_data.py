"""Follows torch's DataLoader: each batch, its size, the wait for it, and the workers that load it."""

import sys
import threading
import weakref
from collections import UserDict
from collections.abc import Callable
from time import monotonic
from typing import Any

from gpuwidget.instrument.adapters.patching import FAILED, Patches
from gpuwidget.instrument.identity import identity
from gpuwidget.instrument.reporter import reporter
from gpuwidget.instrument.work.training_loop import LoaderPass
from gpuwidget.instrument.work.training_loop import training_loop as loop

_in_loader: set[int] = set()
"""The threads that are inside a loader. Only the outermost of nested loaders feeds the loop."""


def attach(dataloader: Any, patches: Patches) -> None:
    """Watch the `__next__` that all the DataLoader's iterators share, since the DataLoader has no hooks."""
    readers: weakref.WeakKeyDictionary[Any, LoaderReader] = weakref.WeakKeyDictionary()
    _in_loader.clear()

    def iterating(loader: Any) -> Callable[[Any], None] | None:
        if is_loading():
            return None
        reader = LoaderReader(loader)
        since = reader.ask()

        def made(iterator: Any) -> None:
            reader.leave(since)
            if isinstance(iterator, dataloader._BaseDataLoaderIter):
                readers[iterator] = reader

        return made

    def fetching(iterator: Any) -> Callable[[Any], None] | None:
        if is_loading():
            return None
        # An iterator can be older than the recording, or be made by a subclass in a way of its own.
        reader = readers.get(iterator) or readers.setdefault(iterator, LoaderReader(iterator))
        return reader.fetch()

    def working(*_: Any, **__: Any) -> Callable[[Any], None]:
        reporter.serve_loader()
        return lambda _: reporter.finish()

    patches.observe(dataloader.DataLoader, "__iter__", iterating)
    patches.observe(dataloader._BaseDataLoaderIter, "__next__", fetching)
    patches.observe(dataloader._utils.worker, "_worker_loop", working)


def is_loading() -> bool:
    """Whether the caller runs inside a loader, here or as its worker."""
    return bool(identity.feeds) or threading.get_ident() in _in_loader


class LoaderReader:
    """Tells the training loop about one pass over a loader. The pass ends when this is dropped."""

    def __init__(self, loader: Any) -> None:
        """`loader` may also be a loader's iterator, which has the same settings under private names."""

        def setting(name: str) -> Any:
            return getattr(loader, name, getattr(loader, f"_{name}", None))

        self._pass = LoaderPass(setting("num_workers"))
        sampler = setting("index_sampler")
        self._batch_size = getattr(sampler, "batch_size", None)
        stock = getattr(setting("collate_fn"), "__module__", None) == "torch.utils.data._utils.collate"
        split = getattr(loader, "split_batches", False) or getattr(sampler, "split_batches", False)
        self._measurable: bool | None = True if stock or split or type(self._batch_size) is not int else None
        weakref.finalize(self, loop.post, loop.ended, self._pass, False).atexit = False

    def ask(self) -> float:
        """The program turns to the loader."""
        loop.post(loop.asked, self._pass, sys.modules["torch"].is_grad_enabled(), loop.in_eval_mode())
        _in_loader.add(threading.get_ident())
        return monotonic()

    def leave(self, since: float) -> None:
        """The loader has returned, with no batch."""
        _in_loader.discard(threading.get_ident())
        loop.post(loop.waited, since, threading.get_ident())

    def fetch(self) -> Callable[[Any], None]:
        """The program asks for a batch. Call the result with the answer."""
        since = self.ask()

        def answered(batch: Any) -> None:
            if batch is FAILED:
                self.leave(since)
                if isinstance(sys.exc_info()[1], StopIteration):
                    loop.post(loop.ended, self._pass, True)
            else:
                _in_loader.discard(threading.get_ident())
                loop.post(loop.got, self._pass, since, threading.get_ident(), self._samples(batch))

        return answered

    def _samples(self, batch: Any) -> int | None:
        """A collate function of the user's may pack, transpose or wrap the samples.

        A batch's first dimension is therefore believed only if the first batch's was the batch size.
        """
        length = _first_dimension(batch)
        if self._measurable is None:
            self._measurable = length == self._batch_size
        return length if self._measurable and length is not None else self._batch_size


def _first_dimension(batch: Any, depth: int = 0) -> int | None:
    """The length of the first array or list of texts in a batch. It opens only containers that run no user code."""
    arrays = (sys.modules["torch"].Tensor, getattr(sys.modules.get("numpy"), "ndarray", ()))
    if isinstance(batch, arrays):
        return int(batch.size(0) if isinstance(batch, arrays[0]) else len(batch)) if batch.ndim else None
    if isinstance(batch, UserDict):  # Such as a tokenizer's BatchEncoding.
        batch = batch.data
    if isinstance(batch, dict):
        batch = list(batch.values())
    elif not isinstance(batch, list | tuple):
        return None
    elif batch and isinstance(batch[0], str | bytes) and all(isinstance(text, str | bytes) for text in batch):
        return len(batch)
    for part in batch[:8] if depth < 3 else ():
        if (length := _first_dimension(part, depth + 1)) is not None:
            return length
    return None
