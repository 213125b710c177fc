"""Hands the reporting of cells over from the Jupyter server, which only sees their messages, to the kernel itself."""

from gpuwidget.journal.protocol import Event


class CellHandover:
    """Filters the events of cells while both the server and the kernel may report them."""

    def __init__(self) -> None:
        self._running: object = None
        """The id of the cell that the server has begun."""
        self._kernels_id: object = None
        self._kernel_reports = False

    def filter(self, event: Event) -> Event | None:
        """The `begin` or `finish` event to write, so that the cell which calls `watch` appears once."""
        given = event.fields
        if given.pop("observed", False):
            if event.name == "begin" and not self._kernel_reports:
                self._running = given["id"]
                return event
            if given["id"] == self._running and self._kernels_id is None:
                self._running = None
                return event
            return None
        if event.name == "begin" and given.get("kind") == "cell" and not self._kernel_reports:
            self._kernel_reports = True
            if self._running is not None:
                self._kernels_id = given["id"]
                return None
        if event.name == "finish" and given["id"] == self._kernels_id:
            given["id"] = self._running
        return event
