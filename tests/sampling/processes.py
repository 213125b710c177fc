"""Finds the helper processes behind a test's recording, and follows what they record."""

import json
from contextlib import suppress

import psutil

from tests.helpers import wait_for


def supervisor_of(pid=None):
    (found,) = [child for child in psutil.Process(pid).children() if _runs(child, "supervisor")]
    return found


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
