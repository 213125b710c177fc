"""Fetching from a real Prometheus on loopback. Small servers stand in for the proxies that sites put before it."""

import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pandas as pd
import pytest

import gpuwidget as gw
from gpuwidget.logs import prometheus
from gpuwidget.units import MIB
from tests.helpers import cannot_run, cli, wait_for
from tests.logs.exporter import labels, selector, slice_labels
from tests.logs.samples import says

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("prometheus")]

HOUR = 3600
START = int(time.time()) // HOUR * HOUR - 30 * HOUR
TOKEN = "sha256~Zx81-not-a-real-token"
EXPORTER = {"pod": "dcgm-exporter-x7", "namespace": "gpu-operator", "job": "dcgm"}
WHOLE = labels(1, exported_pod="full-0", exported_namespace="ml", **EXPORTER)
SLICE = slice_labels(2, "3g.20gb", exported_pod="part-0", exported_namespace="ml", **EXPORTER)
NEIGHBOUR = slice_labels(9, "1g.5gb", exported_pod="other-0", exported_namespace="web", **EXPORTER)
SLURM = {name.replace("Hostname", "hostname"): v for name, v in labels(0, "hpc7", hpc_job="4242").items()}
ON_A_SLICE = {"PROF_GR_ENGINE_ACTIVE": 0.9, "DEV_POWER_USAGE": 150, "DEV_FB_USED": 4000, "DEV_FB_FREE": 15968}
ON_A_GPU = {"DEV_GPU_UTIL": 60, "DEV_POWER_USAGE": 200, "DEV_FB_USED": 4000, "DEV_MEM_CLOCK": 1215}
JOBS = [  # labels, readings, points, seconds between them
    (WHOLE, ON_A_GPU, 40, 30),
    (SLICE, ON_A_SLICE, 48, 30),
    (NEIGHBOUR, ON_A_SLICE | {"PROF_GR_ENGINE_ACTIVE": 0.1}, 48, 30),
    (labels(3, exported_pod="again-0", **EXPORTER), {"DEV_GPU_UTIL": 75}, 3, HOUR),
    (SLURM, {"DEV_GPU_UTIL": 75}, 12_000, 1),
]


@pytest.fixture(autouse=True)
def no_credentials_or_proxy(monkeypatch):
    monkeypatch.delenv(prometheus.TOKEN_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not shutil.which("prometheus"):
        cannot_run("prometheus is not installed")
    folder = tmp_path_factory.mktemp("prometheus")
    lines = [
        f"{selector(f'DCGM_FI_{metric}', own)} {value} {START + step * n}\n"
        for own, readings, points, step in JOBS
        for metric, value in readings.items()
        for n in range(points)
    ]
    (folder / "series").write_text("".join(lines) + "# EOF\n")
    (folder / "prometheus.yml").write_text("{}")
    subprocess.run(
        ["promtool", "tsdb", "create-blocks-from", "openmetrics", "series", "data"], cwd=folder, check=True
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]

    def is_ready():
        with suppress(OSError), urlopen(f"http://{address}/-/ready", timeout=5):
            return True

    with subprocess.Popen(["prometheus", *options], cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("no_proxy", "*")
                wait_for(is_ready)
            yield f"http://{address}"
        finally:
            server.kill()


@pytest.fixture
def serve():
    """Start a server whose `answer(request)` gives a status, a body and headers. It lists the credentials it saw."""
    servers = []

    def start(answer):
        seen = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                seen.append(self.headers["Authorization"])
                status, body, headers = answer(self)
                with suppress(OSError):
                    self.send_response(status)
                    for header in headers.items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}", seen

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def forwarding(url):
    def answer(request):
        with urlopen(url + request.path) as response:
            return 200, response.read(), {}

    return answer


def test_a_pods_slice_has_its_size_its_boards_power_and_its_true_length(url):
    run = gw.load(url, labels={"pod": "part-0", "namespace": "ml"})
    mine, board = (run.devices.iloc[n] for n in range(2))
    assert (mine["profile"], mine["gpu_share"], mine["mem_total"]) == ("3g.20gb", 0.5, 19968 * MIB)
    assert (mine["parent"], board["mine"], len(run.devices)) == (board.name, False, 2)
    assert run.summary().loc[mine.name, "engine_active_mean"] == pytest.approx(90)
    assert run.samples["energy"].max() == 150 * 48 * 30
    assert (run.label, run.duration, run.notes, run.path) == ("part-0 ml", 48 * 30, (), None)


def test_two_slices_share_one_board(url):
    run = gw.load(url, labels="pod=~part-0|other-.{1,2}")
    assert run.devices["kind"].tolist() == ["slice", "slice", "gpu"]
    assert run.samples["power"].sum() == 150 * 48


def test_a_slurm_job_of_over_11000_points_comes_whole_in_pages(url, monkeypatch):
    monkeypatch.setattr(prometheus, "_PAGE_SERIES_SECONDS", 1000)
    run = gw.load(
        f"{url}/graph?g0.expr=up", labels={"job": 4242, "Hostname": "hpc7"}, start=START, end=START + 13_000
    )
    assert (len(run.samples), run.duration, run.notes) == (12_000, 12_000, ())
    assert (run.devices["node"].tolist(), "kubernetes" in run.info) == (["hpc7"], False)


@pytest.mark.parametrize(
    "start",
    [
        START + 600,
        str((START + 600) * 1000),
        datetime.fromtimestamp(START + 600),
        datetime.fromtimestamp(START + 600).isoformat(),
        datetime.fromtimestamp(START + 600, timezone(timedelta(hours=5))).isoformat(" "),
    ],
    ids=["seconds", "milliseconds", "datetime", "local", "with a zone"],
)
def test_start_and_end_are_included(url, start):
    times = gw.load(url, labels="pod=full-0", start=start, end=START + 900).samples["time"]
    assert times.tolist() == list(pd.to_datetime(range(START + 600, START + 901, 30), unit="s", utc=True))


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"labels": {"pod": "ful-0"}}, "whose pod is 'ful-0'. Its values are: full-0, "),
        ({"labels": {"pod": "again-0"}}, f"match 3 runs, .* give start={START + 2 * HOUR} "),
        ({"labels": {"pod": 'a"}\\'}}, "whose pod is"),
        ({"labels": {"user": "kim"}}, "Its labels are: .*exported_pod"),
        ({"labels": {"pod": "full-0"}, "start": "-2h"}, "such series, but no samples from"),
        ({"start": "now-1h30m"}, "no DCGM_FI_ series from"),
        ({"labels": {"pod": "~("}}, "refused the query: .*regexp"),
        ({"start": "yesterday"}, "start= must be a time such as"),
        ({"start": "-1h", "end": "-2h"}, "before end="),
        ({"labels": "train-0"}, "give each label a value"),
        ({}, "Say which run"),
    ],
)
def test_an_empty_or_refused_answer_names_its_cause(url, asked, cause):
    with pytest.raises(gw.Error, match=cause):
        gw.load(url, **asked)


def test_the_answer_of_a_range_query_opens_as_a_file(url, load):
    query = f"query=DCGM_FI_PROF_GR_ENGINE_ACTIVE&start={START}&end={START + 600}&step=60"
    with urlopen(f"{url}/api/v1/query_range?{query}") as response:
        run = load(response.read(), "answer.json", labels={"pod": "other-0"})
    assert run.summary()["engine_active_mean"].dropna().to_dict() == {"node1:0/9": pytest.approx(10)}


def test_the_commands_take_an_address(url):
    summary = cli("summary", url, "--labels", "pod=full-0", "--start", "-2d").stdout
    assert "These metrics were not read: DCGM_FI_DEV_MEM_CLOCK." in summary
    assert (
        len(cli("export", url, "--labels", "pod=full-0", "--end", str(START + 60)).stdout.splitlines()) == 4
    )
    pods = ["--labels", "pod=full-0", "--labels", "pod=part-0"]
    assert "nvidia.com/mig-3g.20gb" in cli("compare", url, f"{url}/graph?g0.tab=1", *pods).stdout


@pytest.mark.parametrize("in_address", [False, True])
def test_credentials_reach_the_server_and_no_file(url, serve, monkeypatch, tmp_path, in_address):
    proxy, seen = serve(forwarding(url))
    monkeypatch.setenv(prometheus.TOKEN_VARIABLE, TOKEN + "\n")
    run = gw.load(proxy.replace("//", "//kim:pass%2Fword@") if in_address else proxy, labels="pod=full-0")
    assert set(seen) == {"Basic a2ltOnBhc3Mvd29yZA==" if in_address else f"Bearer {TOKEN}"}
    run.save(tmp_path / "run.parquet")
    stored = repr(vars(gw.load(tmp_path / "run.parquet")) | {"path": None})
    assert not [secret for secret in (TOKEN, "kim", "word", "127.0.0.1") if secret in stored]
    assert says(run, "MEM_CLOCK")


def test_credentials_do_not_follow_a_redirect(serve, monkeypatch):
    login, seen_there = serve(lambda _: (200, b"<html>Sign in</html>", {}))
    proxy, seen_here = serve(lambda _: (302, b"", {"Location": f"{login}/?state={TOKEN}"}))
    monkeypatch.setenv(prometheus.TOKEN_VARIABLE, TOKEN)
    with pytest.raises(gw.Error, match="redirects to") as refusal:
        gw.load(proxy, start="-1h")
    assert (seen_here, seen_there, TOKEN in str(refusal.value)) == ([f"Bearer {TOKEN}"], [None], False)


@pytest.mark.parametrize(
    ("token", "status", "body", "cause"),
    [
        ("", 401, "", "set GPUWIDGET_PROMETHEUS_TOKEN"),
        (TOKEN, 403, TOKEN, "check that the credentials are current"),
        (
            TOKEN,
            422,
            json.dumps({"status": "error", "error": f"no tenant for {TOKEN}"}),
            r"no tenant for \*\*\*",
        ),
        (TOKEN, 503, "", "overloaded or failing"),
        (TOKEN, 200, "<html>", "does not answer as Prometheus does"),
        (TOKEN, 200, '{"status": "success", "data": [1]}', "does not answer as Prometheus does"),
        (f"{TOKEN}\nsecond line", 200, "", "the token alone"),
    ],
)
def test_a_proxys_refusal_is_named_without_the_token(serve, monkeypatch, token, status, body, cause):
    monkeypatch.setenv(prometheus.TOKEN_VARIABLE, token)
    with pytest.raises(gw.Error, match=cause) as refusal:
        gw.load(serve(lambda _: (status, body.encode(), {}))[0], start="-1h")
    assert TOKEN not in str(refusal.value)


def test_a_silent_server_times_out_and_no_error_quotes_a_password(monkeypatch):
    monkeypatch.setattr(prometheus, "TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for source, cause in [
            (f"http://kim:hunter2@127.0.0.1:{silent.getsockname()[1]}", "did not answer in"),
            (f"http://kim:hunter2@127.0.0.1:{deaf.getsockname()[1]}", "Connection refused"),
            (f"http://kim:hunter2/x@127.0.0.1:{deaf.getsockname()[1]}", "must look like"),
            ([f"http://kim:hunter2@127.0.0.1:{deaf.getsockname()[1]}", "gpu.csv"], "by itself"),
        ]:
            with pytest.raises(gw.Error, match=cause) as refusal:
                gw.load(source, start="-1h")
            assert "hunter2" not in str(refusal.value)
