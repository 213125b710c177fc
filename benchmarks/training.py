"""What following an unmodified torch program costs it, beside TraceML, and what the hook adds to any Python's start."""

import os
import statistics
import subprocess
import sys
import time
from importlib.util import find_spec

import gpuwidget as gw
from benchmarks import rig
from gpuwidget.instrument.recipients import STARTUP

ROUNDS = 5
WARM_UP, STEPS = 200, 2000
STARTS = 100

# Each step waits 9 ms for its "GPU", which is the worst case: all the time that a tool takes in the loop's thread
# adds to the step. The rest of the step is real torch, and brings the loop to about 100 steps a second.
LOOP = f"""
import contextlib, sys, time, torch
torch.set_num_threads(1)
marked = lambda model: contextlib.nullcontext()
if "traceml" in sys.argv:
    import traceml_ai
    traceml_ai.init(mode="auto")
    marked = traceml_ai.trace_step
model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.001)
for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones({16 * (WARM_UP + STEPS + 1)}, 32), 16)):
    if step == {WARM_UP}:
        began = time.perf_counter()
    seconds = time.perf_counter() - began if step > {WARM_UP} else 0
    with marked(model):
        optimizer.zero_grad()
        model(batch).mean().backward()
        optimizer.step()
        time.sleep(0.009)
with open("seconds", "w") as file:
    file.write(str(seconds / {STEPS}))
"""


def main() -> None:
    rig.node()
    start()
    if find_spec("torch"):
        slowdown()
    else:
        print("slowdown: not measured, because torch is not installed")


def start() -> None:
    def milliseconds(environment: dict[str, str]) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", "pass"], env=environment, check=True)
        return 1000 * (time.perf_counter() - began)

    alone = dict(os.environ)
    with gw.record(rig.new_path()):
        assert STARTUP in os.environ["PYTHONPATH"]
        pairs = [(milliseconds(alone), milliseconds(dict(os.environ))) for _ in range(STARTS)]
    plain, added = statistics.median(a for a, _ in pairs), statistics.median(b - a for a, b in pairs)
    print(
        f"the start of a Python that imports no library: {plain:.1f} ms alone, {added:+.1f} ms (target: 20)"
    )


def slowdown() -> None:
    (rig.folder / "loop.py").write_text(LOOP)
    path = rig.new_path()
    commands = {
        "alone": ["loop.py"],
        "gpuwidget (target: 1 %)": [
            "-m",
            "gpuwidget",
            "record",
            "-o",
            str(path),
            "--",
            sys.executable,
            "loop.py",
        ],
    }
    if find_spec("traceml_ai"):
        launcher = "from traceml_ai.launcher.cli import main; main()"
        commands["TraceML, with its two edits"] = ["-c", launcher, "run", "loop.py", "--args", "traceml"]
    else:
        print('TraceML is not measured; install it with pip install -e ".[peers]"')
    steps: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, words in commands.items():
            subprocess.run([sys.executable, *words], cwd=rig.folder, capture_output=True, check=True)
            steps[name].append(float((rig.folder / "seconds").read_text()))
            (rig.folder / "seconds").unlink()
    assert gw.load(path).work.query("unit == 'steps'")["amount"].sum() == WARM_UP + STEPS + 1
    alone = steps.pop("alone")
    print(f"a torch loop, alone: {1 / statistics.median(alone):.0f} steps a second")
    for name, seconds in steps.items():
        slower = [100 * (with_tool / without - 1) for with_tool, without in zip(seconds, alone, strict=True)]
        print(
            f"  under {name}: {statistics.median(slower):+.2f} % ({min(slower):+.2f} to {max(slower):+.2f})"
        )
