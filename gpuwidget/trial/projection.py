"""The time of a whole run, from the part of it that a trial saw."""

import math
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from gpuwidget.analysis.timeline import Timeline
from gpuwidget.instrument.work.schedule import Schedule
from gpuwidget.recording.clock import Floats, SpanClock
from gpuwidget.recording.model import Recording
from gpuwidget.recording.speed import Speed, covered_by

SAVING_RATE = 200e6
"""Bytes per second. A checkpoint is taken to be written no faster, since a trial saves to a local disk."""
_TRAINERS = ("transformers", "lightning")
_WORTH_MEASURING = 0.1
"""A trial waits for an evaluation unless evaluating is sure to take under this fraction of the training's time."""


class Projection(NamedTuple):
    """The time of an amount of work. `total` and `unit` are None if the command ended by itself."""

    seconds: float
    total: float | None = None
    unit: str | None = None
    unknown: Literal["passes", "evaluation", "within", "after"] | None = None
    """What keeps this from being the whole run's time: how often the loop repeats, how long a trainer evaluates, or
    the program's further work within its loop or after it."""
    estimated: tuple[str, ...] = ()
    """Of "evaluation" and "checkpoint", those that a trainer plans and that the trial did not see."""
    places: tuple[str, ...] = ()
    """Where the further work is, such as "train.py:31" or the name of a shell script."""


def project(recording: Recording, total: float | None = None) -> Projection | None:
    """The time so far plus that of the work which is left, or only the time of one pass if the loop may repeat.

    `total` is all that the run has to do, in place of the loop's length. The result is None if there is no amount
    to go by, or if the run has already done more than `total`.
    """
    if total is None and not recording.info.get("stopped_early"):
        return Projection(recording.duration)
    timeline = Timeline(recording)
    speed = next(iter(timeline.speeds), None)
    if speed is None or not speed.rate > 0:
        return None
    rows = pd.DataFrame(speed.rows) if total else _rows_of_main_loop(speed)
    done, pace = float(rows["amount"].sum()), _pace(rows, speed)
    further = recording.info.get("further_work", {})
    within, after = further.get("within", []), []
    if total is None:
        after = [*further.get("after", []), *filter(None, [recording.info.get("started_by")])]
        total = float(rows.drop_duplicates("process")["total"].sum(skipna=False))
        if math.isnan(total):
            return None
        # A program that has finished this loop and still runs has more to do, whatever encloses the loop.
        if not (done < total and (rows["whole_run"] == 1).all()):
            return Projection(total / pace, total, speed.unit, unknown="passes")
    if done > total:
        return None
    so_far = float(rows["elapsed"].max())
    if (training := _Training.of(timeline)) is None:
        if len(evaluations := _evaluations(recording, speed)):
            # The next one is no sooner than the longest stretch without one, however few the trial has seen.
            apart = np.diff(np.concatenate([[speed.start], evaluations.ravel(), [speed.end]]))[::2].max()
            pace = min(pace, speed.rate * apart / (apart + np.diff(evaluations).mean()))
            within = within if len(within) > 1 else []  # Of several places, any may be the one that was seen.
        found = Projection(so_far + (total - done) / pace)
    else:
        found = training.breaks_until(training.step + training.steps.amount * (total - done) / speed.amount)
        found = found._replace(seconds=so_far + (total - done) / speed.rate + found.seconds)
    if (within or after) and not found.unknown:
        found = found._replace(unknown="within" if within else "after", places=(*within, *after))
    return found._replace(total=total, unit=speed.unit)


def seconds_until_evaluated(timeline: Timeline) -> float:
    """How much longer a trial must run to time a trainer's evaluation. It is 0 if there is no need to."""
    training = _Training.of(timeline)
    if training is None or not (every := training.schedule.evaluate_every) or len(training.evaluations):
        return 0.0
    size = training.schedule.evaluation_steps
    if size is not None and size < _WORTH_MEASURING * every:
        return 0.0
    due = min(every * math.ceil(training.step / every), training.schedule.last_step)
    return (due - training.step + 1) / training.steps.rate


def _rows_of_main_loop(speed: Speed) -> pd.DataFrame:
    """Each process has a length of its own, and so has each loop. The one that ran longest is the training."""
    rows = pd.DataFrame(speed.rows)
    seconds = rows.groupby(["process", "total"], dropna=False)["dt"].sum().sort_values(kind="stable")
    return rows.merge(seconds.reset_index().drop_duplicates("process", keep="last").drop(columns="dt"))


def _pace(rows: pd.DataFrame, speed: Speed) -> float:
    """The work per second after the warm-up. Unlike the speed, it includes the pauses to evaluate and to save."""
    steady = rows[(rows["elapsed"] > speed.start) & (rows["elapsed"] <= speed.end)]
    return min(speed.rate, steady["amount"].sum() / (speed.end - speed.start)) if len(steady) else speed.rate


def _evaluating(recording: Recording) -> SpanClock:
    work = recording.work.query("phase == 'evaluate'")
    return SpanClock.covering(work["elapsed"].to_numpy(), work["dt"].to_numpy())


def _evaluations(recording: Recording, speed: Speed) -> Floats:
    """The start and end of each pause of the training in which the program evaluated."""
    trained = covered_by(speed.rows)
    pauses = trained.gaps(trained.start, trained.end)
    return np.asarray(pauses[np.diff(_evaluating(recording)(pauses))[:, 0] > 0])


class _Training:
    """A trainer's schedule, and what the trial has seen of its evaluations and checkpoints."""

    def __init__(self, recording: Recording, steps: Speed, schedule: Schedule) -> None:
        self.steps, self.schedule = steps, schedule
        self.step = schedule.first_step + round(steps.amount)
        """The number of the last step that was seen."""
        evaluating, trained = _evaluating(recording), covered_by(steps.rows)
        pauses = trained.gaps(trained.start, trained.end)
        in_pauses = np.diff(evaluating(pauses))[:, 0]
        self.evaluations = in_pauses[in_pauses > 0]
        """The seconds of each evaluation after which the training went on."""
        self._evaluating_for = float(evaluating.total - evaluating(np.array([trained.end]))[0])
        """The seconds so far of an evaluation that the trial cut short."""
        self._other_pauses = float(np.diff(pauses).sum() - in_pauses.sum())

    @classmethod
    def of(cls, timeline: Timeline) -> "_Training | None":
        """None unless the work is a trainer's that has told its schedule."""
        told, speeds = timeline.recording.info.get("schedule"), timeline.speeds
        steps = next((one for one in speeds if one.unit == "steps" and one.rate > 0), None)
        if not (told and steps and speeds[0].source in _TRAINERS):
            return None
        return cls(timeline.recording, steps, Schedule(*(told[name] for name in Schedule._fields)))

    def breaks_until(self, last_step: float) -> Projection:
        """The time of the evaluations, checkpoints and other pauses from now to that step."""
        plan = self.schedule
        # A step count that was worked out from samples can overshoot the plan by a fraction.
        last_step = min(last_step, max(plan.last_step, last_step - 1))

        def due(every: float | None) -> int:
            """At each multiple of `every` from this step on, and at the end."""
            return math.ceil(last_step / every) - math.ceil(self.step / every) + 1 if every else 0

        saved = (
            (self.step - 1) // plan.save_every - plan.first_step // plan.save_every if plan.save_every else 0
        )
        saving = max(plan.checkpoint_bytes / SAVING_RATE, self._other_pauses / saved if saved > 0 else 0)
        pausing = 0 if saved > 0 else self._other_pauses * (last_step - self.step) / self.steps.amount
        evaluating = self._evaluation_seconds() if plan.evaluate_every else 0.0
        unseen = {
            "evaluation": plan.evaluate_every and not len(self.evaluations) and evaluating is not None,
            "checkpoint": plan.save_every and saved <= 0,
        }
        return Projection(
            due(plan.evaluate_every) * (evaluating or 0.0) + due(plan.save_every) * saving + pausing,
            unknown="evaluation" if evaluating is None else None,
            estimated=tuple(name for name, guessed in unseen.items() if guessed),
        )

    def _evaluation_seconds(self) -> float | None:
        """As measured, or else as long as training on the same data, which is seldom quicker. None if unknown."""
        if len(self.evaluations):
            return float(self.evaluations.mean())
        size = self.schedule.evaluation_steps
        bound = None if size is None else size / self.steps.rate
        return bound if bound is not None and self._evaluating_for <= bound else None
