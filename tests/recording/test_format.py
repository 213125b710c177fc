"""The files in kept/ were recorded on the stand-in driver. Every release must open them, so never change them."""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwidget as gw
from gpuwidget.journal import protocol
from gpuwidget.recording import schema, storage
from gpuwidget.recording.files import journal_path
from gpuwidget.recording.info import RunInfo
from gpuwidget.recording.journal_reader import read_journal
from tests.helpers import wait_for
from tests.recording.test_round_trip import assert_same
from tests.standin.driver import LOST

KEPT = Path(__file__).with_name("kept")
PARQUET, JOURNAL = KEPT / "version1.parquet", KEPT / "version1.journal"
NEWEST = KEPT / f"version{storage.FORMAT_VERSION}.parquet"
MANUAL = (Path(__file__).parents[2] / "docs" / "format.md").read_text()


def facts_in(path):
    return json.loads(pq.read_metadata(path).metadata[b"gpuwidget"])


def rewrite(path, table=None, **changes):
    metadata = facts_in(PARQUET) | changes
    table = pq.read_table(PARQUET) if table is None else table
    with pq.ParquetWriter(path, table.schema.remove_metadata()) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"gpuwidget": json.dumps(metadata)})
    return path


def test_a_file_of_the_current_versions_is_kept():
    assert facts_in(NEWEST)["format_version"] == storage.FORMAT_VERSION
    assert (KEPT / f"version{protocol.VERSION}.journal").exists()


@pytest.mark.parametrize("file", [PARQUET, JOURNAL], ids=["parquet", "journal"])
def test_version_1_opens(file):
    run = gw.load(file)
    assert (run.label, run.tags["batch"], run.interrupted, run.notes) == ("kept", 64, False, ())
    assert (run.info["host"], run.info["drivers"]) == ("node1", {"nvml": "580.0.0"})
    assert run.devices["profile"].tolist() == [None, None, "3g.40gb"]
    assert run.devices["parent"].iloc[2] == run.devices.index[1]
    assert (len(run.samples), len(run.host), run.processes["mine"].tolist()) == (21, 3, [True])
    assert run.spans["kind"].tolist() == ["cell", "span"]
    assert "lost" in run.events["message"].item()
    summary = run.summary()
    assert summary["sm_active_mean"].fillna(-1).tolist() == pytest.approx([56.25, -1, 71.5])
    assert summary["energy_max"].iloc[1] == pytest.approx(204 * run.duration, rel=0.01)
    assert (run.samples["time"].dt.year == 2026).all()


@pytest.mark.slow
def test_version_1_opens_whole_with_a_footer_beyond_pyarrows_limit(path):
    step = {"name": "step" * 25_000, "kind": "span"}
    rewrite(path, spans=[step | {"start": number, "end": number + 1} for number in range(1010)])
    with pytest.raises(OSError, match="size limit"):
        pq.read_metadata(path)
    run = gw.load(path)
    assert (run.spans["start"].tolist(), len(run.samples)) == (list(range(1010)), 21)
    assert set(run.spans["name"]) == {step["name"]}
    path.unlink()  # it is large


def test_version_1_opens_with_broken_characters_and_nan(path):
    span = {"name": "caf\udce9", "kind": "span", "start": 0, "end": 1}
    run = gw.load(rewrite(path, spans=[span], label="caf\udce9", tags={"loss": float("nan")}))
    assert (run.label, run.spans["name"].item(), run.tags) == (r"caf\xe9", r"caf\xe9", {"loss": None})


def test_version_2_opens():
    run = gw.load(KEPT / "version2.parquet")
    assert (run.label, run.tags["batch"], run.interrupted, run.notes) == ("kept", 64, False, ())
    assert [run.info[name] for name in ("user", "account", "partition")] == ["user1", "physics", "gpu"]
    assert run.devices["profile"].tolist() == [None, None, "3g.40gb"]
    assert (len(run.samples), len(run.host), run.processes["mine"].tolist()) == (27, 3, [True])
    assert run.summary()["sm_active_mean"].fillna(-1).tolist() == pytest.approx([56.25, -1, 71.5])
    assert "lost" in run.events["message"].item()
    assert run.allocator[["framework", "allocated_peak"]].to_numpy().tolist() == [["torch", 1 << 29]]
    # The program took 40 steps of 64 samples, and slept for 50 ms in each, on its line 15.
    assert run.work["amount"].sum() == 40 * 64
    assert run.speed() == run.speed("samples") == pytest.approx(64 / 0.05, rel=0.02)
    assert run.timings().loc["step", ["count", "p50"]].tolist() == pytest.approx([40, 0.05], rel=0.01)
    assert run.hotspots("train").iloc[0].tolist() == ["train.py:15", "time.sleep", pytest.approx(1, abs=0.03)]


@pytest.mark.parametrize("file", [PARQUET, NEWEST], ids=lambda file: file.stem)
def test_a_kept_file_is_saved_again_with_all_but_its_strings(file, path):
    gw.load(file).save(path)
    assert_same(gw.load(path), gw.load(file).masked())


def test_a_file_from_before_ranks_and_phases_has_them_unknown():
    run = gw.load(KEPT / "version2.parquet")
    assert set(run.work["phase"]) | set(run.stacks["phase"]) == {""}
    assert run.work[["rank", "workers"]].isna().all(axis=None)
    assert run.stacks[["rank", "text", "parent"]].isna().all(axis=None)


def test_the_manuals_examples_read_the_files_without_us(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run.parquet").symlink_to(NEWEST)
    Path("run.parquet.journal").symlink_to(JOURNAL)
    examples = [code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "gw." not in code]
    from_parquet, from_journal = spaces = [{}, {}]
    for code, space in zip(examples, spaces, strict=True):
        exec(code, space)
    run = gw.load(NEWEST)
    assert from_parquet["busy"].dropna().to_dict() == pytest.approx(
        run.summary()["gpu_util_mean"].dropna().to_dict()
    )
    assert from_parquet["facts"]["label"] == "kept"
    assert from_parquet["spans"]["span_name"].value_counts().to_dict() == {"step": 40, "train": 1}
    busy = gw.load(JOURNAL).samples["gpu_util"].fillna(-1).tolist()
    assert [row.get("gpu_util", -1) for row in from_journal["samples"]] == busy
    assert from_journal["events"][-1]["event"] == "end"


@pytest.mark.slow
def test_the_manual_names_every_column_key_and_event(driver, path):
    gpu = driver.gpu().run((os.getpid(), 1 << 30))
    with gw.record(path, interval=0.1), gw.span("train"), journal_path(path).open("rb") as file:
        for _ in gw.track(range(3)):
            with gw.span("step"):
                pass
        gpu.fail(LOST)
        wait_for(lambda: all(name in journal_path(path).read_text() for name in ('"stacks"', '"problem"')))
        journal = file.read()
    events = map(protocol.EventDecoder().decode, re.findall(rb"(?m)^(e,.*)\n", journal))
    facts = facts_in(path)
    names = {*pq.read_schema(path).names, *facts, *facts["info"], *facts["devices"][0], *facts["metrics"][0]}
    names |= {name for event in filter(None, events) for name in (event.name, *event.fields)}
    described = f"{MANUAL}{RunInfo.__doc__}{sys.modules['gpuwidget.journal'].__doc__}"
    names |= {*schema.GROWING, *RunInfo.__annotations__}
    assert sorted(name for name in names if f"`{name}`" not in described) == []


def assert_whole_lines_load(journal):
    whole = journal[: journal.rfind(b"\n") + 1]
    if not whole:
        with pytest.raises(gw.Error, match="cut short"):
            read_journal([journal], "journal")
        return
    run = read_journal([journal], "journal")
    assert (len(run.samples), len(run.host)) == (whole.count(b"\ns,"), whole.count(b"\nh,"))
    assert (run.interrupted, any("damaged" in note for note in run.notes)) == (True, False)
    assert len(run.summary()) == whole.count(b'"event":"device"')


@pytest.mark.slow
def test_a_journal_cut_at_any_byte_gives_its_whole_lines():
    journal = JOURNAL.read_bytes()
    for cut in range(len(journal)):
        assert list(protocol.LineBuffer().feed(journal[:cut])) == journal[:cut].split(b"\n")[:-1]
    # So there is one outcome for each line; load them all, cut at a different place in each.
    start = 0
    for number, line in enumerate(journal.splitlines(keepends=True)):
        assert_whole_lines_load(journal[: start + (0, len(line) // 2, len(line) - 1)[number % 3]])
        start += len(line)


def test_an_empty_journal_names_the_cause(path):
    path.with_name("run.parquet.journal").touch()
    with pytest.raises(gw.Error, match="cut short"):
        gw.load(path)


def test_damaged_lines_are_skipped_and_counted(path):
    lines = JOURNAL.read_bytes().splitlines()
    first, second, *_ = (number for number, line in enumerate(lines) if line.startswith(b"s,"))
    lines[first] = b"\0" * 200  # what NFS shows of a block that never arrived
    lines[second] = lines[second].replace(b"0.", b"\xff.")
    path.write_bytes(b"\n".join([*lines, b"e,1.0,,1/1,{broken", b""]))
    run = gw.load(path)
    assert (len(run.samples), run.notes) == (19, ("3 damaged line(s) of the journal were skipped.",))


@pytest.mark.slow
@settings(max_examples=80)
@given(
    st.sampled_from([found.span() for found in re.finditer(rb"[^,:{}\[\]\n]+", JOURNAL.read_bytes())]),
    st.binary(max_size=9)
    | st.sampled_from([b"nan", b"inf", b"1e300", b"-1", b"null", b"[]", b"{}", b'"x"', b""]),
)
def test_nonsense_in_a_journal_is_skipped_or_named(place, junk):
    journal = JOURNAL.read_bytes()
    try:
        run = read_journal([journal[: place[0]] + junk + journal[place[1] :]], "journal")
    except gw.Error as error:
        assert re.search("damaged|newer", str(error))  # noqa: PT017
    else:
        assert len(run.samples) <= 21


@pytest.mark.parametrize("keep", [0, 3, 4, 1000, -5, -1])
def test_a_parquet_file_that_is_cut_short_names_the_cause(path, keep):
    path.write_bytes(PARQUET.read_bytes()[:keep])
    with pytest.raises(gw.Error, match="damaged or cut short"):
        gw.load(path)


@pytest.mark.slow
@pytest.mark.parametrize("file", [PARQUET, NEWEST], ids=lambda file: file.stem)
def test_a_flipped_byte_in_the_data_is_never_read_as_other_values(path, file):
    data, good, refused = file.read_bytes(), gw.load(file), 0
    end = len(data) - pq.read_metadata(file).serialized_size
    for place in range(4, end, end // 30):
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :])
        refused += 1
        with suppress(gw.Error):
            assert_same(gw.load(path), good)
            refused -= 1
    assert refused


def test_files_of_a_newer_version_or_of_another_kind_name_the_cause(tmp_path, path):
    with pytest.raises(gw.Error, match=r"newer gpuwidget \(format version 99\); upgrade"):
        gw.load(rewrite(path, format_version=99))
    path.write_bytes(JOURNAL.read_bytes().replace(b'"version":1', b'"version":99'))
    with pytest.raises(gw.Error, match=r"newer gpuwidget \(journal version 99\); upgrade"):
        gw.load(path)
    pq.write_table(pa.table({"x": [1]}), path)
    with pytest.raises(gw.Error, match="not a gpuwidget recording"):
        gw.load(path)


def test_what_a_later_release_adds_is_ignored(path):
    good = gw.load(PARQUET)
    table = pq.read_table(PARQUET)
    table = pa.concat_tables([table, table[:1].set_column(table.num_columns - 1, "row", pa.array(["fan"]))])
    later = gw.load(rewrite(path, table.append_column("fan", pa.repeat(1.0, len(table))), novelty=[1]))
    pd.testing.assert_frame_equal(later.samples, good.samples)
    pd.testing.assert_frame_equal(later.host, good.host)

    journal = JOURNAL.read_bytes().replace(b'"throttle"]}', b'"throttle","fan"]}', 1)
    journal = re.sub(rb"(?m)^(s,.*)$", rb"\1,30", journal).replace(b'"chosen"', b'"colour":1,"chosen"')
    later = read_journal([journal, b'e,1.0,,1/1,{"event":"novelty"}\nz,1.0,node1,\n'], "journal")
    pd.testing.assert_frame_equal(later.samples, good.samples)
    assert later.notes == ()
