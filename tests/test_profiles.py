import pytest

from gpuwidget.profiles import gpu_share
from gpuwidget.units import MIB


@pytest.mark.parametrize(
    ("profile", "board", "mebibytes", "share"),
    [
        ("3g.20gb", "NVIDIA A100-SXM4-40GB", 40960, 1 / 2),
        ("1g.5gb", "NVIDIA A100-SXM4-40GB", None, 1 / 7),
        ("1g.10gb", "NVIDIA A100-SXM4-40GB", None, 1 / 4),
        ("1g.10gb", "NVIDIA A100-SXM4-80GB", None, 1 / 7),
        ("4g.20gb", None, None, 4 / 7),
        ("2g.12gb", "NVIDIA A30", 24576, 1 / 2),
        ("2g.24gb", "NVIDIA H100 NVL", 95830, 2 / 7),
        ("1g.12gb+me", "NVIDIA GH200 480GB", 97871, 1 / 7),
        ("7g.80gb", "NVIDIA H100 80GB HBM3", 81559, 1),
        ("half", None, None, None),
    ],
)
def test_a_slices_share_is_the_larger_of_compute_and_memory(profile, board, mebibytes, share):
    assert gpu_share(profile, board, mebibytes and mebibytes * MIB) == pytest.approx(share)
