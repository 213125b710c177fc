"""Names the call that a frame is in the middle of. A function written in C has no frame to name it."""

import dis
from functools import lru_cache
from itertools import takewhile
from types import CodeType

OPERATOR = ("<operator>",)
_CALLS = {"PRECALL": 0, "CALL": 0, "CALL_FUNCTION": 0, "CALL_METHOD": 0, "CALL_KW": 1, "CALL_FUNCTION_KW": 1}
"""Each kind of call, with how many values it takes beside its arguments."""
_OPERATORS = ("BINARY_", "INPLACE_", "COMPARE_OP", "UNARY_", "STORE_SUBSCR")


@lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


@lru_cache(maxsize=4096)
def called_name(code: CodeType, offset: int) -> tuple[str, ...]:
    """The parts of the dotted name that is called at `offset`, such as `("time", "sleep")`.

    The first part is empty for a method of something with no global name. It is `OPERATOR` within `a @ b`,
    and empty if no call is under way or its name cannot be told.
    """
    steps = list(takewhile(lambda step: step.offset <= offset, _instructions(code)))
    if not steps:
        return ()
    call = steps.pop()
    if call.opname not in _CALLS:
        return OPERATOR if call.opname.startswith(_OPERATORS) else ()
    if steps[-1].opname == "PRECALL":
        steps.pop()
    arguments = (call.arg or 0) + _CALLS[call.opname]
    while arguments > 0 and steps:
        step = steps.pop()
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            return ()
        arguments -= dis.stack_effect(step.opcode, step.arg)
    return () if arguments else _name_loaded_last(steps)


def _name_loaded_last(steps: list[dis.Instruction]) -> tuple[str, ...]:
    parts: tuple[str, ...] = ()
    for step in reversed(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            return (step.argval, *parts)
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            parts = (step.argval, *parts)
        elif step.opname != "PUSH_NULL":
            break
    return ("", *parts) if parts else ()
