"""Recognises a log by its content. Each format has a pattern for its header and a function that reads it."""

from pathlib import Path

import pyarrow.compute as pc

from gpuwidget.errors import Error
from gpuwidget.logs.formats import (
    amd,
    dcgmi_dmon,
    exporter_files,
    gpustat,
    intel_gpu_top,
    named_columns,
    nvidia_dmon,
    nvidia_table,
    xpu_smi,
)
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.log import Log
from gpuwidget.logs.text import LogText, matches, read_text

_FORMATS = (
    (dcgmi_dmon.HEADER, dcgmi_dmon.read),
    (nvidia_dmon.HEADER, nvidia_dmon.read),
    (named_columns.NVIDIA_HEADER, named_columns.read_nvidia),
    (exporter_files.CSV_HEADER, exporter_files.read_csv),
    (exporter_files.JSON_HEADER, exporter_files.read_json),
    (amd.ROCM_SMI_HEADER, amd.read_rocm_smi),
    (amd.AMD_SMI_HEADER, amd.read_amd_smi),
    (xpu_smi.HEADER, xpu_smi.read),
    (intel_gpu_top.CSV_HEADER, intel_gpu_top.read_csv),
    (intel_gpu_top.JSON_HEADER, intel_gpu_top.read_json),
    (nvidia_table.HEADER, nvidia_table.read),
    (gpustat.HEADER, gpustat.read),
)
_FROM_NVIDIA = r"[,;\t][\s\"]*(dcgm_fi_|(sm|tensor|dram)_active|nvidia ?\w|GPU-[\da-f]{8}-)"
_LOOK_ALIKES = {
    nvidia_dmon.PMON_HEADER: "is from nvidia-smi pmon, whose rows are processes; log with nvidia-smi dmon instead",
    r"\bpid\b.*\b(used_(gpu_)?memory|gpu_util|max_memory)": "lists processes, not GPUs; log with --query-gpu instead",
    r"=NVSMI LOG=|<nvidia_smi_log>": "is a report from nvidia-smi -q; log with --query-gpu and --format=csv instead",
    r"= ROCm System Management Interface =": "is rocm-smi's screen output; log with rocm-smi --csv instead",
    r"^GPU \d+: .*\(UUID: |^\d+ GPUs? found|Instance Hierarchy": "lists devices but holds no samples; give a log",
    r"^DCGM_FI_\w+\{.*\} \d": "is dcgm-exporter's page of current values; load its series from Prometheus instead",
    r"^PAR1|^\{.*gpuwidget": "is a recording; load it by itself, or give several to compare",
}


def read_log(path: Path, node: str, hints: Hints) -> Log:
    """Read a file with each reader whose header it has, and keep the fullest result."""
    head = read_text(path, node, head=True)
    bare_head = head.unstamped()
    readers = [
        (read, bare_head is not head and _is_stamped(header, head, bare_head))
        for header, read in _FORMATS
        if len(bare_head.find(header))
    ]
    if head.has(
        _FROM_NVIDIA
    ):  # Scripts for NVIDIA's GPUs use names that AMD's tools use too, such as fb_used.
        readers = [one for one in readers if one[0] not in (amd.read_amd_smi, amd.read_rocm_smi)]
    found = {read for read, _ in readers}
    if not found:
        _refuse_unless_about_gpus(head, hints)
    # A job's output often has a snapshot above a script's own log.
    may_be_scripts = found <= {nvidia_table.read, gpustat.read, exporter_files.read_csv} or hints.columns
    if named_columns.read_nvidia not in found and may_be_scripts:
        readers.append((named_columns.read_other, False))

    text = read_text(path, node)
    logs, errors = [], []
    for read, stamped in readers:
        try:
            logs.append(read(text.unstamped() if stamped else text, hints))
        except Error as error:
            errors.append(error)
    if not logs:
        raise errors[0]
    # The longest log wins over another tool's snapshot. Of equally long ones, that with the most readings wins.
    return max(logs, key=lambda log: (len(log.rows), log.rows.shape[1]))


def _is_stamped(header: str, head: LogText, bare_head: LogText) -> bool:
    """Whether a wrapper such as `ts` put a time before each line, which shows in one before the header."""
    changed = pc.not_equal(head.lines, bare_head.lines)
    return bool(matches(bare_head.lines.filter(changed), header).any())


def _refuse_unless_about_gpus(head: LogText, hints: Hints) -> None:
    """Refuse a file that has no tool's header, unless it may hold rows under a script's header or under none."""
    for pattern, what in _LOOK_ALIKES.items():
        if head.has(pattern):
            raise Error(f"{head.path} {what}.")
    if not head.has(r"\S"):
        raise Error(f"{head.path} is empty; the tool may not have written anything yet.")
    if not (hints.columns or named_columns.may_be_about_gpus(head)):
        raise Error(
            f"{head.path} is not a gpuwidget recording, nor a log from nvidia-smi, dcgmi dmon, dcgm-exporter, gpustat, "
            f"rocm-smi, amd-smi, intel_gpu_top or xpu-smi. If its rows measure a GPU, {named_columns.GIVE_COLUMNS}"
        )
