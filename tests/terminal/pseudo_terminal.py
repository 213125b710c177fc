"""Runs `gpuwidget top` in a real pseudo-terminal, and reads its frames back."""

import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager

import psutil

from gpuwidget.text import without_escape_codes
from tests.helpers import wait_for

_IN_TERMINAL = (
    "import os, sys; os.close(os.open(os.ttyname(0), os.O_RDWR)); os.execv(sys.argv[1], sys.argv[1:])"
)


class Top:
    """The terminal is its controlling one, so Ctrl-C and a resize send their signals."""

    def __init__(self, arguments, env=(), **keywords):
        self._outer, self._inner = os.openpty()
        self.resize(80, 24)
        self.output, self._settings = b"", termios.tcgetattr(self._inner)
        command = [sys.executable, "-m", "gpuwidget", "top", *map(str, arguments)]
        self.process = subprocess.Popen(
            [sys.executable, "-c", _IN_TERMINAL, *command],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._inner) | keywords,
            env=os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"} | dict(env),
            start_new_session=True,
        )

    def resize(self, width, height):
        self.size = width, height
        fcntl.ioctl(self._outer, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))

    def press(self, keys):
        os.write(self._outer, keys.encode())

    def read(self):
        while select.select([self._outer], [], [], 0.02)[0]:
            self.output += os.read(self._outer, 1 << 16)
        return self.output

    def sees(self, pattern):
        """Wait for a frame that matches and fills the terminal exactly, and return it."""

        def look():
            assert self.process.poll() is None, self.read()
            frame = without_escape_codes(self.read().rpartition(b"\x1b[H")[2].decode(errors="replace"))
            whole = [len(line) for line in frame.split("\n")] == [self.size[0]] * self.size[1]
            return whole and re.search(pattern, frame) and frame

        return wait_for(look, 60)

    def status(self):
        wait_for(lambda: self.read() and self.process.poll() is not None)
        return self.process.returncode

    def is_stopped(self):
        return self.read() and psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED

    def is_as_it_was(self):
        """The cursor is shown, the normal screen is back, and keys are echoed."""
        modes = dict(re.findall(rb"\x1b\[\?(\d+)([hl])", self.read()))
        return modes == {b"25": b"h", b"1049": b"l"} and termios.tcgetattr(self._inner) == self._settings

    def hang_up(self):
        """Close the terminal, as a lost ssh connection does."""
        with open(os.devnull) as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), self._outer)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._outer)
        os.close(self._inner)


@contextmanager
def top(*arguments, **keywords):
    running = Top(arguments, **keywords)
    try:
        yield running
    finally:
        running.close()
