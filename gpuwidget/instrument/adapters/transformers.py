"""Follows the Trainer of Hugging Face's Transformers. The torch and Accelerate adapters see its batches."""

import math
from collections.abc import Callable, Sized
from contextlib import suppress
from functools import partial
from threading import get_ident
from typing import Any

from gpuwidget.instrument.adapters.patching import Patches
from gpuwidget.instrument.adapters.torch_training import saving
from gpuwidget.instrument.work.enclosing_loops import Position, current_position, runs_once
from gpuwidget.instrument.work.progress import EVALUATE, TRAIN
from gpuwidget.instrument.work.schedule import Schedule, checkpoint_bytes
from gpuwidget.instrument.work.training_loop import Trainer
from gpuwidget.instrument.work.training_loop import training_loop as loop

_SOURCE = "transformers"
_calls: list[tuple[Any, Position]] = []
"""The Trainers whose `train` is running, and where the program called it."""


def attach(trainer: Any, patches: Patches) -> None:
    """No callback is added, because the Trainer shows its callbacks to the program and saves some with it."""
    patches.observe(trainer.CallbackHandler, "on_train_begin", _training)
    patches.observe(trainer.CallbackHandler, "on_step_end", _stepped)
    patches.observe(trainer.Trainer, "train", _train_called)
    patches.observe(trainer.Trainer, "evaluate", partial(_evaluating, EVALUATE))
    patches.observe(trainer.Trainer, "predict", partial(_evaluating, ""))
    patches.observe(trainer.Trainer, "_save_checkpoint", saving)


def _train_called(trainer: Any, /, *_: Any, **__: Any) -> Callable[[Any], None]:
    _calls.append((trainer, current_position()))

    def ended(_: Any) -> None:
        _calls.pop()
        loop.post(loop.trainer_ended, True)

    return ended


def _training(handler: Any, args: Any, state: Any, *_: Any, **__: Any) -> None:
    trainer, position = _calls[-1] if _calls else (None, ())
    steps_left = max(0, state.max_steps - state.global_step) or None
    loop.post(loop.trainer_began, Trainer(_SOURCE, TRAIN, steps_left, runs_once(position)))
    with suppress(AttributeError):  # The steps are still counted in a release that keeps its plan elsewhere.
        _schedule(trainer, args, state).send()


def _schedule(trainer: Any, args: Any, state: Any) -> Schedule:
    batches = _length(trainer.callback_handler.train_dataloader)
    epoch = math.ceil(batches / args.gradient_accumulation_steps) if batches else state.max_steps
    evaluate_every = {"steps": state.eval_steps, "epoch": epoch}.get(args.eval_strategy)
    sets = trainer.eval_dataset.values() if isinstance(trainer.eval_dataset, dict) else [trainer.eval_dataset]
    lengths = [_length(one) for one in sets]
    step_samples = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    # Generating text takes many passes through the model for each sample.
    bounded = all(lengths) and not getattr(args, "predict_with_generate", False)
    return Schedule(
        first_step=state.global_step,
        last_step=state.max_steps,
        evaluate_every=evaluate_every,
        evaluation_steps=sum(lengths) / step_samples if bounded else None,
        save_every={"steps": state.save_steps, "epoch": epoch, "best": evaluate_every}.get(
            args.save_strategy
        ),
        checkpoint_bytes=checkpoint_bytes(trainer.model),
    )


def _length(data: Any) -> int:
    """0 for a stream. A loader over one has the method, and raises."""
    with suppress(TypeError):
        return len(data) if isinstance(data, Sized) else 0
    return 0


def _stepped(*_: Any, **__: Any) -> None:
    """This joins the optimizer's own step. It also comes when a gradient scaler has skipped that."""
    loop.post(loop.stepped, 0, get_ident())


def _evaluating(phase: str, /, *_: Any, **__: Any) -> Callable[[Any], None]:
    loop.post(loop.trainer_began, Trainer(_SOURCE, phase))
    return lambda _: loop.post(loop.trainer_ended, False)
