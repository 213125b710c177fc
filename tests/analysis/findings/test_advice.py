"""Advice must be something that the user can follow."""

import numpy as np
import pytest

from gpuwidget.report.summary import summary_text
from gpuwidget.units import GIB
from tests.analysis.runs import gpu, one, run, sliced

underused = pytest.mark.parametrize("load", [{"gpu_util": 40}, {"gpu_util": 95, "sm_active": 1}])


@pytest.fixture
def offer(tmp_path, monkeypatch):
    def write(model, *profiles):
        offers = [f'[[offer]]\ngpu = "{model}"\n' + (f'profile = "{p}"\n' if p else "") for p in profiles]
        (tmp_path / "site.toml").write_text("".join(offers))
        monkeypatch.setenv("GPUWIDGET_CONFIG", str(tmp_path / "site.toml"))

    return write


@underused
def test_a_run_on_a_slice_is_not_sent_to_a_slice(load):
    board, mine = sliced()
    assert "run on" not in run({board: {}, mine: load}).findings()[0].advice
    assert "MIG slice" in one(**load).findings()[0].advice


@pytest.mark.parametrize(
    ("model", "profiles", "ending"),
    [
        ("A100", [None, "1g.5gb", "3g.20gb", "7g.40gb"], ", or run on a slice (on offer: 3g.20gb)."),
        ("A100", [None, "1g.5gb"], " a faster input pipeline."),
        ("A100", [None], " a faster input pipeline."),
        ("L4", [None], ", or run on a smaller device."),
    ],
)
def test_only_slices_that_are_on_offer_and_hold_the_memory_are_named(offer, model, profiles, ending):
    offer(model, *profiles)
    assert one(gpu_util=40, mem_used=8 * GIB).findings()[0].advice.endswith(ending)


@underused
@pytest.mark.parametrize(("gib", "batches", "smaller"), [(9, 1, 1), (25, 1, 0), (30.4, 1, 1), (39, 0, 0)])
def test_larger_batches_and_smaller_devices_need_memory_to_spare(load, gib, batches, smaller):
    advice = one(**load, mem_used=gib * GIB).findings()[0].advice  # 30.4 GiB looks like JAX's grab
    assert (advice.count("Try larger batches"), advice.count("smaller device")) == (batches, smaller)


@pytest.mark.parametrize("brief", [True, False])
@pytest.mark.parametrize(
    "facts",
    [
        {"spans": [{"name": "[3]", "kind": "cell", "start": 0, "end": 60, "error": "OutOfMemoryError"}]},
        {"info": {"failure": "exit status 1", "exception": "OutOfMemoryError"}},
    ],
)
def test_nothing_smaller_is_advised_after_one_allocation_was_too_large(facts, brief):
    text = " ".join(
        summary_text(run({gpu(): {"gpu_util": 40, "mem_used": GIB}}, **facts), brief=brief).split()
    )
    assert "GPU 0 ran out of memory" in text
    assert not [
        words for words in ("Fits", "fits", "May fit", "smaller device", "Try larger") if words in text
    ]


def test_a_failed_allocation_needs_no_samples_and_among_several_devices_names_the_full_one():
    failed = {"info": {"failure": "OutOfMemoryError"}}
    (early,) = run({gpu(): {"mem_used": np.nan}}, 1, **failed).findings()
    assert early.evidence == "An allocation failed."
    (full,) = run({gpu(): {"mem_used": GIB}, gpu(1): {"mem_used": 39 * GIB}}, 2, **failed).findings()
    assert full.headline == "GPU 1 ran out of memory"
