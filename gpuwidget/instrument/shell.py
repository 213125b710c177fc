"""What this process's IPython shell knows. It never imports IPython."""

import sys
from typing import Any

from gpuwidget.out_of_memory import error_name


def current_shell() -> Any:
    """The running IPython shell, or None."""
    find = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find() if find else None


def cell_line(filename: str, line: int) -> str | None:
    """`[7]:3` if the code is a cell's."""
    if (shell := current_shell()) is None:
        return None
    if filename.startswith("<timed "):  # the body of %%time, below the magic's own line
        return f"[{shell.displayhook.prompt_count}]:{line + 1}"
    describe = getattr(shell.compile, "format_code_name", None)  # Colab's IPython 7 has none
    label = describe and describe(filename)
    return f"{label[1].removeprefix('In')}:{line}" if label else None


def fatal_exception() -> str | None:
    """At exit, the type of the exception that ended a script. In a shell, the last one ended nothing."""
    error = None if hasattr(sys, "ps1") or current_shell() else getattr(sys, "last_value", None)
    return None if error is None else error_name(error)
