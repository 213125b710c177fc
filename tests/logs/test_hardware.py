import pytest

import gpuwidget as gw
from gpuwidget.units import GIB, MIB
from tests.logs.samples import DCGM, DMON, QUERY

SLICE = "#Entity SMACT\nID\nGPU-I 0 0.5\n"


@pytest.mark.parametrize(
    ("gpu", "profile", "share", "sm_count"),
    [
        ("A100", "3g.20gb", 0.5, 42),
        ("A100", "2g.20gb", 2 / 7, 28),
        ("H100", "1G.20GB", 0.25, 26),
        ("A30", "1g.6gb", 0.25, 14),
    ],
)
def test_hints_size_a_slice(load, gpu, profile, share, sm_count):
    part = load(SLICE, gpu=gpu, profile=profile).devices.iloc[0]
    assert (part["profile"], part["gpu_share"], part["sm_count"]) == (profile.lower(), share, sm_count)


def test_dcgms_name_for_a_profile_becomes_the_usual_one(load):
    part = load(SLICE, gpu="H100 NVL", profile="1g.11gb").devices.iloc[0]
    assert (part["profile"], part["gpu_share"], part["sm_count"]) == ("1g.12gb", 1 / 7, 16)


def test_gpu_names_only_what_has_no_name(load):
    assert load(QUERY, gpu="H100").devices["name"].iloc[0] == "NVIDIA A100-SXM4-40GB"
    assert load(DCGM, gpu="A100 80GB").devices[["name", "mem_total"]].iloc[0].tolist() == [
        "A100 80GB",
        80 * GIB,
    ]
    assert load(DCGM, gpu="A100").devices["mem_total"].isna().all()


def test_profile_makes_a_slice_of_a_log_that_cannot_show_one(load):
    run = load(DMON, profile="3g.20gb")
    assert run.working_devices[["kind", "gpu_share", "parent"]].to_numpy().tolist() == [
        ["slice", 0.5, "log:2"]
    ]
    assert run.summary()["power_mean"].dropna().to_dict() == {"log:2": 150}
    assert run.summary()["mem_used_mean"].dropna().to_dict() == {"log:2/0": 2000 * MIB}


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"interval": 0}, "interval= must"),
        ({"interval": "5"}, "interval= must"),
        ({"duration": float("nan")}, "duration= must"),
        ({"interval": 1, "duration": 5}, "not both"),
        ({"gpu": 0}, "gpu= must"),
        ({"columns": 3}, "columns= must"),
        ({"profile": "half"}, "profile= must"),
        ({"gpu": "A100 40GB", "profile": "3g.40gb"}, "has no profile 3g.40gb"),
        ({"gpu": "A100", "profile": "1g.10gb"}, "depends on the model"),
    ],
)
def test_bad_hints(load, hints, message):
    with pytest.raises(gw.Error, match=message):
        load(SLICE, **hints)
