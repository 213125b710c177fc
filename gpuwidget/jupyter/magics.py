"""`%gpuwatch` and `%%gpurecord`, which take the command line's options."""

import ast
import shlex
from itertools import takewhile
from types import CodeType
from typing import Any

import click

from gpuwidget.flags import parse_tags, privacy_options, recording_options, sampling_options, source_options
from gpuwidget.jupyter.panel import Panel
from gpuwidget.jupyter.watch import watch
from gpuwidget.recording.recorder import record


@click.command("%gpuwatch")
@click.argument("source", required=False)
@click.option(
    "--dock/--inline", default=True, help="Show it beside the cells (the default), or under this one."
)
@sampling_options
@privacy_options
@source_options
def _watch_line() -> None:
    """Show my GPUs live, or the recording or log SOURCE.

    With a log, --interval gives the seconds between its samples, and --devices picks among its devices.
    """


@click.command("%%gpurecord")
@click.argument("path", metavar="FILE")
@recording_options
@sampling_options
def _record_line() -> None:
    """Record this cell to FILE, and summarise it."""


def _parse(command: click.Command, line: str) -> dict[str, Any] | None:
    """The options that the line gives, or None if it asked for help."""
    from IPython.core.error import UsageError

    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""  # shlex would also take the # of run#1 for a comment
    try:
        arguments = list(takewhile(lambda word: not word.startswith("#"), words))
        context = command.make_context(command.name, arguments)
    except click.exceptions.Exit:
        return None
    except click.ClickException as error:
        raise UsageError(f"{error.format_message()} Try {command.name} --help.") from None
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    typed = click.core.ParameterSource.COMMANDLINE
    return {
        name: value for name, value in context.params.items() if context.get_parameter_source(name) == typed
    }


def load_ipython_extension(shell: Any) -> None:
    """Register `%gpuwatch` and `%%gpurecord`. IPython calls this when the extension is loaded.

    Example:
        %load_ext gpuwidget
        %gpuwatch --devices all
    """

    def gpuwatch(line: str) -> Panel | None:
        """Show my GPUs live, or a recording or log. `%gpuwatch --help` lists the options."""
        options = _parse(_watch_line, line)
        return None if options is None else watch(**options)

    def gpurecord(line: str, cell: str) -> Any:
        """Record this cell to a file. `%%gpurecord --help` lists the options."""
        from gpuwidget.report.summary import summary_text

        options = _parse(_record_line, line)
        if options is None:
            return None
        body, value = _compile(shell, cell)
        with record(tags=parse_tags(options.pop("tags", ())), **options) as recorder:
            exec(body, shell.user_global_ns, shell.user_ns)
            result = value and eval(value, shell.user_global_ns, shell.user_ns)
        print(summary_text(recorder.recording, brief=True))  # noqa: T201
        return None if cell.rstrip().endswith(";") else result

    shell.register_magic_function(gpuwatch, "line")
    shell.register_magic_function(gpurecord, "cell")


def _compile(shell: Any, cell: str) -> tuple[CodeType, CodeType | None]:
    """The statements and the last expression, to be run as `%%time` does: an exception stops the notebook."""
    source = shell.transform_cell(cell)
    name = shell.compile.cache(source, shell.displayhook.prompt_count, raw_code=cell)
    body = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
    last = body.body.pop() if body.body and isinstance(body.body[-1], ast.Expr) else None
    return shell.compile(body, name, "exec"), last and shell.compile(ast.Expression(last.value), name, "eval")
