import subprocess
import sys

import nbclient
import nbformat
import pytest

import gpuwidget as gw
from gpuwidget.instrument.cells import describe_cell
from tests.instrument.sink import amounts, parents
from tests.recording.programs import finish, program


@pytest.mark.parametrize(
    ("source", "label"),
    [
        ("%%time\n\n# a comment\nimport torch\n  train(model)\nmore()", "train(model)"),
        ("%%gpurecord a.parquet\n%%timeit -n 3\nstep()", "step()"),
        ("%%time\nimport torch", "import torch"),
        ("%%bash\nnvidia-smi", "%%bash"),
        ("password = 'hunter2'", 'password = "***"'),
        ("", ""),
    ],
)
def test_a_cell_is_labelled_by_its_first_line_of_code(source, label):
    assert describe_cell(source)[1] == label


@pytest.mark.parametrize(
    ("cell", "tells"),
    [
        ("pw = 'VALUE'", False),
        ("db.connect(\n'me',\n'VALUE')", False),
        ("model = load('VALUE', token=hf_token)", True),
        ("model = load('VALUE', token=os.environ['HF_TOKEN'])", True),
        ("model = load(name, token='VALUE')", False),
        ("login()\ntokenizer = load('VALUE')", True),
    ],
)
def test_a_hash_tells_cells_apart_but_confirms_no_guess_at_a_password(cell, tells):
    first, second = (describe_cell(cell.replace("VALUE", value))[0] for value in ("hunter2", "gpt2"))
    assert (first != second) == tells


@pytest.mark.slow
def test_the_server_can_describe_cells_without_anything_heavy():
    code = """if True:
        import sys, threading, gpuwidget.instrument.cells
        assert not {"numpy", "pandas", "pyarrow", "psutil", "pynvml", "IPython"} & set(sys.modules)
        assert threading.active_count() == 1
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_cells_of_a_real_kernel_are_spans(driver, tmp_path):
    driver.gpu()
    (tmp_path / "child.py").write_text("import gpuwidget as gw\nwith gw.span('child'):\n    gw.count(7)")
    sources = [
        "import gpuwidget as gw\nfull = gw.record('full'); bare = gw.record('bare', text=False)",
        "import sys, time\n# a comment\nname = 'first line'\nother = 'second line'",
        "with gw.span('train'):\n    time.sleep(0.3)",
        "1 / 0",
        "get_ipython().run_cell('inner = 1')\ntime.sleep(0.2)",
        "with gw.span('train'):\n    time.sleep(0.3)",
        "%%time\nname = 1\ntime.sleep(0.3)",
        "!{sys.executable} child.py",
        "import asyncio\nawait asyncio.sleep(0)\nraise KeyError",
        "def (",
        "full.stop(); bare.stop()",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    nbclient.execute(notebook, cwd=str(tmp_path), allow_errors=True)
    full, bare = gw.load(tmp_path / "full"), gw.load(tmp_path / "bare")
    cells = full.spans[full.spans["kind"] == "cell"].set_index("execution_count")
    assert cells.index.tolist() == [cell.execution_count for cell in notebook.cells]
    assert (cells["start"].to_numpy()[1:] >= cells["end"].to_numpy()[:-1]).all()
    assert cells.loc[5, "end"] - cells.loc[5, "start"] >= 0.199
    assert cells.loc[3, "source_hash"] == cells.loc[6, "source_hash"] != cells.loc[2, "source_hash"]
    assert [pair for pair in parents(full) if pair[1]] == [("train", "cell 3"), ("train", "cell 6")]
    assert full.during(3).duration >= 0.299
    assert cells["error"].dropna().to_dict() == {4: "ZeroDivisionError", 9: "KeyError", 10: "SyntaxError"}
    assert cells.loc[[2, 7], "text"].tolist() == ['name = "***"', "name = 1"]
    assert {"[3]:2", "[6]:2", "[7]:3"} <= set(full.hotspots()["where"])
    assert amounts(full) == amounts(bare) == {"steps": 7}
    assert b"second line" not in (tmp_path / "full").read_bytes()
    assert bare.spans["text"].isna().all()
    assert bare.stacks["where"].isna().all()
    assert bare.spans["source_hash"].tolist() == full.spans["source_hash"].tolist()


OUTSIDE_A_CELL = {
    "callback": "exec(START, shell.user_ns)",
    "silent": "shell.run_cell(START, silent=True)",
    "exec_lines": "shell.run_cell(START, store_history=False)",
    "ipy_file": "shell.safe_execfile_ipy('start.ipy')",
    "py_file": "shell.safe_execfile('start.ipy', shell.user_ns)",
}


@pytest.mark.slow
def test_a_recording_begun_outside_a_cell_invents_none_and_misses_none(tmp_path, path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    start = "import gpuwidget; recorder = gpuwidget.record(way + '.parquet', simulate='gpu')"
    (tmp_path / "start.ipy").write_text(start)
    code = f"""
        from IPython import InteractiveShell
        START = {start!r}
        for way, begin in {OUTSIDE_A_CELL!r}.items():
            InteractiveShell.clear_instance()
            shell = InteractiveShell.instance(user_ns=dict(way=way))
            shell.run_cell("before = 1", store_history=True)
            exec(begin, dict(shell=shell, START=START))
            for source, silent in (("one = 1", False), ("hidden = 1", True), ("", False), ("two = 2", False)):
                shell.run_cell(source, store_history=True, silent=silent)
            shell.user_ns["recorder"].stop()
    """
    with program(code, path, cwd=tmp_path) as process:
        finish(process)
    found = {way: gw.load(tmp_path / f"{way}.parquet").spans["text"].tolist() for way in OUTSIDE_A_CELL}
    assert found == {way: ["one = 1", "two = 2"] for way in OUTSIDE_A_CELL}
