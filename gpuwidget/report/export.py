"""Recordings and comparisons as JSON and CSV, for scripts and spreadsheets, and the writing of a report's file."""

import json
from collections.abc import Iterator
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
from gpuwidget.recording.model import Recording
from gpuwidget.recording.schema import records
from gpuwidget.report.summary import notes
from gpuwidget.text import printable

if TYPE_CHECKING:
    from gpuwidget.analysis.compare import ComparedRuns

_CHUNK_ROWS = 50_000


def summary_json(recording: Recording, thresholds: Thresholds | None = None) -> dict[str, Any]:
    """What the summary shows, as data for JSON."""
    facts = ("label", "duration", "simulated", "interrupted", "time_estimated", "tags", "info")
    figures = Figures(recording)
    findings = find(figures, thresholds)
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
        "ending": post_mortem(recording),
        "notes": notes(figures),
        "devices": records(recording.devices.join(figures.summary).assign(mem_needed=needed).reset_index()),
        "work": records(pd.DataFrame(work)),
        "timings": records(timings(recording.spans).reset_index()),
        "hotspots": records(hotspots(figures.timeline)),
        "breakdown": records(breakdown(figures.timeline).reset_index()),
        "ranks": records(ranks(figures.timeline).reset_index()),
        "spans": records(recording.spans),
        "findings": [vars(one) | {"message": one.message} for one in findings],
        "unjudged": why_unjudged(figures, thresholds),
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


def flat_table(recording: Recording, name: str) -> pd.DataFrame:
    """One of a recording's tables, or its summary, with no index. Simulated rows say so."""
    table: pd.DataFrame = recording.summary() if name == "summary" else getattr(recording, name)
    table = table.reset_index(drop=table.index.name is None)
    return table.assign(simulated=True) if recording.simulated and "simulated" not in table else table


def csv_chunks(table: pd.DataFrame) -> Iterator[str]:
    """A table as CSV text, a piece at a time."""
    for start in range(0, max(1, len(table)), _CHUNK_ROWS):
        part = table.iloc[start : start + _CHUNK_ROWS]
        texts = part.select_dtypes(exclude=["number", "bool", "boolean", "datetimetz"])
        part = part.assign(**{str(name): texts[name].map(_inert, na_action="ignore") for name in texts})
        sink = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=start == 0)
        rows = pa.Table.from_pandas(part, preserve_index=False)
        headings = [_inert(name) for name in rows.column_names]  # a tag's name is the user's text too
        pyarrow.csv.write_csv(rows.rename_columns(headings), sink, options)
        yield sink.getvalue().to_pybytes().decode()


def _inert(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def json_chunks(opening: str, tables: dict[str, pd.DataFrame]) -> Iterator[str]:
    """The JSON object `opening` with long tables added, a piece at a time so that none is ever held whole."""
    yield opening.rstrip().removesuffix("}").rstrip()
    for name, table in tables.items():
        yield f",\n  {json.dumps(name)}: ["
        for start in range(0, len(table), _CHUNK_ROWS):
            rows = table.iloc[start : start + _CHUNK_ROWS].to_json(orient="records", date_format="iso")
            yield ("," if start else "") + rows[1:-1]
        yield "]"
    yield "\n}\n"
