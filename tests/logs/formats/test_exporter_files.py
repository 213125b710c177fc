"""dcgm-exporter's series, as Prometheus, Grafana and people's scripts save them."""

import csv
import io
import json

import pytest

import gpuwidget as gw
from gpuwidget.units import GIB, MIB
from tests.logs.exporter import labels, selector, slice_labels
from tests.logs.samples import QUERY, column, says

ACTIVE, POWER = "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_POWER_USAGE"
TIMES = [1750000000, 1750000030, 1750000060]
BIG, SMALL = slice_labels(2, "3g.20gb", pod="a"), slice_labels(9, "1g.5gb", pod="b")
SERIES = [(ACTIVE, BIG, 0.8), (ACTIVE, SMALL, 0.05), (POWER, BIG, 150), (POWER, SMALL, 150)]


def table(*rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def answer(series, named=True, late=0):
    result = [
        {
            "metric": ({"__name__": name} if named else {}) | own,
            "values": [[t + late, str(value)] for t in TIMES],
        }
        for name, own, value in series
    ]
    return {"status": "success", "data": {"resultType": "matrix", "result": result}}


POINTS = [(t, name, own, value) for name, own, value in SERIES for t in TIMES]
EXPORTS = {
    "range query": json.dumps(answer(SERIES)),
    "indented": json.dumps(answer(SERIES), indent=2),
    "one query after another": json.dumps(answer(SERIES[:2])) + json.dumps(answer(SERIES[2:], late=0.4)),
    "keyed by metric": json.dumps({ACTIVE: answer(SERIES[:2], False), POWER: answer(SERIES[2:], False)}),
    "a row per metric": table(
        ["timestamp", "metric_name", *BIG, "value"],
        *([t, name, *own.values(), v] for t, name, own, v in POINTS),
    ),
    "labels in one cell": table(
        ["time", "metric", "value", "labels"], *([t, name, v, json.dumps(own)] for t, name, own, v in POINTS)
    ),
    "old Grafana": "sep=;\n"
    + table(
        ["Series", "Time", "Value"], *([selector(n, own), t, v] for t, n, own, v in POINTS), delimiter=";"
    ),
    "Grafana": table(
        ["Time", *(selector(name, own, ", ") for name, own, _ in SERIES)],
        *([t * 1000, *(value for *_, value in SERIES)] for t in TIMES),
    ),
    "Grafana, formatted, for Excel": table(
        ["Time", *(selector("", {"__name__": name} | own, ", ") for name, own, _ in SERIES)],
        *([t * 1000, "80%", "5%", "150 W", "0.15 kW"] for t in TIMES),
        delimiter="\t",
    ).encode("utf-16"),
    "a column per metric": table(
        ["timestamp", *BIG, ACTIVE, POWER],
        *([t, *own.values(), value, 150] for t in TIMES for _, own, value in SERIES[:2]),
    ),
}


def means(run, metric):
    return run.summary()[f"{metric}_mean"].dropna().round(6).to_dict()


@pytest.mark.parametrize("shape", EXPORTS)
def test_every_shape_gives_the_slices_and_one_boards_power(load, shape):
    run = load(EXPORTS[shape])
    assert means(run, "engine_active") == {"node1:0/2": 80, "node1:0/9": 5}
    assert run.devices["profile"].tolist() == ["3g.20gb", "1g.5gb", None]
    assert (run.duration, run.samples["energy"].max(), run.samples["power"].count()) == (90, 150 * 90, 3)


def test_labels_choose_within_a_file_and_are_never_ignored(load):
    assert means(load(EXPORTS["a row per metric"], labels={"pod": "b"}), "engine_active") == {"node1:0/9": 5}
    with pytest.raises(gw.Error, match=r"whose pod is 'c'. Its values are: a, b"):
        load(EXPORTS["Grafana"], labels={"pod": "c"})
    for hints in ({"labels": {"pod": "a"}}, {"start": "-2h"}):
        with pytest.raises(gw.Error, match=f"{min(hints)}="):
            load(QUERY, **hints)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("time,value,GPU_I_ID,UUID\n1750000000,0.5,1,GPU-a\n1750000000,0.25,2,GPU-a\n", ACTIVE),
        ("time,value,GPU_I_ID,UUID\n1750000000,50,1,GPU-a\n1750000000,25,2,GPU-a\n", ACTIVE),
        ("time,value,GPU_I_ID,UUID\n1750000000,50,1,GPU-a\n1750000000,25,2,GPU-a\n", "time,gract,gi,uuid"),
        ('"Time","GPU 0","GPU 1"\n2025-06-15 15:06:40,50%,25%\n', "engine_active"),
        ('"Time","GPU 0","GPU 0"\n2025-06-15 15:06:40,0.5,0.25\n', "engine_active"),
        ("GPU 1,Note,Time,GPU 0\n25,ok,1750000000,50\n", "engine_active"),
        ("time,gpu,value,unit\n1750000000,0,0.5,ratio\n1750000000,1,25,%\n", "engine_active"),
        ("Series;Time;Value\nnode1 GPU 0;1750000000;50\nnode2 GPU 0;1750000000;25\n", "engine_active"),
        (json.dumps(answer([(ACTIVE, {"pod": "a"}, 0.5), (ACTIVE, {"pod": "b"}, 0.25)], False)), ACTIVE),
    ],
)
def test_an_export_without_its_metrics_name_asks_for_it(load, content, columns):
    with pytest.raises(gw.Error, match="does not say which metric"):
        load(content)
    assert list(means(load(content, columns=columns), "engine_active").values()) == [50, 25]


def test_hosts_memory_and_what_is_not_read(load):
    readings = {"FB_USED": 1024, "FB_FREE": 39000, "FB_RESERVED": 936, "XID_ERRORS": 0}
    rows = [
        [TIMES[0], f"DCGM_FI_DEV_{name}", 0, host, value, "x"]
        for host in ("a", "b")
        for name, value in readings.items()
    ]
    run = load(table(["timestamp", "metric", "gpu", "hostname", "value", "stage"], *rows))
    assert (run.devices["mem_total"].to_dict(), column(run, "mem_used")) == (
        {"a:0": 40960 * MIB, "b:0": 40960 * MIB},
        [GIB] * 2,
    )
    assert says(run, "metrics were not read: DCGM_FI_DEV_XID_ERRORS")
    assert says(run, "columns were not read: stage")


@pytest.mark.parametrize("owner", ["pod", "hpc_job"])
def test_the_forecast_names_the_resource_of_its_choice_on_kubernetes(load, owner):
    readings = {"GPU_UTIL": 10, "MEM_COPY_UTIL": 2, "FB_USED": 1000, "FB_FREE": 39960}
    names = [selector(f"DCGM_FI_DEV_{name}", labels(**{owner: "7"})) for name in readings]
    run = load(table(["Time", *names], *([TIMES[0] + 30 * n, *readings.values()] for n in range(20))))
    advice = run.forecast().attrs["recommendation"]
    assert "1g.5gb" in advice
    assert advice.endswith("ask for nvidia.com/mig-1g.5gb: 1.") == (owner == "pod")


def test_a_gpus_number_is_not_that_of_its_device_file(load):
    run = load(json.dumps(answer([(POWER, {"device": "nvidia3", "gpu": "1"}, 100)])))
    assert run.devices["index"].tolist() == ["1"]


def test_a_gpu_that_two_jobs_share_counts_once_but_values_that_clash_are_refused(load):
    run = load(json.dumps(answer([(POWER, labels(hpc_job=job), 100) for job in "12"])))
    assert (column(run, "power"), says(run, "3 value(s) repeat a device")) == ([100] * 3, True)
    with pytest.raises(gw.Error, match="several values for one device"):
        load(json.dumps(answer([(POWER, labels(), 100), (POWER, labels(), 200)])))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(answer([])), "no series"),
        (EXPORTS["range query"][:-40], "cut short"),
        (json.dumps(answer([("up", {}, 1)])), "no samples of GPU use.*not read: up"),
        (f"# TYPE {POWER} gauge\n{selector(POWER, BIG)} 150\n", "page of current values"),
    ],
)
def test_refusals_name_the_cause(load, content, cause):
    with pytest.raises(gw.Error, match=cause):
        load(content)
