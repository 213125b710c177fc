"""The live panel's parser of sample lines, against the one that reads whole journals."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpuwidget.live import rows
from gpuwidget.recording.journal_reader import parse_rows

COLUMNS = ("gpu_util", "of_a_later_release", "power", "mem_used")
good = st.sampled_from(["", "", "0", "56.25", "1.234e+09", "-3"])
bad = st.sampled_from(["x", "1,2", "1.2.3", "é", "#", '"1"', "1_0", "\0\0", "1s,2.000"])
cells = st.lists(good, min_size=4, max_size=4) | st.lists(good | bad, min_size=3, max_size=5)


@given(st.lists(cells, max_size=12))
def test_both_parsers_keep_the_same_lines_and_values(table):
    lines = [f"s,{second},n:GPU-0,1.000,{','.join(row)}".encode() for second, row in enumerate(table, 1)]
    whole = parse_rows(lines, "device", COLUMNS)
    live = rows.rows_from_lines(lines, COLUMNS, {"n:GPU-0": 0})
    np.testing.assert_array_equal(live[:, rows.TIME], whole["elapsed"].to_numpy())
    for name in ("gpu_util", "power", "mem_used"):
        np.testing.assert_array_equal(live[:, rows.COLUMN[name]], whole[name].to_numpy())
