"""The panel that samples GPUs itself."""

import atexit
import os
import time
import weakref
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

from gpuwidget.instrument import joining
from gpuwidget.instrument.shell import current_shell
from gpuwidget.jupyter import panel_sessions
from gpuwidget.jupyter.panel import Panel
from gpuwidget.jupyter.registry import own_registry
from gpuwidget.options import Options
from gpuwidget.recording import files, panel_files
from gpuwidget.threads import signals_blocked

if TYPE_CHECKING:
    from gpuwidget.recording.model import Recording

SAMPLING_TIMEOUT = 5.0
"""`watch` waits at most this many seconds for sampling to begin, so that the code after it is sampled whole."""
FIRST_SAMPLE_TIMEOUT = 1.5
"""Outside a notebook the panel prints once, and waits this many seconds for something to print."""


class LivePanel(Panel):
    """Starts sampling into a journal in the cache folder, or takes over what the server has started."""

    def __init__(
        self, options: Options, label: str | None, *, text: bool, stacks: bool, instrument: bool
    ) -> None:
        registry, continued = own_registry(), None
        text = text and (registry is None or registry.allows_text)
        if registry and not (options.job or options.hosts):
            continued = panel_sessions.take_over(registry, options, text=text, label=label)
        self._session, entry = continued or panel_sessions.start(
            options, panel_files.own_origin(), text=text, label=label
        )
        super().__init__(replace(entry, stacks=stacks, instrument=instrument))
        # Holding the journal open keeps it readable after another panel has sealed or pruned it.
        self._journal = Path(entry.path).open("rb", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._journal.close).atexit = False
        self._session.on_change = self._hear_session
        atexit.register(self._stop_at_exit)

    def _open(self, *, dock: bool, idle_timeout: float) -> None:
        entry = self._entry
        if entry.mode == "local":  # A job's samplers may have to wait for the job.
            self._session.wait_until_settled(self._journal.fileno(), SAMPLING_TIMEOUT)
        joining.join(self._session, text=entry.text, stacks=entry.stacks, instrument=entry.instrument)
        super()._open(dock=dock, idle_timeout=idle_timeout)

    @property
    def recording(self) -> "Recording":
        with signals_blocked():  # numpy and pyarrow start threads as they load
            from gpuwidget.loading import load
            from gpuwidget.recording.journal_reader import read_journal

        # On NFS, an open file is lost when another node removes it, so a sealed copy comes first.
        if (sealed := panel_files.sealed_path(Path(self._entry.path))).exists():
            return load(sealed, label=self._entry.label)
        self._session.wait_until_settled(self._journal.fileno())
        in_use = self._session.running
        recording = read_journal(files.chunks(self._journal.fileno()), "The panel's journal")
        # A journal without an end is an interrupted run to its reader, but this one is merely in use.
        return replace(
            recording,
            interrupted=recording.interrupted and not in_use,
            label=self._entry.label or recording.label,
        )

    def _default_label(self, path: str | os.PathLike[str]) -> str | None:
        return self._entry.label or Path(path).stem

    def _release(self) -> None:
        atexit.unregister(self._stop_at_exit)
        joining.leave(self._session)
        self._session.stop()

    def _stop_at_exit(self) -> None:
        """The registry's entry stays, so that the sidebar goes on showing the panel's last moments."""
        if hasattr(current_shell(), "kernel"):
            self._session.send("info", ended="kernel_stopped")
        self._release()

    def _hear_session(self) -> None:
        """Called when the sidebar's Stop button, a job's end or a full disk has ended the sampling."""
        if not self._session.running:
            joining.leave(self._session)
        if self._widget:
            self._widget.notify(panel_sessions.unwritable_notice(self._session))

    def _text(self) -> str:
        recording, deadline = self.recording, time.monotonic() + FIRST_SAMPLE_TIMEOUT
        while len(recording.devices) and recording.samples.empty and time.monotonic() < deadline:
            time.sleep(0.1)
            recording = self.recording
        return super()._text()

    def _open_journal(self) -> IO[bytes]:
        return os.fdopen(os.dup(self._journal.fileno()), "rb")

    def _is_growing(self) -> bool:
        return self._session.running
