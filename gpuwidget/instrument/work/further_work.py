"""Finds the work in a program's source that a trial may not reach, such as a later evaluation or a second loop.

A trial projects the whole run from the first minute of one loop. A job with that time limit is killed if the program
has more to do, so the trial gives no limit where the user's own code shows any. This runs only in a trial.
"""

import ast
import linecache
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gpuwidget.instrument import recipients
from gpuwidget.instrument.stacks.frames import is_own_file
from gpuwidget.instrument.work.enclosing_loops import Position, current_position
from gpuwidget.sampling.children import SCRATCH

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LONG_CALL = re.compile(
    r"(\b|_)(evaluate|evaluation|validate|validation|test|fit|predict|generate|inference|fine_?tune)$"
    r"|(?i:trainer)\w*\.train$|^train$|^subprocess\.|^os\.system$"
)
"""Calls that are long by their names. A model's own `train()` and `eval()` only switch its mode."""
_SHORT_SEQUENCE = re.compile(r"\.(items|keys|values|(named_)?(parameters|modules)|param_groups)\b")


class _Step(NamedTuple):
    """A statement that is being run, with those before and after it in its block."""

    file: str
    before: list[ast.stmt]
    statement: ast.stmt
    after: list[ast.stmt]


def find_further_work(position: Position) -> dict[str, list[str]]:
    """The places, such as "train.py:31", at which a program that is at `position` may do long work.

    Those under "within" run now and then inside its loops, and those under "after" follow the loops.
    """
    steps: list[_Step] = []
    within: list[str] = []
    for code, offset in reversed(position):
        line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
        if line and (own := _steps_to(code.co_filename, line)):
            steps += own
            if isinstance(loop := own[-1].statement, _LOOPS):  # It is asking for its next item.
                within += _occasional(loop.body, code.co_filename)
    loops = [number for number, step in enumerate(steps) if isinstance(step.statement, _LOOPS)]
    after: list[str] = []
    for number, step in enumerate(steps):
        if not loops or number <= loops[0]:
            after += _long(step.after, step.file)
        elif number <= loops[-1]:  # These wait until a whole pass of the innermost loop is done.
            within += [*_occasional(step.before, step.file), *_long(step.after, step.file)]
        else:
            within += _occasional([*step.before, *step.after], step.file)
    return {"within": sorted(set(within)), "after": sorted(set(after))}


def _steps_to(file: str, line: int) -> list[_Step]:
    """The statements around a line, from the outermost of its function inwards. A library's file has none."""
    source = _source(file)
    # A bar that is updated by hand only knows where it was made, but its loop is where it is updated.
    if bar := re.search(
        r"(\w+) = \S*(tqdm|trange)\(|(tqdm|trange)\(.* as (\w+):", "".join(source[line - 1 : line])
    ):
        update = f"{bar[1] or bar[4]}.update("
        line = next((number for number, text in enumerate(source[line:], line + 1) if update in text), line)
    steps: list[_Step] = []
    nodes: list[ast.AST] = [_tree(file)]
    for node in nodes:  # The list grows as it is gone through.
        for _, block in ast.iter_fields(node):
            for number, child in enumerate(block if isinstance(block, list) else ()):
                if isinstance(child, ast.stmt) and child.lineno <= line <= (child.end_lineno or 0):
                    step = _Step(file, block[:number], child, block[number + 1 :])
                    steps = [] if isinstance(child, _DEFINITIONS) else [*steps, step]
                    nodes.append(child)
                    break
                if isinstance(child, ast.ExceptHandler | ast.match_case):
                    nodes.append(child)
    return steps


def _occasional(nodes: Sequence[ast.AST], file: str, entered: set[ast.AST] | None = None) -> Iterator[str]:
    """The long work in code that runs at every step, but that a condition keeps for some steps only."""
    entered = set() if entered is None else entered
    for number, node in enumerate(nodes):
        # A bare attribute, as in `if args.ema`, is a setting, which is the same at every step.
        if isinstance(node, ast.If) and not isinstance(node.test, ast.Attribute):
            skips = isinstance(node.body[-1], ast.Continue | ast.Return) and "%" in ast.unparse(node.test)
            kept = [*node.body, *node.orelse, *(nodes[number + 1 :] if skips else ())]
            # What one condition keeps runs together, so it is one place.
            yield from islice(_long(kept, file), 1)
        elif not isinstance(node, _DEFINITIONS):
            for other_file, function in _called(node, entered):
                yield from _occasional(function.body, other_file, entered)
            yield from _occasional(list(ast.iter_child_nodes(node)), file, entered)


def _long(statements: Sequence[ast.AST], file: str) -> Iterator[str]:
    """The places of those statements that may take long."""
    for statement in statements:
        if found := _first_long(statement, set()):
            yield f"{Path(file).name}:{found.lineno}"


def _first_long(node: ast.AST, entered: set[ast.AST]) -> ast.stmt | ast.expr | None:
    """The first loop or long call in a piece of code, or the first call of a function of the user's that has one."""
    if isinstance(node, _DEFINITIONS):
        return None
    if isinstance(node, _LOOPS + _COMPREHENSIONS):
        loop = node.generators[0] if isinstance(node, _COMPREHENSIONS) else node
        calls = {ast.unparse(one.func) for one in ast.walk(node) if isinstance(one, ast.Call)}
        is_short = not isinstance(loop, ast.While) and _SHORT_SEQUENCE.search(ast.unparse(loop.iter))
        if not is_short and calls - {"print", "range", "enumerate", "float", "len"}:
            return node
    if isinstance(node, ast.Call) and (
        _LONG_CALL.search(ast.unparse(node.func))
        or any(_first_long(one, entered) for _, function in _called(node, entered) for one in function.body)
    ):
        return node
    return next(filter(None, (_first_long(child, entered) for child in ast.iter_child_nodes(node))), None)


def _called(node: ast.AST, entered: set[ast.AST]) -> list[tuple[str, ast.FunctionDef]]:
    """If the node is a call, the user's functions and methods of that name that have not been `entered` yet."""
    if not isinstance(node, ast.Call):
        return []
    name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
    if isinstance(node.func, ast.Attribute) and name in ("train", "eval") and not node.args:
        return []
    found = [(file, function) for file, function in _functions_named(name) if function not in entered]
    entered.update(function for _, function in found)
    return found


@cache
def _functions_named(name: str) -> list[tuple[str, ast.FunctionDef]]:
    """Only the files that have the name are parsed, since a project can have hundreds."""
    return [
        (file, node)
        for file, text in _own_files().items()
        if f"def {name}(" in text
        for node in ast.walk(_tree(file))
        if isinstance(node, ast.FunctionDef) and node.name == name
    ]


@cache
def _own_files() -> dict[str, str]:
    """The text of each of the user's files that the program has imported."""
    # A lazy module would be loaded if it were asked for an attribute in the usual way.
    modules = [one for one in sys.modules.copy().values() if issubclass(type(one), type(sys))]
    files = {object.__getattribute__(module, "__dict__").get("__file__") for module in modules}
    return {file: "".join(_source(file)) for file in (*files, "<string>") if isinstance(file, str)}


def _source(file: str) -> list[str]:
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv)].splitlines(keepends=True)
    return linecache.getlines(file) if is_own_file(file) and file.endswith(".py") else []


@cache
def _tree(file: str) -> ast.Module:
    with suppress(SyntaxError, ValueError):  # The file has changed since the program began.
        return ast.parse("".join(_source(file)))
    return ast.parse("")


class FurtherWork:
    """Follows where this process does its work, and tells a trial what else lies ahead of it."""

    def __init__(self) -> None:
        self._in_trial = SCRATCH in os.environ
        self._step: Position = ()
        self._told: Position = ()

    def stepped(self) -> None:
        """An optimizer has stepped, which marks the training loop better than any bar does."""
        if self._in_trial:
            self._step = current_position()

    def report(self, counted_at: Position) -> None:
        """Send the findings if the work has moved. `counted_at` is where a bar or `track` last counted."""
        position = self._step or counted_at
        if self._in_trial and position and position != self._told:
            self._told, found = position, find_further_work(position)
            for recipient in list(recipients.current.values()):
                if recipient.text:
                    recipient.sender.send("info", time.monotonic(), further_work=found)


further_work = FurtherWork()
