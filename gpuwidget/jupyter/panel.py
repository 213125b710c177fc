"""`Panel`: how any panel is shown, replaced and closed. live_panel.py and file_panels.py supply what it shows.

Widget libraries are imported only when they are needed, so that a live panel's sampler starts first.
"""

import math
import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpuwidget.instrument.shell import current_shell
from gpuwidget.jupyter import marimo
from gpuwidget.jupyter.registry import OWN_GPUS, PanelEntry, Registry, own_registry
from gpuwidget.recording.latest import Latest, Poller, latest_of

if TYPE_CHECKING:
    from gpuwidget.jupyter.outputs import Outputs
    from gpuwidget.jupyter.widget import PanelWidget
    from gpuwidget.jupyter.widget_streams import Deliver, WidgetStream
    from gpuwidget.recording.model import Recording

open_panels: list["Panel"] = []
"""This process's panels that are not closed, the oldest first."""


class Panel(Poller):
    """A view of GPUs or of a recording, made by `watch`. What it has sampled can still be saved once it is closed.

    `latest` is a trait with the newest values by device, and `observe` reports each change to it. As a context
    manager, the panel closes at the end of the block.

    Example:
        with gw.watch() as panel:
            panel.observe(lambda change: print(change.new), "latest")
            train()
        panel.save("run.parquet")
    """

    _can_grow = True
    """Whether new samples may arrive while it is open."""

    def __init__(self, entry: PanelEntry) -> None:
        super().__init__()
        self._entry = entry
        self._outputs: Outputs | None = None
        self._widget: PanelWidget | None = None
        self._cell: object = None
        self._shown_in: object = None
        self._owner = os.getpid()
        self._closed = False

    @property
    def recording(self) -> "Recording":
        """Everything that the panel holds so far, of the devices that it was asked to watch.

        For example, `panel.recording.summary()` gives their means and peaks.
        """
        raise NotImplementedError

    @property
    def widget(self) -> "PanelWidget":
        """The panel as an ipywidgets widget, to put in an `HBox`, a `Tab` or a Voila page.

        For example, `ipywidgets.HBox([controls, panel.widget])` shows it beside your own controls.
        """
        from gpuwidget.jupyter.widget import PanelWidget

        if self._widget is None:
            self._widget = PanelWidget(self._open_stream, self._entry.id, growing=not self._is_final)
        return self._widget

    def save(self, path: str | os.PathLike[str], *, label: str | None = None) -> None:
        """Write `recording` as a Parquet file. An older recording at `path` is moved aside.

        Without `label`, a run keeps its own, and a live panel that has none takes the file's stem.

        Example:
            panel.save("baseline.parquet")
        """
        recording = self.recording
        replace(recording, label=label or self._default_label(path) or recording.label).save(path)

    def close(self) -> None:
        """Stop sampling and take the panel down. Its picture stays in the notebook, and `save` still works.

        Closing twice does no harm, and neither does `panel.close()` in a forked worker.

        Example:
            panel.close()
            panel.save("run.parquet")
        """
        if os.getpid() == self._owner:
            self._close(draw=True)

    def _default_label(self, path: str | os.PathLike[str]) -> str | None:
        """The label to save it under, if its recording's own will not do."""
        return None

    def _release(self) -> None:
        """Give up the processes and files that the panel needed while it was open."""

    def _text(self) -> str:
        """What stands for the panel outside a notebook."""
        from gpuwidget.report.summary import summary_text

        return summary_text(self.recording, brief=self._can_grow)

    @property
    def _is_final(self) -> bool:
        return self._closed or not self._can_grow

    def _open_stream(self, deliver: "Deliver") -> "WidgetStream":
        from gpuwidget.jupyter.widget_streams import FinishedStream, HelperStream

        # The helper cannot run on Windows, where a file is shown as it is now.
        if self._is_final or sys.platform == "win32":
            return FinishedStream(self.recording, deliver)
        return HelperStream(self._entry, deliver)

    def _open(self, *, dock: bool, idle_timeout: float) -> None:
        """Show the panel for the first time, in place of any that it replaces."""
        shell = current_shell()
        if (
            marimo.in_marimo()
        ):  # we cannot tell when its cells run, so a panel would rest in the middle of one
            idle_timeout = math.inf
        self._entry = replace(self._entry, dock=dock, idle_timeout=min(idle_timeout, 1e9))
        self._cell, self._shown_in = _cell_identity(shell), _execution_id(shell)
        for older in [older for older in open_panels if self._replaces(older)]:
            older._close(draw=older._cell != self._cell)  # a cell that runs again has lost its outputs
        open_panels.append(self)
        if self._entry.subject != OWN_GPUS and (registry := own_registry()):
            # An entry that no open panel owns was left by this kernel before it restarted. Those of its own GPUs
            # are history, which the server keeps.
            in_use = {panel._entry.id for panel in open_panels}
            for entry in registry.entries():
                if entry.subject == self._entry.subject and entry.id not in in_use:
                    registry.remove(entry)
        self._show()

    def _replaces(self, older: "Panel") -> bool:
        """A panel replaces those of its cell's earlier run, and a docked one that shows the same thing."""
        rerun = self._cell is not None and older._cell == self._cell and older._shown_in != self._shown_in
        rerun = rerun or (older._widget is not None and marimo.has_removed(older._widget))
        return rerun or (
            self._entry.dock and older._entry.dock and older._entry.subject == self._entry.subject
        )

    def _show(self) -> None:
        shell = current_shell()
        if marimo.in_marimo():
            marimo.show(self.widget)
            self.widget.push()
            return
        if not hasattr(shell, "kernel"):
            print(self._text())  # noqa: T201
            return
        from gpuwidget.jupyter.outputs import Outputs

        registry = own_registry()
        served = registry is not None and not self._closed and self._register(registry)
        self._outputs = self._outputs or Outputs(
            shell, self._entry, lambda: self.recording, self._is_growing, fixed=self._is_final
        )
        self._outputs.show(self.widget, served=served)
        # A busy kernel cannot hear the page ask for data, so the widget sends unasked, unless the server streams.
        if self._cell is not None and not (served and registry and registry.has_sidebar):
            self.widget.push()

    def _register(self, registry: Registry) -> bool:
        """Ask the Jupyter server to stream the panel. Returns whether it can."""
        return registry.add(self._entry)

    def _close(self, *, draw: bool) -> None:
        self._closed = True
        if self in open_panels:
            open_panels.remove(self)
        self._release()
        if registry := own_registry():
            registry.remove(self._entry)
        outputs, widget, self._outputs, self._widget = self._outputs, self._widget, None, None
        if outputs:
            outputs.close(draw=draw)
        if widget:
            widget.close()

    def _final_values(self) -> Latest:
        return latest_of(self.recording)

    def _ipython_display_(self) -> None:
        # When `watch()` is a cell's last line, IPython displays the panel that it has just shown itself.
        if _execution_id(current_shell()) != self._shown_in:
            self._show()

    def _display_(self) -> "PanelWidget":
        """What marimo shows for it. A cell's last value takes the place of what the cell has shown so far."""
        return self.widget

    def __enter__(self) -> "Panel":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Panel: {self._entry.title or 'my GPUs'}{', closed' if self._closed else ''}>"


def _execution_id(shell: Any) -> object:
    """What tells the running execution from any other. Its number will not do, since a silent one shares it."""
    if hasattr(shell, "kernel"):
        return shell.get_parent().get("header", {}).get("msg_id")
    return shell and shell.execution_count


def _cell_identity(shell: Any) -> object:
    """What stays the same when the running cell is run again: its id, or else its source."""
    if not hasattr(shell, "kernel"):
        return None
    request = shell.get_parent()
    return request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code")
