"""Tells whether the program will come back to a place, which makes a loop that starts there one pass of several.

A bar of 500 batches inside `for epoch in range(50)` looks just like a bar of all 500 steps of a run. Only the
bytecode of the functions on the stack shows the difference. No variable of the user's is read.
"""

import dis
import sys
import threading
from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FrameType

Position = tuple[tuple[CodeType, int], ...]
"""The code and the offset of the running instruction in each frame, the innermost first. It is empty if unknown."""

_ASKS_FOR_AN_ITEM = ("FOR_ITER", "SEND")
_NEVER_FALLS_THROUGH = frozenset(
    """RETURN_VALUE RETURN_CONST RAISE_VARARGS RERAISE JUMP_FORWARD JUMP_ABSOLUTE JUMP_BACKWARD
    JUMP_BACKWARD_NO_INTERRUPT""".split()  # noqa: SIM905
)
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))


def current_position() -> Position:
    """Where the caller is. It is unknown in another thread, whose stack does not show who started it."""
    if threading.current_thread() is not threading.main_thread():
        return ()
    places = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        places.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(places)


def runs_once(position: Position, counted: Iterable[Position] = ()) -> bool:
    """Whether it is certain that no loop brings the program back here.

    A `for` loop that is asking for an item at this position is the loop itself, and does not enclose it. Nor do
    those that asked at the `counted` positions, whose rounds the caller has allowed for.
    """
    known = [place for one in (position, *counted) for place in one]
    return bool(position) and not any(
        # `itertools.cycle` repeats a loop in native code, so its name is the only sign.
        "cycle" in code.co_names or _comes_back(code, offset, frozenset(at for of, at in known if of is code))
        for code, offset in known
    )


@lru_cache(maxsize=256)
def _comes_back(code: CodeType, offset: int, known_offsets: frozenset[int]) -> bool:
    """Whether the jumps of a function lead from an instruction back to it, without entering a known loop's body.

    Exception handlers are not followed, so a loop that only tries again after an error does not count.
    """
    instructions = list(dis.get_instructions(code))
    offsets = [instruction.offset for instruction in instructions]
    # A frame's offset can lie in the cache that follows its instruction.
    start, *known = (bisect_right(offsets, at) - 1 for at in (offset, *known_offsets))
    reached: set[int] = set()
    waiting = [start]
    while waiting and start not in reached:
        instruction = instructions[number := waiting.pop()]
        following = {bisect_right(offsets, instruction.argval) - 1} if instruction.opcode in _JUMPS else set()
        skips_body = number in known and instruction.opname in _ASKS_FOR_AN_ITEM
        if not (skips_body or instruction.opname in _NEVER_FALLS_THROUGH) and number + 1 < len(instructions):
            following.add(number + 1)
        waiting += following - reached
        reached |= following
    return start in reached
