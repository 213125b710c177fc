import itertools
import json
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpuwidget.devices import Device
from gpuwidget.journal import protocol
from gpuwidget.metrics import METRICS
from gpuwidget.recording.journal_reader import parse_rows

nodes = st.text(max_size=300).map(protocol.node_name)
times = st.floats(0, 1e9)
plain = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
values = st.recursive(plain | st.text(min_size=1).map(lambda text: text * 500), st.lists, max_leaves=5)
fields = st.dictionaries(st.text().filter(lambda key: key != "event"), values, max_size=4)


def decoded(*chunks):
    lines, decoder, events = protocol.LineBuffer(), protocol.EventDecoder(), []
    for line in (line for chunk in chunks for line in lines.feed(chunk)):
        with suppress(ValueError):
            events.append(decoder.decode(line))
    return [event for event in events if event]


def assert_fit_for_srun(text):
    assert text.isascii()
    assert text.endswith("\n")
    assert max(map(len, text.splitlines(keepends=True))) < 1000
    assert len(text.splitlines()) == text.count("\n")


@given(st.dictionaries(nodes, fields, min_size=1, max_size=3), times, st.integers(1, 3000))
def test_events_survive_interleaving_and_any_chunking(events, time, size):
    texts = [protocol.event_lines(time, node, "thing", **given) for node, given in events.items()]
    turns = itertools.zip_longest(*(text.splitlines(keepends=True) for text in texts), fillvalue="")
    stream = "".join(itertools.chain.from_iterable(turns))
    assert_fit_for_srun(stream)
    data = stream.encode()
    heard = decoded(*(data[at : at + size] for at in range(0, len(data), size)))
    assert {event.node: event.fields for event in heard} == events
    assert [event.time for event in heard] == pytest.approx([time] * len(events), abs=1e-6)


@given(nodes, times, st.dictionaries(st.sampled_from(protocol.COLUMNS), st.floats()))
@example("n" * 100, 1e9, dict.fromkeys(protocol.COLUMNS, -1.8e19))
@example("n1", 1.0, {"gpu_util": 1e308, "power": math.inf, "energy": math.nan, "sm_active": 0.0})
def test_a_sample_is_one_short_line_and_unknown_is_never_zero(node, time, measured):
    device = Device(node=node, uuid="GPU-, \n" + "f" * 90).id
    line = protocol.sample_line(time, device, 0.25, measured)
    assert_fit_for_srun(line)
    (row,) = parse_rows(line.encode().splitlines(), "device", protocol.COLUMNS).to_pylist()
    assert (row["device"], row["dt"]) == (device, 0.25)
    for name, metric in METRICS.items():
        if abs(measured.get(name, math.inf)) < 2**64:
            precision = {"%": {"abs": 0.0051}, "B/s": {"rel": 1e-3}}.get(metric.unit, {"abs": 0.51})
            assert row[name] == pytest.approx(measured[name], **precision)
        else:
            assert row[name] is None


@given(
    st.lists(
        st.binary()
        | st.binary().map(b"e,1,n,".__add__)
        | values.map(lambda v: b"e,1,n,1/1," + json.dumps(v).encode())
    )
)
def test_junk_between_lines_costs_no_event(junk):
    good = protocol.event_lines(2.0, "n", "thing", text="x" * 1500).encode()
    events = decoded(b"\n".join([*junk, good]))
    assert events == [protocol.Event(2.0, "n", "thing", {"text": "x" * 1500})]


@pytest.mark.parametrize("lost", range(3))
def test_an_event_that_lost_a_piece_is_dropped(lost):
    pieces = protocol.event_lines(1.0, "n", "long", text="x" * 1500).splitlines(keepends=True)
    del pieces[lost]
    stream = "".join(pieces) + protocol.event_lines(2.0, "n", "next")
    assert [event.name for event in decoded(stream.encode())] == ["next"]


def test_an_event_is_strict_json_whatever_it_is_given():
    line = protocol.event_lines(1.0, "n", "info", tags={"lr": math.nan, "clip": math.inf, "n": np.int64(3)})
    assert line.endswith('"tags":{"lr":null,"clip":"inf","n":3}}\n')


def test_a_quoted_program_loses_its_escape_codes_and_secrets_when_written_and_when_read():
    said, safe = "\x1b]0;title\x07\x1b[1;31mDenied: --token=abc\x1b[0m\r", "Denied: --token=***"
    line = protocol.event_lines(1.0, "n", "notice", message=said)
    assert line.endswith(f'"message":"{safe}"}}\n')
    (event,) = decoded(line.replace(json.dumps(safe), json.dumps(said)).encode())
    assert event.fields["message"] == safe


@pytest.mark.parametrize("name", ["spans", "work", "stacks"])
def test_a_report_that_is_passed_on_undecoded_is_the_same_event(name):
    fields = {"text": 'print("é,\n}")', "seconds": 0.25}
    line = protocol.event_lines(1234.5, "", name, **fields).encode().rstrip()
    at, rest = protocol.split_report(line)
    assert (
        protocol.report_line(at - 1230, "n1", rest)
        == protocol.event_lines(4.5, "n1", name, **fields).encode()
    )


@pytest.mark.parametrize(
    "lines",
    [
        protocol.event_lines(1, "", "begin", name='{"event":"work",}'),
        protocol.event_lines(1, "", "stacks", text="}" * 1000),
        protocol.event_lines(1, "", "work", count=1)[:-2],
    ],
    ids=["another event", "in pieces", "cut"],
)
def test_only_a_whole_report_is_passed_on_undecoded(lines):
    assert {protocol.split_report(line) for line in lines.encode().splitlines()} == {None}
