"""What the Slurm of the cluster tests cannot show: other shapes of output, an old version, and no Slurm at all."""

from dataclasses import asdict

import pytest

import gpuwidget as gw
from gpuwidget.options import check_options
from gpuwidget.sampling.remote.slurm import SlurmLauncher
from gpuwidget.system.slurm import JobDetails, parse_job
from tests.cluster.servers import script
from tests.helpers import wait_for


@pytest.mark.parametrize(
    ("gres", "count"),
    [
        ("gpu:2(IDX:0-1)", 2),
        ("gpu:mi250:8(IDX:0-7)", 8),
        ("gpu:a100_1g.5gb:2(IDX:3,5),gpu:a100:1(IDX:0),nic:1(IDX:0)", 3),
        ("gpu_mem:40,nvme(CNT:100)", 0),
        ("", 0),
    ],
)
def test_gpus_are_counted_from_the_allocation(gres, count):
    text = f"JobId=7 JobName=x\n   JobState=RUNNING Reason=None\n     Nodes=n[1-2] CPU_IDs=0-3 Mem=10 GRES={gres}\n"
    assert parse_job(text, "7") == JobDetails("7", "RUNNING", [("n[1-2]", count)])


def test_of_an_arrays_records_the_one_with_that_number_counts():
    text = "JobId=8 ArrayJobId=7 JobName=a JobState=X\n   JobState=COMPLETED\n\n"
    text += "JobId=7 ArrayJobId=7\n   JobState=RUNNING\n"
    assert [parse_job(text, wanted)[:2] for wanted in ("7", "8")] == [("7", "RUNNING"), ("8", "COMPLETED")]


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
