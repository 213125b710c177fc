"""Runs the benchmarks: `make bench`, or `make bench ARGS="cpu ticks"` for some of them."""

import importlib
import os
import platform
import sys
import tempfile

from benchmarks import rig

NAMES = (
    "cpu",
    "slowdown",
    "work",
    "training",
    "ticks",
    "memory",
    "browser",
    "server",
    "storage",
    "week",
    "cluster",
    "logs",
    "findings",
    "runs",
)

names = [name for name in sys.argv[1:] if name != "--real"] or NAMES
if unknown := set(names) - {*NAMES, "browser.node"}:
    sys.exit(
        f"Unknown: {', '.join(unknown)}. Choose from {', '.join(NAMES)}; --real uses this machine's driver."
    )
with tempfile.TemporaryDirectory() as folder:
    rig.prepare(folder, real="--real" in sys.argv)
    print(
        f"Python {platform.python_version()}, {os.cpu_count()} cores, {'stand-in' if rig.driver else 'own'} driver"
    )
    for name in names:
        print(f"\n== {name}", flush=True)
        module, _, part = name.partition(".")
        getattr(importlib.import_module(f"benchmarks.{module}"), part or "main")()
