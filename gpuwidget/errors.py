"""The one exception, and the one way to tell the user about trouble that does not stop their work."""

import sys
from contextlib import suppress


class Error(Exception):
    """An expected failure. The message is one line that names the cause and the way out."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a screenful of our own frames."""
        return [f"gpuwidget.Error: {self}"]


def tell(message: str) -> None:
    """Print one line to stderr. Not a warning, which a filter could turn into an exception in user code."""
    with suppress(OSError, ValueError):
        sys.stderr.write(f"gpuwidget: {message}\n")
        sys.stderr.flush()
