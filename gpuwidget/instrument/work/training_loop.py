"""Works out steps, samples and phases from what the adapters see a program do.

A hand-written loop never says what it is doing, so a batch is judged by what becomes of it. If a backward pass or
an optimizer follows, it is training. If the program only holds it for a while, it is evaluation, or inference where
there is no optimizer. If the program asks for the next at once, as when it skips to where it resumes, it is no work.

The adapters only `post` events. They are handled later in the reporter's thread, so the loop itself hardly pays.
"""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

from gpuwidget.instrument.work.loop_history import LoopHistory
from gpuwidget.instrument.work.progress import EVALUATE, JOIN_GAP, TRAIN

PATIENCE = 2.0
"""Seconds for which batches may wait for a backward pass before they count as evaluation."""
READ_AHEAD = 2
"""How many batches a program may plausibly fetch beyond those that it trains on."""
LARGEST_BURST = 256
"""The most batches that a program may fetch at once, to accumulate gradients over them."""
SHORTEST_USE = 5e-5
"""No model runs in fewer seconds, so a batch that was held for less was skipped."""
LONGEST_JOINED = 1.5
"""Steps are joined into rows of at most these seconds, so that one that compiles for a minute stands alone."""
SHORTEST_EVALUATION = 0.1
"""A shorter time in `eval()` mode with no loader is part of the step, as when a GAN makes its fakes."""


@dataclass(eq=False, slots=True)
class LoaderPass:
    """One pass over a DataLoader."""

    workers: int | None
    asked_at: float | None = None
    """When the program began to ask for the batch that it has not got yet."""
    may_train: bool = True
    """False if the latest batch was asked for under `no_grad`, or with the model in `eval()` mode."""
    trains: bool = False
    evaluates: bool = False
    ended: bool = False


class Trainer(NamedTuple):
    """What a library's trainer says that it is doing."""

    source: str
    phase: str
    steps_left: float | None = None
    runs_once: bool = False
    """No loop of the program's encloses the trainer, as one over folds or seeds would."""


@dataclass(slots=True)
class _Batch:
    origin: LoaderPass
    asked_at: float
    got_at: float
    samples: int | None
    released_at: float | None = None


@dataclass(slots=True)
class Steps:
    """Consecutive steps of one kind. They become a row for each unit."""

    trainer: Trainer
    start: float
    end: float
    steps: int | None
    """None for an evaluation whose batches were not seen."""
    batches: int = 0
    samples: int | None = None
    workers: int | None = None


class TrainingLoop:
    """Follows this process's loop. Any thread may `post`, and all other calls need the reporter's lock."""

    def __init__(self) -> None:
        self.has_optimizer: Callable[[], bool] = bool
        self.in_eval_mode: Callable[[], bool] = bool
        """Two questions that are answered with no until the torch adapter replaces them."""
        self._events: deque[tuple[Callable[..., None], float, tuple[Any, ...]]] = deque(maxlen=1_000_000)
        self.reset()

    def reset(self, phase: str = "") -> None:
        """Forget everything. A loader's worker keeps the `phase` that it was forked in."""
        self._events.clear()
        self.stepped_in_graph = False
        """A compiled optimizer sets this, because compiled code can make an assignment but cannot `post`."""
        self.history = LoopHistory()
        self.thread: int | None = None
        """The thread that takes the steps."""
        self.workers: dict[str, int | None] = {}
        """The size of the loader that last fed each phase."""
        self._workers_phase = phase
        self._trainers: list[Trainer] = []
        self._done: list[Steps] = []
        self._active: tuple[float, float] | None = None
        self._optimizer_seen = self._backward_seen = False
        self._forget_loop(0.0)

    def _forget_loop(self, now: float) -> None:
        self._cursor = now
        """All the time before this is accounted for."""
        self._held: list[_Batch] = []
        """The batches whose fate is still open."""
        self._trained_on: list[_Batch] = []
        """The batches of the step that is under way."""
        self._asking: LoaderPass | None = None
        self._feeding: LoaderPass | None = None
        self._stepped_at: float | None = None
        """The time of a step that is not booked yet, because its turn of the loop is not over."""
        self._eval_since: float | None = None
        self._optimizers: set[int] = set()
        """The ids of the optimizers that have taken part in the latest step."""
        self._training = self._has_new_batch = self._several_optimizers = self._has_stepped = False
        self._backwards = 0
        self._step_seconds = self._trainer_began_at = self._saving_since = 0.0

    def post(self, event: Callable[..., None], *arguments: Any) -> None:
        """Have one of the event methods below called, with the present time before the `arguments`."""
        if self.stepped_in_graph:
            self.stepped_in_graph = False
            self.post(self.stepped, 0, threading.get_ident())
        self._events.append((event, monotonic(), arguments))

    def catch_up(self) -> None:
        """Handle the events that have been posted."""
        for _ in range(len(self._events)):
            event, moment, arguments = self._events.popleft()
            event(moment, *arguments)

    def take(self) -> tuple[list[Steps], tuple[float, float] | None]:
        """The steps since the last call, and the first and last moment at which the loop did anything."""
        self.catch_up()
        done, active, self._done, self._active = self._done, self._active, [], None
        return done, active

    def phase(self) -> str:
        """The best guess at what the program is doing now."""
        self.catch_up()
        if self._trainers or self._workers_phase:
            return self._workers_phase or self._trainers[-1].phase
        if self._seems_to_evaluate():
            return self._idle_phase()
        return TRAIN if self._training else ""

    def phase_between(self, start: float, end: float) -> str:
        """The phase of work that was counted by other means."""
        known = self.history.phase(start, end)
        return known or (EVALUATE if end > self._cursor and self.phase() == EVALUATE else "")

    # The events.

    def asked(self, now: float, origin: LoaderPass, gradients: bool, eval_mode: bool) -> None:
        """The program asks a loader for an iterator or a batch. `gradients` is false under `no_grad`."""
        self._note_activity(now)
        self._end_turn(now)
        for other in {batch.origin for batch in self._held} - {origin} if origin.trains else ():
            if not other.trains and sum(batch.origin is other for batch in self._held) > 1:
                self._settle(other)  # The program has left another loader, and is back at its training.
        # A batch that was read ahead from a finished pass will not be trained on any more.
        self._held = [batch for batch in self._held if not (batch.origin.ended and batch.origin.trains)]
        origin.asked_at = origin.asked_at or now
        # A trainer fetches its batches before it puts the model back into training mode.
        origin.may_train = gradients and not (eval_mode and self._trainer is None)
        self._asking = origin

    def got(self, now: float, origin: LoaderPass, since: float, thread: int, samples: int | None) -> None:
        """The loader has answered with a batch."""
        self.waited(now, since, thread)
        self._held.append(_Batch(origin, origin.asked_at or since, now, samples))
        origin.asked_at = None

    def waited(self, now: float, since: float, thread: int) -> None:
        """A call to a loader has returned. A thread that reads ahead for the loop does not block it."""
        self._note_activity(now)
        if thread == (self.thread or threading.main_thread().ident):
            self.history.add_wait(since, now)

    def ended(self, now: float, origin: LoaderPass, exhausted: bool) -> None:
        """A pass is exhausted, or the program has dropped its iterator."""
        if origin.ended:
            return
        origin.ended = True
        held = [batch for batch in self._held if batch.origin is origin]
        if len(held) == 1 and not (exhausted or origin.trains or origin.evaluates):
            return  # `next(iter(loader))` drops the iterator before the batch is used.
        if origin is self._feeding or held:
            self._end_turn(now)
        if origin is self._feeding and not held:
            self._book_training(now)
        elif not origin.trains:
            self._settle(origin)

    def backward(self, now: float) -> None:
        """A backward pass begins."""
        self._backward_seen = True
        if self._held or self._optimizer_exists():
            fed = bool(self._held)
            self._train(now)
            self._backwards += 1
            if fed and not self._optimizer_exists():  # The program updates its weights by hand.
                self._count_step(now)

    def stepped(self, now: float, optimizer: int, thread: int) -> None:
        """An optimizer has stepped. It makes a new step only if it is not one more part of the last."""
        self._optimizer_seen, self.thread = True, thread
        self._train(now)
        again = optimizer in self._optimizers and (self._backwards or not self._backward_seen)
        # A GAN may step its discriminator twice for one batch. One optimizer alone may reuse a batch for many steps.
        on_same_batch = self._several_optimizers and self._feeding is not None and not self._feeding.ended
        if self._has_new_batch or not self._optimizers or (again and not on_same_batch):
            self._optimizers.clear()
            self._count_step(now)
        self._optimizers.add(optimizer)
        self._several_optimizers |= len(self._optimizers) > 1
        self._backwards = 0

    def eval_began(self, now: float) -> None:
        """A model was put in `eval()` mode, which is the only sign of an evaluation that uses no loader."""
        if self._training and self._trainer is None:
            self._eval_since = now

    def eval_ended(self, now: float, returned: bool) -> None:
        """Training goes on. Unless the model `returned` to training mode, it was only frozen."""
        since, self._eval_since = self._eval_since, None
        if since and returned and not self._trained_on:
            # The return itself is not seen, so the step that is under way is taken to be of the usual length.
            start = max(since, self._cursor)
            end = self._held[0].asked_at if self._held else now - self._step_seconds
            if end - start > SHORTEST_EVALUATION:
                self._book(Steps(Trainer("torch", EVALUATE), start, end, None))

    def saving(self, now: float, thread: int) -> None:
        """A checkpoint is about to be written. One that another thread writes does not stop the loop."""
        if thread == self.thread and self._training and not self._trainer_evaluates:
            self._end_turn(now)
            self._book_training(now)
            self._saving_since = now

    def saved(self, now: float, thread: int) -> None:
        """The checkpoint has been written."""
        if thread == self.thread and self._saving_since and not self._trainer_evaluates:
            self.history.add_break(max(self._saving_since, self._cursor), now, "checkpoint")
            self._cursor = now

    def trainer_began(self, now: float, trainer: Trainer) -> None:
        """A trainer begins to train, or, perhaps within that, to evaluate. An empty phase is prediction."""
        self._close_stretch(now)
        if trainer.phase == TRAIN:
            self._trainers.clear()
        self._trainers.append(trainer._replace(phase=trainer.phase or (EVALUATE if self._training else "")))
        self._trainer_began_at = now

    def trainer_ended(self, now: float, everything: bool) -> None:
        """A trainer has ended its innermost evaluation, or `everything`."""
        if (trainer := self._trainer) and (everything or self._trainer_evaluates):
            self._end_turn(now)
            if trainer.phase == EVALUATE:  # The metrics are computed after the last batch.
                steps = None if self._cursor == self._trainer_began_at else 0
                self._book(Steps(trainer, self._cursor, now, steps, samples=steps))
            self._close_stretch(now)
            del self._trainers[0 if everything else -1 :]
            self._training &= not everything

    def stopped(self, now: float) -> None:
        """The cell or the program has ended, so nothing that is under way will go on."""
        if self._stepped_at:
            self._book_training(self._stepped_at)
        for origin in {batch.origin for batch in self._held if not batch.origin.trains}:
            self._settle(origin)
        self._forget_loop(now)

    # Training.

    def _train(self, now: float) -> None:
        self._note_activity(now)
        self.history.add_training(now)
        if batches := self._held:
            if (
                not self._has_stepped
            ):  # An earlier look at one batch, as for its shape, is not part of the step.
                batches = [batch for batch in batches if not batch.origin.ended] or batches
            if not self._trained_on:
                self._cursor = max(self._cursor, batches[0].asked_at)
            for batch in batches:
                batch.origin.trains, batch.origin.evaluates = True, False
            self._trained_on += batches
            self._held, self._feeding, self._has_new_batch = [], batches[-1].origin, True
            self._asking = None
        elif not self._training and self._trainer is None:
            self._cursor = now
        self._training = True

    def _count_step(self, now: float) -> None:
        self._has_new_batch = False
        if self._stepped_at:
            self._book_training(self._stepped_at)
        if not self._has_stepped and self._trainer is None:
            self._forget_skipped_batches()
        self._has_stepped, self._stepped_at = True, now
        if not self._trained_on:  # With no loader, there is no better end of a step than the optimizer.
            self._book_training(now)

    def _forget_skipped_batches(self) -> None:
        """A program that resumes by hand fetches many batches before its first step, and trains on the last."""
        loaders = len({batch.origin for batch in self._trained_on})
        used = max(1, self._backwards) * loaders
        if len(self._trained_on) > used + READ_AHEAD * loaders:
            self._trained_on = self._trained_on[-used:]
            self._cursor = max(self._cursor, self._trained_on[0].asked_at)

    def _book_training(self, end: float) -> None:
        """Book the step, or the batches that have been accumulated for one."""
        batches, steps = self._trained_on, int(self._stepped_at is not None)
        if batches or steps:
            trainer = self._trainers[0]._replace(phase=TRAIN) if self._trainers else Trainer("torch", TRAIN)
            self._step_seconds = end - self._cursor
            self._book(_steps_of(batches, trainer, self._cursor, end, steps))
            self._trained_on, self._stepped_at = [], None

    # Everything else.

    def _end_turn(self, now: float) -> None:
        """The loop's body is over: book its step, and judge the batch that it did not train on."""
        if self._stepped_at:
            since = self._eval_since or 0.0
            self._book_training(since if self._stepped_at < since < now - SHORTEST_EVALUATION else now)
        if not self._held or (last := self._held[-1]).released_at is not None:
            return
        last.released_at, origin = now, last.origin
        if self._trainer_evaluates or origin.evaluates or not (origin.may_train and self._optimizer_exists()):
            self._book_idle([self._held.pop()])
        elif len(self._held) > READ_AHEAD and now - self._held[0].got_at > PATIENCE:
            if not origin.trains and _were_used(self._held):
                self._settle(origin)
            del self._held[:-LARGEST_BURST]

    def _settle(self, origin: LoaderPass) -> None:
        """Book a pass's batches as evaluation or as no work, now that no backward pass will come for them."""
        batches = [batch for batch in self._held if batch.origin is origin]
        self._held = [batch for batch in self._held if batch.origin is not origin]
        if _were_used(batches):
            origin.evaluates = True
            self._book_idle(batches)

    def _book_idle(self, batches: list[_Batch]) -> None:
        """Book batches that were not trained on. A trainer's evaluation is covered from its very start."""
        start = self._cursor
        if not (trainer := self._trainer) or trainer.phase == TRAIN:
            trainer = Trainer(trainer.source if trainer else "torch", self._idle_phase())
            start = max(start, batches[0].asked_at)
            self._book_training(start)
        self._eval_since = None  # The batches tell the time better.
        end = batches[-1].released_at or batches[-1].got_at
        self._book(_steps_of(batches, trainer, start, max(start, end), len(batches)))

    def _close_stretch(self, now: float) -> None:
        self._note_activity(now)
        self._end_turn(now)
        self._book_training(now)
        self._cursor, self._eval_since = now, None

    def _book(self, new: Steps) -> None:
        self._cursor = new.end
        if new.trainer.phase == EVALUATE:
            self.history.add_break(new.start, new.end, EVALUATE)
        if new.batches:
            self.workers[new.trainer.phase] = new.workers
        last = self._done[-1] if self._done else None
        if (
            last
            and last.trainer == new.trainer
            and new.start - last.end < JOIN_GAP
            and new.end - last.start < LONGEST_JOINED
            and last.steps is not None
        ):
            last.end, last.batches = new.end, last.batches + new.batches
            last.steps += new.steps or 0
            if new.samples:
                last.samples, last.workers = (last.samples or 0) + new.samples, new.workers
        else:
            self._done.append(new)

    def _note_activity(self, now: float) -> None:
        self._active = (self._active[0] if self._active else now), now

    def _optimizer_exists(self) -> bool:
        self._optimizer_seen = self._optimizer_seen or self.has_optimizer()
        return self._optimizer_seen

    def _idle_phase(self) -> str:
        return EVALUATE if self._training or self._optimizer_exists() else ""

    @property
    def _trainer(self) -> Trainer | None:
        return self._trainers[-1] if self._trainers else None

    @property
    def _trainer_evaluates(self) -> bool:
        return bool(self._trainers) and self._trainers[-1].phase != TRAIN

    def _seems_to_evaluate(self) -> bool:
        if (origin := self._asking) is None or origin.ended:
            return self._eval_since is not None and self.in_eval_mode()
        unused = not origin.trains and len(self._held) > 1 and _were_used(self._held[-2:])
        return not origin.may_train or origin.evaluates or unused


def _were_used(batches: list[_Batch]) -> bool:
    """Whether the program held most of these batches long enough to run a model on them."""
    held = [batch.released_at - batch.got_at for batch in batches if batch.released_at]
    return 2 * sum(seconds > SHORTEST_USE for seconds in held) > len(held)


def _steps_of(batches: list[_Batch], trainer: Trainer, start: float, end: float, steps: int) -> Steps:
    sizes = [batch.samples for batch in batches if batch.samples is not None]
    workers = batches[-1].origin.workers if batches else None
    return Steps(trainer, start, end, steps, len(batches), sum(sizes) if sizes else None, workers)


training_loop = TrainingLoop()
