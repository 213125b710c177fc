"""Whether Jupyter's front end has the widget extensions. It often runs from another environment than ours."""

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# The lab extension, and the package that installs it.
_EXTENSIONS = {
    "@jupyter-widgets/jupyterlab-manager": "jupyterlab_widgets",
    "anywidget": "anywidget",
    "bqplot": "bqplot",
    "bqscales": "bqscales",
}
_SIDEBAR = "gpuwidget"
_SERVERS = ("jupyter-lab", "jupyter-notebook", "jupyterhub-singleuser", "jupyter-labhub", "voila")
_SERVER_MODULES = ("jupyterlab", "notebook", "jupyterhub.singleuser", "voila")


class Extension(NamedTuple):
    """A lab extension as the server has it. `problem` is None if it will work with this kernel."""

    name: str
    version: str | None
    problem: str | None


class FrontEnd(NamedTuple):
    """What was found, and what to install if anything is wrong."""

    server: str | None
    """How the server was found; None if there is none, as under VS Code or on a compute node."""
    extensions: list[Extension]
    remedy: str | None


def check_front_end() -> FrontEnd:
    """Compare the extensions of the Jupyter server's environment with those that this environment expects."""
    server, prefix, environment = _find_server()
    ours = [Path(sys.prefix, "share/jupyter")]
    theirs = _data_folders(prefix, environment)
    has_own_scales = _series(_version("bqplot", theirs) or "") == "0.5"  # that of bqplot 0.12
    needed = [name for name in _EXTENSIONS if not (name == "bqscales" and has_own_scales)]
    extensions = [_check(name, _version(name, theirs), _version(name, ours)) for name in needed]
    packages = " ".join(_EXTENSIONS[extension.name] for extension in extensions if extension.problem)
    remedy = (
        f"Install {packages} where Jupyter itself runs, at the kernel's versions (pip install --user works "
        "on most hubs), then restart Jupyter."
    )
    # Any release of the sidebar shows any other's panels, since both read the journal.
    sidebar = _check(_SIDEBAR, _version(_SIDEBAR, theirs), None)
    no_sidebar = (
        "For the sidebar, install gpuwidget where Jupyter itself runs, as you did for the kernel, and restart "
        "Jupyter. Until then, gw.watch() shows the panel under its cell."
    )
    remedies = filter(None, (packages and remedy, sidebar.problem and no_sidebar))
    return FrontEnd(server, [*extensions, sidebar], " ".join(remedies) or None)


def _find_server() -> tuple[str | None, Path, dict[str, str]]:
    """The server that started us, from a cell or its terminal, else the one that the user would start."""
    for parent in psutil.Process().parents():
        with suppress(psutil.Error):
            if prefix := _server_prefix(parent.cmdline()):
                return "the running server", prefix, parent.environ()
    if program := next(filter(None, map(shutil.which, _SERVERS)), None):
        return "the server on PATH", Path(program).resolve().parent.parent, dict(os.environ)
    beside_us = any(Path(sys.prefix, "bin", name).exists() for name in _SERVERS)
    return "the server in this environment" if beside_us else None, Path(sys.prefix), dict(os.environ)


def _server_prefix(command: list[str]) -> Path | None:
    for word in command[:2]:
        if Path(word).name in _SERVERS:
            return Path(shutil.which(word) or word).resolve().parent.parent
    if command[1:2] == ["-m"] and command[2:3] and command[2] in _SERVER_MODULES:
        # Not resolved: a virtual environment's python is a link to the one that it was made from.
        return Path(shutil.which(command[0]) or command[0]).parent.parent
    return None


def _data_folders(prefix: Path, environment: dict[str, str]) -> list[Path]:
    shared = Path(environment.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return [
        *map(Path, filter(None, environment.get("JUPYTER_PATH", "").split(os.pathsep))),
        prefix / "share/jupyter",
        Path(environment.get("JUPYTER_DATA_DIR") or shared / "jupyter"),
        Path("/usr/local/share/jupyter"),
        Path("/usr/share/jupyter"),
    ]


def _version(extension: str, folders: list[Path]) -> str | None:
    for folder in folders:
        with suppress(OSError, ValueError, KeyError):
            manifest = folder / "labextensions" / extension / "package.json"
            return str(json.loads(manifest.read_bytes())["version"])
    return None


def _check(name: str, found: str | None, wanted: str | None) -> Extension:
    if found is None:
        return Extension(name, None, "missing")
    fits = wanted is None or _series(found) == _series(wanted)
    return Extension(name, found, None if fits else f"the kernel expects {wanted}")


def _series(version: str) -> str:
    """The part in which compatible releases agree: the major number, and below 1.0 the minor too."""
    series = re.match(r"(0\.)?\d+", version)
    return series[0] if series else version
