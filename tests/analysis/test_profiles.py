import pytest

from gpuwidget.profiles import MODELS, find_model, gpu_share


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("NVIDIA A100-SXM4-40GB MIG 3g.20gb", "A100 40GB"),
        ("NVIDIA A100 80GB PCIe", "A100 80GB"),
        ("NVIDIA H100 80GB HBM3", "H100 80GB"),
        ("NVIDIA H100 PCIe", "H100 PCIe"),
        ("NVIDIA H100 NVL", "H100 NVL"),
        ("NVIDIA RTX A1000", None),
        ("NVIDIA GH200 480GB", None),
    ],
)
def test_names(name, model):
    assert getattr(find_model(name), "name", None) == model


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_every_profile_has_a_share_that_matches_its_size(model):
    expected = [1 / 4, 1 / 2, 1] if model.name == "A30" else [1 / 7, 1 / 4, 2 / 7, 1 / 2, 4 / 7, 1]
    assert [gpu_share(profile.name, model.name) for profile in model.profiles] == pytest.approx(expected)
    assert all(p.sm_count <= model.sm_count and p.mem_total <= model.mem_total for p in model.profiles)
