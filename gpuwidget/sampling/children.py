"""The command line and the environment with which our own modules run as separate processes."""

import json
import os
import socket
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from gpuwidget.journal.protocol import node_name
from gpuwidget.system import MONITOR_MARK

CHANNELS = "GPUWIDGET_CHANNELS"
"""Names the running recordings to the processes that the user's program starts."""
SCRATCH = "GPUWIDGET_SCRATCH"
"""Names the folder that a run of a trial has to itself. It is set only in a trial."""
NOT_IMPORTABLE = 97

# The working folder is left out of the path, since a user's `select.py` there would shadow the real one.
_BOOTSTRAP = """import sys
sys.path = [folder for folder in sys.path if folder] + sys.argv[2:]
try: from gpuwidget.{} import main
except Exception: sys.excepthook(*sys.exc_info()); sys.exit({})
main(sys.argv[1])"""


def local_node() -> str:
    """This machine's name in a recording: Slurm's for it, else its own."""
    return node_name(os.environ.get("SLURMD_NODENAME") or socket.gethostname())


def python_command(module: str, settings: dict[str, Any], python: Sequence[str] = ()) -> list[str]:
    """A command that runs `main(settings)` of one of our modules, by default with this Python and its path."""
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))  # noqa: PTH120
    path = [] if python else dict.fromkeys([package_parent, *filter(None, sys.path)])
    code = (
        f"exec({_BOOTSTRAP.format(module, NOT_IMPORTABLE)!r})"  # on one line, for a login shell such as csh
    )
    return [*(python or [sys.executable]), "-c", code, json.dumps(settings), *path]


def child_environment(watched: Mapping[str, str] | None = None) -> dict[str, str]:
    """The environment for one of our processes, based on ours or on that of a `watched` process.

    The watched process may run another Python, so the PYTHON* variables are always ours.
    """
    environment = dict(os.environ if watched is None else watched)
    for name in [name for name in environment if name.startswith("PYTHON") or name == CHANNELS]:
        del environment[name]
    python = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    return environment | python | {MONITOR_MARK: "1"}
