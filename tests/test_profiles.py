import pytest

from gpuwidget.profiles import MODELS, encode_profiles, family_models, find_model, gpu_share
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
        ("4g.96gb", "NVIDIA RTX PRO 6000 Blackwell Server Edition", None, 1),
        ("1g.24gb+gfx", "NVIDIA RTX PRO 6000 Blackwell Server Edition", None, 1 / 4),
        ("1g.24gb", "NVIDIA GH200 480GB", None, 1 / 4),
        ("1g.36gb", "NVIDIA GH200 144G HBM3e", None, 1 / 4),
        ("2g.24gb", "NVIDIA H100", None, 2 / 7),
        ("1g.47gb", "NVIDIA GB200", None, 1 / 4),
        ("1g.16gb", "NVIDIA A100-SXM-64GB", 65536, 1 / 4),
        ("1c.3g.48gb", "NVIDIA H20", None, 1 / 6),
        ("1g.6gb", None, None, 1 / 4),
        ("4g.96gb", None, None, 1),
        ("0g.5gb", None, None, None),
        ("half", None, None, None),
    ],
)
def test_a_slices_share_is_the_larger_of_compute_and_memory(profile, board, mebibytes, share):
    assert gpu_share(profile, board, mebibytes and mebibytes * MIB) == pytest.approx(share)


@pytest.mark.parametrize(
    ("name", "mebibytes", "model"),
    [
        ("NVIDIA A100-SXM4-40GB", 40536, "A100 40GB"),
        ("NVIDIA A100 80GB PCIe", None, "A100 80GB"),
        ("A100", 81920, "A100 80GB"),
        ("NVIDIA A100-SXM4-80GB MIG 3g.40gb", 40192, "A100 80GB"),
        ("NVIDIA A100-SXM-64GB", 65536, None),
        ("NVIDIA A100-SXM-64GB", None, None),
        ("NVIDIA H100 80GB HBM3", None, "H100 80GB"),
        ("NVIDIA H100", 95830, "H100 94GB"),
        ("NVIDIA H100", 65247, None),
        ("NVIDIA H100 MIG 3g.47gb", 47488, "H100 94GB"),
        ("NVIDIA H100 PCIe", 81559, "H100 PCIe"),
        ("NVIDIA H100 NVL", None, "H100 NVL"),
        ("NVIDIA H200 NVL", 143771, "H200"),
        ("NVIDIA GH200 480GB", None, "GH200 96GB"),
        ("NVIDIA GH200 144G HBM3e", None, "GH200 144GB"),
        ("NVIDIA H20", 97871, "H20"),
        ("NVIDIA H20-3e", 143771, None),
        ("NVIDIA B300 SXM6 AC", 275040, "B300"),
        ("NVIDIA GB300", 284208, "GB300"),
        ("NVIDIA RTX A1000", None, None),
    ],
)
def test_a_model_goes_by_family_and_memory(name, mebibytes, model):
    assert getattr(find_model(name, mebibytes and mebibytes * MIB), "name", None) == model


@pytest.mark.parametrize(
    ("gpu", "spelled", "usual"),
    [
        ("H100 NVL", "1g.11gb", "1g.12gb"),
        ("H100 NVL", "1g.11gb+me", "1g.12gb+me"),
        ("H100 NVL", "1c.3g.46gb", "1c.3g.47gb"),
        ("A100 80GB", "7g.79gb", "7g.80gb"),
        ("A100 80GB", "3g.39gb", "3g.40gb"),
        ("H100 NVL", "1g.10gb", None),
        ("A100 80GB", "3g.20gb", None),
    ],
)
def test_dcgm_and_slurm_name_a_profile_by_its_real_memory(gpu, spelled, usual):
    model = find_model(gpu)
    assert (model.offers(spelled), model.spelling(spelled)) == (bool(usual), usual or spelled)
    assert not usual or model.share(spelled) == model.share(usual)


def test_a_bare_family_name_may_mean_several_models():
    assert [model.name for model in family_models("A100")] == ["A100 40GB", "A100 80GB"]
    assert [model.name for model in family_models("A100 MIG 3g.40gb")] == ["A100 80GB"]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_every_profile_has_a_share_that_matches_its_size(model):
    expected = [1 / 4, 1 / 2, 1] if len(model.profiles) == 3 else [1 / 7, 1 / 4, 2 / 7, 1 / 2, 4 / 7, 1]
    assert [model.share(profile.name) for profile in model.profiles] == pytest.approx(expected)
    assert all(p.sm_count <= model.sm_count and p.mem_total <= model.mem_total for p in model.profiles)
    assert find_model(model.name) == find_model(model.name, model.mem_total) == model
    assert find_model("NVIDIA X", listed=encode_profiles(model.profiles)).profiles == model.profiles


def test_the_drivers_list_wins_over_the_table():
    listed = "2g.48gb:110:48000 1g.24gb:54:24000"
    assert gpu_share("1g.24gb", "NVIDIA RTX PRO 5000 Blackwell", None, listed) == 1 / 2
    model = find_model("NVIDIA H100 80GB HBM3", 81559 * MIB, listed)
    assert (model.name, [profile.name for profile in model.profiles]) == ("H100 80GB", ["1g.24gb", "2g.48gb"])
    assert find_model("NVIDIA H100 80GB HBM3", float("nan"), "nonsense").profiles[0].name == "1g.10gb"
