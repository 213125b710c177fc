"""`gpuwidget record`: records around a command, for a while, or until interrupted."""

import errno
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuwidget.errors import cause_of, shortage, tell
from gpuwidget.flags import parse_tags, recording_options, sampling_options
from gpuwidget.options import check_options
from gpuwidget.progress import progress
from gpuwidget.threads import one_blas_thread

if TYPE_CHECKING:
    from gpuwidget.recording.recorder import Recorder

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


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
    command: tuple[str, ...],
    **options: Any,
) -> None:
    """Record GPUs while COMMAND runs, for --duration, or until Ctrl-C.

    COMMAND keeps its streams, signals and exit status. A summary goes to stderr.

    \b
      gpuwidget record -o run.parquet -- python train.py
      gpuwidget record -o idle.parquet --duration 60
      gpuwidget record -o job.parquet --job current -- srun python train.py
    """
    pairs = parse_tags(tags)
    if command and not shutil.which(command[0]):  # before a mistyped command displaces an earlier recording
        exists = "/" in command[0] and Path(command[0]).exists()
        raise SystemExit(_cannot_run(command, errno.EACCES if exists else errno.ENOENT))
    try:
        from gpuwidget.recording.recorder import Recorder

        recorder = Recorder(
            output,
            check_options(**options),
            label=label,
            tags=pairs,
            text=text,
            stacks=stacks,
            command=command,
        )
    except Exception as error:
        if not (command and shortage(error)):
            raise
        tell(f"Cannot start recording: {shortage(error)}. The command runs all the same.")
        raise SystemExit(_become(command)) from error
    signals = _Signals()
    if not command:
        deadline = time.monotonic() + (duration or float("inf"))
        while not signals.stop_asked and recorder.running and time.monotonic() < deadline:
            time.sleep(max(0.0, min(0.2, deadline - time.monotonic())))
        _finish(recorder, interrupted=signals.terminated)
        return
    raise SystemExit(_run(command, duration, signals, recorder))


def _become(command: tuple[str, ...]) -> int:
    """Replace this process with the command, which then needs no further one."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        return _cannot_run(command, error.errno or errno.ENOEXEC)


class _Signals:
    """Passes signals on to the command, and lets us outlive it to seal the file."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._child: subprocess.Popen[bytes] | None = None
        for name in _PASSED_ON:
            number = signal.Signals[name]
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the command must inherit
                signal.signal(number, self._receive)

    @property
    def terminated(self) -> bool:
        return signal.SIGTERM in self.received or signal.SIGHUP in self.received

    @property
    def stop_asked(self) -> bool:
        return bool(set(self.received) - {signal.SIGUSR1, signal.SIGUSR2})

    def _receive(self, number: int, frame: object) -> None:
        self.received.append(number)
        from_keyboard = number in (signal.SIGINT, signal.SIGQUIT) and _in_foreground()
        if self._child and not from_keyboard:  # the terminal has signalled the command itself
            self._child.send_signal(number)

    def pass_to(self, child: "subprocess.Popen[bytes]") -> None:
        early, self._child = self.received.copy(), child
        for number in early:
            child.send_signal(number)


def _in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb") as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _run(command: tuple[str, ...], duration: float | None, signals: _Signals, recorder: "Recorder") -> int:
    try:
        child = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        _finish(recorder, interrupted=True)
        if shortage(error):
            tell(f"Cannot record beside {command[0]}: {shortage(error)}. The command runs all the same.")
            return _become(command)
        return _cannot_run(command, error.errno or errno.ENOEXEC)
    signals.pass_to(child)
    with suppress(subprocess.TimeoutExpired):
        child.wait(duration)
    killed = child.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
    status = None if child.returncode is None else _status(child.returncode)
    _finish(recorder, interrupted=signals.terminated or killed, status=status)
    return _status(child.wait())


def _status(code: int) -> int:
    return 128 - code if code < 0 else code


def _cannot_run(command: tuple[str, ...], code: int) -> int:
    tell(f"Cannot run {command[0]}: {os.strerror(code)}.")
    return 127 if code == errno.ENOENT else 126


def _finish(recorder: "Recorder", *, interrupted: bool, status: int | None = None) -> None:
    """Nothing that fails here may change the command's exit status."""
    try:
        recorder.halt(
            interrupted=interrupted, failure=f"exit status {status}" if status else None, exit_status=status
        )
        with one_blas_thread(), progress(f"Sealing {recorder.path.name}"):
            recording = recorder.stop()
        from gpuwidget.report.summary import summary_text

        click.echo(summary_text(recording, brief=True), err=True)
        if recorder.path.exists():
            tell(f"Saved {recorder.path}")
    except Exception as error:
        tell(f"{recorder.path} could not be summarised: {cause_of(error)}.")
