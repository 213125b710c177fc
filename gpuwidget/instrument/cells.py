"""Turns IPython's cells into spans."""

import hashlib
import threading
import time
import traceback
from typing import Any

from gpuwidget.instrument.reporter import reporter
from gpuwidget.instrument.shell import current_shell
from gpuwidget.instrument.span_log import OpenSpan, span_log
from gpuwidget.instrument.stacks.log import stack_log
from gpuwidget.instrument.work.training_loop import training_loop
from gpuwidget.masking import MASK, mask_lines
from gpuwidget.out_of_memory import error_name

TEXT_LIMIT = 80
_NOT_A_LABEL = (f'"{MASK}"', "import ", "from ", "%%time", "%%capture", "%%prun")


def describe_cell(source: str) -> tuple[str, str]:
    """A hash that is the same for the same code, and the first line that does something, as masking leaves it."""
    lines = [line.strip() for line in source.splitlines() if line.strip()]
    # The magic's line names the file, which must not make the same code look different.
    code = "\n".join(line for line in lines if not line.startswith("%%gpurecord"))
    digest = hashlib.sha256(code.encode(errors="replace")).hexdigest()[:12]
    text = ""
    for line in filter(None, mask_lines(source)):
        if not line.startswith((*_NOT_A_LABEL, "%%gpurecord")):
            return digest, line[:TEXT_LIMIT]
        if not text or text.startswith("%%"):
            text = line
    return digest, text[:TEXT_LIMIT]


def _executions() -> list[Any]:
    """IPython's record of each execution that this thread is inside, the outermost last."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "run_cell_async")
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

    def follow(self) -> None:
        """Start to follow this process's shell, if it has one. Calling it again does no harm."""
        shell = current_shell()
        if shell is None or shell is self._shell:
            return
        self._shell = shell
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        # We are usually inside a cell that began unseen, but not in a button's callback or a start-up file.
        if executions := _executions():
            self._start(executions[-1])

    def _before(self, info: Any) -> None:
        if len(_executions()) <= 1:  # else a magic runs its body as a cell inside the cell
            self._finish(None)
            self._start(info)

    def _after(self, result: Any) -> None:
        if not _executions():
            error = result and (result.error_before_exec or result.error_in_exec)
            self._finish(None if error is None else error_name(error))

    def _start(self, info: Any) -> None:
        """What a front end runs behind the scenes has no number, and is no cell."""
        if self.running or info.silent or not info.store_history:
            return
        count = self._shell.displayhook.prompt_count
        digest, text = describe_cell(info.raw_cell)
        if reporter.listening():
            reporter.flush()
        now = time.monotonic()
        self._thread = stack_log.main = threading.get_ident()
        self.running = OpenSpan(
            f"cell {count}", None, now, {"execution_count": count, "source_hash": digest, "text": text}
        )
        span_log.begin(self.running, at_once=True)
        reporter.begin_stretch(now)

    def _finish(self, error: str | None) -> None:
        if self.running and self._thread == threading.get_ident():  # a subshell's thread runs beside the cell
            cell, self.running, stack_log.main = self.running, None, None
            now = time.monotonic()
            span_log.finish(cell, now, error)
            if reporter.listening():
                training_loop.post(training_loop.stopped)
                reporter.flush(now)


cells = Cells()
