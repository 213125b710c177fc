"""The extension's settings, and how it joins the server."""

import sys

import traitlets
from jupyter_server.extension.application import ExtensionApp

from gpuwidget.jupyter.server.handlers import ROUTES
from gpuwidget.jupyter.server.kernel_tracker import KernelTracker
from gpuwidget.jupyter.server.worker_link import WorkerLink


class GPUWidget(ExtensionApp):
    """The Jupyter server extension behind the sidebar. Set its options in jupyter_server_config.py:

    c.GPUWidget.start_with_every_kernel = True
    c.GPUWidget.text = False
    """

    name = "gpuwidget"

    start_with_every_kernel = traitlets.Bool(
        False, help="Sample each kernel's GPUs from its start, and not only once the GPU tab is opened."
    ).tag(config=True)
    text = traitlets.Bool(
        True, help="Store a line of each cell, and the user's name. False does what watch(text=False) does."
    ).tag(config=True)
    attach = traitlets.Bool(
        True,
        help="Have a kernel report its speed and slow lines to the GPU tab. False runs no code in any kernel.",
    ).tag(config=True)

    _kernels: KernelTracker | None = None

    def initialize_handlers(self) -> None:
        """Add the routes. Jupyter calls this as the server starts."""
        if sys.platform == "win32":  # its event loop cannot run the worker, so panels stay under their cells
            return
        assert self.serverapp
        self._worker = WorkerLink()
        self._kernels = KernelTracker(
            self.serverapp,
            self._worker,
            text=self.text,
            attach=self.attach,
            start_all=self.start_with_every_kernel,
        )
        parts = {"kernels": self._kernels, "worker": self._worker}
        self.handlers.extend((route, handler, parts) for route, handler in ROUTES)

    async def stop_extension(self) -> None:
        """End all sampling and the worker. Jupyter calls this as the server stops."""
        if self._kernels:
            await self._kernels.close()
            await self._worker.close()
