"""The page's cost in each view and the time to the first value, in real JupyterLab and headless Chromium.

`make bench ARGS=browser.node` measures only the views of one node, in about seven minutes.
To measure NVDashboard too, set NVDASHBOARD_PYTHON to a Python that has it and JupyterLab installed.
"""

import copy
import os
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from benchmarks import rig, storage
from gpuwidget.devices import Device
from gpuwidget.journal import protocol
from gpuwidget.recording import files
from tests.browser.jupyter import Notebook, Server, launch_browser
from tests.browser.outage import Network
from tests.standin.driver import LOAD

ROUNDS = 5
ROUND_SECONDS = 10  # JupyterLab polls its server once in this time
VALUE_SHOWN = "[...document.querySelectorAll('.gw-panel b')].some(b => /\\d %/.test(b.textContent))"
WATCH = "import gpuwidget as gw\npanel = gw.watch({})"
TRAIN = "import time, gpuwidget as gw\nfor step in gw.track(range(10**6)):\n    time.sleep(0.05)"


@contextmanager
def lab(python: str | None = None) -> Iterator[tuple[Server, Page]]:
    folder = rig.new_path().with_suffix("")
    folder.mkdir()
    server = Server(folder, "jupyterlab", python=python)
    try:
        with sync_playwright() as playwright:
            yield server, launch_browser(playwright).new_page(viewport={"width": 1400, "height": 950})
    finally:
        server.close()


def main_thread_ms(page: Page) -> float:
    """Milliseconds of CPU that the page's main thread uses each second.

    The median round leaves out the rare full garbage collection, whose time is mostly JupyterLab's heap.
    """
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def spent() -> float:
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    page.mouse.move(0, 0)
    page.wait_for_timeout(10_000)
    rounds = []
    for _ in range(ROUNDS):
        before, started = spent(), time.perf_counter()
        page.wait_for_timeout(1000 * ROUND_SECONDS)
        rounds.append(1000 * (spent() - before) / (time.perf_counter() - started))
    return statistics.median(rounds)


def above_jupyter(page: Page) -> Callable[[str], None]:
    """Measures the page as it is, and returns a function that prints what a later state adds to that."""
    alone = main_thread_ms(page)
    print(f"  JupyterLab alone: {alone:.1f}", flush=True)
    return lambda state: print(f"  {state}: {main_thread_ms(page) - alone:+.1f}", flush=True)


def seconds_to_value(notebook: Notebook, action: Callable[[], None]) -> float:
    started = time.perf_counter()
    action()
    notebook.page.wait_for_function(VALUE_SHOWN, polling=20, timeout=120_000)
    return time.perf_counter() - started


def first_values(server: Server, page: Page) -> None:
    print("Seconds to the first value")
    clicks, watches = [], []
    for _ in range(4):
        notebook = Notebook(server, page, WATCH.format(""))
        page.wait_for_timeout(2000)  # until JupyterLab has done its own starting
        clicks.append(seconds_to_value(notebook, lambda: notebook.command("gpuwidget:open")))  # noqa: B023
        close(notebook)
        notebook = Notebook(server, page, WATCH.format(""))
        page.wait_for_timeout(2000)
        watches.append(seconds_to_value(notebook, lambda: notebook.start(0)))  # noqa: B023
        close(notebook)
    print(f"  opening the sidebar, the first time on a server: {clicks[0]:.2f}")
    print(f"  opening the sidebar, later: {statistics.median(clicks[1:]):.2f}")
    print(f"  gw.watch() in a new kernel: {statistics.median(watches):.2f}", flush=True)


def recoveries(server: Server, page: Page) -> None:
    print("Seconds until the panel is back, in a busy cell")
    with closing(Network(server.url)) as network:
        far = copy.copy(server)
        far.url = network.url
        notebook = Notebook(far, page, WATCH.format(""), TRAIN)
        notebook.run(0)
        notebook.start(1)
        reloads = []
        for _ in range(3):
            page.wait_for_timeout(5000)
            page.reload()
            page.locator(".jp-Notebook .jp-Cell").first.wait_for()
            reloads.append(seconds_to_value(notebook, lambda: None))
        print(f"  after the reloaded page shows its cells, at worst: {max(reloads):.2f}")
        network.cut()
        page.wait_for_timeout(20_000)
        network.mend()
        started = time.perf_counter()
        page.wait_for_function("/live/.test(document.querySelector('.gw-state').textContent)", polling=20)
        print(f"  after an outage of 20 s: {time.perf_counter() - started:.2f}", flush=True)
        close(notebook)


def close(notebook: Notebook) -> None:
    notebook.page.evaluate("sessionStorage.clear()")  # else the next page opens with the sidebar shown
    notebook.server.end_kernels()


def rows_and_detail(notebook: Notebook, report: Callable[[str], None], subject: str) -> None:
    rows = notebook.panel.locator("button.gw-row")
    expect(rows.first).to_be_visible(timeout=120_000)
    report(f"{subject}, a row each")
    rows.first.click()
    report(f"{subject}, one in detail")


@contextmanager
def growing_job(past: Iterable[bytes], seconds: int, ids: Sequence[str]) -> Iterator[Path]:
    """A recording that has `seconds` behind it, and goes on as a batch job's would."""
    path, done = rig.new_path(), threading.Event()
    with files.journal_path(path).open("wb", buffering=0) as file:
        file.writelines(past)

        def append() -> None:
            now, started = seconds, time.monotonic() - seconds
            while not done.wait(started + now + 1 - time.monotonic()):
                now += 1
                loads = ({name: LOAD[name] * random.gauss(1, 0.05) for name in storage.WHOLE} for _ in ids)
                lines = (
                    protocol.sample_line(now, id_, 1, LOAD | load)
                    for id_, load in zip(ids, loads, strict=True)
                )
                file.write("".join(lines).encode())

        writer = threading.Thread(target=append)
        writer.start()
        try:
            yield path
        finally:
            done.set()
            writer.join()


def job_of(gpus: Sequence[Device]) -> list[bytes]:
    """The start of a journal."""
    events = [("journal", {"version": 1, "columns": protocol.COLUMNS}), ("clock", {"zero": time.time()})]
    events += [("device", {"device": gpu.id, "chosen": True, **vars(gpu)}) for gpu in gpus]
    return [protocol.event_lines(0, "", name, **fields).encode() for name, fields in events]


def views(server: Server, page: Page, *, large: bool) -> None:
    print("The main thread's ms each second, while a cell runs")
    notebook = Notebook(server, page, TRAIN)
    notebook.start(0)
    report = above_jupyter(page)
    close(notebook)

    @contextmanager
    def watching(arguments: str) -> Iterator[Notebook]:
        notebook = Notebook(server, page, WATCH.format(arguments), TRAIN)
        notebook.run(0)
        notebook.start(1)
        yield notebook
        close(notebook)

    with watching("") as notebook:
        rows_and_detail(notebook, report, "8 GPUs")
        notebook.command("application:toggle-right-area")
        report("hidden")
    rig.node(slices=7)
    with watching("devices='all'") as notebook:
        rows_and_detail(notebook, report, "56 slices")
    rig.node()
    if not large:
        return

    *day, _end = storage.journal(storage.DAY)
    ids = [Device(node="n", uuid=f"GPU-{n}").id for n in range(8)]
    with growing_job(day, storage.DAY, ids) as path, watching(repr(str(path))) as notebook:
        notebook.button("All").click(timeout=120_000)
        rows_and_detail(notebook, report, "a whole day of 8 GPUs")

    gpus = [Device(node=f"n{n // 8}", uuid=f"GPU-{n}", index=str(n % 8), mine=True) for n in range(1024)]
    with (
        growing_job(job_of(gpus), 0, [gpu.id for gpu in gpus]) as path,
        watching(repr(str(path))) as notebook,
    ):
        expect(notebook.panel.locator(".gw-node")).to_have_count(128, timeout=120_000)
        report("1,024 GPUs on 128 nodes")


def nvdashboard(python: str) -> None:
    print("NVDashboard, with the same 8 GPUs")
    with lab(python) as (server, page):
        notebook = Notebook(server, page, "import time\ntime.sleep(1000)")
        notebook.start(0)
        report = above_jupyter(page)
        notebook.command("gpu-dashboard-widget:open", id="gpu-resource-widget", title="GPU Resources")
        expect(page.locator(".recharts-line-curve").first).to_be_attached()
        report("its GPU Resources view")


def node() -> None:
    """Only the views of one node, with 8 GPUs and with 56 slices."""
    rig.node()
    with lab() as (server, page):
        views(server, page, large=False)


def main() -> None:
    rig.node()
    with lab() as (server, page):
        first_values(server, page)
        recoveries(server, page)
        views(server, page, large=True)
    if python := os.environ.get("NVDASHBOARD_PYTHON"):
        nvdashboard(python)
