"""Synthetic runs to compare, and a site to price them."""

import numpy as np

from gpuwidget.units import GIB
from tests.analysis.runs import A100, HEALTHY, counted, gpu, noisy, run, sliced

A100_80 = "NVIDIA A100-SXM4-80GB"
LIGHT = {"gpu_util": 30, "mem_util": 3, "power": 60, "mem_used": 2 * GIB}
HEAVY = HEALTHY | {"sm_active": 92, "mem_util": 70, "power": 245, "mem_used": 35 * GIB}
SITE = """
currency = "SU"

[[offer]]
gpu = "A100 40GB"
price = 20
sbatch = "--gres=gpu:a100:1"

[[offer]]
gpu = "A100 40GB"
profile = "3g.20gb"
price = 12
sbatch = "--gres=gpu:a100_20g:1"

[[offer]]
gpu = "A100 40GB"
profile = "1g.5gb"
price = 6
sbatch = "--gres=gpu:a100_5g:1"
"""


def timed(label, seconds, profile=None, name=A100, *, load=HEALTHY, rate=None, unit="samples", **facts):
    """A run of ten samples on a whole GPU or a slice. With `rate`, it counts that much work a second."""
    whole = gpu(name=name, mem_total=(80 if "80GB" in name else 40) * GIB)
    devices = sliced(profile, name) if profile else [whole]
    if rate is not None:
        facts["work"] = counted([rate] * 10, unit, source=facts.pop("source", "track"), dt=seconds / 10)
    return run(dict.fromkeys(devices, load), seconds, seconds / 10, label=label, duration=seconds, **facts)


def service(label, latency, profile=None, *, rate=10, errors=0, **facts):
    """Requests arrive at a fixed rate for 30 s. `latency` is that of all, or of each."""
    starts = np.arange(0, 30, 1 / rate)
    spans = [
        {"name": "request", "start": start, "end": end, "error": "TimeoutError" if number < errors else None}
        for number, (start, end) in enumerate(zip(starts, starts + latency, strict=True))
    ]
    return run(
        dict.fromkeys(sliced(profile) if profile else [gpu()], LIGHT), 31, label=label, spans=spans, **facts
    )


def use_site(monkeypatch, folder, text=SITE):
    (folder / "site.toml").write_text(text)
    monkeypatch.setenv("GPUWIDGET_CONFIG", str(folder / "site.toml"))


def saved(folder, **recordings):
    """Writes each recording under its keyword, and gives the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, recording in recordings.items():
        recording.save(folder / f"{name}.parquet")
    return folder


def study(count):
    """2 runs; 9 as three repeats on three devices; or 50 as ten batch sizes on five, of which some do not fit."""
    slowdowns = {None: 1, "4g.20gb": 1.25, "3g.20gb": 1.3, "2g.10gb": 2.2, "1g.5gb": 4.6}
    profiles = list(slowdowns)[:: {2: 2, 9: 2, 50: 1}[count]][: 2 if count == 2 else None]
    runs = []
    for profile in profiles:
        for number in range(count // len(profiles)):
            batch = 2 ** (number + 1) if count == 50 else 64
            filled = batch / (batch + 24)
            seconds = 90 / filled * (1 + filled * (slowdowns[profile] - 1)) * (1 + 0.02 * (number % 3))
            memory = (1.5 + batch / 50) * GIB
            devices = sliced(profile) if profile else [gpu()]
            info = {"user": "u1", "host": "n0", "command": ["python", "train.py", f"--batch={batch}"]}
            if memory > devices[-1].mem_total:
                seconds, memory, info["failure"] = 9, devices[-1].mem_total, "OutOfMemoryError"
            level = np.full(60, 100 * filled * min(1, 0.7 * slowdowns[profile]))
            load = {"gpu_util": noisy(level + 20, seed=len(runs)), "sm_active": noisy(level, seed=len(runs))}
            load |= {"mem_used": memory, "power": 2.5 * load["sm_active"]}
            facts = {"label": "train" if count == 50 else profile or "whole", "tags": {"batch": batch}}
            work = counted([50_000 / seconds] * 60, dt=seconds / 60)
            runs.append(
                run(dict.fromkeys(devices, load), seconds, seconds / 60, info=info, work=work, **facts)
            )
    return runs
