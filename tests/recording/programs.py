"""Runs a user's program as a process of its own, in a session of its own, as Jupyter runs a kernel."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager

PRELUDE = """
import os, sys, time
import gpuwidget as gw
path = sys.argv[1]
def pause(word="paused"):
    os.write(1, f"{word}\\n".encode())
    sys.stdin.readline()
"""


@contextmanager
def program(code, path, *, through=(), **keywords):
    """The code finds `gw`, `path`, and `pause()`, which prints a line and waits for one."""
    # A test run in the background would hand down an ignored SIGINT.
    command = [
        "env",
        "--default-signal",
        *through,
        sys.executable,
        "-c",
        PRELUDE + textwrap.dedent(code),
        str(path),
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes, **keywords) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_pause(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return line.strip()


def resume(process):
    process.stdin.write("\n")
    process.stdin.flush()


def finish(process):
    """Let it run to a clean end, and return what it printed to stderr."""
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return errors
