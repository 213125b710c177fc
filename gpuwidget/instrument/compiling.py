"""Keeps our code out of the way of `torch.compile`, without importing torch."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def is_traced() -> bool:
    """Whether `torch.compile` is tracing the caller, which must then do nothing that it could not compile."""
    compiler = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()  # type: ignore[union-attr]


def never_compile(function: Callable[..., Any], *, nor_its_calls: bool) -> None:
    """Have `function` run as plain Python when compiled code calls it from between two graphs.

    `torch.compile` would otherwise compile it by itself, and `is_traced` would make it do nothing. That is what
    happens before torch 2.7. `torch.compiler.disable` is no substitute, as it is an error under `fullgraph=True`.
    """
    with suppress(KeyError, AttributeError):
        frames = sys.modules["torch._C"]._dynamo.eval_frame
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if nor_its_calls else default)
        frames.set_code_exec_strategy(function.__code__, strategy)
