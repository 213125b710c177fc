"""Opens the stream of a file, or of sampling that lasts only while it is shown, and keeps a `Store` up to date."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import inf
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any

from gpuwidget.cache import make_cache_folder
from gpuwidget.errors import Error, naming_shortage
from gpuwidget.live.feed import FeedOpener
from gpuwidget.live.stream import Stream
from gpuwidget.loading import find_journal, load
from gpuwidget.options import Options
from gpuwidget.recording import files
from gpuwidget.recording.recorder import describe_run
from gpuwidget.sampling.client.session import Session
from gpuwidget.terminal.store import Store
from gpuwidget.threads import start_thread

FIRST_SAMPLE_TIMEOUT = 10.0


class Subscription:
    """A stream that runs in a thread of its own, so that a slow file system never holds up the keys."""

    def __init__(self, stream: Stream, path: Path | None = None) -> None:
        self.store = Store()
        self.path = path
        """The file that is shown, if any is."""
        self._stream = stream
        self._messages: SimpleQueue[tuple[dict[str, Any], list[bytes]]] = SimpleQueue()
        start_thread(self._run)

    def _run(self) -> None:
        self._stream.subscribe(self._receive)
        self._stream.run()

    def _receive(self, content: dict[str, Any], buffers: list[bytes]) -> None:
        self._messages.put((content, buffers))

    def catch_up(self) -> bool:
        """Put what has arrived into the store, and say whether anything had."""
        arrived = not self._messages.empty()
        while not self._messages.empty():
            self.store.take(*self._messages.get())
        if question := self.store.question():
            self._stream.answer(question, self.store.take)
        return arrived

    def wait_until_read(self) -> None:
        """Return once the store has the run so far. Raises Error if there is no run that can be read."""
        self.store.take(*self._messages.get())
        self.catch_up()
        if self.store.status["state"] == "unreadable":
            raise Error(" ".join(self.store.status["notices"]))

    def wait_for_samples(self) -> None:
        """As `wait_until_read`. In a run that has just begun, it also gives each device time for its first sample."""
        self.wait_until_read()
        store = self.store
        deadline = time.monotonic() + store.status["interval"] + FIRST_SAMPLE_TIMEOUT
        while time.monotonic() < deadline and (
            store.status["state"] == "starting"
            or (
                store.status["state"] == "live"
                and store.now < FIRST_SAMPLE_TIMEOUT
                and not all(store.series(unit).seen or unit["trouble"] for unit in store.units)
            )
        ):
            time.sleep(0.05)
            self.catch_up()


@contextmanager
def of_file(path: Path) -> Iterator[Subscription]:
    """Follows a recording or a log for as long as it grows. A folder of logs or a pipe is read once."""
    journal = find_journal(path)
    if journal and journal.suffix == ".journal" and (files.is_journal(journal) or not journal.stat().st_size):
        opener = FeedOpener("follow", journal.with_suffix(""))
    elif path.is_file():
        opener = FeedOpener("follow", path)
    else:
        opener = FeedOpener("saved", load(path))
    stream = Stream(opener, idle_timeout=inf)
    try:
        yield Subscription(stream, path)
    finally:
        stream.close()


@contextmanager
def of_sampling(options: Options) -> Iterator[Subscription]:
    """Samples into a journal that has no name, so that not even SIGKILL leaves a file. Raises Error without a GPU."""
    with ExitStack() as undo:
        with naming_shortage("Cannot start sampling"):
            journal = undo.enter_context(_unnamed_file())
            session = Session.start(replace(options, whole_user=True), journal.fileno(), for_panel=True)
        undo.callback(session.stop)
        session.send("info", **describe_run(options, "", None))
        state = session.wait_until_settled(journal.fileno())
        if session.unwritable:
            raise Error(
                f"Cannot keep the samples: {session.unwritable}. Set XDG_CACHE_HOME to another folder."
            )
        if not state.devices or state.unmatched():
            raise Error(
                f"Nothing to show. {' '.join(state.notices()) or 'The sampler did not start in time.'}"
            )
        # To the stream, "remote" means that what uses the GPUs is not the cells of a kernel.
        stream = Stream(
            FeedOpener("remote", Path(f"/dev/fd/{journal.fileno()}")),
            idle_timeout=inf,
            notice=lambda: session.unwritable and f"The samples can no longer be kept: {session.unwritable}.",
        )
        undo.callback(stream.close)
        yield Subscription(stream)


def _unnamed_file() -> IO[bytes]:
    """The temporary folder is the second choice, since it is often memory that counts against the job."""
    try:
        return tempfile.TemporaryFile(dir=make_cache_folder())
    except OSError:
        return tempfile.TemporaryFile()
