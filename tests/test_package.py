"""The package as a whole: what importing costs, which way imports point, and its docstrings."""

import ast
import subprocess
import sys
from pathlib import Path
from types import FunctionType

import pytest

import gpuwidget as gw

ROOT = Path(__file__).parent.parent
LAYERS = [
    "system",
    "offers",
    "journal",
    "sources",
    "sampling",
    "instrument",
    "recording",
    "logs",
    "loading",
    "analysis",
    "report",
    "live",
    "terminal",
    "jupyter",
    "comparison",
    "demo",
    "trial",
    "cli",
    "__init__",
    "__main__",
]
HEAVY = {"numpy", "pandas", "pyarrow", "ipywidgets", "bqplot", "anywidget", "IPython", "traitlets"}


def python(code, executable=sys.executable, **keywords):
    done = subprocess.run([executable, "-c", code], capture_output=True, text=True, check=False, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("gpuwidget", HEAVY | {"pynvml", "psutil"}),
        ("gpuwidget.sampling.supervisor", HEAVY | {"pynvml"}),
        ("gpuwidget.sampling.sampler", HEAVY),
        ("gpuwidget.cli", HEAVY | {"pynvml"}),
    ],
)
def test_imports_stay_light(module, unwanted):
    assert unwanted.isdisjoint(python(f"import sys, {module}; print(*sys.modules)").split())


def test_every_public_name_exists():
    assert [name for name in gw.__all__ if not callable(getattr(gw, name))] == []


def test_imports_point_one_way():
    def rank(parts):
        return LAYERS.index(parts[1]) if len(parts) > 1 and parts[1] in LAYERS else -1

    wrong = []
    for file in (ROOT / "gpuwidget").rglob("*.py"):
        parts = file.relative_to(ROOT).with_suffix("").parts
        if parts[1:] == ("recording", "model"):
            continue  # Recording's convenience methods
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gpuwidget."):
                wrong += [f"{file.name}: {node.module}"] * (rank(node.module.split(".")) > rank(parts))
    assert wrong == []


def test_every_module_and_public_name_says_what_it_is_for():
    modules = (ROOT / "gpuwidget").rglob("*.py")
    bare = [str(file) for file in modules if not ast.get_docstring(ast.parse(file.read_text()))]
    for name in gw.__all__:
        public = getattr(gw, name)
        members = vars(public).items() if isinstance(public, type) else ()
        bare += [name] * (not public.__doc__) + [
            f"{name}.{key}"
            for key, member in members
            if key[0] != "_"
            and isinstance(member, FunctionType | property | classmethod)
            and not member.__doc__
        ]
    assert bare == []


def test_every_public_name_has_an_example():
    assert [name for name in gw.__all__ if "Example:" not in getattr(gw, name).__doc__] == []
