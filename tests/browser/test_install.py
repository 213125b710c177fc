"""The package, sidebar included, as pip installs it."""

import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.jupyter import Notebook, Server
from tests.helpers import cannot_run

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_it_installs_and_works_outside_the_checkout_without_node(tmp_path, route, page, monkeypatch):
    source, target = tmp_path / "source", tmp_path / "venv"
    for folder in ("gpuwidget", "jupyter-data"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git") or cannot_run("git is not installed"))

    def run(*command):
        subprocess.run(command, cwd=source, env=os.environ | {"PATH": str(tools)}, check=True)

    if route == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path)  # by way of the sdist
        requirement = next(tmp_path.glob("*.whl"))
    else:
        run("git", "init", "--quiet")
        run("git", "add", ".")
        run(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@localhost",
            "commit",
            "--quiet",
            "-m",
            "test",
        )
        requirement = f"git+file://{source}"
    run(sys.executable, "-m", "venv", "--without-pip", target)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        target / "bin/python",
        "install",
        "--quiet",
        "--no-deps",
        requirement,
    )
    # The dependencies are borrowed from this environment, whose own link to the checkout is not followed.
    (next(target.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    for extension in Path(sys.prefix, "share/jupyter/labextensions").iterdir():
        if extension.name != "gpuwidget":
            (target / "share/jupyter/labextensions" / extension.name).symlink_to(extension)
    for folder in ("share/jupyter/lab", "etc/jupyter/jupyter_server_config.d/jupyterlab.json"):
        (target / folder).symlink_to(Path(sys.prefix, folder))
    monkeypatch.delenv("PYTHONPATH", raising=False)

    check = """
import importlib.resources, gpuwidget as gw
from gpuwidget.jupyter.widget import PanelWidget
recording = gw.record('run.parquet', simulate='gpu').stop()
notebook = importlib.resources.files('gpuwidget.demo').joinpath('demo.ipynb').read_text()
print(gw.__file__, len(recording.devices), 'gw-panel' in PanelWidget._esm, 'gw.watch' in notebook)
"""
    place, *facts = subprocess.check_output(
        [target / "bin/python", "-c", check], cwd=tmp_path, text=True
    ).split()
    assert place.startswith(str(target))
    assert facts == ["1", "True", "True"]
    assert "run" in subprocess.check_output(
        [target / "bin/gpuwidget", "summary", tmp_path / "run.parquet"], text=True
    )

    with closing(Server(tmp_path, "jupyterlab", python=target / "bin/python")) as server:
        notebook = Notebook(server, page, "import gpuwidget as gw\ngw.watch(simulate='gpu')")
        notebook.run(0)
        expect(notebook.sidebar.locator("[data-metric=sm_active] path.line")).to_be_attached()
        assert str(target) in " ".join(server.samplers()[0].cmdline())
