import re
from dataclasses import replace

import numpy as np
import pytest

from gpuwidget.report.summary import summary_text
from gpuwidget.units import GIB
from tests.analysis.runs import HEALTHY, cluster, counted, gpu, one, run, stacked, whole_and_slice


def test_the_summary_has_figures_findings_and_the_forecast():
    text = " ".join(summary_text(one(gpu_util=41, mem_util=4, mem_used=2 * GIB, power=94)).split())
    assert text.startswith("run: 120 s on A100 40GB Verdict low-utilization: GPU 0 is underused")
    assert "Devices Busy Peak memory Power GPU 0 41 % 2.0 GiB 94 W" in text
    assert "six training workloads" in text
    assert "Fits 1g.5gb" in text


def test_a_boards_power_is_not_passed_off_as_the_slices():
    lines = summary_text(whole_and_slice()[1]).splitlines()
    assert [line.split("  ")[1] for line in lines if "140 W" in line] == ["GPU 0 (shared board)"]
    assert " Wh" not in summary_text(whole_and_slice()[1], brief=True)


@pytest.mark.parametrize("brief", [True, False])
@pytest.mark.parametrize(
    ("recording", "said"),
    [
        (run({}), "on no GPU"),
        (one(0), "no samples"),
        (one(gpu_util=np.nan), "does not mean idle"),
        (run({gpu(name=None, mem_total=None, gpu_share=None): {"gpu_util": 90}}), "on GPU"),
        (run({gpu(simulated=True): HEALTHY}), "Simulated"),
        (replace(one(**HEALTHY), time_estimated=True), "about 120 s"),
    ],
)
def test_any_recording_has_a_summary_and_unknown_is_not_zero(recording, said, brief):
    text = " ".join(summary_text(recording, brief=brief).split())
    assert said in text
    assert " 0 %" not in text
    assert "nan" not in text


@pytest.mark.slow
def test_a_thousand_devices_fit_on_a_screen_with_the_worst_nodes_first():
    recording = cluster(128, lambda node, _: 0 if node >= 100 else 70, seconds=10)
    lines = summary_text(recording).splitlines()
    assert len(lines) < 32
    assert lines[lines.index("Devices") + 2].split()[0] == "n100"
    assert "224 devices in all" in " ".join(summary_text(recording, brief=True).split())


@pytest.mark.parametrize("brief", [True, False])
def test_users_text_cannot_drive_the_terminal(brief):
    hostile = "\x1b[2J\x9b\r\u202e[red]"
    spans = [{"name": hostile, "start": 0, "end": 5}]
    text = summary_text(
        run({gpu(name=hostile): HEALTHY}, label=hostile, spans=spans, notes=(hostile,)), brief=brief
    )
    assert text.replace("\n", "").isprintable()
    assert r"\x1b[2J\x9b\r\u202e[red]" in text


def words(recording, **keywords):
    return " ".join(summary_text(recording, **keywords).split())


def test_work_lines_and_the_command_are_shown():
    recording = run(
        {gpu(): HEALTHY | {"energy": 200.0 * np.arange(1, 121)}},
        work=counted([400] * 120, waiting=0.1)
        + counted([5] * 120, "steps")
        + counted([5] * 120, "steps", pid=2),
        stacks=stacked({("train.py:9", "item", "gpu_wait"): 1}),
        spans=[{"name": "step", "start": n, "end": n + 0.02} for n in range(100)],
        info={"command": ["python", "train.py", "--lr=1"]},
    )
    text = words(recording)
    assert "samples 48.0k 400 samples/s 10 % 500.0 mJ" in text
    assert "ranks of one training run, it did 5 steps/s" in text
    assert "step 100 2.00 s 20 ms 20 ms 20 ms" in text
    assert "train.py:9 in item 100 %" in text
    assert "Command: python train.py --lr=1" in text
    assert "400 samples/s, SM active 68 %" in words(recording, brief=True)
    assert words(recording.during("step")).startswith("run (only step): 2.00 s")


def test_memory_that_is_only_held_is_told_apart():
    loads = {gpu(): HEALTHY | {"mem_used": 30.5 * GIB}}
    report = {"elapsed": 1, "node": "n0", "framework": "jax", "allocated_peak": 2 * GIB, "reserved": 30 * GIB}
    assert "JAX's default grab" in words(run(loads))
    assert "The peak on GPU 0 looks like" in words(run(loads | {gpu(1): HEALTHY | {"mem_used": GIB}}))
    assert "30.5 GiB 2.5 GiB" in words(run(loads, allocator=[report]))
    assert "can stay allocated" in words(run({gpu(name="NVIDIA GH200 480GB"): HEALTHY}))
    assert "can stay allocated" not in words(run(loads))


def test_the_forecast_shows_the_sites_offers_and_prices_and_ends_with_the_line_to_paste(
    tmp_path, monkeypatch
):
    (tmp_path / "site.toml").write_text(
        'currency = "SU"\n[[offer]]\ngpu = "A100"\nprice = 30\n'
        '[[offer]]\ngpu = "A100"\nprofile = "3g.20gb"\nprice = 12\nsbatch = "--gres=gpu:half:1"\n'
    )
    monkeypatch.setenv("GPUWIDGET_CONFIG", str(tmp_path / "site.toml"))
    text = summary_text(one(gpu_util=41, mem_util=4, mem_used=2 * GIB, power=94))
    assert set(re.findall(r"\dg\.\d+gb", text)) == {"3g.20gb"}
    assert re.search(r"3g.20gb .* fits +12 SU\n", text)
    assert text.endswith("\n#SBATCH --gres=gpu:half:1")


def test_a_command_is_shown_with_its_secrets_masked():
    recording = run({gpu(): HEALTHY}, info={"command": ["python", "train.py", "--api-key=abcd1234efgh"]})
    assert "Command: python train.py --api-key=***" in words(recording)


def test_findings_are_merged_only_if_their_cause_and_line_are_the_same():
    loader = ("train.py:4", "DataLoader", "data")
    places = [loader, ("train.py:9", "sorted", "python"), loader, ("train.py:20", "DataLoader", "data")]
    loads = {gpu(node=f"n{n}"): {"gpu_util": 30} for n in range(4)}
    stacks = [row | {"node": f"n{n}"} for n, place in enumerate(places) for row in stacked({place: 1})]
    findings = words(run(loads, stacks=stacks)).split("low-utilization: ")[1:]
    assert [re.search(r"train.py:\d+", one)[0] for one in findings] == [
        "train.py:4",
        "train.py:9",
        "train.py:20",
    ]
    assert ["Likewise" in one for one in findings] == [True, False, False]
    assert "Likewise GPU 0 on n2: 2 devices in all." in findings[0]
