"""Following a journal as it grows, and the glance at its two ends that pruning and listing take."""

from gpuwidget.journal import follower, protocol


def event(name, /, **fields):
    return protocol.event_lines(1, "", name, **fields)


def test_the_halves_of_two_events_never_read_as_one(tmp_path, monkeypatch):
    middle = event("info", label="a" * 40) * 5 + event("info", label="b" * 40) * 5
    (path := tmp_path / "journal").write_text(event("writer", host="h") + middle + event("end"))
    for size in range(60, path.stat().st_size + 2):
        monkeypatch.setattr(follower, "_END_BYTES", size)
        state = follower.state_at_both_ends(path)
        assert state.info in ({}, {"label": "a" * 40}, {"label": "b" * 40})
        assert state.writer == {"host": "h"}
        assert state.end


def test_a_damaged_line_is_counted_and_costs_no_other():
    def on_event(event):
        heard.append(event.fields["unit"] if event.name == "work" else event.name)

    heard = []
    damaged = [event("ready"), event("work"), "e,1,,1/1,{cut\n", "e,1,,2/2,}\n", "\0\0\0\n"]
    lines = "".join([*damaged, "z,of a later release\n", "s,1,n:a,1\n", "h,1,n,1\n", event("end")])
    reader = follower.JournalFollower()
    assert reader.take(lines.encode().splitlines(), on_event) == ([b"s,1,n:a,1"], [b"h,1,n,1"])
    assert (heard, reader.damaged, reader.state.end.time) == (["end"], len(damaged), 1)


def test_a_journal_that_grows_byte_by_byte_gives_each_line_once(tmp_path):
    text = event("journal", columns=["power", "gpu_util"]) + event("info", label="x" * 1000)
    text += "s,1,n:a,1,100,\ns,1,n:b,1,,7\ns,2,n:a,1,200,50\ns,3,n:b,1,damaged,7\ns,4,n:a,1,30"
    newest, samples = follower.NewestSamples(), []
    with (tmp_path / "journal").open("w+b", buffering=0) as file:
        for byte in text.encode():
            file.write(bytes([byte]))
            samples += [line for rows in newest.follow(file.fileno()) for line in rows.samples]
    assert (len(samples), newest.damaged, newest.state.info) == (4, 0, {"label": "x" * 1000})
    assert newest.values == {
        "n:a": {"elapsed": 2, "power": 200, "gpu_util": 50},
        "n:b": {"elapsed": 1, "gpu_util": 7},
    }
