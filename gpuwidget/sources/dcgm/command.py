"""One run of `dcgmi`, which can neither hold us up for long nor outlive us."""

import os
import select
import signal
import subprocess
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from gpuwidget.sources.dcgm import advice
from gpuwidget.sources.reasons import Reason

OUTPUT_TIMEOUT = 15.0  # the engine takes seconds to load its profiling module

# The shell becomes dcgmi, and leaves behind a watcher that kills their process group when our end of stdin
# closes. The kernel closes it however we die, and the group takes in a site's wrapper script too.
_LEASH = 'exec 3<&0; (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec dcgmi "$@" </dev/null 3<&-'


class DcgmError(Exception):
    """dcgmi failed, for a reason that a user understands."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class DcgmiCommand:
    """Starts dcgmi with these arguments, or raises `DcgmError`."""

    def __init__(self, *arguments: str) -> None:
        if not advice.is_installed():
            raise DcgmError(advice.NOT_INSTALLED)
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _LEASH, "sh", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,  # its errors come on either
                start_new_session=True,
            )
        except OSError as error:
            raise DcgmError(Reason("dcgm_fails", f"dcgmi could not start ({error.strerror}).")) from None

    def lines(self) -> Iterator[str]:
        """Its output as it comes. Raises `DcgmError` if it fails or falls silent."""
        assert self._process.stdout
        descriptor = self._process.stdout.fileno()
        last: deque[str] = deque(maxlen=6)
        rest = ""
        while True:
            if not select.select([descriptor], [], [], OUTPUT_TIMEOUT)[0]:
                raise DcgmError(advice.HANGS)
            chunk = os.read(descriptor, 1 << 16)
            if not chunk:
                break
            *whole, rest = (rest[-4096:] + chunk.decode(errors="replace")).split("\n")
            last += whole
            yield from whole
        try:
            status = self._process.wait(OUTPUT_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise DcgmError(advice.HANGS) from None
        if status:
            raise DcgmError(advice.explain_exit(status, [*last, rest]))

    def kill(self) -> None:
        """Kill dcgmi. DCGM's host engine frees the counters when its client disconnects."""
        if self._process.returncode is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def finish(self) -> None:
        """Waits for its end, so that a dcgmi stuck in the kernel is not joined by another."""
        assert self._process.stdin
        assert self._process.stdout
        self.kill()
        self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait()
