"""What starting a sampler on another node takes, whichever way leads there."""

import os
import shlex
import sys
from typing import Any

from gpuwidget.sampling.children import NOT_IMPORTABLE, python_command
from gpuwidget.sampling.launcher import Launcher, SamplerExit, describe_exit
from gpuwidget.system import MONITOR_MARK

REMOTE_PYTHON = "GPUWIDGET_REMOTE_PYTHON"

# Runs the sampler and reports how it ended, which srun would tell only once every node's had. It ends with
# status zero, so that Slurm holds nothing against the job, and ignores the signals that ask a job to checkpoint.
_WRAPPER = (
    f'export {MONITOR_MARK}=1; trap "" INT USR1 USR2; trap : TERM; "$@"; status=$?; '
    'echo; echo "x,0,${0:-$SLURMD_NODENAME},$status"'
)


class RemoteLauncher(Launcher):
    """The base of the launchers for Slurm and ssh."""

    remote = True

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options)
        try:
            self._python = shlex.split(os.environ.get(REMOTE_PYTHON, ""))
        except ValueError:  # a lone quote is part of a path
            self._python = [os.environ[REMOTE_PYTHON]]

    def _sampler(self, node: str, **settings: Any) -> list[str]:
        """The command for a node. With an empty `node`, each goes by the name that Slurm gives it."""
        python = python_command("sampling.sampler", self._settings | settings | {"node": node}, self._python)
        return ["/bin/sh", "-c", _WRAPPER, node, *python]

    def explain_link(self, status: int, last_words: str) -> SamplerExit:
        return SamplerExit(describe_exit("The link to the sampler", status, last_words))

    def explain_exit(self, status: int, last_words: str) -> SamplerExit:
        python = shlex.join(self._python or [sys.executable])
        if status in (126, 127):
            message = f"{python} cannot be run there; set {REMOTE_PYTHON} to a Python that has gpuwidget."
        elif status == NOT_IMPORTABLE:
            message = f"{python} cannot import gpuwidget there; install it, or set {REMOTE_PYTHON}."
        else:
            return super().explain_exit(status, last_words)
        return SamplerExit(message, lasting=True)
