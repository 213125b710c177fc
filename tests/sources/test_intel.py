"""The Intel source, against file trees and through the real child processes."""

import math
import os
import time
from contextlib import nullcontext

import pytest

import gpuwidget as gw
from gpuwidget.options import Options
from gpuwidget.sources.base import SourceContext
from gpuwidget.sources.host import ProcessTree
from gpuwidget.sources.intel import handles
from gpuwidget.sources.intel.clients import BusyTime
from gpuwidget.sources.intel.source import IntelSource
from gpuwidget.sources.intel.visibility import claims
from gpuwidget.sources.reasons import WARMING_UP
from tests.helpers import record_briefly
from tests.sources.lookup import last, mine, note, wait_for_sample
from tests.standin.tree import address

MIB = 1 << 20
ME = os.getpid()
OTHER = 1 << 22  # above every real pid


def xe_keys(cycles, total):
    return {
        "resident-vram0": "24 MiB",
        "resident-gtt": "192 KiB",
        "total-vram0": "99 MiB",
        "cycles-ccs": cycles,
        "total-cycles-ccs": total,
        "engine-capacity-ccs": 4,
    }


@pytest.fixture
def read_at(tree, monkeypatch):
    """Reads the source in this process, at a time that the test sets, so that rates are exact."""
    source = IntelSource(SourceContext(Options(), "node", ProcessTree(ME), lambda *_: nullcontext()))

    def read(now):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: now)
            return source.read(now)[0]

    return read


@pytest.mark.slow
def test_xe_through_the_children(tree, path):
    card = tree.intel("xe", 3)
    tree.open(ME, 5, card, 7, xe_keys(0, 0))
    ticks = iter(range(1, 10**6))

    def was_half_busy(_):
        tick = next(ticks)
        tree.open(ME, 5, card, 7, xe_keys(2000 * tick, 1000 * tick))
        return recorder.recording.samples["gpu_util"].eq(50).any()

    with gw.record(path, interval=0.1) as recorder:
        recording = wait_for_sample(recorder, card.bus, was_half_busy)
    assert last(recording, card.bus)[["mem_used", "sm_clock", "temperature"]].tolist() == [24 * MIB, 2400, 56]
    scopes = [note(recording, card.bus, metric)["scope"] for metric in ("gpu_util", "mem_used", "awake")]
    assert scopes == ["process", "process", "board"]
    assert recording.processes.iloc[0][["pid", "mine"]].tolist() == [ME, True]
    assert recording.devices.iloc[0]["power_limit"] == 55


@pytest.mark.slow
def test_an_integrated_i915_through_the_children(tree, path):
    card = tree.intel("i915", 0)
    keys = {"engine-render": "5 ns", "resident-system0": "272 KiB", "resident-stolen-system0": "8 MiB"}
    tree.open(ME, 5, card, 7, keys)
    recording = record_briefly(path)
    assert last(recording, card.bus)[["gpu_util", "mem_used", "awake"]].tolist() == [0, 272 << 10, 100]
    assert "integrated" in note(recording, card.bus, "power")["reason"]


def test_i915_busy_time_is_the_busiest_class_over_my_clients(tree, read_at):
    card = tree.intel("i915", 3)

    def work(seconds):
        keys = {
            "engine-render": f"{int(seconds * 2e8)} ns",
            "engine-video": f"{int(seconds * 3e8)} ns",
            "engine-capacity-video": 2,
            "resident-local0": "2048 KiB",
            "resident-system0": "1 MiB",
        }
        # A duplicate and a forked worker's copy of client 7, and another client in another program.
        for pid, descriptor, client in ((ME, 5, 7), (ME, 6, 7), (OTHER, 5, 7), (OTHER, 9, 8)):
            tree.open(pid, descriptor, card, client, keys)

    work(0)
    assert read_at(100).notes["gpu_util"].reason == WARMING_UP
    work(2)
    reading = read_at(102)
    assert reading.values["gpu_util"] == pytest.approx(40)
    assert reading.values["mem_used"] == 4 * MIB
    assert [(process.pid, process.memory) for process in reading.processes] == [
        (ME, 2 * MIB),
        (OTHER, 2 * MIB),
    ]


def test_a_counter_that_dips_keeps_its_maximum():
    busy = BusyTime()
    shares = [
        busy.measure({"7": {"drm-engine-compute": f"{work * 10**7} ns"}}, second)
        for second, work in enumerate((50, 40, 60))
    ]
    assert shares == [None, 0, pytest.approx(10)]


def test_only_clients_of_this_card_count(tree, read_at):
    tree.intel("xe", 3)
    tree.open(ME, 5, tree.intel("xe", 4), 7, xe_keys(0, 0))
    tree.link(ME, 6, "/dev/null")
    reading = read_at(0)
    assert (reading.values["gpu_util"], reading.values["mem_used"], reading.processes) == (0, 0, [])


def test_a_closed_descriptor_is_forgotten(tree, read_at):
    tree.open(ME, 5, tree.intel("xe", 3), 7, xe_keys(0, 0))
    assert read_at(0).values["mem_used"] == 24 * MIB
    tree.write({f"proc/{ME}/fd/5": None, f"proc/{ME}/fdinfo/5": "pos:\t0"})
    tree.link(ME, 5, "/dev/null")
    assert read_at(0.1).values["mem_used"] == 0


def test_a_kernel_without_fdinfo_keys_is_unknown_not_idle(tree, sample):
    card = tree.intel("i915", 3)
    tree.open(ME, 5, card, None, {})
    recording = sample()
    assert recording.samples[["gpu_util", "mem_used"]].isna().all().all()
    assert "newer Linux" in note(recording, card.bus, "gpu_util")["reason"]
    assert last(recording, card.bus)["awake"] == 100


def test_power_and_time_awake_come_from_two_readings(tree, read_at):
    card = tree.intel("xe", 3).write({"hwmon/hwmon2/energy1_input": 0})
    media = {"freq0/act_freq": 2900, "gtidle/idle_residency_ms": 0, "gtidle/name": "gt1-mc"}
    card.write({f"tile0/gt1/{name}": value for name, value in media.items()})
    assert not read_at(10).values.keys() & {"power", "energy", "awake"}
    card.write({"hwmon/hwmon2/energy2_input": 10**9 + 90_000_000, "tile0/gt0/gtidle/idle_residency_ms": 2000})
    values = read_at(12).values
    assert [values[name] for name in ("power", "energy", "awake", "sm_clock")] == [45, 90, 25, 2400]


@pytest.mark.parametrize("counter", [5, 10**9, 10**15])
def test_an_energy_counter_that_resets_stalls_or_jumps_gives_no_watts(tree, read_at, counter):
    card = tree.intel("i915", 3)
    read_at(10)
    card.write({"hwmon/hwmon2/energy1_input": counter})
    assert "power" not in read_at(11).values
    card.write({"hwmon/hwmon2/energy1_input": counter + 30_000_000})
    assert read_at(12).values["power"] == 30


def test_a_sleeping_card_is_left_asleep(tree, sample):
    card = tree.intel("xe", 3).write({"power/runtime_status": "suspended"})
    tree.open(ME, 5, card, 7, {})
    for file in (tree.path / f"proc/{ME}/fdinfo/5", card.path / "tile0/gt0/freq0/act_freq"):
        file.unlink()
        os.mkfifo(file)  # to open it would hang the card's reading for good
    recording = sample()
    assert math.isnan(last(recording, card.bus)["sm_clock"])
    assert "asleep" in note(recording, card.bus, "gpu_util")["reason"]


def test_a_crowd_costs_a_bounded_number_of_calls_and_does_not_delay_my_program(tree, read_at, monkeypatch):
    card = tree.intel("xe", 3)
    for pid in range(OTHER, OTHER + 100):
        for descriptor in range(20):
            tree.link(pid, descriptor, "/dev/null")
    tree.open(OTHER + 50, 20, card, 8, xe_keys(0, 0))
    monkeypatch.setattr(handles, "FIRST_STEPS", 0)
    assert "searching" in read_at(0).notes["gpu_util"].reason
    tree.open(ME, 5, card, 7, xe_keys(0, 0))
    links, readlink = [], os.readlink
    monkeypatch.setattr(
        os, "readlink", lambda path, **keywords: links.append(path) or readlink(path, **keywords)
    )
    assert read_at(0.1).values["mem_used"] >= 24 * MIB
    assert len(links) <= 2 * 0.1 * handles.STEPS_PER_SECOND
    assert [read_at(second).values["mem_used"] for second in (1, 2, 3)][-1] == 48 * MIB


def test_other_users_processes_are_not_searched(tree, read_at, monkeypatch):
    tree.open(OTHER, 5, tree.intel("xe", 3), 7, xe_keys(0, 0))
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert read_at(0).values["mem_used"] == 0


def test_the_mask_counts_the_cards_that_may_be_opened_with_the_integrated_one_last(tree, sample, monkeypatch):
    cards = [tree.intel("i915", bus) for bus in (0, 3, 4, 5)]
    tree.write({f"dev/dri/{cards[1].node}": None})
    monkeypatch.setenv("ZE_AFFINITY_MASK", "1,2")
    assert mine(sample(devices="all")) == [address(5), address(0)]


@pytest.mark.slow
@pytest.mark.parametrize("driver_name", ["i915", "xe"])
def test_one_tile_of_two(tree, path, monkeypatch, capsys, driver_name):
    for bus in (3, 4):
        tree.intel(driver_name, bus, tiles=2)
    monkeypatch.setenv("ZE_AFFINITY_MASK", "2")
    devices = record_briefly(path).devices
    assert devices[["pci_bus", "gpu_share"]].to_numpy().tolist() == [[address(4), 0.5]]
    assert "only some tiles" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tiles", "mask", "hierarchy", "expected"),
    [
        ([1, 1], "", "", [[0], [1]]),
        ([1, 1], "1", "", [[], [0]]),
        ([1, 1], "1,0", "", [[0], [1]]),
        ([1, 1], "9,x,1.0", "", [[], [0]]),
        ([2, 2], "", "", [[0, 1], [2, 3]]),
        ([2, 2], "1,2,3", "", [[0], [1, 2]]),
        ([2, 2], "0.1", "FLAT", [[], []]),
        ([2, 2], "1", "COMPOSITE", [[], [0]]),
        ([2, 2], "0.1,1", "COMPOSITE", [[0], [1]]),
    ],
)
def test_every_form_of_the_mask(tiles, mask, hierarchy, expected):
    found = claims(tiles, {"ZE_AFFINITY_MASK": mask, "ZE_FLAT_DEVICE_HIERARCHY": hierarchy})
    assert [list(claim.ordinals) for claim in found] == expected
