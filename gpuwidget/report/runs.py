"""The list of the runs in a folder, and the GPU-hours that they waste."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from gpuwidget.analysis.naming import listed
from gpuwidget.analysis.runs import COLUMNS, as_text
from gpuwidget.report.document import Document, Paragraph, Row, Section, paragraphs, shortened, table_of
from gpuwidget.report.provenance import moment
from gpuwidget.units import quantity, speed

_MOST_ADVISED = 5


def runs_document(table: pd.DataFrame) -> Document:
    """A line for each run; then the total, and the advice for the runs that would save most."""
    root = os.path.commonpath([Path(path).absolute().parent for path in table["path"]])
    names = [os.path.relpath(path, root).removesuffix(".parquet") for path in table["path"]]
    rows = table.assign(path=names).to_dict("records")
    tags = table.columns[len(COLUMNS) :]
    columns: dict[str, Callable[[Row], str]] = {
        "Run": lambda row: shortened(row["path"], 40),
        "Started, UTC": lambda row: moment(row["started"]),
        "User": lambda row: as_text(row["user"]) if table["user"].nunique() > 1 else "",
        "Hardware": lambda row: as_text(row["hardware"]),
        "State": lambda row: row["state"],
        "Duration": lambda row: quantity(row["duration"], "s"),
        "Busy": lambda row: quantity(row["busy"], "%"),
        "Peak": lambda row: quantity(row["peak_memory"], "B"),
        "Speed": lambda row: speed(row["speed"], row["unit"]),
        "GPU-h": lambda row: _hours(row["gpu_hours"]),
        "Saving": lambda row: _hours(row["saving"]),
        "Tags": lambda row: shortened(
            " ".join(f"{tag}={as_text(row[tag])}" for tag in tags if as_text(row[tag])), 30
        ),
        "Finding": lambda row: as_text(row["finding"]),
    }
    words = ("Started, UTC", "User", "Hardware", "State", "Tags", "Finding")
    savers = sorted((row for row in rows if row["saving"] > 0), key=lambda row: -row["saving"])
    advised = defaultdict(list)
    for row in savers:
        advised[row["advice"]].append(row["path"])
    advice = [
        line
        for words, paths in list(advised.items())[:_MOST_ADVISED]
        for line in f"{listed(paths, 3)}: {words}".splitlines()
    ]
    sections = [
        Section("", [table_of(rows, list(columns.items()), words)]),
        Section("", [Paragraph(_total(table))]),
        Section("The largest savings", paragraphs(advice)),
    ]
    return Document("Runs", sections, title_in_text=False)


def waste_document(sums: pd.DataFrame, table: pd.DataFrame) -> Document:
    """A line for each user or tag in `sums`, and then the total of the runs in `table` that they add up."""
    columns: dict[str, Callable[[Row], str]] = {
        f"By {sums.index.name}": lambda row: row["name"],
        "Runs": lambda row: str(row["runs"]),
        "GPU-h": lambda row: _hours(row["gpu_hours"]),
        "Busy": lambda row: quantity(row["busy"], "%"),
        "Saving": lambda row: _hours(row["saving"]),
        "Unjudged": lambda row: str(row["unjudged"] or ""),
    }
    rows = [row | {"name": name} for name, row in sums.to_dict("index").items()]
    sections = [Section("", [table_of(rows, list(columns.items()))]), Section("", [Paragraph(_total(table))])]
    return Document(f"Runs by {sums.index.name}", sections, title_in_text=False)


def _hours(hours: float) -> str:
    return quantity(hours, "count") if not hours >= 1000 else f"{hours:,.0f}"


def _total(table: pd.DataFrame) -> str:
    used, saving = (table[name].sum(min_count=1) for name in ("gpu_hours", "saving"))
    unreadable = (table["state"] == "unreadable").sum()
    count, unjudged = len(table) - unreadable, table["saving"].isna().sum() - unreadable
    said = [
        f"{count:,} run{'s' * int(count != 1)}" + (f" used {_hours(used)} GPU-hours." if used >= 0 else "."),
        saving > 0 and f"Better choices would save about {_hours(saving)} of them.",
        unjudged and f"For {unjudged:,} the saving cannot be told.",
        unreadable and f"{unreadable:,} file{'s' * int(unreadable > 1)} could not be read.",
        table["simulated"].any() and f"The data of {table['simulated'].sum():,} is simulated.",
    ]
    return " ".join(str(sentence) for sentence in said if sentence)
