"""Which process this is: its node, its rank, and its role in the program."""

import os
import re
import sys
from contextlib import suppress
from typing import Any

from gpuwidget.sampling.children import local_node

_LAUNCHER = re.compile(
    r"(.*/)?(torchrun|accelerate|deepspeed)|torch\.distributed\.(run|launch)|accelerate\.commands\.\w+"
    r"|deepspeed\.launcher\.\w+"
)


class Identity:
    """What this process's rows say about whose they are."""

    def __init__(self) -> None:
        self._group_rank: int | None = None
        self.reset()

    def reset(self) -> None:
        """Learn the node and pid anew, as a forked child must. The parent's rank stays, as a loader's worker needs."""
        self.process: dict[str, Any] = {"node": local_node(), "pid": os.getpid()}
        self.feeds: int | None = None
        """In a DataLoader's worker, the pid of the process that it loads for."""

    @property
    def rank(self) -> int | None:
        """The rank in torch's process group, else the one that the launcher gave; None if this is no rank."""
        with suppress(Exception):  # torch may be absent, or half imported.
            distributed = sys.modules["torch.distributed.distributed_c10d"]
            if distributed.is_initialized():
                self._group_rank = distributed.get_rank()
        if self._group_rank is not None:
            return self._group_rank
        if parent_process() and not self.feeds:  # A pool's worker has only inherited the variables.
            return None
        given = os.environ.get
        if given("RANK", "").isdecimal() and given("WORLD_SIZE"):
            return int(os.environ["RANK"])
        if given("SLURM_PROCID", "").isdecimal() and given("SLURM_STEP_NUM_TASKS", "1") != "1":
            return int(os.environ["SLURM_PROCID"]) if _may_work_with_other_tasks() else None
        return None


def _may_work_with_other_tasks() -> bool:
    """False for a task of srun whose torch or JAX has joined no group, as in a sweep. Such tasks wait for nobody."""
    modules = sys.modules
    jax_group = getattr(modules.get("jax._src.distributed"), "global_state", None)
    if getattr(jax_group, "client", None) or "mpi4py" in modules or "horovod" in modules:
        return True
    return not ("torch" in modules or "jax" in modules)


def parent_process() -> Any:
    """The process that started this one through `multiprocessing`, or None."""
    find = getattr(sys.modules.get("multiprocessing.process"), "parent_process", None)
    return find() if find else None


def is_being_spawned() -> bool:
    """Whether `multiprocessing` is still importing the script here, so that this process's role is unknown."""
    find = getattr(sys.modules.get("multiprocessing.process"), "current_process", None)
    return bool(find and getattr(find(), "_inheriting", False))


def is_launcher() -> bool:
    """Whether this is torchrun or its like, which imports torch but only waits for the ranks."""
    words = [word for word in sys.orig_argv[1:] if not word.startswith("-")]
    return bool(words and _LAUNCHER.fullmatch(words[0]))


identity = Identity()
