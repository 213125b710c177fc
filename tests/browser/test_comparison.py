from itertools import combinations

import pytest
from playwright.sync_api import expect

import gpuwidget as gw
from gpuwidget.report.trade_off import Box
from tests.analysis.runs import whole_and_slice
from tests.analysis.studies import study

pytestmark = pytest.mark.slow

LABEL = "<i>$a$</i>"


def test_a_comparison_shows_its_verdict_and_linked_charts(open_notebook, page, tmp_path):
    paths = [str(tmp_path / name) for name in ("full.parquet", "slice.parquet")]
    for recording, path in zip(whole_and_slice(("full", LABEL)), paths, strict=True):
        recording.save(path)
    notebook = open_notebook(f"import gpuwidget as gw\ngw.compare({paths!r})")
    notebook.run(0)
    expect(
        page.get_by_text(f"Choose “{LABEL}”: against “full” it is 30 % slower on half a GPU")
    ).to_be_visible()
    expect(page.locator(".bqplot path.line")).to_have_count(8)

    plots, readouts = page.locator(".gw-plot"), page.locator(".gw-readout:visible")
    plots.first.scroll_into_view_if_needed()
    box = plots.first.bounding_box()

    def point(share):
        page.mouse.move(box["x"] + share * box["width"], box["y"] + 20)

    point(0.5)
    expect(readouts).to_have_count(4)
    expect(readouts.first.locator("div")).to_have_text(["65 s", "56 full", f"73 {LABEL}"])
    expect(readouts.nth(1).locator("div")).to_have_text(["65 s", "82", "98"])
    page.mouse.down()
    point(0.9)
    page.mouse.up()
    expect(page.get_by_role("button", name="Show all")).to_be_enabled()
    point(0.5)
    expect(readouts.nth(1).locator("div").first).to_have_text("91 s")
    expect(page.locator(".bqplot .tick").get_by_text("80", exact=True)).to_have_count(4)

    page.get_by_role("button", name="Progress").click()
    expect(page.get_by_text("progress, %")).to_have_count(4)
    assert notebook.errors == []

    notebook.save()
    notebook.server.end_kernels()
    page.reload()
    notebook.wait_for_kernel()
    expect(page.get_by_role("img", name="SM active")).to_be_visible()
    expect(page.locator(".jp-OutputArea")).not_to_contain_text("widget")


def test_the_report_switches_its_axis_and_asks_for_nothing_else(page, tmp_path):
    report = tmp_path / "report.html"
    gw.compare(*whole_and_slice()).save(report)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    expect(page.locator(".elapsed")).to_be_hidden()
    page.get_by_text("Over time").click()
    expect(page.locator(".elapsed")).to_be_visible()
    expect(page.locator(".progress")).to_be_hidden()
    page.get_by_label("Progress").check()
    expect(page.locator(".progress")).to_be_visible()
    expect(page.locator(".elapsed")).to_be_hidden()
    assert requests == [report.as_uri()]


@pytest.mark.parametrize("count", [2, 9, 50])
def test_a_report_fits_the_page_and_no_names_overlap_in_its_picture(count, page, tmp_path):
    gw.compare(study(count), by="batch" if count == 50 else None).save(tmp_path / "report.html")
    page.set_viewport_size({"width": 950, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    picture = page.get_by_role("img", name="Time against cost")
    expect(picture).to_be_in_viewport(ratio=1)
    for table in page.locator("table:visible").all():
        assert table.bounding_box()["width"] <= 900
    boxes = [Box(*text.bounding_box().values()) for text in picture.locator("text").all()]
    inked = [box._replace(top=box.top + 2, height=box.height - 4) for box in boxes]
    assert not [pair for pair in combinations(inked, 2) if Box.meets(*pair)]
