"""One kernel's panels as the server knows them: those that `watch` registers, and the one that the server starts."""

import asyncio
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from gpuwidget.errors import Error
from gpuwidget.jupyter import panel_sessions
from gpuwidget.jupyter.registry import OWN_GPUS, PanelEntry, Registry
from gpuwidget.jupyter.server import attaching
from gpuwidget.jupyter.server.cell_listener import CellListener, RunningCell
from gpuwidget.jupyter.server.kernel_process import START_TIMEOUT, find_process, launched_pid
from gpuwidget.options import Options
from gpuwidget.recording import panel_files
from gpuwidget.sampling.client.session import Session

MOST_ENDED, MOST_DEATHS = 2, 5
"""How many earlier panels of a kernel's own GPUs stay listed. Those whose kernel died are counted apart."""


class KernelPanels:
    """Lists, starts and stops the panels of one kernel.

    Work that touches a file or waits for a process runs in a thread, one piece at a time, so that it never holds
    up the server.
    """

    def __init__(
        self, manager: Any, *, text: bool, attach: bool, on_notice: Callable[[PanelEntry, str | None], None]
    ) -> None:
        """`text` and `attach` are the server's settings. `on_notice` gets None when a notice no longer holds."""
        self.entries: list[PanelEntry] = []
        """The panels as of the last `refresh`, the oldest first. They stay listed when the kernel is gone."""
        self._manager, self._attach, self._on_notice = manager, attach, on_notice
        self._text = text
        self._registry: Registry | None = Registry(manager.connection_file)
        self._sessions: dict[str, Session | None] = {}
        self._server_session: Session | None = None
        self._server_entry: PanelEntry | None = None
        """The panel that the server started last, as it was then."""
        self._unused: set[str] = set()
        """The ids of the server's panels in which no cell has run yet."""
        self._to_continue: PanelEntry | None = None
        """The panel of the kernel's own GPUs that a restart has ended, until the next one has started."""
        self._following: asyncio.Task[None] | None = None
        self._attaching: asyncio.Task[None] | None = None
        """Both concern the kernel's present process, and are cancelled when that ends."""
        self._lock = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._shutting_down: asyncio.Task[None] | None = None
        self._cell_listener = self._listen_to_cells()
        manager.add_restart_callback(
            self._hear_death
        )  # The server's events leave out a restart after a death.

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

    def _cancel_background(self) -> None:
        for task in filter(None, (self._following, self._attaching)):
            task.cancel()

    def follow_restart(self) -> None:
        """The kernel was restarted on purpose. If its GPUs were being watched, a new panel goes on with that."""
        self._cancel_background()
        self._listen_again()
        self._following = asyncio.create_task(self._follow(time.time(), None))

    def _hear_death(self) -> None:
        """Jupyter calls this just before it starts the kernel again."""
        self._cancel_background()
        self._cell_listener.forget_cell()
        self._following = asyncio.create_task(self._follow(time.time(), launched_pid(self._manager)))

    async def _follow(self, moment: float, dead_pid: int | None) -> None:
        """The shields let a piece of work that holds the lock finish when another restart cancels this."""
        await asyncio.shield(self._in_thread(self._note_kernels_end, moment, dead_pid is not None))
        if dead_pid:
            while launched_pid(self._manager) in (dead_pid, None) and time.time() < moment + START_TIMEOUT:
                await asyncio.sleep(0.05)
            self._listen_again()
        if self._to_continue:
            with suppress(Error):  # The sidebar then offers its button, which says what is wrong.
                await asyncio.shield(self.start())

    def _listen_again(self) -> None:
        """The restarted kernel may have other ports."""
        self._cell_listener.close()
        self._cell_listener, self._shutting_down = self._listen_to_cells(), None

    def _note_kernels_end(self, moment: float, died: bool) -> None:
        """Turn the panels of the kernel's own GPUs into history, and drop those that there is no room for."""
        self._refresh()
        for entry in self._own_entries():
            if entry.ended is None and entry.created < moment:
                self._to_continue = entry
                if self.is_unused(entry) and not died:
                    self._remove(entry)
                else:
                    self._update(replace(entry, ended=moment, died=died))
        self._drop_oldest()

    def _drop_oldest(self) -> None:
        for died, most in ((False, MOST_ENDED), (True, MOST_DEATHS)):
            for entry in [one for one in self._own_entries() if one.ended and one.died == died][:-most]:
                self._remove(entry)

    def _own_entries(self) -> list[PanelEntry]:
        return [entry for entry in self.entries if entry.subject == OWN_GPUS]

    def _update(self, entry: PanelEntry) -> None:
        if self._registry and self._registry.add(entry):
            self._refresh()

    def is_sampling(self, entry: PanelEntry) -> bool:
        """Whether the panel's supervisor is still running, and is not about to end."""
        session = self._sessions.get(entry.id)
        return entry.ended is None and session is not None and session.running

    def is_unused(self, entry: PanelEntry) -> bool:
        """Whether the server started the panel, and no cell has run since."""
        return entry.by_server and entry.id in self._unused

    async def refresh(self, *, for_sidebar: bool = False) -> None:
        """Read `entries` from the registry. `for_sidebar` also tells the kernel that a sidebar is open."""
        if for_sidebar and self._following:  # A page asks once after a restart, and must find the new panel.
            await asyncio.wait([self._following])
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
        own = list(filter(self.is_sampling, self._own_entries()))
        if (started := self._server_entry) and any(one.id == started.id and not one.by_server for one in own):
            self._server_entry = None  # `watch` has taken it over, and reports all that was missing.
            self._loop.call_soon_threadsafe(self._on_notice, started, None)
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
        entry = self._panel_of_own_gpus() or await self._start()
        self._to_continue = None
        return entry

    def _panel_of_own_gpus(self) -> PanelEntry | None:
        return next(filter(self.is_sampling, reversed(self._own_entries())), None)

    async def _start(self) -> PanelEntry:
        process = await asyncio.to_thread(find_process, self._manager)
        async with self._lock:
            await asyncio.to_thread(self._refresh)
            if entry := self._panel_of_own_gpus():
                return entry
            session, entry = await asyncio.to_thread(self._start_sampling, *process)
            self._server_session, self._server_entry = session, entry
            self._unused.add(entry.id)
            if cell := self._cell_listener.running:
                self._begin(cell)
            # Only now may the kernel take it over, or the running cell would be begun twice.
            await asyncio.to_thread(self._register, entry, session)
        if self._attach:
            wishes = {"text": entry.text, "stacks": entry.stacks, "instrument": entry.instrument}
            say = partial(self._on_notice, entry)
            self._attaching = asyncio.create_task(attaching.attach(self._manager, session.name, wishes, say))
        else:
            reason = "this server runs no code in kernels (GPUWidget.attach). Run gw.watch() in a cell"
            self._on_notice(entry, attaching.missing(reason))
        return entry

    def _start_sampling(self, pid: int, environment: dict[str, str]) -> tuple[Session, PanelEntry]:
        """What the user turned off before a restart stays off."""
        origin, before = panel_files.origin(environment, self._manager.connection_file), self._to_continue
        text = self._text and (before is None or before.text)
        session, entry = panel_sessions.start(
            Options(neighbours=True), origin, text=text, root=pid, environment=environment
        )
        return session, replace(
            entry, stacks=before.stacks, instrument=before.instrument
        ) if before else entry

    def _register(self, entry: PanelEntry, session: Session) -> None:
        self._drop_oldest()
        self._sessions[entry.id] = self._forward_notices(entry, session)
        if self._registry and self._registry.add(entry):
            self._refresh()
        else:
            session.stop()
            raise Error("The panel cannot be registered: Jupyter's runtime folder cannot be written.")

    async def stop(self, entry: PanelEntry) -> None:
        """Stop the panel's sampling, and keep the panel. A restart of the kernel does not resume it."""
        if session := self._sessions.get(entry.id):
            await self._in_thread(session.stop)
            await self._in_thread(self._update, replace(entry, ended=entry.ended or time.time()))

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
        if (entry := self._server_entry) and self._server_session and self._server_session.running:
            self._unused.discard(entry.id)
            self._server_session.send(
                "begin",
                cell.start,
                observed=True,
                id=cell.id,
                name=f"cell {cell.execution_count}",
                kind="cell",
                execution_count=cell.execution_count,
                source_hash=cell.source_hash,
                text=cell.text if entry.text else None,
                edge=True,
            )

    def _finish(self, cell: RunningCell, error: str | None) -> None:
        if self._server_session and self._server_session.running:
            self._server_session.send("finish", observed=True, id=cell.id, error=error)

    def _hear_shutdown(self) -> None:
        """End the sampling before the kernel's process ends, which a supervisor would record as a death."""
        if self._shutting_down is None:
            self._cancel_background()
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
        self._cancel_background()
        self._cell_listener.close()
        await self._in_thread(self._close)

    def _close(self) -> None:
        self._refresh()
        self.entries = [replace(entry, ended=entry.ended or time.time()) for entry in self.entries]
        if self._registry:
            shutil.rmtree(self._registry.folder, ignore_errors=True)
        self._registry = None
        panel_files.seal_in_background()
