"""Photographs the panel in real JupyterLab: `make screenshots`, or `make screenshots ARGS="slice panel"` for some.

The README's three pictures go to docs/. Every view, in both themes and at two widths, goes to build/screenshots.
"""

import os
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from tests.browser.jupyter import Notebook, Server, launch_browser
from tests.standin.driver import A100, LOAD, Driver, build

FOLDER = Path("build/screenshots")
FILES = {
    "data.py": """import time


def load_data():
    time.sleep(4)
    return range(10**6)
""",
    "model.py": """import time

import gpuwidget as gw


def step(batch):
    time.sleep(0.04)


def train(seconds=0.04):
    for _ in gw.track(range(350), unit="samples", size=64):
        time.sleep(seconds)
""",
    "job.py": """import numpy as np, pandas as pd, gpuwidget as gw
from gpuwidget.devices import Device

gpus = [Device(node=f"nid00{n}", index=str(i), name="H100", mine=True, simulated=True)
        for n in range(8) for i in range(8)]
level = lambda gpu: {"nid002": 0, "nid005": 30}.get(gpu.node, 85)
rows = [(g.id, t + 1.0, 1.0, level(g) * np.random.normal(1, 0.05)) for t in range(90) for g in gpus]
job = gw.Recording.build(pd.DataFrame(rows, columns=["device", "elapsed", "dt", "gpu_util"]), gpus)
""",
}
TORCH_CELLS = (
    "import torch\nfrom torch.utils.data import DataLoader, Dataset\nfrom vision import decode, model, paths",
    """class Images(Dataset):
    def __len__(self):
        return len(paths)

    def __getitem__(self, index):
        image = decode(paths[index])
        return image / 255""",
    """optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in DataLoader(Images(), batch_size=16):
    loss = model(batch).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()""",
)
# It passes for an installed library, so that the slow line is the cell's.
VISION = """import time, torch
from tests.standin import gpu

model, paths = gpu.Model(0.08, memory=22 << 30), range(10**6)
torch.optim.SGD(model.parameters(), 0.01)  # The first optimizer takes seconds to load its modules.


def decode(path):
    time.sleep({seconds})
    return torch.zeros(8)
"""
IMPORTS = "import gpuwidget as gw\nfrom data import load_data\nfrom model import step\n\n"
LOOP = 'for batch in gw.track(loader, unit="samples", size=64):\n    step(batch)'
VIEWS = {
    "gpu": "simulate='stalls'",
    "node": "simulate='node'",
    "slice": "simulate='slice'",
    "unmeasurable": "devices=0",
    "two": "simulate=True",
    "many": "devices='all'",
    "job": "__import__('job').job",
    "inline": "simulate='stalls', dock=False",
}


def open_notebook(server: Server, page: Page, name: str, *cells: str) -> Notebook:
    (server.folder / server.write(*cells)).rename(server.folder / f"{name}.ipynb")
    notebook = Notebook(server, page, name=f"{name}.ipynb")
    notebook.command("application:toggle-left-area")
    return notebook


def set_theme(notebook: Notebook, theme: str) -> None:
    notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
    expect(notebook.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
    expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)


def start_training(server: Server, page: Page, name: str, watch: str) -> Notebook:
    cells = f"{IMPORTS}panel = gw.watch({watch})", "loader = load_data()", LOOP
    notebook = open_notebook(server, page, name, *cells)
    notebook.run(0)
    notebook.run(1)
    notebook.start(2)
    expect(notebook.panel).to_be_visible()
    return notebook


def view(server: Server, page: Page, name: str) -> None:
    notebook = start_training(server, page, name, VIEWS[name])
    page.wait_for_timeout(17_000)
    for theme in ("Dark", "Light"):
        set_theme(notebook, theme)
        for width in (760,) if name == "inline" else (380, 280):
            if name != "inline":
                notebook.resize_sidebar(width)
            page.wait_for_timeout(500)
            notebook.panel.screenshot(path=FOLDER / f"{name}-{theme.lower()}-{width}.png")


def photograph(notebook: Notebook, name: str) -> None:
    # A server's own default font is seldom what its users see.
    notebook.page.add_style_tag(content="body { --jp-ui-font-family: Helvetica, Arial, sans-serif }")
    notebook.page.mouse.move(0, 0)
    notebook.page.wait_for_timeout(1500)
    notebook.page.screenshot(path=f"docs/{name}.png")


def train_with_one_click(server: Server, page: Page, name: str, decoding_seconds: float) -> Notebook:
    """A plain torch loop on the stand-in GPU, whose load follows the loop."""
    (server.folder / "site-packages/vision.py").write_text(VISION.format(seconds=decoding_seconds))
    notebook = open_notebook(server, page, name, *TORCH_CELLS)
    notebook.run(0)
    page.locator(".lm-TabBar-tab[title=GPU]").click()
    expect(notebook.panel.locator(".gw-state")).to_have_text("live")
    notebook.resize_sidebar(420)
    notebook.run(1)
    notebook.start(2)
    return notebook


def see_the_gpu(server: Server, page: Page, name: str) -> None:
    page.set_viewport_size({"width": 1120, "height": 960})
    notebook = train_with_one_click(server, page, "train", 0)
    page.wait_for_timeout(55_000)
    photograph(notebook, name)


def find_the_slow_line(server: Server, page: Page, name: str) -> None:
    page.set_viewport_size({"width": 1120, "height": 640})
    notebook = train_with_one_click(server, page, "slow", 0.008)
    page.wait_for_timeout(30_000)
    notebook.panel.get_by_text("Go there").click()
    photograph(notebook, name)


def choose_a_slice(server: Server, page: Page, name: str) -> None:
    page.set_viewport_size({"width": 1000, "height": 1400})
    record = """import gpuwidget as gw
from model import train
with gw.record("whole.parquet", simulate="gpu"): train()
with gw.record("slice.parquet", simulate="slice"): train(0.052)"""
    notebook = open_notebook(server, page, "choose", record, 'gw.compare("whole.parquet", "slice.parquet")')
    notebook.run(0)
    notebook.run(1)
    cell = page.locator(".jp-Cell").nth(1)
    expect(cell.locator("table").first).to_be_visible()
    page.wait_for_timeout(2000)
    box, table = cell.bounding_box(), cell.locator("table").first.bounding_box()
    page.screenshot(
        path=f"docs/{name}.png", clip=box | {"height": table["y"] + table["height"] + 10 - box["y"]}
    )


PICTURES = {"panel": see_the_gpu, "slow-line": find_the_slow_line, "choose-a-slice": choose_a_slice}


def fit_gpus(driver: Driver, name: str) -> None:
    """The pictures have one GPU at rest, and the views 56 slices."""
    driver.clear()
    if name in PICTURES:
        driver.gpu(**dict.fromkeys(LOAD, 0) | {"power": 80, "temperature": 58})
        return
    for board in [driver.gpu(A100), *(driver.gpu(throttle=0) for _ in range(7))]:
        for slot in range(7):
            size = "1g.5gb" if b"A100" in board.name else "1g.10gb"
            driver.slice(board, size, slot=slot, gi=slot + 7, sm_active=60 + 3 * slot)


def main(wanted: list[str]) -> None:
    if unknown := set(wanted) - {*VIEWS, *PICTURES}:
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join([*VIEWS, *PICTURES])}.")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        driver = Driver(build(Path(scratch)), Path(scratch, "state"))
        libraries = Path(scratch, "notebooks/site-packages")
        libraries.mkdir(parents=True)
        path = {"PYTHONPATH": os.pathsep.join(map(str, [libraries, Path.cwd()])), "OMP_NUM_THREADS": "1"}
        server = Server(Path(scratch), "jupyterlab", environment=driver.environment | path)
        for file, text in FILES.items():
            (server.folder / file).write_text(text)
        browser = launch_browser(playwright)
        try:
            for name in wanted:
                fit_gpus(driver, name)
                scale = 1.5 if name in PICTURES else 1
                with browser.new_page(
                    viewport={"width": 1280, "height": 720}, device_scale_factor=scale
                ) as page:
                    PICTURES.get(name, view)(server, page, name)
                server.end_kernels()
        finally:
            server.close()


if __name__ == "__main__":
    main(sys.argv[1:] or [*VIEWS, *PICTURES])
