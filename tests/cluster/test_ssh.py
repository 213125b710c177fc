"""Against a real sshd. Only the GPUs are stand-ins."""

import getpass
import os
import shlex
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

import gpuwidget as gw
from tests.cluster.servers import NODES, needs_namespace
from tests.helpers import cli, record_briefly, wait_for
from tests.sampling.processes import gaps, messages, on_node, samplers_of, supervisor_of, wait_for_samples


def test_hosts_that_call_themselves_the_same_stay_apart(sshd, driver, path):
    hosts = ["n1", "n2", "n1", f"{getpass.getuser()}@n2"]
    with gw.record(path, hosts=hosts, interval=0.2) as recorder:
        wait_for_samples(recorder, ["n1", "n2", "3.n2"])
    wait_for(lambda: not samplers_of(driver))
    run = gw.load(path)
    assert run.devices["node"].value_counts().to_dict() == {"n1": 2, "n2": 2, "3.n2": 2}
    assert not run.samples.duplicated(["device", "elapsed"]).any()
    assert messages(run) == []


def test_the_command_line_takes_hosts_and_counts_the_users_processes(sshd, gpus, path):
    gpus[0].run((os.getpid(), 1 << 30))
    assert cli("record", "-o", path, "--hosts", "n1,n2", "--duration", 1.5).returncode == 0
    run = gw.load(path)
    assert run.processes["mine"].tolist() == [True, True]
    assert set(run.host["node"]) == {"n1", "n2"}


def test_clocks_that_differ_by_days_are_aligned(sshd, gpus, python_by_node, path):
    needs_namespace("--time", "--fork")
    shifted = f"unshare --time --fork --monotonic={{}} {sys.executable}"
    python_by_node(n2=shifted.format(200_000), n3=shifted.format(-int(time.monotonic() / 2)))
    with gw.record(path, hosts=NODES, interval=0.1) as recorder:
        wait_for_samples(recorder, NODES)
        with gw.span("idle"):
            gpus[0].set(gpu_util=0)
            wait_for(lambda: len(second_idle_samples(recorder.recording)) == 3)
    run = gw.load(path)
    # The tick before these already saw the change, and the span ended only after they had arrived.
    assert second_idle_samples(run)["elapsed"].between(run.spans["start"][0], run.spans["end"][0]).all()
    assert (run.samples.groupby("device", observed=True)["elapsed"].diff().dropna() > 0).all()


def second_idle_samples(recording):
    return recording.samples[recording.samples["gpu_util"] == 0].groupby("device", observed=True).nth(1)


def test_elapsed_zero_waits_for_a_slow_node(sshd, python_by_node, tmp_path, path):
    python_by_node(n2=f"sh -c 'sleep 2; touch {tmp_path}/woke; exec {sys.executable} \"$@\"' sh")
    run = record_briefly(path, hosts=["n1", "n2"])
    first = run.samples.iloc[0]
    assert first["time"].timestamp() - first["elapsed"] > (tmp_path / "woke").stat().st_mtime
    assert (len(run.devices), messages(run)) == (4, [])


def test_arguments_reach_the_remote_python_as_they_are(sshd, tmp_path, path, monkeypatch):
    odd = tmp_path / f'it\'s a "folder" $(touch {tmp_path.name}); *'
    odd.mkdir()
    (odd / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (odd / "python").chmod(0o755)
    monkeypatch.setenv("GPUWIDGET_REMOTE_PYTHON", shlex.quote(str(odd / "python")))
    assert len(record_briefly(path, hosts="n1").devices) == 2


@pytest.mark.parametrize("host", ["-V", "-oBatchMode=no", "me@-V", "n1 n2", "n1;true", "$HOME", "n1\nn2", ""])
def test_what_is_no_host_name_is_refused_before_anything_runs(tmp_path, path, host):
    with pytest.raises(gw.Error, match="hosts must be host names"):
        gw.record(path, hosts=[host])
    assert list(tmp_path.iterdir()) == []


def test_hosts_that_refuse_or_would_prompt_are_named_and_the_others_go_on(sshd, driver, path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        sshd.configure(
            driver.environment,
            n2=f"Port {closed.getsockname()[1]}",
            n3="PubkeyAuthentication no",
            n4="HostKeyAlias unknown",
        )
        with gw.record(path, hosts=[*NODES, "n4"], interval=0.2) as recorder:
            wait_for(lambda: recorder.recording.duration > 2)
    run = gw.load(path)
    assert set(run.devices["node"]) == {"n1"}
    refused, password, unknown = sorted(run.events["message"])
    assert "n2: " in refused
    assert "Connection refused" in refused
    assert password.startswith("n3: ssh cannot log in without a prompt")
    assert "Host key verification failed" in unknown


def test_it_is_an_error_when_no_host_can_be_sampled(sshd, path, monkeypatch):
    monkeypatch.setenv("GPUWIDGET_REMOTE_PYTHON", "/no/such/python")
    with pytest.raises(
        gw.Error, match="n1, n2: /no/such/python cannot be run there; set GPUWIDGET_REMOTE_PYTHON"
    ):
        gw.record(path, hosts=["n1", "n2"])


def test_a_node_with_another_protocol_gets_one_message(sshd, python_by_node, tmp_path, path):
    other = shutil.copytree(Path(gw.__file__).parent, tmp_path / "other" / "gpuwidget")
    protocol = other / "journal" / "protocol.py"
    protocol.write_text(protocol.read_text().replace("VERSION = 1", "VERSION = 99"))
    python_by_node(n2=f"env PYTHONPATH={other.parent} {sys.executable}")
    with gw.record(path, hosts=["n1", "n2"], interval=0.2) as recorder:
        wait_for(lambda: recorder.recording.duration > 2)
    run = gw.load(path)
    (message,) = run.events["message"]
    assert message.startswith("n2: Its gpuwidget is another version (protocol 99, not 1)")
    assert set(run.devices["node"]) == {"n1"}


def test_a_link_that_goes_silent_is_given_up_and_made_again(sshd, driver, path):
    with gw.record(path, hosts=["n1", "n2"], interval=0.2) as recorder:
        wait_for_samples(recorder, ["n1", "n2"])
        (client,) = [child for child in supervisor_of().children() if "n2" in child.cmdline()]
        client.suspend()
        wait_for(lambda: messages(recorder.recording))
        wait_for_samples(recorder, ["n1", "n2"])
        wait_for(lambda: not client.is_running() and len(samplers_of(driver)["n2"]) == 1)
    run = gw.load(path)
    assert messages(run) == ["n2: The sampler does not answer. It is being restarted."]
    times = on_node(run, "n2").drop_duplicates("elapsed")
    resumed, silence = times["elapsed"][gaps(times).idxmax()], gaps(times).max()
    assert silence > 5
    assert on_node(run, "n1")["elapsed"].between(resumed - silence + 1, resumed - 1).any()


def test_a_sampler_that_hears_nothing_leaves_the_node_and_is_started_again(
    sshd, driver, python_by_node, tmp_path, path
):
    impatient = (
        "from gpuwidget.sampling.sampler import supervisor_link\nsupervisor_link.SILENCE_TIMEOUT = 4\n"
    )
    (tmp_path / "sitecustomize.py").write_text(impatient)
    python_by_node(n1=f"env PYTHONPATH={tmp_path}:{Path(gw.__file__).parents[1]} {sys.executable}")
    with gw.record(path, hosts="n1", interval=0.5) as recorder:
        wait_for_samples(recorder, ["n1"])
        supervisor = supervisor_of()
        supervisor.suspend()
        try:
            wait_for(lambda: not samplers_of(driver))
        finally:
            supervisor.resume()
        wait_for(lambda: messages(recorder.recording))
        wait_for_samples(recorder, ["n1"])
        wait_for(lambda: samplers_of(driver))
    assert {message[:4] for message in messages(gw.load(path))} == {"n1: "}
