"""Who may use the routes, and which files they serve."""

import json
import sys

import pytest

from tests.analysis.runs import HEALTHY, one, whole_and_slice
from tests.server.client import SocketPage, socket_status

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("server")]
AUTHORIZER = """
from jupyter_server.auth import Authorizer

class ByHeader(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return f"{action} {resource}" != handler.request.headers.get("Deny")

c.ServerApp.authorizer_class = ByHeader
"""


def routes(kernel, panel):
    """Each with its method, and the permission that it needs."""
    return [
        ("GET", kernel.route, "read kernels"),
        ("POST", kernel.route, "write kernels"),
        ("PATCH", f"{kernel.route}/{panel}", "write kernels"),
        ("DELETE", f"{kernel.route}/{panel}", "write kernels"),
        ("GET", "gpuwidget/recordings", "read contents"),
        ("GET", "gpuwidget/recordings/parts?path=run.parquet", "read contents"),
        ("POST", "gpuwidget/comparison", "read contents"),
        ("GET", f"{kernel.route}/{panel}/picture", "execute kernels"),
        ("SOCKET", f"{kernel.route}/{panel}/stream", "execute kernels"),
        ("SOCKET", "gpuwidget/recordings/stream?path=run.parquet", "read contents"),
    ]


def compare(server, *paths):
    runs = [{"path": path, "label": None, "span": None} for path in paths]
    return server.request("gpuwidget/comparison", "POST", {"runs": runs})


def test_every_route_needs_a_login_a_permission_and_our_origin(servers, start_kernel, driver, tmp_path):
    driver.gpu()
    (tmp_path / "config.py").write_text(AUTHORIZER)
    server = servers("jupyterlab", f"--config={tmp_path / 'config.py'}")
    one(5, **HEALTHY).save(server.folder / "run.parquet")
    kernel = start_kernel(server)
    panel = kernel.open_tab()["id"]
    token, cookies = {"Authorization": f"token {server.token}"}, server.log_in()

    def status(method, route, headers):
        if method == "SOCKET":
            origin = headers.pop("Origin", None)
            return socket_status(server, route, headers, origin=origin)
        return server.request(route, method, None if method in ("GET", "DELETE") else {}, headers)[0]

    for method, route, permission in routes(kernel, panel):
        assert status(method, route, {}) == 403, route
        assert status(method, route, token | {"Deny": permission}) == 403, route
        assert status(method, route, cookies | {"Origin": "http://elsewhere.invalid"}) in (403, 404), route
        if method in ("GET", "SOCKET"):
            assert status(method, route, dict(cookies)) in (200, 101), route
    assert [listed["sampling"] for listed in kernel.panels()] == [True]

    reader = SocketPage(server, f"{kernel.route}/{panel}/stream", token | {"Deny": "write contents"})
    assert "may not write" in reader.ask("save", path="mine", folder="")["error"]


def test_only_what_the_contents_manager_serves_is_read_or_written(server):
    (server.folder / ".hidden").mkdir(exist_ok=True)
    for name in ("run.parquet", "../outside.parquet", ".hidden/run.parquet", ".run.parquet"):
        one(5, **HEALTHY).save(server.folder / name)
    outside = server.folder.parent / "outside.parquet"
    for path in ("../outside.parquet", str(outside), ".hidden/run.parquet", ".run.parquet", "", "a%00b"):
        assert socket_status(server, f"gpuwidget/recordings/stream?path={path}") in (400, 404), path
        assert compare(server, "run.parquet", path)[0] in (400, 404), path
        assert server.request(f"gpuwidget/recordings/parts?path={path}")[0] in (400, 404), path
    for folder in ("..", ".hidden"):
        assert server.request(f"gpuwidget/recordings?folder={folder}")[0] == 404
    assert ".run.parquet" not in json.dumps(server.request("gpuwidget/recordings")[1])

    page = SocketPage(server, "gpuwidget/recordings/stream?path=run.parquet")
    before = set(server.folder.parent.rglob("*.parquet"))
    for typed, folder in [
        ("../copy", ""),
        ("copy", ".."),
        (str(outside), ""),
        (".copy", ""),
        (".hidden/copy", ""),
        ("   ", ""),
        (" .parquet", ""),
    ]:
        assert "error" in page.ask("save", path=typed, folder=folder), typed
    assert set(server.folder.parent.rglob("*.parquet")) == before


def test_recordings_are_listed_and_compared_and_the_server_imports_nothing_heavy(server):
    folder = server.folder / "study"
    folder.mkdir()
    for run in whole_and_slice(("full", "<b>slice</b>")):
        run.save(folder / f"{run.duration:.0f}.parquet")
    (folder / "broken.parquet").write_bytes(b"PAR1 and no more")
    listed = {one["name"]: one for one in server.request("gpuwidget/recordings?folder=study")[1]["result"]}
    assert (listed["100.parquet"]["label"], listed["broken.parquet"]["state"]) == ("full", "unreadable")
    report = compare(server, "study/130.parquet", "study/100.parquet")[1]
    assert "&lt;b&gt;slice" in report["result"]
    status, answer = compare(server, "study/broken.parquet", "study/broken.parquet")
    assert (status, "broken.parquet" in answer["error"]) == (400, True)
    if sys.platform == "linux":
        loaded = " ".join(part.path for part in server.process.memory_maps())
        assert [name for name in ("numpy", "pandas", "pyarrow", "libnvidia") if name in loaded] == []
