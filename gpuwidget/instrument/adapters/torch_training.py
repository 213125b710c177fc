"""Follows the signs of training in plain torch: backward passes, optimizers, `eval()` and `torch.save`."""

import sys
import weakref
from collections.abc import Callable
from threading import get_ident
from typing import Any

from gpuwidget.instrument.adapters.patching import Patches
from gpuwidget.instrument.adapters.torch_data import is_loading
from gpuwidget.instrument.compiling import is_traced, never_compile
from gpuwidget.instrument.work.further_work import further_work
from gpuwidget.instrument.work.training_loop import training_loop as loop


def attach(optim: Any, patches: Patches) -> None:
    """Watch torch's training calls. torch may still be importing, but those modules come before `torch.optim`."""
    signs = _Signs()

    def after_step(optimizer: Any, arguments: Any, keywords: Any) -> None:
        if is_traced():
            loop.stepped_in_graph = True
        elif patches.active:
            patches.guarded(signs.stepped, optimizer)

    never_compile(after_step, nor_its_calls=True)
    patches.on_undo(sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(after_step).remove)
    patches.observe(sys.modules["torch.autograd"], "backward", signs.backward)
    patches.observe(sys.modules["torch.nn"].Module, "eval", signs.eval_called)
    # This is the part of `torch.save` that writes. Programs may hold `save` itself under other names.
    patches.observe(sys.modules["torch.serialization"], "_save", saving)
    loop.has_optimizer = lambda: patches.active and _was_instantiated(optim.Optimizer)
    loop.in_eval_mode = signs.in_eval_mode


def saving(*_: Any, **__: Any) -> Callable[[Any], None] | None:
    """The observer of any function that writes a checkpoint."""
    if is_loading():
        return None
    loop.post(loop.saving, get_ident())
    return lambda _: loop.post(loop.saved, get_ident())


class _Signs:
    """Passes the signs on to the training loop, and knows which model has left training mode."""

    def __init__(self) -> None:
        self._trained = False
        self._evaluated: Callable[[], Any] | None = None
        self._frozen: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def backward(self, *_: Any, **__: Any) -> None:
        self._train()
        loop.post(loop.backward)

    def stepped(self, optimizer: Any) -> None:
        self._train()
        loop.post(loop.stepped, id(optimizer), get_ident())
        further_work.stepped()

    def eval_called(self, module: Any) -> None:
        if self._trained and not self.in_eval_mode() and id(module) not in self._frozen:
            self._evaluated = weakref.ref(module)
            loop.post(loop.eval_began)

    def in_eval_mode(self) -> bool:
        module = reference() if (reference := self._evaluated) else None
        return module is not None and not module.training

    def _train(self) -> None:
        self._trained = True
        if reference := self._evaluated:
            if frozen := self.in_eval_mode():  # It stays in that mode while others train, as a teacher does.
                self._frozen[id(reference())] = reference()
            self._evaluated = None
            loop.post(loop.eval_ended, not frozen)


def _was_instantiated(optimizer: type) -> bool:
    """Whether the program has made an optimizer. torch marks a class's `step` when it makes the first of it."""
    marked = getattr(vars(optimizer).get("step"), "hooked", False)
    return bool(marked) or any(map(_was_instantiated, optimizer.__subclasses__()))
