"""128 nodes of 8 GPUs at 1 Hz into one panel, through the server.

First real samplers of simulated GPUs, behind a stand-in for ssh. Then a day, written as fast as it is read.
"""

import os
import statistics
import time
from contextlib import suppress
from unittest import mock

import psutil
from playwright.sync_api import Page, expect

import gpuwidget as gw
from benchmarks import rig, storage
from benchmarks.browser import job_of, lab
from gpuwidget.devices import Device
from gpuwidget.journal import protocol
from tests.browser.jupyter import Notebook, Server
from tests.sampling.processes import family
from tests.server.client import SocketPage

NODES = 128
MINUTES = 3
WATCH = f"""
import gpuwidget as gw
panel = gw.watch(hosts=[f"n{{n}}" for n in range({NODES})], simulate="node", idle_timeout=3600)
"""
# From the click to the frame after the one that draws its result.
CLICK = """selector => new Promise(done => {
    const started = performance.now();
    document.querySelector(selector).click();
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - started)));
})"""


def time_clicks(page: Page) -> str:
    clicks = []
    for _ in range(50):
        clicks += [page.evaluate(CLICK, selector) for selector in (".gw-node", ".gw-title button")]
        page.wait_for_timeout(370)
    return (
        f"median {statistics.median(clicks):.0f} ms, at worst {max(clicks):.0f} ms, "
        f"{sum(click > 200 for click in clicks)} of {len(clicks)} over 200 ms"
    )


def separate_cores(samplers: list[psutil.Process]) -> None:
    """Real nodes do not share the browser's cores. The kernel, server and supervisor still do."""
    theirs, *ours = os.sched_getaffinity(0)
    for process in family(os.getpid())[1:]:
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            for thread in process.threads():
                os.sched_setaffinity(thread.id, [theirs] if process in samplers else ours)


def running(server: Server, module: str) -> psutil.Process:
    return next(one for one in family(server.process.pid) if module in " ".join(one.cmdline()))


def live_job() -> None:
    tools = rig.folder / "tools"
    tools.mkdir()
    (tools / "ssh").write_text('#!/bin/sh\nfor line; do :; done\nexec sh -c "$line"\n')
    (tools / "ssh").chmod(0o755)
    with mock.patch.dict(os.environ, PATH=f"{tools}:{os.environ['PATH']}"), lab() as (server, page):
        notebook = Notebook(server, page, WATCH)
        notebook.run(0)
        expect(notebook.panel.locator(".gw-node")).to_have_count(NODES, timeout=180_000)
        parts = {name: running(server, name) for name in ("ipykernel", "supervisor", "worker")}
        parts["server"] = server.process
        time.sleep(60)
        shares = rig.cpu_percent(*([process] for process in parts.values()), seconds=60 * MINUTES)
        for (name, process), share in zip(parts.items(), shares, strict=True):
            print(f"{name}: {share:.1f} % of a core, {process.memory_info().rss / 1e6:.0f} MB")
        separate_cores(parts["supervisor"].children(recursive=True))
        print(f"a click: {time_clicks(page)}")

        route = f"gpuwidget/kernels/{server.api('kernels')[0]['id']}/panels"
        route += f"/{server.request(route)[1]['result'][0]['id']}"
        server.request(route, "PATCH", {"sampling": False})
        late = SocketPage(server, f"{route}/stream")
        late.until(lambda: late.status["state"] == "finished")
        samples = gw.load(next(server.folder.parent.glob("cache/gpuwidget/*.journal"))).samples
        kept = samples["elapsed"].between(60.5, 60.5 + 60 * MINUTES, "right").sum()
        held = sum(late.rows(block)[:, 3].sum(dtype=float) for block in ("raw", "merged"))
        print(f"{kept} of {60 * MINUTES * 8 * NODES} samples of those minutes reached the journal")
        print(f"a page holds {held / samples['dt'].sum():.2%} of the journal's sampled seconds", flush=True)


def simulated_day() -> None:
    """It takes 5 GB of the temporary folder."""
    gpus = [Device(node=f"n{n // 8}", uuid=f"GPU-{n}", index=str(n % 8), mine=True) for n in range(8 * NODES)]
    load = {"gpu_util": 90, "sm_active": 70, "power": 500}
    tick = "".join(protocol.sample_line(0, gpu.id, 1, load) for gpu in gpus).encode()
    with lab() as (server, _), (server.folder / "day.parquet.journal").open("wb", buffering=0) as journal:
        journal.writelines(job_of(gpus))
        page = SocketPage(server, "gpuwidget/recordings/stream?path=day.parquet")
        worker, sizes = running(server, "worker"), []
        for end in range(600, storage.DAY + 1, 600):
            journal.writelines(tick.replace(b"s,0.000,", b"s,%d," % now) for now in range(end - 599, end + 1))
            page.socket.send('{"type": "touch"}')
            page.until(lambda end=end: len(page.rows()) and page.rows()[-1, 1] == end)
            sizes.append(worker.memory_info().rss / 1e6)
    hours = ", ".join(f"{max(sizes[6 * hour - 6 : 6 * hour]):.0f} in hour {hour}" for hour in (1, 6, 12, 24))
    print(f"the worker's MB over a day: {hours}")


def main() -> None:
    live_job()
    simulated_day()
