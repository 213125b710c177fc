"""What is tried, in which order, and what the user is told beforehand."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwidget.devices import Device, Process
from gpuwidget.errors import Error
from gpuwidget.journal.state import DeviceState
from gpuwidget.offers import Offer, Site
from gpuwidget.trial import local
from gpuwidget.trial.candidates import Seen, from_devices, from_offers, parse_names, usable
from gpuwidget.trial.plan import Method, announcement, plan_runs
from gpuwidget.trial.status import RunStatus
from gpuwidget.units import GIB, MIB

A100, H100 = "NVIDIA A100-SXM4-40GB", "NVIDIA H100 80GB HBM3"
METHOD = Method(command=["python", "train.py", "--token=hunter2"], seconds=60, limit=300, grace=30)


def whole(index, name=A100, **facts):
    return Device(
        node="n0",
        index=str(index),
        name=name,
        **{"vendor": "nvidia", "uuid": f"GPU-a{index}", "mine": True} | facts,
    )


def part(slot, profile):
    name = f"{A100} MIG {profile}"
    return Device(
        node="n0",
        index=f"9/{slot}",
        kind="slice",
        name=name,
        profile=profile,
        vendor="nvidia",
        uuid=f"MIG-{slot}",
    )


NODE = [
    Seen(part(0, "1g.5gb"), None),
    Seen(whole(0), "process 7"),
    Seen(whole(1), None),
    Seen(part(1, "3g.20gb"), None),
    Seen(part(2, "1g.5gb"), None),
    Seen(part(3, "2g.10gb"), "process 8"),
]


def chosen(*names, seen=NODE, site=None):
    return [
        (one.label, one.device.uuid, one.shared_with) for one in from_devices(seen, site or Site(), names)[0]
    ]


def test_one_free_device_of_each_kind_is_tried_from_the_largest():
    assert chosen() == [("whole", "GPU-a1", None), ("3g.20gb", "MIG-1", None), ("1g.5gb", "MIG-0", None)]
    (left_out,) = from_devices(NODE, Site(), [])[1]
    assert "in use by process 8. To share it, give --on MIG-3" in left_out


def test_a_device_in_use_is_taken_only_when_it_is_named():
    assert chosen("whole", "2g.10gb") == [("whole", "GPU-a1", None), ("2g.10gb", "MIG-3", "process 8")]
    assert chosen("GPU-a0", "GPU-a1", "whole") == [
        ("whole on GPU 0", "GPU-a0", "process 7"),
        ("whole on GPU 1", "GPU-a1", None),
    ]
    with pytest.raises(Error, match=r"no device to try.*process 7"):
        chosen(seen=NODE[1:2])


def test_models_are_kinds_of_their_own():
    labels = [label for label, *_ in chosen(seen=[Seen(whole(0), None), Seen(whole(1, H100), None)])]
    assert labels == ["whole A100 40GB", "whole H100 80GB"]


def test_a_kind_that_the_site_does_not_offer_is_left_out():
    site = Site(offers=(Offer(gpu="A100"), Offer(gpu="A100", profile="1g.5gb")))
    assert [label for label, *_ in chosen(site=site)] == ["whole", "1g.5gb"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("4g.20gb", "A trial creates no slice"),
        ("GPU-a", "more than one device"),
        ("MIG-7", "names no device"),
    ],
)
def test_a_name_that_suits_no_single_device_is_an_error(name, message):
    with pytest.raises(Error, match=message):
        chosen(name)


def test_names_are_read_loosely_but_checked():
    assert parse_names(["Whole, 3G.40GB", "whole", "MIG-Ab"]) == ["whole", "3g.40gb", "MIG-Ab"]
    with pytest.raises(Error, match="got '0'"):
        parse_names(["0"])


@pytest.mark.parametrize(
    ("processes", "values", "taken"),
    [
        ([], {"gpu_util": 0, "mem_used": 5 * MIB}, False),
        ([Process(1, "Xorg", 4 * MIB, False)], {}, False),
        ([Process(1, None, None, False)], {}, True),
        ([], {"gpu_util": 60}, True),
        (None, {"mem_used": 3 * GIB}, True),
    ],
)
def test_a_neighbour_is_known_by_its_process_or_by_its_load(processes, values, taken):
    state = DeviceState(whole(0), processes=processes)
    others = [DeviceState(whole(1, mine=False)), DeviceState(whole(2, vendor="amd"))]
    (seen,) = usable([state, *others], {state.device.id: values})
    assert bool(seen.occupant) == taken


@pytest.mark.parametrize(
    ("first", "named"),
    [
        ({}, "1"),
        ({"pci_bus": "0000:99:00.0"}, "GPU-a1"),
        ({"pci_bus": None, "uuid": None, "key": "lost"}, "GPU-a1"),
        ({"profiles": "1g.5gb:14:4864"}, "GPU-a1"),  # It is in MIG mode and has no slice.
    ],
)
def test_a_whole_gpu_is_named_by_its_index_unless_cuda_may_count_otherwise(first, named):
    boards = [
        whole(0, **{"pci_bus": "0000:10:00.0", "mine": False} | first),
        whole(1, pci_bus="0000:20:00.0"),
    ]
    (candidate,), _ = from_devices(usable([DeviceState(one) for one in boards], {}), Site(), [])
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if named == "1" else {}
    assert candidate.variables == {"CUDA_VISIBLE_DEVICES": named} | order


SITE = Site(
    offers=(
        Offer(gpu="A100 40GB", profile="3g.20gb", price=12, sbatch="--gres=gpu:half:1"),
        Offer(gpu="A100 40GB", price=24, sbatch="--gres=gpu:a100:1"),
        Offer(gpu="A100 40GB", profile="1g.5gb", price=3),
    ),
    currency="SU",
)


def test_offers_are_tried_if_they_say_how_to_ask():
    tried, left_out = from_offers(SITE, [])
    assert [one.label for one in tried] == ["whole", "3g.20gb"]
    assert left_out == ["1g.5gb of A100 40GB is left out: the site file gives it no sbatch options."]
    with pytest.raises(Error, match="no offer to try"):
        from_offers(SITE, ["1g.5gb"])
    with pytest.raises(Error, match=r"does not offer 2g\.10gb; it offers 3g\.20gb, whole"):
        from_offers(SITE, ["2g.10gb"])


def test_repeats_alternate_the_order():
    runs = plan_runs(from_offers(SITE, [])[0], 3, Path())
    assert [run.recording.stem for run in runs] == [
        "whole.1", "3g.20gb.1", "3g.20gb.2", "whole.2", "whole.3", "3g.20gb.3",
    ]  # fmt: skip


def test_the_start_message_names_the_protection_and_the_most_that_it_can_cost():
    text = " ".join(announcement(METHOD, plan_runs(from_offers(SITE, [])[0], 2, Path()), SITE, together=True))
    assert "4 times, side by side, through Slurm, and stops it early" in text
    assert "Each job protects your files" in text
    assert "4 × 7 min of a device: 0.35 GPU-hours, or 8.4 SU" in text  # 7 min of 2 × (24 + 12) an hour
    assert "hunter2" not in text


@pytest.fixture
def course(monkeypatch):
    """Runs a local trial of two rounds in which nothing is started; gives the runs that would have been."""

    def run(look, too_small=()):
        started = []
        monkeypatch.setattr(local, "adopt_orphans", lambda: None)
        monkeypatch.setattr(local.time, "sleep", lambda _: None)
        monkeypatch.setattr(local, "_run_one", lambda _, run, __: started.append(run.recording.stem))
        monkeypatch.setattr(
            local,
            "status_of",
            lambda path: RunStatus("too_small" if path.stem in too_small else "measured", ""),
        )
        runs = plan_runs(from_devices(NODE, Site(), [])[0], 2, Path())
        local.run_here(METHOD, runs, lambda: look(started), SimpleNamespace(received=[]))
        return started

    return run


def test_what_did_not_fit_is_not_repeated(course):
    started = course(lambda _: NODE, too_small=["1g.5gb.1"])
    assert started == ["whole.1", "3g.20gb.1", "1g.5gb.1", "3g.20gb.2", "whole.2"]


def test_a_device_that_someone_takes_meanwhile_is_left_to_them(course, capsys):
    later = [Seen(device, "process 9" if device.uuid == "GPU-a1" else None) for device, *_ in NODE]
    assert "whole.2" not in course(lambda started: later if started else NODE)
    assert "whole (run 2) was not run: GPU 1 is now in use by process 9" in capsys.readouterr().err


def test_the_fading_load_of_our_own_run_is_no_neighbour(course):
    fading = [[Seen(device, "something that keeps it 80 % busy") for device, *_ in NODE]]
    assert len(course(lambda started: fading.pop() if len(started) == 3 and fading else NODE)) == 6
