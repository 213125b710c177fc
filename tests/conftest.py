import gc
import os
import signal
from importlib.util import find_spec

import pytest
from hypothesis import settings

from tests.helpers import cannot_run
from tests.standin.dcgmi import Dcgmi
from tests.standin.driver import Driver, build
from tests.standin.tree import MASKS, Tree

INTEGRATION_FIXTURES = {"browser", "slurm_daemons", "sshd_daemon"}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Under nohup or in a shell's background, the tests' children would inherit deafness to these signals."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("needs") or INTEGRATION_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.integration)
        if item.get_closest_marker("integration"):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    libraries = [name for mark in item.iter_markers("needs") for name in mark.args]
    if missing := [name for name in libraries if not find_spec(name)]:
        cannot_run(f"not installed: {', '.join(missing)}")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks through all that the tests have imported


@pytest.fixture(scope="session")
def driver_library(tmp_path_factory):
    try:
        return build(tmp_path_factory.mktemp("driver"))
    except FileNotFoundError:
        cannot_run("the stand-in driver needs a C compiler (cc)")


@pytest.fixture
def driver(driver_library, tmp_path_factory, monkeypatch):
    """An empty stand-in driver that every child process of this test loads."""
    standin = Driver(driver_library, tmp_path_factory.mktemp("state") / "nvml")
    for name, value in standin.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return standin


@pytest.fixture
def dcgmi(tmp_path_factory, monkeypatch):
    """A stand-in dcgmi on PATH, for a node without GPUs so far."""
    standin = Dcgmi(tmp_path_factory.mktemp("dcgmi"))
    monkeypatch.setenv("PATH", str(standin.folder), prepend=os.pathsep)
    return standin


@pytest.fixture
def tree(driver, no_real_cards, tmp_path_factory, monkeypatch):
    """Empty /sys, /dev and /proc folders for the AMD and Intel sources, and no real NVIDIA GPU."""
    standin = Tree(tmp_path_factory.mktemp("tree"))
    monkeypatch.setenv("GPUWIDGET_SYSROOT", str(standin.path))
    for name in MASKS:
        monkeypatch.delenv(name, raising=False)
    return standin


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.parquet"


@pytest.fixture(autouse=True)
def no_real_cards(tmp_path_factory, monkeypatch):
    """The developer's own AMD or Intel GPU must not turn up in a test."""
    monkeypatch.setenv("GPUWIDGET_SYSROOT", str(tmp_path_factory.getbasetemp() / "no-cards"))


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True, scope="session")
def no_site_offers(tmp_path_factory):
    """No test may see the developer's site file, or ask the developer's Slurm."""
    file = tmp_path_factory.mktemp("site") / "gpuwidget.toml"
    file.write_text("offer = []\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUWIDGET_CONFIG", str(file))
        patch.setenv("SLURM_CONF", os.devnull)  # Slurm's commands then fail at once, and look for no server.
        patch.delenv("KUBERNETES_SERVICE_HOST", raising=False)  # In a pod, advice would have no #SBATCH line.
        yield
