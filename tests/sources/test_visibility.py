import pytest

from gpuwidget.devices import Device
from gpuwidget.sources.nvml.discovery import Slice
from gpuwidget.sources.nvml.visibility import Card, visible_devices


def device(uuid, instance=None):
    return Device(node="n", uuid=uuid, gpu_instance=instance)


CARDS = [
    Card(device("GPU-aa11"), None),
    Card(device("GPU-aa22"), None),
    Card(device("GPU-cc33"), [Slice(None, device("MIG-d1", 2), 0), Slice(None, device("MIG-e2", 9), 0)]),
    Card(device("GPU-ff44"), []),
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
    assert visible_devices(mask, CARDS) == [f"n:{uuid}" for uuid in expected.split()]
