"""Reads a journal, whole or cut anywhere, as batches of rows or into a `Recording`."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuwidget.errors import Error, cause_of
from gpuwidget.journal import protocol
from gpuwidget.journal.follower import JournalFollower
from gpuwidget.journal.spans import OpenSpans
from gpuwidget.journal.state import from_nodes
from gpuwidget.recording import schema, tables
from gpuwidget.recording.journal_rows import Outline, RowBatcher
from gpuwidget.recording.metric_notes import Gaps, complete_notes
from gpuwidget.recording.model import Recording
from gpuwidget.recording.process_log import ProcessLog
from gpuwidget.threads import signals_blocked


def parse_rows(lines: Sequence[bytes], subject: str, columns: Sequence[str]) -> pa.Table:
    """Sample or host lines as a table. Damaged lines are left out."""
    types = {"kind": pa.string(), "elapsed": pa.float64(), subject: pa.string(), "dt": pa.float64()}
    types |= dict.fromkeys(columns, pa.float64())
    if not lines:  # pyarrow would raise, which on Python 3.10 has it search the whole heap
        return pa.schema(types).empty_table().drop_columns("kind")
    try:
        with signals_blocked():  # pyarrow starts lasting threads, even when told to use none
            table = pyarrow.csv.read_csv(
                io.BytesIO(b"\n".join([*filter(bytes.isascii, lines), b""])),
                pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False),
                pyarrow.csv.ParseOptions(quote_char=False, invalid_row_handler=lambda row: "skip"),
                pyarrow.csv.ConvertOptions(column_types=types),
            )
    except pa.ArrowInvalid:
        halves = (lines[: len(lines) // 2], lines[len(lines) // 2 :]) if len(lines) > 1 else ([],)
        return pa.concat_tables(parse_rows(half, subject, columns) for half in halves)
    return table.drop_columns("kind")


def read_journal(chunks: Iterable[bytes], name: str) -> Recording:
    """The recording in a journal's bytes. `name` is what errors call it."""
    reader = JournalReader(chunks, name)
    frames = tables.frames_of(reader.batches())
    with _naming_damage(name):
        return tables.assemble(frames, reader.facts())


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except protocol.DAMAGE as error:
        raise Error(
            f"{name} is damaged ({cause_of(error)}). It is plain text: remove the bad line from a copy."
        ) from error


class JournalReader:
    """Reads a journal a chunk at a time, and holds no more rows than that. Take all `batches()`, and then `facts()`."""

    def __init__(self, chunks: Iterable[bytes], name: str) -> None:
        self._chunks = list(chunks) if isinstance(chunks, Iterator) else chunks
        self._name = name
        self._outline = Outline(self._chunks)
        self._rows = RowBatcher(self._outline)
        self._follower = JournalFollower()
        self._state = self._follower.state
        self._open_spans = OpenSpans()
        self._gaps = Gaps()
        self._damaged_rows = 0
        self._latest = 0.0
        self._notes: dict[tuple[str, str], dict[str, Any]] = {}
        self._processes = ProcessLog()

    def batches(self) -> Iterator[tables.Batch]:
        """All the rows, a chunk at a time. Spans that never finished end with the run."""
        lines = protocol.LineBuffer()
        with _naming_damage(self._name):
            for chunk in self._chunks:
                yield from self._take(lines.feed(chunk))
            for span in self._open_spans.values():
                span.end = self._duration
                self._rows.add("spans", span.row())
            yield from self._rows.take()

    @property
    def _duration(self) -> float:
        return self._state.end.time if self._state.end else self._latest

    def _take(self, lines: Iterable[bytes]) -> Iterator[tables.Batch]:
        samples, host = self._follower.take(lines, self._apply)
        yield from self._rows.take()
        if samples:
            batch = self._rows.samples(self._parse(samples, "device", self._state.columns))
            self._latest = max(self._latest, pc.max(batch.rows["elapsed"]).as_py() or 0.0)
            self._gaps.add(batch.rows.to_pandas(strings_to_categorical=True, use_threads=False))
            yield batch
        if host:
            yield self._rows.host(self._parse(host, "node", protocol.HOST_COLUMNS))

    def _parse(self, lines: Sequence[bytes], subject: str, columns: Sequence[str]) -> pa.Table:
        parsed = parse_rows(lines, subject, columns)
        self._damaged_rows += len(lines) - len(parsed)
        return parsed

    def _apply(self, event: protocol.Event) -> None:
        given = event.fields
        self._latest = max(self._latest, event.time)
        match event.name:
            case "begin" | "finish":
                for span in self._open_spans.apply(event):
                    self._rows.add("spans", span.row())
            case "spans":
                self._rows.add_quick_spans(event)
            case "work" | "stacks" | "allocator":
                self._rows.add(event.name, {"node": event.node or None, **given, "elapsed": event.time})
            case _:
                if given.get("device") is None or given["device"] in self._outline.chosen:
                    self._describe(event)

    def _describe(self, event: protocol.Event) -> None:
        given, device = event.fields, event.fields.get("device")
        match event.name:
            case "journal":
                protocol.check_header(event, self._name)
            case "metrics":
                self._note(given)
            case "processes" | "gone" if device in self._state.devices:
                listed = self._state.devices[given["device"]].processes
                for row in self._processes.changes(event.time, given["device"], listed):
                    self._rows.add("processes", row)
            case "notice" | "problem" if given["message"] and not given.get("absent"):
                named = [event.node] if event.node and "nodes" in self._state.info else []
                row = {"elapsed": event.time, "node": event.node or None, "device": device}
                self._rows.add("events", row | {"message": from_nodes(named, given["message"])})

    def _note(self, given: dict[str, Any]) -> None:
        """Keep where a metric's values came from, and the latest reason for its being missing."""
        for metric in given["names"]:
            note = self._notes.setdefault(
                (given["device"], metric), {"device": given["device"], "metric": metric}
            )
            if given["reason"]:
                note["reason"] = given["reason"]
            if not given["reason"] or "source" not in note:
                note |= {"scope": given["scope"], "source": given["source"]}

    def facts(self) -> dict[str, Any]:
        """All of the recording that does not grow, in the form that `tables.facts_of` gives."""
        if not self._state.columns:
            raise Error(
                f"{self._name} is cut short or damaged in its first line, so it holds nothing to load."
            )
        state, chosen = self._state, self._outline.chosen
        with _naming_damage(self._name):
            described = [
                {"device": id_, **vars(d.device)} for id_, d in state.devices.items() if id_ in chosen
            ]
            devices = schema.conform(described, schema.DEVICES)
            notes = complete_notes(
                list(self._notes.values()), self._gaps, devices.set_index("device"), "gpuwidget"
            )
            unlisted = sorted(chosen - self._processes.running.keys())
        info = state.info | {"drivers": state.drivers, "origin": "gpuwidget", "processes_unknown": unlisted}
        skipped = self._follower.damaged + self._damaged_rows
        damaged = [f"{skipped} damaged line(s) of the journal were skipped."] * bool(skipped)
        return {
            "label": info.pop("label", "run"),
            "duration": self._duration,
            "tags": info.pop("tags", {}),
            "interrupted": state.cut_short,
            "time_estimated": False,
            "notes": damaged + (state.unmatched() if chosen else state.notices()),
            "info": info,
            "devices": schema.records(devices),
            "metrics": schema.records(notes),
        }
