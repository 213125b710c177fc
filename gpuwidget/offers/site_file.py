"""Finds, reads and checks the site's gpuwidget.toml."""

import math
import os
import shlex
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from gpuwidget.errors import Error
from gpuwidget.offers.model import Offer, Site
from gpuwidget.profiles import PROFILE

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

NAME = "gpuwidget.toml"
VARIABLE = "GPUWIDGET_CONFIG"


class SiteFile(NamedTuple):
    """A site file."""

    path: Path
    place: str
    """Where the file is, in words that name no user."""


def find_site_file() -> SiteFile | None:
    """$GPUWIDGET_CONFIG, else the first gpuwidget.toml in the user's, environment's or system's folders."""
    if named := os.environ.get(VARIABLE):
        return SiteFile(Path(named).expanduser(), f"${VARIABLE}")
    system = [*platformdirs.site_config_dir(multipath=True).split(os.pathsep), "/etc"]
    folders = [
        (platformdirs.user_config_dir(), "the user's"),
        (f"{sys.prefix}/etc", "the environment's"),
        *((folder, "the system's") for folder in system),
    ]
    candidates = (SiteFile(Path(folder, NAME), f"{whose} {NAME}") for folder, whose in folders)
    return next((found for found in candidates if os.access(found.path, os.F_OK)), None)


def site_file() -> Site:
    """What the site file says; an empty Site if there is none. Slurm is not asked."""
    found = find_site_file()
    if found is None:
        return Site()
    try:
        return _site(tomllib.loads(found.path.read_text("utf-8-sig")), found.path)
    except OSError as error:
        raise Error(f"Cannot read the site file {found.path}: {error.strerror}.") from error
    except ValueError as error:
        raise Error(f"The site file {found.path} is wrong: {error}.") from error


def _site(content: dict[str, Any], path: Path) -> Site:
    _only(content, ("currency", "offer", "thresholds"), "")
    offers, thresholds = content.get("offer", []), content.get("thresholds", {})
    if not isinstance(offers, list) or not all(isinstance(offer, dict) for offer in offers):
        raise ValueError("write each offer as a table under [[offer]]")
    if not isinstance(thresholds, dict):
        raise ValueError("write thresholds as a table under [thresholds]")
    return Site(
        offers=tuple(_offer(offer, f" of offer {number}") for number, offer in enumerate(offers, 1)),
        currency=_text(content, "currency", ""),
        thresholds={name: _number(value, f"thresholds.{name}") for name, value in thresholds.items()},
        origin="file" if "offer" in content else None,
        path=path,
    )


def _offer(table: dict[str, Any], where: str) -> Offer:
    _only(table, ("gpu", "profile", "price", "sbatch"), where)
    gpu, profile, sbatch = (_text(table, key, where) for key in ("gpu", "profile", "sbatch"))
    if not gpu:
        raise ValueError(f'gpu{where} is missing; name the model, as in gpu = "A100 80GB"')
    if profile is not None and not PROFILE.fullmatch(profile):
        raise ValueError(f"profile{where} must be like 3g.40gb, or left out for a whole GPU; got {profile!r}")
    if sbatch is not None and not _are_options(sbatch):
        raise ValueError(f'sbatch{where} must be options, as in "--gres=gpu:a100:1"; got {sbatch!r}')
    price = _number(table["price"], f"price{where}") if "price" in table else None
    return Offer(gpu=gpu, profile=profile and profile.lower(), price=price, sbatch=sbatch)


def _are_options(text: str) -> bool:
    try:
        return text.startswith("-") and bool(shlex.split(text))
    except ValueError:
        return False


def _only(table: dict[str, Any], keys: Collection[str], where: str) -> None:
    for key in table:
        if key not in keys:
            raise ValueError(f"the key {key!r}{where} is unknown; the keys are {', '.join(keys)}")


def _text(table: dict[str, Any], key: str, where: str) -> str | None:
    value = table.get(key)
    if value is not None and not (isinstance(value, str) and value.isprintable()):
        raise ValueError(f"{key}{where} must be one line of text in quotes; got {value!r}")
    return value and value.strip()


def _number(value: Any, key: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{key} must be a number, 0 or more; got {value!r}")
    return value
