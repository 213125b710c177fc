"""The widget outside today's Jupyter: in marimo, and with the old releases that Colab has."""

import os
import socket
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

import gpuwidget as gw
from tests.analysis.runs import whole_and_slice
from tests.browser.jupyter import BUSY, Server, end_family, free_port
from tests.helpers import cannot_run, wait_for
from tests.sampling.processes import family

pytestmark = pytest.mark.slow
COLAB_PYTHON = Path(__file__).parents[2] / "build/colab/bin/python"
MARIMO_NOTEBOOK = """
import marimo
app = marimo.App()

@app.cell
def _():
    import os, time, gpuwidget as gw
    return gw, os, time

@app.cell
def _(gw, os, time):
    panel = gw.watch(interval=0.2, dock=False)
    while not os.path.exists("stop"):
        time.sleep(0.05)
    panel
    return (panel,)

@app.cell
def _(gw, panel):
    gw.compare("full.parquet", "slice.parquet") if panel else None
    return
"""


@pytest.fixture
def outside_requests(page):
    """The addresses beyond this machine that the page asked for. None is let through."""
    asked = []
    page.route(
        lambda url: url.startswith("http") and not url.startswith("http://127.0.0.1:"),
        lambda route: (asked.append(route.request.url), route.abort()),
    )
    return asked


@pytest.fixture
def marimo(driver, tmp_path, page, outside_requests):
    """The process of marimo's editor, whose notebook is running in the page."""
    (tmp_path / "notebook.py").write_text(MARIMO_NOTEBOOK)
    (tmp_path / ".marimo.toml").write_text("[runtime]\nauto_instantiate = true\n[display]\ntheme = 'system'")
    port = free_port()
    flags = ["--headless", "--no-token", "--skip-update-check", "--host=127.0.0.1", f"--port={port}"]
    private = {f"XDG_{name}_HOME": str(tmp_path) for name in ("CONFIG", "CACHE", "STATE")}
    process = psutil.Popen(
        [sys.executable, "-m", "marimo", "edit", "notebook.py", *flags],
        cwd=tmp_path,
        env=os.environ | driver.environment | private,
    )

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening, 90)
        yield process, f"http://127.0.0.1:{port}"
    finally:
        end_family(process)


def test_marimo_shows_live_charts_during_a_cell_saves_and_compares(
    marimo, page, driver, tmp_path, outside_requests
):
    (process, url), gpu = marimo, driver.gpu(sm_active=20)
    for run in whole_and_slice():
        run.save(tmp_path / f"{run.label}.parquet")
    page.goto(url)
    panel = page.locator(".gw-panel")
    line = panel.locator("[data-metric=sm_active] .gw-plain-line")

    def level():
        return 100 - float((line.get_attribute("d", timeout=90_000) or ",nan").rsplit(",", 1)[1])

    wait_for(lambda: level() == pytest.approx(20, abs=1), 90)
    gpu.set(sm_active=90)
    wait_for(lambda: level() == pytest.approx(90, abs=1))

    (tmp_path / "stop").touch()
    expect(page.get_by_text("30 % slower on half a GPU")).to_be_visible()
    expect(page.get_by_role("img", name="SM active")).to_be_visible()
    expect(panel).to_have_count(1)
    panel.get_by_role("button", name="Expand").click()
    panel.get_by_role("button", name="Save").click()
    page.keyboard.type("kept\n")
    expect(panel).to_contain_text("Saved")
    assert gw.load(tmp_path / "kept.parquet").samples["sm_active"].max() == pytest.approx(90, abs=1)

    def samplers():
        return {one.pid for one in family(process.pid) if "gpuwidget.sampling" in " ".join(one.cmdline())}

    first = samplers()
    page.locator(".cm-content", has_text="gw.watch").click()
    page.keyboard.press("Control+Enter")
    expect(panel.get_by_role("button", name="Expand")).to_be_visible()
    wait_for(lambda: first and first.isdisjoint(samplers()))
    assert [address for address in outside_requests if "bq" in address] == []


def test_beside_colabs_releases_it_streams_pictures_and_compares(page, driver, tmp_path, outside_requests):
    """Colab's own page is not open source, so the classic Notebook that Colab installs stands in for it."""
    if not COLAB_PYTHON.exists():
        cannot_run("no environment with Colab's releases; run make colab")
    gpu = driver.gpu(sm_active=20)
    with closing(Server(tmp_path, "notebook", python=COLAB_PYTHON, environment=driver.environment)) as server:
        for run in whole_and_slice():
            run.save(server.folder / f"{run.label}.parquet")
        name = server.write(
            f"import gpuwidget as gw\npanel = gw.watch(interval=0.2)\n{BUSY}",
            "1 / 0",
            "print(list(panel.recording.spans['error'].dropna()))\npanel.close()\n"
            "gw.compare('full.parquet', 'slice.parquet')",
        )
        frames = []
        page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
        page.goto(f"{server.url}/notebooks/{name}?token={server.token}")
        # The widget manager starts by asking for the kernel's comms. It then renders all outputs anew, after which
        # they can no longer be updated.
        wait_for(lambda: page.wait_for_timeout(100) or "comm_info_reply" in str(frames), 90)
        page.evaluate("Jupyter.notebook.execute_cells([0])")
        expect(page.get_by_role("meter").first).to_contain_text("20")
        expect(page.locator("[data-metric=sm_active] .bqplot path.area")).to_be_visible()
        gpu.set(sm_active=90)
        expect(page.get_by_role("meter").first).to_contain_text("90")
        (server.folder / "stop").touch()
        page.evaluate("Jupyter.notebook.execute_cells([1])")
        expect(page.locator(".output_error")).to_contain_text("ZeroDivisionError")
        page.wait_for_function("!Jupyter.notebook.kernel_busy")
        page.evaluate("Jupyter.notebook.execute_cells([2])")
        expect(page.locator(".output_stdout")).to_have_text("['ZeroDivisionError']")
        expect(page.locator(".gw-picture img")).to_be_visible()
        expect(page.locator(".bqplot path.line")).to_have_count(8)
    assert outside_requests == []
