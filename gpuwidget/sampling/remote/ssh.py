"""Starts samplers on hosts over ssh."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from gpuwidget.journal import protocol
from gpuwidget.sampling.launcher import SamplerExit
from gpuwidget.sampling.remote.launcher import RemoteLauncher

_SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=10",
    "ControlMaster=no",  # use the user's shared connection, but never leave one behind
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)


class SshLauncher(RemoteLauncher):
    """Starts samplers with ssh. A node gets the user's name for its host, since two may call themselves the same."""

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

    def explain_link(self, status: int, last_words: str) -> SamplerExit:
        # Sites lock out users who keep failing to log in.
        if re.search("Permission denied|Host key verification failed|authentication failures", last_words):
            message = (
                f"ssh cannot log in without a prompt ({last_words.rstrip('.')}); make `ssh HOST true` work."
            )
            return SamplerExit(message, lasting=True)
        return super().explain_link(status, last_words)
