import pytest

from gpuwidget.devices import Device
from gpuwidget.sources.nvml.discovery import BoardLayout, Slice, unidentified_board
from gpuwidget.sources.nvml.visibility import numbered_devices, visible_devices


def device(uuid, instance=None):
    return Device(node="n", uuid=uuid, gpu_instance=instance, kind="slice" if instance else "gpu")


CARDS = [
    BoardLayout(device("GPU-aa11"), None),
    BoardLayout(device("GPU-aa22"), None),
    BoardLayout(
        device("GPU-cc33"), [Slice(None, device("MIG-d1", 2), 0), Slice(None, device("MIG-e2", 9), 0)]
    ),
    BoardLayout(device("GPU-ff44"), []),
]


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (None, "GPU-aa11 GPU-aa22 MIG-d1 MIG-e2"),
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        ("1,0", "GPU-aa22 GPU-aa11"),
        ("0,-1,1", "GPU-aa11"),
        ("0,7,1", "GPU-aa11"),
        ("0,0", ""),
        ("0,GPU-aa22", "GPU-aa11"),
        ("GPU-aa22,0", "GPU-aa22"),
        (" 1gpu", "GPU-aa22"),
        ("GPU-aa2", "GPU-aa22"),
        ("GPU-aa", ""),
        ("2", "MIG-d1"),
        ("3", ""),
        ("GPU-cc33", "MIG-d1"),
        ("MIG-e2", "MIG-e2"),
        ("MIG-e2,MIG-d1", "MIG-e2 MIG-d1"),
        ("MIG-GPU-cc33/9/0", "MIG-e2"),
        ("MIG-GPU-cc33/9/1", ""),
    ],
)
def test_every_form_of_the_mask(mask, expected):
    """vllm#41848."""
    assert [found.uuid for found in visible_devices(mask, CARDS)] == expected.split()


@pytest.mark.parametrize(
    ("release", "visible", "expected"),
    [
        ("550.54.15", "GPU-a MIG-b1 MIG-b2 MIG-c", "MIG-b1"),
        ("550.54.15", "GPU-a", "GPU-a"),
        ("570.86.10", "GPU-a MIG-b1 MIG-b2 MIG-c", "GPU-a MIG-b1 MIG-c"),
    ],
)
def test_cuda_numbers_one_slice_in_all_or_one_for_each_instance(release, visible, expected):
    instances = {"GPU-a": None, "MIG-b1": 1, "MIG-b2": 1, "MIG-c": 2}
    devices = [device(uuid, instances[uuid]) for uuid in visible.split()]
    assert [found.uuid for found in numbered_devices(devices, release)] == expected.split()


@pytest.mark.parametrize(("mask", "expected"), [("GPU-aa11", "0"), ("GPU-99,GPU-aa11", "1 0"), ("7", "")])
def test_a_uuid_that_nobody_has_is_taken_for_the_gpu_that_cannot_tell_its_own(mask, expected):
    cards = [
        BoardLayout(Device(node="n", uuid="GPU-aa11", index="0"), None),
        BoardLayout(unidentified_board(1, "n"), None),
    ]
    assert [found.index for found in visible_devices(mask, cards)] == expected.split()
