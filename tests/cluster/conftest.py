import shlex
import sys

import pytest

from tests.cluster.servers import script, start_slurm, start_sshd


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With `--dist loadgroup`, one worker runs all of Slurm's tests, on one cluster. Else each has its own."""
    for item in items:
        if "slurm_daemons" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("slurm"))


@pytest.fixture(scope="session")
def slurm_daemons():
    with start_slurm() as started:
        yield started


@pytest.fixture
def gpus(driver):
    """The stand-in GPUs that every node shows."""
    return [driver.gpu(), driver.gpu()]


@pytest.fixture
def slurm(slurm_daemons, gpus, monkeypatch):
    for name, value in slurm_daemons.environment.items():
        monkeypatch.setenv(name, value)
    yield slurm_daemons
    slurm_daemons.clear()


@pytest.fixture(scope="module")
def sshd_daemon():
    with start_sshd() as started:
        yield started


@pytest.fixture
def sshd(sshd_daemon, driver, gpus, monkeypatch):
    monkeypatch.setenv("PATH", sshd_daemon.configure(driver.environment))
    return sshd_daemon


@pytest.fixture
def python_by_node(tmp_path, monkeypatch):
    """Give some nodes another command in place of `python`."""

    def choose(**commands):
        cases = "".join(f'{node}) exec {command} "$@";; ' for node, command in commands.items())
        text = f'case "$SLURMD_NODENAME$HOST_ALIAS" in {cases}esac; exec {shlex.quote(sys.executable)} "$@"'
        monkeypatch.setenv("GPUWIDGET_REMOTE_PYTHON", shlex.quote(str(script(tmp_path / "python", text))))

    return choose
