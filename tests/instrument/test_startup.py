"""The `sitecustomize` that a recording puts in front of every Python that starts under it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tqdm

from gpuwidget.instrument.recipients import STARTUP

pytestmark = pytest.mark.slow


def python(code, *path, hooked=True, executable=sys.executable):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [STARTUP] * hooked + list(path)))}
    environment["GPUWIDGET_CHANNELS"] = '{"gone": {"text": true, "stacks": true, "instrument": true}}'
    command = [executable, "-c", code]
    done = subprocess.run(command, env=environment, cwd="/", capture_output=True, text=True, check=True)
    return done.stdout.strip(), done.stderr


@pytest.mark.parametrize("own", [None, "value = 1", "raise ValueError('mine')", "import missing_module"])
def test_a_program_without_a_library_of_interest_sees_no_difference(tmp_path, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text(own)
    code = """import sys
own = sys.modules.pop('sitecustomize', None)
print(sys.path, sorted(sys.modules), getattr(own, 'value', None))"""
    assert python(code, tmp_path) == python(code, tmp_path, hooked=False)


def test_the_library_keeps_its_own_loader_and_nothing_heavy_is_loaded():
    code = """import sys, tqdm.auto
print(type(tqdm.__loader__).__name__, type(tqdm.__spec__.loader).__name__)
print(*sorted({'gpuwidget', 'numpy', 'pandas'} & set(sys.modules)))"""
    assert python(code) == ("SourceFileLoader SourceFileLoader\ngpuwidget", "")


def test_an_environment_without_gpuwidget_borrows_it_and_nothing_else(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    packages = next(tmp_path.glob("venv/lib/*/site-packages"))
    (packages / "tqdm").symlink_to(Path(tqdm.__file__).parent)
    code = """import importlib.util, sys, tqdm
print('gpuwidget.instrument.adapters' in sys.modules, importlib.util.find_spec('wrapt'))
import gpuwidget as gw
with gw.span('train'):
    assert [gw.count() for _ in gw.track('a', size=2)] == [None]"""
    assert python(code, executable=tmp_path / "venv/bin/python") == ("True None", "")
