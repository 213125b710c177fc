"""Real Jupyter servers on loopback, and notebooks driven in a real browser."""

import json
import os
import secrets
import shutil
import socket
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil
from playwright.sync_api import expect

from tests.helpers import wait_for
from tests.sampling.processes import family

expect.set_options(timeout=40_000)

# The headless shell has no window to draw, and takes much less CPU.
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
# Chromium otherwise talks to its makers at every start.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}
CHECKOUT_DATA = Path(__file__).parents[2] / "jupyter-data"
# A system call every millisecond starves every other thread of the kernel.
SPIN = """import os, time
while not os.path.exists('stop'):
    until = time.monotonic() + 0.001
    while time.monotonic() < until:
        pass
os.remove('stop')"""
BUSY = SPIN.replace("pass", "time.sleep(0.05)")
"""A running cell that leaves the cores to the other tests."""


def launch_browser(playwright):
    """The browser that GPUWIDGET_BROWSER names, one on PATH, or Playwright's own."""
    names = (os.environ.get("GPUWIDGET_BROWSER"), *BROWSERS)
    found = next(filter(None, (shutil.which(name) for name in names if name)), None)
    return playwright.chromium.launch(executable_path=found, args=QUIET)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def end_family(process):
    members = [process, *process.children(recursive=True)]
    process.terminate()
    for survivor in psutil.wait_procs(members, timeout=10)[1]:
        survivor.kill()


class Server:
    def __init__(self, folder, app, *arguments, environment=(), module=None, base="", python=None):
        """With `python`, it runs what is installed there. Otherwise it has this checkout's extensions."""
        self.folder, self.app = folder / "notebooks", app
        self.folder.mkdir(exist_ok=True)
        for plugin, values in SETTINGS.items():
            file = folder / "config/lab/user-settings" / f"{plugin}.jupyterlab-settings"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(values))
        port = free_port()
        self.url, self.token = f"http://127.0.0.1:{port}{base}", secrets.token_hex(8)
        private = {
            f"JUPYTER_{name.upper()}_DIR": str(folder / name) for name in ("config", "data", "runtime")
        }
        private |= {"IPYTHONDIR": str(folder / "ipython"), "XDG_CACHE_HOME": str(folder / "cache")}
        if not python:
            private["JUPYTER_PATH"] = str(CHECKOUT_DATA / "share/jupyter")
            private["JUPYTER_CONFIG_PATH"] = str(CHECKOUT_DATA / "etc/jupyter")
        private["GPUWIDGET_SYSROOT"] = str(folder / "no-cards")
        if app == "voila":
            flags = ["--Voila.ip=127.0.0.1"]
        else:
            owner = "LabApp" if app == "jupyterlab" else "JupyterNotebookApp"
            flags = ["--ip=127.0.0.1", "--allow-root", f"--{owner}.expose_app_in_browser=True"]
            flags += [f"--ServerApp.base_url={base}/"]
        inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        with (folder / "server.log").open("w") as log:
            self.process = psutil.Popen(
                [
                    python or sys.executable,
                    "-m",
                    *(module or [app]),
                    "--no-browser",
                    f"--port={port}",
                    *flags,
                    *arguments,
                ],
                cwd=self.folder,
                env=inherited | private | {"JUPYTER_TOKEN": self.token} | dict(environment),
                stdout=log,
                stderr=log,
            )
        wait_for(lambda: self._listening(port), 90)

    @staticmethod
    def _listening(port):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    def request(self, route, method="GET", body=None, headers=None):
        """The status and the JSON of the answer. Without `headers` it carries the token."""
        headers = {"Authorization": f"token {self.token}"} if headers is None else headers
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/{route}", data, headers, method=method)
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            is_json = "json" in response.headers.get("Content-Type", "")
            return response.status, json.loads(response.read() or "null") if is_json else None

    def log_in(self):
        """The headers of a browser that has logged in."""
        cookies = urllib.request.HTTPCookieProcessor()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
        opener.open(f"{self.url}/lab?token={self.token}").close()
        values = {cookie.name: cookie.value for cookie in cookies.cookiejar}
        return {"Cookie": "; ".join(map("=".join, values.items())), "X-XSRFToken": values["_xsrf"]}

    def api(self, path, method="GET", body=None):
        status, answer = self.request(f"api/{path}", method, body)
        assert status < 300, answer
        return answer

    def write(self, *cells, kernel_name="python3"):
        name = f"{secrets.token_hex(3)}.ipynb"
        kernel = {"kernelspec": {"name": kernel_name, "display_name": "Python 3", "language": "python"}}
        notebook = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(c) for c in cells], metadata=kernel
        )
        nbformat.write(notebook, self.folder / name)
        return name

    def samplers(self):
        found = []
        for child in family(self.process.pid):
            with suppress(psutil.Error):
                if "gpuwidget.sampling" in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def end_kernels(self):
        for kernel in self.api("kernels"):
            self.api(f"kernels/{kernel['id']}", "DELETE")
        (self.folder / "stop").unlink(missing_ok=True)

    def close(self):
        end_family(self.process)


class Notebook:
    def __init__(self, server, page, *cells, name=None):
        self.server, self.page, self.name = server, page, name or server.write(*cells)
        self.errors = []
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        place = f"lab/workspaces/{secrets.token_hex(3)}/tree" if server.app == "jupyterlab" else "notebooks"
        page.goto(f"{server.url}/{place}/{self.name}?token={server.token}")
        self.wait_for_kernel()
        self.errors.clear()  # what Jupyter logs while it starts is not ours
        self.panel = page.locator(".gw-panel:visible")
        self.sidebar = page.locator(".gw-sidebar:visible")

    def wait_for_kernel(self):
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        ready = f"{kernel}?.status === 'idle' && {kernel}.connectionStatus === 'connected'"
        self.page.wait_for_function(ready, timeout=90_000)

    def command(self, name, **arguments):
        """Start a command without waiting for it."""
        self.page.evaluate(
            "([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments]
        )

    def start(self, index):
        self.page.evaluate(
            "index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index
        )
        self.command("notebook:run-cell")

    def run(self, index):
        self.page.evaluate(
            "index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index
        )
        self.page.evaluate("async () => { await jupyterapp.commands.execute('notebook:run-cell') }")

    def stop_spinning(self):
        (self.server.folder / "stop").touch()

    def outputs(self, index):
        script = "index => jupyterapp.shell.currentWidget.model.cells.get(index).outputs.toJSON()"
        return self.page.evaluate(script, index)

    def button(self, name):
        return self.page.locator(".gw:visible").get_by_role("button", name=name, exact=True)

    def gauge(self, label):
        return self.panel.get_by_role("meter", name=label, exact=True).locator(".gw-gauge-value")

    def chart_level(self, metric):
        """Where the bqplot line ends, in percent of the chart's height, read from the SVG on the page."""
        return self.panel.locator(f"[data-metric={metric}] path.line").evaluate(
            """line => {
                if (!line.getAttribute('d')) return NaN; // bqplot adds the path before it draws it
                const end = line.getPointAtLength(line.getTotalLength());
                const stroke = 1.5; // bqplot keeps half of it free at either edge
                return 100 * (1 - (end.y - stroke / 2) / (line.closest('.gw-figure').clientHeight - stroke));
            }"""
        )

    def drag(self, start, end):
        """Drag across the charts, between two shares of their width."""
        box = self.panel.locator(".gw-area:visible").bounding_box()
        self.page.mouse.move(box["x"] + start * box["width"], box["y"] + box["height"] - 20)
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + end * box["width"], box["y"] + box["height"] - 20, steps=4)
        self.page.mouse.up()

    def save(self):
        self.page.evaluate("async () => { await jupyterapp.shell.currentWidget.context.save() }")

    def save_and_close(self):
        """Save until nothing is unsaved, since a late output would make JupyterLab ask instead of closing."""
        self.page.evaluate("""async () => {
            const tab = jupyterapp.shell.currentWidget
            do await tab.context.save(); while (tab.model.dirty)
            await new Promise(closed => { tab.disposed.connect(() => closed()); tab.close() })
        }""")

    def resize_sidebar(self, width):
        box = self.sidebar.bounding_box()
        self.page.mouse.move(box["x"] - 1, 400)
        self.page.mouse.down()
        self.page.mouse.move(box["x"] - 1 + box["width"] - width, 400, steps=3)
        self.page.mouse.up()
