"""Attaches an adapter to each library that the program imports, for as long as something listens.

An adapter is a file with a function `attach(module, patches)`. It imports no library, and changes no result and no
random state.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from gpuwidget.instrument import recipients
from gpuwidget.instrument.adapters import (
    accelerate,
    lightning,
    torch_data,
    torch_memory,
    torch_training,
    tqdm,
    transformers,
)
from gpuwidget.instrument.adapters.patching import Patches
from gpuwidget.instrument.startup.gpuwidget_import_watcher import ImportWatcher
from gpuwidget.threads import start_thread

ADAPTERS: dict[str, tuple[str, Callable[[Any, Patches], None]]] = {
    "torch.utils.data.dataloader": ("torch's data loaders", torch_data.attach),
    "torch.optim": ("torch's optimizers", torch_training.attach),
    "torch.cuda": ("torch's peak memory", torch_memory.attach),
    "torch.xpu": ("torch's peak memory", torch_memory.attach),
    "torch.accelerator": ("torch's peak memory", torch_memory.attach),
    "accelerate.data_loader": ("Accelerate's data loaders", accelerate.attach_loaders),
    "accelerate.accelerator": ("Accelerate's checkpoints", accelerate.attach_checkpoints),
    "transformers.trainer": ("the Trainer of Transformers", transformers.attach),
    "lightning.pytorch.trainer.trainer": ("Lightning's Trainer", lightning.attach),
    "pytorch_lightning.trainer.trainer": ("Lightning's Trainer", lightning.attach),
    "tqdm.std": ("tqdm's bars", tqdm.attach),
}
"""For each module, what its adapter follows, and the adapter."""

_attached: dict[str, Patches] = {}
_lock = threading.RLock()


def update() -> None:
    """Attach if a recipient wants the program instrumented, and detach if none does."""
    with _lock:
        if any(recipient.instrument for recipient in list(recipients.current.values())):
            _watcher.start()
            for name in ADAPTERS:
                if not _is_being_imported(name):
                    _attach(name)
            if unfinished := list(filter(_is_being_imported, ADAPTERS)):
                start_thread(_update_after_import, unfinished)
            return
        _watcher.stop()
        for name, patches in list(_attached.items()):
            patches.active = False
            # Another thread could pull a hook out from under a running step, so it only switches them off.
            if threading.current_thread() is threading.main_thread():
                _attached.pop(name).undo()


def _is_being_imported(name: str) -> bool:
    return bool(getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False))


def _update_after_import(names: list[str]) -> None:
    """Attach once these imports are over. The watcher misses one that another thread had already begun."""
    while any(map(_is_being_imported, names)):
        time.sleep(0.05)
    update()


def _attach(name: str) -> None:
    with _lock:
        if patches := _attached.get(name):
            patches.active = not patches.failed
        elif module := sys.modules.get(name):
            subject, attach = ADAPTERS[name]
            patches = _attached[name] = Patches(subject)
            patches.active = True
            patches.guarded(attach, module, patches)
            if patches.failed:
                patches.undo()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


_watcher = ImportWatcher(ADAPTERS, _attach, before=False)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)
