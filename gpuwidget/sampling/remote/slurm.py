"""Starts samplers on a job's nodes, as steps that overlap the job's own."""

import os
import threading
import time
from collections.abc import Sequence
from typing import Any

from gpuwidget.errors import Error
from gpuwidget.sampling.launcher import NothingToSampleError
from gpuwidget.sampling.remote.launcher import RemoteLauncher
from gpuwidget.system import slurm

COMPLETING_TIMEOUT = 10.0
MOST_STEPS = 2000  # a job may start only so many (MaxStepCount, 40,000 by default), and they are the user's
_LIVE = ("RUNNING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING")
_RAN_TO_ITS_END = ("COMPLETED", "COMPLETING", "FAILED", None)

_FLAGS = (
    "--overlap",  # share CPUs, memory and GPUs with every other step
    "--ntasks-per-node=1",
    "--cpus-per-task=1",
    "--mem=0",  # all of the job's; a share by CPU may not be available
    "--cpu-bind=none",
    "--mpi=none",
    "--kill-on-bad-exit=0",  # these three keep the other nodes going, whatever the site's defaults
    "--wait=0",
    "--no-kill",
    "--immediate=30",
    "--export=ALL",
    "--chdir=/",
    "--job-name=gpuwidget",
)
_OF_ANOTHER_STEP = ("SLURMD_", "SRUN_", "PMI_", "PMIX_", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")


def _step_environment() -> dict[str, str]:
    """srun reads a job's variables as options, and our own GPU mask means nothing on another node."""
    return {
        name: value
        for name, value in os.environ.items()
        if not (
            slurm.describes_own_job(name)
            or name.startswith(_OF_ANOTHER_STEP)
            or name.endswith("_VISIBLE_DEVICES")
        )
    }


class SlurmLauncher(RemoteLauncher):
    """Starts samplers with srun. A thread asks the controller at the start and when a sampler ends, and never polls."""

    def __init__(self, options: dict[str, Any], *, text: bool = True) -> None:
        super().__init__(options)
        self._text = text
        self.environment = _step_environment()
        self._job: str = os.environ["SLURM_JOB_ID"] if options["job"] == "current" else options["job"]
        self._gpus: dict[str, int] = {}
        self._all_gpus = options["devices"][0] in ("mine", "all")
        self._network: list[str] = []
        self._billing: dict[str, str] = {}
        self._departed: set[str] = set()
        self._over: NothingToSampleError | None = None
        self._live_at = 0.0
        self._steps = 0
        self._asking = threading.Thread(target=self._attach, daemon=True)
        self._asking.start()

    def _attach(self) -> None:
        try:
            release = slurm.check_version()
            job = slurm.show_job(self._job)
            if job is None:
                raise Error(f"Slurm knows no job {self._job}; `squeue --me` lists yours.")
            if job.state in ("PENDING", "CONFIGURING", "SUSPENDED"):
                raise Error(f"Job {self._job} is {job.state.lower()}; try again once it runs.")
            if job.state not in _LIVE:
                raise Error(f"Job {self._job} has ended ({job.state}); only a running job can be sampled.")
            self._job, self._billing = job.id, dict(job.billing)
            # Other network plugins give this flag other meanings, and 22.05 does not have the value.
            if release > slurm.OLDEST and slurm.has_slingshot():
                self._network = ["--network=no_vni"]
            self._gpus = slurm.gpus_by_node(job)
        except Error as error:
            self._over = NothingToSampleError(str(error), interrupted=True)

    def nodes(self) -> Sequence[str]:
        if self._over:
            raise self._over
        return list(self._gpus)

    def facts(self) -> dict[str, str]:
        return self._billing if self._text else {}

    def allocated(self, node: str) -> int:
        return self._gpus[node] if self._all_gpus else 0

    def groups(self, nodes: Sequence[str]) -> list[list[str]]:
        """A step asks for one number of GPUs on all its nodes."""
        alike: dict[int, list[str]] = {}
        for node in nodes:
            alike.setdefault(self._gpus[node], []).append(node)
        return list(alike.values())

    def command(self, nodes: Sequence[str], suspects: dict[str, Any]) -> list[str]:
        self._steps += 1
        count, gpus = len(nodes), self._gpus[nodes[0]]
        shape = [
            f"--jobid={self._job}",
            f"--nodelist={','.join(nodes)}",
            f"--nodes={count}",
            f"--ntasks={count}",
        ]
        # Without these the step inherits the job's --gpus-per-task or --gpus, and sees too few or is refused.
        if gpus:
            shape.append(f"--gpus={gpus * count}")
        if gpus and count > 1:  # Slurm refuses it for a single node that has more GPUs than the others
            shape.append(f"--gpus-per-node={gpus}")
        return [
            "srun",
            *shape,
            *self._network,
            *_FLAGS,
            *self._sampler("", job=self._job, gpus=gpus, suspects=suspects),
        ]

    def outlived(self, moment: float) -> bool:
        if self._over:
            raise self._over
        if self._live_at < moment and not self._asking.is_alive():
            self._asking = threading.Thread(target=self._ask_state, daemon=True)
            self._asking.start()
        return self._live_at >= moment

    def obstacle(self, node: str) -> str | None:
        if node in self._departed:
            return "The node has left the job."
        if self._steps >= MOST_STEPS:
            return f"The sampler has ended, and is not restarted, since we have used {MOST_STEPS} of the job's steps."
        return None

    def _ask_state(self) -> None:
        asked_at = time.monotonic()
        state = self._state()
        if state in _LIVE:
            self._live_at = asked_at
            return
        # Whether it was cancelled or ran to its end shows only once its nodes have cleaned up.
        while state == "COMPLETING" and time.monotonic() - asked_at < COMPLETING_TIMEOUT:
            time.sleep(1.0)
            state = self._state()
        how = (
            ""
            if state in (None, "COMPLETING", *_LIVE)
            else f" ({'REQUEUED' if state == 'PENDING' else state})"
        )
        cut_short = state not in (*_RAN_TO_ITS_END, *_LIVE)
        self._over = NothingToSampleError(
            f"Job {self._job} has ended{how}.", interrupted=cut_short, at=asked_at
        )

    def _state(self) -> str | None:
        try:
            job = slurm.show_job(self._job)
            if job and job.state == "RUNNING":
                self._departed = self._gpus.keys() - slurm.gpus_by_node(job)
        except Error:
            return "RUNNING"  # jobs run on while the controller is away
        return job.state if job else None
