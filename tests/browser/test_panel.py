"""What the panel shows, and its controls, in real JupyterLab."""

import os
import re

import pytest
from playwright.sync_api import expect

import gpuwidget as gw
from tests.browser.jupyter import SPIN
from tests.cluster.servers import start_sshd
from tests.helpers import wait_for
from tests.standin import driver as nvml

WATCH = "import os, time, gpuwidget as gw\npanel = gw.watch(interval=0.2)"


def test_a_change_of_load_reaches_gauge_and_chart_while_a_cell_spins(open_notebook, driver):
    gpu = driver.gpu(sm_active=20)
    notebook = open_notebook(f"{WATCH}\n{SPIN}")
    notebook.start(0)
    expect(notebook.gauge("SM active")).to_have_text("20%")
    expect(notebook.panel.get_by_role("meter").first).to_contain_text("busy 82%")
    gpu.set(sm_active=90, power=500)
    expect(notebook.gauge("SM active")).to_have_text("90%")
    expect(notebook.gauge("Power")).to_have_text("500")
    wait_for(lambda: notebook.chart_level("sm_active") == pytest.approx(90, abs=1))
    wait_for(lambda: notebook.chart_level("power") == pytest.approx(100 * 500 / 700, abs=1))
    expect(notebook.panel.locator("[data-metric=gpu_util]")).to_have_attribute(
        "title", re.compile("one-thread")
    )
    expect(notebook.page.locator(".jp-InputPrompt").first).to_have_text("[*]:")
    assert [output["output_type"] for output in notebook.outputs(0)] == ["display_data"] * 2
    assert notebook.errors == []


def test_controls_work_while_a_cell_runs(open_notebook, driver):
    gpu = driver.gpu(sm_active=20)
    notebook = open_notebook(WATCH, SPIN)
    panel = notebook.panel
    notebook.run(0)
    notebook.start(1)
    expect(panel.locator(".gw-running")).to_have_attribute("title", re.compile(r"▶ \[2\] while"))
    expect(panel.locator(".gw-cells tbody tr").first).to_contain_text(re.compile(r"[2-9]\.\d s"))

    notebook.button("1m").click()
    expect(panel.locator(".gw-axis:visible")).to_contain_text("−1:00−0:30now")  # noqa: RUF001
    notebook.button("30m").click()
    expect(panel.locator(".gw-axis:visible")).to_contain_text("−30:00")  # noqa: RUF001
    notebook.button("All").click()
    notebook.button("Pause").click()
    expect(panel.locator(".gw-state")).to_have_text("paused")
    gpu.set(sm_active=90)
    seen = gpu.calls("GpmMetrics")
    wait_for(lambda: gpu.calls("GpmMetrics") > seen + 5)
    expect(notebook.gauge("SM active")).to_have_text("20%")

    notebook.drag(0.3, 0.9)
    expect(panel.locator(".gw-statistics:visible tbody tr").first).to_have_text("SM active20%20%")
    notebook.button("Resume").click()
    expect(notebook.gauge("SM active")).to_have_text("90%")
    notebook.drag(0.1, 0.2)
    expect(panel.locator(".gw-crosshair:visible")).to_have_count(1)
    expect(panel.locator("[data-metric=sm_active] .gw-value")).to_have_text("20%")

    panel.get_by_text("Choose metrics").click()
    panel.get_by_role("checkbox", name="Occupancy").check()
    wait_for(lambda: notebook.chart_level("sm_occupancy") == pytest.approx(23, abs=1))

    notebook.button("Save").click()
    panel.get_by_label("File to save to").fill("clicked.parquet")
    notebook.button("Save to file").click()
    expect(panel).to_contain_text("will finish when the cell ends")
    assert (
        notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session.kernel.status")
        == "busy"
    )
    notebook.stop_spinning()
    expect(panel).to_contain_text("Saved /")
    saved = gw.load(notebook.server.folder / "clicked.parquet")
    assert (saved.label, saved.interrupted) == ("clicked", False)
    assert saved.samples["sm_active"].iloc[[0, -1]].tolist() == [20, 90]
    assert saved.spans["execution_count"].tolist() == [1, 2]
    assert notebook.errors == []


def test_cells_spans_and_processes_by_keyboard_and_as_text(open_notebook, driver):
    gpu = driver.gpu()
    markup = "<img src=x onerror=alert(1)>"
    notebook = open_notebook(
        WATCH, f"with gw.span('{markup}'):\n    time.sleep(2)", "quick = 1", "print(os.getpid())"
    )
    for index in range(4):
        notebook.run(index)
    rows = notebook.panel.locator(".gw-cells tbody tr")
    expect(rows.filter(has_text="[2] with").locator("td").nth(1)).to_have_text("56%")
    expect(rows.filter(has_text="[3] quick")).to_contain_text("———")
    rows.get_by_role("button", name=markup, exact=True).press("Enter")
    expect(notebook.panel.locator(".gw-selected:visible")).to_contain_text(f"{markup} · 2.")
    expect(notebook.panel.locator(".gw-statistics:visible")).to_contain_text("Power204 W204 W")
    assert notebook.panel.locator("img").count() == 0

    plot = notebook.panel.locator(".gw-plot:visible")
    plot.press("Escape")
    expect(notebook.panel.locator(".gw-selected:visible")).to_have_count(0)
    plot.press("Shift+ArrowLeft")
    expect(notebook.panel.locator(".gw-selected:visible")).to_contain_text("Selection")

    gpu.run((os.getpid(), 1 << 30))
    expect(notebook.panel).to_contain_text(re.compile("Processes: 1, (not this kernel|owner unknown)"))
    gpu.run((int(notebook.outputs(3)[0]["text"]), 1 << 30))
    expect(notebook.panel).to_contain_text("Processes: only this kernel")


def test_eight_gpus_are_rows_and_the_straggler_is_named(open_notebook, driver):
    for number in range(8):
        driver.gpu(**{"sm_active": 20, "gpu_util": 30} if number == 5 else {"sm_active": 70})
    notebook = open_notebook(WATCH, SPIN)
    notebook.run(0)
    notebook.start(1)
    rows = notebook.panel.locator("button.gw-row")
    expect(rows.locator("b")).to_have_text(["70%"] * 5 + ["20%"] + ["70%"] * 2)
    expect(rows.nth(5)).to_contain_text("lags")
    expect(notebook.panel.locator(".gw-diagnosis")).to_contain_text("GPU 5")
    notebook.panel.locator("select:visible").select_option("tensor_active")
    expect(rows.locator("b").first).to_have_text("14%")
    rows.nth(5).click()
    expect(notebook.gauge("SM active")).to_have_text("20%")
    notebook.button("Back to the overview").click()
    expect(rows.first).to_be_visible()
    assert notebook.errors == []


def test_my_slice_comes_first_with_its_board_apart(open_notebook, driver):
    board = driver.gpu(power=310)
    driver.slice(board, "2g.20gb", slot=0, gi=3, sm_active=22)
    mine = driver.slice(board, "3g.40gb", slot=2, gi=2, sms=60, sm_active=73, engine_active=98)
    notebook = open_notebook(
        f"import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '{mine.uuid}'\n{WATCH}",
        "print(panel.recording.devices['kind'].tolist())",
    )
    notebook.run(0)
    panel = notebook.panel
    expect(panel.get_by_role("heading")).to_have_text("My slice: 3g.40gb of H100 80GB")
    expect(panel.locator(".gw-pair").first).to_contain_text(re.compile("My slice73%.*busy 98%"))
    expect(panel.locator(".gw-pair").last).to_contain_text("Whole board, shared310W")
    expect(panel.locator(".gw-map button")).to_have_text(["2g.20gb", "mine · 3g.40gb"])
    notebook.button("All GPUs").click()
    expect(panel.locator("button.gw-row:visible b")).to_have_text(["73%", "22%"])
    notebook.run(1)
    assert notebook.outputs(1)[0]["text"] == "['gpu', 'slice']\n"


def test_unmeasurable_lost_and_stale_are_never_zero(open_notebook, driver):
    board = driver.gpu(nvml.A100)
    driver.slice(board, "3g.20gb", slot=0, gi=1)
    notebook = open_notebook(WATCH, "import ctypes\nctypes.PyDLL(None).sleep(8);")
    notebook.run(0)
    expect(notebook.gauge("Memory")).to_have_text("2.0")
    expect(notebook.gauge("Activity")).to_have_text("—")
    expect(notebook.panel).to_contain_text(re.compile("not measurable here.*DCGM"))
    notebook.start(1)
    expect(notebook.panel.locator(".gw-state")).to_contain_text("stale for")
    expect(notebook.panel.locator(".gw-state")).to_have_text("live")
    board.fail(nvml.LOST)
    expect(notebook.panel).to_contain_text("The GPU is lost")
    expect(notebook.gauge("Power")).to_have_text("—")
    assert notebook.errors == []


def test_without_a_driver_the_panel_says_why(open_notebook, driver):
    driver.system.fail(nvml.MISMATCH, "Init")
    notebook = open_notebook(WATCH)
    notebook.run(0)
    expect(notebook.panel).to_contain_text("version mismatch")
    expect(notebook.panel.get_by_role("heading")).to_have_text("No GPU")
    expect(notebook.panel.get_by_role("meter")).to_have_count(0)


def test_a_long_recording_zooms_down_to_single_samples(open_notebook):
    build = """
import numpy as np, pandas as pd, gpuwidget as gw
from gpuwidget.devices import Device
gpu = Device(node="n", index="0", mine=True)
elapsed = np.arange(1.0, 20_001)
samples = pd.DataFrame({"device": gpu.id, "elapsed": elapsed, "dt": 1.0, "gpu_util": np.where(elapsed == 5005, 97, 10)})
gw.Recording.build(samples, [gpu], spans=[{"name": "blip", "kind": "span", "start": 5000, "end": 5010}])
"""
    notebook = open_notebook(build)
    notebook.run(0)
    expect(notebook.panel.locator(".gw-state")).to_have_text("recorded, 5:33:20")
    expect(notebook.dock).to_have_count(0)
    notebook.panel.get_by_role("button", name="blip").click()
    notebook.button("Zoom").click()
    notebook.drag(0.38, 0.52)
    expect(notebook.panel.locator(".gw-statistics:visible tbody tr").first).to_have_text("Busy97%97%")
    assert notebook.errors == []


def test_a_growing_recording_is_followed_until_it_is_sealed(open_notebook, driver, monkeypatch):
    gpu = driver.gpu(sm_active=20)
    notebook = open_notebook("import gpuwidget as gw\ngw.watch('batch.parquet')")
    for name, value in driver.environment.items():
        monkeypatch.setenv(name, value)
    with gw.record(notebook.server.folder / "batch.parquet", interval=0.2):
        notebook.run(0)
        expect(notebook.panel.locator(".gw-state")).to_have_text("following")
        gpu.set(sm_active=90)
        expect(notebook.gauge("SM active")).to_have_text("90%")
    expect(notebook.panel.locator(".gw-state")).to_contain_text("recorded")
    assert len(notebook.outputs(0)) == 2


def test_several_nodes_have_an_overview_that_names_the_idle_one(open_notebook):
    build = """
import pandas as pd, gpuwidget as gw
from gpuwidget.devices import Device
gpus = [Device(node=f"n{n}", index=str(i), mine=True) for n in range(3) for i in range(4)]
rows = [(gpu.id, t + 1.0, 1.0, 0 if gpu.node == "n2" else 90) for t in range(90) for gpu in gpus]
gw.watch(gw.Recording.build(pd.DataFrame(rows, columns=["device", "elapsed", "dt", "gpu_util"]), gpus))
"""
    notebook = open_notebook(build)
    notebook.run(0)
    nodes = notebook.panel.locator(".gw-node")
    expect(nodes.locator(".gw-name")).to_have_text(["n2", "n0", "n1"])
    expect(nodes.first).to_contain_text("idle")
    nodes.last.click()
    notebook.panel.locator("button.gw-row").nth(3).click()
    expect(notebook.panel.get_by_role("heading")).to_contain_text("n1 · GPU 3")
    expect(notebook.gauge("Busy")).to_have_text("90%")


def test_hosts_are_watched_live_and_one_that_fails_is_named(open_notebook, driver):
    gpu, _ = driver.gpu(), driver.gpu()
    with start_sshd() as sshd:
        search_path = sshd.configure(driver.environment, n3="ProxyCommand false")
        setup = f"import os, gpuwidget as gw\nos.environ['PATH'] = {search_path!r}\n"
        notebook = open_notebook(setup + "gw.watch(hosts=['n1', 'n2', 'n3'], interval=0.2)", SPIN)
        notebook.run(0)
        notebook.start(1)
        nodes = notebook.panel.locator(".gw-node")
        expect(nodes.locator(".gw-name")).to_have_text(["n1", "n2"])
        expect(notebook.panel).to_contain_text("n3: ")
        gpu.set(sm_active=20)
        expect(nodes.last.locator(".gw-tile")).to_have_text(["20", "56"])
        nodes.last.click()
        expect(notebook.gauge("SM active")).to_have_text("20%")
        assert notebook.errors == []
