"""The variables that keep a run away from trackers, from the real caches, and from launchers that would escape."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gpuwidget.trial.protection.store import PREFIX, Copier

LAUNCHERS = ("srun", "sbatch", "salloc", "docker", "ssh")
"""These ask a daemon to start the program, and the daemon's child has the real files."""
_MEMORY_BINDING = {"srun": "SLURM_MEM_BIND", "sbatch": "SBATCH_MEM_BIND", "salloc": "SALLOC_MEM_BIND"}
_OF_A_REAL_RUN = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_REGISTRY_URI", "COMET_EXPERIMENT_KEY")
_CACHES_IF_SET = (
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "HF_MODULES_CACHE",
    "TRANSFORMERS_CACHE",
    "TORCH_HOME",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "JAX_COMPILATION_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "MPLCONFIGDIR",
)
_MIRRORED_ENTRIES, _COPIED_FILE_BYTES, _COPIED_BYTES = 3000, 1 << 20, 1 << 26


def without_trackers(folder: Path) -> dict[str, str | None]:
    """Variables such as `WANDB_MODE=offline`, with which trackers write to `folder`. None stands for unset."""
    return {
        **dict.fromkeys(_OF_A_REAL_RUN),
        "WANDB_MODE": "offline",
        "WANDB_DIR": str(folder),
        "WANDB_DATA_DIR": str(folder),
        "MLFLOW_TRACKING_URI": (folder / "mlruns").as_uri(),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "COMET_START_ONLINE": "0",
        "COMET_MODE": "OFFLINE",
        "COMET_OFFLINE_DIRECTORY": str(folder),
        "NEPTUNE_MODE": "offline",
        "NEPTUNE_DATA_DIRECTORY": str(folder),
        "CLEARML_OFFLINE_MODE": "1",
        "CLEARML_CACHE_DIR": str(folder),
        "SWANLAB_MODE": "disabled",
    }


def without_launchers(folder: Path) -> dict[str, str]:
    """A PATH on which `srun` and the other `LAUNCHERS` only say why they do not run. They go into `folder`.

    A script may name the real ones by their full paths, so they also get a setting that they refuse to start with.
    """
    folder.mkdir()
    for name in LAUNCHERS:
        (folder / name).write_text(f'#!/bin/sh\necho "{launcher_refusal(name)}" >&2\nexit 126\n')
        (folder / name).chmod(0o755)
    return {
        "PATH": os.pathsep.join([str(folder), os.environ.get("PATH", os.defpath)]),
        # Slurm quotes the value in its error, up to the first comma.
        **{name: launcher_refusal(of).replace(",", "") for of, name in _MEMORY_BINDING.items()},
        "DOCKER_HOST": f"unix://{folder}/no-docker-in-a-trial",
    }


def launcher_refusal(name: str) -> str:
    """Why a trial does not run the launcher `name`, such as "srun", and the way out."""
    return (
        f"{name} would start the program outside the protection of your files. "
        "Start the program without it, or give --unprotected."
    )


def writable_caches(folder: Path, is_writable: Callable[[Path], bool]) -> dict[str, str]:
    """Variables such as TMPDIR and HF_HOME that lead to mirrors in `folder`, for each cache that is read-only.

    The real ones stay read-only, since people also keep checkpoints there.
    """
    home = Path(os.path.expanduser("~"))  # noqa: PTH111  Path.home() raises for a user without a name
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    defaults = {
        "TMPDIR": Path("/tmp"),
        "XDG_CACHE_HOME": cache,
        "HF_HOME": cache / "huggingface",
        "TRITON_CACHE_DIR": home / ".triton/cache",
        "CUDA_CACHE_PATH": home / ".nv/ComputeCache",
        "CUPY_CACHE_DIR": home / ".cupy/kernel_cache",
    }
    given = {name: Path(value) for name in (*defaults, *_CACHES_IF_SET) if (value := os.environ.get(name))}
    variables = {}
    for number, (name, real) in enumerate((defaults | given).items()):
        if not is_writable(real := Path(os.path.realpath(real))):
            _mirror(real, folder / str(number))  # The name is short because sockets go into TMPDIR.
            variables[name] = str(folder / str(number))
    return variables


def _mirror(real: Path, mirror: Path) -> None:
    """Make the same folders, with copies of small files, such as locks, and links to everything else."""
    mirror.mkdir()
    copier, waiting, left = Copier(size=_COPIED_BYTES, seconds=1.0), deque([Path()]), _MIRRORED_ENTRIES
    while waiting:
        folder = waiting.popleft()
        entries = None
        with suppress(OSError):
            if not folder.name or (left > 0 and os.access(real / folder, os.W_OK)):
                entries = list(islice((real / folder).iterdir(), left + 1 if folder.name else None))
        if folder.name and (entries is None or len(entries) > left):
            (mirror / folder).symlink_to(real / folder)
            continue
        (mirror / folder).mkdir(exist_ok=True)
        for entry in entries or ():
            left -= 1
            twin = mirror / folder / entry.name
            with suppress(OSError):
                if entry.name.startswith(PREFIX):
                    continue
                if entry.is_dir() and not entry.is_symlink():
                    waiting.append(folder / entry.name)
                elif (
                    entry.is_symlink()
                    or entry.stat().st_size > _COPIED_FILE_BYTES
                    or not copier.copy(entry, twin)
                ):
                    twin.symlink_to(entry)
