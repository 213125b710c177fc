"""`count`: how the user's code says how much work it has done, and the checks that it shares with `track`."""

import math
from threading import get_ident
from typing import Any

from gpuwidget.errors import Error
from gpuwidget.instrument.compiling import is_traced
from gpuwidget.instrument.reporter import reporter
from gpuwidget.instrument.stacks.log import stack_log
from gpuwidget.instrument.work.log import work_log

LARGEST_AMOUNT = 1e100
"""Sums of amounts up to this stay finite."""


def count(amount: float = 1, unit: str = "steps") -> None:
    """Report work that has just been finished, from any thread, in a unit of your choice.

    Use it for a unit that gpuwidget cannot see, or for code that has no loop of its own. It takes the place of
    the steps and samples that are counted by themselves. Outside any recording, and inside code that
    `torch.compile` compiles, it does nothing. Raises `Error` unless `amount` is a finite number, zero or more.

    Example:
        def answer(prompt):
            tokens = model.generate(prompt)
            gw.count(len(tokens), "tokens")

    `Recording.speed("tokens")` then gives the tokens per second.
    """
    if is_traced():
        return
    amount = checked_amount(amount, "amount")
    check_unit(unit)
    if reporter.listening():
        work_log.count(amount, unit)
        stack_log.worker = get_ident()
        reporter.flush_if_last_chance()


def checked_amount(given: Any, what: str) -> float:
    """`given` as a number. `what` is its name in the error."""
    try:
        amount = math.nan if isinstance(given, str | bytes) else float(given)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        amount = math.nan
    if not 0 <= amount < LARGEST_AMOUNT:
        raise Error(f"{what} must be a finite number, zero or more; got {short_repr(given)}.")
    return amount


def check_unit(unit: str) -> None:
    """Raises `Error` unless it is a word."""
    if not isinstance(unit, str) or not unit:
        raise Error(f'unit must be a word, such as "samples" or "tokens"; got {short_repr(unit)}.')


def short_repr(value: Any) -> str:
    """A value on one short line, for an error."""
    return " ".join(repr(value).split())[:60]
