"""Saved panels are compared by the cells that they share."""

import numpy as np
import pytest

import gpuwidget as gw
from tests.analysis.runs import counted, gpu, run, sliced
from tests.analysis.studies import timed


def notebook(label, seconds, cells, profile=None, **facts):
    """`cells` has a source, a start, an end and perhaps an error for each. The GPU works in all but imports."""
    busy, spans = np.zeros(seconds), []
    for number, (source, start, end, *error) in enumerate(cells, 1):
        busy[start:end] = 0 if source.startswith("import") else 95
        cell = {"name": f"cell {number}", "kind": "cell", "source_hash": source, "text": source}
        spans.append(cell | {"start": start, "end": end, "error": next(iter(error), None)})
    devices = sliced(profile) if profile else [gpu()]
    return run({device: {"gpu_util": busy} for device in devices}, seconds, label=label, spans=spans, **facts)


@pytest.mark.parametrize("idle", [35, 800])
def test_time_in_which_no_cell_ran_is_not_the_runs(idle):
    panel = notebook("panel", idle + 25, [("import gw", 0, 1), ("train()", idle, idle + 20)])
    comparison = gw.compare(panel, timed("slice", 27, "3g.20gb"))
    assert comparison.fastest == "panel"
    assert comparison.table["slowdown"]["slice"] == pytest.approx(1.35, rel=0.05)


def test_only_common_cells_are_compared_and_one_that_ran_again_counts_once():
    cells = [("import torch", 0, 9), ("train()", 10, 45), ("explore()", 50, 150), ("train()", 160, 180)]
    whole = notebook("whole", 200, [*cells, ("train()", 190, 193, "KeyboardInterrupt")])
    half = notebook("half", 40, [("import torch", 0, 1), ("train()", 5, 32)], "3g.20gb")
    comparison = gw.compare(whole, half)
    assert comparison.table["duration"].tolist() == [20, 27]
    assert "Only the cell that the runs have in common is compared: “train()”." in comparison.verdict
    assert "This is an excerpt: only 'cell 4' and 'cell 2'." in repr(comparison)


def test_a_common_cell_that_ran_out_of_memory_does_not_win():
    whole = notebook("whole", 40, [("train()", 5, 25)])
    small = notebook("small", 40, [("train()", 5, 7, "OutOfMemoryError")], "1g.5gb")
    assert gw.compare(whole, small).lead.headline == "Choose “whole”: it is the only one that fits."


def test_runs_that_cannot_be_matched_choose_nothing_unless_they_counted_their_work():
    one, other = (
        [("import gw", 0, 2), ("warm()", 2, 3), (line, 5, end)] for line, end in (("a()", 45), ("b()", 15))
    )
    comparison = gw.compare(notebook("a", 50, one), notebook("b", 50, other))
    assert (comparison.choice, comparison.fastest) == (None, None)
    assert "no working cell in common" in comparison.lead.headline
    assert gw.compare(notebook("a", 50, one), notebook("b", 50, other), span="cell 3").choice == "b"
    work = counted([90] * 40, start=5), counted([50] * 10, start=5)
    assert (
        gw.compare(notebook("a", 50, one, work=work[0]), notebook("b", 50, other, work=work[1])).choice == "a"
    )
    several = notebook("several", 80, [("a()", 0, 30), ("b()", 40, 70)])
    assert gw.compare(several, timed("script", 27)).choice is None


def test_a_block_recorded_within_one_cell_is_compared_whole():
    runs = notebook("a", 30, [("with record(a):", 0, 30)]), notebook("b", 20, [("with record(b):", 0, 20)])
    assert gw.compare(runs).verdict == "Choose “b”: against “a” it is 50 % faster."
