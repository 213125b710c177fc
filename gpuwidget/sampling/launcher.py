"""Starts the sampler of this machine. The launchers for other nodes are in remote/."""

import signal
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuwidget.journal import protocol
from gpuwidget.sampling.children import local_node, python_command

_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE")


class SamplerExit(NamedTuple):
    """Why a sampler ended."""

    message: str
    lasting: bool = False
    """Another start would end the same way."""
    crash: bool = False


class NothingToSampleError(Exception):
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

    def __init__(self, options: dict[str, Any], root: int = 0) -> None:
        """`root` is the watched process."""
        self._root = root
        self.interval: float = options["interval"]
        self._settings = {"protocol": protocol.VERSION, "options": options | {"hosts": []}}

    def relay(self, channel: str) -> None:
        """Have the samplers of other nodes pass on what the processes there send to this channel."""
        if self.remote:
            self._settings["channel"] = channel

    def nodes(self) -> Sequence[str]:
        """The names of the nodes to sample. It is empty until they are known."""
        return [local_node()]

    def facts(self) -> dict[str, str]:
        """What the recording's `info` should say of the job, once its nodes are known."""
        return {}

    def allocated(self, node: str) -> int:
        """How many GPUs the recording should have on this node; 0 if nothing says."""
        return 0

    def groups(self, nodes: Sequence[str]) -> list[list[str]]:
        """Which of these nodes share a command."""
        return [[node] for node in nodes]

    def command(self, nodes: Sequence[str], suspects: dict[str, Any]) -> list[str]:
        """What starts the samplers of one group. `suspects` has each node's `Node.suspects`."""
        settings = {"node": nodes[0], "root": self._root, "suspects": suspects}
        return python_command("sampling.sampler", self._settings | settings)

    def outlived(self, moment: float) -> bool:
        """Whether the watched job is known to have gone on after that moment."""
        return True

    def obstacle(self, node: str) -> str | None:
        """Why no sampler may be started on this node again."""
        return None

    def explain_link(self, status: int, last_words: str) -> SamplerExit:
        """Why the command that leads to the samplers has ended. On this machine, that is the sampler itself."""
        return self.explain_exit(128 - status if status < 0 else status, last_words)

    def explain_exit(self, status: int, last_words: str) -> SamplerExit:
        """Why a sampler ended, from its status as a shell gives it."""
        if 128 < status < 128 + signal.NSIG:
            crash = status - 128 in [signal.Signals[name] for name in _CRASHES]
            verb = "crashed" if crash else "was ended by a signal"
            return SamplerExit(f"The sampler {verb} ({signal.strsignal(status - 128)}).", crash=crash)
        return SamplerExit(describe_exit("The sampler", status, last_words))


def describe_exit(what: str, status: int, last_words: str) -> str:
    """A sentence on how a command ended, from its status as `subprocess` gives it."""
    how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
    return f"{what} {how}{': ' if last_words else ''}{last_words.rstrip('.')}."
