"""The site file and Slurm's GRES types as offers. tests/cluster/test_site.py asks a real Slurm."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwidget import Error
from gpuwidget.analysis.thresholds import default_thresholds
from gpuwidget.offers import Offer, Site, current_site, site_lines, site_report, slurm
from gpuwidget.offers.partitions import User, parse_partitions
from gpuwidget.offers.slurm import parse_offers
from tests.cluster.servers import script

FILE = """
currency = "SU"
[[offer]]
gpu = "A100 80GB"
price = 20
[[offer]]
gpu = "A100 80GB"
profile = "3g.40gb"
price = 12
sbatch = "--partition=gpu --gres=gpu:a100_40g:1"
[thresholds]
busy = 60
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWIDGET_CONFIG", str(tmp_path / "site.toml"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path / "site.toml"


def test_the_file_gives_offers_prices_and_thresholds(config):
    config.write_text(FILE)
    site = current_site()
    offer = site.offer("NVIDIA A100-SXM4-80GB", "3g.40gb")
    assert (offer.price, offer.line) == (12, "#SBATCH --partition=gpu --gres=gpu:a100_40g:1")
    assert (site.offer("A100 80GB", None).price, site.thresholds) == (20, {"busy": 60})
    assert site.offers_for("A100 40GB") == []
    assert site_lines(site_report()) == [
        "From $GPUWIDGET_CONFIG.",
        "whole A100 80GB: 20 SU an hour",
        "3g.40gb of A100 80GB: 12 SU an hour, --partition=gpu --gres=gpu:a100_40g:1",
        "Thresholds from $GPUWIDGET_CONFIG: busy = 60.",
    ]


def test_the_users_folder_comes_before_the_environments_and_the_systems(config, tmp_path, monkeypatch):
    monkeypatch.delenv("GPUWIDGET_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "env"))
    for folder in ("system", "env/etc", "user"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "gpuwidget.toml").write_text(f'currency = "{folder}"')
        assert current_site().currency == folder


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("price = 12", 'price = "12"', "price of offer 2"),
        ("price = 12", "price = -1", "price of offer 2"),
        ("price = 20", "price = nan", "price of offer 1"),
        ("price = 20", "prise = 20", "'prise' of offer 1"),
        ('"3g.40gb"', '"half"', "profile of offer 2"),
        ('gpu = "A100 80GB"\nprice', "price", "gpu of offer 1"),
        ("--partition=gpu ", "--partition=gpu\\nrm ", "sbatch of offer 2"),
        ("--partition=gpu ", "#SBATCH ", "sbatch of offer 2"),
        ("busy = 60", "busy = true", "thresholds.busy"),
        ("currency", "money", "'money'"),
        ('"SU"', "SU", "line 2"),
    ],
)
def test_a_bad_file_is_named_with_its_key(config, old, new, named):
    config.write_text(FILE.replace(old, new))
    with pytest.raises(Error, match=named) as raised:
        current_site()
    assert str(config) in str(raised.value)
    (line,) = site_lines(site_report())
    assert named in line
    assert str(config.parent) not in line


def test_the_guides_site_file_is_a_good_one(config):
    guide = (Path(__file__).parents[2] / "docs/administrators.md").read_text()
    config.write_text(guide.split("```toml")[1].split("```")[0])
    assert current_site().offer("NVIDIA A100-SXM4-80GB", "3g.40gb").price == 12


def test_the_report_names_a_misspelt_threshold(config):
    config.write_text(FILE.replace("busy", "bussy"))
    (line,) = site_lines(site_report(default_thresholds))
    assert line.startswith("The site file $GPUWIDGET_CONFIG is wrong: thresholds.bussy")


def test_a_named_file_must_exist(config):
    with pytest.raises(Error, match=r"site\.toml: No such file"):
        current_site()


@pytest.mark.parametrize(
    ("offered", "gpu", "suits"),
    [
        ("A100", "A100 80GB", True),
        ("a100_80gb_pcie", "A100 80GB", True),
        ("A100 80 GB", "A100 80GB", True),
        ("a100_40g", "A100 80GB", False),
        ("A10", "A100 40GB", False),
        ("H100 80GB", "H100 NVL", False),
        ("NVIDIA H100 80GB HBM3", "H100 80GB", True),
        ("RTX 4090", "GeForce RTX 4090", True),
        ("volta", "A100 40GB", False),
        (None, "H200", True),
        (None, None, False),
    ],
)
def test_spellings_of_a_model(offered, gpu, suits):
    assert bool(Site(offers=(Offer(gpu=offered),)).offers_for(gpu)) == suits


def test_the_closer_name_wins():
    site = Site(offers=(Offer(gpu="H100", price=1), Offer(gpu="H100 PCIe", price=2)))
    assert site.offer("H100 PCIe", None).price == 2


def test_money_is_never_scientific():
    shown = [Site(currency="SU").money(amount) for amount in (0, 0.0000123, 0.5, 12, 100, 1234567)]
    assert shown == ["0 SU", "0.0000123 SU", "0.5 SU", "12 SU", "100 SU", "1,234,567 SU"]


SINFO = """old|down|gpu:a100_2g.10gb:3|o1
long|up|gpu:a100:4(S:0-1)|a1
gpu*|up|gpu:a100:2(S:0,1),gpu:nvidia_a100_3g.20gb:2(S:0),gpu:1g.5gb:7,gpu:a100_mig:2,shard:a100:8|a2
cpu|up|(null)|c1
"""


def site_of(sinfo, partitions="", flags="", user=None):
    known = parse_partitions(partitions)
    offers = parse_offers(sinfo, known, lambda: f"PriorityFlags           = {flags}\n")
    return Site(offers=offers, origin="slurm", partitions=known, user=user or User())


@pytest.mark.parametrize(("flags", "prices"), [("", [21, 11, 1]), ("MAX_TRES", [20, 10, 1])])
def test_gres_types_and_billing_weights(flags, prices):
    weights = "CPU=1,GRES/gpu=1,GRES/gpu:a100=20,GRES/gpu:nvidia_a100_3g.20gb=10.0"
    shown = f"PartitionName=long State=UP\nPartitionName=gpu State=UP TRESBillingWeights={weights}\n"
    offers = site_of(SINFO, shown, flags).for_job().offers
    assert [offer.title for offer in offers] == ["whole A100", "3g.20gb of NVIDIA A100", "1g.5gb"]
    assert [offer.price for offer in offers] == prices
    assert offers[0].sbatch == "--partition=gpu --gres=gpu:a100:1"


def test_types_that_name_no_profile_are_no_offers():
    assert site_of("gpu*|up|gpu:a100:4,gpu:a100_40g:2|a\nplain|up|gpu:4|b\n").offers == ()


def test_an_untyped_gpu_is_the_whole_one_where_no_type_is_and_slurms_spelling_is_understood():
    sinfo = "gpu*|up|gpu:4(S:0-1)|a[1-2]\ngpu*|up|gpu:a100_3g.39gb:8|m[1,3]\ngpu*|up|gpu:t4:1|t\n"
    site = site_of(sinfo)
    assert site.offer("A100 80GB", None).sbatch == "--partition=gpu --gres=gpu:1 --exclude=m[1,3],t"
    assert site.offer("A100 80GB", "3g.40gb").sbatch == "--partition=gpu --gres=gpu:a100_3g.39gb:1"
    assert all(offer.gpu for offer in site_of(f"{sinfo}big|up|gpu:a100:4|b\n").offers)


PARTITIONS = """PartitionName=debug Default=YES MaxTime=00:30:00
PartitionName=theirs AllowAccounts=physics MaxTime=UNLIMITED
PartitionName=staff AllowGroups=wheel MaxTime=UNLIMITED
PartitionName=spare MaxTime=12:00:00 PreemptMode=REQUEUE
PartitionName=day DenyAccounts=class MaxTime=12:00:00
PartitionName=week AllowAccounts=grant,other MaxTime=7-00:00:00
"""
HOUR = 3600


@pytest.mark.parametrize(
    ("seconds", "accounts", "options", "where"),
    [
        (600, ("lab",), "", "--partition=debug"),
        (4 * HOUR, ("lab",), "", "--partition=day"),
        (None, ("lab",), "", "--partition=day"),
        (4 * HOUR, (), "", "--partition=day"),
        (48 * HOUR, (), "", "--partition=day"),
        (4 * HOUR, ("class",), "", "--partition=spare"),
        (48 * HOUR, ("lab", "grant"), "", "--partition=week --account=grant"),
        (48 * HOUR, ("lab",), "-A Physics", "--partition=theirs"),
        (4 * HOUR, ("lab",), "-p debug", "--partition=debug"),
        (4 * HOUR, ("lab",), "--partition=unlisted", "--partition=unlisted"),
    ],
)
def test_the_partition_allows_the_time_and_the_users_account(seconds, accounts, options, where):
    sinfo = "".join(f"{name}|up|gpu:1g.5gb:7|n\n" for name in parse_partitions(PARTITIONS))
    (offer,) = site_of(sinfo, PARTITIONS, user=User(accounts)).for_job(seconds, options.split()).offers
    assert offer.sbatch.replace(" --gres=gpu:1g.5gb:1", "") == where


def test_an_offer_that_the_user_cannot_ask_for_is_left_out_with_the_reason():
    site = site_of("theirs|up|gpu:a100:4|a\nday|up|gpu:1g.5gb:7|m\n", PARTITIONS, user=User(("lab",)))
    assert site.for_job().left_out == {"whole A100": "the partition theirs is closed to the account lab"}
    assert site.for_job(60, ["-ptheirs"]).left_out == {"1g.5gb": "the partition theirs does not have it"}


def test_a_site_files_offers_are_checked_against_the_partitions_and_the_accounts(config):
    offer = '[[offer]]\ngpu = "A100"\nsbatch = "-p {} --gpus=1"\n'
    config.write_text("".join(map(offer.format, ("debug", "theirs", "week"))))
    script(config.parent / "scontrol", f"echo '{PARTITIONS}'")
    script(config.parent / "sacctmgr", "echo 'lab|grant'; echo 'lab|lab'")
    assert site_lines(site_report())[1:] == [
        "whole A100: no price, -p week --gpus=1 --account=grant, for at most 7-00:00:00"
    ]


@pytest.mark.parametrize(
    ("body", "said"), [("exit 1", "could not be asked"), ("exec /bin/sleep 60", "within")]
)
def test_a_failing_slurm_gives_no_offers_and_says_why(config, monkeypatch, body, said):
    config.write_text("")
    (config.parent / "sinfo").write_text(f"#!/bin/sh\n{body}\n")
    (config.parent / "sinfo").chmod(0o755)
    monkeypatch.setattr(slurm, "ANSWER_SECONDS", 0.2 if "sleep" in body else 60)
    assert current_site().offers == ()
    assert said in site_lines(site_report())[0]
    config.write_text("offer = []")
    assert current_site().problem is None


def test_it_imports_nothing_heavy():
    code = "import sys, gpuwidget.offers; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=os.environ, check=False).returncode == 0
