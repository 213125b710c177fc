"""Every call to pynvml goes through here. A failure comes out as a reason that a user understands."""

from typing import Any

import pynvml

from gpuwidget.sources.base import UnavailableError
from gpuwidget.sources.reasons import NOT_REPORTED, Reason

_RESTART_CONTAINER = "In a container, this usually means that it lost its GPUs and needs a restart."
LOST = Reason(
    "lost", "The GPU is lost: it no longer answers the driver.", "Ask an administrator to reset it."
)
FAILING = Reason(
    "failing",
    "Every driver call on this GPU fails, so it may be lost.",
    f"{_RESTART_CONTAINER} Otherwise, ask an administrator to reset it.",
)

_CALL_REASONS = {
    pynvml.NVML_ERROR_NOT_SUPPORTED: NOT_REPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION: Reason(
        "no_permission", "The driver does not give this user permission to read it."
    ),
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: Reason("too_old", "The NVIDIA driver is too old to report it."),
    pynvml.NVML_ERROR_UNKNOWN: Reason(
        "error", "The driver gave an unknown error, as it does on WSL2.", _RESTART_CONTAINER
    ),
}
_INIT_REASONS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "No NVIDIA driver was found (libnvidia-ml.so.1).",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "The NVIDIA driver is installed but not loaded.",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "The NVIDIA library and kernel driver have a version mismatch; the machine probably needs a reboot."
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: "This user has no permission to open the NVIDIA driver.",
    pynvml.NVML_ERROR_UNKNOWN: f"The NVIDIA driver gave an unknown error. {_RESTART_CONTAINER}",
}
_OLDER = {
    "nvmlDeviceGetTemperatureV": "nvmlDeviceGetTemperature",
    "nvmlDeviceGetCurrentClocksEventReasons": "nvmlDeviceGetCurrentClocksThrottleReasons",
    "nvmlDeviceGetComputeRunningProcesses_v3": "nvmlDeviceGetComputeRunningProcesses_v2",
    "nvmlDeviceGetGraphicsRunningProcesses_v3": "nvmlDeviceGetGraphicsRunningProcesses_v2",
    "nvmlDeviceGetMPSComputeRunningProcesses_v3": "nvmlDeviceGetMPSComputeRunningProcesses_v2",
}
_ABSENT = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


class CallError(Exception):
    """One call failed; the others may still work."""

    def __init__(self, code: int | None, detail: str = "") -> None:
        self.code = code
        self.reason = _CALL_REASONS.get(code) or Reason(
            "error", f"The driver could not report it ({detail or code})."
        )


class LostError(Exception):
    """Nothing on this GPU can be read, and its handle must not be used again."""

    def __init__(self, reason: Reason = LOST) -> None:
        self.reason = reason


def call(function: str, *arguments: Any) -> Any:
    """Call one of pynvml's functions, or its older form if the driver or the binding lacks it."""
    try:
        return getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise LostError from None
        failure = CallError(error.value, f"NVML error {error.value}")
    except Exception as error:  # the binding also raises UnicodeDecodeError and its own mismatch error
        failure = CallError(None, type(error).__name__)
    if function in _OLDER and failure.code in (None, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND):
        return call(_OLDER[function], *arguments)
    raise failure


def optional(function: str, *arguments: Any) -> Any:
    """The call's result, or None if it fails."""
    try:
        return call(function, *arguments)
    except CallError:
        return None


def initialise() -> None:
    """Start NVML, or raise `UnavailableError`."""
    try:
        call("nvmlInit")
    except CallError as error:
        reason = _INIT_REASONS.get(error.code, f"The NVIDIA driver did not start (NVML error {error.code}).")
        raise UnavailableError(reason, absent=error.code in _ABSENT) from None
