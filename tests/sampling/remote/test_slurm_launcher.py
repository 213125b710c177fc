"""What the Slurm of the cluster tests cannot show: an old version, Slingshot, and no Slurm at all."""

from dataclasses import asdict

import pytest

import gpuwidget as gw
from gpuwidget.options import check_options
from gpuwidget.sampling.remote.slurm import SlurmLauncher
from tests.cluster.servers import script
from tests.helpers import wait_for


@pytest.mark.slow
@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        (None, "cannot run scontrol.*without Slurm, use hosts"),
        ("echo slurm 21.08.8", "In Slurm 21.08 a step cannot share GPUs"),
        ("echo Unable to contact slurm controller >&2; exit 1", "could not be asked .Unable to contact"),
    ],
)
def test_an_unusable_slurm_is_a_clear_error(tmp_path, path, monkeypatch, behaviour, cause):
    monkeypatch.setenv("PATH", str(tmp_path))
    if behaviour:
        script(tmp_path / "scontrol", behaviour)
    with pytest.raises(gw.Error, match=cause):
        gw.record(path, job=7)


@pytest.mark.parametrize(
    ("release", "switch", "asked"),
    [
        ("24.05.8", "switch/hpe_slingshot", True),
        ("24.05.8", "(null)", False),
        ("22.05.8", "switch/hpe_slingshot", False),
    ],
)
def test_on_slingshot_our_step_takes_none_of_the_networks_slots(
    tmp_path, monkeypatch, release, switch, asked
):
    job = "JobId=7\\n   JobState=RUNNING\\n     Nodes=n1 CPU_IDs=0 GRES=gpu:4(IDX:0-3)"
    answers = {
        "--version": f"slurm {release}",
        "*config": f"SwitchType   = {switch}",
        "*job*": job,
        "*": "n1",
    }
    cases = "".join(f"{question}) printf '{answer}\\n';; " for question, answer in answers.items())
    script(tmp_path / "scontrol", f'case "$*" in {cases}esac')
    monkeypatch.setenv("PATH", str(tmp_path))
    launcher = SlurmLauncher(asdict(check_options(job=7)))
    assert ("--network=no_vni" in launcher.command(wait_for(launcher.nodes), {})) == asked
