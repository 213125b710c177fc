"""Where the panel lives, and how it ends, in JupyterLab, Notebook 7 and Voila."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

import gpuwidget as gw
from tests.browser.jupyter import SPIN
from tests.helpers import wait_for

WATCH = "import time, gpuwidget as gw\npanel = gw.watch(interval=0.2)"
CULLING = ("--MappingKernelManager.cull_idle_timeout=6", "--MappingKernelManager.cull_interval=1")
both_apps = pytest.mark.parametrize("app", ["jupyterlab", "notebook"])


def right_edge(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"]


@both_apps
def test_the_dock_covers_nothing_and_resizes_collapses_and_closes(open_notebook, driver, app):
    driver.gpu()
    notebook = open_notebook(WATCH, "pass\n" * 150, SPIN, app=app)
    page, dock = notebook.page, notebook.dock
    notebook.run(0)
    expect(notebook.gauge("SM active")).to_have_text("56%")
    before = dock.bounding_box()
    notebook.start(2)
    page.locator(".jp-Cell").last.scroll_into_view_if_needed()
    assert dock.bounding_box() == before

    notebook.resize_dock(500)
    assert dock.bounding_box()["width"] == 500
    wait_for(lambda: right_edge(page.locator(".jp-NotebookPanel")) <= dock.bounding_box()["x"])
    notebook.button("Collapse the GPU panel").click()
    expect(notebook.panel).to_have_count(0)
    notebook.button("Expand the GPU panel").click()
    wait_for(lambda: notebook.chart_level("sm_active") == pytest.approx(56, abs=1))
    notebook.button("Close the GPU panel").click()
    expect(dock).to_have_count(0)
    assert right_edge(page.locator("#main")) == 1400
    page.locator(".jp-Cell").first.scroll_into_view_if_needed()
    notebook.button("Show it").click()
    expect(notebook.gauge("SM active")).to_have_text("56%")
    assert notebook.errors == []


@both_apps
def test_rerun_reload_and_restart(open_notebook, driver, app):
    gpu = driver.gpu(sm_active=20)
    notebook = open_notebook(WATCH, "time.sleep(1.5)", app=app)
    notebook.run(0)
    expect(notebook.gauge("SM active")).to_have_text("20%")
    first = set(notebook.server.samplers())
    notebook.run(0)
    notebook.run(1)
    expect(notebook.page.locator(".gw-panel")).to_have_count(1)
    assert len(notebook.server.samplers()) == 2
    assert first.isdisjoint(notebook.server.samplers())

    gpu.set(sm_active=90)
    expect(notebook.page.locator(".gw-keepsake img")).to_be_attached()
    notebook.page.evaluate("async () => { await jupyterapp.shell.currentWidget.context.save() }")
    notebook.page.reload()
    notebook.wait_for_kernel()
    expect(notebook.gauge("SM active")).to_have_text("90%")
    notebook.panel.get_by_role("button", name="[3] time.sleep").click()
    expect(notebook.panel.locator(".gw-statistics:visible tbody tr").first).to_have_text("SM active20%20%")

    notebook.page.evaluate(
        "async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel() }"
    )
    expect(notebook.page.locator(".gw-dock")).to_have_count(0)
    expect(notebook.page.locator(".gw-keepsake img")).to_be_visible()
    wait_for(lambda: not notebook.server.samplers())

    notebook.page.evaluate("async () => { await jupyterapp.shell.currentWidget.context.save() }")
    notebook.page.reload()
    expect(notebook.page.locator(".gw-keepsake img")).to_be_visible()
    command = [
        sys.executable,
        "-m",
        "nbconvert",
        "--to=html",
        "--stdout",
        notebook.server.folder / notebook.name,
    ]
    exported = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "data:image/svg+xml;base64" in exported
    assert "SM active" in exported


def test_two_notebooks_each_have_their_panel_and_closing_one_ends_its_sampler(open_notebook, driver):
    driver.gpu()
    notebook = open_notebook(WATCH)
    page = notebook.page
    notebook.run(0)
    expect(notebook.gauge("SM active")).to_have_text("56%")
    line = page.locator("[data-metric=sm_active] path.line").element_handle()

    other = notebook.server.write("import gpuwidget as gw\ngw.watch(simulate='slice')")
    notebook.command("docmanager:open", path=other)
    expect(notebook.dock).to_have_count(0)
    hidden_line = line.get_attribute("d")
    notebook.wait_for_kernel()
    notebook.run(0)
    expect(notebook.panel).to_contain_text("Simulated data")
    assert line.get_attribute("d") == hidden_line
    assert len(notebook.server.samplers()) == 4

    page.evaluate("async () => { await jupyterapp.shell.currentWidget.context.save() }")
    notebook.command("application:close")
    expect(notebook.gauge("SM active")).to_have_text("56%")
    expect(page.locator(".gw-panel")).to_have_count(1)
    wait_for(lambda: len(notebook.server.samplers()) == 2)

    page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.shutdown() }")
    expect(page.locator(".gw-dock")).to_have_count(0)
    wait_for(lambda: not notebook.server.samplers())


def test_inline_magics_and_close(open_notebook, driver):
    driver.gpu()
    notebook = open_notebook(
        "%load_ext gpuwidget\npanel = %gpuwatch --inline --interval 0.2",
        "%%gpurecord cell.parquet --label mine\nimport time\ntime.sleep(1.5)\n6 * 7",
        "panel.close()\nprint(len(panel.recording.samples) > 5)",
    )
    notebook.run(0)
    expect(notebook.page.locator(".jp-OutputArea .gw-panel")).to_contain_text("56%")
    expect(notebook.dock).to_have_count(0)
    notebook.run(1)
    summary, value = notebook.outputs(1)
    assert summary["text"].startswith("mine: ")
    assert "SM active 56 %" in summary["text"]
    assert value["data"]["text/plain"] == "42"
    notebook.run(2)
    expect(notebook.panel).to_have_count(0)
    expect(notebook.page.locator(".gw-keepsake img")).to_be_visible()
    assert notebook.outputs(2)[0]["text"] == "True\n"
    assert notebook.server.samplers() == []
    assert notebook.errors == []


@both_apps
def test_an_unused_panel_rests_so_that_the_kernel_is_culled(open_notebook, driver, app):
    gpu = driver.gpu(sm_active=20)
    notebook = open_notebook(
        "import gpuwidget as gw\ngw.watch(interval=0.2, idle_timeout=3)\nrecorder = gw.record('culled.parquet')",
        app=app,
        arguments=(*CULLING, "--MappingKernelManager.cull_connected=True"),
    )
    notebook.run(0)
    state = notebook.panel.locator(".gw-state")
    expect(state).to_have_text("resting")
    gpu.set(sm_active=90)
    notebook.panel.get_by_text("Click here or run a cell").click()
    expect(notebook.gauge("SM active")).to_have_text("90%")
    wait_for(lambda: not notebook.server.api("kernels"), 60)
    wait_for(lambda: not notebook.server.samplers())
    assert "Culling" in (notebook.server.folder.parent / "server.log").read_text()
    assert gw.load(notebook.server.folder / "culled.parquet").samples["elapsed"].max() > 9


def test_voila(servers, page, driver):
    driver.gpu()
    server = servers("voila")
    page.goto(f"{server.url}/voila/render/{server.write(WATCH)}?token={server.token}")
    expect(page.locator(".gw-dock").get_by_role("meter").first).to_contain_text("56%")
    expect(page.locator("[data-metric=sm_active] path.area")).to_be_visible()
    assert right_edge(page.locator(".jp-Cell").first) <= page.locator(".gw-dock").bounding_box()["x"]
