"""The AMD source, against file trees."""

import errno
import math
import os
from contextlib import nullcontext
from importlib import metadata

import pytest

import gpuwidget as gw
from gpuwidget.options import Options
from gpuwidget.sources.amd.kfd import read_topology
from gpuwidget.sources.amd.source import AmdSource
from gpuwidget.sources.amd.visibility import visible_nodes
from gpuwidget.sources.base import SourceContext
from gpuwidget.sources.drm import sysfs
from gpuwidget.sources.host import ProcessTree
from tests.helpers import record_briefly, wait_for
from tests.sources.lookup import last, mine, note, wait_for_sample
from tests.standin.tree import GIB, KFD, LUMI_BUSES, address

BUS = address(3)
HWMON = "hwmon/hwmon3"


@pytest.mark.slow
def test_a_card_gives_its_metrics_and_processes(tree, path):
    tree.amd(3)
    gpu_id = tree.kfd(3)
    tree.write({f"{KFD}/proc/{os.getpid()}/vram_{gpu_id}": GIB, f"{KFD}/proc/1/vram_{gpu_id}": 0})
    recording = record_briefly(path)
    expected = {"gpu_util": 80, "mem_util": 30, "mem_used": 5 * GIB, "power": 210, "temperature": 51}
    assert last(recording, BUS)[[*expected, "sm_clock"]].to_dict() == expected | {"sm_clock": 1700}
    assert last(recording, BUS)["energy"] > 0
    described = recording.devices.iloc[0][["vendor", "uuid", "sm_count", "mem_total", "power_limit"]]
    assert described.tolist() == ["amd", "GPU-0300000000000abc", 110, 64 * GIB, 300]
    assert recording.processes[["pid", "memory", "mine"]].iloc[0].tolist() == [os.getpid(), GIB, True]
    assert set(recording.processes["pid"]) == {os.getpid()}
    assert "does not publish" in note(recording, BUS, "sm_active")["reason"]


def test_names_come_from_the_card_then_the_pci_database_then_the_id(tree, sample):
    tree.amd(1).write({"product_name": "AMD Instinct MI210"})
    tree.amd(2, "1002:744C").write({"product_name": ""})
    tree.amd(3, "1002:ABCD")
    database = (
        "#\n1002  AMD\n\t7448  Other\n# note\n\t744c  Navi 31 [Radeon RX 7900]\n10de  NVIDIA\n\tabcd  Wrong"
    )
    tree.write({"usr/share/hwdata/pci.ids": database})
    names = sample().devices["name"].tolist()
    assert names == ["AMD Instinct MI210", "AMD Radeon RX 7900", "AMD GPU 1002:abcd"]


def test_a_partial_lumi_allocation_shows_only_its_own_dies(tree, sample, monkeypatch):
    tree.lumi(allocated=range(2, 6))
    for name in ("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):  # as Slurm sets them, renumbered
        monkeypatch.setenv(name, "0,1,2,3")
    recording = sample()
    buses = [address(bus) for bus in LUMI_BUSES[2:6]]
    assert mine(recording) == recording.devices["pci_bus"].tolist() == buses
    assert [last(recording, bus)["gpu_util"] for bus in buses] == [21, 31, 41, 51]


def test_other_jobs_dies_can_be_shown_but_are_not_mine(tree, sample, monkeypatch):
    tree.lumi(allocated=range(2, 6))
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "3")
    recording = sample(devices="all")
    assert len(recording.devices) == 8
    assert mine(recording) == [address(LUMI_BUSES[5])]


@pytest.mark.slow
def test_mi250x_power_counts_once_for_the_module(tree, path, capsys):
    tree.lumi(allocated=(0, 1))
    recording = record_briefly(path)
    first, second = (address(bus) for bus in LUMI_BUSES[:2])
    assert last(recording, first)["power"] == 400
    assert note(recording, first, "power")["source"] == "amdgpu-module"
    assert last(recording, second)[["power", "energy"]].isna().all()
    assert "two dies" in note(recording, second, "power")["reason"]
    assert recording.devices["power_limit"].isna().tolist() == [False, True]
    assert "both dies" in capsys.readouterr().err


def test_masks_count_in_kfd_order_not_bus_order(tree, sample, monkeypatch):
    for bus in (0x03, 0x26, 0x43, 0x63):
        tree.amd(bus)
    for bus in (0x63, 0x43, 0x03, 0x26):
        tree.kfd(bus)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1,3")
    assert mine(sample()) == [address(0x43), address(0x26)]


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        ({}, [1, 3, 4]),
        ({"ROCR": ""}, []),
        ({"ROCR": "2,0"}, [4, 1]),
        ({"ROCR": "0,7,1"}, [1]),
        ({"ROCR": "0,0,1"}, [1]),
        ({"ROCR": "GPU-04,0"}, [4, 1]),
        ({"ROCR": "1,GPU-0,2"}, [3]),
        ({"ROCR": "GPU-02"}, []),
        ({"HIP": "0,0,1"}, [1, 3]),
        ({"HIP": "-1"}, []),
        ({"HIP": ""}, []),
        ({"CUDA": "2"}, [4]),
        ({"HIP": "1", "CUDA": "2"}, [3]),
        ({"ROCR": "2,1", "HIP": "1"}, [3]),
    ],
)
def test_every_form_of_the_masks(tree, masks, expected):
    for bus in (1, 2, 3, 4):
        tree.kfd(bus, render_node=bus != 2)
    environment = {f"{name}_VISIBLE_DEVICES": mask for name, mask in masks.items()}
    found = visible_nodes(read_topology([]).nodes, environment).mine
    assert [node.bus for node in found] == [address(bus) for bus in expected]


@pytest.mark.slow
def test_a_job_without_gpus_has_none_of_the_nodes_cards(tree, path):
    tree.lumi(allocated=())
    with pytest.raises(gw.Error, match="No GPU here is visible"):
        gw.record(path)


@pytest.mark.slow
def test_mi300_partitions_map_to_their_gpu(tree, path, monkeypatch, capsys):
    for bus in (0x05, 0x27):
        sensors = {"temp1_input": None, "power1_average": None, "power1_input": 640_000_000}
        card = tree.amd(bus, "1002:74A1").write({"current_compute_partition": "CPX"})
        card.write({f"{HWMON}/{name}": value for name, value in sensors.items()})
        for partition in range(8):
            tree.card("amdgpu_xcp_drv", None, None)
            tree.kfd(bus, partition)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "9,12")
    recording = record_briefly(path, devices=1)
    assert recording.devices[["pci_bus", "gpu_share", "mine"]].to_numpy().tolist() == [
        [address(0x27), 0.25, True]
    ]
    assert last(recording, address(0x27))[["power", "temperature"]].tolist() == [640, 64]
    assert "cover the whole GPU" in capsys.readouterr().err


@pytest.mark.parametrize(("vram", "kfd_memory"), [(512 << 20, 250 * GIB), (0, 128 * GIB), (None, 128 * GIB)])
def test_an_apu_reports_shared_memory(tree, sample, vram, kfd_memory):
    tree.amd(3).write({"mem_info_vram_total": vram, "mem_busy_percent": None})
    tree.kfd(3, memory=kfd_memory)
    recording = sample()
    assert recording.devices.iloc[0]["name"].endswith("(shared memory)")
    assert recording.devices.iloc[0]["mem_total"] == kfd_memory  # an MI300A's GTT is the whole node's
    assert last(recording, BUS)[["mem_used", "gpu_util"]].tolist() == [3 * GIB, 80]
    assert math.isnan(last(recording, BUS)["mem_util"])


@pytest.mark.parametrize("content", [None, "", "garbage", 0])
def test_power_that_cannot_be_read_is_not_zero(tree, sample, content):
    tree.amd(3).write({f"{HWMON}/power1_average": content})
    recording = sample()
    assert recording.samples[["power", "energy"]].isna().all().all()
    assert recording.samples["gpu_util"].eq(80).all()


@pytest.mark.slow
def test_a_sleeping_card_is_left_asleep_and_recovers(tree, path):
    card = tree.amd(3).write({"power/runtime_status": "suspended"})
    sensors = [card.path / "gpu_busy_percent", card.path / "mem_busy_percent"]
    sensors += [file for file in (card.path / HWMON).iterdir() if file.name != "name"]
    contents = {file.relative_to(card.path): file.read_text() for file in sensors}
    for file in sensors:  # to open one of these would hang the card's reading for good
        file.unlink()
        os.mkfifo(file)
    with gw.record(path, interval=0.1) as recorder:
        wait_for(lambda: len(recorder.recording.samples) > 2)
        recording = recorder.recording
        assert recording.samples[["gpu_util", "power"]].isna().all().all()
        assert recording.samples["mem_used"].eq(5 * GIB).all()
        assert "asleep" in note(recording, BUS, "gpu_util")["reason"]
        card.write(contents).write({"power/runtime_status": "active"})
        wait_for_sample(
            recorder, BUS, lambda sample: sample[["gpu_util", "temperature"]].tolist() == [80, 51]
        )
    assert gw.load(path).devices.iloc[0]["power_limit"] == 300


@pytest.mark.parametrize("code", [errno.EBUSY, errno.EPERM])
def test_a_card_that_refuses_is_asleep_and_keeps_its_memory(tree, monkeypatch, code):
    tree.amd(3)
    source = AmdSource(SourceContext(Options(), "node", ProcessTree(os.getpid()), lambda *_: nullcontext()))
    read = sysfs.read

    def refuse(file):
        if file.endswith("busy_percent") or "/hwmon" in file:
            raise OSError(code, os.strerror(code))
        return read(file)

    with monkeypatch.context() as patch:
        patch.setattr(sysfs, "read", refuse)
        (reading,) = source.read(0)
    assert "asleep" in reading.problem
    assert reading.values == {"mem_used": 5 * GIB}
    assert source.read(0.1)[0].values["power"] == 210
    assert reading.problem is None


@pytest.mark.slow
def test_a_card_that_hangs_leaves_the_others(tree, path):
    stuck = tree.amd(3).path / "gpu_busy_percent"
    tree.amd(4)
    stuck.unlink()
    os.mkfifo(stuck)
    recording = record_briefly(path)
    assert "hangs" in note(recording, BUS, "mem_used")["reason"]
    assert last(recording, address(4))["gpu_util"] == 80


def test_amdsmi_is_never_needed():
    assert not [needed for needed in metadata.requires("gpuwidget") if "amdsmi" in needed]
