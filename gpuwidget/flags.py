"""The flags that the commands and the magics share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from gpuwidget.errors import Error
from gpuwidget.options import SIMULATIONS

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

privacy_options = _together(
    click.option(
        "--text/--no-text", default=True, help="Store the command or the cell's first line (the default)."
    ),
    click.option(
        "--stacks/--no-stacks", default=True, help="Sample the program's Python stack (the default)."
    ),
    click.option(
        "--instrument/--no-instrument",
        default=True,
        help="Count steps in torch, its trainers and tqdm (the default).",
    ),
)

recording_options = _together(
    click.option("--label", help="The run's name in comparisons (default: the file's stem)."),
    click.option(
        "--tag", "tags", multiple=True, metavar="KEY=VALUE", help="A note to store; may be repeated."
    ),
    privacy_options,
)

PROMETHEUS_FLAGS = {
    "labels": "Only the Prometheus series with these labels, as in pod=train-0,namespace=ml.",
    "start": 'Where to begin on a Prometheus server, as in -2h or "2026-03-14 09:00".',
    "end": "Where to stop on a Prometheus server (default: now).",
}

source_options = _together(
    click.option("--duration", type=float, help="The run's length in seconds, for a log without timestamps."),
    click.option("--columns", help="The names of a log's columns, if its header is missing or unclear."),
    click.option("--gpu", help='The GPU model, such as "A100 40GB", if the log does not name it.'),
    click.option("--profile", help="The MIG profile, such as 3g.20gb, if the log does not name it."),
    click.option("--label", help="The run's name (default: its own, or the file's stem)."),
    *(click.option(f"--{name}", help=meaning) for name, meaning in PROMETHEUS_FLAGS.items()),
)
"""The keywords of `load` that `sampling_options` lacks."""

log_hints = _together(
    click.option("--devices", help="Only these devices, by number or UUID, separated by commas."),
    click.option("--interval", type=float, help="Seconds between samples, for a log without timestamps."),
    source_options,
)
"""The keywords of `load`."""


def parse_tags(tags: tuple[str, ...]) -> dict[str, str]:
    """The values of --tag, by key."""
    if any("=" not in tag for tag in tags):
        raise Error("Write each tag as --tag KEY=VALUE.")
    return dict(tag.split("=", 1) for tag in tags)
