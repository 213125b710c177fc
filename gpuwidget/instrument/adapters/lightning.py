"""Follows Lightning's Trainer. The torch adapters see its batches and its optimizers."""

import math
from contextlib import suppress
from typing import Any

from gpuwidget.instrument.adapters.patching import Patches
from gpuwidget.instrument.adapters.torch_training import saving
from gpuwidget.instrument.work.enclosing_loops import current_position, runs_once
from gpuwidget.instrument.work.progress import EVALUATE, TRAIN
from gpuwidget.instrument.work.schedule import Schedule, checkpoint_bytes
from gpuwidget.instrument.work.training_loop import Trainer
from gpuwidget.instrument.work.training_loop import training_loop as loop

_SOURCE = "lightning"
_BEGINNINGS = {"on_validation_start": EVALUATE, "on_test_start": EVALUATE, "on_predict_start": ""}
_ENDS = {"on_validation_end", "on_test_end", "on_predict_end"}


def attach(trainer: Any, patches: Patches) -> None:
    """No callback is added, because the Trainer shows its callbacks to the program and pickles them."""
    patches.observe(trainer.call, "_call_callback_hooks", _hook_called)
    patches.observe(trainer.Trainer, "save_checkpoint", saving)


def _hook_called(trainer: Any, hook_name: str, *_: Any, **__: Any) -> None:
    if hook_name == "on_train_start":
        left = _steps_left(trainer)
        loop.post(loop.trainer_began, Trainer(_SOURCE, TRAIN, left, runs_once(current_position())))
        # Validation by the clock has no interval in steps, and another release may keep its plan elsewhere.
        with suppress(AttributeError, TypeError):
            _schedule(trainer, left).send()
    elif hook_name in _BEGINNINGS:
        loop.post(loop.trainer_began, Trainer(_SOURCE, _BEGINNINGS[hook_name]))
    elif hook_name in _ENDS or hook_name in ("on_train_end", "on_exception"):
        loop.post(loop.trainer_ended, hook_name not in _ENDS)


def _steps_left(trainer: Any) -> float | None:
    """Lightning's `max_steps` counts each optimizer's steps, which are not ours if there are several."""
    if len(trainer.optimizers) > 1 and trainer.max_steps != -1:
        return None
    left = trainer.estimated_stepping_batches - trainer.fit_loop.epoch_loop._batches_that_stepped
    return float(left) if 0 < left < math.inf else None


def _schedule(trainer: Any, steps_left: Any) -> Schedule:
    first, accumulated = trainer.fit_loop.epoch_loop._batches_that_stepped, trainer.accumulate_grad_batches
    last = first + steps_left
    epoch = min(trainer.num_training_batches / accumulated, last)
    between = min(trainer.val_check_batch / accumulated, last)
    between *= (trainer.check_val_every_n_epoch or 1) if between >= epoch else 1
    batches = sum(trainer.num_val_batches)
    saves = [
        saver._every_n_train_steps or epoch * (saver._every_n_epochs or 1)
        for saver in trainer.checkpoint_callbacks
    ]
    return Schedule(
        first_step=first,
        last_step=last,
        evaluate_every=between if trainer.enable_validation else None,
        evaluation_steps=batches / accumulated if 0 < batches < math.inf else None,
        save_every=min(saves, default=None),
        checkpoint_bytes=checkpoint_bytes(trainer.lightning_module),
    )
