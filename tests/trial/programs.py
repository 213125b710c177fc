"""Users' programs for a trial to run, and stand-in devices for them to run on."""

import os
import sys
from pathlib import Path

from tests.standin.driver import LOAD

ROOT = Path(__file__).parents[2]
IDLE = dict.fromkeys(("gpu_util", "engine_active", "sm_active"), 0) | {"mem_used": 0}

# It knows nothing of gpuwidget. Its arguments give each device's seconds for a step, or "oom".
_TRAIN = f"""
import mmap, os, signal, subprocess, sys, time
from pathlib import Path
from tqdm import tqdm

sys.path.append({str(ROOT)!r})
from tests.standin.driver import UNITS, Unit

mask, scratch = os.environ["CUDA_VISIBLE_DEVICES"], Path(os.environ["GPUWIDGET_SCRATCH"])
step = dict(argument.split("=") for argument in sys.argv[1:])[mask]
print("training on", mask, "customised" * hasattr(sys, "customised"))
if step == "oom":
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")

stubborn = "trap '' TERM; sleep 600 & echo $! > daemon.pid"
subprocess.run(["sh", "-c", stubborn], cwd=scratch, start_new_session=True)
with open(os.environ["STANDIN_NVML"], "r+b") as state:
    units = (Unit * UNITS).from_buffer(mmap.mmap(state.fileno(), 0))
device = next((unit for unit in units if unit.uuid == os.environ.get(f"UUID_OF_{{mask}}", mask)), Unit())

def leave(*_):
    device.set(**{IDLE!r})
    print("asked to stop")
    os._exit(1)

signal.signal(signal.SIGTERM, leave)
device.set(**{LOAD!r})
began = time.monotonic()
for number in tqdm(range(100_000)):
    time.sleep(max(0, began + (number + 1) * float(step) - time.monotonic()))
"""


def training(folder, steps):
    """A trial's last arguments, for a tqdm loop. `steps` has the seconds of a step, or "oom", by CUDA_VISIBLE_DEVICES.

    The loop loads its stand-in device by writing to the driver's file, so that write must be real.
    """
    (folder / "train.py").write_text(_TRAIN)
    command = [sys.executable, folder / "train.py", *(f"{mask}={step}" for mask, step in steps.items())]
    return ["--writable", Path(os.environ["STANDIN_NVML"]).parent, "--", *command]


def site_file(folder, monkeypatch, *offers):
    """Offers of the H100, each as (profile, price, sbatch)."""
    text = 'currency = "SU"\n'
    for profile, price, sbatch in offers:
        text += f'[[offer]]\ngpu = "H100"\nprice = {price}\n'
        text += f'profile = "{profile}"\n' * bool(profile) + f'sbatch = "{sbatch}"\n' * bool(sbatch)
    (folder / "site.toml").write_text(text)
    monkeypatch.setenv("GPUWIDGET_CONFIG", str(folder / "site.toml"))


def words(text):
    """Without its wrapping and alignment."""
    return " ".join(text.split())
