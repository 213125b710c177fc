"""What the Jupyter server runs in a kernel, so that the kernel reports to the sidebar's panel.

It comes as a silent request on the control channel, which ipykernel serves in a thread beside the running cell. The
server runs this file's text in a namespace of its own, and then calls `attach`. The kernel may have any Python and
no gpuwidget, so the file keeps to syntax that every version reads.
"""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN002, ANN003, ANN201, ANN202, PTH118, PTH120, PTH123

import os
import sys
import threading

_OLDEST_PYTHON = (3, 10)


def attach(channel, wishes):
    """Report to the supervisor of this channel. It never raises: the reply's payload says what went wrong."""
    shell = sys.modules["IPython"].get_ipython()
    # After each request matplotlib shows and closes its figures, and the running cell may still be drawing them.
    _leave_out_once(shell.events, "trigger", "post_execute", lambda: True)
    # Our "idle" would pass for the running cell's, and a server culls idle kernels. A cell holds the display hook.
    _leave_out_once(shell.kernel, "_publish_status", "idle", lambda: sys.displayhook is shell.displayhook)
    try:
        problem = _join(channel, wishes)
    except Exception as error:
        problem = "gpuwidget failed in the kernel (" + repr(error) + ")"
    shell.payload_manager.write_payload({"source": "gpuwidget", "problem": problem})


def _join(channel, wishes):
    if sys.version_info < _OLDEST_PYTHON:
        return "the kernel's Python is older than 3.10"
    path = os.path.join(os.path.dirname(__file__), "gpuwidget_import_watcher.py")
    watcher = {"__file__": path}
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), watcher)
    watcher["import_gpuwidget"]()
    try:
        from gpuwidget.instrument.joining import join_channel
    except ImportError:
        return "the kernel has an older gpuwidget than the server; upgrade it, or run gw.watch() in a cell"
    join_channel(channel, **wishes)
    return None


def _leave_out_once(owner, method, first_argument, wanted):
    """Drop this thread's next call of a method with that first argument, if `wanted()` holds by then."""
    original, thread = getattr(owner, method), threading.current_thread()

    def replacement(argument, *others, **keywords):
        if argument == first_argument and threading.current_thread() is thread:
            delattr(owner, method)
            if wanted():
                return None
        return original(argument, *others, **keywords)

    setattr(owner, method, replacement)
