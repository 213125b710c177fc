"""`watch` and the `Panel` that it returns. Widget libraries load only after the sampler has been started."""

import atexit
import os
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from gpuwidget.errors import Error
from gpuwidget.instrument import participation
from gpuwidget.instrument.shell import current_shell
from gpuwidget.jupyter import panel_sessions
from gpuwidget.jupyter.registry import PanelEntry, own_registry
from gpuwidget.options import DeviceChoice, Options, check_options
from gpuwidget.recording import files, panel_files
from gpuwidget.recording.recorder import Recorder
from gpuwidget.sampling.poller import Latest, Poller, latest_of
from gpuwidget.sampling.session import Session

if TYPE_CHECKING:
    from gpuwidget.jupyter.outputs import Outputs
    from gpuwidget.jupyter.widget import PanelWidget
    from gpuwidget.live.subject import Source
    from gpuwidget.recording.model import Recording

MOST_SHOWN_RECORDINGS = 10
"""Each holds all its samples, so the older ones that were merely displayed give way to their pictures."""
FIRST_SAMPLE_TIMEOUT = 1.5

_open_panels: list["Panel"] = []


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
    idle_timeout: float = 600.0,
    **hints: Any,
) -> "Panel":
    """Show my GPUs live, or `source`: a recording (finished or still growing) or another tool's log.

    The panel goes in the right sidebar of JupyterLab and Notebook. With `dock=False`, or where there is no such
    sidebar, it goes under the cell. `interval` is 1 s for live sampling unless given; with a log it is one of the
    `hints` of `load`. `text=False` stores no source code or paths, and `stacks=False` does not sample Python's
    stack. After `idle_timeout` seconds with no cell run and no touch, the panel stops sending, so that an unused
    kernel can be culled. The other options are those of `record`.
    """
    if not isinstance(idle_timeout, Real) or not float(idle_timeout) > 0:
        raise Error(f"idle_timeout must be a positive number of seconds; got {idle_timeout!r}.")
    if unknown := hints.keys() - {"duration", "columns", "gpu", "profile", "label"}:
        raise TypeError(f"watch() got an unexpected keyword argument {min(unknown)!r}")
    label = None if (given := hints.pop("label", None)) is None else str(given)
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
        panel = Panel.live(options, label, text=text, stacks=stacks)
    else:
        hints |= {
            "label": label,
            "interval": interval,
            "devices": None if isinstance(devices, str) and devices == "mine" else devices,
        }
        panel = Panel.of(source, hints)
    try:
        panel._open(dock=bool(dock), idle_timeout=float(idle_timeout))
    except BaseException:
        panel.close()
        raise
    return panel


class Panel(Poller):
    """Made by `watch`. What it has sampled can still be saved after it is closed.

    `latest` is a trait with the newest values by device: `panel.observe(callback, "latest")` reports each change.
    """

    def __init__(
        self, entry: PanelEntry, *, session: Session | None = None, saved: "Recording | None" = None
    ) -> None:
        super().__init__()
        self._entry, self._session, self._saved = entry, session, saved
        self._journal: IO[bytes] | None = None
        self._outputs: Outputs | None = None
        self._widget: PanelWidget | None = None
        self._cell: object = None
        self._shown_in: object = None
        self._owner = os.getpid()
        self._closed = False
        if session:
            self._journal = Path(entry.path).open("rb", buffering=0)  # noqa: SIM115  it outlasts any pruning
            weakref.finalize(self, self._journal.close).atexit = False

    @classmethod
    def live(cls, options: Options, label: str | None, *, text: bool, stacks: bool = True) -> "Panel":
        """A panel that samples, but is not shown yet. `watch` is the usual way to make one."""
        registry, continued = own_registry(), None
        text = text and (registry is None or registry.allows_text)
        if registry and not (options.job or options.hosts):
            continued = panel_sessions.take_over(registry, options, text=text, label=label)
        session, entry = continued or panel_sessions.start(
            options, panel_files.own_origin(), text=text, label=label
        )
        participation.join(session, text=text, stacks=stacks)
        return cls(entry, session=session)

    @classmethod
    def of(cls, source: Any, hints: dict[str, Any]) -> "Panel":
        """A panel of a recording or a log, not shown yet. `hints` are the keywords of `load`."""
        from gpuwidget.loading import find_journal, load
        from gpuwidget.recording.model import Recording
        from gpuwidget.recording.selection import select_devices

        hints = {"devices": None} | hints
        label = hints.pop("label", None)
        source = source.path if isinstance(source, Recorder) else source
        path = Path(source).expanduser().absolute() if isinstance(source, str | os.PathLike) else None
        journal = find_journal(path) if path and hints["devices"] is None else None
        if journal and journal.suffix == ".journal":
            sealed = journal.with_suffix("")
            return cls(PanelEntry("follow", str(sealed), str(sealed), label or sealed.stem, label))
        if not isinstance(source, Recording):
            source = load(source, **hints)
        elif hints["devices"] is not None:
            source = select_devices(source, hints["devices"])
        saved = replace(source, label=label) if label else source
        return cls(PanelEntry("saved", "", str(path or os.urandom(8).hex()), saved.label), saved=saved)

    @property
    def recording(self) -> "Recording":
        """Everything since the panel opened, of the devices that it was asked to watch."""
        from gpuwidget.loading import load
        from gpuwidget.recording.journal_reader import read_journal

        if self._saved:
            return self._saved
        if not (self._session and self._journal):
            path = Path(self._entry.path)
            return load(
                files.journal_path(path) if files.journal_path(path).exists() else path,
                label=self._entry.label,
            )
        self._session.wait_until_settled(self._journal.fileno())
        in_use = self._session.running
        recording = read_journal(files.chunks(self._journal.fileno()), "The panel's journal")
        # A journal without an end is an interrupted run to its reader, but this one is merely in use.
        return replace(
            recording,
            interrupted=recording.interrupted and not in_use,
            label=self._entry.label or recording.label,
        )

    @property
    def widget(self) -> "PanelWidget":
        """The panel as an ipywidgets widget, to put in an `HBox`, a `Tab` or a Voila page."""
        from gpuwidget.jupyter.widget import PanelWidget

        if self._widget is None:
            growing = not self._saved and not self._closed
            self._widget = PanelWidget(self._source, self._entry.idle_timeout, growing=growing)
        return self._widget

    def save(self, path: str | os.PathLike[str], *, label: str | None = None) -> None:
        """Write `recording` as a Parquet file, labelled with the file's stem unless it has a label of its own."""
        recording = self.recording
        unnamed = self._session and not self._entry.label
        replace(recording, label=label or (Path(path).stem if unnamed else recording.label)).save(path)

    def close(self) -> None:
        """Stop sampling and take the panel down. Its picture stays in the notebook."""
        if os.getpid() == self._owner:
            self._close(draw=True)

    def _close(self, *, draw: bool) -> None:
        was_open, self._closed = self in _open_panels, True
        if was_open:
            _open_panels.remove(self)
        self._stop_sampling()
        if registry := own_registry():
            registry.remove(self._entry)
        if self._saved and self._entry.path:
            Path(self._entry.path).unlink(missing_ok=True)
            self._entry = replace(self._entry, path="")
        outputs, widget, self._outputs, self._widget = self._outputs, self._widget, None, None
        if outputs:
            outputs.close(draw=draw)
        if widget:
            widget.close()

    def _stop_sampling(self) -> None:
        if self._session:
            atexit.unregister(self._stop_at_exit)
            participation.leave(self._session)
            self._session.stop()

    def _stop_at_exit(self) -> None:
        """The entry stays, so that the sidebar goes on showing the panel's last moments."""
        if self._session and hasattr(current_shell(), "kernel"):
            self._session.send("info", ended="kernel_stopped")
        self._stop_sampling()

    def _hear(self) -> None:
        """The sidebar's Stop button, a job's end or a full disk has ended the sampling."""
        assert self._session
        if not self._session.running:
            participation.leave(self._session)
        if self._widget:
            self._widget.notice = panel_sessions.unwritable_notice(self._session)

    def _source(self) -> "Source":
        from gpuwidget.live.subject import Source

        if self._saved or self._closed:
            return Source("saved", self.recording)
        return Source(self._entry.mode, Path(self._entry.path), self._entry.label)

    def _open(self, *, dock: bool, idle_timeout: float) -> None:
        shell, registry = current_shell(), own_registry()
        self._entry = replace(self._entry, dock=dock, idle_timeout=min(idle_timeout, 1e9))
        self._cell, self._shown_in = _cell_identity(shell), _execution(shell)
        for older in [older for older in _open_panels if self._replaces(older)]:
            older._close(draw=older._cell != self._cell)  # a cell that runs again has lost its outputs
        _open_panels.append(self)
        if self._session:
            self._session.on_change = self._hear
            atexit.register(self._stop_at_exit)
        for older in [panel for panel in _open_panels if panel._saved and not panel._entry.dock][
            :-MOST_SHOWN_RECORDINGS
        ]:
            older.close()
        # Those of the kernel before a restart.
        in_use = {panel._entry.id for panel in _open_panels}
        for entry in registry.entries() if registry else ():
            if registry and entry.subject == self._entry.subject and entry.id not in in_use:
                registry.remove(entry)
        self._show()

    def _replaces(self, older: "Panel") -> bool:
        rerun = self._cell is not None and older._cell == self._cell and older._shown_in != self._shown_in
        return rerun or (
            self._entry.dock and older._entry.dock and older._entry.subject == self._entry.subject
        )

    def _show(self) -> None:
        shell = current_shell()
        if not hasattr(shell, "kernel"):
            print(self._text())  # noqa: T201
            return
        from gpuwidget.jupyter.outputs import Outputs

        registry = own_registry() if self._register() else None
        self._outputs = self._outputs or Outputs(
            shell, self._entry, lambda: self.recording, fixed=bool(self._saved or self._closed)
        )
        self._outputs.show(self.widget, served=registry is not None)
        # A page's first word cannot reach a busy kernel, so the widget speaks first, unless the server does it.
        if self._cell is not None and not (registry and registry.has_sidebar):
            self.widget.push()

    def _register(self) -> bool:
        """Have the server show it, where there is one. A finished run under a cell needs no server."""
        registry = own_registry()
        if registry is None or self._closed or (self._saved and not self._entry.dock):
            return False
        if self._saved and not self._entry.path:
            from gpuwidget.recording.storage import write_parquet

            with suppress(OSError):  # with no room for the server's copy, the widget shows it
                path, file = panel_files.create(panel_files.own_origin(), ".parquet")
                with file:
                    write_parquet(self._saved, file)
                self._entry = replace(self._entry, path=str(path))
        return bool(self._entry.path) and registry.add(self._entry)

    def _text(self) -> str:
        from gpuwidget.report.summary import summary_text

        recording, deadline = self.recording, time.monotonic() + FIRST_SAMPLE_TIMEOUT
        while (
            self._is_growing()
            and len(recording.devices)
            and recording.samples.empty
            and time.monotonic() < deadline
        ):
            time.sleep(0.1)
            recording = self.recording
        return summary_text(recording, brief=self._saved is None)

    def _open_journal(self) -> IO[bytes] | None:
        if self._journal:
            return os.fdopen(os.dup(self._journal.fileno()), "rb")
        with suppress(FileNotFoundError):
            return None if self._saved else files.journal_path(Path(self._entry.path)).open("rb")
        return None

    def _is_growing(self) -> bool:
        if self._session:
            return self._session.running
        return not (self._closed or self._saved) and files.journal_path(Path(self._entry.path)).exists()

    def _final_values(self) -> Latest:
        return latest_of(self.recording.samples)

    def _ipython_display_(self) -> None:
        if (
            _execution(current_shell()) != self._shown_in
        ):  # else `watch()` was the cell's last line, and has shown it
            self._show()

    def __enter__(self) -> "Panel":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Panel: {self._entry.title or 'my GPUs'}{', closed' if self._closed else ''}>"


def _execution(shell: Any) -> object:
    """What tells the running execution from any other. A silent one has the next cell's number."""
    if hasattr(shell, "kernel"):
        return shell.get_parent().get("header", {}).get("msg_id")
    return shell and shell.execution_count


def _cell_identity(shell: Any) -> object:
    """What stays the same when the running cell is run again: its id, or else its source."""
    if not hasattr(shell, "kernel"):
        return None
    request = shell.get_parent()
    return request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code")
