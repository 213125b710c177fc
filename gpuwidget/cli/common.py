"""Options and output that several commands share."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from gpuwidget.errors import Error
from gpuwidget.options import SIMULATIONS

JSON_VERSION = 1

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")

counter_options = _together(
    click.option("--gpm/--no-gpm", default=True, help="Read GPM counters on Hopper and later (the default)."),
    click.option(
        "--dcgm", is_flag=True, help="Also run dcgmi, for activity on A100 and A30. Locks out profilers."
    ),
)

device_options = _together(
    click.option(
        "--devices", default="mine", show_default=True, help='"mine", "all", CUDA ordinals or UUIDs.'
    ),
    counter_options,
    click.option(
        "--simulate",
        type=click.Choice(SIMULATIONS),
        is_flag=False,
        flag_value=SIMULATIONS[0],
        help="Use made-up devices, marked as such.",
    ),
    click.option("--job", help='Sample every node of this Slurm job, or of the "current" one.'),
    click.option("--hosts", help="Sample these hosts over ssh, separated by commas."),
)

sampling_options = _together(
    device_options,
    click.option("--interval", type=float, default=1.0, show_default=True, help="Seconds between samples."),
)
"""The keywords of `check_options`."""

recording_options = _together(
    click.option("--label", help="The run's name in comparisons (default: the file's stem)."),
    click.option(
        "--tag", "tags", multiple=True, metavar="KEY=VALUE", help="A note to store; may be repeated."
    ),
    click.option(
        "--text/--no-text", default=True, help="Store the command or the cell's first line (the default)."
    ),
)

log_hints = _together(
    click.option("--interval", type=float, help="Seconds between samples, for a log without timestamps."),
    click.option("--duration", type=float, help="The run's length in seconds, for a log without timestamps."),
    click.option("--columns", help="The --query-gpu string, for an nvidia-smi log without a header."),
    click.option("--gpu", help='The GPU model, such as "A100 40GB", if the log does not name it.'),
    click.option("--profile", help="The MIG profile, such as 3g.20gb, if the log does not name it."),
    click.option("--label", help="The run's name (default: its own, or the file's stem)."),
)
"""The keywords of `load`."""


def parse_tags(tags: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in tag for tag in tags):
        raise Error("Write each tag as --tag KEY=VALUE.")
    return dict(tag.split("=", 1) for tag in tags)


def json_text(**content: Any) -> str:
    """Every JSON output carries a version, and gives what is unknown as null."""
    return json.dumps(_plain({"version": JSON_VERSION, **content}), indent=2, default=str)


def print_json(**content: Any) -> None:
    click.echo(json_text(**content))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress(message: str) -> Iterator[None]:
    """Show that long work is under way, on a terminal only."""
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(message)):
        yield
