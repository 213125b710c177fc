"""What to tell a user who needs DCGM, or whose DCGM does not work."""

import shutil

from gpuwidget.sources.reasons import Reason

_TURN_ON = (
    "Pass dcgm=True to watch() or record(), or --dcgm to the command: dcgmi is installed here. "
    "It is off by default because it locks out profilers such as Nsight and can slow the job."
)
_ASK_THE_SITE = (
    "Ask your site to install DCGM (dcgmi is not on PATH) and to run nv-hostengine as root on the GPU nodes"
)
NOT_INSTALLED = Reason("dcgm_fails", "DCGM cannot be run.", f"{_ASK_THE_SITE}.")
ONLY_CHOSEN = Reason("not_chosen", "DCGM is run only for the devices that you chose.")
HANGS = Reason(
    "dcgm_fails", "dcgmi has stopped answering.", "Ask an administrator to check nv-hostengine if this lasts."
)
TOO_MANY_FIELDS = Reason("unsupported", "DCGM cannot read these counters together on this GPU.")
UNSUPPORTED = Reason("unsupported", "DCGM cannot read profiling counters on this GPU.")
_IN_USE = Reason(
    "dcgm_fails",
    "DCGM cannot read the counters: they are in use, probably by a profiler such as Nsight on this node.",
    "Stop the profiler, or wait for it; DCGM is tried again.",
)

# Failures are known by DCGM's wording, since releases differ in whether they print it to stdout or stderr.
_FAILURES = {
    "connect to host engine": Reason(
        "dcgm_fails",
        "DCGM's host engine is not running.",
        "Ask your site to run nv-hostengine as root on this node.",
    ),
    "running as root": Reason(
        "dcgm_fails",
        "DCGM's host engine may not read the counters.",
        "Ask your site to run nv-hostengine as root.",
    ),
    "not currently loaded": Reason(
        "dcgm_fails",
        "DCGM's profiling module is not loaded.",
        "Ask your site to install it for nv-hostengine.",
    ),
    "resource is in use": _IN_USE,
    "third-party profiling module": _IN_USE,
    "single pass": TOO_MANY_FIELDS,
    "not supported": UNSUPPORTED,
}


def is_installed() -> bool:
    """Whether dcgmi is on PATH."""
    return shutil.which("dcgmi") is not None


def how_to_turn_on() -> str:
    """The remedy for a metric that only DCGM gives."""
    return _TURN_ON if is_installed() else f"{_ASK_THE_SITE}; then pass dcgm=True."


def explain_exit(status: int, output: list[str]) -> Reason:
    """One reason, from the last lines of a dcgmi that has ended."""
    said = " ".join(output).lower()
    for words, reason in _FAILURES.items():
        if words in said:
            return reason
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    complaint = next((line.strip()[:200] for line in reversed(output) if "error" in line.lower()), None)
    return Reason("dcgm_fails", f"dcgmi {how}{f' ({complaint})' if complaint else ''}. It is tried again.")
