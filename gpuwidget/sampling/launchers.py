"""Where samplers run and how they are started: on this machine, or over ssh. Slurm is in slurm.py."""

import os
import re
import shlex
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from gpuwidget.sampling import protocol
from gpuwidget.sampling.children import MONITOR_MARK, NOT_IMPORTABLE, python_command
from gpuwidget.sampling.node import Trouble

REMOTE_PYTHON = "GPUWIDGET_REMOTE_PYTHON"
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE")
_SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=10",
    "ControlMaster=no",  # use the user's shared connection, but never leave one behind
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)

# Runs the sampler and reports how it ended, which srun would tell only once every node's had. It ends with
# status zero, so that Slurm holds nothing against the job, and ignores the signals that ask a job to checkpoint.
_WRAPPER = (
    f'export {MONITOR_MARK}=1; trap "" INT USR1 USR2; trap : TERM; "$@"; status=$?; '
    'echo; echo "x,0,${0:-$SLURMD_NODENAME},$status"'
)


class OverError(Exception):
    """There is nothing more to sample, or there never was."""

    def __init__(self, reason: str | None, *, interrupted: bool, at: float | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.interrupted = interrupted
        self.at = at


class Launcher:
    """Starts one sampler on this machine. No method may block."""

    remote = False
    environment: Mapping[str, str] | None = None

    def __init__(self, options: dict[str, Any]) -> None:
        self._settings = {"protocol": protocol.VERSION, "options": options | {"hosts": []}}

    def nodes(self) -> Sequence[str]:
        """Empty until they are known."""
        return [protocol.node_name(os.environ.get("SLURMD_NODENAME") or socket.gethostname())]

    def groups(self, nodes: Sequence[str]) -> list[list[str]]:
        """Which of these nodes share a command."""
        return [[node] for node in nodes]

    def command(self, nodes: Sequence[str], suspects: dict[str, Any]) -> list[str]:
        settings = {"node": nodes[0], "root": os.getppid(), "suspects": suspects}
        return python_command("sampler", self._settings | settings)

    def outlived(self, moment: float) -> bool:
        """Whether what we watch is known to have gone on after that moment."""
        return True

    def obstacle(self, node: str) -> str | None:
        """Why no sampler may be started on this node again."""
        return None

    def explain_link(self, status: int, last_words: str) -> Trouble:
        """Why the command itself ended."""
        return self.explain_exit(128 - status if status < 0 else status, last_words)

    def explain_exit(self, status: int, last_words: str) -> Trouble:
        """Why a sampler ended, from its status as a shell gives it."""
        if 128 < status < 128 + signal.NSIG:
            crash = status - 128 in [signal.Signals[name] for name in _CRASHES]
            verb = "crashed" if crash else "was ended by a signal"
            return Trouble(f"The sampler {verb} ({signal.strsignal(status - 128)}).", crash=crash)
        return Trouble(_ended("The sampler", status, last_words))


class RemoteLauncher(Launcher):
    remote = True

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options)
        try:
            self._python = shlex.split(os.environ.get(REMOTE_PYTHON, ""))
        except ValueError:  # a lone quote is part of a path
            self._python = [os.environ[REMOTE_PYTHON]]

    def _sampler(self, node: str, **settings: Any) -> list[str]:
        """The command for a node. With an empty `node`, each goes by the name that Slurm gives it."""
        python = python_command("sampler", self._settings | settings | {"node": node}, self._python)
        return ["/bin/sh", "-c", _WRAPPER, node, *python]

    def explain_link(self, status: int, last_words: str) -> Trouble:
        return Trouble(_ended("The link to the sampler", status, last_words))

    def explain_exit(self, status: int, last_words: str) -> Trouble:
        python = shlex.join(self._python or [sys.executable])
        if status in (126, 127):
            message = f"{python} cannot be run there; set {REMOTE_PYTHON} to a Python that has gpuwidget."
        elif status == NOT_IMPORTABLE:
            message = f"{python} cannot import gpuwidget there; install it, or set {REMOTE_PYTHON}."
        else:
            return super().explain_exit(status, last_words)
        return Trouble(message, lasting=True)


class SshLauncher(RemoteLauncher):
    """A node is named as the user names its host, since two machines may well call themselves the same."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options)
        self._hosts: dict[str, str] = {}
        for host in dict.fromkeys(options["hosts"]):
            name = protocol.node_name(host.rpartition("@")[2])
            while name in self._hosts:
                name = protocol.node_name(f"{len(self._hosts) + 1}.{name}")
            self._hosts[name] = host

    def nodes(self) -> Sequence[str]:
        return list(self._hosts)

    def command(self, nodes: Sequence[str], suspects: dict[str, Any]) -> list[str]:
        # ssh hands its arguments to the remote shell as one line.
        line = shlex.join(["exec", *self._sampler(nodes[0], suspects=suspects)])
        flags = [f"-o{option}" for option in _SSH_OPTIONS]
        return ["ssh", "-T", "-x", "-a", *flags, "--", self._hosts[nodes[0]], line]

    def explain_link(self, status: int, last_words: str) -> Trouble:
        # Sites lock out users who keep failing to log in.
        if re.search("Permission denied|Host key verification failed|authentication failures", last_words):
            message = (
                f"ssh cannot log in without a prompt ({last_words.rstrip('.')}); make `ssh HOST true` work."
            )
            return Trouble(message, lasting=True)
        return super().explain_link(status, last_words)


def _ended(what: str, status: int, last_words: str) -> str:
    how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
    return f"{what} {how}{': ' if last_words else ''}{last_words.rstrip('.')}."
