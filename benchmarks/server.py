"""What an open panel costs the Jupyter server: the latency of `api/status`, and the CPU of all its processes.

To measure NVDashboard too, set NVDASHBOARD_PYTHON to a Python that has it and JupyterLab installed.
"""

import http.client
import os
import threading
import time
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import expect

from benchmarks import rig, storage
from benchmarks.browser import lab
from tests.browser.jupyter import Notebook, Server
from tests.sampling.processes import family
from tests.server.client import SocketPage

SECONDS = 20
SLEEP = "import time\ntime.sleep(1000)"


def latency(server: Server) -> str:
    connection, waits = http.client.HTTPConnection(urlsplit(server.url).netloc), []
    deadline = time.monotonic() + SECONDS
    while (started := time.monotonic()) < deadline:
        connection.request("GET", f"/api/status?token={server.token}")
        connection.getresponse().read()
        waits.append(1000 * (time.monotonic() - started))
        time.sleep(0.02)
    return f"api/status in {np.median(waits):.1f} ms, 99th percentile {np.percentile(waits, 99):.1f} ms"


def report(state: str, server: Server) -> None:
    time.sleep(10)
    members = family(server.process.pid)
    (cpu,) = rig.cpu_percent(members, seconds=SECONDS)
    sizes = [process.memory_full_info() for process in members]
    # RSS counts a shared library once for each process that has loaded it, and PSS divides it among them.
    rss, pss = sum(size.rss for size in sizes) / 1e6, sum(size.pss for size in sizes) / 1e6
    cost = f"{cpu:.2f} % of a core and {rss:.0f} MB ({pss:.0f} MB as PSS), kernel included"
    print(f"  {state}: {cost}; {latency(server)}", flush=True)


def while_opening_days(server: Server) -> None:
    """Each copy is new to the server, which would otherwise keep the one that it has read."""
    day, done, opened = storage.sealed(1), threading.Event(), []

    def open_again_and_again() -> None:
        while not done.is_set():
            (server.folder / (name := f"day{len(opened)}.parquet")).hardlink_to(day)
            started = time.monotonic()
            SocketPage(server, f"gpuwidget/recordings/stream?path={name}").socket.close()
            opened.append(time.monotonic() - started)

    opener = threading.Thread(target=open_again_and_again)
    opener.start()
    figures = latency(server)
    done.set()
    opener.join()
    print(f"  and while a day was opened {len(opened)} times, in {np.median(opened):.1f} s each: {figures}")


def main() -> None:
    rig.node()
    print("gpuwidget, with 8 GPUs")
    with lab() as (server, page):
        notebook = Notebook(server, page, SLEEP)
        notebook.start(0)
        report("no panel", server)
        notebook.command("gpuwidget:open")
        expect(notebook.panel.locator("button.gw-row")).to_have_count(8)
        report("the panel", server)
        while_opening_days(server)
    if python := os.environ.get("NVDASHBOARD_PYTHON"):
        print("NVDashboard, with the same 8 GPUs")
        with lab(python) as (server, page):
            notebook = Notebook(server, page, SLEEP)
            notebook.start(0)
            report("no view", server)
            notebook.command("gpu-dashboard-widget:open", id="gpu-resource-widget", title="GPU Resources")
            expect(page.locator(".recharts-line-curve").first).to_be_attached()
            report("its GPU Resources view", server)
