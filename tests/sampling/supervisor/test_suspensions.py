import signal
import subprocess
import sys

import psutil
import pytest

import gpuwidget as gw
from gpuwidget.journal import protocol
from gpuwidget.sampling.supervisor import program
from gpuwidget.sampling.supervisor.journal_buffer import JournalBuffer
from tests.helpers import wait_for
from tests.sampling.processes import family


@pytest.fixture
def watch(monkeypatch):
    """Checks a program every two seconds of a made-up clock, and returns the stretches that were noted."""

    def run(states, root=1):
        buffer = JournalBuffer()
        noticing = program.Suspensions(root, buffer)
        buffer.start(now := noticing._checked_at)
        for place, state in enumerate(states, 1):
            monkeypatch.setattr(program.processes, "is_stopped", lambda pid, state=state: state == "T")
            if state in "C!":  # we were stopped too, or only held up
                now += 20
            if state == "C":
                noticing.note_continued()
            noticing.check(now := now + 2, last=place == len(states))
        decode = protocol.EventDecoder().decode
        notes = [event for line in b"".join(buffer.take()).splitlines() if (event := decode(line))]
        return notes[-1].fields.get("suspended", [])

    return run


@pytest.mark.parametrize(
    ("states", "expected"),
    [(".TTT..", [[3, 9]]), (".T..", []), (".TTT", [[3, 8]]), (".C.", [[3, 24]]), (".!.", [])],
)
def test_stops_of_three_seconds_or_more_are_noted(watch, states, expected):
    assert watch(states) == expected


def test_a_stop_here_says_nothing_of_a_job_elsewhere(watch):
    assert watch(".TTT.C", root=None) == []


def test_the_note_stays_small(watch, monkeypatch):
    monkeypatch.setattr(program, "MOST_SUSPENSIONS", 2)
    assert watch("TT...TT.TT.") == [[1, 5], [11, 21]]


@pytest.mark.slow
@pytest.mark.parametrize("with_recorder", [False, True])
def test_a_stopped_command_is_noted_whether_or_not_the_recorder_stops_too(path, with_recorder):
    record = [sys.executable, "-m", "gpuwidget", "record", "--simulate=gpu", "-o", path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*record, "--", "sh", "-c", "echo $$; exec cat"], **pipes) as recorder:
        command = psutil.Process(int(recorder.stdout.readline()))
        stopped = family(recorder.pid) if with_recorder else [command]
        for number, seconds in ((signal.SIGSTOP, 6.5), (signal.SIGCONT, 0.2)):
            for process in stopped:
                process.send_signal(number)
            with pytest.raises(subprocess.TimeoutExpired):
                recorder.wait(seconds)
    wait_for(path.exists)
    ((start, end),) = gw.load(path).info["suspended"]
    assert end - start == pytest.approx(6.5, abs=3)
