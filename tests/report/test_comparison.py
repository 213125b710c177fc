"""How a comparison reads, in the terminal and in HTML, for few runs and for many."""

import re

import pytest

import gpuwidget as gw
from gpuwidget.analysis.compare import compare_runs
from gpuwidget.report.comparison import comparison_page, comparison_text
from gpuwidget.report.trade_off import trade_off
from gpuwidget.report.trade_off_drawing import text_lines
from tests.analysis.runs import HEALTHY, gpu, one, run, stacked
from tests.analysis.studies import study, timed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[2, 9, 50])
def comparison(request):
    return compare_runs(study(request.param), by="batch" if request.param == 50 else None, whole_first=True)


def test_the_choice_leads_then_the_picture_then_a_row_for_each_run(comparison):
    text = comparison_text(comparison)
    assert len(comparison.verdict.splitlines()) <= 3
    assert text.startswith(f"Choose “{comparison.choice}”")
    picture, rows = text.split("\n    Cost\n")[1].split("\n  Run ")
    assert "◉" in picture
    for label in comparison.table.index:
        assert rows.count(f"\n  {label} ") == 1
    assert max(map(len, text.splitlines())) <= 104
    assert "SM active" not in text


def test_a_report_folds_the_rest_away(comparison):
    shown, folded = comparison_page(comparison).split("<details", 1)
    assert shown.index("Choose") < shown.index("<svg") < shown.index("<table")
    assert "of <code>python train.py" in shown
    assert "`" not in shown
    assert "by u1 on n0, each shown whole." in shown
    titles = ["Activity and energy", "Findings", "What ran, when and where", "Notes", "Over time"]
    assert re.findall(r">([^<]+)</summary>", folded) == titles


def test_no_mark_is_drawn_into_a_name(comparison):
    picture = trade_off(comparison)
    assert picture.points[0].name in "\n".join(text_lines(picture))
    assert not re.search(r"[\w,][•●◉]|[•●◉]\w", "\n".join(text_lines(picture)))


def test_the_picture_has_the_spread_of_repeats_and_what_nothing_beats():
    runs = [timed("whole", seconds) for seconds in (90, 110)]
    runs += [timed("half", 130, "3g.20gb"), timed("beaten", 200, "4g.20gb")]
    points = {point.name: point for point in trade_off(gw.compare(runs)).points if not point.forecast}
    assert {name: point.unbeaten for name, point in points.items()} == {
        "half": True,
        "whole": True,
        "beaten": False,
    }
    assert (points["whole"].low, points["whole"].high) == pytest.approx((0.9, 1.1))


@pytest.mark.parametrize(("seconds", "forecast"), [(130, True), (40, False)])
def test_forecasts_are_drawn_unless_a_slice_beat_the_whole_gpu(seconds, forecast):
    picture = trade_off(gw.compare(timed("whole", 100), timed("half", seconds, "3g.20gb")))
    assert any(point.forecast for point in picture.points) == forecast


def test_an_excerpt_says_that_it_is_one():
    spans = [{"name": "train", "start": 10, "end": 50}]
    comparison = gw.compare([run({gpu(): HEALTHY}, label=label, spans=spans) for label in "ab"], span="train")
    assert "This is an excerpt: only 'train'." in repr(comparison)
    assert "This is an excerpt: only &#39;train&#39;." in comparison_page(comparison)


def test_findings_come_from_every_repeat_and_differing_causes_stay_apart():
    def waiting(label, *place):
        return run({gpu(): {"gpu_util": 30}}, label=label, stacks=stacked({place: 1}))

    runs = [one(label="a", **HEALTHY), waiting("a", "train.py:4", "DataLoader", "data")]
    runs += [waiting("b", "train.py:9", "sorted", "python"), one(label="c", **HEALTHY)]
    findings = " ".join(gw.compare(runs).details().split("\nFindings\n")[1].split("\n\n")[0].split())
    assert re.match(r"a \(1 of 2 repeats\): .*train.py:4.* b: .*train.py:9.* c: None\.$", findings)
    assert "Likewise" not in findings


@pytest.mark.parametrize(
    ("commands", "said"),
    [
        (["python train.py 20.1"] * 2, "2 runs of `python train.py 20.1`, each"),
        (
            ["python train.py --lr 1", "python train.py --lr 2"],
            "2 runs of `python train.py` with different arguments,",
        ),
        (["python a.py", "python b.py", "python b.py"], "3 runs of 2 different programs,"),
        (["python train.py", ""], "2 runs, each"),
    ],
)
def test_only_a_command_that_every_run_had_is_named(commands, said):
    runs = [timed(f"r{n}", 10, info={"command": line.split()}) for n, line in enumerate(commands)]
    assert said in repr(gw.compare(runs))
