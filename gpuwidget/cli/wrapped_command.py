"""Runs the command of `gpuwidget record` so that it, and whoever started us, cannot tell that we are in between.

We stay the command's parent, because only a parent learns its exit status, and because a shell or Slurm must not
go on before the file is sealed. The command stays in our process group, so terminals and pipelines work as usual.
"""

import errno
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

from gpuwidget.system import MONITOR_MARK, processes

SPREAD_SECONDS = 0.05
"""Slurm and systemd signal a job's processes one after another, and may take this long to reach them all."""

_ALL = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_SUSPENDING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)

# For each byte on its stdin, the witness answers whether it has lately got the signal of that number.
_WITNESS = """
import os, signal, time
heard = {}
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, lambda number, _: heard.update({number: time.monotonic()}))
signal.pthread_sigmask(signal.SIG_SETMASK, ())
while asked := os.read(0, 1):
    os.write(0, bytes([time.monotonic() - heard.pop(asked[0], -99) < 5]))
"""

Started = TypeVar("Started")


class WrappedCommand:
    """A running command, which gets each signal exactly once, and is killed if we are.

    From its start on, all our threads must block signals, and the main thread takes them in `wait`. Python's
    handlers would not do: they run only in the main thread, which sleeps on if another thread took the signal.
    """

    def __init__(self, words: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        """Raises OSError if the command cannot start."""
        self.received: set[int] = set()
        """The signals that we have got so far."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, lambda *_: None)  # if it were ignored, the exit status would be lost
        tie_to_parent = processes.killed_with_parent()

        def prepare() -> None:
            tie_to_parent()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        try:
            self._witness = _Witness(words)
            self._early: set[int] = set(signal.sigpending())  # the command is not there to get these
            self._process = _as_a_shell_would(
                lambda given: subprocess.Popen(given, env=environment, close_fds=False, preexec_fn=prepare),
                words,
            )
        except OSError:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            raise

    def wait(self) -> int:
        """Pass signals on until the command ends. Returns its exit status, or minus the signal that ended it."""
        suspending = None
        while (code := self._process.poll()) is None:
            # A shell learns of Ctrl-Z only from us, but a command may ignore it or clean up first.
            if suspending and processes.is_stopped(self._process.pid):
                if signal.SIGCONT not in signal.sigpending():
                    _take_default_action(suspending)
                suspending = None
            number = signal.sigwait(_ALL)
            if number != signal.SIGCHLD:
                self.received.add(number)
                self._pass_on(number)
            if number in _SUSPENDING or number == signal.SIGCONT:
                suspending = None if number == signal.SIGCONT else number
        self.received.update(filter(_discard_pending, _ALL))
        self._witness.dismiss()
        return code

    def _pass_on(self, number: int) -> None:
        pid, early = self._process.pid, number in self._early
        self._early.discard(number)
        with suppress(OSError):  # the command has ended, or become another user's
            if not self._witness.got_too(number) or early:
                os.kill(pid, number)
                return
            _discard_pending(number)  # the witness counts a quick repeat and the first as one
            if os.getpgid(pid) == pid and os.getpgrp() == os.getpid():
                # The command has made a group of its own, as `timeout` does. Without us, that group would be ours.
                os.killpg(pid, number)
            elif number == signal.SIGCONT and processes.is_stopped(pid):
                os.kill(pid, number)

    def end_alike(self, code: int) -> NoReturn:
        """End as the command did, given what `wait` returned.

        A Ctrl-C since then is meant for whatever comes next, and a shell stops its script only if that ends us.
        """
        interrupted = (
            signal.SIGINT in signal.sigpending() and signal.getsignal(signal.SIGINT) != signal.SIG_IGN
        )
        if interrupted or code < 0:
            end_by_signal(signal.SIGINT if interrupted else -code)
        sys.exit(code)


class _Witness:
    """An idle process beside the command, which shows whether a signal went to the whole job or to us alone.

    Nothing in a signal says so, and the command has already got one that went to the whole job.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self._line, theirs = socket.socketpair()
        with theirs:
            # With the command's words and without our name, `pkill -f` picks it whenever it picks the command.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WITNESS, *words],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {MONITOR_MARK: "1"},
            )

    def got_too(self, number: int) -> bool:
        """Whether the signal that we have just got has reached the witness as well. SIGCONT always has."""
        time.sleep(SPREAD_SECONDS)
        with suppress(OSError):
            self._process.send_signal(signal.SIGCONT)  # it could not answer after a SIGSTOP to the whole job
            self._line.send(bytes([number]), socket.MSG_NOSIGNAL)
            return self._line.recv(1) == b"\1"
        return False

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()
        self._line.close()


def become(words: Sequence[str]) -> NoReturn:
    """Replace this process with the command. Raises OSError if it cannot start."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    _as_a_shell_would(lambda given: os.execvp(given[0], given), words)


def end_by_signal(number: int) -> NoReturn:
    """End by a signal, which a shell tells from any exit status: only that way does Ctrl-C stop its loop."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core file would replace the command's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    _take_default_action(number)
    sys.exit(128 + number)  # the first process of a container cannot signal itself


def _take_default_action(number: int) -> None:
    before = signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _discard_pending(number: int) -> bool:
    """Returns whether that signal was pending."""
    return number in signal.sigpending() and signal.sigwait([number]) == number


def _as_a_shell_would(start: Callable[[list[str]], Started], words: Sequence[str]) -> Started:
    """A script without a `#!` line is run by sh."""
    try:
        return start(list(words))
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return start(["/bin/sh", shutil.which(words[0]) or words[0], *words[1:]])
