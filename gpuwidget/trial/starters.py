"""Tells whether the script that started the measured program may start more after it, as a loop over seeds does."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

_STARTS_ONE = re.compile(
    r"torchrun|pt_elastic|accelerate|deepspeed|torch\.distributed\.(run|launch)|accelerate\.commands\.\w+"
    r"|deepspeed\.launcher\.\w+|mpirun|mpiexec\S*|orterun|prte\w*|hydra_\w+|time|timeout"
    r"|uv|poetry|pixi|conda|mamba|micromamba|(?i:apptainer|singularity).*|starter\S*"
)
"""Launchers that end when their one command does."""
_SHELL = re.compile(r"(ba|da|z|k)?sh")
_REPEATS = re.compile(r"^\s*(for|while|until)\s|\b(xargs|parallel)\s")
_STARTS_A_PROGRAM = re.compile(
    r"\b(python[\d.]*|torchrun|accelerate|deepspeed|mpirun|bash|sh)\s|\.(py|sh)\b|^\s*\./"
)


def script_with_more_to_start(workers: Collection[int]) -> str | None:
    """The name of a script between this process and the `workers` that may go on once they end; else None."""
    for pid in workers:
        with suppress(psutil.Error):
            child = psutil.Process(pid)
            for parent in child.parents():
                if parent.pid == os.getpid():
                    break
                if parent.pid not in workers and (name := _if_it_goes_on(parent, _words(child))):
                    return name
                child = parent
    return None


def _words(process: psutil.Process) -> list[str]:
    """Its program and arguments, without the flags."""
    return [word for word in process.cmdline() if not word.startswith("-")] or [process.name()]


def _if_it_goes_on(parent: psutil.Process, child: Sequence[str]) -> str | None:
    words = _words(parent)
    names = [Path(word).name for word in words[:2]]
    if any(map(_STARTS_ONE.fullmatch, names)):
        return None
    if not _SHELL.fullmatch(names[0]):
        return names[-1] if names[-1].endswith(".py") else names[0]
    if any(re.fullmatch("-[a-z]*c", word) for word in parent.cmdline()[:3]):
        return f"{names[0]} -c" if _starts_more(words[1], child) else None
    for word in words[1:]:
        with suppress(OSError):
            text = Path(parent.cwd(), word).read_text(errors="replace")
            return Path(word).name if _starts_more(text, child) else None
    return names[0]


def _starts_more(script: str, running: Sequence[str]) -> bool:
    """Whether a shell script may repeat the `running` command, or has another program after it."""
    commands = re.split(r"\n|;|&&|\|\|", re.sub(r"(?m)(^|\s)#.*|\\\n", " ", script))
    name = next((Path(word).name for word in running if word.endswith((".py", ".sh"))), None)
    starting = [number for number, command in enumerate(commands) if _STARTS_A_PROGRAM.search(command)]
    own = next(
        (number for number in starting if name and name in commands[number]), min(starting, default=None)
    )
    before = commands if own is None else commands[: own + 1]
    open_loops = sum(bool(_REPEATS.search(one)) - (one.split()[:1] == ["done"]) for one in before)
    # A loop after it may call a function that holds it.
    later = [] if own is None else commands[own + 1 :]
    return open_loops > 0 or any(_STARTS_A_PROGRAM.search(one) or _REPEATS.search(one) for one in later)
