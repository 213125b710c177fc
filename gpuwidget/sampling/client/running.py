"""Finds this user's running recordings on this machine, through the supervisors that write their journals."""

import json
import os
from contextlib import suppress
from pathlib import Path

import psutil

from gpuwidget.system import processes

_SUPERVISOR = "from gpuwidget.sampling.supervisor import main"


def running_recordings() -> list[Path]:
    """The paths that they will be sealed to. A notebook's panel is no recording.

    The one that the user most likely means comes first: those of the Slurm job that this process is in, then those
    below the working folder, and among equals the newest.
    """
    job, found = os.environ.get("SLURM_JOB_ID"), {}
    for process in psutil.process_iter():
        with suppress(
            psutil.Error, OSError, ValueError, LookupError
        ):  # It has ended, or only looks like ours.
            if process.uids().real == os.getuid() and (path := _recording_of(process)):
                of_job = f"\0SLURM_JOB_ID={job}\0".encode() in processes.environment_of(process.pid)
                found[path] = of_job, _is_below_here(path), process.create_time()
    return sorted(found, key=found.__getitem__, reverse=True)


def _recording_of(process: psutil.Process) -> Path | None:
    """The command line is that of `python_command`, whose settings name the journal's descriptor."""
    words = process.cmdline()
    if len(words) < 4 or _SUPERVISOR not in words[2] or (settings := json.loads(words[3]))["for_panel"]:
        return None
    descriptor = Path(f"/proc/{process.pid}/fd/{settings['journal']}")
    journal = descriptor.readlink()
    # The path of a recording in a container means that file only when seen from the container's root.
    for path in (journal, Path(f"/proc/{process.pid}/root{journal}")):
        if path.suffix == ".journal" and path.exists() and path.samefile(descriptor):
            return path.with_suffix("")
    return None


def _is_below_here(path: Path) -> bool:
    with suppress(OSError):  # The working folder may be gone.
        return path.is_relative_to(Path.cwd())
    return False
