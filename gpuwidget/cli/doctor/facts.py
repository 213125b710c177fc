"""The facts of `gpuwidget doctor`. They name no host, user, path, process or UUID, so they are safe to paste."""

import os
import platform
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from typing import Any

from gpuwidget import __version__
from gpuwidget.analysis.thresholds import default_thresholds
from gpuwidget.cache import log_path
from gpuwidget.cli.doctor.front_end import check_front_end
from gpuwidget.cli.survey import Survey, ordinals, program_name, title
from gpuwidget.devices import Note
from gpuwidget.journal.state import DeviceState
from gpuwidget.metrics import METRICS
from gpuwidget.offers import site_report
from gpuwidget.options import Options
from gpuwidget.sources.dcgm import advice
from gpuwidget.sources.reasons import ASK_AN_ADMINISTRATOR, NOT_REPORTED

_SOURCES = {"nvml": "nvidia", "amd": "amd", "intel": "intel"}
_PACKAGES = ("nvidia-ml-py", "ipywidgets", "anywidget", "bqplot")
_DEVICE_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "ZE_FLAT_DEVICE_HIERARCHY",
)
# What to do about a missing metric, by the code of its reason, where the source gives no remedy itself.
_REMEDIES = {
    "gpm_off": "Leave out --no-gpm.",
    "no_permission": "Ask your site for access; a container may need NVIDIA_MIG_MONITOR_DEVICES=all.",
    "too_old": "Ask your site for a newer driver.",
    "asleep": "Run something on the GPU, then look again.",
    "hung": ASK_AN_ADMINISTRATOR,
    "impossible": "Look again. If it lasts, the sensor or the driver is faulty.",
    "warming_up": "Look again; a recording has it after a moment.",
    "of_the_board": "Read it on the board's row.",
    "see_slices": "Read it on the slices' rows.",
    "not_under_mig": "Use engine_active and sm_active, on the slice.",
    "second_die": "Read it on the first die, with --devices all if that is not yours.",
    "dcgm_fails": "Run `dcgmi dmon -e 1002 -c 3` yourself, and show your site what it prints.",
}
_NO_REMEDY = "There is none on this hardware and driver."


def gather_facts(options: Options) -> dict[str, Any]:
    """Read the devices once and look at the installation. The result is plain data that JSON can hold."""
    survey = Survey(options)
    front_end = check_front_end()
    explained = {*_SOURCES, "dcgm"}
    report = {
        "software": _software(),
        "environment": {name: os.environ[name] for name in _DEVICE_VARIABLES if name in os.environ},
        "in_slurm_job": "SLURM_JOB_ID" in os.environ,
        "sources": [*(_source(name, survey) for name in _SOURCES), _dcgm(options, survey)],
        "devices": [_device(state, survey) for state in survey.devices],
        "notices": [
            *(message for key, (message, _) in survey.notices.items() if key not in explained),
            *survey.journal_state.unmatched(),
        ],
        "front_end": front_end._asdict() | {"extensions": [e._asdict() for e in front_end.extensions]},
    }
    hosts = {socket.gethostname(), *(state.device.node for state in survey.devices)}
    anonymous = {
        key: _anonymous(value, hosts) if key != "front_end" else value for key, value in report.items()
    }
    return anonymous | {"site": site_report(default_thresholds), "log": _log()}


def _log() -> dict[str, Any]:
    """The log of our child processes. Its path starts with ~ or a variable, so that it names no user."""
    folder = "$XDG_CACHE_HOME" if os.environ.get("XDG_CACHE_HOME") else "~/.cache"
    path = log_path()
    return {"path": f"{folder}/gpuwidget/{path.name}", "bytes": path.stat().st_size if path.exists() else 0}


def _software() -> dict[str, str | None]:
    # What follows a kernel's version number can name the site that built it.
    release = re.split(r"[^\d.]", platform.release())[0]
    versions: dict[str, str | None] = {
        "gpuwidget": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {release} {platform.machine()}",
    }
    for package in _PACKAGES:
        versions[package] = None
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _source(name: str, survey: Survey) -> dict[str, Any]:
    if name in survey.notices:
        message, absent = survey.notices[name]
        return {"name": name, "status": "absent" if absent else "fails", "detail": message}
    if not survey.journal_state.sampling:
        return {"name": name, "status": "fails", "detail": "The sampler did not get as far as a reading."}
    count = sum(state.device.vendor == _SOURCES[name] for state in survey.devices)
    driver = survey.journal_state.drivers.get(name)
    detail = f"{count} device(s){f', driver {driver}' if driver else ''}."
    return {"name": name, "status": "works", "detail": detail}


def _dcgm(options: Options, survey: Survey) -> dict[str, Any]:
    notes = [note for state in survey.devices if state.chosen for note in state.notes.values()]
    if "dcgm" in survey.notices:
        status, detail = "fails", survey.notices["dcgm"][0]
    elif any(note.source == "dcgm" and not note.reason for note in notes):
        status, detail = "works", "dcgmi gives activity counters."
    elif any(note.source == "dcgm" for note in notes):
        status, detail = "fails", "dcgmi runs, but has given no values."
    elif options.dcgm or not any(note.code == "needs_dcgm" for note in notes):
        status, detail = "unused", "None of your devices needs it."
    elif advice.is_installed():
        status, detail = "off", "It would help here. Try it with `gpuwidget doctor --dcgm`."
    else:
        status, detail = "absent", "It would help here, but dcgmi is not on PATH."
    return {"name": "dcgm", "status": status, "detail": detail}


def _device(state: DeviceState, survey: Survey) -> dict[str, Any]:
    device = state.device
    values = survey.values.get(device.id, {})
    missing: dict[tuple[str, str], list[str]] = {}
    for name in METRICS:
        if name not in values and (name != "awake" or device.vendor == "intel"):
            missing.setdefault(_cause_and_remedy(state.notes.get(name)), []).append(name)
    return {
        "title": title(device),
        "kind": device.kind,
        "vendor": device.vendor,
        "name": device.name,
        "mine": device.mine,
        "ordinals": ordinals(device),
        "known_as": program_name(device),
        "why": device.why,
        "watched": state.chosen,
        "problem": state.problem,
        "readable": {
            name: {"source": note.source, "scope": note.scope}
            for name, note in state.notes.items()
            if name in values
        },
        "missing": [
            {"metrics": names, "reason": cause, "remedy": remedy}
            for (cause, remedy), names in missing.items()
        ],
    }


def _cause_and_remedy(note: Note | None) -> tuple[str, str]:
    if note is None or not note.reason:
        return NOT_REPORTED, _NO_REMEDY
    if note.remedy:
        return note.reason.removesuffix(f" {note.remedy}"), note.remedy
    return note.reason, _REMEDIES.get(note.code or "", _NO_REMEDY)


def _anonymous(value: Any, hosts: Iterable[str]) -> Any:
    """`value` without the UUIDs, paths and host names that variables and other programs' messages can hold."""
    if isinstance(value, dict):
        return {key: _anonymous(entry, hosts) for key, entry in value.items()}
    if isinstance(value, list):
        return [_anonymous(entry, hosts) for entry in value]
    if not isinstance(value, str):
        return value
    value = re.sub(r"\b(GPU|MIG)-(?!GPU-)[0-9a-fA-F][0-9a-fA-F-]*", r"\1-…", value)
    value = re.sub(r"(?<![\w…/])/[\w.@/-]+", "<path>", value)
    # A single word is left alone: it is a kind or a vendor, even if a host is also called "gpu" or "intel".
    if " " in value:
        for host in hosts:
            value = re.sub(rf"(?<![\w-]){re.escape(host)}(?![\w-])", "<host>", value)
    return value
