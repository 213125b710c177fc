"""A Slurm job pays for the GPUs that our step was not given, too."""

import math

import pandas as pd

import gpuwidget as gw
from gpuwidget.devices import Device
from tests.analysis.runs import counted


def job(label, **info):
    devices = [
        Device(node="n", uuid=f"GPU-{n}", index=str(n), name="NVIDIA H100 80GB HBM3", mine=True)
        for n in (0, 1)
    ]
    rows = [
        {"elapsed": second, "dt": 1, "device": device.id, "gpu_util": 90, "power": 100}
        for second in range(1, 61)
        for device in devices
    ]
    return gw.Recording.build(pd.DataFrame(rows), devices, label=label, info=info, work=counted([50] * 60))


def test_they_count_in_the_cost_and_make_the_energy_partial():
    runs = job("two"), job("four", unseen_gpus=2)
    table = gw.compare(*runs).table
    assert table[["gpu_share", "cost"]].to_numpy().tolist() == [[2, 1], [4, 2]]
    assert table["hardware"]["four"] == "4 × H100 80GB"
    assert table["energy"]["two"] == 12_000
    assert math.isnan(table["energy"]["four"])
    assert gw.compare(*runs, rates={"whole": 5}).table["rate"].tolist() == [10, 20]
    assert [any("partial" in note for note in run.summary().attrs["notes"]) for run in runs] == [False, True]


def test_they_are_not_among_the_devices_that_one_picks(path):
    job("four", unseen_gpus=2).save(path)
    assert gw.compare(job("two"), gw.load(path, devices=0)).table["gpu_share"].to_dict() == {
        "two": 2,
        "four": 1,
    }
