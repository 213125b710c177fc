"""The kernel-side poller, which keeps a trait up to date with a journal's newest samples."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import traitlets

from gpuwidget.journal import protocol
from gpuwidget.journal.state import JournalState
from gpuwidget.journal.tail import JournalTail, parse_sample
from gpuwidget.threads import start_thread

Latest = dict[str, dict[str, float]]

_log = logging.getLogger(__name__)
logging.getLogger("gpuwidget").addHandler(logging.NullHandler())  # nothing may print into the user's work


class Poller(traitlets.HasTraits):
    """The base of `Panel` and `Recorder`. It reads nothing until `latest` is first used or observed."""

    latest = traitlets.Dict(
        read_only=True,
        help="The newest known values by device id and metric, with their `elapsed`. Observers run in a thread.",
    )

    def _open_journal(self) -> IO[bytes] | None:
        """A file of the poller's own, or None when there is no journal any more."""
        raise NotImplementedError

    def _is_growing(self) -> bool:
        raise NotImplementedError

    def _final_values(self) -> Latest:
        raise NotImplementedError

    @traitlets.default("latest")
    def _start_polling(self) -> Latest:
        journal = self._open_journal()
        if journal is None:
            return self._final_values()
        reader = _LatestReader(journal.fileno())
        first = reader.read()
        start_thread(self._poll, journal, reader)
        return first

    def observe(self, handler: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        """Call `handler(change)` whenever `latest` changes, as `traitlets.HasTraits.observe` does."""
        super().observe(handler, *arguments, **keywords)
        self.latest  # noqa: B018  starts the polling

    def _poll(self, journal: IO[bytes], reader: "_LatestReader") -> None:
        with journal:
            growing = True
            while growing:
                time.sleep(min(1.0, reader.interval) / 2)
                growing = self._is_growing()
                try:
                    self.set_trait("latest", reader.read())
                except Exception:  # a thread's traceback would land in whichever cell is running
                    _log.exception("An observer of `latest` failed")


class _LatestReader:
    def __init__(self, journal: int) -> None:
        self._tail = JournalTail(journal)
        self._state = JournalState()
        self._columns: list[str] = []
        self._latest: Latest = {}

    @property
    def interval(self) -> float:
        return float(self._state.info.get("interval") or 1)

    def read(self) -> Latest:
        newest: dict[bytes, bytes] = {}
        while batch := self._tail.read():
            for event in batch.events:
                self._state.apply(event)
                if event.name == "journal":
                    self._columns = event.fields["columns"]
            with suppress(IndexError):
                newest |= {
                    line.split(b",", 3)[2]: line for line in batch.samples if line[:1] == protocol.SAMPLE
                }
        for line in newest.values():
            with suppress(ValueError):
                device, values = parse_sample(line, self._columns)
                values.pop("energy", None)  # a step, which says nothing that power does not
                self._latest[device] = values
        return {
            device: {"elapsed": values["elapsed"]} if state.problem else values
            for device, values in self._latest.items()
            if (state := self._state.devices.get(device)) and state.chosen and not state.gone
        }


def latest_of(samples: Any) -> Latest:
    """The same from a recording's samples."""
    last = (
        samples.drop_duplicates("device", keep="last")
        .set_index("device")
        .drop(columns=["time", "dt", "energy"])
    )
    return {device: row.dropna().to_dict() for device, row in last.iterrows()}
