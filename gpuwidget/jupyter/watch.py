"""`watch`, which opens a panel of the user's GPUs or of a file."""

import os
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

from gpuwidget.errors import Error
from gpuwidget.jupyter.file_panels import panel_of_file
from gpuwidget.jupyter.live_panel import LivePanel
from gpuwidget.jupyter.panel import Panel
from gpuwidget.options import DeviceChoice, check_options

if TYPE_CHECKING:
    from gpuwidget.recording.model import Recording
    from gpuwidget.recording.recorder import Recorder


def watch(
    source: "str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Recording | Recorder | None" = None,
    *,
    dock: bool = True,
    devices: DeviceChoice = "mine",
    interval: float | None = None,
    gpm: bool = True,
    dcgm: bool = False,
    simulate: bool | str = False,
    job: int | str | None = None,
    hosts: str | Sequence[str] | None = None,
    text: bool = True,
    stacks: bool = True,
    instrument: bool = True,
    idle_timeout: float = 600.0,
    **hints: Any,
) -> Panel:
    """Show my GPUs live, or show `source`: a recording (finished or still growing) or another tool's log.

    The panel goes in the right sidebar of JupyterLab and Notebook. With `dock=False`, or where there is no such
    sidebar, it goes under the cell. After `idle_timeout` seconds with no cell run and no touch, the panel stops
    sending, so that an unused kernel can be culled.

    Without a source, the other options are those of `record`, and `interval` is 1 s unless given. `text=False`
    stores no source code or paths, `stacks=False` does not sample Python's stack, and `instrument=False` counts no
    steps in torch, its trainers and tqdm.

    With a source nothing is sampled, so an option of sampling, such as `job`, raises `Error`. `devices`,
    `interval` and the `hints` are then those of `load`.

    Example:
        panel = gw.watch()  # my GPUs, beside the cells
        gw.watch(job=4242)  # every node of a Slurm job
        gw.watch("run.parquet", dock=False)  # a recording, under this cell
    """
    if not isinstance(idle_timeout, Real) or not float(idle_timeout) > 0:
        raise Error(f"idle_timeout must be a positive number of seconds; got {idle_timeout!r}.")
    if unknown := hints.keys() - {"duration", "columns", "gpu", "profile", "label", "labels", "start", "end"}:
        raise TypeError(f"watch() got an unexpected keyword argument {min(unknown)!r}")
    label = None if (given := hints.pop("label", None)) is None else str(given)
    panel: Panel
    if source is None:
        if hints:
            raise Error(f"{min(hints)}= describes a log; pass the log's path first, or leave it out.")
        options = check_options(
            devices=devices,
            interval=1.0 if interval is None else interval,
            gpm=gpm,
            dcgm=dcgm,
            simulate=simulate,
            job=job,
            hosts=hosts,
            neighbours=job is None and not hosts,
        )
        panel = LivePanel(options, label, text=text, stacks=stacks, instrument=instrument)
    else:
        changed = {"simulate": simulate, "job": job is not None, "hosts": hosts, "dcgm": dcgm}
        changed |= {"gpm": not gpm, "text": not text, "stacks": not stacks, "instrument": not instrument}
        if name := next((name for name, is_changed in changed.items() if is_changed), None):
            raise Error(
                f"{name}= is an option of live sampling, and a file is only shown; give one or the other."
            )
        chosen = None if isinstance(devices, str) and devices == "mine" else devices
        panel = panel_of_file(source, label, chosen, hints | {"interval": interval})
    try:
        panel._open(dock=bool(dock), idle_timeout=float(idle_timeout))
    except BaseException:
        panel.close()
        raise
    return panel
