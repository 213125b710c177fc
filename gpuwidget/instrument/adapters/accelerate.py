"""Follows Accelerate. Its loaders read ahead, skip and share out batches, so they are watched from outside."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from gpuwidget.instrument.adapters.patching import FAILED, Patches
from gpuwidget.instrument.adapters.torch_data import LoaderReader, is_loading
from gpuwidget.instrument.adapters.torch_training import saving


def attach_loaders(data_loader: Any, patches: Patches) -> None:
    """Wrap the `__iter__` of each of Accelerate's loaders, which is a generator."""
    for kind in (data_loader.DataLoaderShard, data_loader.DataLoaderDispatcher, data_loader.SkipDataLoader):
        patches.replace(kind, "__iter__", _watched(kind.__iter__, patches))


def attach_checkpoints(accelerator: Any, patches: Patches) -> None:
    """Watch Accelerate's own saves. They write with safetensors, so watching `torch.save` misses them."""
    for name in ("save_state", "save_model"):
        patches.observe(accelerator.Accelerator, name, saving)


def _watched(original: Callable[[Any], Iterator[Any]], patches: Patches) -> Callable[[Any], Iterator[Any]]:
    @functools.wraps(original)
    def batches(loader: Any) -> Iterator[Any]:
        inner = original(loader)
        reader = None if is_loading() or not patches.active else patches.guarded(LoaderReader, loader)
        while reader and patches.active and (answered := patches.guarded(reader.fetch)):
            try:
                batch = next(inner)
            except BaseException as error:
                patches.guarded(answered, FAILED)
                if isinstance(error, StopIteration):
                    return
                raise
            patches.guarded(answered, batch)
            yield batch
            del batch  # It must be free to go before the next is made.
        yield from inner

    return batches
