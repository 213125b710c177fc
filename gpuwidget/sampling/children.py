"""Starts our own modules as child processes, and writes to them without ever waiting."""

import json
import os
import sys
from contextlib import suppress
from typing import Any

# The working folder is left out of the path, since a user's `select.py` there would shadow the real one.
_BOOTSTRAP = (
    "import sys; del sys.path[0]; sys.path += sys.argv[2:]; "
    "from gpuwidget.sampling.{} import main; main(sys.argv[1])"
)


def python_command(module: str, settings: dict[str, Any]) -> list[str]:
    """Run `main(settings)` of a module of this package with this Python, finding what this process finds."""
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))  # noqa: PTH120
    path = [package_parent, *filter(None, sys.path)]
    return [sys.executable, "-c", _BOOTSTRAP.format(module), json.dumps(settings), *path]


class Outbox:
    """A pipe's write end. What the reader is not ready for waits here."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.pending = bytearray()

    def send(self, data: bytes = b"") -> None:
        self.pending += data
        try:
            with suppress(BlockingIOError):
                while self.pending:
                    del self.pending[: os.write(self.descriptor, self.pending)]
        except OSError:  # the reader is gone
            self.pending.clear()
