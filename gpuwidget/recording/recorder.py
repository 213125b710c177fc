"""`record`: samples into a journal, and seals it into one Parquet file at the end."""

import atexit
import concurrent.futures.thread  # noqa: F401  pyarrow needs it to seal, and at exit it is too late to import it
import getpass
import os
import socket
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from itertools import chain
from pathlib import Path
from types import TracebackType
from typing import IO, TYPE_CHECKING, Any

from gpuwidget.errors import Error, cause_of, naming_shortage, tell
from gpuwidget.instrument import joining
from gpuwidget.instrument.shell import current_shell
from gpuwidget.journal.state import JournalState
from gpuwidget.masking import command_facts
from gpuwidget.options import DeviceChoice, Options, check_options
from gpuwidget.out_of_memory import failure_name
from gpuwidget.recording import files
from gpuwidget.recording.latest import Latest, Poller, latest_of
from gpuwidget.sampling.client.session import Session
from gpuwidget.text import storable, valid_text
from gpuwidget.threads import signals_blocked

if TYPE_CHECKING:
    from gpuwidget.recording.model import Recording

_running: list["Recorder"] = []


def record(
    path: str | os.PathLike[str],
    *,
    devices: DeviceChoice = "mine",
    interval: float = 1.0,
    gpm: bool = True,
    dcgm: bool = False,
    simulate: bool | str = False,
    job: int | str | None = None,
    hosts: str | Sequence[str] | None = None,
    label: str | None = None,
    tags: Mapping[str, Any] | None = None,
    text: bool = True,
    stacks: bool = True,
    instrument: bool = True,
) -> "Recorder":
    """Record to `path` until the `with` block ends or `stop()` is called. It returns once sampling runs.

    Args:
        path: The Parquet file to write. An older recording there is moved aside.
        devices: "mine", "all", or CUDA ordinals and the beginnings of UUIDs.
        interval: The seconds between samples, 0.1 or more.
        gpm: Read GPM counters on Hopper and later.
        dcgm: Also run dcgmi, for the activity of an A100 or A30. It locks out profilers.
        simulate: Use made-up devices, which are marked as such: True, "gpu", "slice", "node" or "stalls".
        job: Sample every node of this Slurm job, or of the "current" one.
        hosts: Sample these hosts over ssh.
        label: The run's name in comparisons. The default is the file's stem.
        tags: Notes to store with the run, such as {"batch": 64}.
        text: Store a line of each cell, file names and the user's name.
        stacks: Sample Python's stack, to name slow lines.
        instrument: Count steps and samples in torch, its trainers and tqdm.

    Raises:
        Error: An option is wrong, the file cannot be written, or there is no device to record.

    Example:
        with gw.record("run.parquet", tags={"batch": 64}) as recorder:
            train()
        print(recorder.recording.findings())
    """
    options = check_options(
        devices=devices, interval=interval, gpm=gpm, dcgm=dcgm, simulate=simulate, job=job, hosts=hosts
    )
    return Recorder(path, options, label=label, tags=tags, text=text, stacks=stacks, instrument=instrument)


def describe_run(
    options: Options, label: str, tags: Mapping[str, Any] | None, *, text: bool = True
) -> dict[str, Any]:
    """The facts that open a journal. Without `text` they do not say whose run it is."""
    try:
        plain_tags = storable(dict(tags or {}))
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f'tags must be a dict with text keys, such as {{"batch": 64}}; got {tags!r}.') from error
    facts = {
        "label": str(label),
        "tags": plain_tags,
        "interval": options.interval,
        "host": socket.gethostname(),
        "job": os.environ.get("SLURM_JOB_ID") if _of_our_job(options) else options.job,
    }
    # Kubernetes sets this in every pod. Where Slurm runs in pods, the user asks Slurm for a GPU all the same.
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not (facts["job"] or options.job or options.hosts):
        facts["kubernetes"] = True
    if text:
        with suppress(KeyError, OSError):  # a container's user may have no name
            facts["user"] = getpass.getuser()
        if notebook := os.environ.get("JPY_SESSION_NAME"):
            facts["notebook"] = Path(notebook).name
        for name in ("account", "partition"):
            if _of_our_job(options) and (value := os.environ.get(f"SLURM_JOB_{name.upper()}")):
                facts[name] = value
    return facts


def _of_our_job(options: Options) -> bool:
    return options.job in (None, "current", os.environ.get("SLURM_JOB_ID"))


class Recorder(Poller):
    """A recording that is under way, as `record` returns it. As a context manager, it stops at the end of the block.

    Attributes:
        path: Where the file is, or will be once the recorder has stopped.
        latest: A trait with the newest values by device. `observe` reports each change to it.

    Example:
        recorder = gw.record("run.parquet")
        recorder.observe(lambda change: print(change.new), "latest")
        train()
        run = recorder.stop()
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: Options,
        *,
        label: str | None = None,
        tags: Mapping[str, Any] | None = None,
        text: bool = True,
        stacks: bool = True,
        instrument: bool = True,
        command: Sequence[str] | None = None,
        needs_gpu: bool = False,
    ) -> None:
        """A wrapped `command` must run whatever happens, so having no GPU is then a message and not an error.

        It stays an error with `needs_gpu`, and for another job that cannot be sampled, which would leave nothing
        worth keeping.
        """
        super().__init__()
        self.path = files.parquet_target(path)
        info = describe_run(options, self.path.stem if label is None else label, tags, text=text)
        info |= command_facts(command if text else None)
        self._sealed: Recording | None = None
        self._started = self._halting = self.stopped = False
        self._sealing = threading.RLock()
        self._journal = files.create_journal(self.path)
        # Running a cell again loses the handle on its earlier recorder, which would then never end.
        for earlier in [other for other in _running if other.path == self.path]:
            earlier._stop_quietly()
        with naming_shortage("Cannot start recording"), ExitStack() as undo:
            undo.callback(self._remove_journal)
            self._session = Session.start(options, self._journal.fileno(), text=text)
            undo.callback(self._session.stop)
            self._session.send("info", **info)
            self._session.on_change = self._hear
            state = self._session.wait_until_settled(self._journal.fileno())
            self._check_start(state, tolerant=bool(command) and not needs_gpu and _of_our_job(options))
            with files.writing(self.path):
                if files.is_recording(self.path):
                    files.move_aside(self.path, with_journal=False)
            undo.pop_all()
        joining.join(
            self._session, text=text, stacks=stacks, instrument=instrument, wrapper=command is not None
        )
        _running.append(self)
        atexit.register(self._stop_at_exit)
        self._started = True
        self._seal_if_ended()

    def _seal_if_ended(self) -> None:
        """Seal the file if sampling has ended by itself, as it does when a watched job ends."""
        if self._started and not self._halting and not self.running:
            if self._session.crashed:
                tell(
                    f"Recording to {self.path} has stopped: its helper process was killed. Your program goes on."
                )
            self._stop_quietly()

    def _check_start(self, state: JournalState, *, tolerant: bool) -> None:
        if self._session.unwritable:
            raise files.PathError(f"Cannot write {self.path}: {self._session.unwritable}.")
        reasons = " ".join(state.notices())
        if not state.devices or state.unmatched():
            message = f"Nothing to record. {reasons or 'The sampler did not start in time.'}"
            if not tolerant:
                raise Error(message)
            tell(f"{message} The command runs all the same.")
        elif reasons:
            tell(reasons)

    def _hear(self) -> None:
        if not self.running:
            self._seal_if_ended()
        elif self._started:
            tell(
                f"Recording to {self.path} has stopped: {self._session.unwritable}. "
                "What was written is kept, and your program goes on."
            )

    def _open_journal(self) -> IO[bytes] | None:
        with self._sealing:
            return None if self._journal.closed else os.fdopen(os.dup(self._journal.fileno()), "rb")

    def _is_growing(self) -> bool:
        return self.running

    def _final_values(self) -> Latest:
        return latest_of(self.recording)

    @property
    def recording(self) -> "Recording":
        """Everything recorded so far, or the whole run once the recorder has stopped.

        Example:
            recorder.recording.summary()
        """
        # A forked worker may have inherited the lock while it was held.
        with (
            self._sealing if self._session.owned else nullcontext(),
            naming_shortage(f"Cannot read {self.path}"),
        ):
            with signals_blocked():  # as in `_seal`
                from gpuwidget.recording.journal_reader import read_journal

            if self._sealed:
                return self._sealed
            return read_journal(files.chunks(self._journal.fileno()), str(self.path))

    @property
    def running(self) -> bool:
        """False once sampling has ended, as it does by itself when a watched job ends.

        Example:
            recorder = gw.record("job.parquet", job=4242)
            while recorder.running:
                time.sleep(10)
        """
        return self._session.running

    def halt(self, *, interrupted: bool = False, **facts: Any) -> None:
        """End sampling without sealing yet. `interrupted` marks a killed run.

        `facts`, such as `failure` and `exit_status`, go into the recording's `info` unless they are None.
        """
        self._halting = True
        if known := {name: fact for name, fact in facts.items() if fact is not None}:
            self._session.send("info", **known)
        joining.leave(self._session)
        self._session.stop(interrupted=interrupted)

    def stop(self) -> "Recording":
        """End sampling, seal the file, and return the recording. Calling it again does no harm.

        Example:
            recorder.stop().findings()
        """
        self._end()
        return self.recording

    def _end(self, failure: str | None = None) -> None:
        if self._session.owned:
            self.halt(failure=failure)
            with self._sealing:
                if not self.stopped:
                    self._seal()

    def _seal(self) -> None:
        """The journal goes only when the sealed file has been read back."""
        journal = self._own_journal()
        path = journal.with_suffix("") if journal else self.path
        try:
            # The libraries start threads as they load, and those must not take the program's signals either.
            with signals_blocked():
                from gpuwidget.recording.storage import seal

            try:
                self._sealed = seal(files.chunks(self._journal.fileno()), path)
            except files.PathError as error:
                if journal and not files.is_other_file(path, files.is_recording):
                    raise  # `load` finds the journal by that path
                path = files.spare_path(path)
                self._sealed = seal(files.chunks(self._journal.fileno()), path)
                tell(f"{error.trouble} The recording is saved as {path} instead.")
        except Exception as error:
            cause = error if isinstance(error, Error) else f"Cannot write {path}: {cause_of(error)}."
            if not journal:
                tell(f"{cause} {self._rescue_journal()}")
            elif not self._session.unwritable:  # else the user has been told
                tell(f"{cause} The journal is kept as {journal.name}.")
            weakref.finalize(self, self._journal.close)  # `recording` goes on reading it
        else:
            self._remove_journal()
            self.path = path
        self.stopped = True
        _running.remove(self)
        atexit.unregister(self._stop_at_exit)

    def _rescue_journal(self) -> str:
        """A journal that was deleted lasts only while we hold it open. Returns a sentence on where it is now."""
        for folder in (lambda: files.spare_path(self.path).parent, tempfile.gettempdir):
            with (
                suppress(OSError, Error),
                tempfile.NamedTemporaryFile(
                    dir=folder(), prefix="gpuwidget-", suffix=".parquet.journal", delete=False
                ) as copy,
            ):
                copy.writelines(files.chunks(self._journal.fileno()))
                copy.flush()
                return f"The journal is kept as {copy.name}."
        return "The journal was deleted, and there is no room for a copy, so the run is not saved."

    def _own_journal(self) -> Path | None:
        """A later recorder to the same path moves our journal aside, so find it by identity."""
        mine = os.fstat(self._journal.fileno())
        with suppress(OSError):
            for candidate in chain([files.journal_path(self.path)], self.path.parent.glob("*.journal")):
                with suppress(OSError):
                    if os.path.samestat(mine, candidate.stat()):
                        return candidate
        return None

    def _remove_journal(self) -> None:
        journal = self._own_journal()
        self._journal.close()
        if journal:
            journal.unlink(missing_ok=True)

    def _stop_quietly(self, error: BaseException | None = None) -> None:
        """Whatever goes wrong in sealing must not replace the user's own result or exception."""
        try:
            self._end(failure_name(error))
        except Exception as trouble:
            tell(f"{self.path} could not be sealed: {cause_of(trouble)}. The journal is kept.")

    def _stop_at_exit(self) -> None:
        interactive = hasattr(sys, "ps1") or current_shell()  # there, the last exception ended nothing
        self._stop_quietly(None if interactive else getattr(sys, "last_value", None))

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._stop_quietly(error)

    def __repr__(self) -> str:
        state = "saved" if self._sealed else "kept the journal of" if self.stopped else "recording to"
        return f"<Recorder: {state} {valid_text(str(self.path))}>"
