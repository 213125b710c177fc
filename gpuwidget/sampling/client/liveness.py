"""Tells whether a journal that has no end is still being written."""

import socket
import time
from pathlib import Path

from gpuwidget.journal.state import JournalState
from gpuwidget.sampling.channel import Connection

SHORTEST_SILENCE = 3.0
LONGEST_SILENCE = 75.0
"""NFS may hide another node's writes for a minute."""


def is_being_written(journal: Path, state: JournalState) -> bool:
    """Whether the run goes on, given what its journal has said so far."""
    return state.end is None and not writer_is_gone(state, time.time() - journal.stat().st_mtime)


def writer_is_gone(state: JournalState, silence: float) -> bool:
    """Whether a journal's supervisor has ended. `silence` is the seconds since the journal last grew."""
    overdue = silence - 2 * state.interval
    if overdue < SHORTEST_SILENCE:
        return False
    if state.writer.get("host") != socket.gethostname():
        return overdue > LONGEST_SILENCE
    try:
        Connection(state.writer["channel"]).close()
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # a suspended supervisor's queue fills up
    return False
