"""`watch` with a file."""

import pytest

import gpuwidget as gw
from tests.analysis.runs import HEALTHY, one


@pytest.mark.parametrize(
    ("name", "value"),
    [("simulate", True), ("job", 0), ("hosts", "a"), ("dcgm", True), ("gpm", False), ("text", False)],
)
def test_an_option_of_sampling_is_refused_and_not_ignored(path, name, value):
    one(20, **HEALTHY).save(path)
    with pytest.raises(gw.Error, match=f"^{name}= is an option of live sampling"):
        gw.watch(path, **{name: value})


def test_a_saved_panel_keeps_its_label_and_its_newest_values(path):
    one(20, label="kept", **HEALTHY).save(path)
    with gw.watch(path) as panel:
        assert [values["elapsed"] for values in panel.latest.values()] == [20]
    panel.save(path.with_name("copy.parquet"))
    assert gw.load(path.with_name("copy.parquet")).label == "kept"
