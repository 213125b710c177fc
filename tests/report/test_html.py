from html.parser import HTMLParser

import pytest

import gpuwidget as gw
from gpuwidget.report.summary import summary_page
from tests.analysis.runs import HEALTHY, gpu, one, run, whole_and_slice

MARKUP = '"><script>alert(1)</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data

    @property
    def inert(self):
        return not ({"script", "img", "link"} & set(self.tags) or {"src", "href"} & self.attributes)


def test_a_comparison_is_one_file_with_charts_and_labels_stay_text(tmp_path):
    gw.compare(*whole_and_slice(("full", MARKUP))).save(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert f"Choose “{MARKUP}”: against “full” it is 30 % slower on half a GPU" in page.text
    assert "for a slice: the shared board" in page.text
    assert page.tags.count("svg") == 1 + 2 * 4  # then SM, busy, memory and power, by time and by progress
    assert page.inert


def test_every_text_of_a_recording_stays_text():
    spans = [{"name": MARKUP, "start": 0, "end": 5}]
    loads = {gpu(name=MARKUP, node=MARKUP): {"gpu_util": 0}, gpu(simulated=True): HEALTHY}
    page = Page(summary_page(run(loads, label=MARKUP, spans=spans, notes=(MARKUP,))))
    assert f"GPU 0 on {MARKUP} is idle" in page.text
    assert "Simulated data" in page.text
    assert "b" in page.tags  # the finding's headline
    assert page.inert


@pytest.mark.parametrize("recording", [run({}), one(0)])
def test_an_empty_recording_has_a_report_without_charts(recording):
    page = Page(summary_page(recording))
    assert "It holds no samples." in page.text
    assert "svg" not in page.tags
