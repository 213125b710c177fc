"""`gpuwidget record`: records around a command, for a while, or until interrupted."""

import errno
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from gpuwidget.errors import Error, cause_of, shortage, tell
from gpuwidget.flags import parse_tags, recording_options, sampling_options
from gpuwidget.options import check_options
from gpuwidget.progress import progress
from gpuwidget.threads import one_blas_thread, start_thread

if TYPE_CHECKING:
    from gpuwidget.recording.recorder import Recorder


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", required=True, metavar="FILE", help="The Parquet file to write.")
@click.option(
    "--duration", type=click.FloatRange(0, min_open=True), help="Stop recording after this many seconds."
)
@recording_options
@sampling_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def record(
    output: str,
    duration: float | None,
    label: str | None,
    tags: tuple[str, ...],
    text: bool,
    stacks: bool,
    instrument: bool,
    command: tuple[str, ...],
    **options: Any,
) -> None:
    """Record GPUs while COMMAND runs, for --duration, or until Ctrl-C.

    COMMAND always runs, and keeps its streams, signals and exit status. A summary goes to stderr.

    \b
      gpuwidget record -o run.parquet -- python train.py
      gpuwidget record -o idle.parquet --duration 60
      gpuwidget record -o job.parquet --job current -- srun python train.py
    """
    start = partial(
        _start_recorder,
        options=check_options(**options),
        label=Path(output).stem if label is None else label,
        tags=parse_tags(tags),
        text=text,
        stacks=stacks,
        instrument=instrument,
        command=command,
    )
    if command:
        _record_command(command, start, Path(output), duration)
    _record_until_stopped(start(Path(output)), duration)


def _start_recorder(path: Path, **settings: Any) -> "Recorder":
    from gpuwidget.recording import files
    from gpuwidget.recording.recorder import Recorder

    path = files.target(path)
    with files.writing(path), suppress(FileExistsError):  # the recorder says better what is in the way
        path.parent.mkdir(parents=True, exist_ok=True)
    return Recorder(path, **settings)


def _record_until_stopped(recorder: "Recorder", duration: float | None) -> None:
    from gpuwidget.system.processes import StopSignals

    warnings = {signal.SIGUSR1, signal.SIGUSR2}  # Slurm sends these ahead of a job's time limit
    received = StopSignals(signal.SIGQUIT, *warnings).received
    deadline = time.monotonic() + (duration or float("inf"))
    while warnings.issuperset(received) and recorder.running and time.monotonic() < deadline:
        time.sleep(max(0.0, min(0.2, deadline - time.monotonic())))
    _finish(recorder, interrupted=_terminated(received), time_was_up=time.monotonic() >= deadline)


def _record_command(
    words: tuple[str, ...], start: Callable[..., "Recorder"], path: Path, duration: float | None
) -> NoReturn:
    from gpuwidget.cli.wrapped_command import WrappedCommand, end_by_signal

    if not shutil.which(words[0]):  # found out before a mistyped command displaces an earlier recording
        _cannot_run(words, errno.EACCES if "/" in words[0] and Path(words[0]).exists() else errno.ENOENT)
    try:
        recorder = _start_somewhere(start, path)
        try:
            command = WrappedCommand(words)
        except OSError as error:
            _finish(recorder, interrupted=True)
            if not shortage(error):
                _cannot_run(words, error.errno or errno.ENOEXEC)
            raise
    except KeyboardInterrupt:
        end_by_signal(signal.SIGINT)
    except Exception as error:
        _run_unrecorded(words, error)

    finished = threading.Event()
    finishing = threading.Lock()

    def finish_once(**facts: Any) -> None:
        with finishing:
            if not finished.is_set():
                finished.set()
                _finish(recorder, **facts)

    def finish_after(seconds: float) -> None:
        if not finished.wait(seconds):
            finish_once(interrupted=False, time_was_up=True)

    if duration:
        with suppress(RuntimeError):  # without a thread to spare, the recording lasts as long as the command
            start_thread(finish_after, duration)
    code = command.wait()
    status = 128 - code if code < 0 else code
    # Slurm signals a job's steps before its script, so the command can end before our own signal has come.
    killed = status - 128 in (signal.SIGKILL, signal.SIGTERM)
    finish_once(interrupted=killed or _terminated(command.received), status=status)
    command.end_alike(code)


def _start_somewhere(start: Callable[..., "Recorder"], path: Path) -> "Recorder":
    """Record to `path` if that can be done, and otherwise to the cache."""
    from gpuwidget.recording import files

    try:
        return start(path)
    except files.PathError as error:
        try:
            recorder = start(files.spare_path(path))
        except files.PathError as second:
            raise Error(f"{error.trouble} {second.trouble}") from second
        tell(f"{error.trouble} Recording to {recorder.path} instead.")
        return recorder


def _run_unrecorded(words: tuple[str, ...], error: Exception) -> NoReturn:
    from gpuwidget.cli.wrapped_command import become

    cause = error if isinstance(error, Error) else f"Cannot start recording: {cause_of(error)}."
    tell(f"{cause} The command runs all the same, unrecorded.")
    try:
        become(words)
    except OSError as failure:
        _cannot_run(words, failure.errno or errno.ENOEXEC)


def _cannot_run(words: tuple[str, ...], code: int) -> NoReturn:
    """End with the status that a shell would give."""
    tell(f"Cannot run {words[0]}: {os.strerror(code)}.")
    sys.exit(127 if code == errno.ENOENT else 126)


def _terminated(received: Collection[int]) -> bool:
    """Whether the job was told to end. Under nohup, SIGHUP does not say so."""
    ending = {signal.SIGTERM, signal.SIGHUP}.intersection(received)
    return any(signal.getsignal(number) != signal.SIG_IGN for number in ending)


def _finish(
    recorder: "Recorder", *, interrupted: bool, status: int | None = None, time_was_up: bool = False
) -> None:
    """Nothing that fails here may change the command's exit status."""
    try:
        recorder.halt(
            interrupted=interrupted,
            failure=f"exit status {status}" if status else None,
            exit_status=status,
            time_was_up=time_was_up or None,
        )
        with one_blas_thread(), progress(f"Sealing {recorder.path.name}"):
            recording = recorder.stop()
        from gpuwidget.report.summary import summary_text  # numpy must first be loaded with one thread

        click.echo(summary_text(recording, brief=True), err=True)
        if recorder.path.exists():
            tell(f"Saved {recorder.path}")
    except Exception as error:
        tell(f"{recorder.path} could not be summarised: {cause_of(error)}.")
