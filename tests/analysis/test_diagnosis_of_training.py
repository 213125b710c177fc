"""Real torch programs with no code of ours, on a stand-in GPU that queues work, from `record` to the verdict."""

import pytest

from tests.standin.training import AT_REST, line_of, record_training

pytestmark = pytest.mark.needs("torch")

PROGRAM = """
import os, time, torch
from tests.standin import gpu

{setup}

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * {steps}

    def __getitem__(self, index):
        time.sleep({load})  # load
        return dict(x=torch.zeros(8))

model = gpu.Model(seconds={step})
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for number, batch in enumerate(torch.utils.data.DataLoader(Rows(), 4, num_workers={workers}), 1):
    loss = model(batch["x"]).mean()
    loss.backward()
    optimizer.step()
    {then}
gpu.synchronize()
"""


def record(path, *, ranks=1, **blanks):
    code = PROGRAM.format(**{"setup": "", "workers": 0} | blanks)
    run, done = record_training(path, code, "--interval=0.25", ranks=ranks)
    return run, " ".join(done.stderr.split())


def test_a_line_in_a_worker_and_a_checkpoint_are_named_the_larger_first(driver, path):
    driver.gpu(**AT_REST)
    disk = "class Disk:\n    def write(self, part): time.sleep(len(part) > 1000); return len(part)\n    flush = int"
    save = "loss.item(); number % 10 or torch.save(torch.zeros(999), Disk())  # save"
    run, said = record(path, setup=disk, steps=20, load=0.1, step=0.04, workers=1, then=save)
    data, checkpoint = (one for one in run.findings() if one.cause in ("data", "checkpoint"))
    assert (data.where, checkpoint.where) == (line_of(path, "load"), line_of(path, "save"))
    assert data.gain > checkpoint.gain > 1
    assert f"{data.where} time.sleep(0.1)" in said
    assert "Mend the wait for data first" in said


def test_a_slow_rank_is_named_although_the_other_gpu_is_the_busier(driver, path):
    driver.gpu(**AT_REST)
    driver.gpu(**AT_REST)
    setup = (
        'rank = int(os.environ["RANK"])\n'
        'torch.distributed.init_process_group("gloo", os.environ["MEETING"], rank=rank, world_size=2)'
    )
    then = "gpu.all_reduce(); loss.item()"
    run, _ = record(path, ranks=2, setup=setup, steps=20, load="0.06 * rank", step=0.04, then=then)
    finding = next(one for one in run.findings() if one.cause != "startup")
    assert (finding.code, finding.rank, finding.cause) == ("straggler", 1, "data")
    assert finding.where == line_of(path, "load")
    assert run.ranks()["peers"].idxmax() == 0
    assert run.speed("samples") / run.speed("steps") == pytest.approx(8)


def test_a_loader_that_hides_behind_the_queue_is_no_fault_but_a_leak_is(driver, path):
    driver.gpu(**AT_REST)
    run, _ = record(path, steps=40, load=0.01, step=0.25, then="gpu.allocate(200 << 20)")
    assert [one.code for one in run.findings() if one.cause != "startup"] == ["memory-growth"]
