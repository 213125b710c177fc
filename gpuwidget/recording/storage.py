"""The sealed form of a recording: one zstd Parquet file. docs/format.md describes it."""

import os
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuwidget.errors import Error, cause_of, shortage
from gpuwidget.recording import files, tables
from gpuwidget.recording.journal_reader import JournalReader
from gpuwidget.recording.model import Recording
from gpuwidget.recording.tables import BATCH_ROWS, LAYOUTS, Batch
from gpuwidget.recording.unread import left_unread
from gpuwidget.text import from_json, storable, to_json
from gpuwidget.threads import signals_blocked

FORMAT_VERSION = 2
MAGIC = b"PAR1"
MANY_ROWS = 100_000
"""A longer table may be left on disk. Reading the whole of a longer file uses threads."""
_KEY = b"gpuwidget"
_DAMAGE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)
_LARGEST_FOOTER = 2**31 - 1  # version 1 kept its spans there, far beyond pyarrow's default of 100 MB
_TELLING_BYTES = 1 << 16
"""This much of a footer tells two recordings apart, since it has the sizes and times of their first row groups."""

# All the tables share one. The `row` column tells them apart, and a prefix their own columns.
_KINDS = {
    "samples": "device",
    "host": "host",
    "processes": "process",
    "spans": "span",
    "events": "event",
    "work": "work",
    "stacks": "stack",
    "allocator": "allocator",
}
_SHARED = ("time", "elapsed", "dt", "device")
_STORED_AS = {
    table: {
        name: name if kind == "device" or name in _SHARED else f"{kind}_{name}"
        for name in LAYOUTS[table].names
    }
    for table, kind in _KINDS.items()
}
_LAYOUT = pa.schema(
    {_STORED_AS[table][field.name]: field.type for table in _KINDS for field in LAYOUTS[table]}
    | {"row": pa.string()}
)
_TEXTS = {field.name for field in _LAYOUT if field.type == pa.string()}
_ENCODINGS = {"time": "DELTA_BINARY_PACKED"} | dict.fromkeys(
    ("elapsed", "energy", "span_start", "span_end"), "BYTE_STREAM_SPLIT"
)


def save(recording: Recording, path: str | os.PathLike[str]) -> None:
    """Write a recording that is in memory."""
    with _storing(tables.batches_of(recording), lambda: tables.facts_of(recording), path):
        pass


def write_parquet(recording: Recording, file: BinaryIO) -> None:
    """Write a passing copy into an open file, with none of the care that `save` takes."""
    _write(tables.batches_of(recording), lambda: tables.facts_of(recording), file)


def seal(journal: Iterable[bytes], path: Path) -> Recording:
    """Write a journal's recording, in memory that does not grow with it. `journal` is read twice.

    The recording that it returns stays whole, whatever becomes of `path` meanwhile.
    """
    reader = JournalReader(journal, f"The journal of {path}")
    with _storing(reader.batches(), reader.facts, path) as partial:
        return _read_lazily(_source(partial), path)


@contextmanager
def _storing(
    batches: Iterable[Batch], facts: Callable[[], dict[str, Any]], path: str | os.PathLike[str]
) -> Iterator[Path]:
    """The file appears whole and readable or not at all. It gets its name when the `with` block ends."""
    destination = files.parquet_target(path)
    with files.replacing(destination) as (file, partial):
        written = _write(batches, facts, file)
        file.flush()
        os.fsync(file.fileno())  # the journal is removed next
        try:
            _read_back(partial, written)
        except (*_DAMAGE, Error) as error:
            raise Error(f"Cannot write {destination}: it did not read back ({cause_of(error)}).") from error
        yield partial


def _write(batches: Iterable[Batch], facts: Callable[[], dict[str, Any]], file: BinaryIO) -> Counter[str]:
    written: Counter[str] = Counter()
    with pq.ParquetWriter(
        file,
        _LAYOUT,
        compression="zstd",
        use_dictionary=[name for name in _LAYOUT.names if name not in _ENCODINGS],
        column_encoding=_ENCODINGS,
        write_statistics=["row", *_SHARED],
        write_page_checksum=True,
    ) as writer:
        for table, rows in _row_groups(batches):
            columns = dict(zip(_STORED_AS[table].values(), rows.columns, strict=True))
            columns["row"] = pa.repeat(_KINDS[table], len(rows))
            blank = {kind: pa.nulls(len(rows), kind) for kind in set(_LAYOUT.types)}
            writer.write_table(
                pa.table([columns.get(f.name, blank[f.type]) for f in _LAYOUT], schema=_LAYOUT)
            )
            written[table] += len(rows)
        writer.add_key_value_metadata(
            {_KEY: to_json(storable({"format_version": FORMAT_VERSION, **facts()}))}
        )
    return written


def _row_groups(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Small batches joined, since each row group adds to the footer."""
    held = {table: layout.empty_table() for table, layout in LAYOUTS.items()}
    for table, rows in batches:
        held[table] = pa.concat_tables([held[table], rows])
        if len(held[table]) >= BATCH_ROWS:
            yield Batch(table, held[table])
            held[table] = LAYOUTS[table].empty_table()
    yield from (Batch(table, rows) for table, rows in held.items() if len(rows))


def _read_back(path: Path, written: Counter[str]) -> None:
    """Decode all of the file as `load` does, a row group at a time."""
    with _open(_source(path)) as file:
        tables.assemble({}, _facts(file, path))
        read: Counter[str] = Counter()
        for table, rows in _batches(file, _KINDS, use_threads=False):
            rows.validate(full=True)
            read[table] += len(rows)
    if read != written:
        raise ValueError("rows are missing")


def read_parquet(path: Path, wanted: Iterable[str] = _KINDS) -> Recording:
    """A sealed recording, of any version so far. Tables that are not `wanted` are left empty."""
    with _reading(path):
        return _read(_open(_source(path)), path, wanted)


def read_lazily(path: Path) -> Recording:
    """A sealed recording whose long tables stay on disk. The file stays open, so it may be moved or removed."""
    with _reading(path):
        return _read_lazily(_source(path), path)


def read_journal_lazily(journal: Iterable[bytes], path: Path) -> Recording:
    """A journal's recording, with its long tables in a temporary file. Writing that file may raise OSError."""
    reader = JournalReader(journal, str(path))
    with tempfile.TemporaryFile() as file:
        _write(reader.batches(), reader.facts, file)
        file.flush()
        return _read_lazily(pa.OSFile(f"/dev/fd/{file.fileno()}"), path)


def _read_lazily(source: pa.OSFile, path: Path) -> Recording:
    file = _open(source)
    if file.metadata.num_rows <= MANY_ROWS:
        return _read(file, path, _KINDS)
    with _reading(path):
        sealed = _OpenFile(source, file, path)
        # Events are always read, because their messages are masked then.
        long = [table for table in _KINDS if table != "events" and sealed.most_rows(table) > MANY_ROWS]
        rest = _read(file, path, [table for table in _KINDS if table not in long], use_threads=False)
        groups = {table: sealed.groups[table] for table in long}
        return left_unread(rest, groups, sealed.read, _facts(file, path)["metrics"])


class _OpenFile:
    """A sealed file that is read from long after it was opened."""

    def __init__(self, source: pa.OSFile, file: pq.ParquetFile, path: Path) -> None:
        self._source, self._file, self._path = source, file, path
        self._lock = threading.Lock()  # A panel's threads may read at the same time.
        self._footer_end = source.size() - 8  # Its length and Parquet's mark follow it.
        self._footer = self._read_footer()
        self.groups = _groups_by_table(file)

    def most_rows(self, table: str) -> int:
        return sum(self._file.metadata.row_group(group).num_rows for group in self.groups[table])

    def read(self, table: str, group: int, columns: Sequence[str]) -> pa.Table:
        with self._lock, _reading(self._path):
            try:
                return _read_group(self._file, table, group, columns, use_threads=False)
            finally:
                if self._read_footer() != self._footer:
                    raise Error(f"{self._path} was overwritten while it was open. Open it again.")

    def _read_footer(self) -> bytes:
        """`cp` writes into the open file itself, and another recording's pages would pass their checksums.

        A new time of change would prove nothing, since `touch` and network file systems also set it.
        """
        length = self._file.metadata.serialized_size
        return bytes(self._source.read_at(min(length, _TELLING_BYTES), self._footer_end - length))


def _read(file: pq.ParquetFile, path: Path, wanted: Iterable[str], *, use_threads: bool = True) -> Recording:
    with _reading(path):
        facts = _facts(file, path)
        batches = _batches(file, wanted, use_threads=use_threads and file.metadata.num_rows > MANY_ROWS)
        return replace(tables.assemble(tables.frames_of(batches), facts), path=path)


def is_other_parquet(path: Path) -> bool:
    """Whether this is a sound Parquet file of something else. A damaged one may have been a recording."""
    if files.is_recording(path):  # Finding our mark in a footer takes a tenth of the time of parsing one.
        return False
    with suppress(*_DAMAGE):
        return _KEY not in (_footer(_source(path)).metadata or {})
    return False


def _source(path: Path) -> pa.OSFile:
    if path.is_fifo():  # opening it would wait for a writer
        raise ValueError("it is a pipe")
    return pa.OSFile(os.fsencode(path))  # as bytes, since a folder's name need not be UTF-8


def _footer(source: pa.OSFile) -> pq.FileMetaData:
    return pq.ParquetFile(source, thrift_string_size_limit=_LARGEST_FOOTER).metadata


def _open(source: pa.OSFile) -> pq.ParquetFile:
    footer = _footer(source)
    return pq.ParquetFile(
        source,
        metadata=footer,
        read_dictionary=list(_TEXTS.intersection(footer.schema.names)),
        pre_buffer=False,
        page_checksum_verification=True,
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, MemoryError) as error:
        if shortage(error) or isinstance(error, FileNotFoundError | PermissionError):
            raise Error(f"Cannot read {path}: {cause_of(error)}.") from error
        journal = files.journal_path(path)
        remedy = f"Copy it again, or try {journal.name}" if os.path.isfile(journal) else "Copy it again"  # noqa: PTH113
        raise Error(f"{path} is damaged or cut short ({cause_of(error)}). {remedy}.") from error


def _facts(file: pq.ParquetFile, path: Path) -> dict[str, Any]:
    stored = (file.metadata.metadata or {}).get(_KEY)
    if stored is None:
        raise Error(
            f"{path} is a Parquet file but not a gpuwidget recording; open it with pandas.read_parquet."
        )
    facts: dict[str, Any] = from_json(stored)
    if facts["format_version"] > FORMAT_VERSION:
        raise Error(
            f"{path} was written by a newer gpuwidget (format version {facts['format_version']}); "
            "upgrade to read it."
        )
    return facts


def _kinds_in(file: pq.ParquetFile, group: int) -> tuple[str, str] | None:
    """The first and the last kind of row in a row group, by the alphabet, or None if the file does not say.

    Each of our row groups holds one kind, but another tool that rewrites the file may mix them.
    """
    kinds = file.metadata.row_group(group).column(file.schema.names.index("row")).statistics
    return (kinds.min, kinds.max) if kinds else None


def _groups_by_table(file: pq.ParquetFile) -> dict[str, list[int]]:
    """The numbers of the row groups that may hold each table's rows."""
    ranges = [_kinds_in(file, group) for group in range(file.num_row_groups)]
    return {
        table: [group for group, kinds in enumerate(ranges) if not kinds or kinds[0] <= kind <= kinds[1]]
        for table, kind in _KINDS.items()
    }


def _batches(file: pq.ParquetFile, wanted: Iterable[str], *, use_threads: bool) -> Iterator[Batch]:
    """All the rows of some tables."""
    groups = _groups_by_table(file)
    for table in wanted:
        for group in groups[table]:
            if len(rows := _read_group(file, table, group, _STORED_AS[table], use_threads=use_threads)):
                yield Batch(table, rows)


def _read_group(
    file: pq.ParquetFile, table: str, group: int, columns: Iterable[str], *, use_threads: bool
) -> pa.Table:
    """A table's rows in one row group, with these columns but for any that an older version lacks."""
    stored_as, present = _STORED_AS[table], file.schema.names
    names = {stored_as[name]: name for name in columns if stored_as[name] in present}
    mixed = _kinds_in(file, group) != (_KINDS[table],) * 2
    with signals_blocked() if use_threads else nullcontext():  # pyarrow's threads outlast the reading
        rows = file.read_row_group(group, columns=[*names, *["row"] * mixed], use_threads=use_threads)
    if mixed:
        rows = rows.filter(pc.equal(rows["row"], _KINDS[table]))
    return rows.select(list(names)).rename_columns(list(names.values()))
