"""Where the panel lives, and what it outlives, in JupyterLab and Notebook 7."""

import copy
import re
import subprocess
import sys
from contextlib import closing

import pytest
from playwright.sync_api import expect

import gpuwidget as gw
from tests.analysis.runs import whole_and_slice
from tests.browser.jupyter import BUSY, Notebook
from tests.browser.outage import Network
from tests.helpers import wait_for

pytestmark = pytest.mark.slow
WATCH = "import time, gpuwidget as gw\npanel = gw.watch(interval=0.2)"
both_apps = pytest.mark.parametrize("app", ["jupyterlab", "notebook"])


def session(notebook, call):
    notebook.page.evaluate(f"async () => {{ await jupyterapp.shell.currentWidget.sessionContext.{call} }}")


def expect_level(notebook, level):
    expect(notebook.gauge("SM active")).to_have_text(str(level))
    wait_for(lambda: notebook.chart_level("sm_active") == pytest.approx(level, abs=1.5))


@both_apps
def test_a_reload_in_a_busy_cell_a_death_and_a_reopened_notebook(open_notebook, driver, app):
    gpu = driver.gpu(sm_active=20)
    notebook = open_notebook(WATCH, "time.sleep(1.5)", f"{BUSY}\nos.kill(os.getpid(), 9)", app=app)
    page, picture = notebook.page, notebook.page.locator(".gw-picture")
    notebook.save()
    notebook.run(0)
    expect_level(notebook, 20)
    expect(page.locator(".jp-OutputArea").first).to_contain_text("in the right sidebar")
    expect(picture).to_be_hidden()
    notebook.run(1)
    notebook.start(2)
    gpu.set(sm_active=90)
    expect_level(notebook, 90)
    assert notebook.errors == []

    page.reload()  # unsaved, so the page has no output of watch()
    expect_level(notebook, 90)
    expect(notebook.panel.get_by_role("row", name=re.compile(r"\[2\] time.sleep"))).to_contain_text("20")
    width = page.locator(".jp-NotebookPanel").bounding_box()["width"]

    notebook.stop_spinning()
    expect(notebook.panel.get_by_role("alert")).to_contain_text(re.compile(r"died.*cell \[3\]"))
    expect(page.locator(".jp-Dialog")).to_contain_text("restart")
    page.reload()
    notebook.wait_for_kernel()
    expect(notebook.panel.get_by_role("alert")).to_contain_text("died")
    assert page.locator(".jp-NotebookPanel").bounding_box()["width"] == pytest.approx(width, abs=2)
    notebook.button("Save").click()
    page.keyboard.type(f"{app}-night\n")
    expect(notebook.panel).to_contain_text("Saved")
    assert gw.load(notebook.server.folder / f"{app}-night.parquet").interrupted

    notebook.run(0)
    expect(notebook.panel.locator(".gw-state")).to_have_text("live")
    expect(picture.locator("img")).to_be_attached()
    notebook.save()
    notebook.server.end_kernels()
    page.reload()
    notebook.wait_for_kernel()
    expect(picture.locator("img")).to_be_visible()
    expect(page.locator(".jp-OutputArea").first).to_contain_text("Picture taken on")
    expect(page.locator(".jp-OutputArea").first).not_to_contain_text("widget")
    assert notebook.server.samplers() == []
    if app == "notebook":
        command = [
            sys.executable,
            "-m",
            "nbconvert",
            "--to=html",
            "--stdout",
            notebook.server.folder / notebook.name,
        ]
        assert "data:image/svg+xml;base64" in subprocess.check_output(command, text=True)


@both_apps
def test_it_opens_with_no_code_in_a_busy_cell_and_lists_and_compares_recordings(open_notebook, driver, app):
    driver.gpu()
    notebook = open_notebook(BUSY, app=app)
    page = notebook.page
    for run in whole_and_slice():
        run.save(notebook.server.folder / f"{run.label}.parquet")
    notebook.start(0)
    wait_for(lambda: notebook.server.api("kernels")[0]["execution_state"] == "busy")
    assert notebook.server.samplers() == []
    page.locator(".lm-TabBar-tab[title=GPU], .jp-Toolbar [data-command='gpuwidget:open']").first.click()
    expect_level(notebook, 56)
    expect(notebook.panel).to_contain_text("[1] ")

    notebook.button("Recordings").click()
    for name in ("full", "slice"):
        notebook.sidebar.get_by_label(f"Compare {name}.parquet").check()
    notebook.button("Compare").click()
    expect(page.frame_locator(".gw-report").locator("body")).to_contain_text("3g.20gb")
    page.locator(".jp-Dialog").get_by_role("button", name="Close").last.click()
    notebook.sidebar.get_by_role("button", name=re.compile("^slice.parquet")).click()
    expect(notebook.panel.locator(".gw-state")).to_contain_text("finished")

    notebook.button("Stop sampling").click()
    wait_for(lambda: not notebook.server.samplers())
    notebook.command("gpuwidget:open")
    expect(notebook.panel.locator(".gw-state")).to_have_text("live")
    assert notebook.errors == []


LOADER = """import time, gpuwidget as gw

def batches():
    while True:
        time.sleep(0.1)  # slow
        yield"""


def test_one_click_finds_the_slow_line_and_goes_on_after_a_restart_and_a_death(open_notebook, driver):
    driver.gpu(gpu_util=10, sm_active=8, throttle=0)
    notebook = open_notebook(LOADER, "for _ in gw.track(batches()): pass")
    page, panel, tabs = notebook.page, notebook.panel, notebook.sidebar.locator(".gw-tab-title")
    page.locator(".lm-TabBar-tab[title=GPU]").click()
    expect(panel.locator(".gw-state")).to_have_text("live")  # A cell that ends before then is not in the run.
    notebook.run(0)
    expect(panel).to_contain_text("[1] ")

    notebook.command("notebook:restart-run-all")
    page.get_by_role("button", name="Confirm Kernel Restart").click()
    expect(tabs).to_have_text([re.compile(r"ended \d+:\d+:\d+"), notebook.name[:-6], "Recordings"])
    expect(panel.locator("[data-metric=speed] .gw-value")).to_have_text(re.compile(r"\d/s"))
    expect(panel.locator(".gw-time-labels")).to_contain_text(re.compile(r"data [5-9]\d"))
    expect(panel.locator(".gw-gain")).to_contain_text("times as fast")
    panel.get_by_role("button", name="time.sleep(0.1)").click()
    page.wait_for_function("getSelection().toString() === 'time.sleep(0.1)  # slow'")

    next(one for one in notebook.server.process.children() if "ipykernel_launcher" in one.cmdline()).kill()
    page.locator(".jp-Dialog").get_by_role("button").last.click()
    expect(tabs).to_have_text([re.compile("ended"), re.compile("died"), notebook.name[:-6], "Recordings"])
    expect(panel.get_by_role("alert")).to_contain_text("died")
    notebook.run(0)
    expect(panel.locator(".gw-state")).to_have_text("live")

    session(notebook, "changeKernel({name: 'python3'})")
    expect(tabs).to_have_count(5)
    expect(panel.locator(".gw-state")).to_have_text("live")
    assert notebook.errors == []


def test_it_follows_the_notebook_in_front_and_outlives_its_tab(open_notebook, driver):
    driver.gpu()
    notebook = open_notebook(WATCH, BUSY)
    notebook.run(0)
    expect_level(notebook, 56)
    first = set(notebook.server.samplers())
    notebook.run(0)
    assert len(notebook.server.samplers()) == 2
    assert first.isdisjoint(notebook.server.samplers())
    notebook.start(1)
    expect(notebook.panel).to_contain_text("▶")
    notebook.save_and_close()

    other = notebook.server.write("import gpuwidget as gw\ngw.watch(simulate='slice')")
    notebook.command("docmanager:open", path=other)
    expect(notebook.sidebar).to_contain_text(f"Watch the GPUs of {other.removesuffix('.ipynb')}")
    notebook.wait_for_kernel()
    assert len(notebook.server.samplers()) == 2
    notebook.run(0)
    expect(notebook.panel).to_contain_text("Simulated data")

    notebook.command("docmanager:open", path=notebook.name)
    expect_level(notebook, 56)
    expect(notebook.panel).to_contain_text("▶")
    expect(notebook.sidebar.locator(".gw-tabs")).to_contain_text(notebook.name.removesuffix(".ipynb"))
    session(notebook, "shutdown()")
    expect(notebook.panel.locator(".gw-state")).not_to_have_text("live")
    expect(notebook.panel).to_contain_text("[3] ")


def test_after_a_network_outage_the_cell_has_ended_and_nothing_is_missing(servers, page, driver):
    gpu, server = driver.gpu(sm_active=20), servers("jupyterlab")
    with closing(Network(server.url)) as network:
        far = copy.copy(server)
        far.url = network.url
        notebook = Notebook(far, page, WATCH, BUSY)
        notebook.run(0)
        notebook.start(1)
        expect_level(notebook, 20)
        expect(notebook.panel).to_contain_text("▶")
        network.cut()
        notebook.stop_spinning()
        gpu.set(sm_active=90)
        expect(notebook.panel.locator(".gw-state")).to_have_text("no connection")
        network.mend()
        expect(notebook.panel.locator(".gw-state")).to_have_text("live")
        expect(notebook.panel).not_to_contain_text("▶")
        expect_level(notebook, 90)
        assert notebook.panel.locator("[data-metric=sm_active] path.line").get_attribute("d").count("M") == 1
        server.end_kernels()
