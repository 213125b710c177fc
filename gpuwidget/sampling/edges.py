"""Decides which beginnings and finishes of cells and top-level spans get a sample of their own."""

from typing import NamedTuple

from gpuwidget.journal.protocol import Event
from gpuwidget.pacing import Budget

EDGE_ORDER = b"edge "
"""The order to sample an edge. Its time on the supervisor's clock follows, then its age, then 1 for a beginning."""
SHORTEST_SPAN = 0.2
SHORTEST_GAP = 0.05
"""Edges closer than this count as one, since the ranks of a job reach the same edge at nearly the same time."""


class Edge(NamedTuple):
    """A moment at which a cell or a span begins or finishes."""

    time: float
    begins: bool


class Edges:
    """Picks the edges that get an extra sample, and keeps the rate of those bounded."""

    def __init__(self, interval: float) -> None:
        self._open: dict[object, tuple[float, bool]] = {}
        self._last = {True: -SHORTEST_GAP, False: -SHORTEST_GAP}
        self._for_cells = Budget(40, 4)
        self._for_spans = Budget(100, 1 / interval)  # in the long run they at most double the samples

    def find(self, event: Event) -> Edge | None:
        """The edge that this event is, if it is to be sampled."""
        given = event.fields
        if event.name == "begin" and (given.get("kind") == "cell" or given.get("edge")):
            is_cell = given["kind"] == "cell"
            self._open[given["id"]] = event.time, is_cell
            return self._allow(Edge(event.time, True), self._for_cells if is_cell else self._for_spans)
        if event.name == "finish" and given["id"] in self._open:
            start, is_cell = self._open.pop(given["id"])
            if event.time - start >= SHORTEST_SPAN:  # which in itself limits the rate of cells
                return self._allow(Edge(event.time, False), None if is_cell else self._for_spans)
        return None

    def _allow(self, edge: Edge, budget: Budget | None) -> Edge | None:
        if edge.time - self._last[edge.begins] < SHORTEST_GAP or (budget and not budget.spend(edge.time)):
            return None
        self._last[edge.begins] = edge.time
        return edge


def before_the_edge(
    vendor: str | None, values: dict[str, float], previous: dict[str, float]
) -> dict[str, float]:
    """Corrections for an edge's reading that was made when the next span was already running.

    Memory that has just been taken may be that span's. So may AMD's activity, which is of the moment, while
    NVIDIA's looks back over a sixth of a second or more.
    """
    known = values.keys() & previous.keys()
    momentary = known & {"gpu_util", "mem_util"} if vendor == "amd" else ()
    corrections = {name: previous[name] for name in momentary}
    if "mem_used" in known:
        corrections["mem_used"] = min(values["mem_used"], previous["mem_used"])
    return corrections
