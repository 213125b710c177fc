"""One kernel's panels as the server knows them: those that `watch` registers, and the one that the server starts."""

import asyncio
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from gpuwidget.errors import Error
from gpuwidget.jupyter import panel_sessions
from gpuwidget.jupyter.registry import OWN_GPUS, PanelEntry, Registry
from gpuwidget.jupyter.server.cell_listener import CellListener, RunningCell
from gpuwidget.options import Options
from gpuwidget.recording import panel_files
from gpuwidget.sampling.client.session import Session
from gpuwidget.system import processes

START_TIMEOUT = 20.0
_ELSEWHERE = (
    "This kernel runs on another machine or in a container, where the server cannot see its GPUs. "
    "Run `import gpuwidget as gw; gw.watch()` in a cell."
)


class KernelPanels:
    """Lists, starts and stops the panels of one kernel.

    Work that touches a file or waits for a process runs in a thread, one piece at a time, so that it never holds
    up the server.
    """

    def __init__(self, manager: Any, *, text: bool, on_notice: Callable[[PanelEntry, str], None]) -> None:
        self.entries: list[PanelEntry] = []
        """The panels as of the last `refresh`, the oldest first. They stay listed when the kernel is gone."""
        self._manager, self._text, self._on_notice = manager, text, on_notice
        self._registry: Registry | None = Registry(manager.connection_file)
        self._sessions: dict[str, Session | None] = {}
        self._server_session: Session | None = None
        self._lock = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._shutting_down: asyncio.Task[None] | None = None
        self._cell_listener = self._listen_to_cells()
        # A kernel that dies never says that its cell is over, and the server's events leave such restarts out.
        manager.add_restart_callback(lambda: self._cell_listener.forget_cell())

    async def _in_thread(self, action: Callable[..., Any], *arguments: Any) -> Any:
        async with self._lock:
            return await asyncio.to_thread(action, *arguments)

    async def open(self) -> None:
        """Create the kernel's registry, by which `watch` learns that a server can show its panels."""
        assert self._registry
        registry = self._registry
        with suppress(OSError):  # the kernel then finds no folder, and shows its panels by itself
            await self._in_thread(lambda: registry.create(text=self._text))

    def _listen_to_cells(self) -> CellListener:
        return CellListener(
            self._manager, on_begin=self._begin, on_finish=self._finish, on_shutdown=self._hear_shutdown
        )

    def follow_restart(self) -> None:
        """Listen to the restarted kernel, whose process may have other ports."""
        self._cell_listener.close()
        self._cell_listener, self._shutting_down = self._listen_to_cells(), None

    def is_sampling(self, entry: PanelEntry) -> bool:
        """Whether the panel's supervisor is still running."""
        session = self._sessions.get(entry.id)
        return session is not None and session.running

    async def refresh(self, *, for_sidebar: bool = False) -> None:
        """Read `entries` from the registry. `for_sidebar` also tells the kernel that a sidebar is open."""
        await self._in_thread(self._refresh, for_sidebar)

    def _refresh(self, for_sidebar: bool = False) -> None:
        if self._registry is None:
            return
        if for_sidebar:
            with suppress(OSError):
                self._registry.note_sidebar()
        self.entries = self._registry.entries()
        known = self._sessions
        self._sessions = {e.id: known[e.id] if e.id in known else self._join(e) for e in self.entries}
        # If `watch` and the server start sampling at the same moment, `watch` misses the server's panel, and either
        # removes its entry or adds a second one. In both cases the server's sampling is stopped here.
        ours = self._server_session
        if ours and ours in known.values() and ours not in self._sessions.values():
            ours.stop()
        own = [entry for entry in self.entries if entry.subject == OWN_GPUS and self.is_sampling(entry)]
        if len(own) > 1:
            for entry in [entry for entry in own if entry.by_server]:
                self._remove(entry)

    def _join(self, entry: PanelEntry) -> Session | None:
        with suppress(OSError):
            return self._forward_notices(entry, Session(entry.channel)) if entry.channel else None
        return None

    def _forward_notices(self, entry: PanelEntry, session: Session) -> Session:
        def pass_on() -> None:
            if notice := panel_sessions.unwritable_notice(session):
                self._loop.call_soon_threadsafe(self._on_notice, entry, notice)

        session.on_change = pass_on
        pass_on()
        return session

    async def start(self) -> PanelEntry:
        """The panel of the kernel's own GPUs. Sampling starts only if there is none yet. Raises Error."""
        await self.refresh()
        if entry := self._panel_of_own_gpus():
            return entry
        process = await asyncio.to_thread(_find_process, self._manager)
        async with self._lock:
            await asyncio.to_thread(self._refresh)
            if entry := self._panel_of_own_gpus():
                return entry
            session, entry = await asyncio.to_thread(self._start, *process)
            self._server_session = session
            if cell := self._cell_listener.running:
                self._begin(cell)
            # Only now may the kernel take it over, or the running cell would be begun twice.
            await asyncio.to_thread(self._register, entry, session)
            return entry

    def _panel_of_own_gpus(self) -> PanelEntry | None:
        return next(
            (e for e in reversed(self.entries) if e.subject == OWN_GPUS and self.is_sampling(e)), None
        )

    def _start(self, pid: int, environment: dict[str, str]) -> tuple[Session, PanelEntry]:
        origin = panel_files.origin(environment, self._manager.connection_file)
        return panel_sessions.start(
            Options(neighbours=True), origin, text=self._text, root=pid, environment=environment
        )

    def _register(self, entry: PanelEntry, session: Session) -> None:
        for ended in [older for older in self.entries if older.subject == OWN_GPUS][:-1]:
            self._remove(ended)
        self._sessions[entry.id] = self._forward_notices(entry, session)
        if self._registry and self._registry.add(entry):
            self._refresh()
        else:
            session.stop()
            raise Error("The panel cannot be registered: Jupyter's runtime folder cannot be written.")

    async def stop(self, entry: PanelEntry) -> None:
        """Stop the panel's sampling, and keep the panel."""
        if session := self._sessions.get(entry.id):
            await self._in_thread(session.stop)

    async def remove(self, entry: PanelEntry) -> None:
        """Stop the panel's sampling, and take it off the list."""
        await self._in_thread(self._remove, entry)

    def _remove(self, entry: PanelEntry) -> None:
        if session := self._sessions.get(entry.id):
            session.stop()
        if self._registry:
            self._registry.remove(entry)
        self.entries = [other for other in self.entries if other.id != entry.id]

    def _begin(self, cell: RunningCell) -> None:
        if self._server_session and self._server_session.running:
            self._server_session.send(
                "begin",
                cell.start,
                observed=True,
                id=cell.id,
                name=f"cell {cell.execution_count}",
                kind="cell",
                execution_count=cell.execution_count,
                source_hash=cell.source_hash,
                text=cell.text if self._text else None,
                edge=True,
            )

    def _finish(self, cell: RunningCell, error: str | None) -> None:
        if self._server_session and self._server_session.running:
            self._server_session.send("finish", observed=True, id=cell.id, error=error)

    def _hear_shutdown(self) -> None:
        """End the sampling before the kernel's process ends, which a supervisor would record as a death."""
        if self._shutting_down is None:
            self.end_sampling()
            self._shutting_down = asyncio.create_task(self.refresh())
            self._shutting_down.add_done_callback(lambda _: self.end_sampling())

    def end_sampling(self) -> None:
        """End every panel's sampling, and note in its journal that the kernel was stopped on purpose."""
        for session in filter(None, list(self._sessions.values())):
            session.send("info", ended="kernel_stopped")
            session.send("stop", interrupted=False)

    async def close(self) -> None:
        """Remove the registry, because the kernel is gone for good or the server is stopping."""
        self._cell_listener.close()
        await self._in_thread(self._close)

    def _close(self) -> None:
        self._refresh()
        if self._registry:
            shutil.rmtree(self._registry.folder, ignore_errors=True)
        self._registry = None
        panel_files.seal_in_background()


def _find_process(manager: Any) -> tuple[int, dict[str, str]]:
    """The pid and environment of the kernel itself, behind whatever script launched it.

    This blocks until a starting kernel listens on its port. Raises Error if the kernel is out of reach.
    """
    launched = getattr(getattr(manager, "provisioner", None), "pid", None)
    if launched is None:
        raise Error(_ELSEWHERE)
    deadline = time.monotonic() + START_TIMEOUT
    try:
        launcher = psutil.Process(launched)
        while True:
            kernel = (
                _process_on_port(launcher, manager.shell_port) if manager.transport == "tcp" else launcher
            )
            if kernel and kernel.name() != "ssh":
                return kernel.pid, kernel.environ()
            if kernel or time.monotonic() > deadline:
                raise Error(_ELSEWHERE)
            time.sleep(0.1)
    except psutil.AccessDenied:
        raise Error(_ELSEWHERE) from None
    except psutil.Error:
        raise Error("The kernel has stopped.") from None


def _process_on_port(launcher: psutil.Process, port: int) -> psutil.Process | None:
    """The process that listens on the port. Forked workers inherit the socket, so the outermost one counts."""
    if not processes.is_alive(launcher):
        raise psutil.NoSuchProcess(launcher.pid)
    for pid in (launcher.pid, *processes.descendants(launcher.pid)):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if any(
                one.status == psutil.CONN_LISTEN and one.laddr[1:] == (port,)
                for one in process.net_connections("tcp")
            ):
                return process
    return None
