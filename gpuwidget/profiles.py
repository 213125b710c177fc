"""MIG profiles, and what share of a board each one takes.

A live device reports its own SM count and memory. This table serves logs, forecasts, and boards that
refuse to tell. Its figures are from NVIDIA's MIG user guide and published `nvidia-smi mig -lgip` listings.
"""

import re
from typing import NamedTuple

from gpuwidget.units import GIB, MIB


class Profile(NamedTuple):
    name: str
    sm_count: int
    mem_total: int


class Model(NamedTuple):
    name: str
    pattern: str
    sm_count: int
    mem_total: int
    profiles: tuple[Profile, ...]
    compute_slices: int = 7


def _model(name: str, pattern: str, sms: int, mib: int, profiles: str, slices: int = 7) -> Model:
    cells = (entry.split(":") for entry in profiles.split())
    return Model(
        name, pattern, sms, mib * MIB, tuple(Profile(n, int(s), int(m) * MIB) for n, s, m in cells), slices
    )


MODELS = (
    _model(
        "A100 80GB",
        r"\bA[18]00\b.*80\s?GB",
        108,
        81920,
        "1g.10gb:14:9856 1g.20gb:14:19968 2g.20gb:28:19968 3g.40gb:42:40192 4g.40gb:56:40192 7g.80gb:98:80384",
    ),
    _model(
        "A100 40GB",
        r"\bA[18]00\b",
        108,
        40960,
        "1g.5gb:14:4864 1g.10gb:14:9856 2g.10gb:28:9856 3g.20gb:42:19968 4g.20gb:56:19968 7g.40gb:98:40192",
    ),
    _model("A30", r"\bA30\b", 56, 24576, "1g.6gb:14:5949 2g.12gb:28:11970 4g.24gb:56:24002", slices=4),
    _model(
        "H100 PCIe",
        r"\bH[18]00\b.*PCIe",
        114,
        81559,
        "1g.10gb:14:9984 1g.20gb:14:20096 2g.20gb:30:20096 3g.40gb:46:40448 4g.40gb:62:40448 7g.80gb:114:81152",
    ),
    _model(
        "H100 NVL",
        r"\bH100\b.*NVL",
        132,
        95830,
        "1g.12gb:16:11008 1g.24gb:26:22144 2g.24gb:32:22144 3g.47gb:60:47488 4g.47gb:64:47488 7g.94gb:132:95360",
    ),
    _model(
        "H100 80GB",
        r"\bH[18]00\b(?!.*NVL)",
        132,
        81559,
        "1g.10gb:16:9984 1g.20gb:26:20096 2g.20gb:32:20096 3g.40gb:60:40448 4g.40gb:64:40448 7g.80gb:132:81152",
    ),
    _model(
        "H200",
        r"\bH200\b",
        132,
        143771,
        "1g.18gb:16:16384 1g.35gb:26:33280 2g.35gb:32:33280 3g.71gb:60:71424 4g.71gb:64:71424 "
        "7g.141gb:132:143360",
    ),
    _model(
        "B200",
        r"\bB200\b",
        148,
        183359,
        "1g.23gb:18:20992 1g.45gb:30:45312 2g.45gb:36:45312 3g.90gb:72:91648 4g.90gb:72:91648 "
        "7g.180gb:148:182784",
    ),
)

PROFILE = re.compile(r"(?:(?P<ci>\d)c\.)?(?P<gi>\d)g\.(?P<gb>\d+)gb(?:[+-][\w.]+)?", re.IGNORECASE)


def find_model(name: str | None, mem_total: float | None = None) -> Model | None:
    """The MIG-capable model that a device name means. Memory tells the two A100s apart."""
    board = (name or "").partition(" MIG ")[0] + (" 80GB" if mem_total and mem_total > 60 * GIB else "")
    return next((model for model in MODELS if re.search(model.pattern, board, re.IGNORECASE)), None)


def gpu_share(profile: str, board_name: str | None = None, board_memory: float | None = None) -> float | None:
    """The larger of a profile's compute and memory fractions; None if it is no profile."""
    parts = PROFILE.fullmatch(profile)
    if not parts:
        return None
    slices, gigabytes = int(parts["gi"]), int(parts["gb"])
    model = find_model(board_name, board_memory)
    if model is None and gigabytes == 6 * slices:
        model = find_model("A30")  # no board of seven slices has a profile of these sizes
    total = board_memory or (model.mem_total if model else None)
    # Memory is dealt in eighths. A 3g always has four; without the board's size the rest get their minimum.
    eighths = round(8 * gigabytes * GIB / total) if total else 4 if slices == 3 else slices
    share = min(1.0, max(slices / (model.compute_slices if model else 7), eighths / 8))
    return share * int(parts["ci"] or slices) / slices
