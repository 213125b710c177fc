"""The full-screen view: takes the terminal over, redraws it, reads the keys, and gives it back as it was."""

import errno
import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from gpuwidget.errors import Error
from gpuwidget.pacing import Every
from gpuwidget.progress import progress
from gpuwidget.sampling.client.running import running_recordings
from gpuwidget.system.processes import StopSignals
from gpuwidget.terminal.frame import UNLIMITED, draw_frame, encodable
from gpuwidget.terminal.lines import cut, plain, spread
from gpuwidget.terminal.subscription import Subscription, of_file

KEY_SECONDS = 0.1
SEARCH_SECONDS = 5.0
_KEY = re.compile(r"\x1b[\[O][0-?]*[@-~]|.", re.DOTALL)
_LINES = {"j": 1, "\x1b[B": 1, "\x1bOB": 1, "k": -1, "\x1b[A": -1, "\x1bOA": -1}
_PAGES = {" ": 1, "\x1b[6~": 1, "b": -1, "\x1b[5~": -1}


class Screen:
    """Shows a run until the user quits."""

    def __init__(self, first: AbstractContextManager[Subscription], *, searches: bool) -> None:
        """With `searches` it keeps looking for the user's recordings, and moves from sampling to the first it finds."""
        self._first, self._searches = first, searches
        self._console = Console()
        self._open = ExitStack()
        self._shown: Subscription
        self._recordings: list[Path] = []
        self._search_pace = Every(SEARCH_SECONDS)
        self._shows_all = self._whole_run = self._quit = False
        self._scrolled = 0

    def run(self) -> None:
        """Return on `q`, Ctrl-C or a signal to end. Ctrl-Z gives the terminal back until the job goes on."""
        with self._open, _ending_with_terminal():
            with progress("Starting"):
                self._shown = self._open.enter_context(self._first)
                self._shown.wait_until_read()
            signals = StopSignals(signal.SIGQUIT, signal.SIGTSTP).received
            while True:
                with _keys_at_once(), Live(console=self._console, screen=True, auto_refresh=False) as screen:
                    self._show(screen, signals)
                if self._quit or set(signals) != {signal.SIGTSTP}:
                    return
                signals.clear()
                os.kill(os.getpid(), signal.SIGSTOP)

    def _show(self, screen: Live, signals: list[int]) -> None:
        size, frame, drawn_for = (0, 0), list[Text](), None
        while not (signals or self._quit):
            keys = _read_keys() if frame else []
            for key in keys:
                self._press(key, page=size[1] - 2)
            if self._searches and self._search_pace.due(time.monotonic()):
                self._search()
            before, size = size, _terminal_size()
            news = self._shown.catch_up()
            situation = size, self._shown, self._shown.store.stale_seconds, self._recordings
            if news or keys or situation != drawn_for:
                drawn_for = situation
                earlier, frame = frame, self._draw(*size)
                if frame != earlier or size != before or "\f" in keys:  # Ctrl-L mends a garbled screen
                    self._console.size = size
                    screen.update(
                        Group(*(encodable(line, self._console.encoding) for line in frame)), refresh=True
                    )

    def _press(self, key: str, page: int) -> None:
        self._quit |= key in ("q", "Q")
        self._whole_run ^= key == "w"
        if key == "a":
            self._shows_all, self._scrolled = not self._shows_all, 0
        elif key in _LINES or key in _PAGES:
            self._scrolled += _LINES.get(key, 0) + page * _PAGES.get(key, 0)
        elif key == "n" and self._other_recordings():
            paths = self._recordings
            self._move_to(
                paths[(paths.index(self._shown.path) + 1) % len(paths) if self._shown.path in paths else 0]
            )

    def _other_recordings(self) -> list[Path]:
        return [path for path in self._recordings if path != self._shown.path]

    def _search(self) -> None:
        self._recordings = running_recordings()
        if self._recordings and self._shown.path is None:
            self._move_to(self._recordings[0])

    def _move_to(self, path: Path) -> None:
        with suppress(Error), ExitStack() as opened:  # It may have been removed just now.
            self._shown = opened.enter_context(of_file(path))
            self._open.close()
            self._open.push(opened.pop_all())

    def _draw(self, width: int, height: int) -> list[Text]:
        room = max(1, height - 1)
        store = self._shown.store
        lines = draw_frame(store, width, UNLIMITED if self._shows_all else room, whole_run=self._whole_run)
        self._scrolled = max(0, min(self._scrolled, len(lines) - room))
        visible = lines[self._scrolled :][:room]
        footer = self._footer(width, scrolls=len(lines) > room)
        return [*visible, *[Text()] * (room - len(visible)), footer][:height]

    def _footer(self, width: int, *, scrolls: bool) -> Text:
        keys = {"q": "quit", "a": "overview" if self._shows_all else "all"}
        if scrolls:
            keys["↑↓"] = "scroll"
        if not self._shown.store.shows_means:
            keys["w"] = "recent" if self._whole_run else "whole run"
        if others := self._other_recordings():
            keys["n"] = f"next recording ({len(others)} more)"
        line = plain("  ").join(plain(key, "bold") + plain(f" {word}", "dim") for key, word in keys.items())
        source, spare = plain(self._shown.path or "not recorded", "dim"), width - line.cell_len - 2
        if source.cell_len > spare and self._shown.path:
            source = plain(Path("…", *self._shown.path.parts[-2:]), "dim")
        return spread(line, source, width) if source.cell_len <= spare else cut(line, width)


def _terminal_size() -> tuple[int, int]:
    """The terminal is asked itself, since an exported COLUMNS does not follow a resize."""
    width, height = os.get_terminal_size(sys.stdout.fileno())
    return width or 80, height or 24


@contextmanager
def _ending_with_terminal() -> Iterator[None]:
    """A terminal that is closed, as when ssh drops, is no error. What was left to write to it is discarded."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.EIO or sys.stdout.isatty():
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@contextmanager
def _keys_at_once() -> Iterator[None]:
    """Keys arrive without Enter, and are not echoed."""
    if not os.isatty(0):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setcbreak(0, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _read_keys() -> list[str]:
    """Wait briefly for keys. A terminal that has been closed counts as `q`."""
    if not select.select([0] if os.isatty(0) else [], [], [], KEY_SECONDS)[0]:
        return []
    return _KEY.findall(os.read(0, 1024).decode(errors="replace") or "q")
