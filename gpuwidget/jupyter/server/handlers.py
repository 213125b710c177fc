"""The routes under `gpuwidget/`. Each needs the permission that Jupyter's own route to the same thing needs.

All need Jupyter's login, check the origin, and do not count as activity for culling. A path is used only if the
contents manager would serve it. The answer is `{"result": ...}` or `{"error": "..."}`. Permissions are in brackets.

- `GET kernels/ID/panels` (read kernels): Lists a kernel's panels.
- `POST kernels/ID/panels` (write kernels): Starts sampling its GPUs, unless that is under way.
- `PATCH`, `DELETE kernels/ID/panels/ID` (write kernels): Stops sampling, given `{"sampling": false}`; closes the
  panel.
- WebSocket `kernels/ID/panels/ID/stream` (execute kernels): The panel's stream.
- `GET kernels/ID/panels/ID/picture` (execute kernels): The picture that a saved notebook keeps.
- `GET recordings?folder=` (read contents): Lists recordings.
- `GET recordings/parts?path=` (read contents): Lists the cells and spans of one.
- WebSocket `recordings/stream?path=` (read contents): A recording's stream.
- `POST comparison` (read contents): The HTML report of `{"runs": [{"path": ..., "label": ..., "span": ...}, ...]}`.

Saving through a stream also needs the permission to write contents.
"""

import asyncio
import json
import posixpath
from collections.abc import Callable
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized, ws_authenticated
from jupyter_server.base.handlers import APIHandler, JupyterHandler
from jupyter_server.base.websocket import WebSocketMixin
from tornado import web, websocket

from gpuwidget.errors import Error
from gpuwidget.jupyter.registry import PanelEntry
from gpuwidget.jupyter.server import served_paths
from gpuwidget.jupyter.server.frames import pack
from gpuwidget.jupyter.server.kernel_panels import KernelPanels
from gpuwidget.jupyter.server.kernel_tracker import KernelTracker
from gpuwidget.jupyter.server.worker_link import WorkerLink

LARGEST_BACKLOG = 64 << 20
"""The bytes that may wait for a page before it is dropped. It then connects again, and gets a snapshot."""


class _Handler(JupyterHandler):
    def initialize(self, kernels: KernelTracker, worker: WorkerLink) -> None:
        self.kernels, self.worker = kernels, worker

    async def find_kernel(self, kernel_id: str) -> KernelPanels:
        if (panels := await self.kernels.get(kernel_id)) is None:
            raise web.HTTPError(404, "This server does not run that kernel itself. Run gw.watch() in a cell.")
        return panels

    async def find_panel(self, kernel_id: str, panel_id: str) -> tuple[KernelPanels, PanelEntry]:
        panels = await self.find_kernel(kernel_id)
        await panels.refresh()
        if (entry := next((entry for entry in panels.entries if entry.id == panel_id), None)) is None:
            raise web.HTTPError(404, "This panel has been closed.")
        return panels, entry

    async def may(self, action: str, resource: str) -> bool:
        return bool(
            await ensure_async(self.authorizer.is_authorized(self, self.current_user, action, resource))
        )


class _ApiHandler(_Handler, APIHandler):
    _track_activity = False  # an open panel must not keep the server from being culled

    def finish_call(self, answer: bytes) -> None:
        self.set_status(400 if answer.startswith(b'{"error"') else 200)
        self.finish(answer)


def _describe(panels: KernelPanels, entry: PanelEntry) -> dict[str, Any]:
    facts = {name: getattr(entry, name) for name in ("id", "mode", "title", "dock", "ended", "died")}
    return facts | {
        "sampling": panels.is_sampling(entry),
        "byServer": entry.by_server,
        "unused": panels.is_unused(entry),
    }


class PanelsHandler(_ApiHandler):
    """GET lists a kernel's panels, and POST starts sampling its GPUs unless that is under way."""

    auth_resource = "kernels"

    @web.authenticated
    @authorized
    async def get(self, kernel_id: str) -> None:
        panels = await self.find_kernel(kernel_id)
        await panels.refresh(for_sidebar=True)
        self.finish(json.dumps({"result": [_describe(panels, entry) for entry in panels.entries]}))

    @web.authenticated
    @authorized
    async def post(self, kernel_id: str) -> None:
        panels = await self.find_kernel(kernel_id)
        self.worker.wake()
        try:
            self.finish(json.dumps({"result": _describe(panels, await panels.start())}))
        except Error as error:
            self.set_status(409)
            self.finish(json.dumps({"error": str(error)}))


class PanelHandler(_ApiHandler):
    """PATCH stops a panel's sampling, and DELETE closes the panel."""

    auth_resource = "kernels"

    @web.authenticated
    @authorized
    async def patch(self, kernel_id: str, panel_id: str) -> None:
        panels, entry = await self.find_panel(kernel_id, panel_id)
        if self.get_json_body() != {"sampling": False}:
            raise web.HTTPError(400, 'The only change is {"sampling": false}.')
        await panels.stop(entry)
        self.finish(json.dumps({"result": _describe(panels, entry)}))

    @web.authenticated
    @authorized
    async def delete(self, kernel_id: str, panel_id: str) -> None:
        panels, entry = await self.find_panel(kernel_id, panel_id)
        await panels.remove(entry)
        self.finish(json.dumps({"result": None}))


class PictureHandler(_ApiHandler):
    """GET draws the picture of a panel that a saved notebook keeps."""

    @web.authenticated
    async def get(self, kernel_id: str, panel_id: str) -> None:
        if not await self.may("execute", "kernels"):  # it shows what the panel's stream would
            raise web.HTTPError(403)
        _, entry = await self.find_panel(kernel_id, panel_id)
        self.finish_call(await self.worker.call("picture", **await asyncio.to_thread(entry.picture_source)))


class RecordingsHandler(_ApiHandler):
    """GET lists the recordings of a folder, without those that Jupyter would not serve."""

    auth_resource = "contents"

    @web.authenticated
    @authorized
    async def get(self) -> None:
        folder = self.get_query_argument("folder", "", strip=False)
        on_disk = await served_paths.served(self.contents_manager, folder)
        answer = json.loads(await self.worker.call("list_folder", folder=str(on_disk)))
        if "result" in answer:
            answer["result"] = [
                one for one in answer["result"] if await self._is_served(posixpath.join(folder, one["name"]))
            ]
        self.finish_call(json.dumps(answer).encode())

    async def _is_served(self, path: str) -> bool:
        try:
            await served_paths.served(self.contents_manager, path)
        except web.HTTPError:
            return False
        return True


class PartsHandler(_ApiHandler):
    """GET lists the cells and spans of a recording."""

    auth_resource = "contents"

    @web.authenticated
    @authorized
    async def get(self) -> None:
        path = await served_paths.served_run(
            self.contents_manager, self.get_query_argument("path", strip=False)
        )
        self.finish_call(await self.worker.call("list_parts", path=str(path)))


class ComparisonHandler(_ApiHandler):
    """POST compares the recordings that it names, and answers with the HTML report."""

    _FORM = 'Give {"runs": [{"path": ..., "label": ..., "span": ...}, ...]}. A label and a span may be null.'

    @web.authenticated
    async def post(self) -> None:
        if not await self.may(
            "read", "contents"
        ):  # a POST would need write permission, but this one only reads
            raise web.HTTPError(403)
        match self.get_json_body():
            case {"runs": list(runs)}:
                self.finish_call(
                    await self.worker.call("compare", runs=[await self._find(run) for run in runs])
                )
            case _:
                raise web.HTTPError(400, self._FORM)

    async def _find(self, run: object) -> dict[str, str | None]:
        match run:
            case {"path": str(path), "label": str() | None as label, "span": str() | None as span}:
                on_disk = await served_paths.served_run(self.contents_manager, path)
                return {"path": str(on_disk), "label": label, "span": span}
        raise web.HTTPError(400, self._FORM)


class _StreamHandler(WebSocketMixin, _Handler, websocket.WebSocketHandler):
    """Connects a page's WebSocket with one of the worker's streams."""

    _number = _backlog = 0
    _subscription: tuple[str, dict[str, Any], Callable[[], bool]]

    async def prepare_stream(self, *route: str) -> None:
        """Set `_subscription`, or raise HTTPError."""
        raise NotImplementedError

    @ws_authenticated
    async def get(self, *route: str) -> None:
        if not self.check_origin():  # before anything is looked up, so that another site learns nothing
            raise web.HTTPError(403)
        await self.prepare_stream(*route)
        await super().get(*route)

    def open(self, *route: str) -> None:
        super().open(*route)
        self._number = self.worker.subscribe(self, *self._subscription)

    def deliver(self, payload: bytes) -> None:
        """Send a message to the page. A page that has fallen too far behind is disconnected."""

        def sent(future: Any) -> None:
            self._backlog -= size
            future.exception()  # a page that has gone is no error

        size = len(payload)
        if self._backlog > LARGEST_BACKLOG or self.ws_connection is None or self.ws_connection.is_closing():
            self.close()
            return
        self._backlog += size
        self.write_message(payload, binary=True).add_done_callback(sent)

    async def on_message(self, message: str | bytes) -> None:
        try:
            request = dict(json.loads(message))
        except (ValueError, TypeError):
            self.close(1003, "A request is a JSON object.")
            return
        if request.get("type") == "save":
            try:
                if not await self.may("write", "contents"):
                    raise Error("You may not write files on this server.")
                folder, typed = str(request.get("folder", "")), str(request.get("path", ""))
                request["path"] = str(await served_paths.save_target(self.contents_manager, folder, typed))
            except Error as error:
                self.deliver(pack({"type": "reply", "id": request.get("id"), "error": str(error)}, []))
                return
        self.worker.request(self._number, request)

    def on_close(self) -> None:
        self.worker.unsubscribe(self._number)


class PanelStreamHandler(_StreamHandler):
    """The WebSocket that streams one of a kernel's panels."""

    async def prepare_stream(self, *route: str) -> None:
        if not await self.may("execute", "kernels"):  # it shows what the kernel's own socket would
            raise web.HTTPError(403)
        panels, entry = await self.find_panel(*route)
        source = await asyncio.to_thread(entry.stream_source)
        self._subscription = entry.id, source, lambda: panels.is_sampling(entry)


class FileStreamHandler(_StreamHandler):
    """The WebSocket that streams a recording, finished or still growing."""

    async def prepare_stream(self, *route: str) -> None:
        if not await self.may("read", "contents"):
            raise web.HTTPError(403)
        found = await served_paths.served_run(
            self.contents_manager, self.get_query_argument("path", strip=False)
        )
        on_disk = str(found).removesuffix(".journal")
        self._subscription = on_disk, PanelEntry("follow", on_disk, on_disk).stream_source(), lambda: False


_PANELS = r"/gpuwidget/kernels/([\w-]+)/panels"
ROUTES: list[tuple[str, type[_Handler]]] = [
    (_PANELS, PanelsHandler),
    (rf"{_PANELS}/(\w+)", PanelHandler),
    (rf"{_PANELS}/(\w+)/stream", PanelStreamHandler),
    (rf"{_PANELS}/(\w+)/picture", PictureHandler),
    ("/gpuwidget/recordings/parts", PartsHandler),
    ("/gpuwidget/recordings", RecordingsHandler),
    ("/gpuwidget/recordings/stream", FileStreamHandler),
    ("/gpuwidget/comparison", ComparisonHandler),
]
