"""`gpuwidget demo`: opens JupyterLab on the demo notebook."""

import os
import sys
from importlib import resources, util
from pathlib import Path

import click

from gpuwidget.errors import Error
from gpuwidget.recording import files


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="gpuwidget-demo",
    show_default=True,
    help="Where the notebook and its recordings go. A demo.ipynb already there is kept.",
)
@click.argument("jupyter_options", nargs=-1, type=click.UNPROCESSED)
def demo(folder: Path, jupyter_options: tuple[str, ...]) -> None:
    """Open JupyterLab on a notebook that watches, records twice and compares.

    It loads your GPU through torch or CuPy, or else says so and uses simulated data. Other options, such as
    --no-browser and --port, go to JupyterLab.
    """
    if util.find_spec("jupyterlab") is None:
        raise Error(f"The demo needs JupyterLab: {sys.executable} -m pip install jupyterlab")
    notebook = folder.absolute() / "demo.ipynb"
    with files.writing(notebook):
        folder.mkdir(parents=True, exist_ok=True)
        if not notebook.exists():
            with files.replacing(notebook) as (file, _):
                file.write(resources.files("gpuwidget.demo").joinpath("demo.ipynb").read_bytes())
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []  # as in a container
    click.echo(f"Starting JupyterLab on {notebook}. Open it there, and choose Run > Run All Cells.", err=True)
    os.chdir(folder)
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", notebook.name, *as_root, *jupyter_options])
