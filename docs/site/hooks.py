"""MkDocs hooks that make the site from the repository's own pages, the docstrings and the commands' help."""

from pathlib import Path
from typing import Any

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
LISTS = {
    "recording/info.py": ("Info keys", "recording.info.RunInfo"),
    "journal/__init__.py": ("Journal events", "journal"),
    "devices.py": ("Codes for missing metrics", "devices.Note.code"),
    "jupyter/server/handlers.py": ("Server routes", "jupyter.server.handlers"),
}
"""The source files that the manual links to, each with a heading and the object whose docstring is meant."""
CLASSES = {
    "analysis/compare/__init__.py": "Comparison.table",
    "analysis/findings/__init__.py": "Finding",
    "analysis/thresholds.py": "Thresholds",
}
"""The same for the files whose docstrings are on the page of the Python API."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add each file under its path in the repository, so that one link works on the site and in plain Markdown."""
    for pattern in PUBLISHED:
        for path in sorted(ROOT.glob(pattern)):
            name = path.relative_to(ROOT).as_posix()
            files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    files.append(File.generated(config, "python.md", content=python_page()))
    files.append(File.generated(config, "commands.md", content=commands_page()))
    files.append(File.generated(config, "lists.md", content=lists_page()))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The site has no source files, so a link to one leads to its docstring."""
    for file, (title, _name) in LISTS.items():
        markdown = markdown.replace(
            f"(../gpuwidget/{file})", f"(../lists.md#{title.lower().replace(' ', '-')})"
        )
    for file, name in CLASSES.items():
        markdown = markdown.replace(f"(../gpuwidget/{file})", f"(../python.md#gpuwidget.{name})")
    return markdown


def python_page() -> str:
    """An entry for each public name, the functions first, which mkdocstrings fills in from its docstring."""
    lead = "This is what `help(gw.record)` and the like print. The examples assume `import gpuwidget as gw`."
    names = sorted(gpuwidget.__all__, key=lambda name: name[0].isupper())
    return "\n\n".join(["# Python API", lead, *(f"::: gpuwidget.{name}" for name in names)])


def lists_page() -> str:
    """A section for each docstring in `LISTS`."""
    options = "    options: {members: false, show_root_heading: false, show_root_toc_entry: false}"
    sections = (f"## {title}\n\n::: gpuwidget.{name}\n{options}" for title, name in LISTS.values())
    return "\n\n".join(["# Keys, events and routes", *sections])


def commands_page() -> str:
    """A section for each command, with what its `--help` prints."""
    sections = ["# Commands", "This is what `gpuwidget COMMAND --help` prints."]
    for name, command in cli.gpuwidget.commands.items():
        context = click.Context(command, info_name=f"gpuwidget {name}", terminal_width=80)
        sections += [f"## {name}", f"```text\n{command.get_help(context)}\n```"]
    return "\n\n".join(sections)
