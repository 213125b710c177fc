import numpy as np
import pytest

from gpuwidget.analysis.post_mortem import post_mortem
from gpuwidget.analysis.thresholds import Thresholds
from gpuwidget.live.feed import Feed
from gpuwidget.report.summary import summary_text
from gpuwidget.units import GIB, MIB
from tests.analysis.runs import HEALTHY, gpu, one, run
from tests.analysis.studies import use_site

KILLED = {"failure": "exit status 137", "exit_status": 137}
CGROUP = {"memory_limit": 900 * MIB, "memory_limit_source": "cgroup"}
MACHINE = {"memory_limit": 64 * GIB, "memory_limit_source": "machine"}
SCRIPT_FAILED = {"failure": "exit status 1", "exception": "OutOfMemoryError"}
RISING = np.linspace(24, 834, 120)


def ended(info, host=200, gib=2, **facts):
    rows = {"elapsed": np.arange(1, 121), "dt": 1, "node": "n0", "memory": host * MIB}
    return run({gpu(): HEALTHY | {"mem_used": gib * GIB}}, host=rows, info=info, **facts)


def test_a_run_that_ended_well_has_nothing_to_say():
    assert post_mortem(ended({"exit_status": 0} | CGROUP, RISING, 39.9)) == []


def test_a_childs_exception_that_the_program_survived_is_no_failure():
    recording = ended({"exit_status": 0, "exception": "OutOfMemoryError"})
    assert post_mortem(recording) == recording.findings() == []


@pytest.mark.parametrize(
    ("recording", "headline", "cause"),
    [
        (ended(KILLED | CGROUP, RISING), "killed by SIGKILL", "likely cause is a lack of host memory"),
        (ended({"failure": "exit status 137"}, RISING), "killed by SIGKILL", "Host memory was growing"),
        (ended(KILLED | {"out_of_memory": True}), "killed by SIGKILL", "out-of-memory killer struck"),
        (ended(KILLED | CGROUP, gib=39.9), "killed by SIGKILL", "time limit or `kill -9`"),
        (ended({"failure": "exit status 143", "exit_status": 143}, RISING), "SIGTERM", "time limit"),
        (ended({"failure": "exit status 139", "exit_status": 139}), "SIGSEGV", "compiled code"),
        (ended({"failure": "OutOfMemoryError"}), "with OutOfMemoryError", "ran out of GPU memory"),
        (ended(KILLED | MACHINE, RISING), "killed by SIGKILL", "Host memory was growing"),
        (ended(KILLED | CGROUP | {"memory_limit": 64 * GIB}, RISING), "killed by SIGKILL", "`kill -9`"),
        (ended(KILLED | MACHINE, RISING / 16), "killed by SIGKILL", "`kill -9`"),
        (
            ended({"ended": "kernel_died"} | MACHINE, RISING, 39.9),
            "kernel died",
            "GPU's memory was nearly full",
        ),
        (ended(SCRIPT_FAILED), "with OutOfMemoryError (exit status 1)", "ran out of GPU memory"),
        (ended({"failure": "exit status 1"}, gib=39.9), "exit status 1", "nearly full, which may be"),
        (ended({"failure": "exit status 1"} | CGROUP, RISING), "exit status 1", "At the end GPU 0 held"),
    ],
)
def test_the_cause_follows_the_headline(recording, headline, cause):
    first, second, *_ = post_mortem(recording)
    assert headline in first
    assert cause in second


def test_a_dead_kernel_is_told_with_its_cell_and_its_memory():
    spans = [
        {
            "name": "[11]",
            "kind": "cell",
            "start": 0,
            "end": 9,
            "execution_count": 11,
            "error": "OutOfMemoryError",
        },
        {"name": "[12]", "kind": "cell", "start": 10, "end": 120, "execution_count": 12, "text": "train()"},
        {"name": "epoch", "kind": "span", "start": 100, "end": 120},
    ]
    freed = np.where(np.arange(120) < 118, 31, 0)
    lines = post_mortem(
        ended({"ended": "kernel_died"} | CGROUP, RISING, freed, spans=spans, interrupted=True)
    )
    assert lines[0] == "The kernel died."
    assert "host memory" in lines[1]
    assert lines[2:] == [
        "It was in cell [12] (train()), in the span “epoch”.",
        "At the end GPU 0 held 31.0 GiB of 40.0 GiB.",
        "Host memory rose from 24 MiB to 834 MiB; the limit is 900 MiB.",
    ]


def test_no_cause_is_claimed_for_a_run_that_may_be_alive_or_was_stopped():
    assert len(post_mortem(ended({}, RISING, interrupted=True))) == 1
    assert post_mortem(ended({"ended": "kernel_stopped"})) == ["The kernel was shut down or restarted."]


@pytest.mark.parametrize(
    "recording", [run({}, info=KILLED), run({gpu(mem_total=None): {"mem_used": 1}}, 1, info=KILLED)]
)
def test_little_is_enough(recording):
    assert "SIGKILL" in post_mortem(recording)[0]


@pytest.mark.parametrize("brief", [True, False])
def test_a_summary_leads_with_the_death_and_says_it_once(brief):
    text = summary_text(ended(KILLED, RISING, interrupted=True), brief=brief)
    assert text.index("SIGKILL") < text.index("rose from 24 MiB to 834 MiB") < text.index("93 %")
    assert text.count("SIGKILL") == 1
    assert "still running" not in text
    assert "How it ended" not in summary_text(one(**HEALTHY))


def test_the_users_or_the_sites_threshold_decides_when_memory_was_nearly_full(tmp_path, monkeypatch):
    recording = ended({"failure": "exit status 1"}, gib=34)
    assert "nearly full, which may be" not in " ".join(post_mortem(recording))
    text = summary_text(recording, thresholds=Thresholds(memory_full=80))
    assert "nearly full, which may be" in " ".join(text.split())
    use_site(monkeypatch, tmp_path, "[thresholds]\nmemory_full = 80")
    assert "nearly full, which may be" in " ".join(post_mortem(recording))


def test_a_panel_tells_how_a_run_ended_despite_a_typo_in_the_site_file(tmp_path, monkeypatch):
    use_site(monkeypatch, tmp_path, "[thresholds]\nbussy = 80")
    status = str(Feed(ended(SCRIPT_FAILED)).status())
    assert "It ran out of GPU memory" in status
    assert "thresholds.bussy" in status
