"""With real torch on the CPU, in processes of their own."""

import subprocess
import sys

import pytest

import gpuwidget as gw
from tests.instrument.sink import amounts, by_phase
from tests.recording.programs import finish, program
from tests.standin.training import AT_REST, line_of, record_training

pytestmark = pytest.mark.needs("torch")


def test_the_adapters_come_and_go_with_the_recording_and_one_that_fails_costs_only_its_own_figures(path):
    code = """
        from gpuwidget.instrument.adapters import torch_data
        finders, environment = list(sys.meta_path), os.environ.get("PYTHONPATH")

        def parts():
            data, optimizer = torch.utils.data.dataloader, sys.modules["torch.optim.optimizer"]
            return [
                data.DataLoader.__iter__, data._BaseDataLoaderIter.__next__, torch.autograd.backward,
                torch.nn.Module.eval, torch.cuda.reset_peak_memory_stats,
                *optimizer._global_optimizer_post_hooks.values(),
            ]

        def train():
            model = torch.nn.Linear(8, 1)
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
            for batch in torch.utils.data.DataLoader(torch.ones(20, 8), 4):
                model(batch).sum().backward()
                optimizer.step()
            square, end = torch.ones(300, 300), time.monotonic() + 0.5
            with gw.span("multiply", sync=True):
                while time.monotonic() < end:
                    square @ square

        with gw.record(path + ".later.parquet", simulate="gpu"):
            import torch
            torch.set_num_threads(1)
            train()
        plain = parts()
        assert len(plain) == 5 and not any("gpuwidget" in part.__code__.co_filename for part in plain)
        assert (finders, environment) == (sys.meta_path, os.environ.get("PYTHONPATH"))
        with gw.record(path + ".off.parquet", simulate="gpu", instrument=False):
            train()
            assert parts() == plain
        torch_data._first_dimension = None
        with gw.record(path, simulate="gpu"):
            train()
        assert parts() == plain and not torch.cuda.is_initialized()
    """
    with program(code, path) as process:
        assert finish(process).count("No longer following torch's data loaders") == 1
    later = gw.load(f"{path}.later.parquet")
    assert amounts(later) == {"steps": 5, "samples": 20}
    assert later.during("multiply").stacks.groupby("activity")["seconds"].sum().idxmax() == "gpu_call"
    assert amounts(gw.load(f"{path}.off.parquet")) == {}
    assert amounts(gw.load(path)) == {"steps": 5}


def test_a_spike_is_kept_when_the_program_resets_the_peaks_and_a_full_slice_is_recognised(path):
    code = """
        import torch
        peak = 100

        # The native calls, which a build for the CPU lacks.
        def figures(device):
            stat = {"all": {"current": 100 * device, "peak": peak * device}}
            return {"allocated_bytes": stat, "reserved_bytes": stat}

        def forget(device):
            global peak
            peak = 100

        torch._C._cuda_memoryStats, torch._C._cuda_resetPeakMemoryStats = figures, forget
        torch.cuda.device_count, torch.cuda._initialized = lambda: 2, True
        for spike in (200, 900, 300):
            peak = spike
            torch.cuda.reset_peak_memory_stats(1)
        while "900" not in open("run.parquet.journal").read().partition('"allocator"')[2]:
            pass
        peak = 1000
        torch.cuda.reset_max_memory_allocated(1)
        raise RuntimeError('NVML_SUCCESS == r INTERNAL ASSERT FAILED at "c10/cuda/CUDACachingAllocator.cpp":830')
    """
    run, _ = record_training(path, code, "--simulate=gpu", status=1)
    assert {900, 1000} < set(run.allocator["allocated_peak"])
    assert run.allocator.iloc[-1][["framework", "ordinal", "allocated_peak"]].tolist() == ["torch", 1, 100]
    assert run.info["exception"] == "OutOfMemoryError"


def test_ranks_are_known_with_their_spawned_workers_and_their_wait_for_each_other(driver, path):
    driver.gpu(**AT_REST), driver.gpu(**AT_REST)
    code = """
        import os, time, torch
        from tests.standin import gpu

        class Rows(torch.utils.data.TensorDataset):
            def __getitem__(self, index):
                time.sleep(0.03)  # loads
                return torch.ones(8)

        if __name__ == "__main__":
            rank = int(os.environ["RANK"])
            torch.distributed.init_process_group("gloo", os.environ["MEETING"], rank=rank, world_size=2)
            model = gpu.Model(0.003)
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
            slow = {"dataset": Rows(torch.ones(40)), "num_workers": 1, "multiprocessing_context": "spawn"}
            for batch in torch.utils.data.DataLoader(**slow if rank else {"dataset": torch.ones(40, 8)}, batch_size=4):
                model(batch).mean().backward()
                optimizer.step()
                torch.distributed.barrier()  # waits
    """
    run, _ = record_training(path, code, ranks=2)
    assert run.work.groupby(["rank", "workers", "unit"])["amount"].sum().to_dict() == {
        (rank, rank, unit): amount for rank in (0, 1) for unit, amount in (("steps", 10), ("samples", 40))
    }
    pids = run.work.groupby("rank")["pid"].first()
    workers, own = (run.stacks[run.stacks["parent"].notna() == is_worker] for is_worker in (True, False))
    assert set(zip(own["rank"], own["pid"], strict=True)) == set(pids.items())
    assert workers.groupby(["rank", "parent", "where"])["seconds"].sum().idxmax() == (
        1,
        pids[1],
        line_of(path, "loads"),
    )
    training = own.query("rank == 0 and phase == 'train'")
    assert training.groupby(["activity", "where"])["seconds"].sum().idxmax() == (
        "peers",
        line_of(path, "waits"),
    )


SEEDED = """
import hashlib, random, sys, numpy, torch, tqdm, gpuwidget as gw
from torch._dynamo.utils import counters

class Noisy(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        return torch.randn(8) + random.random() + numpy.random.rand() + index

@gw.span("forward")
def forward(model, batch):
    with gw.span("inside"):
        gw.count()
        return model(batch).square().mean()

for compiled in (False, True):
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)

    def step(batch):
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        optimizer.step()

    if compiled:
        loss_of = torch.compile(forward, backend="aot_eager", fullgraph=True)
        step = torch.compile(step, backend="aot_eager")
    else:
        loss_of = lambda model, batch: model(batch).square().mean()
    for workers in (0, 1):
        loader = torch.utils.data.DataLoader(Noisy(torch.ones(24)), 4, shuffle=True, num_workers=workers)
        for batch in tqdm.tqdm(loader, disable=None):
            step(batch)  # steps
    weights = b"".join(tensor.numpy().tobytes() for tensor in [*model.state_dict().values(), torch.get_rng_state()])
    print(hashlib.sha256(weights).hexdigest(), random.random(), numpy.random.rand(), counters["stats"]["unique_graphs"])

for number in range(12):  # More than torch.compile tolerates of one function.
    exec(f"def shift(x): return x + {number}")
    torch.compile(gw.span("shift")(shift), backend="eager", fullgraph=True)(torch.ones(1))
"""


def test_a_seeded_run_has_the_same_weights_and_graphs_with_and_without_us_also_when_compiled(path):
    run, recorded = record_training(path, SEEDED, "--simulate=gpu")
    alone = subprocess.run(
        [sys.executable, path.with_name("train.py")], capture_output=True, text=True, check=True
    )
    assert (recorded.stdout, len(alone.stdout.splitlines())) == (alone.stdout, 2)
    assert by_phase(run) == {"train": {"steps": 24, "samples": 96}}
    assert line_of(path, "steps") in set(run.stacks.query("activity == 'compile'")["where"])
