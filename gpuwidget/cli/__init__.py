"""The `gpuwidget` command. Each command imports what it needs when it runs, so that the others start fast."""

import sys

import click

from gpuwidget import __version__
from gpuwidget.cli.compare import compare
from gpuwidget.cli.demo import demo
from gpuwidget.cli.devices import devices
from gpuwidget.cli.doctor import doctor
from gpuwidget.cli.export import export
from gpuwidget.cli.record import record
from gpuwidget.cli.runs import runs
from gpuwidget.cli.summary import summary
from gpuwidget.cli.top import top
from gpuwidget.cli.trial import trial
from gpuwidget.errors import Error, naming_shortage, tell
from gpuwidget.streams import forgiving_streams, naming_full_stdout
from gpuwidget.threads import one_blas_thread


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gpuwidget")
@click.pass_context
def gpuwidget(context: click.Context) -> None:
    """Watch, record and compare GPUs and MIG slices."""
    if context.invoked_subcommand in ("summary", "export", "compare", "runs", "top"):  # they start no program
        context.with_resource(one_blas_thread())


gpuwidget.add_command(demo)
gpuwidget.add_command(devices)
gpuwidget.add_command(doctor)
gpuwidget.add_command(record)
gpuwidget.add_command(top)
gpuwidget.add_command(summary)
gpuwidget.add_command(compare)
gpuwidget.add_command(runs)
gpuwidget.add_command(trial)
gpuwidget.add_command(export)


def main() -> None:
    """Run the command line. An expected failure prints one line, and the exit status is then 1."""
    with forgiving_streams():
        try:
            with naming_shortage("Cannot go on"), naming_full_stdout():
                gpuwidget(prog_name="gpuwidget")
        except Error as error:
            tell(" ".join(str(error).splitlines()))
            sys.exit(1)
