"""The example notebooks, executed in a real kernel."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(name, folder):
    """What the notebook printed, and what it displayed."""
    notebook = nbformat.read(EXAMPLES / name, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return "".join(one.get("text", "") for one in outputs), [one.data for one in outputs if "data" in one]


def test_whole_or_slice(tmp_path):
    printed, shown = execute("whole_or_slice.ipynb", tmp_path)
    forecast, kept, charts, from_both, listed = (one for one in shown if one["text/plain"])  # not progress
    assert "3g.40gb" in forecast["text/plain"]
    assert "measured" in from_both["text/html"]
    assert "3g.40gb of H100" in listed["text/html"]
    assert "Choose “slice”" in printed
    assert "on half a GPU" in kept["text/html"]
    assert "data:image/svg+xml" in kept["text/html"]
    assert WIDGET in charts
    assert (tmp_path / "whole_or_slice.html").exists()


@pytest.mark.needs("torch")
def test_data_loader_stall(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    printed, (breakdown, kept, _) = execute("data_loader_stall.ipynb", tmp_path)
    assert re.search(r"waits for data \d+ % of the time at \[2\]:6", printed)
    assert re.search(r"data .* \[2\]:6", breakdown["text/plain"])
    assert "Choose “after”" in kept["text/html"]
