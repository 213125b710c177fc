"""MkDocs hooks that make the site from the repository's own pages, the docstrings and the commands' help."""

from pathlib import Path

import click
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import gpuwidget
from gpuwidget import cli

ROOT = Path(__file__).parents[2]
PUBLISHED = (
    "*.md",
    "LICENSE",
    "docs/*.md",
    "docs/*.png",
    "examples/*.ipynb",
    "examples/*.sbatch",
    "examples/*.sh",
    "benchmarks/forecast/*.*",
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add each file under its path in the repository, so that one link works on the site and in plain Markdown."""
    for pattern in PUBLISHED:
        for path in sorted(ROOT.glob(pattern)):
            name = path.relative_to(ROOT).as_posix()
            files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    files.append(File.generated(config, "python.md", content=python_page()))
    files.append(File.generated(config, "commands.md", content=commands_page()))
    return files


def python_page() -> str:
    """An entry for each public name, the functions first, which mkdocstrings fills in from its docstring."""
    lead = "This is what `help(gw.record)` and the like print. The examples assume `import gpuwidget as gw`."
    names = sorted(gpuwidget.__all__, key=lambda name: name[0].isupper())
    return "\n\n".join(["# Python API", lead, *(f"::: gpuwidget.{name}" for name in names)])


def commands_page() -> str:
    """A section for each command, with what its `--help` prints."""
    sections = ["# Commands", "This is what `gpuwidget COMMAND --help` prints."]
    for name, command in cli.gpuwidget.commands.items():
        context = click.Context(command, info_name=f"gpuwidget {name}", terminal_width=80)
        sections += [f"## {name}", f"```text\n{command.get_help(context)}\n```"]
    return "\n\n".join(sections)
