"""What must be known of a whole journal before its first row can be placed: its end, clocks and devices."""

import math
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuwidget.journal import protocol
from gpuwidget.journal.follower import JournalFollower

_WANTED = re.compile(rb'e,[^,]*,[^,]*,(?!1/\d+,\{"event":"(?:begin|finish|spans|work|stacks|processes)")')


class Outline:
    """A quick first reading, so that the second can pass rows on without holding them."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.end = math.inf
        self.chosen: set[str] = set()
        self._clocks: list[tuple[float, float]] = []
        lines, follower = protocol.LineBuffer(), JournalFollower()
        for chunk in chunks:
            follower.take(filter(_WANTED.match, lines.feed(chunk)), self._apply)

    def _apply(self, event: protocol.Event) -> None:
        match event.name:
            case "end":
                self.end = event.time
            case "clock":
                self._clocks.append((event.time, float(event.fields["zero"])))
            case "options":
                self.chosen.clear()
            case "device" if event.fields["chosen"]:
                self.chosen.add(event.fields["device"])

    def wall_time(self, elapsed: NDArray[np.float64]) -> pa.Array:
        """Milliseconds of Unix time, by the clock that held at each moment."""
        if not self._clocks:
            return pa.nulls(len(elapsed), pa.int64())
        since, zeros = np.array(self._clocks).T
        zero = zeros[np.maximum(0, np.searchsorted(since, elapsed, side="right") - 1)]
        return pa.array(np.round((elapsed + zero) * 1000), from_pandas=True).cast(pa.int64())
