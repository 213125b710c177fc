"""Hands the reporting of cells over from the Jupyter server, which only sees their messages, to the kernel itself."""

import math

from gpuwidget.journal.protocol import Event


class CellHandover:
    """Filters the events of cells while both the server and the kernel may report them."""

    def __init__(self) -> None:
        self._observed: dict[object, object] = {}
        """The name of each cell that the server has begun and may finish, by the server's id."""
        self._servers_ids: dict[object, object] = {}
        """For a cell that both have begun, the server's id by the kernel's."""
        self._kernels_first = math.inf
        """The execution count from which the kernel reports the cells."""

    def filter(self, event: Event) -> Event | None:
        """The `begin` or `finish` event to write, so that each cell appears once, whoever tells of it first."""
        given = event.fields
        observed, id_, count = given.pop("observed", False), given["id"], given.get("execution_count") or 0
        if event.name == "finish":
            if observed:
                return None if self._observed.pop(id_, None) is None else event
            given["id"] = self._servers_ids.pop(id_, id_)
        elif observed:
            if count >= self._kernels_first:
                return None
            self._observed[id_] = given["name"]
        elif given.get("kind") == "cell":
            self._kernels_first = min(self._kernels_first, count)
            if same := [other for other, name in self._observed.items() if name == given["name"]]:
                self._servers_ids[id_] = same[0]
                del self._observed[same[0]]
                return None
        return event
