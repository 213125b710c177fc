"""The magics hand the command line's options to `watch` and `record`."""

import inspect
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from IPython.core.error import UsageError

import gpuwidget as gw
from gpuwidget.jupyter import magics


@pytest.fixture
def gpuwatch(monkeypatch):
    """The magic, returning the keywords that it gives to `watch`."""
    registered = {}
    monkeypatch.setattr(magics, "watch", dict)
    shell = SimpleNamespace(register_magic_function=lambda magic, kind: registered.update({kind: magic}))
    magics.load_ipython_extension(shell)
    return registered["line"]


def test_gpuwatch_takes_every_keyword_of_load(gpuwatch):
    given = gpuwatch(
        'gpu.log --interval 2 --duration 9 --columns sm,mem --gpu "A100 40GB" --profile 3g.20gb '
        "--label run#1 --devices 0,1 --labels pod=a --start -2h --end -1h # a comment"
    )
    assert given == {
        "source": "gpu.log",
        "interval": 2,
        "duration": 9,
        "columns": "sm,mem",
        "gpu": "A100 40GB",
        "profile": "3g.20gb",
        "label": "run#1",
        "devices": "0,1",
        "labels": "pod=a",
        "start": "-2h",
        "end": "-1h",
    }
    assert given.keys() - {"source"} == inspect.signature(gw.load).parameters.keys() - {"path", "lazy"}


def test_gpuwatch_passes_only_what_was_typed(gpuwatch):
    assert gpuwatch("") == {}
    assert gpuwatch("--no-text --no-stacks") == {"text": False, "stacks": False}
    with pytest.raises(UsageError, match="--help"):
        gpuwatch("--no-such")


@pytest.mark.slow
@pytest.mark.parametrize("private", [False, True])
def test_gpurecord_samples_the_stack_unless_told_not_to(path, private):
    flags = "--no-text --no-stacks" * private
    cell = f"%%gpurecord {path} --simulate --label mine {flags}\nimport time; time.sleep(1.5)"
    subprocess.run(
        [sys.executable, "-m", "IPython", "--ext=gpuwidget", "-c", f"get_ipython().run_cell({cell!r})"],
        env=os.environ | {"IPYTHONDIR": str(path.parent)},
        check=True,
    )
    run = gw.load(path)
    assert (run.label, run.hotspots().empty) == ("mine", private)
