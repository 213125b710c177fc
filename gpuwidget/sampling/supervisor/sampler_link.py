"""One running command whose output is the lines of one or more samplers."""

import logging
import os
import selectors
import signal
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import IO

from gpuwidget.journal.protocol import LineBuffer
from gpuwidget.text import without_escape_codes

_log = logging.getLogger(__name__)


class SamplerLink:
    """A command that the supervisor's loop reads without waiting."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None,
        selector: selectors.BaseSelector,
        on_lines: Callable[["SamplerLink", Iterable[bytes]], None],
        *,
        remote: bool,
    ) -> None:
        """Raises OSError if the command cannot start. It has no terminal, so nothing can prompt on one."""
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, env=environment, start_new_session=True
        )
        assert self._process.stdin
        assert self._process.stdout
        assert self._process.stderr
        self._stdin, self._stdout, self._stderr = (
            self._process.stdin,
            self._process.stdout,
            self._process.stderr,
        )
        self._selector = selector
        self._on_lines = on_lines
        self._remote = remote
        self._lines = LineBuffer()
        self._errors = b""
        self.hung_up_at: float | None = None
        for stream in (self._stdin, self._stdout, self._stderr):
            os.set_blocking(stream.fileno(), False)
        selector.register(self._stdout, selectors.EVENT_READ, self._read)
        selector.register(self._stderr, selectors.EVENT_READ, self._read_errors)

    @property
    def closing(self) -> bool:
        """Whether the command's output has ended, so that its exit status is about to be known."""
        return self._stdout.closed

    def _take(self, stream: IO[bytes]) -> bytes:
        if stream.closed:
            return b""
        try:
            chunk = os.read(stream.fileno(), 1 << 16)
        except BlockingIOError:
            return b""
        if not chunk:
            self._close(stream)
        return chunk

    def _close(self, stream: IO[bytes]) -> None:
        if not stream.closed:
            self._selector.unregister(stream)
            stream.close()

    def _read(self) -> bool:
        chunk = self._take(self._stdout)
        self._on_lines(self, self._lines.feed(chunk))
        return bool(chunk)

    def _read_errors(self) -> None:
        self._errors = (self._errors + self._take(self._stderr))[-2000:]

    def last_words(self) -> str:
        """The last line of its errors. A login script's colours and titles would act on the user's terminal."""
        self._read_errors()
        return without_escape_codes(self._errors.decode(errors="replace")).strip().rpartition("\n")[2][:300]

    def tell(self, order: bytes) -> None:
        """Write to every sampler behind the command. A link that is too full to take it is as good as dead."""
        with suppress(OSError, ValueError):
            os.write(self._stdin.fileno(), order + b"\n")

    def hang_up(self, now: float) -> None:
        """Closing stdin asks every sampler behind the command for a last tick and a clean exit."""
        if self.hung_up_at is None:
            self.hung_up_at = now
            self._stdin.close()

    def reap(self) -> int | None:
        """The exit status, once the command has ended and its last lines have been handed on."""
        if self._process.poll() is None:
            return None
        self.kill()  # a helper that it left behind, such as dcgmi
        while self._read():
            pass
        self._read_errors()
        self._close(self._stdout)
        self._close(self._stderr)
        self._stdin.close()
        if self._process.returncode or self._errors.strip():
            words = self._errors.decode(errors="replace").strip()
            _log.warning("A sampler's command ended with status %d. %s", self._process.returncode, words)
        return self._process.returncode

    def kill(self) -> None:
        """End the command at once."""
        if self._remote:
            self._process.kill()  # not its group: srun has a child there that then cancels the step
        else:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
