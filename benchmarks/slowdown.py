"""How much an open panel and a recording slow a pure-Python loop in a real kernel, and what the kernel spends."""

import statistics

from benchmarks import rig

ROUNDS = 3
SECONDS = 30
WATCH = "import time, gpuwidget as gw; panel = gw.watch()"
RECORD = "; recorder = gw.record({!r})"
CASES = {
    "alone": None,
    "sidebar": WATCH,
    "widget": WATCH,
    "widget without stacks": WATCH.replace("watch()", "watch(stacks=False)"),  # what the widget itself costs
    "sidebar and recording": WATCH + RECORD,
    "widget and recording": WATCH + RECORD,
}
SETTLE = "import time; time.sleep(15)"
"""The widget's helper process loads its libraries meanwhile, and the first picture is drawn."""

# The speed of a shared machine drifts by more than the effect, so the measure is the share of the time in
# which the loop's thread did not run: it was waiting for the GIL, or for a core. The CPU time of the kernel's
# other threads depends much less on what else the machine does.
LOOP = f"""
import time
wall, cpu, everything, turns = time.perf_counter(), time.thread_time(), time.process_time(), 0
while time.perf_counter() - wall < {SECONDS}:
    for _ in range(100_000):
        turns += 1
wall, cpu = time.perf_counter() - wall, time.thread_time() - cpu
print(100 * (1 - cpu / wall), time.process_time() - everything - cpu, turns / wall)
"""


def main() -> None:
    rig.node()
    results: dict[str, list[list[float]]] = {name: [] for name in CASES}
    with rig.kernel() as served, rig.kernel() as bare:
        served(rig.SERVED)
        for _ in range(ROUNDS):
            for name, start in CASES.items():
                run = bare if name.startswith("widget") else served
                if start:
                    run(start.format(str(rig.new_path())))
                    run(SETTLE)
                results[name].append([float(word) for word in run(LOOP).split()])
                if start:
                    run("panel.close()" + "; recorder.stop()" * (RECORD in start))
    for name, rounds in results.items():
        lost, beside, speeds = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{name}: {lost:.2f} % of the time lost, at {speeds / 1e6:.2f} M turns/s; the kernel's other threads "
            f"took {beside:.3f} s, which is {100 * beside / SECONDS:.2f} % of a core"
        )
