"""MIG profiles, and what share of a board each one takes.

A driver lists a board's profiles only while MIG is on. For a whole GPU or a log, the table here serves.
Its names are from NVIDIA's MIG user guide and mig-parted, its figures from published `nvidia-smi mig -lgip` listings.
"""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from gpuwidget.devices import short_name
from gpuwidget.units import GIB, MIB

PROFILE = re.compile(r"(?:(?P<ci>\d)c\.)?(?P<gi>\d)g\.(?P<gb>\d+)gb(?:[+-][\w.]+)?", re.IGNORECASE)
_NAMED_SIZE = re.compile(r"\b(?!480|120)(\d+) ?GB?\b", re.IGNORECASE)  # a GH200's 480 or 120 GB are its CPU's
_SAME_SIZE = 0.08  # a B200 is sold as 192 GB and has 179 GiB


class Profile(NamedTuple):
    """A size of slice, with its memory in bytes."""

    name: str
    sm_count: int
    mem_total: int


class Model(NamedTuple):
    """A GPU that can be sliced, and its profiles from the smallest to the largest."""

    name: str
    pattern: str
    """Matches the names of its family, whose members differ in memory."""
    sm_count: int
    mem_total: int
    profiles: tuple[Profile, ...]
    estimated: bool = False
    """No full listing is published, so its slices' SMs or memory are scaled from a sibling's."""

    def share(self, profile: str) -> float | None:
        """The larger of a profile's compute and memory fractions of this GPU; None if it is no profile."""
        return _share(profile, int(self.profiles[-1].name[0]), self.mem_total)

    def offers(self, profile: str) -> bool:
        """Whether it has this profile, under any spelling. A suffix (+me) or a prefix (1c.) is ignored."""
        return self._size(profile) is not None

    def spelling(self, profile: str) -> str:
        """The profile under the name that nvidia-smi gives it. One that the model lacks is returned as it is.

        DCGM and Slurm round a slice's real memory, so their name can be a gigabyte or so lower.

        >>> find_model("NVIDIA H100 NVL").spelling("1g.11gb")
        '1g.12gb'
        """
        size = self._size(profile)
        return re.sub(r"\dg\.\d+gb", size.name, profile, flags=re.IGNORECASE) if size else profile

    def _size(self, profile: str) -> Profile | None:
        if not (parts := PROFILE.fullmatch(profile)):
            return None
        name = f"{parts['gi']}g.{parts['gb']}gb"
        rounded = (
            one
            for one in self.profiles
            if one.name[0] == parts["gi"] and -0.5 < int(parts["gb"]) - one.mem_total / GIB < 1
        )
        return next((one for one in self.profiles if one.name == name), None) or next(rounded, None)


def encode_profiles(profiles: Iterable[Profile]) -> str | None:
    """The profiles as the text that `Device.profiles` holds."""
    return " ".join(f"{p.name}:{p.sm_count}:{p.mem_total // MIB}" for p in profiles) or None


def _decode(text: str) -> tuple[Profile, ...]:
    cells = re.findall(r"([1-9]g\.\d+gb):([1-9]\d*):([1-9]\d*)", text)
    profiles = (Profile(name, int(sms), int(mib) * MIB) for name, sms, mib in cells)
    return tuple(sorted(profiles, key=lambda profile: (profile.name[0], profile.mem_total)))


def _model(name: str, pattern: str, sms: int, mib: int, profiles: str, *, estimated: bool = False) -> Model:
    """A row of the table. Each of `profiles` is written as name:SMs:MiB."""
    return Model(name, rf"\b{pattern}\b", sms, mib * MIB, _decode(profiles), estimated)


_H100 = r"H[18]00\b(?!.*NVL)"
_HOPPER_94 = (
    "1g.12gb:16:11008 1g.24gb:26:22144 2g.24gb:32:22144 3g.47gb:60:47488 4g.47gb:64:47488 7g.94gb:132:95360"
)
_HOPPER_96 = (
    "1g.12gb:16:11264 1g.24gb:26:23552 2g.24gb:32:23552 3g.48gb:60:47616 4g.48gb:64:47616 7g.96gb:132:95232"
)

# A name that gives no size means the first row that it matches.
# fmt: off
MODELS = (
    _model("A100 40GB", "A[18]00", 108, 40960,
        "1g.5gb:14:4864 1g.10gb:14:9856 2g.10gb:28:9856 3g.20gb:42:19968 4g.20gb:56:19968 7g.40gb:98:40192"),
    _model("A100 80GB", "A[18]00", 108, 81920,
        "1g.10gb:14:9856 1g.20gb:14:19968 2g.20gb:28:19968 3g.40gb:42:40192 4g.40gb:56:40192 7g.80gb:98:80384"),
    _model("A30", "A30", 56, 24576, "1g.6gb:14:5949 2g.12gb:28:11970 4g.24gb:56:24002"),
    _model("H100 PCIe", r"H[18]00\b.*PCIe", 114, 81559,
        "1g.10gb:14:9984 1g.20gb:14:20096 2g.20gb:30:20096 3g.40gb:46:40448 4g.40gb:62:40448 7g.80gb:114:81152"),
    _model("H100 NVL", r"H[18]00\b.*NVL", 132, 95830, _HOPPER_94),
    _model("H100 80GB", _H100, 132, 81559,
        "1g.10gb:16:9984 1g.20gb:26:20096 2g.20gb:32:20096 3g.40gb:60:40448 4g.40gb:64:40448 7g.80gb:132:81152"),
    _model("H100 94GB", _H100, 132, 95830, _HOPPER_94),
    _model("H100 96GB", _H100, 132, 97871, _HOPPER_96),
    _model("GH200 96GB", "GH200", 132, 97871, _HOPPER_96),
    _model("GH200 144GB", "GH200", 132, 146831,
        "1g.18gb:16:17920 1g.36gb:26:36096 2g.36gb:32:36096 3g.72gb:60:72704 4g.72gb:64:72704 7g.144gb:132:145920",
        estimated=True),
    _model("H20", "H20", 78, 97871,
        "1g.12gb:8:11264 1g.24gb:14:23552 2g.24gb:18:23552 3g.48gb:34:47616 4g.48gb:36:47616 7g.96gb:78:95232",
        estimated=True),
    _model("H200", "H200", 132, 143771,
        "1g.18gb:16:16384 1g.35gb:26:33280 2g.35gb:32:33280 3g.71gb:60:71424 4g.71gb:64:71424 7g.141gb:132:143360"),
    _model("B200", "B200", 148, 183359,
        "1g.23gb:18:20992 1g.45gb:30:45312 2g.45gb:36:45312 3g.90gb:72:91648 4g.90gb:72:91648 7g.180gb:148:182784"),
    _model("GB200", "GB200", 152, 189471,
        "1g.23gb:18:22528 1g.47gb:32:46592 2g.47gb:38:46592 3g.93gb:72:93696 4g.93gb:76:93696 7g.186gb:152:188416"),
    _model("B300", "B300", 148, 275040,
        "1g.34gb:18:31488 1g.67gb:30:67840 2g.67gb:36:67840 3g.135gb:72:137216 4g.135gb:72:137216 7g.269gb:148:274176",
        estimated=True),
    _model("GB300", "GB300", 152, 284208,
        "1g.35gb:18:33792 1g.70gb:32:69888 2g.70gb:38:69888 3g.139gb:72:140544 4g.139gb:76:140544 7g.278gb:152:282624",
        estimated=True),
    _model("RTX PRO 6000", "RTX PRO 6000", 188, 97887, "1g.24gb:46:24192 2g.48gb:94:48512 4g.96gb:188:97280"),
)
# fmt: on


def family_models(name: str | None) -> list[Model]:
    """Every model that a device's name could mean, the likeliest first. A size or a profile in it narrows them."""
    board, _, profile = (name or "").partition(" MIG ")
    models = list(_family(board))
    if size := _NAMED_SIZE.search(board):
        models = _of_size(models, int(size[1]) * GIB)[:1]
    return [model for model in models if model.offers(profile)] or models


def find_model(
    name: str | None,
    mem_total: float | None = None,
    listed: str | None = None,
    sm_count: float | None = None,
) -> Model | None:
    """The sliceable model of a device; None if there is none of this family and memory.

    `listed` is the board's `Device.profiles`, which wins over the table. A slice's memory is ignored.
    """
    board, is_slice, _ = (name or "").partition(" MIG ")
    memory = mem_total if mem_total and math.isfinite(mem_total) and not is_slice else None
    known = next(iter(_of_size(_family(board), memory) if memory else family_models(name)), None)
    profiles = _decode(listed) if isinstance(listed, str) else ()
    if not profiles:
        return known
    sms = sm_count if sm_count and math.isfinite(sm_count) else known.sm_count if known else 0
    return Model(
        name=known.name if known else short_name(board),
        pattern=re.escape(board),
        sm_count=max(int(sms), profiles[-1].sm_count),
        mem_total=int(memory or profiles[-1].mem_total),
        profiles=profiles,
    )


def gpu_share(
    profile: str, board_name: str | None = None, board_memory: float | None = None, listed: str | None = None
) -> float | None:
    """The larger of a profile's compute and memory fractions of its board; None if it is no profile."""
    board = (board_name or "").partition(" MIG ")[0]
    if model := find_model(board if board_memory else f"{board} MIG {profile}", board_memory, listed):
        return model.share(profile)
    if board_memory:
        return _share(profile, 7, board_memory)
    # The board is unknown, so give the smallest share that this profile takes of any model that offers it.
    shares = filter(None, (model.share(profile) for model in MODELS if model.offers(profile)))
    return min(shares, default=_share(profile, 7, None))


def kubernetes_resource(profile: str) -> str:
    """The name by which a pod asks for a MIG profile, or for a "whole" GPU.

    >>> kubernetes_resource("1g.10gb+me")
    'nvidia.com/mig-1g.10gb.me'
    """
    return "nvidia.com/gpu" if profile == "whole" else f"nvidia.com/mig-{profile.replace('+', '.')}"


@lru_cache(maxsize=64)
def _family(board: str) -> tuple[Model, ...]:
    return tuple(model for model in MODELS if re.search(model.pattern, board, re.IGNORECASE))


def _of_size(models: Iterable[Model], size: float) -> list[Model]:
    near = [model for model in models if abs(size / model.mem_total - 1) < _SAME_SIZE]
    return sorted(near, key=lambda model: abs(size - model.mem_total))


def _share(profile: str, compute_slices: int, memory: float | None) -> float | None:
    parts = PROFILE.fullmatch(profile)
    if not parts or not int(parts["gi"]):
        return None
    slices = int(parts["gi"])
    # A board's memory is dealt out in eighths. Without the board's size, assume the fewest eighths that the
    # profile can have: four for a 3g, and otherwise one for each compute slice.
    eighths = round(8 * int(parts["gb"]) * GIB / memory) if memory else 4 if slices == 3 else slices
    return min(1.0, max(slices / compute_slices, eighths / 8)) * int(parts["ci"] or slices) / slices
