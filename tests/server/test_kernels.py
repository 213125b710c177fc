"""Panels that the server starts for a kernel, and what becomes of them."""

import os
import signal

import psutil
import pytest

import gpuwidget as gw
from gpuwidget.units import GIB
from tests.analysis.runs import HEALTHY, one
from tests.browser.jupyter import BUSY, SPIN
from tests.helpers import wait_for
from tests.jupyter.kernel import shown_panels

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("server")]
HOLD_THE_GIL = "import ctypes; ctypes.PyDLL(None).system(b'until rm stop 2>/dev/null; do sleep 0.1; done')"


def restart(kernel):
    kernel.server.api(f"kernels/{kernel.id}/restart", "POST")
    kernel.client.wait_for_ready(60)


def chosen(page):
    return [device["index"] for device in page.devices.values() if device["chosen"]]


def test_the_tab_opens_in_the_middle_of_a_cell_of_a_kernel_without_gpuwidget(
    server, start_kernel, plain_kernel, driver
):
    driver.gpu(), driver.gpu()
    kernel = start_kernel(server, plain_kernel)
    kernel.run("import gpuwidget", failing=True)
    kernel.client.execute(f"login('hf_{'a1' * 17}') if False else None\n{SPIN}\n1 / 0")
    wait_for(lambda: server.api(f"kernels/{kernel.id}")["execution_state"] == "busy")
    assert (kernel.panels(), server.samplers(), driver.calls()) == ([], [], 0)

    page = kernel.page(kernel.open_tab())
    page.until(lambda: page.status["state"] == "live" and page.status["cellRunning"])
    assert chosen(page) == ["1"]
    assert page.entry("cell 2")["text"].startswith("login(")
    assert "a1a1" not in page.entry("cell 2")["text"]
    (server.folder / "stop").touch()
    page.until(lambda: page.entry("cell 2")["error"] == "ZeroDivisionError")


def test_the_worker_loads_pyarrow_only_to_save(server, start_kernel, driver):
    driver.gpu(gpu_util=0, sm_active=0, engine_active=0)
    kernel = start_kernel(server)
    earlier = [child for child in server.process.children() if "worker_main" in " ".join(child.cmdline())]
    for worker in earlier:  # Another test may have had it open a file.
        worker.kill()
    psutil.wait_procs(earlier)
    panel = kernel.open_tab()
    page = kernel.page(panel)
    kernel.client.execute(BUSY)
    page.until(lambda: (page.status["diagnosis"] or {}).get("time"))
    assert "<img" in server.request(f"{kernel.route}/{panel['id']}/picture")[1]["result"]["text/html"]
    (worker,) = [child for child in server.process.children() if "worker_main" in " ".join(child.cmdline())]
    assert not [area.path for area in worker.memory_maps() if "pyarrow" in area.path]
    assert "error" not in page.ask("save", path="lean.parquet")
    assert len(gw.load(server.folder / "lean.parquet").samples)


LOOP = """import os, threading, time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 10**6
    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.zeros(8)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
get_ipython().events.register("post_execute", lambda: open("flushed", "w").close())
for batch in torch.utils.data.DataLoader(Slow(), batch_size=4):
    model(batch).sum().backward()
    optimizer.step()
    open("looping", "w").close()
    if os.path.exists("stop"): break
(printer := threading.Thread(target=print, args=["from a thread"])).start(); printer.join()"""


@pytest.mark.needs("torch")
def test_one_click_in_the_middle_of_a_plain_loop_gives_its_speed_and_slow_line_and_leaves_no_trace(
    server, start_kernel, plain_kernel, driver
):
    driver.gpu(), driver.gpu(gpu_util=10, sm_active=8)
    kernel = start_kernel(server, plain_kernel)
    before = set(kernel.value("list(globals())"))
    request = kernel.client.execute(LOOP)
    wait_for((server.folder / "looping").exists, 90)
    page = kernel.page(kernel.open_tab())
    page.until(lambda: page.entry("cell 1")["speed"] and "waits for data" in page.headlines)
    finding = page.status["diagnosis"]["findings"][0]
    assert (finding["where"], finding["text"]) == ("[1]:5", "time.sleep(0.02)")
    assert (page.entry("cell 1")["speed"]["unit"], page.status["notices"]) == ("samples", [])
    assert [entry["cutOff"] for entry in page.entries.values()] == [True]
    assert server.api(f"kernels/{kernel.id}")["execution_state"] == "busy"  # or it could be culled
    assert not (server.folder / "flushed").exists()

    (server.folder / "stop").touch()
    while (message := kernel.client.get_iopub_msg(timeout=60))["msg_type"] != "stream":
        pass
    assert message["parent_header"]["msg_id"] == request
    own = {"os", "threading", "time", "torch", "Slow", "model", "optimizer", "batch", "printer", "_i1"}
    assert set(kernel.value("list(globals())")) - before <= own | {"_i", "_ii", "_iii"}
    assert kernel.value("len(In), get_ipython().execution_count") == (2, 2)

    server.request(f"{kernel.route}/{kernel.panels()[0]['id']}", "PATCH", {"sampling": False})
    wait_for(
        lambda: (
            not kernel.value("[name for name in os.environ if name in ('PYTHONPATH', 'GPUWIDGET_CHANNELS')]")
        )
    )


def expect_marks(kernel, page, *cells):
    for code, _ in cells:
        kernel.client.execute(code, reply=True, timeout=60)
    page.until(lambda: page.entry(f"cell {len(cells)}")["end"])
    marks = [page.entry(f"cell {count}")["error"] for count in range(1, len(cells) + 1)]
    assert marks == [error for _, error in cells]


FAILURES = (
    ("%%capture\n1 / 0", "ZeroDivisionError"),
    ("try: 1 / 0\nexcept Exception: get_ipython().showtraceback()\nprint('on we go')", None),
    ("{}[0]", "KeyError"),
)


def test_a_cell_is_marked_only_if_it_failed(server, start_kernel, driver):
    driver.gpu()
    kernel = start_kernel(server)
    page = kernel.page(kernel.open_tab())
    wait_for(lambda: kernel.value("'GPUWIDGET_CHANNELS' in __import__('os').environ"))
    expect_marks(
        kernel, page, *FAILURES, ("try: 1 / 0\nexcept Exception: get_ipython().showtraceback()", None)
    )


def test_a_later_watch_continues_the_history_with_its_own_options(server, start_kernel, driver):
    driver.gpu(), driver.gpu()
    kernel = start_kernel(server)
    opened = kernel.open_tab()
    assert kernel.open_tab()["id"] == opened["id"]
    page = kernel.page()
    page.until(lambda: page.status["state"] == "live")
    kernel.run("before = 1")
    (shown,) = shown_panels(kernel.run("import gpuwidget as gw; panel = gw.watch(devices=[1], interval=0.2)"))
    kernel.run("after = 1")
    assert shown == {"id": opened["id"], "dock": True, "served": True}
    page.until(
        lambda: page.status["interval"] == 0.2 and chosen(page) == ["1"] and page.entry("cell 3")["end"]
    )
    assert sorted(entry["name"] for entry in page.entries.values()) == ["cell 1", "cell 2", "cell 3"]
    assert kernel.value("panel.recording.spans['text'].tolist()")[0] == "before = 1"
    wait_for(lambda: len(server.samplers()) == 2)  # a supervisor and its sampler

    server.request(f"{kernel.route}/{opened['id']}", "PATCH", {"sampling": False})
    page.until(lambda: page.status["state"] == "finished")
    wait_for(lambda: not server.samplers())


def test_it_streams_answers_and_saves_while_a_c_call_holds_the_gil(server, start_kernel, driver):
    gpu = driver.gpu(gpu_util=20)
    kernel = start_kernel(server)
    kernel.run("import gpuwidget as gw; panel = gw.watch(interval=0.2)")
    kernel.client.execute(HOLD_THE_GIL)
    page = kernel.page()
    page.until(lambda: page.status["cellRunning"] and page.entry("cell 2") and len(page.rows()))
    gpu.set(gpu_util=90)
    page.until(lambda: page.rows()[-1, 4] == 90)
    assert page.figures(0, 1e6)["devices"]["0"]["gpu_util"][1] == 90
    (server.folder / "sub").mkdir(exist_ok=True)
    for name in ("first", "second"):
        assert name in page.ask("save", path=name, folder="sub")["result"]["text"]
    assert not gw.load(server.folder / "sub/first.parquet").interrupted
    assert page.status["cellRunning"]
    (server.folder / "stop").touch()


@pytest.mark.parametrize("starter", ["watch", "server"])
def test_a_killed_kernel_leaves_its_last_moments(server, start_kernel, driver, starter):
    driver.gpu(mem_used=70 * GIB)
    kernel = start_kernel(server)
    kernel.run("import gpuwidget as gw; gw.watch(interval=0.2)") if starter == "watch" else kernel.open_tab()
    pid = kernel.value("__import__('os').getpid()")
    kernel.client.execute("big = b'x' * 300_000_000; __import__('time').sleep(200)")
    page = kernel.page()
    page.until(lambda: page.status["cellRunning"] and len(page.rows()) > 2)
    os.kill(pid, signal.SIGKILL)
    page.until(lambda: page.status["state"] == "failed")
    said = " ".join(page.status["ending"])
    for words in ("kernel died", "big = ", "70.0 GiB of 79", "Host memory"):
        assert words in said
    assert kernel.page(kernel.panels()[0]).status["ending"] == page.status["ending"]  # after a reload
    page.ask("save", path=starter, folder="")
    assert gw.load(server.folder / f"{starter}.parquet").interrupted

    assert page.entry("cell 2" if starter == "watch" else "cell 1")["error"] == "Kernel died"

    def listed():
        return [(panel["died"], panel["sampling"], panel["unused"]) for panel in kernel.panels()]

    wait_for(lambda: listed() == [(True, False, False), (False, True, True)])
    followed = kernel.panels()[1]["id"]
    restart(kernel)
    wait_for(lambda: kernel.panels()[-1]["id"] != followed and listed()[1:] == [(False, True, True)])
    kernel.run("import gpuwidget as gw; gw.watch()")
    assert listed() == [(True, False, False), (False, True, False)]
    assert kernel.value("gw.last().info['ended']") == "kernel_died"


def test_the_cell_that_killed_its_kernel_is_not_running_in_the_next_panel(server, start_kernel, driver):
    driver.gpu()
    kernel = start_kernel(server)
    page = kernel.page(kernel.open_tab())
    pid = kernel.value("__import__('os').getpid()")
    kernel.client.execute("__import__('time').sleep(200)")
    page.until(lambda: page.status["cellRunning"])
    os.kill(pid, signal.SIGKILL)
    page.until(lambda: page.status["state"] == "failed")
    wait_for(lambda: len(kernel.panels()) == 2)
    page = kernel.page()
    page.until(lambda: page.status["state"] == "live")
    assert (page.status["cellRunning"], page.entries) == (False, {})


def test_the_servers_sampler_stops_when_the_kernel_removes_its_panel(server, start_kernel, driver):
    driver.gpu()
    kernel = start_kernel(server)
    opened = kernel.open_tab()
    (server.folder.parent / f"runtime/kernel-{kernel.id}.gpuwidget/{opened['id']}.json").unlink()
    assert kernel.panels() == []
    wait_for(lambda: not server.samplers())


def test_a_watched_kernel_stays_watched_after_a_restart_unless_it_was_stopped(server, start_kernel, driver):
    driver.gpu()
    kernel = start_kernel(server)
    kernel.run("import gpuwidget as gw; gw.watch(text=False) and None")
    page = kernel.page()
    page.until(lambda: page.status["state"] == "live")
    restart(kernel)
    page.until(lambda: page.status["state"] != "live")
    assert page.status["state"] == "finished"
    assert "died" not in " ".join(page.status["ending"])
    wait_for(lambda: [panel["sampling"] for panel in kernel.panels()] == [False, True])
    old, new = kernel.panels()
    assert (bool(old["ended"]), old["died"], new["ended"]) == (True, False, None)
    assert len(kernel.page(old).rows())

    wait_for(lambda: kernel.value("'GPUWIDGET_CHANNELS' in __import__('os').environ"))
    kernel.run("import gpuwidget as gw, time\nfor _ in gw.track(range(20)): time.sleep(0.05)")
    page = kernel.page(new)
    page.until(lambda: page.entry("cell 1")["speed"])
    assert page.entry("cell 1")["text"] is None

    server.request(f"{kernel.route}/{new['id']}", "PATCH", {"sampling": False})
    restart(kernel)
    assert [panel["sampling"] for panel in kernel.panels()] == [False, False]


LOSE_A_REQUEST = """handlers = get_ipython().kernel.control_handlers
handlers["execute_request"] = lambda *_, usual=handlers["execute_request"]: handlers.update(execute_request=usual)"""


def test_a_kernel_that_loses_the_request_to_attach_is_asked_again(server, start_kernel, driver):
    driver.gpu()
    kernel = start_kernel(server)
    kernel.run(LOSE_A_REQUEST)
    kernel.open_tab()
    wait_for(lambda: kernel.value("'GPUWIDGET_CHANNELS' in __import__('os').environ"))


def test_a_kernel_that_is_shut_down_has_not_died(server, start_kernel, driver):
    driver.gpu()
    kernel = start_kernel(server)
    page = kernel.page(kernel.open_tab())
    page.until(lambda: page.status["state"] == "live")
    server.api(f"kernels/{kernel.id}", "DELETE")
    page.until(lambda: page.status["state"] != "live")
    assert page.status["state"] == "finished"
    assert "died" not in " ".join(page.status["ending"])
    assert [panel["sampling"] for panel in kernel.panels()] == [False]
    assert len(kernel.page().rows())


def test_an_ended_panel_still_shows_after_its_journal_is_sealed(server, start_kernel, driver):
    driver.gpu()
    kernel = start_kernel(server)
    kernel.run("import gpuwidget as gw; panel = gw.watch(interval=0.1)")
    wait_for(lambda: kernel.value("len(panel.recording.samples)") > 2)
    server.request(f"{kernel.route}/{kernel.panels()[0]['id']}", "PATCH", {"sampling": False})
    kernel.run("from gpuwidget.recording import panel_files as kept; kept.LONG_BYTES = 0; kept.seal_ended()")
    assert kernel.value("gw.last().path.name").endswith(".sealed.parquet")
    assert len(kernel.page().rows()) == kernel.value("len(panel.recording.samples)")


def test_whatever_a_kernel_watches_shows_though_the_server_would_not_serve_it(server, start_kernel, path):
    one(20, label="scratch", **HEALTHY).save(path)
    kernel = start_kernel(server)
    kernel.run(f"import gpuwidget as gw; gw.watch({str(path)!r}); gw.watch(gw.load({str(path)!r}))")
    pages = [kernel.page(panel) for panel in kernel.panels()]
    assert [(page.status["label"], len(page.rows())) for page in pages] == [("scratch", 20)] * 2


def test_the_settings_and_culling_with_a_panel_open(servers, start_kernel, driver):
    driver.gpu()
    server = servers(
        "jupyterlab",
        "--GPUWidget.start_with_every_kernel=True",
        "--GPUWidget.text=False",
        "--GPUWidget.attach=False",
        "--MappingKernelManager.cull_idle_timeout=8",
        "--MappingKernelManager.cull_interval=1",
    )
    kernel = start_kernel(server)
    page = kernel.page(wait_for(kernel.panels)[0])
    expect_marks(kernel, page, *FAILURES)
    assert "GPUWidget.attach" in page.status["notices"][0]
    assert not kernel.value("'gpuwidget' in __import__('sys').modules")
    kernel.run("secret_plan = 1")
    kernel.run("import gpuwidget as gw; gw.watch(); secret_plan")
    page.until(lambda: page.entry("cell 5")["end"] and page.status["state"] == "live")
    page.until(lambda: page.status["state"] == "finished")
    wait_for(lambda: not server.api("kernels"))
    active = server.api("status")["last_activity"]
    kernel.panels(), kernel.page().figures(0, 1)
    assert server.api("status")["last_activity"] == active  # which is what culls the server
    (journal,) = (server.folder.parent / "cache/gpuwidget").glob("*.journal")
    assert b"secret_plan" not in journal.read_bytes()
