"""The `sitecustomize` that a trial puts in front of every Python that its command starts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tqdm

from gpuwidget.trial.runner import STARTUP

pytestmark = pytest.mark.slow


def python(code, *path, hooked=True, executable=sys.executable):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [STARTUP] * hooked + list(path)))}
    command = [executable, "-c", code]
    done = subprocess.run(command, env=environment, cwd="/", capture_output=True, text=True, check=True)
    return done.stdout.strip(), done.stderr


@pytest.mark.parametrize("own", [None, "value = 1", "raise ValueError('mine')", "import missing_module"])
def test_a_program_without_tqdm_sees_no_difference(tmp_path, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text(own)
    code = """import sys
own = sys.modules.pop('sitecustomize', None)
print(sys.path, sorted(sys.modules), getattr(own, 'value', None))"""
    assert python(code, tmp_path) == python(code, tmp_path, hooked=False)


def test_tqdm_is_left_as_it_is_and_nothing_heavy_is_loaded():
    code = """import sys, tqdm.auto
print(type(tqdm.std.__loader__).__name__, type(tqdm.std.__spec__.loader).__name__)
print(*sorted({'gpuwidget', 'numpy', 'pandas'} & set(sys.modules)))"""
    assert python(code) == ("SourceFileLoader SourceFileLoader\ngpuwidget", "")


def test_an_environment_without_gpuwidget_borrows_it_and_nothing_else(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    packages = next(tmp_path.glob("venv/lib/*/site-packages"))
    (packages / "tqdm").symlink_to(Path(tqdm.__file__).parent)
    monkeypatch.setenv("GPUWIDGET_CHANNELS", '{"gone": {"text": true, "stacks": true}}')
    code = """import importlib.util, sys, tqdm
print('gpuwidget.instrument.work.bars' in sys.modules, importlib.util.find_spec('psutil'))"""
    assert python(code, executable=tmp_path / "venv/bin/python") == ("True None", "")
