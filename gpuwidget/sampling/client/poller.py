"""Keeps the trait `latest` of a panel or a recorder up to date with its journal's newest samples."""

import logging
import time
from collections.abc import Callable
from typing import IO, Any

import traitlets

from gpuwidget.journal.follower import NewestSamples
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
        follower = NewestSamples()
        first = _read_latest(follower, journal)
        start_thread(self._poll, journal, follower)
        return first

    def observe(self, handler: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        """Call `handler(change)` whenever `latest` changes, as `traitlets.HasTraits.observe` does."""
        super().observe(handler, *arguments, **keywords)
        self.latest  # noqa: B018  starts the polling

    def _poll(self, journal: IO[bytes], follower: NewestSamples) -> None:
        with journal:
            growing = True
            while growing:
                time.sleep(min(1.0, follower.state.interval) / 2)
                growing = self._is_growing()
                try:
                    self.set_trait("latest", _read_latest(follower, journal))
                except Exception:  # a thread's traceback would land in whichever cell is running
                    _log.exception("An observer of `latest` failed")


def _read_latest(follower: NewestSamples, journal: IO[bytes]) -> Latest:
    """Energy is left out, since that of one sample says nothing that its power does not."""
    follower.catch_up(journal.fileno())
    return {
        device: {"elapsed": values["elapsed"]}
        if state.problem
        else {name: value for name, value in values.items() if name != "energy"}
        for device, values in follower.values.items()
        if (state := follower.state.devices.get(device)) and state.chosen and not state.gone
    }


def latest_of(samples: Any) -> Latest:
    """The value of `latest` for a recording's table of samples."""
    last = (
        samples.drop_duplicates("device", keep="last")
        .set_index("device")
        .drop(columns=["time", "dt", "energy"])
    )
    return {device: row.dropna().to_dict() for device, row in last.iterrows()}
