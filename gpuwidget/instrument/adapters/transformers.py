"""Follows the Trainer of Hugging Face's Transformers. The torch and Accelerate adapters see its batches."""

from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any

from gpuwidget.instrument.adapters.patching import Patches
from gpuwidget.instrument.adapters.torch_training import saving
from gpuwidget.instrument.work.progress import EVALUATE, TRAIN
from gpuwidget.instrument.work.training_loop import Trainer
from gpuwidget.instrument.work.training_loop import training_loop as loop

_SOURCE = "transformers"


def attach(trainer: Any, patches: Patches) -> None:
    """No callback is added, because the Trainer shows its callbacks to the program and saves some with it."""
    patches.observe(trainer.CallbackHandler, "on_train_begin", _training)
    patches.observe(trainer.CallbackHandler, "on_step_end", _stepped)
    patches.observe(trainer.Trainer, "train", lambda *_, **__: lambda _: loop.post(loop.trainer_ended, True))
    patches.observe(trainer.Trainer, "evaluate", partial(_evaluating, EVALUATE))
    patches.observe(trainer.Trainer, "predict", partial(_evaluating, ""))
    patches.observe(trainer.Trainer, "_save_checkpoint", saving)


def _training(handler: Any, args: Any, state: Any, *_: Any, **__: Any) -> None:
    loop.post(
        loop.trainer_began, Trainer(_SOURCE, TRAIN, max(0, state.max_steps - state.global_step) or None)
    )


def _stepped(*_: Any, **__: Any) -> None:
    """This joins the optimizer's own step. It also comes when a gradient scaler has skipped that."""
    loop.post(loop.stepped, 0, get_ident())


def _evaluating(phase: str, /, *_: Any, **__: Any) -> Callable[[Any], None]:
    loop.post(loop.trainer_began, Trainer(_SOURCE, phase))
    return lambda _: loop.post(loop.trainer_ended, False)
