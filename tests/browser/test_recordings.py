"""Files in JupyterLab: the list of recordings, the file browser, and what a saved notebook keeps."""

import json
import os
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import gpuwidget as gw
from gpuwidget.units import GIB
from tests.analysis.runs import whole_and_slice
from tests.browser.jupyter import BUSY
from tests.helpers import wait_for

pytestmark = pytest.mark.slow
LOG_HEADER = "timestamp, index, utilization.gpu [%]\n"


def log_rows(seconds, level):
    return "".join(f"2025/01/01 10:00:{second:02}.000, 0, {level} %\n" for second in seconds)


def test_runs_of_two_folders_are_named_narrowed_and_compared_and_files_open(
    open_notebook, driver, monkeypatch
):
    driver.gpu()
    for name, value in driver.environment.items():
        monkeypatch.setenv(name, value)
    notebook = open_notebook("")
    page, sidebar, folder = notebook.page, notebook.sidebar, notebook.server.folder / "browsed"
    (folder / "trial").mkdir(parents=True)
    (folder / "smi.csv").write_text(LOG_HEADER + log_rows(range(5), 40))
    (folder / "damaged.parquet").write_bytes(b"PAR1 and no more")

    def train(recorder):
        with gw.span("train"):
            wait_for(
                lambda: (
                    list(recorder.recording.spans["name"]) == ["train"] and recorder.recording.duration > 1
                )
            )

    with gw.record(folder / "first.parquet", interval=0.2) as recorder:
        train(recorder)
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    notebook.command("gpuwidget:open")
    expect(sidebar).to_be_focused()
    with gw.record(folder / "trial/job.parquet", interval=0.2) as recorder:
        train(recorder)
        notebook.button("Recordings").click()
        notebook.button("browsed/").click()
        sidebar.get_by_label("Compare first.parquet").check()
        notebook.button("trial/").click()
        sidebar.get_by_label("Compare job.parquet.journal").check()
        expect(sidebar.get_by_role("combobox")).to_have_count(2)
    sidebar.get_by_label("Name of browsed/trial/job.parquet").fill("two workers")
    sidebar.get_by_label("Part of browsed/first.parquet").select_option("train")
    notebook.button("Compare").click()
    report = page.frame_locator(".gw-report").locator("body")
    expect(report).to_contain_text("two workers")
    expect(report).to_contain_text("Compared within 'train'")
    expect(report).to_have_css("color", "rgb(255, 255, 255)")
    report.get_by_role("heading").first.click()
    page.keyboard.press("Escape")
    expect(page.locator(".jp-Dialog")).to_have_count(0)
    assert page.evaluate("document.hasFocus()")

    state = notebook.panel.locator(".gw-state")
    notebook.button("browsed").click()
    sidebar.get_by_role("button", name="damaged.parquet").click()
    expect(state).to_have_text("unreadable")
    expect(notebook.panel).not_to_contain_text("No GPU")
    notebook.button("Recordings").click()
    sidebar.get_by_text("Files that may be logs").click()
    notebook.button("smi.csv").click()
    expect(notebook.gauge("Busy")).to_have_text("40")
    with (folder / "smi.csv").open("a") as log:
        log.write(log_rows(range(5, 10), 80))
    expect(notebook.gauge("Busy")).to_have_text("80")
    with page.expect_response(re.compile(r"gpuwidget/recordings\?")):  # the list is read anew, and then stays
        notebook.button("Recordings").click()
    deleted = sidebar.get_by_role("button", name=re.compile("^first.parquet"))
    expect(deleted).to_be_visible()
    (folder / "first.parquet").unlink()
    deleted.click()
    expect(sidebar).to_contain_text("first.parquet no longer exists")

    before = (folder / "trial/job.parquet").read_bytes()
    notebook.command("filebrowser:go-to-path", path="browsed/trial")
    page.locator(".jp-DirListing-item", has_text="job.parquet").dblclick()
    expect(page.locator(".gw-document .gw-state")).to_contain_text("finished")
    notebook.save()
    assert (folder / "trial/job.parquet").read_bytes() == before
    assert os.listdir(folder / "trial") == ["job.parquet"]  # noqa: PTH208
    notebook.command("apputils:change-theme", theme="JupyterLab Light")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "true")


def test_a_notebook_saved_after_a_reload_and_a_death_has_the_last_picture(open_notebook, driver):
    gpu = driver.gpu(mem_used=4 * GIB)
    notebook = open_notebook(
        "import gpuwidget as gw\ngw.watch(interval=0.2)", f"{BUSY}\nos.kill(os.getpid(), 9)"
    )
    page = notebook.page
    notebook.run(0)
    notebook.start(1)
    expect(notebook.gauge("Memory")).to_have_text("4.0")
    notebook.save()
    page.reload()
    gpu.set(mem_used=78 * GIB)
    expect(notebook.gauge("Memory")).to_contain_text("78")
    notebook.stop_spinning()
    expect(notebook.panel.get_by_role("alert").first).to_contain_text("died")
    notebook.save()
    saved = json.loads((notebook.server.folder / notebook.name).read_text())["cells"][0]["outputs"][1]["data"]
    page_text = "".join(saved["text/html"])
    assert re.search("peak memory 78.0\N{NO-BREAK SPACE}GiB", page_text)
    assert "died" in page_text
    assert "went on" not in page_text


def test_a_low_window_keeps_room_for_the_charts_and_the_sbatch_line_can_be_copied(
    open_notebook, page, tmp_path
):
    site = tmp_path / "site.toml"
    offer = '[[offer]]\ngpu = "A100 40GB"\nsbatch = "--partition=long-queue --gres=gpu:a100:1 --constraint=ampere"'
    site.write_text(offer)
    notes = [f"Trouble {number}: " + "a long sentence, " * 8 for number in range(3)]
    replace(whole_and_slice()[0], notes=notes).save(tmp_path / "run.parquet")
    page.set_viewport_size({"width": 1280, "height": 720})
    page.context.grant_permissions(["clipboard-read"])
    notebook = open_notebook(
        f"import os, gpuwidget as gw\nos.environ['GPUWIDGET_CONFIG'] = {str(site)!r}\n"
        f"gw.watch({str(tmp_path / 'run.parquet')!r})",
        f"gw.watch({str(tmp_path / 'run.parquet')!r}, dock=False)",
    )
    notebook.run(0)
    expect(notebook.panel).to_contain_text("Trouble 2")
    notebook.panel.locator(".gw-axis").scroll_into_view_if_needed()
    notebook.panel.get_by_role("group", name="Charts.").press("Shift+ArrowLeft")
    expect(notebook.panel.locator(".gw-statistics")).to_be_attached()
    assert notebook.panel.locator(".gw-body").bounding_box()["height"] > 250
    scale, chart = (
        notebook.panel.locator(f"[data-metric=mem_used] {part}").bounding_box()
        for part in (".gw-scale", ".gw-figure")
    )
    assert scale["y"] + scale["height"] <= chart["y"] + 0.5

    notebook.run(1)  # the kernel prepares this one, and only the kernel has the site file
    inline = page.locator(".jp-OutputArea .gw-panel")
    inline.get_by_role("button", name="Expand").click()
    inline.get_by_role("button", name="Copy").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == "#SBATCH --partition=long-queue --gres=gpu:a100:1 --constraint=ampere"


def test_notebook_7_opens_a_recording_that_is_double_clicked(servers, page):
    server = servers("notebook")
    whole_and_slice()[0].save(server.folder / "clicked.parquet")
    page.goto(f"{server.url}/tree?token={server.token}")
    with page.context.expect_page(timeout=60_000) as opened:
        page.locator(".jp-DirListing-item", has_text="clicked.parquet").dblclick()
    expect(opened.value.locator(".gw-document .gw-state")).to_contain_text("finished")
