"""How a run ended. The panel, the lists, the summary, the comparison and the trial all take their words from here."""

import re
from typing import Literal, NamedTuple

from gpuwidget import out_of_memory
from gpuwidget.recording.blocks import blocks
from gpuwidget.recording.info import RunInfo
from gpuwidget.recording.model import Recording

State = Literal["running", "finished", "failed", "interrupted"]

OUT_OF_MEMORY = (out_of_memory.OUT_OF_MEMORY, "ResourceExhaustedError")
"""The types that a recording stores for a lack of GPU memory. The second is TensorFlow's, in older files."""

# Signals go by Linux's numbers, wherever the recording is read.
_SIGNALS = {1: "SIGHUP", 2: "SIGINT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL"}
_SIGNALS |= {3: "SIGQUIT", 11: "SIGSEGV", 14: "SIGALRM", 15: "SIGTERM", 24: "SIGXCPU"}
_FROM_OUTSIDE = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGKILL", "SIGTERM", "SIGXCPU", "KeyboardInterrupt")
"""These stop a program that has done nothing wrong."""


class Outcome(NamedTuple):
    """A run is `interrupted` if something stopped it from outside, and `failed` if it went wrong by itself."""

    state: State
    cause: str | None = None
    """A few words to show beside the state, such as "SIGTERM" or "ValueError"."""
    sentence: str | None = None
    """The same as a whole sentence. It is None only for a run that finished well."""
    signal: str | None = None
    error: str | None = None
    """The type of the exception that ended the run, or else its exit status in words."""

    @property
    def out_of_gpu_memory(self) -> bool:
        """Whether that is what ended the run."""
        return self.error in OUT_OF_MEMORY

    @property
    def trouble(self) -> str | None:
        """What cut the run short, as words to follow its name. It is None for a finished run."""
        if self.state == "failed":
            return "does not fit" if self.out_of_gpu_memory else f"failed with {self.cause}"
        if self.state == "interrupted":
            return "was interrupted" + (f" by {self.cause}" if self.cause else "")
        return "is still running" if self.state == "running" else None


def outcome(recording: Recording) -> Outcome:
    """How a recording's run ended. A cell or span that was cut out of it has failed if it ended in an error."""
    info = recording.info
    if "excerpt" in info and not info.get("failure"):
        # Among many spans of one name, an error in the last is the one that stopped the work.
        error = None
        for spans in blocks(recording, "spans", ["name", "error"]):
            if len(errors := spans["error"][spans["name"] == info["excerpt"]]):
                error = errors.iloc[-1]
        if isinstance(error, str) and error:
            info = info | {"failure": error}
    return outcome_from(info, cut_short=recording.interrupted, running=recording.running)


def outcome_from(info: RunInfo, *, cut_short: bool, running: bool) -> Outcome:
    """The outcome of a run with these facts. `cut_short` means that its recording has no proper end."""
    if info.get("stopped_early"):  # A trial did that on purpose.
        return Outcome("finished")
    if info.get("ended") == "kernel_died":
        return Outcome("failed", "a dead kernel", "The kernel died.")
    if info.get("ended") == "kernel_stopped":
        return Outcome(
            "interrupted" if cut_short else "finished", None, "The kernel was shut down or restarted."
        )
    if failure := info.get("failure"):
        return _of_failure(failure, info)
    if cut_short and info.get("out_of_memory"):
        return Outcome("failed", "a lack of host memory", "The program was killed.")
    if running:
        return Outcome("running", None, "It is still running, so these figures are of the run so far.")
    if cut_short:
        return Outcome("interrupted", None, "It was interrupted: the recording has no proper end.")
    return Outcome("finished")


def _of_failure(failure: str, info: RunInfo) -> Outcome:
    # Every release stores a command's status in these words, while `exit_status` came later.
    status = int(stored[1]) if (stored := re.fullmatch(r"exit status (\d+)", failure)) else 0
    if 128 < status <= 128 + 64:
        signal = _SIGNALS.get(status - 128, f"signal {status - 128}")
        sentence = (
            f"The program was killed by {signal} (exit status {status}), so its work may be incomplete."
        )
        if info.get("out_of_memory"):
            return Outcome("failed", "a lack of host memory", sentence, signal)
        return Outcome("interrupted" if signal in _FROM_OUTSIDE else "failed", signal, sentence, signal)
    # A trial reads a lack of memory from the log, which is better than the type that the script reported.
    error = failure if failure in OUT_OF_MEMORY else info.get("exception", failure)
    both = error if error == failure else f"{error} ({failure})"
    sentence = f"The program ended with {both}, so its work may be incomplete."
    return Outcome("interrupted" if error in _FROM_OUTSIDE else "failed", error, sentence, error=error)


def ran_out_of_memory(recording: Recording) -> bool:
    """Whether the program, or any cell or span of it, failed for lack of GPU memory."""
    errors = (spans["error"] for spans in blocks(recording, "spans", ["error"]))
    return outcome(recording).out_of_gpu_memory or any(some.isin(OUT_OF_MEMORY).any() for some in errors)
