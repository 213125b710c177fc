"""Shows that long work is under way, on one line of a terminal or a notebook that is gone at the end."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from gpuwidget.text import printable

_Item = TypeVar("_Item")

QUIET_SECONDS = 1.0
_PAUSE_SECONDS = 0.2
_BAR_WIDTH = 24


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], object]]:
    """Show `message` while the block runs. It gives a function that changes the message. A pipe gets nothing."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        from IPython.display import display

        # Plain output, since a widget would leave an error behind in the saved notebook.
        output = display({"text/plain": message}, raw=True, display_id=True)
        try:
            yield lambda line: output.update({"text/plain": line}, raw=True)
        finally:
            output.update({"text/plain": ""}, raw=True)
    elif sys.stderr and sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        spinner = Console(stderr=True).status(Text(printable(message)))
        with ExitStack() as shown:
            with suppress(RuntimeError):  # the spinner needs a thread, and the work does not need the spinner
                shown.enter_context(spinner)
            yield lambda line: spinner.update(Text(printable(line)))
    else:
        yield lambda line: None


def with_progress(items: Sequence[_Item], doing: str) -> Iterator[_Item]:
    """The items, with a bar that counts them once they have taken a second."""
    due, show = time.monotonic() + QUIET_SECONDS, None
    with ExitStack() as shown:
        for done, item in enumerate(items):
            if time.monotonic() >= due:
                show = show or shown.enter_context(progress(doing))
                show(
                    f"{doing} {'█' * (_BAR_WIDTH * done // len(items)):░<{_BAR_WIDTH}} {done:,} of {len(items):,}"
                )
                due = time.monotonic() + _PAUSE_SECONDS
            yield item
