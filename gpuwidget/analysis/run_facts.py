"""How a run ended, and what ran, when and where."""

import shlex
from typing import Literal

import pandas as pd

from gpuwidget.analysis.memory import ran_out_of_memory
from gpuwidget.analysis.naming import listed
from gpuwidget.masking import MASK, shown_command
from gpuwidget.recording.model import Recording

State = Literal["finished", "failed", "interrupted"]


def state(recording: Recording) -> State:
    """How it ended. A cell or span that was cut out of a longer recording fails if it ended in an error."""
    if recording.info.get("stopped_early"):  # on purpose, by `gpuwidget trial`
        return "finished"
    return "failed" if _failure(recording) else "interrupted" if recording.interrupted else "finished"


def trouble(recording: Recording) -> str | None:
    """What cut it short, as words to follow its name."""
    ending = state(recording)
    if ending == "failed":
        return "does not fit" if ran_out_of_memory(recording) else f"ended with {_failure(recording)}"
    return "was interrupted" if ending == "interrupted" else None


def _failure(recording: Recording) -> str | None:
    if recording.failure or "excerpt" not in recording.info:
        return recording.failure
    # Among many spans of one name, an error in the last is the one that stopped the work.
    errors = recording.spans["error"][recording.spans["name"] == recording.info["excerpt"]]
    return errors.iloc[-1] if len(errors) else None


def started(recording: Recording) -> pd.Timestamp | None:
    """In UTC; None for a log without dates."""
    first = recording.samples[["time", "elapsed"]].head(1).dropna()
    if first.empty:
        return None
    start: pd.Timestamp = first["time"].iloc[0] - pd.Timedelta(seconds=first["elapsed"].iloc[0])
    return start.round("s")


def program(recording: Recording) -> str | None:
    """The command, or the notebook."""
    command = shown_command(recording.info)
    # Quotes around the mask would only be in the way, since nobody can run the masked command.
    shown = (word if MASK in word and " " not in word else shlex.quote(word) for word in command or ())
    return " ".join(shown) or recording.info.get("notebook")


def nodes(recording: Recording) -> str | None:
    """Where its devices were. Another tool's log seldom says."""
    if not recording.info.get("host"):
        return None
    return listed(recording.working_devices["node"].dropna(), 3) or str(recording.info["host"])
