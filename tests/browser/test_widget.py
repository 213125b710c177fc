"""The panel under its cell: through the server, and as a widget where there is no extension."""

import pytest
from playwright.sync_api import expect

from tests.browser.jupyter import BUSY
from tests.helpers import wait_for

pytestmark = pytest.mark.slow
NO_EXTENSION = ("--ServerApp.jpserver_extensions=gpuwidget=False",)
CULLING = (
    "--MappingKernelManager.cull_idle_timeout=6",
    "--MappingKernelManager.cull_interval=1",
    "--MappingKernelManager.cull_connected=True",
)


def test_inline_it_is_compact_with_no_twin_and_closes_to_its_picture(open_notebook, driver):
    driver.gpu()
    notebook = open_notebook(
        "%load_ext gpuwidget\npanel = %gpuwatch --inline --interval 0.2",
        "%%gpurecord cell.parquet --label mine\nimport time\ntime.sleep(1.5)\n6 * 7",
        "import ipywidgets\nipywidgets.HBox([ipywidgets.Label('beside'), panel.widget])",
        "panel.close()\nprint(len(panel.recording.samples) > 5)",
        "panel",
    )
    page = notebook.page
    notebook.run(0)
    expect(notebook.gauge("SM active")).to_have_text("56")
    expect(notebook.sidebar).to_have_count(0)
    expect(page.locator(".gw-picture")).to_be_hidden()
    assert notebook.panel.bounding_box()["height"] < 300
    notebook.run(1)
    summary, value = notebook.outputs(1)
    assert summary["text"].startswith("mine: ")
    assert "SM active 56 %" in summary["text"]
    assert value["data"]["text/plain"] == "42"
    notebook.run(2)
    expect(page.locator(".widget-hbox .gw-panel")).to_contain_text("56")
    notebook.run(3)
    expect(notebook.panel).to_have_count(0)
    expect(page.locator(".gw-picture img")).to_be_visible()
    assert notebook.outputs(3)[0]["text"] == "True\n"
    assert notebook.server.samplers() == []
    notebook.run(4)
    expect(notebook.panel.locator(".gw-state")).to_contain_text("finished")
    assert notebook.errors == []


def test_without_the_server_extension_it_is_a_widget_that_rests_and_lets_the_kernel_be_culled(
    open_notebook, driver
):
    gpu = driver.gpu(sm_active=20)
    notebook = open_notebook(
        f"import gpuwidget as gw\ngw.watch(interval=0.2, idle_timeout=2)\n{BUSY}",
        arguments=(*NO_EXTENSION, *CULLING),
    )
    notebook.start(0)
    expect(notebook.page.locator(".jp-OutputArea .gw-panel")).to_contain_text("20")
    wait_for(lambda: notebook.chart_level("sm_active") == pytest.approx(20, abs=1.5))
    notebook.stop_spinning()
    state = notebook.panel.locator(".gw-state")
    expect(state).to_have_text("resting")
    gpu.set(sm_active=90)
    notebook.panel.get_by_text("Click here or run a cell").click()
    expect(notebook.gauge("SM active")).to_have_text("90")
    wait_for(lambda: not notebook.server.api("kernels"), 60)
    expect(notebook.panel.get_by_role("alert")).to_contain_text("gw.last()")
    wait_for(lambda: not notebook.server.samplers())


def test_voila(servers, page, driver):
    driver.gpu()
    server = servers("voila")
    name = server.write("import gpuwidget as gw\ngw.watch(interval=0.2)")
    page.goto(f"{server.url}/voila/render/{name}?token={server.token}")
    expect(page.get_by_role("meter").first).to_contain_text("56%")
    expect(page.locator("[data-metric=sm_active] path.area")).to_be_visible()
    expect(page.locator(".gw-picture")).to_be_hidden()
