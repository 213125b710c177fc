"""Finds the helper processes behind a test's recording, and follows what they record."""

import json
import os
from contextlib import suppress

import psutil

from tests.helpers import wait_for


def supervisors_of(*pids):
    """The supervisors that watch these processes, by default this one. They are nobody's children."""
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, IndexError):
            if _runs(process, "supervisor") and json.loads(process.cmdline()[3])["root"] in (
                pids or [os.getpid()]
            ):
                found[process.pid] = process, process.ppid()
    # Between fork and exec, a supervisor's child looks like it.
    return [process for process, parent in found.values() if parent not in found]


def supervisor_of(*pid):
    (found,) = supervisors_of(*pid)
    return found


def family(pid):
    """A process, its descendants, and the supervisors and samplers that work for any of them."""
    root = psutil.Process(pid)
    members = [root, *root.children(recursive=True)]
    for supervisor in supervisors_of(*(member.pid for member in members)):
        with suppress(psutil.Error):
            members += [supervisor, *supervisor.children(recursive=True)]
    return list(dict.fromkeys(members))


def samplers_of(driver):
    """The samplers that have loaded this test's stand-in driver, wherever they were started, by node."""
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if _runs(process, "sampler") and driver.environment.items() <= process.environ().items():
                node = json.loads(process.cmdline()[3])["node"] or process.environ()["SLURMD_NODENAME"]
                found.setdefault(node, []).append(process)
    return found


def _runs(process, module):
    with suppress(psutil.Error):
        words = process.cmdline()
        return len(words) > 3 and words[1] == "-c" and f"gpuwidget.sampling.{module} " in words[2]
    return False


def on_node(recording, node):
    return recording.samples[recording.samples["device"].str.startswith(f"{node}:")]


def wait_for_samples(recorder, nodes, seconds=30):
    """Wait until each of the nodes has given a sample later than all that is recorded now."""
    since = recorder.recording.duration

    def fresh():
        recording = recorder.recording
        return all((on_node(recording, node)["elapsed"] > since).any() for node in nodes)

    wait_for(fresh, seconds)


def messages(recording):
    return list(recording.events["message"].unique())


def gaps(rows):
    """The seconds that no sample covers, before each sample of one device."""
    return (rows["elapsed"] - rows["dt"] - rows["elapsed"].shift()).iloc[1:]
