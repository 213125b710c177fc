"""Output that several commands share."""

import json
from typing import Any

import click

from gpuwidget.text import storable

JSON_VERSION = 1


def json_text(**content: Any) -> str:
    """A command's result as JSON. It always carries a version, and gives what is unknown as null."""
    return json.dumps(storable({"version": JSON_VERSION, **content}, keep_infinity=False), indent=2)


def print_json(**content: Any) -> None:
    """Print `json_text(**content)` to standard output."""
    click.echo(json_text(**content))
