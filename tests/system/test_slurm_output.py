"""Shapes of scontrol's output that the Slurm of the cluster tests does not give."""

import pytest

from gpuwidget.system.slurm import JobDetails, parse_job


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
