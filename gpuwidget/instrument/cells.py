"""Turns IPython's cells into spans."""

import hashlib
import sys
import threading
import time
import traceback
from typing import Any

from gpuwidget.instrument.reporter import reporter
from gpuwidget.instrument.shell import current_shell
from gpuwidget.instrument.span_log import OpenSpan, span_log
from gpuwidget.instrument.stacks.log import stack_log
from gpuwidget.instrument.work.training_loop import training_loop
from gpuwidget.masking import MASK, mask_lines, without_logins
from gpuwidget.out_of_memory import error_name

TEXT_LIMIT = 80
_NOT_A_LABEL = (f'"{MASK}"', "import ", "from ", "%%time", "%%capture", "%%prun")


def describe_cell(source: str) -> tuple[str, str]:
    """A hash that is the same for the same code, and the first line that does something, as masking leaves it."""
    lines = [line.strip() for line in source.splitlines() if line.strip()]
    # The magic's line names the file, which must not make the same code look different.
    code = "\n".join(line for line in without_logins(lines) if not line.startswith("%%gpurecord"))
    digest = hashlib.sha256(code.encode(errors="replace")).hexdigest()[:12]
    text = ""
    for line in filter(None, mask_lines(source)):
        if not line.startswith((*_NOT_A_LABEL, "%%gpurecord")):
            return digest, line[:TEXT_LIMIT]
        if not text or text.startswith("%%"):
            text = line
    return digest, text[:TEXT_LIMIT]


def _executions(thread: int) -> list[Any]:
    """IPython's record of each execution that a thread is inside, the outermost last."""
    stack = traceback.walk_stack(None if thread == threading.get_ident() else sys._current_frames()[thread])
    frames = (frame for frame, _ in stack if frame.f_code.co_name == "run_cell_async")
    return [info for frame in frames if (info := frame.f_locals.get("info"))]


class Cells:
    """Follows the shell's events, and keeps the running cell open as a span.

    A magic can run a cell inside a cell. The depth is read from the stack each time instead of being counted,
    because IPython leaves out some events.
    """

    def __init__(self) -> None:
        self.running: OpenSpan | None = None
        self._thread = 0
        self._shell: Any = None
        self._body_error: str | None = None
        """What a cell magic's body raised. %%capture does not pass that on."""

    def follow(self) -> None:
        """Start to follow this process's shell, if it has one. Calling it again does no harm."""
        shell = current_shell()
        if shell is None or shell is self._shell:
            return
        self._shell = shell
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        # We are usually inside a cell that began unseen, but not in a button's callback or a start-up file.
        # If the server has sent us, the cell runs in the main thread, and may end at any moment.
        for thread in {threading.get_ident(), threading.main_thread().ident or 0}:
            if executions := _executions(thread):
                self._start(executions[-1], thread)
                if not _executions(thread):
                    self._finish(None, thread)

    def _before(self, info: Any) -> None:
        thread = threading.get_ident()
        if len(_executions(thread)) <= 1:  # else a magic runs its body as a cell inside the cell
            self._finish(None, thread)
            self._start(info, thread)

    def _after(self, result: Any) -> None:
        thread, raised = threading.get_ident(), result and (result.error_before_exec or result.error_in_exec)
        error = None if raised is None else error_name(raised)
        if not (around := _executions(thread)):
            self._finish(error or self._body_error, thread)
        elif thread == self._thread and around[0].raw_cell.lstrip().startswith("%%"):
            self._body_error = error or self._body_error

    def _start(self, info: Any, thread: int) -> None:
        """Begin a cell's span. What a front end runs behind the scenes has no number, and is left out."""
        if self.running or info.silent or not info.store_history:
            return
        count = self._shell.displayhook.prompt_count
        digest, text = describe_cell(info.raw_cell)
        if reporter.listening():
            reporter.flush()
        now = time.monotonic()
        self._thread = stack_log.main = thread
        self._body_error = None
        self.running = OpenSpan(
            f"cell {count}", None, now, {"execution_count": count, "source_hash": digest, "text": text}
        )
        span_log.begin(self.running, at_once=True)
        reporter.begin_stretch(now)

    def _finish(self, error: str | None, thread: int) -> None:
        if self.running and self._thread == thread:  # a subshell's thread runs beside the cell
            cell, self.running, stack_log.main = self.running, None, None
            now = time.monotonic()
            span_log.finish(cell, now, error)
            if reporter.listening():
                training_loop.post(training_loop.stopped)
                reporter.flush(now)


cells = Cells()
