"""A run's outcome has the same words in the panel, the lists, the summary and the comparison."""

import pytest

import gpuwidget as gw
from gpuwidget.analysis.outcome import outcome
from gpuwidget.analysis.runs.quick_list import list_folder
from gpuwidget.report.summary import summary_text
from tests.analysis.runs import HEALTHY, gpu, one, run
from tests.live.journals import BUSY, Journal

SIGTERM = {"failure": "exit status 143", "exit_status": 143}


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize(
    ("info", "cut_short", "state", "cause", "trouble"),
    [
        ({"exit_status": 0}, False, "finished", None, None),
        (SIGTERM, True, "interrupted", "SIGTERM", "was interrupted by SIGTERM"),
        ({"failure": "KeyboardInterrupt"}, False, "interrupted", "KeyboardInterrupt", "was interrupted by"),
        ({}, True, "interrupted", None, "was interrupted"),
        ({"failure": "exit status 139"}, False, "failed", "SIGSEGV", "failed with SIGSEGV"),
        ({"failure": "exit status 1", "exception": "KeyError"}, False, "failed", "KeyError", "with KeyError"),
        (
            {"failure": "exit status 137", "out_of_memory": True},
            True,
            "failed",
            "a lack of host memory",
            "host",
        ),
    ],
)
def test_every_surface_gives_one_outcome(tmp_path, sealed, info, cut_short, state, cause, trouble):
    written = Journal(tmp_path / "run.parquet.journal")
    written.run(12, BUSY)
    written.event("info", **info)
    written.end(interrupted=cut_short)
    written.close()
    if sealed:
        gw.load(written.path).save(tmp_path / "run.parquet")
        written.path.unlink(missing_ok=True)
    (listed,) = list_folder(tmp_path)
    comparison = gw.compare(one(label="other", **HEALTHY), tmp_path / "run.parquet")
    assert (listed["state"], listed["reason"]) == (state, cause)
    assert written.page("follow").status["state"] == state
    assert gw.runs(tmp_path)["state"].tolist() == [state] == [comparison.table["state"]["run"]]
    assert not trouble or trouble in comparison.verdict


def test_a_span_that_failed_earlier_is_not_given_the_exception_that_ended_the_run():
    ending = {"failure": "exit status 1", "exception": "KeyboardInterrupt"}
    spans = [{"name": "load", "start": 0, "end": 10, "error": "ValueError"}]
    found = outcome(run({gpu(): HEALTHY}, spans=spans, info=ending).during("load"))
    assert (found.state, found.cause) == ("failed", "ValueError")


def test_a_running_job_is_running_everywhere(tmp_path):
    written = Journal(tmp_path / "run.parquet.journal")
    written.run(12, BUSY)
    written.close()
    comparison = gw.compare(one(label="other", **HEALTHY), written.path)
    assert list_folder(tmp_path)[0]["state"] == gw.runs(tmp_path)["state"][0] == "running"
    assert comparison.table["state"]["run"] == "running"
    assert "“run” is still running" in comparison.verdict
    assert "interrupted" not in summary_text(gw.load(written.path)).lower()
