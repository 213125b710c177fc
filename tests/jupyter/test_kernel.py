"""`watch` in a real kernel that has no server with our extension, as under VS Code."""

import json

import psutil
import pytest
from jupyter_client import KernelManager

import gpuwidget as gw
from tests.analysis.runs import HEALTHY, one
from tests.helpers import wait_for
from tests.jupyter.kernel import Kernel, shown_panels

pytestmark = pytest.mark.slow
WATCH = "import gpuwidget as gw; panel = gw.watch(interval=0.1)"


@pytest.fixture
def start_kernel(driver, tmp_path, monkeypatch):
    driver.gpu()
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    manager, started = KernelManager(connection_file=str(tmp_path / "kernel.json")), []

    def start():
        manager.start_kernel(cwd=tmp_path)
        started.append(Kernel(manager.connection_file))
        return started[0]

    yield start
    started[0].close()
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("how", ["silently", "in a start-up file"])
def test_a_watch_outside_any_cell_tracks_later_cells_and_can_be_shown(start_kernel, tmp_path, how):
    if how == "in a start-up file":
        (tmp_path / "profile_default/startup").mkdir(parents=True)
        (tmp_path / "profile_default/startup/gpu.py").write_text(WATCH)
    kernel = start_kernel()
    if how == "silently":
        kernel.run(WATCH, silent=True)
    kernel.run("first = 1")
    kernel.run("1 / 0", failing=True)
    spans = "panel.recording.spans[['text', 'error']].fillna('').values.tolist()"
    wait_for(lambda: kernel.value(spans) == [["first = 1", ""], ["1 / 0", "ZeroDivisionError"]])
    assert len(shown_panels(kernel.run("panel"))) == 1


def test_the_widget_streams_unasked_from_a_helper_and_typing_panel_always_shows_it(start_kernel, tmp_path):
    kernel = start_kernel()
    messages = kernel.run("import time, gpuwidget as gw\ngw.watch(interval=0.1)")
    assert [shown["served"] for shown in shown_panels(messages)] == [False]

    def update():
        frames = kernel.client.get_iopub_msg(timeout=60)["buffers"]
        return any(b'"blocks":["raw"' in bytes(frame) for frame in frames)

    def helpers():
        here = (one for one in psutil.process_iter(["cwd", "cmdline"]) if one.info["cwd"] == str(tmp_path))
        return [one for one in here if "jupyter.server.worker" in " ".join(one.info["cmdline"] or ())]

    wait_for(update)
    assert (
        kernel.value("{'pandas', 'gpuwidget.live.stream'} & set(__import__('sys').modules) or None") is None
    )
    (helper,) = helpers()
    helper.kill()
    wait_for(lambda: helpers() not in ([], [helper]))
    wait_for(update)
    kernel.run("panel = _ if isinstance(_, gw.Panel) else gw.watch()\npanel.close()")
    wait_for(lambda: not helpers())
    messages = kernel.run("panel")
    assert len(shown_panels(messages)) == 1
    assert "Picture taken on" in json.dumps([message["content"] for message in messages])
    assert kernel.value("panel.widget.model_id") in json.dumps([message["content"] for message in messages])


def test_displaying_recordings_leaks_no_thread_and_no_widget(start_kernel, path):
    one(20, **HEALTHY).save(path)
    kernel = start_kernel()
    kernel.run(f"import threading, ipywidgets, gpuwidget as gw; recording = gw.load({str(path)!r})")
    counts = "threading.active_count(), len(ipywidgets.Widget.widgets)"
    kernel.run("display(recording)")
    threads, widgets = kernel.value(counts)
    for _ in range(3):
        kernel.run("display(recording)")
    assert kernel.value(counts) == (threads, widgets)
    kernel.run("for _ in range(25): display(recording)")
    assert kernel.value(counts) == (threads, 10 * widgets)


def test_the_picture_of_a_followed_job_is_renewed_when_it_ends_while_no_cell_runs(start_kernel, path):
    kernel = start_kernel()

    def picture():
        message = kernel.client.get_iopub_msg(timeout=90)
        return message["msg_type"] == "update_display_data" and message["content"]["data"]["text/plain"]

    with gw.record(path, interval=0.2):
        kernel.run(f"import gpuwidget as gw; gw.watch({str(path)!r});")
        assert "while the run went on" in wait_for(picture, 120)
    final = wait_for(picture, 120)
    assert not [words for words in ("went on", "running", "interrupted") if words in final]
