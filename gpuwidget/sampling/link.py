"""One command whose output is samplers' lines, kept running."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gpuwidget.sampling.protocol import LineBuffer

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30.0


class Link:
    """Starts the command, hands on its lines, and starts it again, with back-off, when it dies."""

    def __init__(
        self,
        command: list[str],
        selector: selectors.BaseSelector,
        on_line: Callable[[bytes], None],
        on_death: Callable[[str], None],
    ) -> None:
        self._command = command
        self._selector = selector
        self._on_line = on_line
        self._on_death = on_death
        self._process: subprocess.Popen[bytes] | None = None
        self._started = 0.0
        self._backoff = FIRST_BACKOFF
        self._stopping = False
        self._last_words = b""
        self.start_at = 0.0

    @property
    def running(self) -> bool:
        return self._process is not None

    def tend(self, now: float) -> None:
        if self._process is None and not self._stopping and now >= self.start_at:
            self._start(now)
        elif self._process is not None and self._process.poll() is not None:
            self._signal_group()  # a helper that it left behind would hold the pipe open

    def _start(self, now: float) -> None:
        pipe = subprocess.PIPE
        self._started, self._last_words = now, b""
        try:
            process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            self._died(f"could not start ({error.strerror})")
            return
        assert process.stdout
        assert process.stderr
        self._process = process
        self._selector.register(
            process.stdout, selectors.EVENT_READ, partial(self._read, process, LineBuffer())
        )
        self._selector.register(process.stderr, selectors.EVENT_READ, partial(self._read_errors, process))

    def _read(self, process: "subprocess.Popen[bytes]", lines: LineBuffer) -> None:
        assert process.stdout
        chunk = os.read(process.stdout.fileno(), 1 << 18)
        for line in lines.feed(chunk):
            self._on_line(line)
        if not chunk:
            self._reap(process)

    def _read_errors(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stderr
        if process.stderr.closed:
            return
        if chunk := os.read(process.stderr.fileno(), 1 << 16):
            self._last_words = (self._last_words + chunk)[-2000:]
        else:
            self._selector.unregister(process.stderr)
            process.stderr.close()

    def _reap(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
        self._signal_group()
        with suppress(BlockingIOError, ValueError):
            os.set_blocking(process.stderr.fileno(), False)
            self._read_errors(process)
        for stream in (process.stdout, process.stderr):
            if not stream.closed:
                self._selector.unregister(stream)
                stream.close()
        process.stdin.close()
        self._process = None
        status = process.returncode
        last_line = self._last_words.decode(errors="replace").strip().rpartition("\n")[2][:300]
        how = (
            f"crashed ({signal.strsignal(-status)})"
            if status and status < 0
            else f"ended with status {status}"
        )
        self._died(f"{how}: {last_line}" if last_line else how)

    def _died(self, how: str) -> None:
        if self._stopping:
            return
        now = time.monotonic()
        if now - self._started > LONGEST_BACKOFF:
            self._backoff = FIRST_BACKOFF
        self.start_at = now + self._backoff
        self._backoff = min(LONGEST_BACKOFF, self._backoff * 2)
        self._on_death(how)

    def stop(self) -> None:
        """Closing stdin asks every sampler behind the command for a last tick and a clean exit."""
        self._stopping = True
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def kill(self) -> None:
        self._signal_group()
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.5)

    def _signal_group(self) -> None:
        if self._process:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
