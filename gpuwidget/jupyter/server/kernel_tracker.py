"""Follows the server's kernels as they start, restart and end."""

import asyncio
import logging
from typing import Any

from gpuwidget.errors import Error
from gpuwidget.jupyter.registry import PanelEntry
from gpuwidget.jupyter.server.kernel_panels import KernelPanels
from gpuwidget.jupyter.server.worker_link import WorkerLink

KERNEL_ACTIONS = "https://events.jupyter.org/jupyter_server/kernel_actions/v1"
MOST_ENDED_KERNELS = 50


class KernelTracker:
    """Keeps a `KernelPanels` for each running kernel, and for ended ones whose panels are still shown."""

    def __init__(self, server: Any, worker: WorkerLink, *, text: bool, attach: bool, start_all: bool) -> None:
        self._manager, self._worker = server.kernel_manager, worker
        self._text, self._attach, self._start_all = text, attach, start_all
        self._log: logging.Logger = server.log
        self._running: dict[str, KernelPanels] = {}
        self._ended: dict[str, KernelPanels] = {}
        server.event_logger.add_listener(schema_id=KERNEL_ACTIONS, listener=self._hear)

    async def get(self, kernel_id: str) -> KernelPanels | None:
        """A kernel's panels. None for a kernel that is unknown, or that a gateway runs on another machine."""
        if panels := self._running.get(kernel_id) or self._ended.get(kernel_id):
            return panels
        if kernel_id not in self._manager:
            return None
        kernel = self._manager.get_kernel(kernel_id)
        if not getattr(kernel, "iopub_port", 0):
            return None
        panels = self._running[kernel_id] = KernelPanels(
            kernel, text=self._text, attach=self._attach, on_notice=self._pass_on
        )
        await panels.open()
        return panels

    def _pass_on(self, entry: PanelEntry, notice: str | None) -> None:
        self._worker.notify(entry.id, notice)

    async def _hear(self, logger: Any, schema_id: str, data: dict[str, Any]) -> None:
        kernel_id, action = data.get("kernel_id", ""), data["action"]
        if data.get("status") != "success" or action == "interrupt":
            return
        if action == "shutdown":
            await self._end(kernel_id)
            return
        if action == "restart" and kernel_id in self._running:
            self._running[kernel_id].follow_restart()
        # The event comes a moment before the server lists the kernel.
        for _ in range(200):
            if kernel_id in self._manager:
                break
            await asyncio.sleep(0.01)
        if (panels := await self.get(kernel_id)) and self._start_all:
            try:
                await panels.start()
            except Error as error:
                self._log.info("gpuwidget does not sample kernel %s: %s", kernel_id, error)

    async def _end(self, kernel_id: str) -> None:
        if panels := self._running.pop(kernel_id, None):
            self._ended[kernel_id] = panels
            await panels.close()
        for stale in [one for one, ended in self._ended.items() if not ended.entries]:
            del self._ended[stale]
        self._ended = dict(list(self._ended.items())[-MOST_ENDED_KERNELS:])

    async def close(self) -> None:
        """End the sampling of every kernel, because the server is stopping."""
        for panels in list(self._running.values()):
            await panels.close()
            panels.end_sampling()
