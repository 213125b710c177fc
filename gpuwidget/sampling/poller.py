"""The kernel-side pollers: one for live sampling, and one that follows a journal as another process writes it."""

import os
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import traitlets

from gpuwidget.options import Options
from gpuwidget.sampling.session import BatchDecoder, Session

FOLLOW_SECONDS = 0.5


class Poller(traitlets.HasTraits):
    """Observe `batch` and `finished`, then call `start`. Observers run in the poller's thread."""

    batch = traitlets.Any()
    finished = traitlets.Bool(False)

    def __init__(self, journal: IO[bytes]) -> None:
        super().__init__()
        self.journal = journal
        # The journal outlives `stop`, so that a closed panel can still be saved.
        weakref.finalize(self, journal.close).atexit = False

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError


class LivePoller(Poller):
    def __init__(self, options: Options, info: Mapping[str, Any]) -> None:
        super().__init__(_nameless_journal())
        self.session = Session(options, self.journal.fileno(), live=True)
        self.session.send("info", **info)

    def start(self) -> None:
        self.session.listen(
            lambda batch: self.set_trait("batch", batch), lambda: self.set_trait("finished", True)
        )

    def stop(self) -> None:
        self.session.stop()


def _nameless_journal() -> IO[bytes]:
    """A file without a name is gone with its last holder, however the kernel ends, so nothing needs cleaning up."""
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuwidget"
        cache.mkdir(parents=True, exist_ok=True)  # not /tmp, which is often memory and counts against the job
        return tempfile.TemporaryFile(dir=cache, buffering=0)
    except (OSError, RuntimeError):
        return tempfile.TemporaryFile(buffering=0)


class Follower(Poller):
    def __init__(self, path: Path) -> None:
        super().__init__(path.open("rb", buffering=0))
        self._path = path
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._follow, name="gpuwidget", daemon=True).start()

    def _follow(self) -> None:
        decoder = BatchDecoder()
        with suppress(OSError):
            while not self._stopping.is_set():
                in_place = self._in_place()
                while chunk := self.journal.read(4 << 20):
                    self.batch = decoder.feed(chunk)
                if not in_place:
                    break
                time.sleep(FOLLOW_SECONDS)
        self.finished = True

    def _in_place(self) -> bool:
        """False once it is sealed. Opening it anew also makes NFS show what another node has appended."""
        with suppress(FileNotFoundError), self._path.open("rb") as again:
            return os.path.sameopenfile(again.fileno(), self.journal.fileno())
        return False

    def stop(self) -> None:
        self._stopping.set()
