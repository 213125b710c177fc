"""What a panel shows: a live journal, a recording that is being written elsewhere, or a finished one.

The readers of whole files are imported on first use, because they load pyarrow, which following a journal does without.
"""

import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.outcome import outcome_from
from gpuwidget.analysis.post_mortem import last_alive, post_mortem
from gpuwidget.analysis.thresholds import Thresholds
from gpuwidget.errors import Error
from gpuwidget.live.breakdowns import CellBreakdowns, split_saved_cells
from gpuwidget.live.diagnosis import LONGEST_WINDOW, LiveDiagnosis, diagnose_whole
from gpuwidget.live.journal_run import JournalRun
from gpuwidget.live.messages import troubles
from gpuwidget.live.run import PanelRun, SavedRun
from gpuwidget.recording import files
from gpuwidget.recording.model import Recording
from gpuwidget.sampling.client.liveness import writer_is_gone

DIAGNOSIS_SECONDS = 1.0
LOG_SILENCE = 60.0
"""A log counts as finished once it has not grown for this many seconds beyond two of its intervals."""

Clock = Callable[[], float]


def _diagnosed(diagnose: Callable[[], dict[str, Any]]) -> tuple[dict[str, Any] | None, list[str]]:
    """A diagnosis, or else a notice. A typo in the site file costs the findings, but not the whole panel."""
    try:
        return diagnose(), []
    except Error as error:
        return None, [f"{error} Until that is mended, there are no findings."]


def _last_words(recording: Recording) -> list[str]:
    """The post-mortem. It is given despite a typo in the site file, which `_diagnosed` reports."""
    try:
        return post_mortem(recording)
    except Error:
        return post_mortem(recording, Thresholds())


class Feed:
    """Shows a finished recording. Its subclasses show runs that still grow."""

    mode = "saved"
    cell_running = False
    """A cell of the panel's own kernel is running."""
    sample_age: float | None = None

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        figures = Figures(recording)
        saved = SavedRun(figures)
        split_saved_cells(saved)
        self.run: PanelRun = saved
        last_words = _last_words(recording)
        diagnosis, problems = _diagnosed(lambda: diagnose_whole(figures))
        caveats = [note for note in figures.caveats(simulated=False) if note not in last_words]
        self._status = {
            "state": figures.outcome.state,
            "notices": [*problems, *caveats],
            "ending": last_words or None,
            "diagnosis": diagnosis,
        }

    def advance(self) -> bool:
        """Catch up, and say whether anything was new."""
        return False

    def status(self) -> dict[str, Any]:
        """The fields of the stream's `Status` that depend on the run: its state, notices, ending and diagnosis."""
        return self._status

    def recording(self, name: str) -> Recording:
        """The whole run, to be saved under that name. Any thread may call this."""
        return self._recording


class GrowingLogFeed(Feed):
    """Another tool's log that has just been seen to grow. It cannot say that it has ended, so its silence does."""

    mode = "follow"

    def __init__(self, recording: Recording, clock: Clock) -> None:
        super().__init__(recording)
        self._clock, self._read_at = clock, clock()

    @property
    def sample_age(self) -> float:  # type: ignore[override]
        return self._clock() - self._read_at

    def status(self) -> dict[str, Any]:
        growing = self.sample_age < 2 * self.run.interval + LOG_SILENCE
        return super().status() | ({"state": "live"} if growing else {})


class JournalFeed(Feed):
    """Shows a panel's own journal, or follows that of a recording."""

    def __init__(self, mode: str, path: Path, label: str | None, clock: Clock) -> None:
        self.mode, self._label, self._clock = mode, label, clock
        self.run = self._journal = JournalRun(path)
        self._grown_at = self._clock() - max(
            0.0, time.time() - os.fstat(self._journal.file.fileno()).st_mtime
        )
        self._journal.advance()
        self._breakdowns = CellBreakdowns(self._journal, clock)
        self._diagnosis: dict[str, Any] | None = None
        self._problems: list[str] = []
        self._next_diagnosis = 0.0
        self._abandoned = self._is_abandoned()
        self._ending: list[str] | None = None
        self._last_alive: float | None = None

    @cached_property
    def _judge(self) -> LiveDiagnosis:
        """The live diagnosis. Making it reads the site file, so it is tried again for as long as that file is wrong."""
        return LiveDiagnosis(self._journal, of_this_kernel=self.mode == "local")

    @property
    def cell_running(self) -> bool:  # type: ignore[override]
        return self.mode != "follow" and self._journal.cell_running and not self._over

    @property
    def sample_age(self) -> float | None:  # type: ignore[override]
        newest = self._journal.newest_sample
        return newest and self._clock() - self._grown_at + max(0.0, self._journal.now - newest)

    @property
    def _over(self) -> bool:
        return self._abandoned or self._journal.state.end is not None

    def advance(self) -> bool:
        if grown := self._journal.advance():
            self._grown_at, self._ending = self._clock(), None
        self._abandoned = not grown and (self._abandoned or self._is_abandoned())
        return self._breakdowns.update() or grown

    def _is_abandoned(self) -> bool:
        state = self._journal.state
        return state.end is None and writer_is_gone(state, self._clock() - self._grown_at)

    def status(self) -> dict[str, Any]:
        run = self._journal
        if self._over:
            state: str = outcome_from(run.info, cut_short=run.state.cut_short, running=False).state
        elif run.newest_sample:
            state = "live"
        else:
            state = "waiting" if run.state.sampling and not run.numbers else "starting"
        if self._over and self._ending is None:
            final = run.recent(run.now - LONGEST_WINDOW)
            self._ending, self._last_alive = _last_words(final), last_alive(final)
        if self._clock() >= self._next_diagnosis:
            started = time.thread_time()
            self._diagnosis, self._problems = _diagnosed(lambda: self._judge.update())
            pause = max(DIAGNOSIS_SECONDS, min(8.0, 10 * (time.thread_time() - started)))
            self._next_diagnosis = self._clock() + pause
        return {
            "state": state,
            "notices": [*run.state.notices(), *troubles(run), *self._problems],
            "ending": self._ending or None,
            "lastAlive": self._last_alive if self._ending else None,
            "diagnosis": self._diagnosis,
        } | ({"label": self._label} if self._label else {})

    def recording(self, name: str) -> Recording:
        from gpuwidget.recording.journal_reader import read_journal

        recording = read_journal(files.chunks(self._journal.file.fileno()), "The panel's journal")
        if self.mode == "follow":
            return replace(recording, label=self._label or recording.label, running=not self._over)
        # A journal without an end is an interrupted run to its reader, but this one is merely in use.
        return replace(recording, label=self._label or name, interrupted=recording.interrupted and self._over)


class FeedOpener:
    """Gives the feed to show, which changes with a file that is followed.

    For a path that a job records to, it is first the journal, then the sealed file, and a new journal if the job
    is started again. Another tool's log is read anew when it has grown, with the `hints` of `load`.
    """

    def __init__(
        self,
        mode: str,
        target: Path | Recording,
        label: str | None = None,
        clock: Clock = time.monotonic,
        hints: Mapping[str, Any] | None = None,
    ) -> None:
        self._mode, self._target, self._label, self.clock = mode, target, label, clock
        self._hints = hints or {}
        self._feed: Feed | None = None
        self._identity: tuple[int, ...] | None = None
        self._unreadable: str | None = None
        """Why the file cannot be read. It is tried again only when it has changed."""
        self._next_read = -math.inf

    def feed(self) -> Feed:
        """The feed to show now. Raises Error if there is nothing that can be read."""
        target = self._target
        try:
            if isinstance(target, Recording):
                self._feed = self._feed or Feed(target)
            elif self._mode == "follow":
                self._follow(target)
            elif self._mode == "saved":
                from gpuwidget.loading import load

                self._feed = self._feed or Feed(load(target, label=self._label))
            else:
                self._feed = self._feed or JournalFeed(self._mode, target, self._label, self.clock)
        except OSError as error:
            raise Error(f"Cannot read {target}: {error.strerror}.") from error
        if self._unreadable or self._feed is None:
            raise Error(self._unreadable or f"{target} no longer exists.")
        return self._feed

    def _follow(self, whole: Path) -> None:
        for path in (files.journal_path(whole), whole):
            # Opening it anew also makes NFS show what another node has appended.
            with suppress(FileNotFoundError), path.open("rb") as file:
                found = os.fstat(file.fileno())
                identity = (
                    (found.st_ino, found.st_size, found.st_mtime_ns) if path == whole else (found.st_ino,)
                )
                if identity == self._identity:
                    return
                if path != whole:
                    self._feed, self._unreadable = JournalFeed("follow", path, self._label, self.clock), None
                elif self.clock() >= self._next_read:
                    self._read_whole(path)
                else:
                    return
                self._identity = identity
                return

    def _read_whole(self, path: Path) -> None:
        """A long log is slow to read, so the pause until the next time grows with the cost."""
        from gpuwidget.loading import load

        started = time.thread_time()
        try:
            recording = load(path, label=self._label, **self._hints)
        except Error as error:
            self._unreadable = str(error)
        else:
            grown = self._identity is not None and path.suffix != ".parquet"
            self._feed = GrowingLogFeed(recording, self.clock) if grown else Feed(recording)
            self._unreadable = None
        self._next_read = self.clock() + 20 * (time.thread_time() - started)
