import pandas as pd
import pytest

from tests.logs.samples import (
    AMD,
    DCGM,
    QUERY,
    column,
    says,
)


def stamped(stamps):
    return "timestamp;index;utilization.gpu [%]\n" + "".join(f"{stamp};0;50\n" for stamp in stamps)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%dT14:%M:%S+01:00",
        "%d.%m.%Y %H:%M:%S,000",
        "%d/%m/%y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%a %b %d %H:%M:%S UTC %Y",
        "%B %d, %Y %H:%M:%S",
        "%Y%m%d %H:%M:%S",
        "17419572%S",
        "17419572%S000",
    ],
)
def test_date_spellings(load, spelling):
    moments = pd.date_range("2025-03-14 13:00", periods=3, freq="10s", tz="UTC")
    run = load(stamped(moments.strftime(spelling)))
    assert (run.samples["time"].tolist(), run.duration, run.notes) == (list(moments), 30, ())


def test_a_spreadsheets_day_numbers(load):
    assert load(stamped(["45730,5", "45730,75"])).samples["time"][1] == pd.Timestamp("2025-03-14 18:00Z")


def test_excels_minutes_and_seconds_pass_the_hour(load):
    assert column(load(stamped(["59:58.5", "59:59.5", "00:00.5"])), "elapsed") == [1, 2, 3]


def test_stamps_cut_to_minutes_are_shared_out(load):
    run = load(
        stamped(pd.date_range("2025-03-14 09:00:40", periods=15, freq="10s").strftime("%d.%m.%Y %H:%M"))
    )
    assert column(run, "dt") == [10] * 15
    assert says(run, "11 row(s) repeat a device and a time")


def test_an_ambiguous_date_is_marked_unless_the_next_day_settles_it(load):
    assert says(load(stamped(["03/04/2025 10:00:00", "03/04/2025 10:00:01"])), "03/04/2025 is ambiguous")
    run = load(stamped(["03/04/2025 23:59:59", "04/04/2025 00:00:00"]))
    assert (run.samples["time"][0].month, run.duration, run.notes) == (4, 2, ())


def test_unreadable_stamps_are_named(load):
    run = load(stamped(["soon", "later"]))
    assert run.time_estimated
    assert says(run, "'soon' cannot be read")


def test_the_end_of_summer_time(load):
    run = load(stamped(f"2025/10/26 {clock}.000" for clock in ("02:59:58", "02:59:59", "02:00:00")))
    assert run.duration == 3
    assert says(run, "summer time")


def test_rows_sorted_in_a_spreadsheet(load):
    header, *rows = QUERY.splitlines(keepends=True)
    pd.testing.assert_frame_equal(load(header + "".join(rows[::-1])).samples, load(QUERY).samples)


@pytest.mark.parametrize(
    "above",
    [
        "Fri Mar 14 09:{:02}:00 CET 2025\n",
        "C:\\>date /T\nFri 03/14/2025\n09:{:02} AM\n",
        "=== 2025-03-14 09:{:02} ===\n",
    ],
)
def test_date_lines_between_rounds(load, above):
    run = load("".join(above.format(m) + "utilization.gpu [%]\n10 %\n20 %\n" for m in (0, 5, 10)))
    assert (len(run.devices), run.duration) == (2, 900)
    assert run.samples["time"].iloc[-1] == pd.Timestamp("2025-03-14 09:10Z")


def test_one_date_above_a_log_gives_no_times(load):
    run = load("Fri Mar 14 09:00:00 2025\n" + DCGM)
    assert run.time_estimated
    assert run.samples["time"].isna().all()


def test_filtered_rows_are_gaps_and_the_summary_warns(load):
    run = load(stamped(f"2025/03/14 09:00:{s:02}.000" for s in (0, 1, 2, 30, 31)))
    assert (column(run, "elapsed"), column(run, "dt")) == ([1, 2, 3, 31, 32], [1] * 5)
    assert any("means are too high" in note for note in run.summary().attrs["notes"])


def test_filtered_rows_without_timestamps(load):
    run = load("index, utilization.gpu [%]\n0, 9\n1, 9\n0, 9\n0, 9\n1, 9\n")
    assert column(run, "elapsed") == [1, 1, 2, 3, 3]
    assert says(run, "means are too high")


@pytest.mark.parametrize(
    ("hints", "duration", "estimated"),
    [({}, 2, True), ({"interval": 5}, 10, False), ({"duration": 7}, 7, False)],
)
def test_the_axis_without_timestamps(load, hints, duration, estimated):
    run = load(DCGM, **hints)
    assert (run.duration, run.time_estimated, says(run, "estimated")) == (duration, estimated, estimated)
    assert column(run, "dt") == [duration / 2] * 4


def test_timestamps_outrank_a_hint_and_say_so(load):
    run = load(AMD, duration=99)
    assert run.duration == 10
    assert says(run, "duration= was not used")
