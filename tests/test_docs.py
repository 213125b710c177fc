"""The manual's examples run, its links lead somewhere, and its table of metrics is the package's."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gpuwidget as gw
from gpuwidget import cli
from gpuwidget.jupyter import panel
from gpuwidget.metrics import METRICS
from tests.analysis.studies import saved, service, timed
from tests.helpers import wait_for

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
QUERY_LOG = "timestamp, index, utilization.gpu [%], memory.used [MiB]\n" + "".join(
    f"2026/01/05 10:00:0{second}.000, 0, 80 %, 900 MiB\n" for second in range(5)
)
NEEDS_A_CLUSTER_OR_A_BROWSER = re.compile(
    r"/shared/|--job|--hosts|\bdemo\b"
)  # tests/cluster and tests/browser run those


def examples(page):
    text = page.read_text()
    python = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    commands = re.findall(
        r"^(?:    |\$ )?(gpuwidget (?:devices|doctor|record|summary|compare|export|runs)\b.*)",
        text,
        re.MULTILINE,
    )
    return python, [command for command in commands if not NEEDS_A_CLUSTER_OR_A_BROWSER.search(command)]


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return tmp_path_factory.mktemp("recordings")


@pytest.fixture
def user_files(driver, recordings, tmp_path, monkeypatch):
    """The files and names that the examples take for granted."""
    driver.gpu()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not (kept_journal := recordings / "run.parquet.journal").exists():
        for name, simulate in (("full", "gpu"), ("slice", "slice"), ("run", False)):
            path = recordings / f"{name}.parquet"
            with gw.record(path, simulate=simulate, interval=0.1) as recorder, gw.span("train"):
                wait_for(lambda recorder=recorder: recorder.recording.duration > 1.5)
                journal = Path(f"{path}.journal").read_bytes()
        kept_journal.write_bytes(journal)
        saved(recordings, main=timed("main", 100), commit=timed("commit", 104))
        saved(recordings / "service", whole=service("whole", 0.05), half=service("half", 0.12, "3g.20gb"))
    shutil.copytree(recordings, tmp_path, dirs_exist_ok=True)
    Path("logs").mkdir()
    for name in ("gpu.csv", "logs/node1.csv", "logs/node2.csv"):
        Path(name).write_text(QUERY_LOG)
    for name, entity in (("full.txt", "GPU 0"), ("slice.txt", "GPU-I 0")):
        Path(name).write_text("#Entity   GRACT   SMACT\nID\n" + f"{entity:10}0.900   0.600\n" * 5)
    Path("train.py").write_text("print('trained')")
    yield {
        "gw": gw,
        "loader": range(2),
        "train": lambda: time.sleep(1.5),
        "full": "full.parquet",
        "on_slice": "slice.parquet",
    }
    for opened in list(panel.open_panels):
        opened.close()


@pytest.mark.slow
@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, user_files):
    python, commands = examples(page)
    for code in python:
        exec(code, user_files)
    for command in commands:
        done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{command}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_table_of_metrics_is_current():
    rows = [
        f"| `{metric.name}` | {metric.label} | {metric.unit} | {metric.meaning} |"
        for metric in METRICS.values()
    ]
    assert "\n".join(rows) in (ROOT / "docs/metrics.md").read_text()


def test_the_api_page_lists_every_public_name_and_command():
    page = (ROOT / "docs/api.md").read_text()
    names = {*gw.__all__, *cli.gpuwidget.commands} - {"load_ipython_extension"}  # listed as %load_ext
    assert [name for name in names if not re.search(rf"`(gpuwidget\.)?{name}\b", page)] == []


@pytest.mark.slow
def test_the_manuals_command_for_hardware_finds_every_fixture(tmp_path, monkeypatch):
    """Without a GPU these tests are skipped before their fixtures are looked up."""
    listing = tmp_path / "nvidia-smi"
    listing.write_text("#!/bin/sh\necho 'GPU 0: a stand-in'\n")
    listing.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    arguments = re.search(r"^python (-m pytest .*)", (ROOT / "docs/hardware.md").read_text(), re.MULTILINE)[1]
    command = [sys.executable, *arguments.split(), "--setup-plan", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout
