"""Explains a run that ended badly: the likely cause, what was running, and the memory in its last moments."""

import math
from typing import NamedTuple

import numpy as np

from gpuwidget.analysis.naming import device_names
from gpuwidget.analysis.outcome import Outcome, outcome, ran_out_of_memory
from gpuwidget.analysis.thresholds import Thresholds, default_thresholds
from gpuwidget.analysis.timeline import Timeline
from gpuwidget.masking import mask_code
from gpuwidget.recording.blocks import gathered
from gpuwidget.recording.excerpt import UNWINDING_SECONDS, excerpt_between
from gpuwidget.recording.model import Recording
from gpuwidget.recording.schema import SPANS
from gpuwidget.units import MIB, quantity

_LAST_SECONDS = 10.0
"""A dying process frees its memory before the last sample, so take the peak of this long before the end."""
_NEAR_HOST_LIMIT = 0.85
"""Host memory is read every few seconds, so the last reading is short of the limit that killed."""
_FAR_FROM_HOST_LIMIT = 0.5
_SMALLEST_HOST_LIMIT = 512 * MIB
"""No scheduler gives a GPU job less memory than this, so a program that used less met no limit."""
_STILL_HELD = 0.9
"""A sample with less than this fraction of the last peak of memory may be from after the death."""
_LESS_HOST_MEMORY = "Ask for more memory (--mem), or hold less data and use fewer data loader workers."
_LESS_GPU_MEMORY = "Use smaller batches, mixed precision or activation checkpointing, or a larger device."
_NATIVE_CRASH = "That is a crash in compiled code; run with PYTHONFAULTHANDLER=1 to see the line."

_SENDERS = {
    "SIGHUP": "Its terminal or connection was closed.",
    "SIGINT": "It was interrupted, as by Ctrl-C.",
    "SIGBUS": "That often means that shared memory (/dev/shm) was full.",
    "SIGKILL": "That signal comes from the out-of-memory killer, a job's time limit or `kill -9`.",
    "SIGTERM": "That signal usually comes from a job's time limit, `scancel` or `kill`.",
    **dict.fromkeys(("SIGILL", "SIGABRT", "SIGFPE", "SIGSEGV"), _NATIVE_CRASH),
}


class _Level(NamedTuple):
    """Memory in the last moments."""

    sentence: str | None = None
    full: bool = False
    growing: bool = False
    """It was still rising, and no limit is known to have been far off."""


def post_mortem(recording: Recording, thresholds: Thresholds | None = None) -> list[str]:
    """Sentences: how it ended, the likely cause, what was running, and memory at the end.

    There are none for a run that ended well or is still running.
    """
    ended = outcome(recording)
    if ended.sentence is None or ended.state == "running":
        return []
    last = excerpt_between(recording, recording.duration - _lookback(recording), recording.duration)
    gpu = _gpu_memory(last, thresholds or default_thresholds())
    host, running = _host_memory(recording), _running(recording)
    if ended.cause:
        lines = [
            _cause(recording, ended, host, gpu),
            running and f"It was in {running}.",
            gpu.sentence,
            host.sentence,
        ]
    else:  # It may have been stopped on purpose, so say only what is alarming.
        lines = [running and f"It was last seen in {running}."]
        lines += (level.sentence for level in (gpu, host) if level.full)
    return [ended.sentence, *filter(None, lines)]


def last_alive(recording: Recording) -> float | None:
    """The time of the last sample that surely shows the program before its end; None if there is none.

    The sample that covers the end was read after it, and a dying process frees its memory before it is seen to be gone.
    """
    start, times = recording.duration - _lookback(recording), []
    for device in Timeline(recording).devices:
        memory = device.series("mem_used").between(start, recording.duration - 1e-3)
        if len(memory.values):
            times.append(float(memory.elapsed[memory.values >= _STILL_HELD * memory.values.max()][-1]))
    return min(times, default=None)


def _lookback(recording: Recording) -> float:
    return max(_LAST_SECONDS, 3 * float(recording.info.get("interval") or 0))


def _cause(recording: Recording, ended: Outcome, host: _Level, gpu: _Level) -> str | None:
    killed = ended.signal == "SIGKILL" or recording.info.get("ended") == "kernel_died"
    final = excerpt_between(recording, recording.duration - UNWINDING_SECONDS, recording.duration)
    if ran_out_of_memory(final) and not killed:
        return f"It ran out of GPU memory. {_LESS_GPU_MEMORY}"
    if recording.info.get("out_of_memory"):
        return f"It ran out of host memory: the system's out-of-memory killer struck. {_LESS_HOST_MEMORY}"
    if ended.error == "MemoryError" or (killed and host.full):
        return f"The likely cause is a lack of host memory. {_LESS_HOST_MEMORY}"
    if killed and gpu.full and not ended.signal:
        return f"The GPU's memory was nearly full, which may be the cause. {_LESS_GPU_MEMORY}"
    if killed and host.growing:
        return f"Host memory was growing, so the job's limit on it may be the cause. {_LESS_HOST_MEMORY}"
    if ended.signal in _SENDERS:
        return _SENDERS[ended.signal]
    if killed:
        return "The usual causes are a sudden lack of host memory and a crash in compiled code."
    if gpu.full and not killed and ended.error != "KeyboardInterrupt":
        return "The GPU's memory was nearly full, which may be the cause; the program's own output will say."
    return None


def _running(recording: Recording) -> str | None:
    """The cell and the innermost span that were open at the end, or that had just failed."""
    recent = recording.duration - _LAST_SECONDS
    spans = gathered(recording, "spans", list(SPANS), lambda rows: rows["end"] >= recent)
    margin = np.where(spans["error"].notna(), _LAST_SECONDS, 0.001)
    open_ = spans[spans["end"] >= recording.duration - margin].sort_values("start", kind="stable")
    is_cell, parts = open_["kind"] == "cell", []
    if is_cell.any():
        cell = open_[is_cell].iloc[-1]
        number = cell["name"] if math.isnan(cell["execution_count"]) else f"[{cell['execution_count']:.0f}]"
        parts.append(f"cell {number}" + (f" ({mask_code(cell['text'])})" if cell["text"] else ""))
    if not is_cell.all():
        parts.append(f"the span “{open_[~is_cell]['name'].iloc[-1]}”")
    if not parts:
        return None
    errors = open_["error"].dropna()
    return ", in ".join(parts) + (f", which raised {errors.iloc[-1]}" if len(errors) else "")


def _gpu_memory(last: Recording, limits: Thresholds) -> _Level:
    """The memory of the fullest device."""
    devices = Timeline(last).devices
    peaks = [(used.max(), one.facts) for one in devices if len(used := one.series("mem_used").values)]
    if not peaks:
        return _Level()
    peak, facts = max(
        peaks, key=lambda entry: (np.nan_to_num(entry[0] / (entry[1]["mem_total"] or 1)), entry[0])
    )
    name, total = device_names([one.facts for one in devices])[facts["device"]], facts["mem_total"]
    limit = f" of {quantity(total, 'B')}" if total > 0 else ""
    fullest = ", the fullest," if len(peaks) > 1 else ""
    return _Level(
        f"At the end {name}{fullest} held {quantity(peak, 'B')}{limit}.",
        full=total > 0 and 100 * peak / total >= limits.memory_full,
    )


def _host_memory(recording: Recording) -> _Level:
    """The memory of the node that used most."""
    columns = ["elapsed", "node", "memory"]
    host = gathered(recording, "host", columns)[columns]
    host = host[host["memory"] > 0]
    recent = host[host["elapsed"] >= recording.duration - _lookback(recording)]
    if recent.empty:
        return _Level()
    top = recent.iloc[recent["memory"].argmax()]
    own = host[(host["node"] == top["node"]) | host["node"].isna()]
    own = own[own["elapsed"] <= top["elapsed"]]
    # Every program grows as it starts, so growth counts only if it went on in the second half.
    halfway = own["memory"].iloc[(len(own) - 1) // 2]
    growing = bool(top["memory"] > 1.3 * halfway)
    limit = recording.info.get("memory_limit")
    limited = recording.info.get("memory_limit_source") == "cgroup"
    whose = "the limit is" if limited else "the machine has"
    sentence = (
        f"Host memory{f' on {top.node}' if host['node'].nunique() > 1 else ''} "
        + (f"rose from {quantity(own['memory'].iloc[0], 'B')} to " if growing else "was ")
        + quantity(top["memory"], "B")
        + (f"; {whose} {quantity(limit, 'B')}." if limit else ".")
    )
    used = top["memory"] / limit if limit else math.nan
    # Without a cgroup, a scheduler may still enforce a limit of its own, far below what the machine has.
    far_off = used < _FAR_FROM_HOST_LIMIT if limited else top["memory"] < _SMALLEST_HOST_LIMIT
    return _Level(sentence, full=used >= _NEAR_HOST_LIMIT, growing=growing and not far_off)
