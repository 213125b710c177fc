"""Photographs every view in real JupyterLab, in both themes and at three widths: `make screenshots`.

They go to build/screenshots, and the README's picture to docs/panel.png. `ARGS="slice readme"` takes only some.
"""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from tests.browser.jupyter import Notebook, Server, launch_browser
from tests.standin.driver import A100, Driver, build

FOLDER = Path("build/screenshots")
SETUP = (
    "import time\n\n\ndef train(seconds):\n    time.sleep(seconds)\n\n\ndef load_data():\n    time.sleep(5)\n"
)
JOB = """
import numpy as np, pandas as pd, gpuwidget as gw
from gpuwidget.devices import Device
gpus = [Device(node=f"nid00{n}", index=str(i), name="H100", mine=True, simulated=True)
        for n in range(8) for i in range(8)]
level = lambda gpu: {"nid002": 0, "nid005": 30}.get(gpu.node, 85)
rows = [(g.id, t + 1.0, 1.0, level(g) * np.random.normal(1, 0.05)) for t in range(90) for g in gpus]
run = gw.Recording.build(pd.DataFrame(rows, columns=["device", "elapsed", "dt", "gpu_util"]), gpus)
"""
VIEWS = {
    "gpu": "simulate='stalls'",
    "node": "simulate='node'",
    "slice": "simulate='slice'",
    "unmeasurable": "devices=0",
    "two": "simulate=True",
    "many": "devices='all'",
    "job": "run",
}


def set_theme(notebook: Notebook, theme: str) -> None:
    notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
    expect(notebook.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
    expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)


def photograph(server: Server, page: Page, name: str, dock: bool) -> None:
    watch = f"{JOB}\nfrom model import *\ngw.watch({VIEWS[name]}, dock={dock})"
    notebook = Notebook(server, page, watch, "load_data()", "with gw.span('epoch'):\n    train(600)")
    notebook.run(0)
    notebook.run(1)
    notebook.start(2)
    page.wait_for_timeout(17_000)
    for theme in ("Dark", "Light"):
        set_theme(notebook, theme)
        for width in (320, 380) if dock else ("inline",):
            if dock:
                notebook.resize_dock(int(width))
            page.wait_for_timeout(1200)
            notebook.panel.screenshot(path=FOLDER / f"{name}-{theme.lower()}-{width}.png")
    server.end_kernels()


def photograph_for_readme(server: Server, page: Page) -> None:
    page.set_viewport_size({"width": 1120, "height": 840})
    name = server.write(
        "import gpuwidget as gw\nfrom model import load_data, train\n\n"
        "panel = gw.watch(simulate='stalls', interval=0.5)",
        "data = load_data()",
        "with gw.record('full.parquet', simulate='gpu'):\n    train(12)",
        "gw.load('full.parquet').forecast().round(2)",
        "train(600)",
    )
    (server.folder / name).rename(server.folder / "train.ipynb")
    notebook = Notebook(server, page, name="train.ipynb")
    notebook.command("application:toggle-left-area")
    for index in range(4):
        notebook.run(index)
    notebook.start(4)
    page.wait_for_timeout(33_000)
    page.screenshot(path="docs/panel.png")


def main(wanted: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        driver = Driver(build(Path(scratch)), Path(scratch, "state"))
        for board in [driver.gpu(A100), *(driver.gpu() for _ in range(7))]:
            for slot in range(7):
                size = "1g.5gb" if b"A100" in board.name else "1g.10gb"
                driver.slice(board, size, slot=slot, gi=slot + 7, sm_active=30 + 8 * slot)
        server = Server(Path(scratch), "jupyterlab", environment=driver.environment)
        (server.folder / "model.py").write_text(SETUP)
        browser = launch_browser(playwright)
        try:
            for name in [name for name in VIEWS if name in wanted]:
                for dock in (True, False):
                    with browser.new_page(viewport={"width": 1400, "height": 1250}) as page:
                        photograph(server, page, name, dock)
            if "readme" in wanted:
                photograph_for_readme(server, browser.new_page(device_scale_factor=1.5))
        finally:
            server.close()


if __name__ == "__main__":
    main(sys.argv[1:] or [*VIEWS, "readme"])
