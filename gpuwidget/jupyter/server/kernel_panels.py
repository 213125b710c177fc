"""One kernel's panels as the server knows them: those that it registers, and the one started on its behalf."""

import asyncio
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpuwidget.errors import Error
from gpuwidget.jupyter import panel_sessions
from gpuwidget.jupyter.registry import OWN_GPUS, PanelEntry, Registry
from gpuwidget.jupyter.server.kernel_process import find_kernel
from gpuwidget.jupyter.server.overhearing import Cell, Overhearing
from gpuwidget.options import Options
from gpuwidget.recording import panel_files
from gpuwidget.sampling.session import Session


class KernelPanels:
    """Whatever touches a file or waits for a process runs in a thread, one thing at a time."""

    def __init__(self, manager: Any, *, text: bool, on_notice: Callable[[PanelEntry, str], None]) -> None:
        self.entries: list[PanelEntry] = []
        """The oldest first, as of the last `refresh`. They stay when the kernel is gone."""
        self._manager, self._text, self._on_notice = manager, text, on_notice
        self._registry: Registry | None = Registry(manager.connection_file)
        self._sessions: dict[str, Session | None] = {}
        self._started: Session | None = None
        self._lock = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._shutting_down: asyncio.Task[None] | None = None
        self._overhearing = self._overhear()
        # A kernel that dies never says that its cell is over, and the server's events leave such restarts out.
        manager.add_restart_callback(lambda: self._overhearing.forget_cell())

    async def _in_turn(self, action: Callable[..., Any], *arguments: Any) -> Any:
        async with self._lock:
            return await asyncio.to_thread(action, *arguments)

    async def open(self) -> None:
        assert self._registry
        registry = self._registry
        with suppress(OSError):  # the kernel then finds no folder, and shows its panels by itself
            await self._in_turn(lambda: registry.create(text=self._text))

    def _overhear(self) -> Overhearing:
        return Overhearing(
            self._manager, on_begin=self._begin, on_finish=self._finish, on_shutdown=self._hear_shutdown
        )

    def follow_restart(self) -> None:
        """The new process may have other ports."""
        self._overhearing.close()
        self._overhearing, self._shutting_down = self._overhear(), None

    def is_sampling(self, entry: PanelEntry) -> bool:
        session = self._sessions.get(entry.id)
        return session is not None and session.running

    async def refresh(self, *, for_sidebar: bool = False) -> None:
        await self._in_turn(self._refresh, for_sidebar)

    def _refresh(self, for_sidebar: bool = False) -> None:
        if self._registry is None:
            return
        if for_sidebar:
            with suppress(OSError):
                self._registry.note_sidebar()
        self.entries = self._registry.entries()
        known = self._sessions
        self._sessions = {e.id: known[e.id] if e.id in known else self._join(e) for e in self.entries}
        # The kernel's `watch` may have begun at the very moment when the server did, and missed its panel.
        # It has then either removed that panel's entry, or put its own beside it.
        if self._started and self._started in known.values() and self._started not in self._sessions.values():
            self._started.stop()
        own = [entry for entry in self.entries if entry.subject == OWN_GPUS and self.is_sampling(entry)]
        if len(own) > 1:
            for entry in [entry for entry in own if entry.by_server]:
                self._remove(entry)

    def _join(self, entry: PanelEntry) -> Session | None:
        with suppress(OSError):
            return self._listen(entry, Session(entry.channel)) if entry.channel else None
        return None

    def _listen(self, entry: PanelEntry, session: Session) -> Session:
        def pass_on() -> None:
            if notice := panel_sessions.unwritable_notice(session):
                self._loop.call_soon_threadsafe(self._on_notice, entry, notice)

        session.on_change = pass_on
        pass_on()
        return session

    async def start(self) -> PanelEntry:
        """The panel of the kernel's own GPUs. Sampling starts only if there is none yet. Raises Error."""
        await self.refresh()
        if entry := self._own_panel():
            return entry
        process = await asyncio.to_thread(find_kernel, self._manager)
        async with self._lock:
            await asyncio.to_thread(self._refresh)
            if entry := self._own_panel():
                return entry
            session, entry = await asyncio.to_thread(self._start, *process)
            self._started = session
            if cell := self._overhearing.running:
                self._begin(cell)
            # Only now may the kernel take it over, or the running cell would be begun twice.
            await asyncio.to_thread(self._register, entry, session)
            return entry

    def _own_panel(self) -> PanelEntry | None:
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
        self._sessions[entry.id] = self._listen(entry, session)
        if self._registry and self._registry.add(entry):
            self._refresh()
        else:
            session.stop()
            raise Error("The panel cannot be registered: Jupyter's runtime folder cannot be written.")

    async def stop(self, entry: PanelEntry) -> None:
        if session := self._sessions.get(entry.id):
            await self._in_turn(session.stop)

    async def remove(self, entry: PanelEntry) -> None:
        await self._in_turn(self._remove, entry)

    def _remove(self, entry: PanelEntry) -> None:
        if session := self._sessions.get(entry.id):
            session.stop()
        if self._registry:
            self._registry.remove(entry)
        self.entries = [other for other in self.entries if other.id != entry.id]

    def _begin(self, cell: Cell) -> None:
        if self._started and self._started.running:
            self._started.send(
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

    def _finish(self, cell: Cell, error: str | None) -> None:
        if self._started and self._started.running:
            self._started.send("finish", observed=True, id=cell.id, error=error)

    def _hear_shutdown(self) -> None:
        """Said before the process ends, which the supervisor would take for a death."""
        if self._shutting_down is None:
            self.say_stopped()
            self._shutting_down = asyncio.create_task(self.refresh())
            self._shutting_down.add_done_callback(lambda _: self.say_stopped())

    def say_stopped(self) -> None:
        for session in filter(None, list(self._sessions.values())):
            session.send("info", ended="kernel_stopped")
            session.send("stop", interrupted=False)

    async def close(self) -> None:
        """The kernel is gone for good, or the server is stopping."""
        self._overhearing.close()
        await self._in_turn(self._close)

    def _close(self) -> None:
        self._refresh()
        if self._registry:
            shutil.rmtree(self._registry.folder, ignore_errors=True)
        self._registry = None
        panel_files.seal_in_background()
