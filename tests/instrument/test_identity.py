import pytest

from gpuwidget.instrument.identity import Identity

VARIABLES = ("RANK", "WORLD_SIZE", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")


@pytest.mark.parametrize(
    ("values", "rank"),
    [
        (("", "", "", ""), None),
        (("5", "8", "1", "2"), 5),
        (("", "", "3", "4"), 3),
        (("", "", "0", "1"), None),
        (("-1", "1", "", ""), None),
    ],
)
def test_torchruns_rank_comes_before_sruns_and_a_lone_task_has_none(monkeypatch, values, rank):
    for name, value in zip(VARIABLES, values, strict=True):
        monkeypatch.setenv(name, value)
    assert Identity().rank == rank
