"""Appends lines to the journal. No locks and no mmap, because home folders are NFS or Lustre."""

import os
import threading
import time
from contextlib import suppress

SYNC_SECONDS = 5.0


class JournalWriter:
    """Appends to a descriptor. It never raises; `failure` says why the journal has stopped growing."""

    def __init__(self, descriptor: int, *, sync: bool) -> None:
        self._descriptor = descriptor
        self.failure: str | None = None
        if sync:
            with suppress(RuntimeError):  # at the limit of threads, the system syncs in its own time
                threading.Thread(target=self._sync_forever, daemon=True).start()

    @property
    def size(self) -> int:
        """The journal's length in bytes."""
        return os.lseek(self._descriptor, 0, os.SEEK_CUR)

    def append(self, data: bytes) -> None:
        """Write the lines. After a failure nothing more is written, since a cut line would run into the next one."""
        try:
            while data and not self.failure:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self.failure = error.strerror

    def _sync_forever(self) -> None:
        """Sync now and then, so that other nodes can follow the file and a dying node loses little. It can block."""
        while True:
            time.sleep(SYNC_SECONDS)
            with suppress(OSError):
                os.fsync(self._descriptor)
