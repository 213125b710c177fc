"""Recordings and comparisons as JSON and CSV, for scripts and spreadsheets, and the writing of a report's file."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.tables import breakdown, hotspots, ranks, timings
from gpuwidget.analysis.findings import find, why_unjudged
from gpuwidget.analysis.forecast import forecast, recommend
from gpuwidget.analysis.post_mortem import post_mortem
from gpuwidget.analysis.thresholds import Thresholds
from gpuwidget.errors import Error
from gpuwidget.recording.blocks import blocks, is_unread, row_count
from gpuwidget.recording.model import Recording
from gpuwidget.recording.schema import GROWING, conform, records
from gpuwidget.report.summary import notes
from gpuwidget.text import printable

if TYPE_CHECKING:
    from gpuwidget.analysis.compare import ComparedRuns

_CHUNK_ROWS = 20_000


def summary_json(recording: Recording, thresholds: Thresholds | None = None) -> dict[str, Any]:
    """What the summary shows, as data for JSON."""
    facts = ("label", "duration", "simulated", "interrupted", "time_estimated", "tags", "info")
    figures = Figures(recording, thresholds)
    findings = find(figures)
    try:
        table = forecast(figures, findings)
        outlook = {
            "profiles": records(table.reset_index()),
            "recommendation": recommend(table),
            **table.attrs,
        }
    except Error as error:
        outlook = {"profiles": [], "recommendation": None, "extrapolated": None, "notes": [str(error)]}
    work = [
        {name: value for name, value in one._asdict().items() if name not in ("rows", "clock")}
        | {"joules_each": figures.joules_per_unit(one)}
        for one in figures.timeline.speeds
    ]
    needed = pd.Series({device: one.needed for device, one in figures.memory.items()}, dtype=float)
    return {
        **{name: getattr(recording, name) for name in facts},
        "state": figures.outcome.state,
        "ending": post_mortem(recording, thresholds),
        "notes": notes(figures),
        "devices": records(recording.devices.join(figures.summary).assign(mem_needed=needed).reset_index()),
        "work": records(pd.DataFrame(work)),
        "timings": records(timings(recording.spans).reset_index()),
        "hotspots": records(hotspots(figures.timeline)),
        "breakdown": records(breakdown(figures.timeline).reset_index()),
        "ranks": records(ranks(figures.timeline).reset_index()),
        "spans": records(recording.spans),
        "findings": [vars(one) | {"message": one.message} for one in findings],
        "unjudged": why_unjudged(figures),
        "forecast": outlook,
    }


def comparison_json(comparison: "ComparedRuns") -> dict[str, Any]:
    """A comparison as data for JSON."""
    facts = ("verdict", "choice", "fastest", "cheapest", "basis", "unit", "excerpt", "warnings", "notes")
    try:
        batches = records(comparison.largest_batches().reset_index())
    except Error:
        batches = []
    return {
        **{name: getattr(comparison, name) for name in facts},
        "missed": comparison.missed,
        "largest_batches": batches,
        "sbatch": comparison.lead.sbatch,
        "currency": comparison.prices.site.currency,
        "timings": records(comparison.timings.reset_index()),
        "table": records(flat_comparison(comparison)),
    }


def flat_comparison(comparison: "ComparedRuns") -> pd.DataFrame:
    """The comparison's table, with columns for the warnings that a reader of the table alone would miss."""
    marks = {
        mark: [any(getattr(run, mark) for run in runs) for runs in comparison.runs.values()]
        for mark in ("simulated", "interrupted", "time_estimated")
    }
    return comparison.table.assign(**marks).reset_index()


def flat_table(recording: Recording, name: str) -> Iterator[pd.DataFrame]:
    """One of a recording's tables, or its summary, in parts with no index. Simulated rows say so."""
    for table in [recording.summary()] if name == "summary" else table_parts(recording, name):
        flat = table.reset_index(drop=table.index.name is None)
        yield flat.assign(simulated=True) if recording.simulated and "simulated" not in flat else flat


def table_parts(recording: Recording, name: str) -> Iterable[pd.DataFrame]:
    """One of a recording's tables in one part or more, so that a table on disk is never held whole."""
    if not (name in GROWING and is_unread(recording, name) and row_count(recording, name)):
        return [getattr(recording, name)]
    return (conform(block, GROWING[name]) for block in blocks(recording, name, list(GROWING[name])))


def _pieces(parts: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """A table's parts, cut so small that their text takes little memory. An empty table is one piece."""
    for part in parts:
        yield from (part.iloc[at : at + _CHUNK_ROWS] for at in range(0, max(1, len(part)), _CHUNK_ROWS))


def csv_chunks(table: pd.DataFrame | Iterable[pd.DataFrame]) -> Iterator[str]:
    """A table, which may come in parts, as CSV text, a piece at a time."""
    for number, piece in enumerate(_pieces([table] if isinstance(table, pd.DataFrame) else table)):
        texts = piece.select_dtypes(exclude=["number", "bool", "boolean", "datetimetz"])
        safe = piece.assign(**{str(name): texts[name].map(_inert, na_action="ignore") for name in texts})
        sink = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=number == 0)
        rows = pa.Table.from_pandas(safe, preserve_index=False)
        headings = [_inert(name) for name in rows.column_names]  # a tag's name is the user's text too
        pyarrow.csv.write_csv(rows.rename_columns(headings), sink, options)
        yield sink.getvalue().to_pybytes().decode()


def _inert(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def json_chunks(opening: str, tables: Mapping[str, Iterable[pd.DataFrame]]) -> Iterator[str]:
    """The JSON object `opening` with long tables added, a piece at a time so that none is ever held whole."""
    yield opening.rstrip().removesuffix("}").rstrip()
    for name, parts in tables.items():
        yield f",\n  {json.dumps(name)}: ["
        for number, piece in enumerate(_pieces(parts)):
            yield ("," if number else "") + piece.to_json(orient="records", date_format="iso")[1:-1]
        yield "]"
    yield "\n}\n"
