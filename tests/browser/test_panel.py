"""What the panel shows, and its controls, in real JupyterLab with the sidebar at its narrowest."""

import os
import re

import pytest
from playwright.sync_api import expect

import gpuwidget as gw
from tests.browser.jupyter import SPIN
from tests.cluster.servers import start_sshd
from tests.helpers import wait_for
from tests.standin import driver as nvml
from tests.standin.driver import GIB

pytestmark = pytest.mark.slow

WATCH = "import os, time, gpuwidget as gw\npanel = gw.watch(interval=0.2)"
WAIT = "while not os.path.exists('stop'): time.sleep(0.05)\nos.remove('stop')"
TRAIN = "for batch in gw.track(range(10**6), unit='samples', size=64): time.sleep(0.05)"
# The texts of some elements that leave the panel or their own box, or touch the next.
CRAMPED = """elements => elements.flatMap((element, place) => {
    const range = new Range();
    const ink = node => (range.selectNodeContents(node), range.getBoundingClientRect());
    const [own, next] = [ink(element), elements[place + 1] && ink(elements[place + 1])];
    const panel = element.closest('.gw-panel').getBoundingClientRect();
    const touches = next?.width && Math.abs(next.top - own.top) < 4 && next.left - own.right < 3;
    const outside = own.left < panel.left || own.right > panel.right;
    return own.width && (touches || outside || own.width > element.offsetWidth + 4) ? [element.textContent] : [];
})"""


@pytest.fixture(autouse=True)
def small_screen(page):
    page.set_viewport_size({"width": 1280, "height": 720})


def cramped(notebook, selector):
    found = notebook.panel.locator(selector)
    assert found.count() > 1
    return found.evaluate_all(CRAMPED)


def figures_of(notebook, entry):
    return notebook.panel.locator(".gw-cells tbody").filter(has_text=entry).locator("td:visible")


def test_gauges_charts_and_controls_work_while_a_cell_spins(open_notebook, driver):
    gpu = driver.gpu(sm_active=20)
    notebook = open_notebook(WATCH, SPIN)
    panel = notebook.panel
    notebook.run(0)
    notebook.start(1)
    expect(notebook.gauge("SM active")).to_have_text("20")
    expect(panel.get_by_role("meter").first).to_contain_text("busy 82 %")
    expect(panel.locator(".gw-running")).to_have_attribute("title", re.compile(r"▶ \[2\] while"))
    expect(figures_of(notebook, "[2]").first).to_have_text(re.compile(r"^([3-9]|\d\d)\."))
    wait_for(lambda: notebook.chart_level("power") == pytest.approx(100 * 204 / 700, abs=1))
    icon = "figure => getComputedStyle(figure, '::before').display"
    assert panel.locator(".jupyter-widgets-disconnected").first.evaluate(icon) == "none"

    notebook.button("Pause").click()
    expect(panel.locator(".gw-state")).to_have_text("paused")
    seen = gpu.set(sm_active=90).calls("GpmMetrics")
    wait_for(lambda: gpu.calls("GpmMetrics") > seen + 5)
    expect(notebook.gauge("SM active")).to_have_text("20")
    notebook.drag(0.7, 0.95)
    expect(panel.locator(".gw-statistics tbody tr").first).to_have_text("SM active20 %20 %")
    notebook.button("Clear").click()
    notebook.button("Resume").click()
    expect(notebook.gauge("SM active")).to_have_text("90")
    wait_for(lambda: notebook.chart_level("sm_active") == pytest.approx(90, abs=1))
    notebook.button("30m").click()
    expect(panel.locator(".gw-axis")).to_contain_text("−30:00")  # noqa: RUF001
    assert cramped(notebook, ".gw-axis span") == cramped(notebook, ".gw-gauge > .gw-muted") == []

    notebook.button("All").click()
    panel.get_by_text("Choose metrics").click()
    for name in ("Occupancy", "FP32", "FP16", "PCIe in"):
        panel.get_by_role("checkbox", name=name).check()
    expect(panel.locator(".gw-chart path.line")).to_have_count(10)
    wait_for(lambda: notebook.chart_level("sm_occupancy") == pytest.approx(23, abs=1))

    notebook.button("Save").click()
    panel.get_by_label("File to save to").fill("clicked")
    notebook.button("Save to file").click()
    expect(panel).to_contain_text("Saved /")
    saved = gw.load(notebook.server.folder / "clicked.parquet")
    assert (saved.label, saved.interrupted) == ("clicked", False)
    assert saved.samples["sm_active"].dropna().iloc[[0, -1]].tolist() == [20, 90]
    expect(notebook.page.locator(".jp-InputPrompt").nth(1)).to_have_text("[*]:")
    assert notebook.errors == []


def test_cells_keep_their_own_figures_errors_and_speed(open_notebook, driver):
    gpu = driver.gpu(sm_active=90, mem_used=60 * GIB)
    markup = "<img src=x onerror=alert(1)>"
    failing = f"with gw.span('{markup}'):\n    time.sleep(2)\n    raise type('OutOfMemoryError', (Exception,), {{}})"
    notebook = open_notebook(WATCH, failing, "print(os.getpid())", TRAIN)
    panel = notebook.panel
    notebook.run(0)
    expect(notebook.gauge("SM active")).to_have_text("90")
    notebook.run(1)
    expect(panel.locator(".gw-error").first).to_have_text("OutOfMemoryError")
    expect(panel.locator(".gw-failed").first).to_have_attribute("title", re.compile(r"✕ \[2\]"))
    gpu.set(sm_active=5, mem_used=GIB)
    expect(notebook.gauge("SM active")).to_have_text("5")

    panel.locator(".gw-cells").get_by_role("button", name=markup).first.press("Enter")
    expect(panel.locator(".gw-statistics")).to_contain_text("Memory60.0 GiB60.0 GiB")
    assert panel.locator("img").count() == 0
    notebook.button("Zoom").click()
    expect(notebook.gauge("Peak mem.")).to_have_text("60.0")
    expect(notebook.gauge("SM active")).to_have_text("90")
    notebook.button("Resume").click()

    notebook.run(2)
    gpu.run((os.getpid(), GIB))
    expect(panel).to_contain_text(re.compile("Processes: 1, (not this kernel|owner unknown)"))
    gpu.run((int(notebook.outputs(2)[0]["text"]), GIB))
    expect(panel).to_contain_text("Processes: only this kernel")

    notebook.start(3)
    expect(panel.locator("[data-metric=speed] .gw-value")).to_have_text(re.compile(r"^\d+/s"))
    wait_for(lambda: notebook.chart_level("speed") > 10)
    speed = figures_of(notebook, "[4]").last
    expect(speed).to_have_text(re.compile(r"^\d+/s[\d.]+ mJ each"))
    rate, millijoules = map(float, re.findall(r"[\d.]+", speed.text_content()))
    assert rate * millijoules / 1000 == pytest.approx(204, rel=0.1)
    counts = [re.search(r"\[(\d)\]", text) for text in panel.locator(".gw-cells button").all_text_contents()]
    assert [count[1] for count in counts if count] == ["4", "3", "2", "1"]
    assert cramped(notebook, ".gw-cells td:visible") == []
    assert notebook.errors == []


def test_a_straggler_and_trouble_are_named_in_every_view(open_notebook, driver):
    gpus = [driver.gpu(sm_active=20 if number == 5 else 70, throttle=0) for number in range(8)]
    notebook = open_notebook(WATCH, WAIT)
    panel, state = notebook.panel, notebook.panel.locator(".gw-state")
    notebook.run(0)
    notebook.start(1)
    rows = panel.locator("button.gw-row")
    expect(rows.locator("b")).to_have_text(["70 %"] * 5 + ["20 %"] + ["70 %"] * 2)
    panel.locator("select").select_option("tensor_active")
    expect(rows.locator("b").first).to_have_text("14 %")
    expect(rows.nth(5)).to_contain_text("lags")
    expect(panel.locator(".gw-diagnosis summary")).to_contain_text(re.compile(r"ast 8 s.*GPU 5 lags"))
    assert cramped(notebook, "button.gw-row > :not(.gw-canvas)") == []

    rows.nth(5).click()
    expect(notebook.gauge("SM active")).to_have_text("20")
    gpus[3].fail(nvml.LOST)
    expect(state).to_have_text("GPU 3 lost")
    expect(panel.locator(".gw-banners")).to_contain_text("GPU 3: The GPU is lost")
    gpus[3].fail(0)
    gpus[5].fail(nvml.UNKNOWN)
    expect(state).to_have_text("GPU 5 failing")
    expect(panel.locator(".gw-gauge-value")).to_have_text(["—"] * 4)
    expect(panel.locator(".gw-banner")).to_have_text([re.compile("GPU 5: Every driver call")])
    notebook.button("Back to the overview").click()
    expect(rows.nth(5)).to_contain_text("failing")
    assert notebook.errors == []


def test_56_slices_by_keyboard(open_notebook, driver):
    for board in [driver.gpu(nvml.A100), *(driver.gpu() for _ in range(7))]:
        for slot in range(7):
            driver.slice(board, "1g.5gb" if b"A100" in board.name else "1g.10gb", slot=slot, gi=slot + 7)
    notebook = open_notebook("import gpuwidget as gw\npanel = gw.watch(devices='all')")
    panel, keyboard = notebook.panel, notebook.page.keyboard
    notebook.run(0)
    rows = panel.locator("button.gw-row")
    expect(rows.locator("b")).to_have_text(["—"] * 7 + ["56 %"] * 49)
    expect(panel.locator(".gw-no-activity")).to_have_text([re.compile("7 slices: .*DCGM")])
    assert panel.bounding_box()["width"] <= 280

    rows.nth(39).focus()
    keyboard.press("ArrowDown")
    expect(rows.nth(40)).to_be_focused()
    expect(panel.get_by_role("heading")).to_be_in_viewport()
    keyboard.press("Enter")
    expect(panel.get_by_role("heading")).to_contain_text("slice 5/5: 1g.10gb")
    expect(panel.locator(".gw-map")).to_be_in_viewport(ratio=1)
    keyboard.press("Escape")
    expect(rows.nth(40)).to_be_focused()
    expect(rows.nth(40)).to_be_in_viewport()

    keyboard.press("Shift+ArrowLeft")
    expect(panel.locator(".gw-statistics tbody tr").first).to_be_in_viewport()
    keyboard.press("Escape")
    expect(panel.locator(".gw-selected")).to_have_count(0)
    keyboard.press("ArrowLeft")
    expect(panel.locator(".gw-crosshair")).to_have_count(1)
    notebook.button("Pause").focus()
    expect(panel.locator(".gw-crosshair")).to_have_count(0)

    rows.first.click()
    expect(notebook.gauge("Activity")).to_have_text("—")
    expect(notebook.gauge("Memory")).to_have_text("2.0")
    assert notebook.errors == []


def test_my_slice_comes_first_and_a_neighbour_gets_none_of_my_figures(open_notebook, driver):
    board = driver.gpu(power=310)
    driver.slice(board, "2g.20gb", slot=0, gi=3, sm_active=22)
    mine = driver.slice(board, "3g.40gb", slot=2, gi=2, sms=60, sm_active=73, engine_active=98)
    notebook = open_notebook(f"import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '{mine.uuid}'\n{WATCH}", TRAIN)
    notebook.run(0)
    notebook.start(1)
    panel = notebook.panel
    expect(panel.get_by_role("heading")).to_have_text("My slice: 3g.40gb of H100 80GB")
    expect(panel.locator(".gw-pair").first).to_contain_text(re.compile("My slice73%.*busy 98 %"))
    expect(panel.locator(".gw-pair").last).to_contain_text("Whole board, shared310W")
    expect(panel.locator(".gw-map button")).to_have_text(["2g.20gb", "mine · 3g.40gb"])
    expect(panel.locator("[data-metric=speed]")).to_have_count(1)
    notebook.button("All GPUs").click()
    expect(panel.locator("button.gw-row b")).to_have_text(["73 %", "22 %"])
    panel.locator("button.gw-row").last.click()
    expect(panel.locator(".gw-cells caption")).to_have_text("Figures of Slice 0/2, not of the device above")
    expect(panel.locator("[data-metric=speed]")).to_have_count(0)


RECORDINGS = """
import numpy as np, pandas as pd, gpuwidget as gw
from gpuwidget.devices import Device
gpu = Device(node="n", index="0", mine=True, mem_total=80 << 30)
elapsed = np.arange(1.0, 86_401)
values = {"gpu_util": np.where(elapsed == 5005, 97, 10), "mem_used": np.where(elapsed == 5005, 78, 20) << 30}
samples = pd.DataFrame({"device": gpu.id, "elapsed": elapsed, "dt": 1.0, **values})
day = gw.Recording.build(samples, [gpu], spans=[{"name": "blip", "kind": "span", "start": 5000, "end": 5010}])
gpus = [Device(node=f"n{n}", index=str(i), mine=True) for n in range(3) for i in range(8)]
rows = [(gpu.id, t + 1.0, 1.0, 0 if gpu.node == "n2" else 100) for t in range(90) for gpu in gpus]
job = gw.Recording.build(pd.DataFrame(rows, columns=["device", "elapsed", "dt", "gpu_util"]), gpus, label="job")
panel = gw.watch(day)
"""


def test_a_day_zooms_to_single_samples_and_a_job_names_its_idle_node(open_notebook):
    notebook = open_notebook(RECORDINGS, "panel = gw.watch(job)")
    panel = notebook.panel
    notebook.run(0)
    expect(panel.locator(".gw-state")).to_have_text("finished, 24 h 00 min")
    expect(notebook.gauge("Peak mem.")).to_have_text("78.0")
    assert cramped(notebook, ".gw-axis span") == []
    panel.get_by_role("button", name="blip").click()
    expect(panel.locator(".gw-statistics tbody tr").nth(1)).to_have_text("Memory25.8 GiB78.0 GiB")
    notebook.button("Zoom").click()
    expect(notebook.gauge("Busy")).to_have_text("19")
    notebook.drag(0.42, 0.48)
    expect(panel.locator(".gw-statistics tbody tr").first).to_have_text("Busy97 %97 %")
    expect(panel.locator(".gw-selected")).to_contain_text("No whole sample lies inside")

    notebook.run(1)
    nodes = panel.locator(".gw-node")
    expect(nodes.locator(".gw-name")).to_have_text(["n2", "n0", "n1"])
    expect(nodes.first).to_contain_text("idle")
    tiles = nodes.last.locator(".gw-tile")
    assert tiles.first.bounding_box()["y"] == tiles.last.bounding_box()["y"]
    nodes.last.click()
    panel.locator("button.gw-row").nth(3).click()
    expect(panel.get_by_role("heading")).to_contain_text("n1 · GPU 3")
    expect(notebook.gauge("Busy")).to_have_text("100")
    assert notebook.errors == []


def test_no_driver_a_followed_job_and_hosts(open_notebook, driver, monkeypatch):
    gpu, _ = driver.gpu(sm_active=20), driver.gpu()
    with start_sshd() as sshd:
        search_path = sshd.configure(driver.environment, n3="ProxyCommand false")
        hosts = (
            f"os.environ['PATH'] = {search_path!r}\npanel = gw.watch(hosts=['n1', 'n2', 'n3'], interval=0.2)"
        )
        notebook = open_notebook(WATCH, "panel.close()\npanel = gw.watch('batch.parquet')", hosts)
        panel = notebook.panel
        driver.system.fail(nvml.MISMATCH, "Init")
        notebook.run(0)
        expect(panel).to_contain_text("version mismatch")
        expect(panel.get_by_role("heading")).to_have_text("No GPU")
        expect(panel.get_by_role("meter")).to_have_count(0)
        driver.system.fail(0)

        for name, value in driver.environment.items():
            monkeypatch.setenv(name, value)
        with gw.record(notebook.server.folder / "batch.parquet", interval=0.2):
            notebook.run(1)
            expect(panel.locator(".gw-state")).to_have_text("following")
            gpu.set(sm_active=90)
            expect(notebook.gauge("SM active")).to_have_text("90")
        expect(panel.locator(".gw-state")).to_contain_text("finished")

        notebook.run(2)
        nodes = panel.locator(".gw-node")
        expect(nodes.locator(".gw-name")).to_have_text(["n1", "n2"])
        expect(panel).to_contain_text("n3: ")
        gpu.set(sm_active=20)
        expect(nodes.last.locator(".gw-tile")).to_have_text(["20", "56"])
        assert notebook.errors == []
