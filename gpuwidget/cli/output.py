"""What the commands share in writing their results: JSON, and the checks on an output file's name."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gpuwidget.errors import Error
from gpuwidget.text import storable

JSON_VERSION = 1


def json_text(**content: Any) -> str:
    """A command's result as JSON. It always carries a version, and gives what is unknown as null."""
    return json.dumps(storable({"version": JSON_VERSION, **content}, keep_infinity=False), indent=2)


def print_json(**content: Any) -> None:
    """Print `json_text(**content)` to standard output."""
    click.echo(json_text(**content))


def format_of(output: str, formats: Sequence[str]) -> str:
    """The one of `formats` that the output's suffix names."""
    suffix = Path(output).suffix.lower().removeprefix(".")
    if suffix not in formats:
        raise Error(f"Cannot tell a format from {output!r}; end it in one of .{', .'.join(formats)}.")
    return suffix


def refuse_overwriting(files: Sequence[str], output: str) -> None:
    """Raise Error if the output is one of the files that are being read."""
    if Path(output).resolve() in {Path(file).resolve() for file in files}:
        raise Error(f"{output!r} is also being read; write to another file.")
