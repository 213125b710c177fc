import sys
from types import SimpleNamespace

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
    monkeypatch.setitem(sys.modules, "mpi4py", sys)  # whether or not another test has imported torch
    assert Identity().rank == rank


@pytest.mark.parametrize(
    ("library", "joined", "rank"), [("torch", False, None), ("jax", False, None), ("jax", True, 3)]
)
def test_a_task_of_srun_that_has_joined_no_group_is_no_rank(monkeypatch, library, joined, rank):
    for name, value in zip(VARIABLES, ("", "", "3", "4"), strict=True):
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(sys.modules, library, sys)
    group = SimpleNamespace(global_state=SimpleNamespace(client=joined or None))
    monkeypatch.setitem(sys.modules, "jax._src.distributed", group)
    assert Identity().rank == rank
