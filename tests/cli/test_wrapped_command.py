"""Each scene is played with a bare command and with one under `gpuwidget record`, and must end alike."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from signal import SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGWINCH, SIGXCPU

import psutil
import pytest

import gpuwidget as gw
from tests.helpers import alive, wait_for

pytestmark = pytest.mark.slow

HEARD = (SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGALRM, SIGXCPU, SIGWINCH)
# It prints each signal that it gets. The last in line marks the end of a turn, since it overtakes no other.
LISTENER = [
    sys.executable,
    "-c",
    f"""
import os, signal
heard = {{*{list(map(int, HEARD))}, signal.SIGRTMAX}}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print(os.getpid(), flush=True)
while True:
    print(int(signal.sigwait(heard)), flush=True)
""",
]
SLEEPER = ["sh", "-c", "ulimit -c 0; echo $$; exec sleep 600"]


@pytest.fixture(params=["bare", "wrapped"])
def wrapper(request, path):
    record = [sys.executable, "-m", "gpuwidget", "record", "--simulate=gpu", "-o", str(path), "--"]
    return record if request.param == "wrapped" else []


@contextmanager
def started(*words):
    """The process, in a session with a terminal; the command, which prints its pid first; and the keyboard."""
    ours, theirs = pty.openpty()
    # A test run in the background would hand down an ignored SIGINT.
    on_terminal = ["env", "--default-signal", "sh", "-c", f'exec "$@" < {os.ttyname(theirs)}', "sh"]
    with (
        os.fdopen(ours, "wb", 0) as keyboard,
        os.fdopen(theirs),
        subprocess.Popen([*on_terminal, *words], stdout=subprocess.PIPE, start_new_session=True) as process,
    ):
        try:
            yield process, psutil.Process(int(process.stdout.readline())), keyboard
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def heard(process):
    """The signals that the listener has got since the last call. There must be one at least."""
    numbers = [int(process.stdout.readline())]
    process.send_signal(signal.SIGRTMAX)
    while (number := int(process.stdout.readline())) != signal.SIGRTMAX:
        numbers.append(number)
    return numbers


def test_a_signal_arrives_once_whoever_it_is_sent_to(wrapper):
    with started(*wrapper, *LISTENER) as (process, _, keyboard):
        for number in HEARD:
            os.killpg(process.pid, number)
            assert heard(process) == [number]
            process.send_signal(number)
            assert heard(process) == [number]
        for key, number in ((b"\x03", SIGINT), (b"\x1c", SIGQUIT)):
            keyboard.write(key)
            assert heard(process) == [number]
        whole_job = psutil.Process(process.pid)
        for member in [*whole_job.children(), whole_job]:  # one after another, as Slurm does it
            member.send_signal(SIGUSR1)
        assert heard(process) == [SIGUSR1]


@pytest.mark.parametrize("number", [SIGTERM, SIGXCPU, signal.SIGKILL])
def test_a_fatal_signal_ends_the_command_and_the_wrapper_alike(wrapper, path, number):
    with started(*wrapper, *SLEEPER) as (process, command, _):
        process.send_signal(number)
        assert process.wait() == -number
        wait_for(lambda: not alive(command))
    if wrapper:
        assert path.exists() == (number != signal.SIGKILL)
        assert gw.load(path).interrupted == (number != SIGXCPU)


@pytest.mark.parametrize("through", [[], ["timeout", "600"]], ids=["plain", "with a group of its own"])
def test_ctrl_c_ends_the_command(wrapper, through):
    with started(*wrapper, *through, *SLEEPER) as (process, command, keyboard):
        keyboard.write(b"\x03")
        assert process.wait() in (-SIGINT, 128 + SIGINT)  # versions of `timeout` differ
        assert not alive(command)


def test_ctrl_c_ends_a_shells_loop(wrapper):
    loop = ["bash", "-c", 'for lr in 1 2; do "$@"; echo next; done', "bash"]
    with started(*loop, *wrapper, *SLEEPER) as (process, _, keyboard):
        keyboard.write(b"\x03")
        assert (process.stdout.readline(), process.wait()) == (b"", -SIGINT)


def test_ctrl_z_suspends_the_job_and_fg_resumes_it(wrapper):
    job_control = ["bash", "-mc", '"$@"; echo "stopped $?"; read; fg >/dev/null; echo "ended $?"', "bash"]
    reader = ["sh", "-c", "echo $$; read line; exit $line"]
    with started("sh", "-c", 'exec "$@" 2>/dev/tty', "sh", *job_control, *wrapper, *reader) as scene:
        process, command, keyboard = scene
        keyboard.write(b"\x1a")
        assert process.stdout.readline() == b"stopped %d\n" % (128 + signal.SIGTSTP)
        assert command.status() == psutil.STATUS_STOPPED
        keyboard.write(b"\n7\n")
        assert process.stdout.readline() == b"ended 7\n"


def test_the_command_inherits_ignored_and_blocked_signals(wrapper):
    caller = """
import os, signal, sys
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, signal.SIG_IGN if number in (signal.SIGINT, signal.SIGHUP) else signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])
os.execvp(sys.argv[1], sys.argv[1:])
"""
    masks = ["grep", "^Sig[BI]", "/proc/self/status"]
    _, blocked, _, ignored = subprocess.check_output([sys.executable, "-c", caller, *wrapper, *masks]).split()
    assert (int(blocked, 16), int(ignored, 16) & 0x7FFFFFFF) == (1 << SIGUSR1 - 1, 0b11)
