"""The process that runs panels' streams, so that no table is read in the server's event loop or in a kernel.

The server starts one for its sidebars, and a kernel one for its widgets. It ends with its input.
"""

import json
import os
import sys
from contextlib import suppress
from importlib import import_module

from gpuwidget.cache import log_to_stderr
from gpuwidget.threads import one_blas_thread


def import_pandas_without_arrow() -> None:
    """Load pandas as if pyarrow were not installed. pandas would load it at once, which takes 30 MB.

    A live panel needs no pyarrow. It can still be imported later, when a file is opened or saved.
    """
    sys.modules["pyarrow"] = None  # type: ignore[assignment]
    with one_blas_thread():
        import_module("pandas")
    del sys.modules["pyarrow"]


def main(settings: str) -> None:
    """The process's entry point. It reads an order from each line of standard input, or of a kernel's socket."""
    log_to_stderr()
    os.nice(5)  # the server and the user's work come first
    import_pandas_without_arrow()
    from gpuwidget.jupyter.server.worker import Worker

    socket = json.loads(settings).get("socket")
    worker = Worker(os.fdopen(os.dup(socket or 1), "wb"))
    os.dup2(2, 1)  # a stray print must not land among the frames
    with suppress(ConnectionError), os.fdopen(socket or 0, "rb") as orders:
        for line in orders:
            worker.take(json.loads(line))
    worker.threads.shutdown(cancel_futures=True)  # a Save that has begun is finished
    os._exit(0)
