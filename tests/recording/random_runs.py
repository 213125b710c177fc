"""Seeded runs with ranks, neighbours, cells, gaps and bad endings, stored a little out of order as real ones are."""

from unittest.mock import patch

import numpy as np
import pandas as pd

from gpuwidget.recording import storage, tables
from gpuwidget.recording.model import Recording
from gpuwidget.units import GIB
from tests.analysis.runs import gpu, sliced

_PLACES = [
    ("train.py:4", "torch.utils.data.DataLoader", "data"),
    ("train.py:7", "torch.nn.Module", "gpu_call"),
    ("train.py:9", "item", "gpu_wait"),
    ("train.py:12", "torch.save", "checkpoint"),
    (None, None, "python"),
]
_ENDINGS = [{}, {}, {"failure": "exit status 137", "exit_status": 137}, {"failure": "OutOfMemoryError"}]


def random_run(seed, seconds=90):
    """The seed's remainders choose the kind of run, so that twelve seeds in a row hold every kind."""
    chance = np.random.default_rng(seed)
    count, ranked, notebook, shared = 1 + seed % 3, seed % 2 == 1, seed % 4 == 0, seed % 4 == 2
    devices = [gpu(n, node=f"n{n % 2 * ranked}", ordinal=n) for n in range(count)]
    devices = list(sliced()) if seed % 6 == 3 else devices
    own = [device for device in devices if device.mine]
    ticks = np.arange(1.0, seconds + 1)
    stop = chance.integers(20, seconds - 20)
    ticks = ticks[(ticks <= stop) | (ticks > stop + chance.choice([0, 1, 8]))]
    info = {"origin": "gpuwidget", "interval": 1.0, "memory_limit": 16 * GIB} | _ENDINGS[seed // 2 % 4]
    reports = [_reports(chance, ticks, device, n, ranked) for n, device in enumerate(own)]
    return Recording.build(
        pd.concat(_samples(chance, ticks, device) for device in devices),
        devices,
        host=[
            {"elapsed": tick, "dt": 1, "node": node, "cpu": 390, "cpu_busiest": 99, "cores": 4}
            | {"memory": tick * GIB / 6}
            for tick in ticks
            for node in sorted({device.node for device in devices})
        ],
        processes=[
            {"elapsed": tick, "device": device.id, "pid": pid, "mine": pid < 900, "running": True}
            | {"memory": 2 * GIB, "busy": chance.choice([0, 30, 50]) if shared else None}
            for tick in ticks[:: 4 if shared else 40]
            for n, device in enumerate(own)
            for pid in [100 + n, 900][: 1 + shared]
        ],
        spans=_spans(chance, seconds, notebook, info.get("failure")),
        events=[{"elapsed": stop, "message": "The sampler crashed."}] * (seed % 5 == 0),
        work=[row for work, _ in reports for row in work],
        stacks=[row for _, stacks in reports for row in stacks] if seed % 7 != 5 else None,
        allocator=[
            {"elapsed": tick, "node": device.node, "pid": 100 + n, "framework": "torch", "ordinal": n}
            | {"allocated_peak": tick * GIB / 10, "reserved_peak": 10 * GIB, "reserved": 10 * GIB}
            for tick in ticks[::3]
            for n, device in enumerate(own)
        ],
        label=f"run{seed}",
        duration=float(seconds),
        info=info,
    )


def _samples(chance, ticks, device):
    times = ticks - chance.choice([0, 0.25])
    power = chance.normal(200, 20, len(ticks)).round()
    table = pd.DataFrame(
        {
            "gpu_util": (chance.uniform(30, 95) + chance.normal(0, 9, len(ticks))).clip(0, 100) * (ticks > 6),
            "sm_active": chance.uniform(10, 60, len(ticks)).round(),
            "mem_used": 11 * GIB + ticks * chance.choice([0, GIB / 8]),
            "power": power,
            "energy": power.cumsum(),
        }
    )
    return table.mask(chance.random(table.shape) < 0.03).assign(
        time=pd.to_datetime(1.8e9 + times, unit="s"), elapsed=times, dt=1.0, device=device.id
    )


def _reports(chance, ticks, device, number, ranked):
    """One process's rows of work, and the stacks of it, of its loader's worker and of its launcher."""
    work, stacks, lag, timed = [], [], chance.uniform(0, 0.04), chance.random() < 0.7
    for tick in ticks:
        phase = None if tick <= 6 else "evaluate" if tick % 30 > 25 else "train"
        report = {"elapsed": round(tick - lag, 4), "dt": 1.0, "node": device.node, "phase": phase}
        mine = report | {"pid": 100 + number, "rank": number if ranked and tick > 2 else None}
        if phase:
            steps, waiting = min(3 * (tick - 6), 20 + tick % 3), chance.uniform(0.2, 0.5) if timed else None
            for unit, size in (("steps", 1), ("samples", 32)):
                work.append(
                    mine | {"unit": unit, "source": "torch", "amount": size * steps, "waiting": waiting}
                )
        shares = chance.dirichlet([6, 3, 3, 0.3, 1])
        sampled = [(mine, _PLACES[at], shares[at]) for at in chance.permutation(5)[: chance.integers(2, 6)]]
        if phase:
            worker = report | {"pid": 200 + number, "parent": 100 + number}
            sampled.append((worker, ("data.py:3", "PIL.Image.open", "python"), 0.8))
        if ranked and not number:
            sampled.append((report | {"pid": 50, "phase": None}, (None, "time.sleep", "python"), 1.0))
        for who, (where, inside, activity), spent in sampled:
            stacks.append(who | {"where": where, "inside": inside, "activity": activity, "seconds": spent})
    return work, stacks


def _spans(chance, seconds, notebook, failure):
    edges = np.sort(chance.uniform(7, seconds, 60)).round(2).reshape(-1, 2)
    spans = [{"name": "step", "kind": "span", "start": start, "end": end} for start, end in edges]
    spans += [{"name": "epoch", "kind": "span", "start": at + 0.4, "end": at + 24} for at in (10, 40)]
    spans.append({"name": "train", "kind": "span", "start": 6.5, "end": seconds, "error": failure})
    for number, (start, end) in enumerate([(0, 2), (6, seconds)] if notebook else [], 1):
        cell = {"name": f"[{number}]", "kind": "cell", "execution_count": number, "error": failure}
        spans.append(
            cell | {"start": start, "end": end, "source_hash": f"h{number}", "text": 'fit("secret")'}
        )
    return spans


def store(run, path, groups):
    """Write each table in so many row groups. Reports arrive up to three seconds late, and a span when it ends."""
    chance, batches = np.random.default_rng(groups), []
    for table, rows in tables.batches_of(run):
        if table in ("samples", "host", "work", "stacks"):
            rows = rows.take(np.argsort(rows["elapsed"].to_numpy() + chance.uniform(0, 3, len(rows))))
        elif table == "spans":
            rows = rows.sort_by("end")
        parts = np.array_split(np.arange(len(rows)), groups)
        batches += [tables.Batch(table, rows.take(part)) for part in parts if len(part)]
    with patch.object(storage, "BATCH_ROWS", 1), path.open("wb") as file:
        storage._write(batches, lambda: tables.facts_of(run), file)
    return path
