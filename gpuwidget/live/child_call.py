"""Calls a function in a new process, for work that reads a whole run.

That would slow a kernel's cell, and would leave the worker of the panels larger for good.
"""

import json
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from gpuwidget.cache import log_path, log_to_stderr, open_log
from gpuwidget.errors import Error
from gpuwidget.sampling.children import child_environment, python_command


def call_in_child(
    function: Callable[..., object],
    arguments: dict[str, Any],
    *,
    niceness: int,
    descriptors: Sequence[int] = (),
) -> tuple[Any, float]:
    """The function's result, and the CPU seconds that it took. The arguments and the result travel as JSON."""
    call = {"module": function.__module__, "name": function.__name__, "arguments": arguments}
    with os.fdopen(open_log(), "ab") as log:
        done = subprocess.run(
            python_command("live.child_call", call | {"niceness": niceness}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=descriptors,
            env=child_environment(),
            start_new_session=True,
            check=False,
        )
    if done.returncode or not done.stdout:
        raise Error(f"The run could not be read; see {log_path()}.")
    result, seconds = json.loads(done.stdout)
    return result, seconds


def main(settings: str) -> None:
    """The entry point of the process that `call_in_child` starts."""
    call = json.loads(settings)
    os.nice(call["niceness"])
    log_to_stderr()
    result = getattr(import_module(call["module"]), call["name"])(**call["arguments"])
    with suppress(BrokenPipeError), os.fdopen(1, "w") as parent:  # It may have ended meanwhile.
        json.dump([result, time.process_time()], parent)
